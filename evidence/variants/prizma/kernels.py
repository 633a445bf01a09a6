"""The reference model over other arithmetic."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.variants.narrow_products import SIXTEEN_BITS, TF32, on_tensor_cores
from seqconform.impls.packing import Start, token_positions
from seqconform.impls.reference.prizma import Kernels, PrizmaLM
from seqconform.impls.reference.prizma.adapter import OPERATIONS as REFERENCE
from seqconform.impls.reference.prizma.adapter import operations
from seqconform.impls.reference.prizma.features import Rotation
from seqconform.impls.reference.prizma.kernels import Scanned
from seqconform.impls.reference.prizma.scan import token_scan
from seqconform.spec.prizma.config import ROPE_BASE


def _over(kernels: type[Kernels]) -> Operations:
    class Model(PrizmaLM):
        kernels_type = kernels

    return operations(Model)


@entry()
def token_by_token() -> Operations:
    """No chunks: the recurrence as it is written, summed over the key's channels in reverse."""

    class Sequential(Kernels):
        def scan(self, *arguments: Any) -> Scanned:
            q, k, v, write, erase, alpha, state = arguments
            out, last = token_scan(q.flip(-1), k.flip(-1), v, write, erase, alpha, state.flip(-1))
            return out.to(v.dtype), last.flip(-1).to(state.dtype)

    return _over(Sequential)


@entry()
def long_chunks() -> Operations:
    """Chunks of 200, a full attention matrix, and float32 rotary angles like the authors'."""

    class LongChunks(Kernels):
        def __init__(self, chunk: int = 64, banded: bool = True) -> None:
            super().__init__(chunk=200, banded=False)

    class Model(PrizmaLM):
        kernels_type = LongChunks

        def rotation(self, h: Tensor, start: Start) -> Rotation | None:
            width = self.config.d_h
            speeds = 1 / ROPE_BASE ** (torch.arange(0, width, 2) / width)
            angles = token_positions(start, h.shape[1], h.device)[:, None] * speeds
            return (
                (angles.cos().to(h.dtype), angles.sin().to(h.dtype)) if self.config.rope else None
            )

    return operations(Model)


def _widened(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _widened(each) for name, each in value.items()}
    return value.double() if isinstance(value, Tensor) and value.is_floating_point() else value


@entry()
def float64_inside() -> Operations:
    """Every kernel computes in float64 and rounds once, at its end."""

    def in_float64(kernel: Callable[..., Any]) -> Callable[..., Any]:
        def call(self: Kernels, first: Tensor, *rest: Any, **options: Any) -> Any:
            results = kernel(self, first.double(), *map(_widened, rest), **options)
            if isinstance(results, Tensor):
                return results.to(first.dtype)
            # The last tensor is the memory or the history, which a model may keep wider.
            carried = [each for each in rest if isinstance(each, Tensor)][-1]
            return results[0].to(first.dtype), results[1].to(carried.dtype)

        return call

    names = {operation.removeprefix("prizma.") for operation in REFERENCE} - {"model", "init"}
    methods = {name: in_float64(getattr(Kernels, name)) for name in names}
    return _over(type("Float64Kernels", (Kernels,), methods))


@entry()
def state_updated_in_place() -> Operations:
    """Chunks of 7, and one state object per request that each call updates and returns."""

    class Model:
        def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
            self.model = PrizmaLM.from_weights(config, weights)
            for block in self.model.blocks:
                block.kernels = Kernels(chunk=7)  # type: ignore[assignment]
            self.forward, self.trainable = self.model.forward, self.model.trainable

        def init_state(self, batch: int) -> list[Any]:
            return [self.model.init_state(batch)]

        def extend(self, tokens: Tensor, state: list[Any]) -> tuple[Tensor, list[Any]]:
            logits, state[0] = self.model.extend(tokens, state[0])
            return logits, state

        step = extend

    return {"prizma.model": Model}


class _Convolving(Kernels):
    """The reference adds up its taps one by one, where most code calls a convolution."""

    def causal_conv(
        self, x: Tensor, weight: Tensor, bias: Tensor, history: Tensor
    ) -> tuple[Tensor, Tensor]:
        inputs = torch.cat([history, x], dim=1)
        total = F.conv1d(inputs.mT, weight, bias, groups=len(weight)).mT
        return F.silu(total), inputs[:, x.shape[1] :].clone()


@entry(dtypes=TF32)
def tf32_products() -> Operations:
    """Each matrix product rounds its operands to TF32, forwards and backwards."""
    return on_tensor_cores(_over(_Convolving))


@entry(dtypes=SIXTEEN_BITS)
def narrow_products() -> Operations:
    """Each matrix product takes and gives the 16-bit dtype, and so does each operation."""
    return on_tensor_cores(_over(_Convolving))
