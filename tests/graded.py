"""One clause graded in this process, without the command."""

import contextlib
import dataclasses

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.in_process import InProcess
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.running.clause import grade_clause
from seqconform.conformance.suites.suite import built_in_suite


def result_for(target, clause, explain=False, check=None, host=InProcess, shrink=True, **options):
    """`check` takes the place of the clause's own."""
    suite = built_in_suite(clause.partition(".")[0])
    suite = dataclasses.replace(suite, checks={clause: check}) if check else suite
    with contextlib.closing(Adapter(Plan(target=str(target), **options), host)) as adapter:
        clause = adapter.specs.clauses[clause]
        return grade_clause(adapter, suite, clause, explain=explain, shrink=shrink).result
