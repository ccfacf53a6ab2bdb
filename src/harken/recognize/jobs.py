"""A recording on its way through: cut into pieces, which are heard in batches and put together again."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from harken.audio import SAMPLE_RATE
from harken.audio.chunks import Chunker
from harken.audio.recording import Recording
from harken.audio.speech import SpeechDetector
from harken.errors import HarkenError, InputError, ModelError
from harken.options import TranscribeOptions
from harken.recognize.passage import Gatherer, Listener, Passage, hear_all
from harken.recognize.stages import Stages
from harken.recognize.transcript import (
    NBest,
    Segment,
    Transcript,
    Word,
    find_main_language,
    in_order,
    list_models,
    segment,
    spelled,
)
from harken.text.guess import guess_language

MAX_PIECES = 256
_LONGEST_PASS = 24 * 3600
_MAX_GUESS_WORDS = 3000


class Piece(NamedTuple):
    """Passages of one of a job's channels, which go into one batch. There may be none, as in a long silence."""

    job: Job
    channel: int = 0
    passages: Sequence[Passage] = ()
    is_last: bool = False

    def afresh(self) -> Piece:
        """Without what a listener has filled in."""
        for passage in self.passages:
            vars(passage).update(vars(Passage(passage.chunks, passage.options, passage.source)))
        return self

    @property
    def load(self) -> float:
        return sum(self.job.listener.load(passage) for passage in self.passages if self.job.listener)


@dataclass(eq=False)
class Job:
    recording: Recording
    options: TranscribeOptions
    listener: Listener | None = None
    error: HarkenError | None = None
    words: dict[int, list[Word]] = field(default_factory=lambda: defaultdict(list))
    dialects: Counter[str | None] = field(default_factory=Counter)
    longest_pass: int = 0
    nbest: list[NBest] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    is_degraded: bool = False

    def cut(self, listener: Listener) -> Generator[Piece]:
        """For one pass, a channel's passages are one piece."""
        options, lengths, self.listener = self.options, listener.lengths(self.options), listener
        channels, seconds = list[tuple[Chunker, Gatherer, list[Passage]]](), 0.0
        for block in self.recording.blocks(mix=not options.split_channels):
            seconds += len(block) / SAMPLE_RATE
            expected = 0 if self.recording.length else self.recording.duration or 0
            if options.one_pass and max(seconds, expected) > _LONGEST_PASS:
                raise InputError(f"{self.recording.name}: is over {_LONGEST_PASS // 3600} hours, too long for one pass")
            channels = channels or [(Chunker(SpeechDetector(), lengths), Gatherer(options), []) for _ in block.T]
            for channel, (chunker, gatherer, held) in enumerate(channels):
                held += gatherer.push(chunker.push(block[:, channel]))
                while held and not options.one_pass:
                    yield Piece(self, channel, [held.pop(0)])
            if seconds % 60 < len(block) / SAMPLE_RATE:  # So that whoever waits may stop, or turn to others.
                yield Piece(self)
        for channel, (chunker, gatherer, held) in enumerate(channels):
            held += (*gatherer.push(chunker.finish()), *gatherer.finish())
            yield from (Piece(self, channel, own) for own in ([held] if options.one_pass else [[p] for p in held]))

    def add(self, piece: Piece) -> None:
        label = piece.channel + 1 if self.options.split_channels else None
        for passage in piece.passages:
            self.words[piece.channel] += passage.words
            self.nbest += [replace(entry, channel=label) for entry in passage.nbest if passage.words]
            self.dialects[passage.dialect] += passage.samples * bool(passage.dialect)
            self.longest_pass = max(self.longest_pass, passage.longest_pass)
            if passage.error:
                self.error = ModelError(f"{self.recording.name}: {passage.error}")
            self.warnings += [warning for warning in passage.warnings if warning not in self.warnings]
            self.is_degraded |= passage.is_degraded

    def result(self, known: tuple[str, ...], stages: Stages) -> Transcript | HarkenError:
        """`known` are the languages that a model which names none may have heard."""
        if self.error:
            return self.error
        duration, segments, dialect = self.recording.duration or 0.0, list[Segment](), _commonest(self.dialects)
        for channel, words in sorted(self.words.items()):
            words = stages.apply(in_order(words, duration), self.options, dialect or self.options.dialect)
            segments += segment(words, channel + 1 if self.options.split_channels else None)
        segments.sort(key=lambda segment: segment.start)
        words = [word for segment in segments for word in segment.words]
        known = self.options.languages or known
        language = known[0] if len(known) == 1 else find_main_language(words)
        if language is None:
            unlabeled_words = [word for word in words if word.language is None]
            language = guess_language(spelled(unlabeled_words[:_MAX_GUESS_WORDS]), known)
        return Transcript(
            segments,
            duration,
            language,
            longest_pass=self.longest_pass / SAMPLE_RATE,
            warnings=tuple(dict.fromkeys([*self.recording.warnings, *self.warnings])),
            nbest=tuple(sorted(self.nbest, key=lambda entry: entry.start)) if self.options.nbest else None,
            dialect=dialect,
            models=list_models(words),
            is_degraded=self.is_degraded,
        )


def _commonest(counts: Counter[str | None]) -> str | None:
    return next((name for name, _ in (+counts).most_common()), None)


def batched(pieces: Iterable[Piece]) -> Generator[list[Piece]]:
    batch, filled = list[Piece](), 0.0
    for piece in pieces:
        if (piece.passages and filled > 0.999) or len(batch) >= MAX_PIECES:
            yield batch
            batch, filled = [], 0.0
        batch.append(piece)
        filled += piece.load
    yield batch


def hear(batch: list[Piece]) -> list[Piece]:
    shares = defaultdict[Listener, list[Passage]](list)
    for piece in batch:
        if piece.passages and piece.job.listener:
            shares[piece.job.listener] += piece.passages
    hear_all(shares)
    return batch
