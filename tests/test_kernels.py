"""Each fused operator against its plain layer, on awkward shapes and on each instruction set."""

import copy
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from harken.kernels import floats
from harken.kernels.cores import Cores, split
from harken.kernels.jit import INSTRUCTION_SET
from harken.models import int8
from harken.models.attention import CachedAttention, CrossAttention, Lines, RelativeAttention, SelfAttention
from harken.models.layers import Dense, Downsample, GatedDepthwise, GroupedConvolution, patches
from harken.models.packing import Packing

pytestmark = pytest.mark.skipif(INSTRUCTION_SET is None, reason="this CPU has no int8 path")
packings = st.lists(st.integers(1, 150), min_size=1, max_size=3).map(lambda lengths: Packing(tuple(lengths)))


def fused(layer):
    model = torch.nn.Sequential(copy.deepcopy(layer))
    int8.fuse(model, int8.convert(model, iter(model.state_dict().items())))
    return model[0]


def randomised(layer):
    torch.manual_seed(0)
    for name, tensor in layer.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5) if name.endswith(("weight", "var")) else tensor.normal_(0, 0.2)
    return layer.eval().requires_grad_(False)


@given(
    st.integers(1, 20),
    st.integers(8, 300),
    st.integers(1, 150),
    st.sampled_from([None, "norm", "relu", "silu", "gelu"]),
)
def test_operator_dense(rows, inputs, outputs, before):
    layer = randomised(Dense(inputs, outputs, before=before, gain=0.5))
    x, residual = torch.randn(rows, inputs), torch.randn(rows, outputs)
    torch.testing.assert_close(fused(layer)(x, residual), layer(x, residual), atol=0.04, rtol=0)


@given(st.integers(0, 12))
def test_operator_dense_gives_a_row_the_same_bits_in_whole_and_partial_tiles(row):
    layer, x, residual = fused(randomised(Dense(100, 150))), torch.randn(13, 100), torch.randn(13, 150)
    assert torch.equal(layer(x, residual)[row], layer(x[row : row + 1], residual[row : row + 1])[0])


@pytest.mark.parametrize("pattern", [[1], [-1], [1, -1], [1, 1, 0, 0], [1, 1] + [0] * 62, [1] + [0] * 63])
def test_operator_dense_cannot_overflow(pattern):
    """The sums are largest when every input lines up with its weight."""
    layer = Dense(4096, 2, bias=False).requires_grad_(False)
    x = torch.tensor(pattern * (4096 // len(pattern)), dtype=torch.float32) * torch.tensor([[1.0], [-1.0]])
    layer.weight.copy_(x)
    torch.testing.assert_close(fused(layer)(x), layer(x), rtol=0.04, atol=0)


@given(st.integers(3, 40), st.integers(1, 30), st.integers(1, 3), st.integers(1, 4))
def test_operator_dense_over_patches(frames, channels, taps, stride):
    layer, x = randomised(Dense(taps * channels, 9)), patches(torch.randn(frames, channels), taps, stride)
    assert torch.equal(fused(layer)(x), fused(layer)(x.contiguous()))


@given(st.integers(1, 40), st.sampled_from([3, 16]))
def test_operator_grouped_convolution(frames, taps):
    layer, x = randomised(GroupedConvolution(24, taps, 3)), torch.randn(frames, 24)
    torch.testing.assert_close(fused(layer)(x), layer(x), atol=0.04, rtol=0)


@given(packings, st.integers(1, 3), st.sampled_from([7, 44, 128]), st.booleans(), st.sampled_from([0, 1, 3]))
def test_operator_attention(packing, heads, size, relative, sharpness):
    size += relative and size % 2
    layer = randomised((RelativeAttention if relative else SelfAttention)(heads * size, heads))
    if relative:
        layer.biases.normal_()
    qkv = torch.randn(sum(packing.lengths), 3, heads * size) * torch.tensor([[sharpness], [1], [1]])
    qkv = qkv.flatten(1)
    torch.testing.assert_close(int8.FusedAttention(layer)(qkv, packing), layer(qkv, packing), atol=5e-3, rtol=0)


@given(st.lists(st.integers(1, 500), min_size=1, max_size=3), st.sampled_from([1, 4, 63, 128]))
def test_operator_local_attention(lengths, context):
    layer, packing = randomised(RelativeAttention(32, 2, context)), Packing(tuple(lengths))
    result = layer(qkv := torch.randn(sum(lengths), 96), packing)
    torch.testing.assert_close(int8.FusedAttention(layer)(qkv, packing), result, atol=5e-3, rtol=0)
    qkv[context + 1 :] += 1
    torch.testing.assert_close(layer(qkv, packing)[0], result[0])


def test_operator_attention_cannot_overflow():
    qkv, layer = torch.full((3000, 3 * 64), -9.0), SelfAttention(64, 1)
    torch.testing.assert_close(fused(layer)(qkv, Packing((3000,))), qkv[:, :64], atol=0.01, rtol=0)


@given(packings, st.lists(st.integers(0, 8), min_size=3, max_size=3), st.sampled_from([8, 64]))
def test_operator_cross_attention(packing, counts, size):
    rows = Packing((1 + counts[0], *counts[1 : len(packing.lengths)]))
    layer, project = CrossAttention(3, (0, 2)), randomised(torch.nn.Linear(3 * size, 6 * size))
    encoded, queries = torch.randn(sum(packing.lengths), 3 * size), torch.randn(sum(rows.lengths), 3 * size)

    def attend(layer):
        seen = torch.zeros(len(queries), max(packing.lengths))
        return layer(queries, rows, layer.remember(project, encoded, packing), seen), seen

    torch.testing.assert_close(attend(fused(layer)), attend(layer), atol=5e-3, rtol=0)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4))
