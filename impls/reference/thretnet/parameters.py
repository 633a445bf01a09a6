"""Containers that give the weights their checkpoint names and their initial values."""

from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from seqconform.impls.reference.thretnet.banks import PHASES, READ_GROUPINGS
from seqconform.spec.thretnet.geometry import INIT_STD, WIDTH


def normal(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.normal_(torch.empty(shape), std=INIT_STD))


def zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))


class Group(nn.Module):
    """Named parameters or further groups, reached as `group.name` or as `group[name]`."""

    def __init__(self, **members: nn.Parameter | nn.Module) -> None:
        super().__init__()
        for name, member in members.items():
            setattr(self, name, member)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def norm() -> Group:
    return Group(weight=nn.Parameter(torch.ones(WIDTH)), bias=zeros(WIDTH))


def dense(outputs: int, inputs: int) -> Group:
    return Group(weight=normal(outputs, inputs), bias=zeros(outputs))


def shocks() -> Group:
    return Group(**{phase: Group(offset=zeros(WIDTH), scale=zeros(WIDTH)) for phase in PHASES})


def per_phase(*shape: int) -> Group:
    return Group(**{phase: normal(*shape) for phase in PHASES})


def read_heads() -> Group:
    """Five separate copies of one draw, by phase and then by bank."""
    draw = normal(WIDTH, WIDTH).detach()
    heads = Group(**{phase: Group() for phase in PHASES})
    for phase, bank in READ_GROUPINGS:
        setattr(heads[phase], bank, nn.Parameter(draw.clone()))
    return heads
