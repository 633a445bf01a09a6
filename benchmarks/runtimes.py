"""The gated delta operators of ggml and onnxruntime, on the CPU and without gradients.

Each takes q, k and v as [B,T,H,D], the log decay and beta as [B,T,H], and the state as [B,H,V,K].
It scales the queries by K^−0.5 and reads after the write. It returns a call to time, which runs on
as many threads as torch, and the buffers that the call fills with the reads and the last state.
"""

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

import torch
from torch import Tensor

from benchmarks.case import Prepare

GGML, ONNXRUNTIME = "ggml", "onnxruntime"
PACKAGES = {GGML: ("ggml-python",), ONNXRUNTIME: ("onnxruntime", "onnx")}

Operator = Callable[[Sequence[Tensor]], tuple[Prepare, Tensor, Tensor]]


def is_installed(name: str) -> bool:
    return all(any(metadata.distributions(name=package)) for package in PACKAGES[name])


def _ggml(inputs: Sequence[Tensor]) -> tuple[Prepare, Tensor, Tensor]:
    import ggml

    q, k, v, log_decay, beta, state = inputs
    # A context holds the inputs, the results, the graph and each thread's scratch.
    memory = torch.empty(sum(x.numel() for x in (*inputs, v, state)) + 2**20)
    context = ggml.ggml_init(ggml.ggml_init_params(memory.nbytes, memory.data_ptr(), False))

    def cells(tensor: Any) -> Tensor:
        start = (ggml.ggml_get_data(tensor) - memory.data_ptr()) // memory.itemsize
        return memory[start : start + ggml.ggml_nelements(tensor)]

    def copied(x: Tensor) -> Any:
        tensor = ggml.ggml_new_tensor_4d(context, ggml.GGML_TYPE_F32, *reversed(x.shape))
        cells(tensor).copy_(x.flatten())
        return tensor

    given = map(copied, (q, k, v, log_decay[..., None], beta[..., None], state))
    result = ggml.ggml_gated_delta_net(context, *given, 1)  # keep the last state alone
    graph = ggml.ggml_new_graph(context)
    ggml.ggml_build_forward_expand(graph, result)
    out, last = cells(result).split([v.numel(), state.numel()])

    def prepare() -> Callable[[], Any]:
        plan = ggml.ggml_graph_plan(graph, torch.get_num_threads(), None)
        plan.work_data = (ctypes.c_uint8 * plan.work_size)()
        return lambda: ggml.ggml_graph_compute(graph, ctypes.byref(plan))

    weakref.finalize(prepare, lambda memory: ggml.ggml_free(context), memory)
    return prepare, out.view(v.shape), last.view(state.shape)


def _onnx_node(
    operator: str, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], **attributes: int
) -> Prepare:
    """A model of one node, bound to these tensors' memory."""
    import onnxruntime
    from onnx import TensorProto, helper

    names = ["" if x is None else f"input{number}" for number, x in enumerate(inputs)]
    given = {name: x for name, x in zip(names, inputs, strict=True) if x is not None}
    wanted = {f"output{number}": x for number, x in enumerate(outputs)}
    declared = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name, x in it.items()]
        for it in (given, wanted)
    ]
    node = helper.make_node(operator, names, wanted, domain="com.microsoft", **attributes)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], operator, *declared)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    @functools.cache
    def on_threads(threads: int) -> Callable[[], Any]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Or its idle threads would spin through the next contender's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        binding = session.io_binding()
        for bind, tensors in ((binding.bind_input, given), (binding.bind_output, wanted)):
            for name, x in tensors.items():
                bind(name, "cpu", 0, TensorProto.FLOAT, x.shape, x.data_ptr())
        return lambda: session.run_with_iobinding(binding)

    return lambda: on_threads(torch.get_num_threads())


def _gated_delta_net(inputs: Sequence[Tensor]) -> tuple[Prepare, Tensor, Tensor]:
    q, k, v, log_decay, beta, state = (x.contiguous() for x in inputs)
    out, last = torch.empty_like(v), torch.empty_like(state)
    given = (q, k, v, None, log_decay, beta, state)  # no ragged lengths
    return _onnx_node("GatedDeltaNet", given, (out, last)), out, last


def _linear_attention(inputs: Sequence[Tensor]) -> tuple[Prepare, Tensor, Tensor]:
    q, k, v, log_decay, beta, state = (x.contiguous() for x in (*inputs[:5], inputs[5].mT))
    out, last, heads = torch.empty_like(v), torch.empty_like(state), q.shape[2]
    given = (q.flatten(2), k.flatten(2), v.flatten(2), state, log_decay, beta)
    wanted = (out.flatten(2), last)
    prepare = _onnx_node("LinearAttention", given, wanted, q_num_heads=heads, kv_num_heads=heads)
    return prepare, out, last.mT


OPERATORS: dict[str, dict[str, Operator]] = {
    GGML: {"gated_delta_net": _ggml},
    ONNXRUNTIME: {"GatedDeltaNet": _gated_delta_net, "LinearAttention": _linear_attention},
}
