"""Audio that is still being spoken: judged in short steps, so that a pause is noticed at once."""

from collections import deque
from collections.abc import Iterator

import numpy as np
import soxr
from numpy.typing import ArrayLike

from harken.audio import SAMPLE_RATE, WINDOW, Samples
from harken.audio.chunks import Chunk
from harken.audio.recording import MAX_CHANNELS, RATES, as_array
from harken.audio.speech import SpeechDetector
from harken.errors import UsageError

_STEP = 4 * WINDOW
_LEVEL_STEPS = 30


class LiveAudio:
    """Its steps do not depend on how the samples arrive."""

    def __init__(self, sample_rate: int) -> None:
        if sample_rate not in RATES:
            raise UsageError(f"a sample rate of {sample_rate} Hz is outside {RATES[0]} to {RATES[-1]}")
        self._resampler = None if sample_rate == SAMPLE_RATE else soxr.ResampleStream(sample_rate, SAMPLE_RATE, 1)
        self._detect, self._levels = SpeechDetector(), deque[float](maxlen=_LEVEL_STEPS)
        self._odd_byte, self._rest, self._judged = b"", np.zeros(0, np.float32), 0

    def push(self, given: ArrayLike | bytes, last: bool = False) -> Iterator[Chunk]:
        samples = self._floats(given)
        samples = self._resampler.resample_chunk(samples, last) if self._resampler else samples
        self._rest = np.concatenate([self._rest, samples])
        while len(self._rest) >= (1 if last else _STEP):
            step, self._rest = self._rest[:_STEP], self._rest[_STEP:]
            windows = np.pad(step - step.mean(), (0, -len(step) % WINDOW)).reshape(-1, WINDOW)
            self._levels.append(float(windows.std(1).max()))
            speech = self._detect(windows * np.float32(0.1 / max(*self._levels, 1e-4)))  # It misses quiet speech.
            yield Chunk(step, speech, self._judged + WINDOW * np.arange(len(windows)))
            self._judged += len(step)

    def _floats(self, given: ArrayLike | bytes) -> Samples:
        if isinstance(given, bytes | bytearray | memoryview):
            data = self._odd_byte + bytes(given)
            given, self._odd_byte = np.frombuffer(data, "<i2", len(data) // 2), data[len(data) // 2 * 2 :]
        array = as_array(given)
        if (array.dtype.kind != "f" and array.dtype != np.int16) or array.shape[1:] > (MAX_CHANNELS,):
            raise UsageError("live samples are floats or 16-bit integers, shaped (samples,) or (samples, channels)")
        samples = array.astype(np.float32) / (1 if array.dtype.kind == "f" else 2**15)
        mixed = samples.mean(1) if samples.ndim == 2 else samples
        return np.asarray(np.where(np.abs(mixed) < 1e10, mixed, 0), np.float32)
