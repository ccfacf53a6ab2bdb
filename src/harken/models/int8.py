"""The pass that swaps a model's layers for fused int8 ones, for inference on the CPU."""

import re
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from harken.kernels.attention import MARGIN, Packed, attend_across, attend_back, attend_within, pack_heads, room
from harken.kernels.convolution import downsample, gated_depthwise
from harken.kernels.cores import split
from harken.kernels.maths import Array, f32
from harken.kernels.product import multiply
from harken.kernels.quantize import ACTIVATIONS, pack, quantize
from harken.models.attention import (
    CachedAttention,
    CrossAttention,
    Lines,
    RelativeAttention,
    SelfAttention,
    with_overviews,
)
from harken.models.layers import Dense, Downsample, GatedDepthwise, GroupedConvolution, patches
from harken.models.model import Weights
from harken.models.packing import Packing
from harken.models.smoothing import INPUT_FACTORS, InputSmoother

_NOTHING = np.empty((0, 0), f32)
_FETCH = 12  # Rows that can be multiplied in the time that it takes to fetch the weights.


def convert(model: nn.Module, weights: Weights) -> dict[str, Tensor]:
    """A float state with each Dense layer's `weight` replaced by `packed` and `scales`."""
    waiting = {name: module for name, module in model.named_modules() if isinstance(module, Dense)}
    smoother = InputSmoother(model)
    state = {}
    loaded_names: list[str] = []
    for name, tensor in weights:
        state[name] = tensor.contiguous()
        layer_name = re.sub(r"(\.norm)?\.\w+$", "", name)
        if layer_name in waiting and all(f"{layer_name}.{part}" in state for part in waiting[layer_name].state_dict()):
            del waiting[layer_name]
            loaded_names.append(layer_name)
        while ready_name := next((each for each in loaded_names if smoother.is_ready(each, state)), None):
            loaded_names.remove(ready_name)
            matrix = smoother.smooth_layer(ready_name, state.pop(f"{ready_name}.weight"), state)
            state[f"{ready_name}.packed"], state[f"{ready_name}.scales"] = map(torch.from_numpy, pack(_array(matrix)))
    return state


def fuse(model: nn.Module, state: dict[str, Tensor]) -> None:
    """Give a model, which may be on the meta device, a state from `convert` and the layers that run it."""
    model.load_state_dict(state, strict=False, assign=True)
    for name, module in reversed(list(model.named_modules())):  # Children before their parents.
        if isinstance(module, Dense):
            weights = state[f"{name}.packed"], state[f"{name}.scales"]
            model.set_submodule(name, Int8Dense(module, *weights, state.get(f"{name}.{INPUT_FACTORS}")))
        elif type(module) in _FUSED:
            model.set_submodule(name, _FUSED[type(module)](module))


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy(force=True))


def _empty(*shape: int) -> tuple[Tensor, Array]:
    tensor = torch.empty(shape, dtype=torch.float32)  # Unlike numpy, torch aligns to cache lines.
    return tensor, tensor.numpy()


class Int8Dense(nn.Module):
    def __init__(self, plain: Dense, packed: Tensor, scales: Tensor, input_factors: Tensor | None = None) -> None:
        super().__init__()
        self.inputs, self.outputs = plain.in_features, plain.out_features
        self.norm = _NOTHING if plain.norm is None else np.stack([_array(p) for p in plain.norm.parameters()])
        if input_factors is not None:
            self.norm = _array(input_factors[None])
        self.activation = ACTIVATIONS.index(plain.activation)
        bias = np.zeros(len(scales), f32)
        bias[: self.outputs] = 0 if plain.bias is None else _array(plain.bias)
        self.weights = _array(packed), _array(scales) * f32(plain.gain), bias * f32(plain.gain)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        rows, hop = x.numpy(force=True), self.inputs
        if rows.ndim == 2 and rows.strides[1] == 4 and 0 < rows.strides[0] < 4 * hop:  # Patches are read in place.
            hop = rows.strides[0] // 4
            rows = np.lib.stride_tricks.as_strided(rows, [(len(rows) - 1) * hop + self.inputs], [4])
        result, out = _empty(*x.shape[:-1], self.outputs)
        out = out.reshape(-1, self.outputs)
        extra = _NOTHING if residual is None else _array(residual).reshape(out.shape)
        operands = *quantize(rows.ravel(), self.inputs, hop, self.norm, self.activation), *self.weights, extra, out
        split(multiply, len(self.weights[0]), max(len(out), _FETCH) * self.inputs * self.outputs, *operands)
        return result


