"""Checks the arguments of an operation, or the actions given to a model, against the contract."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from seqconform.impls.reference.prisme.catalog import STOP
from seqconform.impls.torch_internals import assert_in_graph
from seqconform.spec.operation import Operation, Value, bind_sizes
from seqconform.spec.prisme.config import PrismeConfig
from seqconform.spec.prisme.operations import EDIT

(_ACTIONS,) = (value for value in EDIT.inputs if value.name == "actions")


def check_arguments(operation: Operation, config: PrismeConfig, arguments: Sequence[Any]) -> None:
    """`arguments` are those after the config and the weights."""
    inputs = operation.inputs[2:]
    if len(arguments) != len(inputs):
        raise TypeError(f"{operation.call_text} was given {len(arguments) + 2} arguments")
    sizes = {"d_model": config.d_model, "workspace_width": config.workspace_width}
    for value, argument in zip(inputs, arguments, strict=True):
        if value.name == "step":
            _check_step(argument, config.max_budget)
        elif value.name != "tokens":  # the backbone checks those
            _check_tensor(value, argument)
            sizes = bind_sizes(value, argument.shape, sizes)
    if "N" in sizes and sizes["N"] < sizes["T"]:
        raise ValueError(f"keys has {sizes['N']} positions, fewer than the {sizes['T']} of slots")


def checked_plan(actions: Tensor, tokens: Tensor, budget: int) -> Tensor:
    """Supplied actions [B,T,steps] as [B,T,budget]. Steps that are left out are STOP."""
    if budget == 0:
        raise ValueError("actions cannot be supplied at max_budget=0, which has no workspace")
    _check_tensor(_ACTIONS, actions)
    if actions.shape[:-1] != tokens.shape:
        raise ValueError(
            f"actions must have shape {[*tokens.shape, 'steps']}, not {list(actions.shape)}"
        )
    stopped = actions == STOP
    _forbid(~stopped[..., budget:], "actions holds an edit past max_budget={}", budget)
    resumed = stopped[..., :-1] & ~stopped[..., 1:]
    _forbid(resumed, "actions holds an edit after STOP ({}), which ends a position", STOP)
    return F.pad(actions.long(), (0, budget - actions.shape[-1]), value=STOP)


def _forbid(faults: Tensor, message: str, number: int) -> None:
    if torch.compiler.is_compiling():  # a trace has no values yet, so its graph checks them
        assert_in_graph(~faults.any(), message.format(number))
    elif faults.any():
        raise ValueError(message.format(number))


def _check_step(step: Any, budget: int) -> None:
    if isinstance(step, bool) or not isinstance(step, int) or not 0 <= step < budget:
        raise ValueError(f"step must be an integer from 0 to below max_budget={budget}: {step!r}")


def _check_tensor(value: Value, tensor: Any) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{value.name} must be a tensor, not {type(tensor).__name__}")
    if value.kind == "float" and not tensor.is_floating_point():
        raise TypeError(f"{value.name} must be floating point, not {tensor.dtype}")
    if value.kind == "int" and tensor.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{value.name} must be int64 or int32, not {tensor.dtype}")
    if tensor.numel() == 0:
        raise ValueError(f"{value.name} is empty: its shape is {list(tensor.shape)}")
    if value.name == "actions" and torch.compiler.is_compiling():
        return _forbid((tensor < 0) | (tensor > STOP), "actions holds an id outside 0 to {}", STOP)
    if value.kind == "int" and tensor.min() < 0:
        raise ValueError(f"{value.name} holds {int(tensor.min())}, but must not be negative")
    if value.name == "actions" and tensor.max() > STOP:
        raise ValueError(f"actions holds {int(tensor.max())}, but ids run from 0 to {STOP}")
