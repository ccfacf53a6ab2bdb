"""A path, bytes, a file object or an array, as blocks of 16 kHz samples."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import groupby
from typing import Any, BinaryIO, cast

import numpy as np
import soxr
from numpy.typing import ArrayLike

from harken.audio import BLOCK_SECONDS, SAMPLE_RATE, Samples
from harken.audio.decode import Decoder
from harken.errors import InputError, UsageError

type Source = str | os.PathLike[str] | bytes | BinaryIO | ArrayLike
RATES = range(2000, 768_001)
MAX_CHANNELS = 64


class Recording:
    """Audio that can be read as a stream, so that memory does not grow with its length.

    The source may also be a function that opens a file. `offset` and `length` choose a part, in seconds.
    `channel` counts from 0 and `track` from 1. Once `blocks` has ended, `duration` is exact and `warnings` says what
    was not read.
    """

    def __init__(
        self,
        source: Source | Callable[[], BinaryIO],
        sample_rate: int | None = None,
        *,
        name: str | None = None,
        offset: float = 0.0,
        length: float | None = None,
        channel: int | None = None,
        track: int | None = None,
    ) -> None:
        self.source, self.sample_rate, self.offset, self.length = source, sample_rate, offset, length
        path = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
        self.name = name or (os.fspath(path) if isinstance(path, str | os.PathLike) else "audio")
        self.duration, self.channel, self.track = length, channel, track
        self.warnings: list[str] = []

    def blocks(self, mix: bool = True) -> Generator[Samples]:
        """(samples, channels) at 16 kHz; one channel if `mix`."""
        count, limit = 0, np.inf if self.length is None else round(self.length * SAMPLE_RATE)
        try:
            with ExitStack() as stack:
                checked = (self._checked(*block) for block in self._native_blocks(stack))
                for block in _resample((_mix(block, rate) if mix else block, rate) for block, rate in checked):
                    yield block[: int(min(len(block), limit - count))]
                    count = int(min(count + len(block), limit))
                    if count == limit:
                        break
        except OSError as error:
            raise InputError(f"{self.name}: {error.strerror or error}") from error
        if not count and self.offset:
            raise InputError(f"{self.name}: ends before {self.offset:g} s")
        if not count and self.warnings:
            raise InputError(f"{self.name}: is damaged, and no audio can be read")
        self.duration = count / SAMPLE_RATE

    def samples(self) -> Samples:
        """All at once, as one channel."""
        return np.concatenate([np.zeros((0, 1), np.float32), *self.blocks()])[:, 0]

    def _native_blocks(self, stack: ExitStack) -> Iterator[tuple[Samples, int]]:
        source = stack.enter_context(self.source()) if callable(self.source) else self.source
        if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview) and not hasattr(source, "read"):
            yield from self._array_blocks()
            return
        decoder = stack.enter_context(closing(Decoder(_seekable(source, stack), self.name, self.track)))
        if decoder.tracks > 1 and not self.track:
            self.warnings.append(f"audio track {decoder.track} of {decoder.tracks} was used; --track chooses another")
        self.duration = self.duration or decoder.duration
        stack.callback(lambda: self.warnings.extend(f"{what} at {at:.1f} s" for what, at in decoder.damage.items()))
        yield from decoder.blocks(self.offset)

    def _array_blocks(self) -> Iterator[tuple[Samples, int]]:
        array, rate = as_array(self.source), round(SAMPLE_RATE if self.sample_rate is None else self.sample_rate)
        self._checked(np.zeros((0, 1), np.float32), rate)
        array = array[:, None] if array.ndim == 1 else array.T if 0 < len(array) < array.shape[1] else array
        self.duration = self.duration or len(array) / rate
        middle, scale = _full_scale(array)
        for start in range(round(self.offset * rate), len(array) if array.size else 0, rate * BLOCK_SECONDS):
            block = (array[start : start + rate * BLOCK_SECONDS].astype(np.float32) - middle) / scale
            yield np.ascontiguousarray(block, np.float32), rate

    def _checked(self, block: Samples, rate: int) -> tuple[Samples, int]:
        if rate not in RATES:
            raise InputError(f"{self.name}: a sample rate of {rate} Hz is outside {RATES[0]} to {RATES[-1]}")
        if block.shape[1] > MAX_CHANNELS:
            raise InputError(f"{self.name}: has {block.shape[1]} channels; the limit is {MAX_CHANNELS}")
        if self.channel is not None and len(block):
            if self.channel >= block.shape[1]:
                raise InputError(f"{self.name}: has no channel {self.channel}, counted from 0")
            block = block[:, [self.channel]]
        if not (usable := np.abs(block) < 1e10).all():
            block = np.where(usable, block, np.float32(0))
            if (warning := "samples that are not numbers were silenced") not in self.warnings:
                self.warnings.append(warning)
        return block, rate


def _seekable(source: Any, stack: ExitStack) -> BinaryIO:
    """Many containers keep their index at the end, so a pipe is first copied to a temporary file."""
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if isinstance(source, io.TextIOBase):
        raise UsageError("open the audio file in binary mode")
    file = stack.enter_context(open(source, "rb")) if isinstance(source, str | os.PathLike) else source  # noqa: SIM115
    if getattr(file, "seekable", bool)():
        return cast(BinaryIO, file)
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    return cast(BinaryIO, copy)


def as_array(source: Any) -> np.ndarray:
    if hasattr(source, "detach"):  # A PyTorch tensor, on any device.
        source = (source.float() if source.is_floating_point() else source).numpy(force=True)
    with suppress(ValueError):
        if (array := np.asarray(source)).ndim in (1, 2) and array.dtype.kind in "fiu":
            return array
    raise UsageError(f"audio must be a path, bytes, a file or samples in one or two dimensions, not {source!r:.60}")


def _full_scale(array: np.ndarray) -> tuple[int, int]:
    """The value of silence and of the loudest sample. Wide integers often hold 16 or 24 bits."""
    if array.dtype.kind == "f" or not array.size:
        return 0, 1
    half = 2 ** (8 * array.itemsize - 1)
    if array.dtype.kind == "u":
        return half, half
    peak = max(int(array.max()), -int(array.min()))
    return 0, min(scale for scale in (2**15, 2**23, 2**31, half) if scale >= peak)


def _mix(block: Samples, rate: int) -> Samples:
    """One channel in which nothing cancels, and which channels of silence, hum or hiss do not spoil."""
    window = min(len(block) - 1, rate // 32)
    if block.shape[1] == 1 or window < 1:
        return block[:, :1]
    channels = np.ascontiguousarray(block.T)
    changes = np.diff(channels)  # Free of any offset and of most hum, which channels share whatever their speech does.
    changes = changes[:, : changes.shape[1] // window * window].reshape(len(channels), -1, window)
    energy = np.einsum("cwt,cwt->cw", changes, changes)
    lively = energy.max(1) > 2 * np.quantile(energy, 0.1, axis=1)
    lively |= not lively.any()
    power = energy.sum(1) * lively
    loudest = power.argmax()
    opposed = np.einsum("cwt,wt->c", changes, changes[loudest]) < -0.3 * np.sqrt(power) * np.sqrt(power[loudest])
    weights = np.where(opposed, -1, 1) * lively / np.count_nonzero(power >= 0.01 * power[loudest])
    mixed: Samples = np.einsum("ct,c->t", channels, weights.astype(np.float32))
    return mixed[:, None]


def _resample(blocks: Iterable[tuple[Samples, int]]) -> Iterator[Samples]:
    for (rate, channels), run in groupby(blocks, lambda item: (item[1], item[0].shape[1])):
        if rate == SAMPLE_RATE:
            yield from (block for block, _ in run)
            continue
        stream = soxr.ResampleStream(rate, SAMPLE_RATE, channels)
        yield from (stream.resample_chunk(block) for block, _ in run)
        yield stream.resample_chunk(np.zeros((0, channels), np.float32), last=True)
