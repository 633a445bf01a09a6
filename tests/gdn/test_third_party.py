"""Each library's adapter converts its conventions rightly, and reaches the code that it names."""

import ast
import inspect
import pkgutil
from pathlib import Path

import numpy as np
import pytest
import torch

from seqconform.impls import reference
from seqconform.spec.gdn import equations
from seqconform.spec.gdn import operations as gdn
from seqconform.spec.kda import operations as kda
from tests.user import only

TRANSFORMERS = [
    f"transformers_gdn:{model}_{form}"
    for model in ("olmo_hybrid", "qwen3_5", "qwen3_next")
    for form in ("chunked", "recurrent")
]
IN_ANY_DTYPE = [
    "fla_gdn:naive_chunk",
    "fla_gdn:naive_recurrent",
    "mlx_gdn:fast",
    "mlx_gdn:lm_layer",
    "mlx_gdn:lm_ops",
    "onnxruntime_ops:gated_delta_net",
    "transformers_gdn:kimi_linear_chunked",
    "transformers_gdn:kimi_linear_recurrent",
    *TRANSFORMERS,
]
IN_FLOAT32 = ["ggml_gdn", "onnxruntime_ops:linear_attention"]


def load(name):
    pytest.importorskip(f"seqconform.impls.third_party.{name.partition(':')[0]}")
    return pkgutil.resolve_name(f"seqconform.impls.third_party.{name}")


def draw(adapter, dtype=torch.float32, tokens=(2, 7), rows=2):
    """Sizes that all differ, apart from those that the adapter ties."""
    sizes = {"H": 3, "G": 12, "K": 8, "V": 5}
    ties = getattr(adapter, "SUPPORTS", {}).get("gdn.scan", {})
    heads, value_heads, keys, values = (sizes[ties.get(name, name)] for name in sizes)
    torch.manual_seed(0)
    q, k = torch.nn.functional.normalize(torch.randn(2, *tokens, heads, keys), dim=-1).to(dtype)
    v, gates = torch.randn(*tokens, value_heads, values).to(dtype), (*tokens, value_heads)
    state = torch.randn(rows, value_heads, keys, values)
    return [q, k, v, -torch.rand(gates), 2 * torch.rand(gates), state]


SIZES = {"B": 2, "N": 3, "T": 7, "H": 3, "G": 12, "K": 8, "V": 5, "D": 6, "W": 4, "W-1": 3}


def draw_for(operation, supports, dtype):
    sizes = SIZES | {"S": 3}
    for axis, allowed in supports.get(operation.name, {}).items():
        sizes[axis] = sizes[allowed] if isinstance(allowed, str) else allowed[0]
    has_bias = sizes.get("has_bias", 1)
    fixed = {"has_bias": has_bias, "offsets": torch.tensor([0, 2, 2, sizes["T"]])}
    in_range = {
        "k": lambda x: torch.nn.functional.normalize(x, dim=-1),
        "log_decay": lambda x: -x.abs(),
        "beta": lambda x: 2 * x.sigmoid(),
        "bias": lambda x: has_bias * x,
    }
    torch.manual_seed(0)

    def floats(value):
        x = in_range.get(value.name, torch.clone)(torch.randn([sizes[n] for n in value.shape]))
        return x if value.wide else x.to(dtype)

    return [fixed[each.name] if each.name in fixed else floats(each) for each in operation.inputs]


def assert_follows(equation, function, inputs):
    expected = equation(*(x.double().numpy() if x.is_floating_point() else x for x in inputs))
    limit = 1e-5 if inputs[0].dtype == torch.float32 else 0.02
    for actual, wanted in zip(function(*inputs), expected, strict=True):
        np.testing.assert_allclose(actual.double().numpy(), wanted, atol=limit)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, torch.float32) for name in IN_ANY_DTYPE + IN_FLOAT32]
    + [(name, torch.bfloat16) for name in IN_ANY_DTYPE],
)
def test_each_operation_agrees_with_reference(name, dtype):
    adapter = load(name)
    for operation in (*gdn.OPERATIONS, *kda.OPERATIONS):
        if operation.name not in adapter.OPERATIONS:
            continue
        inputs = draw_for(operation, getattr(adapter, "SUPPORTS", {}), dtype)
        out, last = reference.OPERATIONS[operation.name](*inputs)
        if "one" in getattr(adapter, "READINGS", {}).values():
            out = out.float() * SIZES["K"] ** 0.5
        limit = 1e-5 if dtype == torch.float32 else 0.03
        found = adapter.OPERATIONS[operation.name](*inputs)
        torch.testing.assert_close(found, (out, last), atol=limit, rtol=limit, check_dtype=False)


