"""RNN-T, modified transducer and TDT losses, from logits or through a joiner."""

from typing import Any

import torch
from torch import Tensor, nn

from harken.kernels.floats import FastLinears
from harken.losses.lattice import Lattice, Topology


def transducer_loss(
    logits: Tensor, targets: Tensor, frame_lengths: Tensor, target_lengths: Tensor, topology: Topology | None = None
) -> Tensor:
    """From logits (B, T, U + 1, V) and targets (B, U)."""
    lattice = Lattice(targets.to(logits.device), frame_lengths, target_lengths, topology or Topology())
    return lattice.loss(lattice.topology.arcs(logits[lattice.clip, lattice.frame, lattice.position], lattice.label))[0]


def joiner_loss(
    encoded: Tensor,
    predicted: Tensor,
    joiner: nn.Module,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    topology: Topology | None = None,
) -> Tensor:
    """The loss of the logits joiner(encoded[b, t] + predicted[b, u]), which are never all in memory.

    encoded is (B, T, J) and predicted (B, U + 1, J). The joiner runs twice, so it must hold no dropout.
    """
    lattice = Lattice(targets.to(encoded.device), frame_lengths, target_lengths, topology or Topology())
    return through_joiner(lattice, encoded, predicted, joiner)


def through_joiner(lattice: Lattice, encoded: Tensor, predicted: Tensor, joiner: nn.Module) -> Tensor:
    parameters = [parameter for parameter in joiner.parameters() if parameter.requires_grad]
    return lattice.loss(_Arcs.apply(lattice, joiner, encoded, predicted, *parameters))[0]


class _Arcs(torch.autograd.Function):
    """Runs the joiner on as many nodes at a time as the cache holds, and backwards only on those that paths visit."""

    @staticmethod
    def forward(
        ctx: Any, lattice: Lattice, joiner: nn.Module, encoded: Tensor, predicted: Tensor, *rest: Tensor
    ) -> Tensor:
        ctx.save_for_backward(encoded, predicted)
        ctx.lattice, ctx.joiner, ctx.parameters, kind = lattice, joiner, rest, encoded.device.type
        ctx.autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        ctx.rows = [
            lattice.clip * x.shape[1] + at for x, at in ((encoded, lattice.frame), (predicted, lattice.position))
        ]
        ctx.chunk = 1024 if encoded.is_cpu else 32_768
        sides = encoded.flatten(0, 1), predicted.flatten(0, 1)
        chunks = zip(*(index.split(ctx.chunk) for index in (*ctx.rows, lattice.label)), strict=True)
        with FastLinears():
            return torch.cat([lattice.topology.arcs(joiner(_joined(sides, rows)), labels) for *rows, labels in chunks])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        lattice, sides = ctx.lattice, [side.flatten(0, 1) for side in ctx.saved_tensors]
        totals = [torch.zeros_like(x, dtype=gradient.dtype) for x in (*sides, *ctx.parameters)]
        size = gradient.abs().sum(1)
        largest = size.new_zeros(len(lattice.labels)).scatter_reduce(0, lattice.clip, size, "amax")
        negligible = size <= torch.finfo(size.dtype).eps * largest[lattice.clip]
        for nodes in (~negligible).nonzero()[:, 0].split(ctx.chunk):
            rows = [index[nodes] for index in ctx.rows]
            joined = _joined(sides, rows).requires_grad_()
            with torch.enable_grad(), torch.autocast(*ctx.autocast), FastLinears():
                arcs = lattice.topology.arcs(ctx.joiner(joined), lattice.label[nodes])
            own, *others = torch.autograd.grad(arcs, [joined, *ctx.parameters], gradient[nodes])
            for total, index in zip(totals, rows, strict=False):
                total.index_add_(0, index, own.to(total))
            for total, part in zip(totals[2:], others, strict=True):
                total += part
        inputs = *ctx.saved_tensors, *ctx.parameters
        return None, None, *(total.view(x.shape).to(x) for total, x in zip(totals, inputs, strict=True))


def _joined(sides: Any, rows: list[Tensor]) -> Tensor:
    joined: Tensor = sides[0].index_select(0, rows[0]).add_(sides[1].index_select(0, rows[1]))
    return joined
