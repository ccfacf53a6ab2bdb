"""What every recogniser returns. Times are seconds from the start of the audio."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import fmean

from harken.text.marks import ABBREVIATION

_PAUSE = 1.5  # Ends a segment whatever the punctuation.
_LONGEST_SEGMENT = 30
_SHORTEST_WORD = 20  # Milliseconds.
_SENTENCE_END = re.compile(r"[.!?…。！？।؟][\"'”’»)\]]*$")


@dataclass(frozen=True, slots=True)
class Word:
    word: str
    start: float
    end: float
    probability: float
    spaced: bool = True
    """Whether a space comes before it, as none does inside a Thai phrase."""
    no_speech_probability: float = field(default=0.0, compare=False, repr=False)
    """Whisper's probability of its no-speech token in the word's window; for other models, the VAD's estimate."""
    temperature: float = field(default=0.0, compare=False, repr=False)
    """The sampling temperature of the decoding pass that produced the word; 0 for greedy and beam search."""
    model: str = field(default="", compare=False, repr=False)
    """The name of the model that produced the word."""
    language: str | None = field(default=None, compare=False, repr=False)
    """The language on which that model was conditioned, if any."""


def spelled(words: Iterable[Word]) -> str:
    return "".join(" " * word.spaced + word.word for word in words).lstrip()


def list_models(words: Iterable[Word]) -> tuple[str, ...]:
    """Return the names of the models that produced `words`, in order of first use."""
    return tuple(dict.fromkeys(word.model for word in words if word.model))


def find_main_language(words: Iterable[Word]) -> str | None:
    """Return the `language` of the words with the greatest total duration."""
    seconds_by_language = defaultdict[str | None, float](float)
    for word in words:
        seconds_by_language[word.language] += word.end - word.start
    return max(seconds_by_language, key=seconds_by_language.__getitem__, default=None)


@dataclass(frozen=True, slots=True)
class Segment:
    """About a sentence. Channels count from 1, and are None when they were mixed."""

    words: list[Word]
    channel: int | None = None

    @property
    def start(self) -> float:
        return self.words[0].start

    @property
    def end(self) -> float:
        return self.words[-1].end

    @property
    def text(self) -> str:
        return spelled(self.words)

    @property
    def no_speech_probability(self) -> float:
        return fmean(word.no_speech_probability for word in self.words)

    @property
    def temperature(self) -> float:
        return max(word.temperature for word in self.words)


@dataclass(frozen=True, slots=True)
class Alternative:
    """`score` is the sum of the parts after it, which are weighted logarithms."""

    text: str
    score: float
    acoustic: float
    lm: float
    hotwords: float
    attention: float


@dataclass(frozen=True, slots=True)
class NBest:
    """What a search found in one stretch of speech, best first."""

    start: float
    end: float
    hypotheses: list[Alternative]
    channel: int | None = None


@dataclass(frozen=True)
class Transcript:
    segments: list[Segment]
    duration: float
    language: str | None = None
    longest_pass: float = 0.0
    """The longest stretch of audio that the encoder took at once."""
    warnings: tuple[str, ...] = ()
    """Each reason why the text may be incomplete or wrong, such as truncated audio."""
    nbest: tuple[NBest, ...] | None = None
    dialect: str | None = None
    """Given by a model of dialects, if it is sure."""
    models: tuple[str, ...] = ()
    """The models that produced the text, without local paths."""
    is_degraded: bool = False
    """Whether a model that was needed could not be loaded, so that another run may give a better result."""

    @property
    def text(self) -> str:
        return spelled(self.words)

    @property
    def words(self) -> list[Word]:
        return [word for segment in self.segments for word in segment.words]

    def __str__(self) -> str:
        return self.text


def in_order(words: Sequence[Word], duration: float, earliest: float = 0) -> list[Word]:
    """The words on whole milliseconds, each with a length of its own, none overlapping or past the end."""
    limit, first = int(duration * 1000), round(earliest * 1000)
    shortest = min(_SHORTEST_WORD, (limit - first) // max(1, len(words)))
    starts: list[int] = []
    for word in words:
        starts.append(max(round(word.start * 1000), starts[-1] + shortest if starts else first))
    ordered = []
    for word, wanted in zip(reversed(words), reversed(starts), strict=True):
        start = min(wanted, limit - shortest)
        end = min(max(round(word.end * 1000), start + shortest), limit)
        ordered.append(replace(word, start=start / 1000, end=end / 1000, probability=round(word.probability, 4)))
        limit = start
    return ordered[::-1]


def segment(words: list[Word], channel: int | None = None) -> Iterator[Segment]:
    """Break one channel's words at the ends of sentences and at long pauses."""
    breaks = [i for i, (a, b) in enumerate(pairwise(words), 1) if b.start - a.end > _PAUSE or _ends_sentence(a, b)]
    for first, last in pairwise([0, *breaks, len(words)]):
        while first < last:
            reach = next(
                (i for i in range(first + 1, last) if words[i].end - words[first].start > _LONGEST_SEGMENT), last
            )
            if reach < last:  # No punctuation to go by: take the longest pause.
                later = range((first + reach + 1) // 2, reach + 1)
                reach = max(later, key=lambda i: words[i].start - words[i - 1].end)
            yield Segment(words[first:reach], channel)
            first = reach


def _ends_sentence(word: Word, following: Word) -> bool:
    marked = _SENTENCE_END.search(word.word) and not ABBREVIATION.fullmatch(word.word)
    return bool(marked) and not following.word[0].islower()
