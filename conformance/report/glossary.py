"""The few terms that need defining. The HTML report and the manual both show these."""

from seqconform.spec.clause import BASES

TERMS: dict[str, str] = {
    "adapter": "A module that offers your code to the grader, and declares what it does not do.",
    "operation": "A function that an adapter may offer, such as gdn.scan or a whole model.",
    "clause": "One requirement of a spec, with an id that never changes.",
    "case": "One drawn input, or one series of calls, on which a clause is checked.",
    "size case": "A case that every seed runs, with one or two sizes as large as in production.",
    "oracle": "The spec's equations, run in float64 to give the expected values.",
    "limit": "The largest error that rounding at the run's precision can explain.",
    "document": "The paper or standard that a spec is taken from.",
    "basis": "Where a clause comes from. It is one of the next six.",
    **{str(basis): f"{meaning[0].upper()}{meaning[1:]}." for basis, meaning in BASES.items()},
    "conforms": "Every clause on the graded operations passed.",
    "conforms with limits": "Every clause that ran passed, but declarations or the run's options "
    "ruled out some clauses or sizes. The verdict lists them.",
    "known failure": "A clause that fails in the way that your known-failures file says.",
    "skipped": "A clause that was ruled out before the run, as by GRADIENTS = False.",
    "inconclusive": "A clause that got no verdict, with nothing declared to explain that. It fails "
    "the run.",
    "unverified": "Nothing that the document states was found broken, but the code was not shown "
    "to compute its equations.",
    "follows from": "A clause that fails, but builds on a simpler one that fails too.",
}
