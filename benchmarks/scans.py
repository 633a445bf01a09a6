"""Prizma's scans on their own."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks import runtimes
from benchmarks.case import (
    REFERENCE,
    SUBJECT,
    Case,
    Contender,
    Outputs,
    Prepare,
    Setup,
    Target,
    ready,
)
from benchmarks.floors import Product, products_floor, with_gradients
from benchmarks.models import DEFAULT, operation
from seqconform.impls.reference.prizma import Kernels
from seqconform.impls.third_party import prizma_authors


class Size(NamedTuple):
    batch: int
    heads: int
    length: int
    width: int

    def __str__(self) -> str:
        return f"B{self.batch} H{self.heads} T{self.length} K=V={self.width}"

    def within(self, setup: Setup) -> "Size":
        return self._replace(length=setup.length(self.length))


SMALL, WIDE = Size(2, 4, 2048, 64), Size(1, 16, 2048, 128)
BATCHED, LONG = Size(8, 16, 4096, 128), Size(1, 8, 32768, 128)
SUB_STEPS = 2
# With bfloat16 emulated, fla-core erred by up to 0.05 of the RMS on 130 tokens.
LARGEST_16_BIT_ERROR = 0.25
CHUNKS = (16, 32, 64, 128)
AUTHORS, TRANSFORMERS, FLA = "authors", "transformers", "fla-core"

Scan = Callable[..., tuple[Tensor, Tensor]]
Inputs = Mapping[str, Tensor]


def draw_inputs(
    size: Size, setup: Setup, *, erase: bool = False, sub_steps: Sequence[int] = ()
) -> Inputs:
    """In the operations' order. The decay is slow, so no contender meets subnormal numbers."""
    tokens, width = size[:3], size.width
    writes = (*tokens, *sub_steps)
    with setup.device:
        return {
            "q": F.normalize(torch.randn(*tokens, width), dim=-1),
            "k": F.normalize(torch.randn(*writes, width), dim=-1),
            "v": torch.randn(*writes, width) / width**0.5,
            "beta": torch.rand(writes),
            **({"beta_erase": torch.rand(tokens)} if erase else {}),
            "alpha": 1 - torch.rand(tokens) / 10,
            "state": torch.randn(*size[:2], width, width) / width**0.5,
        }


def _run(scan: Scan, inputs: Inputs, cotangents: Sequence[Tensor]) -> Outputs:
    out, last = scan(*inputs.values())
    results = {"out": out, "state": last}
    if cotangents:
        gradients = torch.autograd.grad((out, last), list(inputs.values()), cotangents)
        results |= {f"gradient of {name}": it for name, it in zip(inputs, gradients, strict=True)}
    return results


def _contender(
    name: str, scans: Mapping[str, Scan], inputs: Inputs, cotangents: Sequence[Tensor] = ()
) -> Contender:
    runs = {key: functools.partial(_run, scan, inputs, cotangents) for key, scan in scans.items()}
    return Contender(name, {setting: ready(run) for setting, run in runs.items()})


def _reading_after(inputs: Inputs) -> tuple[Tensor, list[Tensor]]:
    """Our first read, and the inputs for a library whose reads are our later ones.

    The libraries read after the write, so each token gets the next one's query. They also scale
    the queries, and take the decay's logarithm.
    """
    q, k, v, beta, alpha, state = inputs.values()
    first = (state * q[:, :, :1]).sum(3)[:, :, None].to(v.dtype)
    return first, [q.roll(-1, dims=2) * q.shape[3] ** 0.5, k, v, alpha.float().log(), beta, state]


def library_contender(
    name: str, rules: Mapping[str, Scan], inputs: Inputs, cotangents: Sequence[Tensor]
) -> Contender:
    """A gated delta rule in transformers' conventions, to which no conversion is charged."""
    first, (*per_token, state) = _reading_after(inputs)
    converted = [x.contiguous() for x in (*(x.transpose(1, 2) for x in per_token), state.mT)]
    if cotangents:
        d_first, d_later = cotangents[0][:, :, :1], F.pad(cotangents[0], (0, 0, -1, 1))
        cotangents = (d_later.transpose(1, 2).contiguous(), cotangents[1].mT.contiguous())

    def as_scan(rule: Scan) -> Scan:
        return lambda q, k, v, g, beta, state: rule(
            q, k, v, g=g, beta=beta, initial_state=state, output_final_state=True
        )

    def outputs(results: Outputs) -> Outputs:
        out, last, *gradients = results.values()
        ours = {"out": torch.cat([first, out.transpose(1, 2)[:, :, :-1]], dim=2), "state": last.mT}
        if gradients:
            leaves, seeds = list(inputs.values()), [d_first, *gradients]
            found = torch.autograd.grad([first, *converted], leaves, seeds, retain_graph=True)
            ours |= {f"gradient of {name}": it for name, it in zip(inputs, found, strict=True)}
        return ours

    scans = {setting: as_scan(rule) for setting, rule in rules.items()}
    theirs = dict(zip(("q", "k", "v", "g", "beta", "state"), converted, strict=True))
    return Contender(name, _contender(name, scans, theirs, cotangents).settings, outputs)


