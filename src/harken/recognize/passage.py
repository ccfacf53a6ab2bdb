"""The unit of work: up to 30 s of one channel's speech, which is taken to be in one language."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import chain
from statistics import fmean
from typing import Protocol

from harken.audio import SAMPLE_RATE
from harken.audio.chunks import Chunk, Lengths
from harken.errors import HarkenError
from harken.options import TranscribeOptions
from harken.recognize.language_decision import LanguageProbabilities
from harken.recognize.transcript import NBest, Word

LONGEST = 30 * SAMPLE_RATE


@dataclass(eq=False)
class Passage:
    """A listener fills in all that follows `options`."""

    chunks: list[Chunk]
    options: TranscribeOptions
    source: object = None
    """What the passages of one channel have in common."""
    earlier: Sequence[Future[LanguageProbabilities]] = ()
    """What the passages just before it sounded like. Other workers may still be listening to them."""
    sounded: Future[LanguageProbabilities] = field(default_factory=Future)
    words: list[Word] = field(default_factory=list)
    nbest: list[NBest] = field(default_factory=list)
    language: str | None = None
    dialect: str | None = None
    language_prior: LanguageProbabilities = field(default_factory=dict)
    """Evidence from other models, for a listener that has to identify the language."""
    longest_pass: int = 0
    warnings: list[str] = field(default_factory=list)
    is_degraded: bool = False
    error: HarkenError | None = None

    @property
    def samples(self) -> int:
        return sum(len(chunk.samples) for chunk in self.chunks)

    def report(self, odds: LanguageProbabilities | None = None) -> None:
        """Only the first report counts. A batch makes all of its own before it calls `get_language_context`."""
        if not self.sounded.done():
            self.sounded.set_result(odds or {})

    @property
    def likely_language(self) -> str | None:
        return self.language or max(self.language_prior, key=self.language_prior.__getitem__, default=None)

    def get_language_context(self, *, include_own: bool = False) -> LanguageProbabilities:
        """Return the mean of the reported language probabilities of the preceding passages. It waits for them."""
        futures = [*self.earlier, self.sounded] if include_own else self.earlier
        reports = [report for future in futures if (report := future.result())]
        languages = {code for report in reports for code in report}
        return {code: fmean(report.get(code, 0) for report in reports) for code in languages}


class Listener(Protocol):
    """A model with its search, or a choice among several."""

    def check(self, options: TranscribeOptions, chosen: bool) -> None:
        """Raises if it cannot do as asked. Unless the user has `chosen` it, it may pass over a prompt."""

    def lengths(self, options: TranscribeOptions) -> Lengths:
        """Of the chunks that it hears best."""

    def load(self, passage: Passage) -> float:
        """How much of a batch the passage fills."""

    def hear(self, passages: Sequence[Passage]) -> None: ...


def hear_all(shares: Mapping[Listener, Sequence[Passage]]) -> None:
    try:
        for listener, passages in shares.items():
            listener.hear(passages)
    finally:  # Later passages wait for these.
        for passage in chain(*shares.values()):
            passage.report()


class Delegating:
    """A listener that takes its measures from the `first` of those that it uses."""

    @property
    def first(self) -> Listener:
        raise NotImplementedError

    def check(self, options: TranscribeOptions, chosen: bool) -> None:
        self.first.check(options, chosen)

    def lengths(self, options: TranscribeOptions) -> Lengths:
        return self.first.lengths(options)

    def load(self, passage: Passage) -> float:
        return self.first.load(passage)


class Gatherer:
    """Puts one channel's chunks together into passages."""

    def __init__(self, options: TranscribeOptions) -> None:
        self._next = Passage([], options, object())

    def push(self, chunks: Iterable[Chunk]) -> Iterator[Passage]:
        for chunk in chunks:
            if self._next.samples + len(chunk.samples) > LONGEST:
                yield from self.finish()
            self._next.chunks.append(chunk)

    def finish(self) -> Iterator[Passage]:
        if (full := self._next).chunks:
            self._next = Passage([], full.options, full.source, [*full.earlier[-9:], full.sounded])
            yield full
