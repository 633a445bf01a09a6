"""The order in which clauses are graded: the cheap and telling ones first."""

from collections.abc import Collection

from seqconform.conformance.suites.catalog import Catalog


def _is_long(catalog: Catalog, clause: str) -> bool:
    """Whether it takes what a plainer clause has shown to size cases or long scenarios."""
    suite = catalog.suite(clause)
    has_more = suite.checks[clause].always is not tuple or clause in suite.spec.generic
    return has_more and bool(catalog.clauses[clause].presumes)


def _is_of_a_model(catalog: Catalog, clause: str) -> bool:
    return bool(catalog.operations[catalog.clauses[clause].operations[0]].methods)


def may_start_early(catalog: Catalog, clause: str) -> bool:
    """Whether a spare job takes it ahead of its turn, so that the run does not end on it.

    A model's short clauses last long enough to need every job, or its first failure comes late.
    """
    return _is_long(catalog, clause) and not _is_of_a_model(catalog, clause)


def in_order(catalog: Catalog, clauses: Collection[str]) -> list[str]:
    """Those that others build on lead, and the long ones come last.

    Among those the whole models come first, so that the jobs end on short clauses, and together.
    """
    presumed = {each for name in clauses for each in catalog.clauses[name].presumes}

    def rank(name: str) -> tuple[bool, ...]:
        of_a_model = _is_of_a_model(catalog, name)
        if _is_long(catalog, name):
            return True, not of_a_model
        return False, name not in presumed, of_a_model

    return sorted(clauses, key=rank)
