"""How many jobs a run gets."""

from seqconform.conformance.adapters import machine
from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.specs import Specs

_MOST_JOBS = 8  # more would only wait for the longest clauses
_CASE_BYTES = 4 * 2**30  # the most that a job's two processes need beyond the loaded adapter


def most_jobs(specs: Specs, plan: Plan, chosen: int | None) -> int:
    """Before the adapter has loaded. `chosen` is --jobs."""
    clauses = sum(map(plan.selects, specs.clauses.values()))
    return max(1, min(clauses, chosen or _default_jobs(plan)))


def _default_jobs(plan: Plan) -> int:
    """A GPU or a program may not be there twice, and a checkpoint's oracle fills the memory."""
    if plan.device != "cpu" or plan.command or plan.own:
        return 1
    return min(machine.cores(), _MOST_JOBS, machine.free_bytes() // _CASE_BYTES)


def jobs_for(adapter: Adapter) -> int:
    """Those of its plan. Unless the user chose them, fewer if the loaded adapter proves large."""
    plan = adapter.plan
    if plan.jobs_chosen:
        return plan.jobs
    if adapter.compiles_for:  # each job would compile the same shapes
        return 1
    loaded = adapter.resident_bytes
    affordable = (machine.free_bytes() + loaded) // (2 * loaded + _CASE_BYTES)  # a model is copied
    return max(1, min(plan.jobs, affordable))
