"""Scalar functions written so that LLVM vectorises the loops that call them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from harken.kernels.jit import helper

type Array = NDArray[Any]
f32 = np.float32


@helper
def exp(x: Any) -> Any:
    """e**x as 2**whole times a polynomial in the rest; x is clamped so that products stay normal."""
    power = min(max(x, f32(-50)), f32(50)) * f32(1.442695041)
    whole = np.rint(power)
    rest = power - whole
    series = f32(0.009666368) + rest * f32(0.001338130)
    series = f32(0.055503810) + rest * series
    series = f32(0.240223490) + rest * series
    series = f32(0.693147182) + rest * series
    return (f32(1) + rest * series) * np.int32((np.int32(whole) + 127) << 23).view(f32)


@helper
def sigmoid(x: Any) -> Any:
    return f32(1) / (f32(1) + exp(-x))


@helper
def gelu(x: Any) -> Any:
    """Within 5e-4, which is far less than eight bits keep."""
    return x * sigmoid(x * (f32(1.595769122) + f32(0.071354816) * x * x))


@helper
def maximum(values: Array) -> Any:
    """Only an integer maximum vectorises. Floats order as their bits do, once the negative ones' are flipped."""
    bits, largest = values.view(np.int32), np.int32(-(2**31))
    for i in range(len(bits)):
        largest = max(largest, np.int32(bits[i] ^ (bits[i] >> 31 & 0x7FFFFFFF)))
    return np.int32(largest ^ (largest >> 31 & 0x7FFFFFFF)).view(f32)


@helper
def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
