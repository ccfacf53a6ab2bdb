"""A cache that is half-written, stale or read-only does no harm."""

import os
import shutil
import subprocess
import sys

import pytest

import harken
from harken.kernels.jit import INSTRUCTION_SET
from harken.models import int8
from support.media import SAMPLE
from support.tiny import make_checkpoint

pytestmark = pytest.mark.skipif(INSTRUCTION_SET is None, reason="this CPU has no int8 path")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def hear(folder):
    return harken.load(folder, precision="int8").transcribe(SAMPLE)


def test_weights_are_converted_once(tiny, cache, monkeypatch):
    first = hear(tiny)
    monkeypatch.delattr(int8, "convert")
    assert hear(tiny) == first


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:100_000] + bytes(4096) + data[104_096:]],
    ids=["empty", "half", "hole"],
)
def test_damaged_weights_are_converted_again(tiny, cache, damage):
    first = hear(tiny)
    (entry,) = cache.iterdir()
    damaged = damage(entry.read_bytes())
    entry.write_bytes(damaged)
    assert hear(tiny) == first
    assert entry.read_bytes() != damaged


def test_new_weights_in_the_same_folder_are_noticed(tiny, cache, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    first = hear(folder)
    other = make_checkpoint("ctc", tmp_path / "other", seed=1)
    shutil.copy(other / "model.safetensors", folder)
    assert hear(folder).words == hear(other).words != first.words


def test_a_cache_that_cannot_be_written(tiny, cache):
    first = hear(tiny)
    shutil.rmtree(cache)
    cache.write_text("a file where the folder should be")
    assert hear(tiny) == first


@pytest.mark.slow
def test_damaged_kernels_are_compiled_again(cache):
    program = (
        "import numpy as np; from harken.kernels.quantize import quantize; "
        "x = np.float32([[0, 127]]); "
        "print(quantize(x[0], 2, 2, x[:0], 0)[0][0, :2], sum(quantize.stats.cache_hits.values()))"
    )

    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split()

    first = run()
    for file in cache.rglob("*.nb?"):
        file.write_bytes(file.read_bytes()[:100])
    assert run() == first
    assert run() == [*first[:-1], "1"]
