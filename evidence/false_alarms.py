"""Does the suite pass every right implementation?"""

from evidence.catalog import entries
from evidence.grading import grade
from evidence.records import Record
from seqconform.conformance.core.plan import BUILT_IN, Plan
from seqconform.conformance.core.results import Dtype, Result
from seqconform.conformance.core.specs import Specs
from seqconform.spec.architecture import architectures

PACKAGE = "evidence.variants"


def right_plans(dtype: Dtype) -> dict[str, Plan]:
    built_in = {
        f"{spec}_{name}": Plan(target=name, specs=(spec,), dtype=dtype)
        for spec in architectures()
        for name in BUILT_IN
        if spec != "lm"  # which they do not offer
    }
    return built_in | {
        name: Plan(target=f"{PACKAGE}:{name}", dtype=dtype)
        for name, variant in entries(PACKAGE).items()
        if dtype in variant.dtypes
    }


def false_alarms(record: Record) -> list[Result]:
    """A variant that is faithful to its document may still list rules of our protocol as broken."""
    variant = entries(PACKAGE).get(record.name)
    listed = variant.breaks if variant else ()
    return [each for each in record.broken if each.basis != "protocol" or each.clause not in listed]


def grade_right(task: tuple[str, Plan]) -> Record:
    name, plan = task
    results = tuple(grade(plan, Specs().clauses))
    return Record(
        name=name, seed=plan.seed, profile=plan.profile, dtype=plan.dtype, results=results
    )
