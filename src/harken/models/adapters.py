"""Adapters: changes of low rank (LoRA) to another model, which is in memory once however many there are."""

import json
from collections.abc import Mapping
from copy import copy
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from harken.files import replacing, write_lines
from harken.kernels.floats import linear
from harken.models.adapter_base import HUB_FORMAT_VERSION, describe_base
from harken.models.layers import Dense
from harken.models.model import Checkpoint, Model

KIND, FORMAT_VERSION = "harken_adapter", HUB_FORMAT_VERSION
CONFIG_KEYS = ("model_type", "format_version", "base")
_PARTS = "adapter.up", "adapter.down", "norm.weight", "norm.bias"


def write(folder: Path, base: Path, tensors: dict[str, Tensor]) -> None:
    """`tensors` are each layer's `adapter.down` and `adapter.up`, and the norm that comes before it, if any."""
    with replacing(folder / "adapter.safetensors") as file:
        file.write(save(tensors))
    write_lines(folder / "config.json", [json.dumps({"model_type": KIND, **describe_base(folder, base)})])


def read(folder: Path, base: Checkpoint) -> dict[str, Tensor]:
    """Return the adapter's tensors, provided that each belongs to a complete adapter of a linear layer of `base`."""
    tensors = load_file(folder / "adapter.safetensors")
    with torch.device("meta"):
        layers = dict(base.build().named_modules())
    used_names = set()
    for name in _list_adapted_layers(tensors):
        layer, down = layers.get(name), tensors.get(f"{name}.adapter.down")
        if not isinstance(layer, Dense) or down is None:
            raise ValueError(f"it does not fit its base at {name}")
        expected_shapes: dict[str, tuple[int, ...]] = {
            "adapter.up": (layer.out_features, len(down)),
            "adapter.down": (len(down), layer.in_features),
        }
        if layer.norm:
            expected_shapes |= dict.fromkeys(("norm.weight", "norm.bias"), (layer.in_features,))
        for part, shape in expected_shapes.items():
            if (tensor_name := f"{name}.{part}") not in tensors or tensors[tensor_name].shape != shape:
                raise ValueError(f"it does not fit its base at {tensor_name}")
            used_names.add(tensor_name)
    if unused_names := sorted(tensors.keys() - used_names):
        raise ValueError(f"it has the tensor {unused_names[0]}, which belongs to no adapted layer")
    return tensors


def _list_adapted_layers(tensors: Mapping[str, Tensor]) -> list[str]:
    return [name.removesuffix(".adapter.up") for name in tensors if name.endswith(".adapter.up")]


def changed(name: str, old: Tensor, changes: Mapping[str, Tensor]) -> Tensor:
    """One of a model's weights as `changes` has it: anew, with its layer's adapter merged in, or as it was."""
    if (up := changes.get(f"{(layer := name.removesuffix('.weight'))}.adapter.up")) is not None:
        return old.addmm(up, changes[f"{layer}.adapter.down"])
    return changes.get(name, old)


def attach(folder: Path, model: Model, base: Checkpoint) -> Model:
    """A model that shares the weights of `model`, which may be fused."""
    with torch.device("meta"):
        plain = base.build()
    adapted, like, tensors = shallow(model), next(model.parameters()), read(folder, base)
    for name in _list_adapted_layers(tensors):
        parts = {part: tensors[f"{name}.{part}"] for part in _PARTS if f"{name}.{part}" in tensors}
        layer = plain.get_submodule(name)
        assert isinstance(layer, Dense)
        adapted.set_submodule(name, _Adapted(model.get_submodule(name), layer, parts).to(like).requires_grad_(False))
    return adapted


class _Adapted(nn.Module):
    def __init__(self, running: nn.Module, plain: Dense, parts: dict[str, Tensor]) -> None:
        super().__init__()
        self.running, self.up = running, nn.Parameter(parts.pop("adapter.up"))
        before = "norm" if plain.norm else plain.activation
        self.down = Dense(plain.in_features, self.up.shape[1], False, before, plain.gain)
        self.down.load_state_dict({name.replace("adapter.down", "weight"): x for name, x in parts.items()})

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        result: Tensor = self.running(x, residual)
        return result.add_(linear(self.down(x), self.up))


def shallow[Module: nn.Module](module: Module) -> Module:
    """A copy whose parts can be swapped, with the same tensors."""
    other = copy(module)
    other._modules = {name: child if child is None else shallow(child) for name, child in module._modules.items()}
    return other
