"""ThRetNet faults that were written without sight of the checks."""

from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, changed, mutate, wrap_when
from seqconform.impls.reference.layers import widened
from seqconform.impls.reference.thretnet import Bank, Layer, Span, ThRetNetLM, ThRetNetState
from seqconform.impls.reference.thretnet.banks import MAX_CONSUMED_EORS, Region
from seqconform.impls.reference.thretnet.retention import DECAYS
from seqconform.spec.thretnet.geometry import SCORE_MASS_RANGE, WIDTH
from seqconform.spec.thretnet.operations import BUTTERFLY, PARALLEL_RETENTION


@entry("thretnet.parallel.equation")
def score_mass_is_clamped_in_each_split() -> Operations:
    """The keys are split into runs of 512, and each run's score mass is clamped before the sum."""
    split, tile = 512, 64

    def retain(c: Call) -> Tensor:
        q, k, v = map(widened, (c.q, c.k, c.v))
        decays, reads = q.new_tensor(DECAYS)[:, None, None], []
        for start in range(0, c.length, tile):
            time = torch.arange(min(start + tile, c.length), device=q.device)
            age = time[start:, None] - time
            mask = decays ** age.clamp(min=0) * (age >= 0)
            scores = q[:, :, start : len(time)] @ k[:, :, : len(time)].mT
            scores = scores * mask / mask.sum(-1, keepdim=True).sqrt()
            runs = scores.detach().abs().split(split, -1)
            mass = sum(run.sum(-1, keepdim=True).clamp(*SCORE_MASS_RANGE) for run in runs)
            reads.append(scores @ v[:, :, : len(time)] / mass)
        return torch.cat(reads, 2)

    return wrap_when(PARALLEL_RETENTION, lambda c: c.length > split, retain)


@entry("thretnet.butterfly.independent-calls")
def folded_butterfly_trusts_the_version_counter() -> Operations:
    """Inference reuses the stages' product after an update through `.data`, as a merge makes."""
    folded: list[tuple[Tensor, int, Tensor]] = []

    def multiply(c: Call) -> Tensor:
        found = [m for delta, at, m in folded if delta is c.delta and at == c.delta._version]
        if not found:
            delta = widened(c.delta)
            identity = torch.eye(WIDTH, dtype=delta.dtype, device=delta.device)
            found = [c.run(x=identity[None], delta=delta)[0]]
            folded[:] = [*folded[-63:], (c.delta, c.delta._version, found[0])]
        return (widened(c.x) @ found[0]).to(c.x.dtype)

    def taken(c: Call) -> bool:
        return not torch.is_grad_enabled() and not c.delta.is_inference()

    return wrap_when(BUTTERFLY, taken, multiply)


@entry("thretnet.model.recurrent", slow=True)
def extend_reads_finished_banks_as_it_found_them() -> Operations:
    """After an EOR, the rest of an `extend` misses what that same call wrote before the EOR."""

    def layer_banks(self: Any, state: ThRetNetState, layer: int) -> dict[str, Bank]:
        banks = ThRetNetLM.layer_banks(self, state, layer)
        return banks | {f"found {name}": bank for name, bank in banks.items()}

    def memory(self: Any, branch: str, form: str, u: Tensor, span: Span, banks: Any) -> Any:
        if form == "recurrent":
            banks = banks | {name: banks[f"found {name}"] for name in self.branches[branch].frozen}
        return Layer.memory(self, branch, form, u, span, banks)

    return mutate(ThRetNetLM, layer_banks=layer_banks, layer_type=changed(Layer, memory=memory))


@entry("thretnet.serving.requests", slow=True)
def finalization_is_latched_on_the_model() -> Operations:
    """Once one request's steps are all in finalization, so are others' until a new one begins."""

    def init_state(self: Any, batch: int) -> ThRetNetState:
        vars(self)["finalizing"] = set()  # the batch sizes whose steps skip the labelling
        return ThRetNetLM.init_state(self, batch)

    def regions(self: Any, tokens: Tensor, state: ThRetNetState) -> Tensor:
        labels = ThRetNetLM.regions(self, tokens, state)
        if tokens.shape[1] > 1 or state.remaining:
            return labels
        finalizing = vars(self).setdefault("finalizing", set())
        if (state.eors == MAX_CONSUMED_EORS).all():
            finalizing.add(len(tokens))
        return torch.full_like(labels, Region.FINALIZATION) if len(tokens) in finalizing else labels

    return mutate(ThRetNetLM, init_state=init_state, regions=regions)
