"""Containers that give the weights their checkpoint names and their initial values."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from seqconform.impls.reference.thretnet.banks import PHASES, READ_GROUPINGS
from seqconform.impls.reference.thretnet.kernels import Kernels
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


class Dense(nn.Linear):
    """An `nn.Linear`, which is what a LoRA attaches to, with our initial values and kernels."""

    def __init__(self, outputs: int, inputs: int, kernels: Kernels) -> None:
        nn.Module.__init__(self)  # torch's own draw would move every later one
        self.in_features, self.out_features, self.kernels = inputs, outputs, kernels
        self.weight, self.bias = normal(outputs, inputs), zeros(outputs)

    def forward(self, input: Tensor) -> Tensor:
        return self.kernels.linear(input, self.weight, self.bias)


class ReadHeads(Group):
    """A phase's read heads, by bank. A LoRA on a parameter acts only while its module is called."""

    def forward(self, bank: str) -> Tensor:
        return self[bank]


def norm() -> Group:
    return Group(weight=nn.Parameter(torch.ones(WIDTH)), bias=zeros(WIDTH))


def shocks() -> Group:
    return Group(**{phase: Group(offset=zeros(WIDTH), scale=zeros(WIDTH)) for phase in PHASES})


def per_phase(*shape: int) -> Group:
    return Group(**{phase: normal(*shape) for phase in PHASES})


def read_heads() -> Group:
    """Five separate copies of one draw, by phase and then by bank."""
    draw = normal(WIDTH, WIDTH).detach()
    heads = Group(**{phase: ReadHeads() for phase in PHASES})
    for phase, bank in READ_GROUPINGS:
        setattr(heads[phase], bank, nn.Parameter(draw.clone()))
    return heads
