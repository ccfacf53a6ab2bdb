"""A word as a search produced it, before it is placed on the recording's clock."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from harken.audio import SAMPLE_RATE, WINDOW
from harken.audio.chunks import Chunk
from harken.recognize.transcript import Word


class DecodedWord(NamedTuple):
    """`start` and `end` are sample indices in the word's chunk."""

    start: int
    end: int
    text: str
    probability: float
    token_count: int
    spaced: bool
    temperature: float = 0.0
    no_speech_probability: float | None = None
    """None if the model gives none."""


def join_words(words: Iterable[DecodedWord]) -> str:
    return "".join(f" {word.text}" if word.spaced else word.text for word in words).lstrip()


def get_mean_log_probability(words: Sequence[DecodedWord]) -> float:
    """Return the mean log probability of the tokens of `words`, or 0 if there are none."""
    token_count = sum(word.token_count for word in words)
    return sum(math.log(word.probability + 1e-30) for word in words) / max(1, token_count)


def to_absolute_times(
    chunk: Chunk, words: Iterable[DecodedWord], model: str, language: str | None = None
) -> list[Word]:
    """Return the `words` of `chunk` with times in seconds from the start of the recording."""
    timed_words = []
    for word in words:
        # A word that straddles a gap in the chunk belongs to the side that holds its midpoint.
        midpoint = (word.start + word.end) // 2
        start = max(0.0, chunk.time(midpoint) - (midpoint - word.start) / SAMPLE_RATE)
        end = start + (word.end - word.start) / SAMPLE_RATE
        no_speech_probability = word.no_speech_probability
        if no_speech_probability is None:
            speech_probabilities = chunk.speech[word.start // WINDOW : word.end // WINDOW + 1]
            no_speech_probability = 1 - float(speech_probabilities.max(initial=0))
        timed_words.append(
            Word(
                word.text,
                start,
                end,
                word.probability,
                word.spaced,
                no_speech_probability=no_speech_probability,
                temperature=word.temperature,
                model=model,
                language=language,
            )
        )
    return timed_words
