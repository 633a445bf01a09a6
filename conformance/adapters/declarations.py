"""Holds what an adapter declares to the specs. Nothing that it names is dropped in silence."""

from seqconform.conformance.adapters.protocol import Loaded
from seqconform.conformance.core.errors import suggestion
from seqconform.conformance.core.plan import Plan, matches
from seqconform.conformance.core.results import Implementation
from seqconform.conformance.core.specs import Specs


def read(specs: Specs, plan: Plan, loaded: Loaded) -> Implementation:
    """Raise ValueError for a name that the specs do not have."""
    known = [name for name in loaded.operations if name in specs.operations]
    unknown = [name for name in loaded.operations if name not in known]
    # A run that names what it grades does not need the adapter's other specs to be there.
    narrowed = known and (plan.specs or plan.clauses)
    others = [name for name in unknown if narrowed and specs.is_of_another_spec(name, known)]
    if misnamed := [name for name in unknown if name not in others]:
        named = ", ".join(f"{name!r}{suggestion(name, specs.operations)}" for name in misnamed)
        why = "".join(dict.fromkeys(map(specs.hint, misnamed)))
        raise ValueError(f"it names an unknown operation: {named}{why}")

    described = loaded.model_dump(exclude={"features", "backward", "autograd", "manners"})
    described["operations"] = known
    absent = tuple(f"{name.partition('.')[0]}." for name in others)
    for table in ("supports", "compiles_for", "readings", "unsupported"):
        described[table] = {n: x for n, x in described[table].items() if not n.startswith(absent)}
    clauses = [each.id for each in specs.clauses.values() if set(each.operations) <= set(known)]
    for pattern, reason in described["unsupported"].items():
        if not any(matches(clause, pattern) for clause in clauses):
            raise ValueError(
                f"UNSUPPORTED names {pattern!r}, which matches no clause on its operations"
                f"{suggestion(pattern, clauses)}"
            )
        if not reason.strip():
            raise ValueError(f"UNSUPPORTED[{pattern!r}] needs a reason")
    return Implementation(
        name=plan.title,
        gradients="gradients" in loaded.features,
        views="views" in loaded.features,
        other_operations=tuple(others),
        **described,
    )
