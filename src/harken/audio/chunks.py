"""Cutting a stream into chunks that a model hears well: short, cut at pauses, without long silences."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harken.audio import SAMPLE_RATE, WINDOW, Samples

_PER_SECOND = SAMPLE_RATE / WINDOW
_STEP = int(20 * _PER_SECOND)
_MARGIN = int(1 * _PER_SECOND)  # Kept on each side of speech.
_MAYBE_SPEECH = 0.25  # Low: what is dropped here is lost, and the model ignores most noise.
SPEECH = 0.5

_WINDOWS = np.dtype([("samples", np.float32, WINDOW), ("speech", np.float32), ("busy", bool), ("start", np.int64)])


class Lengths(NamedTuple):
    """Of chunks, in seconds. A clip, or the end of a recording, of up to `uncut` is left whole."""

    shortest: float
    longest: float
    uncut: float
    trimmed: bool = True
    """Whether long silences are shortened."""


@dataclass(frozen=True)
class Chunk:
    """Samples for one pass of a model. For each WINDOW: the probability of speech, and its place in the recording."""

    samples: Samples
    speech: Samples
    starts: NDArray[np.int64]

    @classmethod
    def joined(cls, chunks: Sequence[Chunk]) -> Chunk:
        """Of one channel, in order."""
        return cls(
            *(np.concatenate([getattr(chunk, name) for chunk in chunks]) for name in ("samples", "speech", "starts"))
        )

    @property
    def speech_seconds(self) -> float:
        return seconds_of(self.speech)

    def split(self, at: int) -> tuple[Chunk, Chunk]:
        """At a sample that starts a window."""
        arrays = (
            np.split(self.samples, [at]),
            np.split(self.speech, [at // WINDOW]),
            np.split(self.starts, [at // WINDOW]),
        )
        return Chunk(*(parts[0] for parts in arrays)), Chunk(*(parts[1] for parts in arrays))  # type: ignore[arg-type]

    def time(self, sample: int) -> float:
        """The recording's time, in seconds, at one of these samples."""
        window = min(sample // WINDOW, len(self.starts) - 1)
        return (int(self.starts[window]) + sample - window * WINDOW) / SAMPLE_RATE

    def pause(self, first: int, last: int) -> int:
        """The best place to cut between two of these samples."""
        windows = np.pad(self.samples, (0, -len(self.samples) % WINDOW)).reshape(-1, WINDOW)
        return WINDOW * _best_pause(windows, self.speech, first // WINDOW, last // WINDOW)


def seconds_of(speech: Samples) -> float:
    return int(np.count_nonzero(speech > SPEECH)) / _PER_SECOND


class Chunker:
    """Takes one channel block by block, and holds no more than a chunk and a block."""

    def __init__(self, detect: Callable[[Samples], Samples], lengths: Lengths) -> None:
        self._detect = detect
        self._shortest, self._longest, self._uncut = (int(seconds * _PER_SECOND) for seconds in lengths[:3])
        self._margin = _MARGIN * WINDOW if lengths.trimmed else np.inf
        self._total = 0
        self._rest = np.zeros(0, np.float32)  # Not yet judged.
        self._undecided = self._kept = np.zeros(0, _WINDOWS)
        self._last_speech = -(_MARGIN + 1) * WINDOW

    def push(self, samples: Samples) -> Iterator[Chunk]:
        self._total += len(samples)
        self._rest = np.concatenate([self._rest, samples])
        # In equal steps, so that the result does not depend on how the audio arrives.
        while len(self._rest) >= _STEP * WINDOW:
            self._judge(_STEP)
            yield from self._cut()

    def finish(self) -> Iterator[Chunk]:
        if len(self._rest):
            self._judge(-(-len(self._rest) // WINDOW))
        yield from self._cut()
        yield from self._take(len(self._kept))

    def _judge(self, count: int) -> None:
        """Find speech in the next `count` windows, and keep those that lie near some."""
        new, samples = np.zeros(count, _WINDOWS), self._rest[: count * WINDOW]
        new["start"] = self._total - len(self._rest) + WINDOW * np.arange(count)
        new["samples"] = np.pad(samples, (0, count * WINDOW - len(samples))).reshape(count, WINDOW)
        new["speech"] = self._detect(_levelled(new["samples"]))
        new["busy"] = _busy(new["samples"])
        self._rest = self._rest[len(samples) :]
        windows = np.concatenate([self._undecided, new])
        speech = np.append(self._last_speech, new["start"][(new["speech"] > _MAYBE_SPEECH) | new["busy"]])
        self._last_speech = speech[-1]
        near = np.abs(windows["start"][:, None] - speech).min(1) <= self._margin
        self._kept = np.concatenate([self._kept, windows[near]])
        self._undecided = windows[windows["start"] > self._last_speech + self._margin][-_MARGIN:]

    def _cut(self) -> Iterator[Chunk]:
        while len(self._kept) > self._uncut:
            yield from self._take(
                _best_pause(self._kept["samples"], self._kept["speech"], self._shortest, self._longest)
            )

    def _take(self, count: int) -> Iterator[Chunk]:
        windows, self._kept = self._kept[:count], self._kept[count:]
        if (
            (windows["speech"] > SPEECH).any()
            or windows["busy"].sum() > 2 * _MARGIN
            or (count and self._margin == np.inf)
        ):
            padding = max(0, windows["start"][-1] + WINDOW - self._total)
            samples = windows["samples"].flatten()[: count * WINDOW - padding]
            yield Chunk(samples, windows["speech"].copy(), windows["start"].copy())


def _levelled(windows: Samples) -> Samples:
    """The detector misses quiet speech, so bring the loudest moments of each few seconds to one level."""
    windows = windows - windows.mean()
    loudness = np.pad(windows.std(1), 2 * _MARGIN, mode="edge")
    nearby = np.lib.stride_tricks.sliding_window_view(loudness, 4 * _MARGIN + 1).max(1)
    return np.asarray(windows * (0.1 / np.maximum(nearby, 1e-4))[:, None], np.float32)


def _busy(windows: Samples) -> NDArray[np.bool_]:
    """Where sound is loud, lasting and changing. The detector misses speech under music that a model can follow."""
    loudness = np.pad(np.diff(windows).std(1), _MARGIN, mode="reflect")
    nearby = np.sort(np.lib.stride_tricks.sliding_window_view(loudness, 2 * _MARGIN + 1))
    busy: NDArray[np.bool_] = (nearby[:, _MARGIN] > 3e-3) & (nearby[:, -6] > 1.5 * nearby[:, 5])
    return busy


def _best_pause(windows: Samples, speech: Samples, first: int, last: int) -> int:
    """The middle of the longest pause between two windows or, without one, the quietest moment."""
    loudness = windows.std(1)
    around = np.convolve(speech, np.bartlett(2 * _MARGIN + 1) / _MARGIN)[_MARGIN:-_MARGIN]
    cost = around + speech + 0.2 * np.convolve(loudness / (loudness.max() + 1e-12), np.ones(3) / 3, "same")
    earliness = np.linspace(0.1, 0, last - first)
    return first + int((cost[first:last] + earliness).argmin())
