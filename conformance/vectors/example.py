"""One call with the results that the equations give it, by name: a vector, or part of a failure."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqconform.conformance.checks.caller import Scored, SentCall
from seqconform.conformance.common.model_equations import ModelEquations
from seqconform.conformance.common.part import Part
from seqconform.conformance.numerics import comparator, precision
from seqconform.conformance.numerics.oracle import Oracle
from seqconform.conformance.suites.suite import Suite
from seqconform.conformance.vectors.manifest import Call, Limit
from seqconform.conformance.worker.wire import leaves
from seqconform.spec.operation import ARRAY_KINDS, Operation, bind_sizes
from seqconform.spec.tensor import Array

STEPPED = "stepped_logits"  # a model's, from `init_state` and a `step` for each token


@dataclass(frozen=True)
class Example:
    operation: Operation
    inputs: Mapping[str, Any]  # as the adapter gets them
    sizes: Mapping[str, int]
    expected: Mapping[str, Oracle]

    def tensors(self, results: Collection[str]) -> dict[str, Array]:
        found = {f"expected.{name}": self.expected[name].exact for name in results}
        for name, value in self.inputs.items():
            named = {f".{key}": x for key, x in value.items()} if _is_arrays(value) else {"": value}
            found |= {f"inputs.{name}{n}": x for n, x in named.items() if isinstance(x, np.ndarray)}
        dtypes = {"f": np.float32, "i": np.int64, "u": np.int64, "b": np.bool_}
        return {n: np.asarray(x, dtypes[x.dtype.kind], order="C") for n, x in found.items()}

    def limit(self, name: str) -> Limit:
        if self.expected[name].exact.dtype.kind != "f":
            return Limit(largest=0, rms=0)
        largest, rms = comparator.limits(self.expected[name])
        return Limit(largest=largest, rms=rms)

    def call(self, limits: dict[str, Limit]) -> Call:
        kinds = {value.name: value.kind for value in self.operation.inputs}
        plain = {name: x for name, x in self.inputs.items() if kinds.get(name) == "plain"}
        return Call(
            operation=self.operation.name,
            precision=precision.current().name,
            config=plain.pop("config", None),
            arguments=plain,
            sizes=dict(self.sizes),
            limits=limits,
        )


def _is_arrays(value: Any) -> bool:
    return isinstance(value, dict) and any(isinstance(x, np.ndarray) for x in value.values())


def of_a_part(suite: Suite, sent: SentCall) -> Example | None:
    part = suite.equations.get(sent.signature.name)
    if not isinstance(part, Part):
        return None
    inputs = dict(zip((value.name for value in part.operation.inputs), sent.arguments, strict=True))
    if part.is_random(inputs):
        return None
    sizes: dict[str, int] = {}
    for value in part.operation.inputs:
        if value.kind in ARRAY_KINDS:
            sizes = bind_sizes(value, inputs[value.name].shape, sizes)
    oracle = part.oracle(inputs).map(leaves)
    expected = {
        value.name: oracle[index]
        for index, value in enumerate(part.operation.outputs)
        if value.name in part.determined and value.kind in ARRAY_KINDS
    }
    return Example(part.operation, inputs, sizes, expected)


def of_a_model(suite: Suite, scored: Scored) -> Example | None:
    """None if no single result is right."""
    contract, name = suite.spec, f"{suite.spec.name}.model"
    equations = suite.equations.get(name)
    if not isinstance(equations, ModelEquations) or contract.config is None:
        return None
    config, weights, tokens = dict(scored.config), precision.stored(scored.weights), scored.tokens
    parsed = contract.config.model_construct(**config)
    in_vocabulary = tokens.size and 0 <= tokens.min() <= tokens.max() < config["vocab"]
    if not in_vocabulary or any(contract.scoring_problem(parsed, row) for row in tokens):
        return None
    logits = functools.partial(equations.logits, config, weights, tokens)
    forward = logits(tokens.shape[1])
    stepped = logits(0) if equations.two_forms else forward
    if forward is None or stepped is None:
        return None
    inputs = {"config": config, "weights": weights, "tokens": tokens}
    sizes = dict(zip("BT", tokens.shape, strict=True))
    return Example(contract.operation(name), inputs, sizes, {"logits": forward, STEPPED: stepped})


def most_telling(suite: Suite, sent: Sequence[SentCall]) -> Example | None:
    """Of a failing case's calls, the first that departs from the equations, or else the first."""
    examples = [(example, each) for each in sent if (example := of_a_part(suite, each))]
    for example, each in examples if len(examples) > 1 else ():
        if each.results is None:
            return example
        for value, result in zip(each.signature.outputs, each.results, strict=True):
            oracle = example.expected.get(value.name)
            if oracle and comparator.measure("", result, oracle.exact, oracle).violation:
                return example
    return examples[0][0] if examples else None
