"""The int8 matrix product on one core, against oneDNN's."""

import timeit

import numpy as np
import torch

from harken.kernels.jit import INSTRUCTION_SET
from harken.kernels.product import multiply
from harken.kernels.quantize import pack, quantize

ROWS, INPUTS, OUTPUTS = 640, 1024, 4096
torch.set_num_threads(1)
x, weights, nothing = torch.randn(ROWS, INPUTS), torch.randn(OUTPUTS, INPUTS), np.empty((0, 0), np.float32)

packed, scales = (torch.from_numpy(array).clone().numpy() for array in pack(weights.numpy()))
ours = (
    *quantize(x.numpy().ravel(), INPUTS, INPUTS, nothing, 0),
    packed,
    scales,
    scales,
    nothing,
    torch.empty(ROWS, OUTPUTS).numpy(),
)
prepacked = torch.ops.onednn.qlinear_prepack((20 * weights).to(torch.int8), [ROWS, INPUTS])
theirs = (20 * x + 128).to(torch.uint8), 1.0, 128, prepacked, torch.ones(OUTPUTS), torch.zeros(OUTPUTS).long()

for name, product in {
    f"harken ({INSTRUCTION_SET})": lambda: multiply(*ours, 0, len(packed)),
    "oneDNN": lambda: torch.ops.onednn.qlinear_pointwise(*theirs, None, 1.0, 0, torch.float32, "none", [], ""),
}.items():
    print(f"{name}: {2e-9 * ROWS * INPUTS * OUTPUTS / min(timeit.repeat(product, number=1, repeat=200)):.0f} GOP/s")
