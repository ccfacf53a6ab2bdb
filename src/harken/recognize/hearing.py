"""What every listener needs on the way from chunks to timed words."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from harken.audio import SAMPLE_RATE, WINDOW, Samples
from harken.audio.chunks import SPEECH, Chunk, seconds_of
from harken.recognize.decoded_word import DecodedWord
from harken.recognize.transcript import Alternative, NBest
from harken.search.hypothesis import Candidate, Hypothesis
from harken.search.plan import Plan
from harken.text.scripts import respelled

_QUIET = 0.03  # Below this peak, speech sinks into the floor of the log-mel features.
_SLACK = int(0.16 * SAMPLE_RATE)  # How much a word may outlast its tokens.
_LEAD = int(0.4 * SAMPLE_RATE)


def audible(clip: Samples) -> Samples:
    peak = np.abs(clip).max(initial=0)
    return clip * (0.3 / peak) if 0 < peak < _QUIET else clip


class Stretch(NamedTuple):
    """Samples of the chunk that is `number` in its batch."""

    number: int
    chunk: Chunk
    start: int
    end: int

    @classmethod
    def whole(cls, number: int, chunk: Chunk) -> Stretch:
        return cls(number, chunk, 0, len(chunk.samples))

    @property
    def seconds(self) -> float:
        return (self.end - self.start) / SAMPLE_RATE

    @property
    def speech_seconds(self) -> float:
        return seconds_of(self.chunk.speech[self.start // WINDOW : self.end // WINDOW])

    def samples(self, silence: int = 0) -> Samples:
        """Loud and long enough for a model, with `silence` samples on each side."""
        clip = audible(self.chunk.samples[self.start : self.end])
        return np.pad(clip, (silence, max(silence, WINDOW - len(clip))))

    def halves(self) -> list[Stretch]:
        middle = self.chunk.pause((2 * self.start + self.end) // 3, (self.start + 2 * self.end) // 3)
        return [self._replace(end=middle), self._replace(start=middle)]

    def words(self, tokens: Hypothesis, plan: Plan, stride: int, silence: int = 0) -> Iterator[DecodedWord]:
        for text, positions, spaced in plan.words([token.id for token in tokens]):
            frames = tokens[positions[0]].start, tokens[positions[-1]].end
            start, end = (self.start + max(0, frame * stride - silence) for frame in frames)
            probability = math.prod(tokens[position].probability for position in positions)
            yield DecodedWord(min(start, self.end - 1), min(end, self.end), text, probability, len(positions), spaced)

    def nbest(self, candidates: Sequence[Candidate], plan: Plan, script: str = "") -> list[NBest]:
        """One list, if any is wanted. Of candidates that spell the same text, the best stays."""
        found: dict[str, Alternative] = {}
        for candidate in candidates if plan.settings.nbest else ():
            text = respelled("".join(" " * w.spaced + w.text for w in plan.words(candidate.ids)).strip(), script)
            if text not in found and len(found) < plan.settings.nbest:
                lm = plan.last_guide.weighted(hotword_bonus=0).total(candidate.ids) if candidate.guided else 0
                parts = candidate.score, candidate.acoustic, lm, candidate.guided - lm, candidate.attention
                found[text] = Alternative(text, *(round(part, 4) + 0.0 for part in parts))
        times = (round(self.chunk.time(sample), 3) for sample in (self.start, self.end))
        return [NBest(next(times), next(times), list(found.values()))] if found else []


def missed(whole: Stretch, words: list[DecodedWord], seconds: float) -> Iterator[Stretch]:
    """Where more than `seconds` of speech gave no words."""
    edges = [0, *(edge for word in words for edge in (word.start - _SLACK, word.end + _SLACK)), whole.end]
    for start, end in list(pairwise(edges))[::2]:
        speech = start // WINDOW + np.flatnonzero(whole.chunk.speech[start // WINDOW : max(0, end // WINDOW)] > SPEECH)
        if len(speech) * WINDOW > seconds * SAMPLE_RATE:
            first, last = int(speech[0]) * WINDOW - _LEAD, int(speech[-1]) * WINDOW + _LEAD
            yield whole._replace(start=max(start, first), end=min(end, last))
