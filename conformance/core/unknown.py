"""Explains a name whose spec this process does not have."""

from seqconform.conformance.core.errors import suggestion
from seqconform.spec.architecture import architectures

broken_specs: dict[str, str] = {}
"""By the name of its entry point, why an installed plug-in did not load."""


def no_such_spec(name: str) -> str:
    return broken_specs.get(name) or (
        f"there is no spec {name!r}{suggestion(name, architectures())}: try "
        f"{', '.join(architectures())}, or give a spec's folder as --spec"
    )


def why_unknown(name: str) -> str:
    """A line to add about an operation or a clause, if its whole spec is missing."""
    spec, dot, _ = name.partition(".")
    return f"\n{no_such_spec(spec)}" if dot and spec not in architectures() else ""


def is_foreign(name: str) -> bool:
    """Whether it is of a spec that is not loaded, and no slip of the pen for one that is."""
    spec, dot, _ = name.partition(".")
    unlike_any = spec in broken_specs or not suggestion(spec, architectures())
    return bool(dot) and spec not in architectures() and unlike_any
