"""Optimisers, and learning rates as a function of how far the run has got."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from harken.kernels.jit import HAS_BF16
from harken.training.recipe import Optimizer

_RAW_SIZE = 0.1
_TABLES = re.compile(r"embedding|positions|(head\.output|decoder\.output|joiner|\.am|\.lm)\.")  # A row for each token.


class Eve(torch.optim.Adam):
    """icefall's Adam that shrinks only tensors that have outgrown a set size, whatever the rate. See `learn_scales`."""

    def __init__(self, parameters: Iterable[Tensor], rate: float, decay: float = 1e-3) -> None:
        super().__init__(parameters, rate, betas=(0.9, 0.98), eps=1e-8, fused=True)
        self.decay = decay

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        used = [p for group in self.param_groups for p in group["params"] if p.grad is not None]
        for parameter in (p for p in used if p.numel() > 1):
            parameter.mul_(1 - self.decay * (parameter.norm() > _RAW_SIZE * parameter.numel() ** 0.5))
        super().step()
        for parameter in (p for p in used if p.numel() == 1):
            parameter.clamp_(-10, 2)


class _Scaled(nn.Module):
    def __init__(self, scale: float) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.tensor(math.log(scale)))

    def forward(self, raw: Tensor) -> Tensor:
        return raw * self.log_scale.exp()


@torch.no_grad()
def learn_scales(model: nn.Module) -> None:
    """Make each weight a raw tensor of one size, which Eve keeps it at, times a learned scale."""
    for name, layer in list(model.named_modules()):
        gain = 0.25 if name.endswith(("down", "_out")) else 1  # What is added to a residual starts small.
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
            sizes = {"weight": gain * layer.weight[0].numel() ** -0.5, "bias": gain * _RAW_SIZE}
        else:
            sizes = {"embedding": 1, "taps": 0.7}
        for key, size in sizes.items():
            if isinstance(raw := getattr(layer, key, None), nn.Parameter):
                raw.uniform_(-1, 1).mul_(0 if key == "bias" else 3**0.5 * _RAW_SIZE)
                parametrize.register_parametrization(layer, key, _Scaled(size / _RAW_SIZE))


class Muon(torch.optim.AdamW):
    """Moves each of the `matrices` by the orthogonal part of its momentum (Jordan et al., 2024); AdamW has the rest.

    Small networks need several times fewer steps. Unlike PyTorch's, it treats all matrices of one shape at once.
    """

    def __init__(self, matrices: list[Tensor], others: list[Tensor], rate: float, decay: float) -> None:
        groups = [{"params": matrices, "weight_decay": decay}, {"params": others, "weight_decay": 0}]
        super().__init__(groups, rate, betas=(0.9, 0.98), eps=1e-9, fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group, alike = self.param_groups[0], defaultdict(list)
        for matrix in (p for p in group["params"] if p.grad is not None):
            state = self.state[matrix]
            if not state:
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(matrix))
            alike[matrix.shape].append((matrix, matrix.grad.lerp_(state["momentum"].lerp_(matrix.grad, 0.05), 0.95)))
            matrix.grad = None  # So AdamW passes it by.
        for matrices, directions in (zip(*pairs, strict=True) for pairs in alike.values()):
            updates = _orthogonal(torch.stack(directions).flatten(2))
            rate = group["lr"] * 0.2 * max(updates.shape[1:]) ** 0.5  # As large a step as AdamW's.
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.reshape(matrix.shape), alpha=rate)
        super().step()


def _orthogonal(matrices: Tensor) -> Tensor:
    """Newton-Schulz iterations, which bring every singular value near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    x: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    x = x.bfloat16() if x.is_cpu and HAS_BF16 else x
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()


def make_optimizer(model: nn.Module, settings: Optimizer) -> torch.optim.Optimizer:
    if settings.kind == "muon":
        parts = defaultdict[bool, list[Tensor]](list)
        for name, p in model.named_parameters():
            parts[p.ndim > 1 and min(len(p), p[0].numel()) >= 32 and not _TABLES.search(name)].append(p)
        return Muon(parts[True], parts[False], settings.rate, settings.weight_decay)
    if settings.kind == "eve":
        return Eve(model.parameters(), settings.rate, settings.weight_decay)
    groups = [
        {
            "params": [p for p in model.parameters() if (p.ndim > 1) == decays and p.requires_grad],
            "weight_decay": settings.weight_decay * decays,
        }
        for decays in (True, False)
    ]
    return torch.optim.AdamW(groups, settings.rate, betas=(0.9, 0.98), eps=1e-9, fused=True)


def rate_at(progress: float, settings: Optimizer, epochs: int) -> float:
    """`progress` runs from 0 to 1. Every schedule starts with a linear warm-up."""
    warmup = settings.warmup
    if progress < warmup:
        ramp, later = max(progress / warmup, 0.01), 0.0
    else:
        ramp, later = 1.0, (progress - warmup) / max(1 - warmup, 1e-9)
    match settings.schedule:
        case "noam":
            share = math.sqrt(warmup / progress) if progress > warmup > 0 else 1
        case "eden":
            share = math.prod((1 + (progress / knee) ** 2) ** -0.25 for knee in settings.eden_knees)
        case "cosine":
            share = (1 + math.cos(math.pi * later)) / 2
        case "linear":
            share = 1 - later
        case "step":
            share = settings.drop_factor ** -sum(progress * epochs >= drop - 1e-9 for drop in settings.drop_epochs)
        case "constant":
            share = 1
    return settings.rate * ramp * (settings.floor + (1 - settings.floor) * share)
