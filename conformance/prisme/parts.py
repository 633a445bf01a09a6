"""Calls a part operation, or its equations, with a case's inputs."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from conformance.common.drawing import normal, other_tokens
from conformance.common.gradients import require_gradients
from conformance.common.oracle import Expected, is_float_array, require_oracle, widened
from conformance.common.purity import require_independent_calls
from conformance.harness.comparator import Limit
from conformance.harness.trial import Trial
from conformance.harness.worker.wire import map_leaves
from conformance.prisme import limits
from conformance.prisme.cases.weights import scaled
from spec.operation import Operation
from spec.prisme import operations
from spec.prisme.config import PrismeConfig
from spec.prisme.equations import workspace
from spec.prisme.equations.backbone import backbone
from spec.tensor import Weights

Inputs: TypeAlias = dict[str, Any]

_SHARPEST = 40.0  # such scores overflow a softmax that does not subtract its maximum
SLOT_AXES = "B T slot w"


@dataclass(frozen=True)
class Part:
    operation: Operation
    definition: Callable[..., Any]
    limit: Limit
    trained: tuple[str, ...] = ()  # the results that carry gradients, if not all
    neutral: tuple[str, ...] = ()  # the results that a neutral case fixes, if not all

    def arguments(self, inputs: Inputs) -> list[Any]:
        return [inputs[value.name] for value in self.operation.inputs]

    def equation(self, config: dict[str, Any], *arguments: Any) -> Any:
        return self.definition(PrismeConfig(**config), *arguments)

    def expected(self, inputs: Inputs) -> Expected:
        return Expected(self.equation, *self.arguments(inputs))

    def call(self, trial: Trial, inputs: Inputs, **replaced: Any) -> Any:
        return trial.call(self.operation, *self.arguments(inputs | replaced))

    def require_equations(self, trial: Trial, inputs: Inputs, only: Collection[str] = ()) -> None:
        arguments = self.arguments(inputs)
        require_oracle(trial, self.operation, self.equation, arguments, self.limit, only)

    def require_sharp_attention(self, trial: Trial, inputs: Inputs) -> None:
        """The same case with scores so large that each softmax is all but an argmax."""
        sharp = inputs | {"weights": scaled(inputs["weights"], _SHARPEST, "*q_proj*")}
        require_oracle(trial, self.operation, self.equation, self.arguments(sharp), limits.LARGE)

    def require_gradients(self, trial: Trial, inputs: Inputs, seed: int) -> None:
        """In each weight and float argument."""
        rng = np.random.default_rng(seed)
        results = zip(self.operation.outputs, self.expected(inputs).results, strict=True)
        cotangents = [
            normal(rng, result.shape) if value.name in (self.trained or [value.name]) else None
            for value, result in results
        ]
        found = trial.gradients(self.operation, *self.arguments(inputs), cotangents=cotangents)
        floats = {name: value for name, value in inputs.items() if is_float_array(value)}
        config, fixed = PrismeConfig(**inputs["config"]), widened(inputs)

        def at_point(point: Weights) -> Any:
            moved = {**fixed, **point, "weights": point}
            return self.definition(config, *self.arguments(moved)[1:])

        at = inputs["weights"] | floats
        require_gradients(trial, found, at_point, at, cotangents, limits.GRADIENT, rng)

    def require_independent_calls(self, trial: Trial, inputs: Inputs, seed: int) -> None:
        """The second call has the same shapes, with other arrays, weights and settings."""
        rng = np.random.default_rng(seed)

        def shaken(leaf: Any) -> Any:  # zeros stay zero, so a neutral case stays neutral
            return leaf * (1 + normal(rng, leaf.shape, 0.2)) if is_float_array(leaf) else leaf

        other = map_leaves(shaken, inputs)
        if "tokens" in inputs:
            other["tokens"] = other_tokens(rng, inputs["tokens"], inputs["config"]["vocab"])
        if "actions" in inputs:
            other["actions"] = rng.permuted(inputs["actions"])
        other["config"] = inputs["config"] | {"eta_max": 0.5, "risk_weight": 0.6}
        first, second = self.arguments(inputs), self.arguments(other)
        require_independent_calls(
            trial, self.operation, self.equation, first, second, self.limit, self.neutral
        )


BACKBONE = Part(operations.BACKBONE, backbone, limits.BACKBONE)
BANK = Part(operations.BANK, workspace.bank, limits.PROJECTION)
EDIT = Part(operations.EDIT, workspace.edit, limits.EDIT)
CONTROLLER = Part(
    operations.CONTROLLER,
    workspace.controller,
    limits.CONTROLLER,
    trained=("heads", "values"),
    neutral=("values",),
)
READOUT = Part(operations.READOUT, workspace.readout, limits.READOUT)
PARTS = {part.operation.name: part for part in (BACKBONE, BANK, EDIT, CONTROLLER, READOUT)}
