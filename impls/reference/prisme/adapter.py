"""Offers every PRISME operation to the grader."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from seqconform.impls.checkpoint import fit_weights
from seqconform.impls.reference.prisme.arguments import check_arguments
from seqconform.impls.reference.prisme.model import PrismeLM
from seqconform.spec.operation import Operation
from seqconform.spec.prisme import operations as contract
from seqconform.spec.prisme.config import PrismeConfig
from seqconform.spec.prisme.weights import weight_layout

__all__ = ["OPERATIONS", "operations"]


def _part(operation: Operation, prefix: str, part_type: type[nn.Module]) -> Callable[..., Any]:
    def call(config: Mapping[str, Any], weights: Mapping[str, Tensor], *arguments: Any) -> Any:
        parsed = PrismeConfig.model_validate(config)
        layout = {name: it for name, it in weight_layout(parsed).items() if name.startswith(prefix)}
        own = {name.removeprefix(prefix): it for name, it in fit_weights(layout, weights).items()}
        check_arguments(operation, parsed, arguments)
        with torch.device("meta"):
            part = part_type(parsed)
        # The caller's tensors stand in for the parameters, so gradients reach them.
        return torch.func.functional_call(part, own, arguments)

    return call


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def operations(model_type: type[PrismeLM]) -> dict[str, Callable[..., Any]]:
    """The operations of a model class. The parts are the very modules that it runs."""

    def parameter_count(config: Mapping[str, Any]) -> tuple[int, int]:
        with torch.device("meta"):
            model = model_type(PrismeConfig.model_validate(config))
        return _count(model.backbone), _count(model) - _count(model.backbone)

    def init(config: Mapping[str, Any], seed: int) -> dict[str, Tensor]:
        return dict(model_type.from_seed(config, seed).state_dict())

    return {
        "prisme.backbone": _part(contract.BACKBONE, "backbone.", model_type.backbone_type),
        "prisme.bank": _part(contract.BANK, "bank.", model_type.bank_type),
        "prisme.edit": _part(contract.EDIT, "editor.", model_type.editor_type),
        "prisme.controller": _part(contract.CONTROLLER, "controller.", model_type.controller_type),
        "prisme.readout": _part(contract.READOUT, "readout.", model_type.readout_type),
        "prisme.parameter_count": parameter_count,
        "prisme.model": model_type.from_weights,
        "prisme.init": init,
    }


OPERATIONS = operations(PrismeLM)
