"""The gated delta operators of ggml and onnxruntime, on the CPU and without gradients."""

from collections.abc import Callable
from importlib import metadata

from seqconform.impls.third_party.bound_call import BoundCall

GGML, ONNXRUNTIME = "ggml", "onnxruntime"
PACKAGES = {GGML: ("ggml-python",), ONNXRUNTIME: ("onnxruntime", "onnx")}

Operator = Callable[..., BoundCall]  # of the inputs of gdn.scan


def is_installed(name: str) -> bool:
    return all(any(metadata.distributions(name=package)) for package in PACKAGES[name])


def operators(name: str) -> dict[str, Operator]:
    if name == GGML:
        from seqconform.impls.third_party import ggml_gdn

        return {"gated_delta_net": ggml_gdn.bind}
    from seqconform.impls.third_party import onnxruntime_ops

    return {
        "GatedDeltaNet": onnxruntime_ops.bind_gated_delta_net,
        "LinearAttention": onnxruntime_ops.bind_linear_attention,
    }