def runtime_contender(name: str, inputs: Inputs) -> Contender:
    """Each operator of ggml or onnxruntime in each layout, with no conversion charged."""
    first, (*per_token, state) = _reading_after(inputs)

    def setting(operator: runtimes.Operator, heads: int) -> Prepare:
        *rows, memory = (x.flatten(0, 1).unflatten(0, (-1, heads)) for x in (*per_token, state))
        on_threads, results = operator(*(x.transpose(1, 2).contiguous() for x in rows), memory.mT)

        def run(call: Callable[[], Any]) -> Sequence[Tensor]:
            call()
            return results

        return lambda: functools.partial(run, on_threads(torch.get_num_threads()))

    def outputs(results: Sequence[Tensor]) -> Outputs:
        later = results[0].transpose(1, 2).reshape(inputs["v"].shape)[:, :, :-1]
        last = results[1].mT.reshape(state.shape)
        return {"out": torch.cat([first, later], dim=2), "state": last}

    # With a row for each head, a head's tokens lie together in memory, as ours do.
    layouts = {"heads interleaved": state.shape[1], "a row per head": 1}
    settings = {
        f"{label}, {layout}": setting(operator, heads)
        for label, operator in runtimes.operators(name).items()
        for layout, heads in layouts.items()
    }
    return Contender(name, settings, outputs)


def _by_chunk(scan_with: Callable[[int], Scan]) -> dict[str, Scan]:
    return {f"chunk {chunk}": scan_with(chunk) for chunk in CHUNKS}


def transformers_rules() -> dict[str, Scan]:
    from transformers.models.qwen3_next import modeling_qwen3_next as qwen3_next

    rule = qwen3_next.torch_chunk_gated_delta_rule
    return _by_chunk(lambda chunk: functools.partial(rule, chunk_size=chunk))


def fla_rules(trains: bool, dtype: torch.dtype) -> dict[str, Scan]:
    # By default its float32 products are TF32. Triton reads this whenever it compiles a kernel.
    os.environ["TRITON_F32_DEFAULT"] = "ieee" if dtype == torch.float32 else "tf32"
    from fla.ops import gated_delta_rule as rules

    forward_only = {} if trains else {"fused_recurrent": rules.fused_recurrent_gated_delta_rule}
    return {"chunk": rules.chunk_gated_delta_rule, **forward_only}


def _products(size: Size, sub_steps: int = 1) -> list[Product]:
    """Per token: the read, and for each sub-step a prediction and a write."""
    row = Product(size.heads * size.length, size.width, size.width)
    return [row] * size.batch * (1 + 2 * sub_steps)


def delta(
    setup: Setup, size: Size = SMALL, trains: bool = False, dtype: torch.dtype = torch.float32
) -> Case:
    """The decay and the state are float32 at any `dtype`, as in a model."""
    is_wide, size = size == WIDE, size.within(setup)
    inputs = {
        name: (it if name in ("alpha", "state") else it.to(dtype)).requires_grad_(trains)
        for name, it in draw_inputs(size, setup).items()
    }
    cotangents = [torch.randn_like(inputs[name]) for name in ("v", "state")] if trains else []
    scans = {
        SUBJECT: {DEFAULT: operation(SUBJECT, "prizma.delta_scan")},
        REFERENCE: _by_chunk(lambda chunk: Kernels(chunk).delta_scan),
    }
    if setup.authors:
        theirs = prizma_authors.OPERATIONS["prizma.delta_scan"]
        scans[AUTHORS] = _by_chunk(lambda chunk: functools.partial(theirs, chunk=chunk))
    contenders = [_contender(*each, inputs, cotangents) for each in scans.items()]
    if setup.on_gpu:  # where transformers hands the call to fla-core
        library, rules, target = FLA, fla_rules(trains, dtype), Target(1, (FLA,))
    elif trains:
        library, rules, target = (
            TRANSFORMERS,
            transformers_rules(),
            Target(3, (AUTHORS, TRANSFORMERS)),
        )
    else:
        library, rules = TRANSFORMERS, transformers_rules()
        target = Target(3, tuple(runtimes.PACKAGES)) if is_wide else Target(5, (AUTHORS,))
        contenders += [runtime_contender(name, inputs) for name in setup.runtimes]
    products, is_narrow = _products(size), dtype != torch.float32
    passes = ", forward and backward" if trains else ""
    title = f"Gated delta scan{passes}, {size}"
    return Case(
        f"{title}, {str(dtype).removeprefix('torch.')}" if is_narrow else title,
        [*contenders, library_contender(library, rules, inputs, cotangents)],
        products_floor(with_gradients(products) if trains else products, setup, dtype),
        target,
        trains=trains,
        largest_error=LARGEST_16_BIT_ERROR if is_narrow else Case.largest_error,
    )


def _variant(
    title: str, name: str, inputs: Inputs, extra: Sequence[Any], sub_steps: int, setup: Setup
) -> Case:
    def finished(scan: Scan) -> Scan:
        return lambda *tensors: scan(*tensors, *extra)

    scans = {who: {DEFAULT: finished(operation(who, name))} for who in (SUBJECT, REFERENCE)}
    if sub_steps > 1:  # the surprise gate has no chunked form
        scans[REFERENCE] = _by_chunk(lambda chunk: Kernels(chunk).product_scan)
    if setup.authors:
        scans[AUTHORS] = {"token loop": finished(prizma_authors.OPERATIONS[name])}
    return Case(
        f"{title}, {SMALL.within(setup)}",
        [_contender(*each, inputs) for each in scans.items()],
        products_floor(_products(SMALL.within(setup), sub_steps), setup),
        None if setup.on_gpu else Target(25, (AUTHORS,)),
    )


def surprise(setup: Setup) -> Case:
    inputs = draw_inputs(SMALL.within(setup), setup, erase=True)
    return _variant("Surprise-gated scan", "prizma.surprise_scan", inputs, ["norm"], 1, setup)


def product(setup: Setup) -> Case:
    title = f"DeltaProduct scan, N{SUB_STEPS}"
    inputs = draw_inputs(SMALL.within(setup), setup, sub_steps=[SUB_STEPS])
    return _variant(title, "prizma.product_scan", inputs, [], SUB_STEPS, setup)