def test_one_row_of_the_scoreboard_stands_for_transformers_copies():
    adapters = pytest.importorskip("seqconform.impls.third_party.transformers_gdn")

    def kernels(model):
        nodes = ast.parse(inspect.getsource(model)).body
        names = ("torch_", "l2norm", "causal_conv1d_")
        return {it.name: ast.dump(it) for it in nodes if getattr(it, "name", "").startswith(names)}

    graded = kernels(adapters.qwen3_5)
    assert len(graded) == 6
    assert graded == kernels(adapters.qwen3_next) == kernels(adapters.olmo_hybrid)


@pytest.mark.parametrize("name", IN_FLOAT32)
def test_a_dtype_that_a_library_lacks_is_declined(name):
    adapter = load(name)
    with pytest.raises(NotImplementedError, match="float32 alone"):
        adapter.OPERATIONS["gdn.scan"](*draw(adapter, torch.float16))


def test_onnxruntime_takes_a_pack_with_an_empty_sequence():
    adapter = load("onnxruntime_ops:gated_delta_net")
    inputs = [*draw(adapter, tokens=(7,), rows=3), torch.tensor([0, 2, 2, 7])]
    assert_follows(equations.packed_scan, adapter.OPERATIONS["gdn.packed_scan"], inputs)


def test_ggml_is_given_views_as_they_lie():
    ggml_gdn = load("ggml_gdn")
    q, *others = draw(ggml_gdn)
    view = q.transpose(1, 2).contiguous().transpose(1, 2)
    assert_follows(equations.scan, ggml_gdn.scan, [view, *others])
    call = ggml_gdn.bind(view, *others)
    assert call.run()[0].any()
    view.zero_()
    assert not call.run()[0].any()


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers_runs_its_own_torch_code(name, monkeypatch):
    adapter, callers = load(name), set()
    zeros_like = torch.zeros_like

    def spy(x):
        code = inspect.currentframe().f_back.f_code
        callers.add((Path(code.co_filename).stem, code.co_name))
        return zeros_like(x)

    monkeypatch.setattr(torch, "zeros_like", spy)
    adapter.OPERATIONS["gdn.scan"](*draw(adapter))
    model, _, form = name.partition(":")[2].rpartition("_")
    assert callers == {(f"modeling_{model}", f"torch_{form.removesuffix('ed')}_gated_delta_rule")}
    with pytest.raises(NotImplementedError, match="fla-core"):
        adapter.OPERATIONS["gdn.scan"](*(x.to("meta") for x in draw(adapter)))


@pytest.mark.parametrize(
    ("name", "clause"),
    [("mlx_gdn:fast", "gdn.scan.gradients"), ("onnxruntime_ops:causal_conv", "prizma.conv.split")],
)
def test_the_suite_passes(user, name, clause):
    load(name)
    ran = user.run(
        "grade",
        f"seqconform.impls.third_party.{name}",
        "--out=out",
        "--profile=quick",
        *only(clause),
    )
    assert ran.statuses(clause) == ["pass"]


@pytest.mark.parametrize("kernel", ["chunk", "fused_recurrent"])
@pytest.mark.slow
def test_flas_kernels_pass_in_the_interpreter(user, kernel):
    load("fla_gdn")
    clauses = ("gdn.scan.initial-state", "gdn.packed-scan.initial-state")
    target = f"seqconform.impls.third_party.fla_gdn:{kernel}"
    options = ("--out=out", "--profile=quick", "--dtype=bfloat16", *only(*clauses))
    ran = user.run("grade", target, *options, TRITON_INTERPRET="1")
    assert ran.statuses(*clauses) == ["pass", "pass"]
