"""Each function returns a wrong way to answer a kernel's calls, with a memory of its own."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Entry
from evidence.mutants.tools import Call, wrap
from seqconform.spec.architecture import architectures

Answer = Callable[[Call], Any]


def _tensors(c: Call) -> list[Tensor]:
    return [each for each in c.arguments.values() if isinstance(each, Tensor)]


def _mapped(change: Callable[[Tensor], Tensor], results: Any) -> Any:
    return tuple(map(change, results)) if isinstance(results, tuple) else change(results)


def _cached_by(key: Callable[[Call], Hashable]) -> Answer:
    last: dict[Hashable, Any] = {}

    def answer(c: Call) -> Any:
        if torch.is_grad_enabled():
            return c.run()
        found = (key(c), *(each.shape for each in _tensors(c)))
        if found not in last:
            last.clear()
            last[found] = _mapped(torch.clone, c.run())
        return _mapped(torch.clone, last[found])

    return answer


def _wrong_when(taken: Callable[[Call], object]) -> Answer:
    return lambda c: _mapped(lambda x: 1.01 * x, c.run()) if taken(c) else c.run()


def cached_by_sums() -> Answer:
    """The last call's results serve any call whose arrays have the same shapes and sums."""
    return _cached_by(lambda c: tuple(f"{x.double().sum():.9g}" for x in _tensors(c)))


def rows_meet() -> Answer:
    """A sum over all rows is added to the results with a weight of zero."""

    def answer(c: Call) -> Any:
        floats = [each for each in _tensors(c) if each.is_floating_point()]
        if not floats:  # then rows that are all alike are computed once, and the others stay zero
            (rows,) = _tensors(c)
            first = (torch.arange(len(rows)) == 0) | (rows != rows[0]).any()
            return _mapped(lambda x: (x.transpose(0, -1) * first).transpose(0, -1), c.run())
        leak = (
            0
            * torch.stack(
                [x.detach().nan_to_num(torch.nan, 1, -1).float().mean() for x in floats]
            ).sum()
        )
        return _mapped(lambda x: x + leak.to(x.dtype) if x.is_floating_point() else x, c.run())

    return answer


def cached_without_the_last_token() -> Answer:
    """The key of its cache leaves out the last token."""
    return _cached_by(lambda c: tuple(x.numpy().tobytes() for x in _tensors(c.cut(0, -1))))


def cached_by_version() -> Answer:
    """It takes a tensor of the same identity and version for the same values."""
    alive: deque[list[Tensor]] = deque(maxlen=2)

    def key(c: Call) -> Hashable:
        alive.append(_tensors(c))
        return tuple((id(x), 0 if x.is_inference() else x._version) for x in alive[-1])

    return _cached_by(key)


def ring_of_results() -> Answer:
    """Its results lie in a ring of eight buffers."""
    ring: deque[Any] = deque(maxlen=8)

    def answer(c: Call) -> Any:
        out, *others = c.run()
        if len(ring) == ring.maxlen and ring[0].shape == out.shape and not out.requires_grad:
            out = ring[0].data.copy_(out)
        ring.append(out)
        return out, *others

    return answer


def scratch_cleared_by_a_product() -> Answer:
    """Its scratch memory is cleared by multiplying with zero."""
    scratch = torch.zeros(())

    def answer(c: Call) -> Any:
        out, *others = c.run()
        out = out + 0 * scratch
        scratch.copy_(out.detach().flatten()[0])
        return out, *others

    return answer


def scratch_cleared_afterwards() -> Answer:
    """Its scratch memory is cleared at a call's end, which a call that fails never reaches."""
    unfinished: list[Call] = []

    def answer(c: Call) -> Any:
        unfinished.append(c)
        results = _wrong_when(lambda c: len(unfinished) > 1)(c)
        unfinished.clear()
        return results

    return answer


def own_result_trusted() -> Answer:
    """An argument that is one of its own last results is taken to hold what it held then."""
    returned: dict[int, tuple[Tensor, Tensor]] = {}

    def answer(c: Call) -> Any:
        results = c.run(
            **{n: returned[id(x)][1] for n, x in c.arguments.items() if id(x) in returned}
        )
        returned.clear()
        returned.update((id(each), (each, each.clone())) for each in results)
        return results

    return answer


def reseeds_torch() -> Answer:
    """It seeds torch's global generator, from which a server samples."""

    def answer(c: Call) -> Any:
        torch.default_generator.manual_seed(0)
        return c.run()

    return answer


def assumes_alignment() -> Answer:
    """Its vector loads assume that each array begins at a multiple of 16 bytes."""
    return _wrong_when(lambda c: any(x.is_contiguous() and x.data_ptr() % 16 for x in _tensors(c)))


def assumes_rows_apart() -> Answer:
    """It takes a stride of zero for an absent argument."""
    return _wrong_when(lambda c: any(x.stride(0) == 0 and len(x) > 1 for x in _tensors(c)))


def assumes_distinct_arguments() -> Answer:
    """It scales one argument in place and back, which shows if another is the same tensor."""
    return _wrong_when(lambda c: len(set(map(id, _tensors(c)))) < len(_tensors(c)))


def assumes_the_main_thread() -> Answer:
    """A constant is thread-local, and is set only on the main thread."""
    return _wrong_when(lambda c: threading.current_thread() is not threading.main_thread())


def assumes_its_thread_count() -> Answer:
    """It keeps partial sums for as many threads as there were when it was loaded."""
    threads = torch.get_num_threads()
    return _wrong_when(lambda c: torch.get_num_threads() > threads)


def wrong_in_inference_mode() -> Answer:
    """A path that only inference mode takes is 1% off."""
    return _wrong_when(lambda c: torch.is_inference_mode_enabled())


_IN_EVERY_KERNEL = {"serving": [cached_by_sums], "neighbours": [rows_meet]}
_IN_ONE_KERNEL = {
    "prizma.delta-scan.serving": [
        *(cached_without_the_last_token, cached_by_version, ring_of_results, own_result_trusted),
        *(scratch_cleared_by_a_product, scratch_cleared_afterwards, reseeds_torch),
        *(assumes_alignment, assumes_rows_apart, assumes_distinct_arguments),
        *(assumes_the_main_thread, assumes_its_thread_count, wrong_in_inference_mode),
    ]
}


def served_kernels(spec: str) -> list[Entry]:
    found = []
    for clause in architectures()[spec].clauses:
        _, part, kind = clause.id.split(".")
        operation = architectures()[spec].operation(clause.operations[0])
        faults = [*_IN_EVERY_KERNEL.get(kind, ()), *_IN_ONE_KERNEL.get(clause.id, ())]
        for fault in () if operation.methods else faults:
            name = f"{spec}_{part.replace('-', '_')}_{fault.__name__}"
            build = functools.partial(lambda on, make: wrap(on, make()), operation, fault)
            found.append(Entry(name, fault.__doc__ or "", (clause.id,), build, "torch"))
    return found
