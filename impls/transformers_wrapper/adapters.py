"""PEFT adds an adapter's share when its layer is called, and the models only read some layers."""

from torch import nn

_READ_TABLES = ("pos", "slot_embed")


def refuse_idle_adapters(model: nn.Module) -> None:
    """Such an adapter would neither act nor train, and would change the model once merged."""
    for path, module in model.named_modules():
        if "base_layer" in vars(module)["_modules"]:
            layer = module.get_base_layer()
            is_container = type(layer).forward is nn.Module.forward
            if is_container or isinstance(layer, nn.Conv1d) or path.endswith(_READ_TABLES):
                raise ValueError(
                    f"this model does not support an adapter on {path}, whose weights it reads "
                    "without calling it. Target other modules, or list it in modules_to_save"
                )
