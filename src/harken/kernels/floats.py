"""Float operators that PyTorch is slow at on the CPU. Its products are MKL's, at half of oneDNN's speed on AMD's."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# Not public API, so it is used only where it is found, and on the chips where it has been timed.
_USABLE = torch.backends.cpu.get_cpu_capability().startswith("AVX") and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_WORTH_IT = 100_000_000  # Multiplications. oneDNN takes two milliseconds to prepare for each new shape.


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`."""
    plain = (
        x.dtype != torch.float32 or not x.is_cpu or torch.is_autocast_enabled("cpu") or torch.compiler.is_exporting()
    )
    if plain or not _USABLE or x.numel() * len(weight) < _WORTH_IT or x.numel() < 64 * x.shape[-1]:
        return F.linear(x, weight, bias)
    rows: Tensor = _Linear.apply(x.reshape(-1, x.shape[-1]), weight, bias)
    return rows.view(*x.shape[:-1], -1)


def dropout(x: Tensor, share: float) -> Tensor:
    """As in training. Each random number decides for four values."""
    if not x.is_cpu or not 0 < share < 0.99:
        return F.dropout(x, share)
    draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    return x * (draws[: x.numel()].view(x.shape) >= int(2**16 * share) - 2**15).to(x.dtype).div_(1 - share)


class FastLinears(torch.overrides.TorchFunctionMode):
    """Within it, anyone's `nn.Linear` goes through `linear`."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (linear if function is F.linear and not kwargs else function)(*args, **kwargs or {})


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return result


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x := x.contiguous(), weight := weight.contiguous())
        return _product(x, weight, None if bias is None else bias.contiguous())

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (of_x, of_weight, of_bias), gradient = (
            ctx.saved_tensors,
            ctx.needs_input_grad,
            gradient.contiguous(),
        )
        return (
            _product(gradient, weight.T) if of_x else None,
            _product(gradient.T, x.T) if of_weight else None,
            gradient.sum(0) if of_bias else None,
        )