class FusedAttention(nn.Module):
    def __init__(self, plain: SelfAttention) -> None:
        super().__init__()
        self.plain, self.heads, self.size = plain, plain.heads, plain.width // plain.heads
        biases = plain.biases if isinstance(plain, RelativeAttention) else torch.zeros(2, self.heads, self.size).float()
        self.biases, self.table = _array(biases.transpose(0, 1)), room(self.heads, self.size, 0)

    def forward(self, qkv: Tensor, packing: Packing) -> Tensor:
        table, context = self.table, self.plain.context or len(qkv)
        longest = min(max(packing.lengths), context + self.plain.chunk + MARGIN)
        if isinstance(self.plain, RelativeAttention) and table[1].shape[1] < 2 * (longest + MARGIN):
            distances = _array(self.plain.distances((longest + MARGIN + 63) // 64 * 64))
            table = room(self.heads, self.size, len(distances))
            pack_heads(distances, self.size, table, room(0, 0, 0), 0, self.heads)
            self.table = table
        result, out = _empty(len(qkv), self.heads, self.size)
        totals = np.empty((len(qkv) * self.plain.global_token, self.heads), f32)
        operands = _array(qkv), packing.offsets, context, self.plain.chunk, self.biases, table, out, totals
        split(attend_within, self.heads, 2 * qkv.numel() * longest, *operands)
        if not self.plain.global_token:
            return result.flatten(1)
        for clip, own, total in zip(*map(packing.split, (qkv, result, torch.from_numpy(totals))), strict=True):
            query, key, value = clip.view(len(clip), 3, self.heads, -1).unbind(1)
            share = ((query * key[0]).sum(2) * self.size**-0.5 - total).sigmoid()  # The token's, in the same softmax.
            own.lerp_(value[0], share[:, :, None])
        return with_overviews(result.flatten(1), qkv, packing, self.heads)


class FusedCrossAttention(nn.Module):
    def __init__(self, plain: CrossAttention) -> None:
        super().__init__()
        self.heads, self.watched = plain.heads, np.isin(np.arange(plain.heads), plain.watched)

    def remember(self, project: nn.Module, encoded: Tensor, packing: Packing) -> list[tuple[Packed, Packed, int]]:
        heads, size = self.heads, encoded.shape[1] // self.heads
        memory = [(room(heads, size, length), room(heads, length, size), length) for length in packing.lengths]
        for clip, (keys, values, _) in zip(map(project, packing.split(encoded)), memory, strict=True):
            split(pack_heads, heads, 200 * clip.numel(), _array(clip), size, keys, values)
        return memory

    def forward(self, queries: Tensor, rows: Packing, memory: list[tuple[Packed, Packed, int]], seen: Tensor) -> Tensor:
        result, out = _empty(len(queries), self.heads, queries.shape[1] // self.heads)
        x, weights = _array(queries), seen.numpy()
        for (start, end), clip in zip(pairwise(rows.offsets), memory, strict=True):
            if start < end:
                attend_across(x[start:end], *clip, self.watched, out[start:end], weights[start:end])
        return result.flatten(1)


class FusedCachedAttention(nn.Module):
    def __init__(self, plain: CachedAttention) -> None:
        super().__init__()

    def forward(self, qkv: Tensor, past: Tensor, lines: Lines) -> Tensor:
        result, out = _empty(len(qkv), *past.shape[2:])
        rows = _array(qkv).reshape(-1, 3, *out.shape[1:])
        attend_back(rows, past.numpy(), _array(lines.entries), _array(lines.lengths), out)
        return result.flatten(1)


class FusedGatedDepthwise(nn.Module):
    def __init__(self, plain: GatedDepthwise) -> None:
        super().__init__()
        n, weight, bias = plain.norm, plain.depthwise.weight, plain.depthwise.bias
        if isinstance(n, nn.BatchNorm1d):
            assert n.running_mean is not None and n.running_var is not None
            statistics = n.running_mean, n.running_var, n.eps, n.weight, n.bias
            weight, bias = nn.utils.fusion.fuse_conv_bn_weights(weight, bias, *statistics)
        assert bias is not None
        self.weights = plain.ahead, _array(weight[:, 0].T), _array(bias)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        result, out = _empty(len(x), x.shape[1] // 2)
        gated_depthwise(_array(x), packing.offsets, *self.weights, out)
        return result


class FusedGroupedConvolution(nn.Module):
    """Each group is a Dense layer over patches."""

    def __init__(self, plain: GroupedConvolution) -> None:
        super().__init__()
        (self.taps,), self.bias, weights = plain.kernel_size, plain.bias, plain.weight.mT.flatten(1).chunk(plain.groups)
        with torch.device("meta"):
            shape = Dense(weights[0].shape[1], len(weights[0]), bias=False)
        self.groups = [Int8Dense(shape, *map(torch.from_numpy, pack(_array(group)))) for group in weights]

    def forward(self, x: Tensor) -> Tensor:
        parts = nn.functional.pad(x, (0, 0, self.taps // 2, (self.taps - 1) // 2)).chunk(len(self.groups), 1)
        results = [group(patches(part, self.taps, 1)) for group, part in zip(self.groups, parts, strict=True)]
        return torch.cat(results, 1) + self.bias


class FusedDownsample(nn.Module):
    def __init__(self, plain: Downsample) -> None:
        super().__init__()
        self.stem, self.weights = (
            _NOTHING
            if layer is None
            else np.vstack([_array(p).reshape(len(p), -1).T for p in layer.parameters()]).copy()
            for layer in (plain.stem, plain.depthwise)
        )

    def forward(self, x: Tensor, packing: Packing) -> tuple[Tensor, Packing]:
        after, stride = (packing.halved().halved(), 4) if len(self.stem) else (packing.halved(), 2)
        result, _ = _empty(sum(after.lengths), -(-x.shape[1] // stride), self.weights.shape[1])
        for clip, out in zip(packing.split(x), after.split(result), strict=True):
            downsample(_array(clip), self.stem, self.weights, out.numpy())
        return result, after


_FUSED: dict[type[nn.Module], type[nn.Module]] = {
    SelfAttention: FusedAttention,
    RelativeAttention: FusedAttention,
    CrossAttention: FusedCrossAttention,
    CachedAttention: FusedCachedAttention,
    GatedDepthwise: FusedGatedDepthwise,
    GroupedConvolution: FusedGroupedConvolution,
    Downsample: FusedDownsample,
}