def test_operator_cached_attention(lengths):
    past, qkv, entries = torch.randn(30, 2, 3, 10), torch.randn(len(lengths), 90), torch.randint(20, (len(lengths), 9))
    lines = Lines(entries, torch.tensor(lengths))
    entries[range(len(lengths)), lines.lengths - 1] = 20 + torch.arange(len(lengths))
    layer, copy = CachedAttention(), past.clone()
    torch.testing.assert_close(
        (fused(layer)(qkv, past, lines), past), (layer(qkv, copy, lines), copy), atol=1e-4, rtol=0
    )


@given(packings, st.integers(1, 70), st.sampled_from([3, 9, 31]), st.booleans())
def test_operator_gated_depthwise(packing, width, taps, bias):
    layer = randomised(GatedDepthwise(width, taps, bias))
    x = 4 * torch.randn(sum(packing.lengths), 2 * width)
    torch.testing.assert_close(fused(layer)(x, packing), layer(x, packing), atol=1e-3, rtol=0)


@given(packings, st.integers(1, 21), st.integers(1, 40), st.booleans())
def test_operator_downsample(packing, bands, channels, stem):
    layer = randomised(Downsample(channels, stem))
    x = torch.randn(sum(packing.lengths), bands, 1 if stem else channels)
    (fast, fast_packing), (plain, plain_packing) = fused(layer)(x, packing), layer(x, packing)
    assert fast_packing == plain_packing
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=0)


@pytest.mark.skipif(INSTRUCTION_SET == "avx2", reason="the tests above ran on AVX2")
def test_the_same_without_vnni():
    environment = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    command = [sys.executable, "-m", "pytest", __file__, "-k", "test_operator"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_cores_keep_order_and_pass_on_errors():
    results = Cores(3, 3, lambda: None).map(lambda n: 60 // n, iter([1, 2, 3, 4, 5, 0, 6]))
    assert [next(results) for _ in range(5)] == [60, 30, 20, 15, 12]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_lone_job_borrows_idle_cores():
    visits, together = np.zeros(10, int), threading.Barrier(3, timeout=20)

    def part(first, last):
        together.wait()
        visits[first:last] += 1

    list(Cores(3, 1, lambda: None).map(lambda _: split(part, 10, 10**12), iter([0])))
    assert visits.tolist() == [1] * 10


def test_large_float_products_and_their_gradients():
    inputs = [torch.randn(*shape, requires_grad=True) for shape in ((2, 301, 512), (500, 512), (500,))]
    results = [function(*inputs) for function in (floats.linear, torch.nn.functional.linear)]
    ours, theirs = ([y, *torch.autograd.grad(y.sin().sum(), inputs)] for y in results)
    torch.testing.assert_close(ours, theirs, atol=0.02, rtol=1e-4)
