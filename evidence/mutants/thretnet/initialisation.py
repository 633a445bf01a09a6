"""Faults in an untrained model's weights."""

from collections.abc import Callable

from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, wrap
from seqconform.spec.thretnet.operations import INIT


def _redrawn(ending: str, draw: Callable[[dict[str, Tensor], str], Tensor]) -> Operations:
    def init(c: Call) -> dict[str, Tensor]:
        weights = c.run()
        return weights | {name: draw(weights, name) for name in weights if name.endswith(ending)}

    return wrap(INIT, init)


@entry("thretnet.init.read-heads")
def one_read_head_drawn_apart() -> Operations:
    """In the last layer, one read head is not a copy of the others."""
    return _redrawn("12.read.finalization.R", lambda weights, name: weights[name].T.clone())


@entry("thretnet.init.layout")
def meta_key_stored_transposed() -> Operations:
    """The meta key is stored as [inputs, outputs]."""
    return _redrawn("meta_key", lambda weights, name: weights[name].T.clone())


@entry("thretnet.init.values")
def layers_share_a_draw() -> Operations:
    """Every layer's meta key is the same draw."""
    return _redrawn("meta_key", lambda weights, name: weights["layers.0.meta_key"].clone())


@entry("thretnet.init.values")
def class_tables_start_equal() -> Operations:
    """The two class tables are copies of one draw."""
    return _redrawn(
        "class_table.finalization", lambda weights, name: weights["class_table.reasoning"].clone()
    )


@entry("thretnet.init.values")
def truncated_normal_draw() -> Operations:
    """The first MLP matrix is clipped at two standard deviations."""
    return _redrawn("mlp_up.weight", lambda weights, name: weights[name].clamp(-0.04, 0.04))


@entry("thretnet.init.values")
def seed_ignored() -> Operations:
    """Every seed gives the same weights."""
    return wrap(INIT, lambda c: c.run(seed=0))
