"""The order in which clauses are graded: the cheap and telling ones first."""

from collections.abc import Collection

from seqconform.conformance.suites.catalog import Catalog


def is_long(catalog: Catalog, clause: str) -> bool:
    """Whether it takes what a plainer clause has shown to size cases or long scenarios."""
    suite = catalog.suite(clause)
    has_more = suite.checks[clause].always is not tuple or clause in suite.spec.generic
    return has_more and bool(catalog.clauses[clause].presumes)


def in_order(catalog: Catalog, clauses: Collection[str]) -> list[str]:
    """Those that others build on lead, and the long ones come last.

    Among those the whole models come first, so that the jobs end on short clauses, and together.
    """
    presumed = {each for name in clauses for each in catalog.clauses[name].presumes}

    def rank(name: str) -> tuple[bool, ...]:
        of_a_model = bool(catalog.operations[catalog.clauses[name].operations[0]].methods)
        if is_long(catalog, name):
            return True, not of_a_model
        return False, name not in presumed, of_a_model

    return sorted(clauses, key=rank)
