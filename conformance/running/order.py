"""The order in which clauses are graded: the cheap and telling ones first."""

from collections.abc import Collection

from seqconform.conformance.suites.catalog import Catalog


def in_order(catalog: Catalog, clauses: Collection[str]) -> list[str]:
    """Those that others build on lead. Those with size cases or long scenarios come last.

    Among these the whole models come first, so that the jobs end on short clauses, and together.
    """
    presumed = {each for name in clauses for each in catalog.clauses[name].presumes}

    def rank(name: str) -> tuple[bool, ...]:
        clause, suite = catalog.clauses[name], catalog.suite(name)
        is_long = suite.checks[name].always is not tuple or name in suite.spec.generic
        of_a_model = bool(catalog.operations[clause.operations[0]].methods)
        if is_long and clause.presumes:
            return True, not of_a_model
        return False, name not in presumed, of_a_model

    return sorted(clauses, key=rank)
