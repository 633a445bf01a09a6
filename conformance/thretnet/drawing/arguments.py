"""Turns a recipe for an operation's arguments into cases."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import seeds
from conformance.harness.check import Case

Arguments: TypeAlias = dict[str, Any]  # by name, in the operation's order
Recipe: TypeAlias = Callable[[np.random.Generator], Arguments]  # its shapes and regime are fixed
Recipes: TypeAlias = st.SearchStrategy[Recipe]

batches = st.sampled_from((1, 2, 3))


@st.composite
def cases(draw: st.DrawFn, recipes: Recipes, *, twice: bool = False) -> Case:
    """`arguments`, a `seed` for the check's own use, and with `twice`, `others` of their shapes."""
    recipe, seed = draw(recipes), draw(seeds)
    rng = np.random.default_rng([seed, 1])
    case = {"arguments": recipe(rng), "seed": seed}
    return case | {"others": recipe(rng)} if twice else case
