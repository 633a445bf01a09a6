"""What a property of the model can name besides its case's entries."""

from seqconform.conformance.common.language_model import agreement
from seqconform.conformance.common.model_checks import ModelChecks
from seqconform.conformance.prizma.configs import parse
from seqconform.conformance.prizma.model import EQUATIONS, logits

model_check = ModelChecks(
    EQUATIONS,
    {
        "config": lambda options: parse(options).model_dump(),
        "oracle": logits,
        "agree": lambda trial, oracle: agreement(trial, oracle),
        "retry": lambda: lambda compare, *tokens: compare(*tokens),  # no difference is by chance
    },
)
