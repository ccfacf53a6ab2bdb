"""Text while it is being spoken. Partial results may change; final ones never do."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import ArrayLike

from harken.audio import SAMPLE_RATE, WINDOW
from harken.audio.chunks import SPEECH, Chunk
from harken.audio.live import LiveAudio
from harken.errors import UsageError
from harken.models import presets
from harken.models.streaming import StreamingEncoder, chunk_frames
from harken.options import TranscribeOptions
from harken.recognize.frame_listener import LENGTHS, FrameListener
from harken.recognize.passage import Gatherer, Listener, Passage, hear_all
from harken.recognize.router import Router, needs_primary_model
from harken.recognize.transcript import Word, in_order, list_models, spelled
from harken.search.following import follower
from harken.search.hypothesis import Hypothesis, Token

if TYPE_CHECKING:
    from harken.recognize.recognizer import Recognizer

_PAUSE, _LEAD = 18, 12  # Windows: of quiet that ends an utterance, and that is kept before speech.
_QUIET, _SLACK = 0.35, 0.15
_PARTIAL_SAMPLES = SAMPLE_RATE // 2
_BUSY = 0.4  # The share of the time that partial results may take.


@dataclass(frozen=True)
class Update:
    """Words that follow all earlier final ones. A partial update is replaced by the next, of either kind."""

    words: list[Word]
    final: bool
    warnings: tuple[str, ...] = ()
    """Warnings that arose since the previous update."""
    models: tuple[str, ...] = ()
    """The models that produced `words`."""

    @property
    def text(self) -> str:
        return spelled(self.words)


class _Ear(Protocol):
    warnings: list[str]
    """Those of all final results so far, each once."""

    def push(self, steps: list[Chunk], last: bool) -> list[list[Word]]:
        """The words that have become final."""

    def partial(self) -> list[Word] | None:
        """None if there is no news."""


class Stream:
    """Made by `Recognizer.stream`, for one caller at a time. Its memory does not grow with time."""

    def __init__(self, recognizer: Recognizer, sample_rate: int, options: TranscribeOptions) -> None:
        if options.split_channels or options.one_pass or options.nbest:
            raise UsageError("a live stream takes none of --split-channels, --one-pass and --nbest")
        self._recognizer, self._options, self._audio = recognizer, options, LiveAudio(sample_rate)
        listener = recognizer.prepare(options)
        self._ear: _Ear
        if (
            isinstance(listener, FrameListener)
            and chunk_frames(listener.model)
            and listener.plan(options).settings.search == "greedy"
        ):
            self._ear = _CacheAware(listener, options)
        else:
            self._ear = _Buffered(listener, options)
        self._shown, self._end, self._heard, self._finished = "", 0.0, 0, False
        self._reported_warning_count = 0

    def push(self, samples: ArrayLike | bytes) -> list[Update]:
        """Floats, 16-bit integers, or the little-endian bytes of those."""
        return self._recognizer.call(lambda: self._push(samples, False))

    def finish(self) -> list[Update]:
        """Makes the rest final."""
        return [] if self._finished else self._recognizer.call(lambda: self._push(b"", True))

    def _push(self, samples: ArrayLike | bytes, last: bool) -> list[Update]:
        if self._finished:
            raise UsageError("the stream is finished")
        steps, updates, self._finished = list(self._audio.push(samples, last)), list[Update](), last
        self._heard += sum(len(step.samples) for step in steps)
        for words in filter(None, self._ear.push(steps, last)):
            words = self._recognizer.stages.apply(self._placed(words), self._options, self._options.dialect)
            updates.append(self._create_update(words, final=True))
            self._shown, self._end = "", words[-1].end
        if (partial := [] if last else self._ear.partial()) is not None and spelled(partial) != self._shown:
            updates.append(self._create_update(self._placed(partial), final=last))
            self._shown = spelled(partial)
        if last and self._reported_warning_count < len(self._ear.warnings):
            updates.append(self._create_update([], final=True))
        return updates

    def _create_update(self, words: list[Word], *, final: bool) -> Update:
        """A final update carries the warnings that none has carried yet."""
        if not final:
            return Update(words, final, models=list_models(words))
        warnings = tuple(self._ear.warnings[self._reported_warning_count :])
        self._reported_warning_count += len(warnings)
        return Update(words, final, warnings, list_models(words))

    def _placed(self, words: list[Word]) -> list[Word]:
        return in_order(words, self._heard / SAMPLE_RATE, self._end)


def _has_paused(speech: np.ndarray) -> bool:
    return len(speech) >= _PAUSE and bool((speech[-_PAUSE:] < _QUIET).all())


class _Buffered:
    """For any model: the utterance so far is heard anew, after some of the speech before it."""

    def __init__(self, listener: Listener, options: TranscribeOptions) -> None:
        self._listener, self._options, self._lengths = listener, options, listener.lengths(options)
        self._lengths = self._lengths if self._lengths.trimmed else LENGTHS
        self._gatherer, self._steps, self._past = Gatherer(options), list[Chunk](), list[Chunk]()
        # Whisper's words are timed too roughly to tell the old from the new.
        self._recall = 6 * SAMPLE_RATE * (self._lengths.longest < self._lengths.uncut)
        self._fresh, self._rested, self._settled, self._is_foreign = 0, 0.0, -1.0, False
        self.warnings: list[str] = []

    def push(self, steps: list[Chunk], last: bool) -> list[list[Word]]:
        finals = []
        for step in steps:
            self._steps.append(step)
            self._fresh += len(step.samples)
            speech = np.concatenate([each.speech for each in self._steps])
            if speech.max() <= SPEECH:
                self._steps = self._steps[-(_LEAD // len(step.speech)) - 1 :]
            elif _has_paused(speech):
                finals.append(self._settle(WINDOW * (len(speech) - _PAUSE // 3)))
            elif WINDOW * len(speech) >= self._lengths.longest * SAMPLE_RATE - 4 * WINDOW:
                earliest = int(self._lengths.shortest * SAMPLE_RATE)
                finals.append(self._settle(Chunk.joined(self._steps).pause(earliest, WINDOW * (len(speech) - _LEAD))))
        return [*finals, self._settle(None)] if last and self._has_speech() else finals

    def partial(self) -> list[Word] | None:
        if self._fresh < _PARTIAL_SAMPLES or time.monotonic() < self._rested:
            return None
        started, self._fresh = time.monotonic(), 0
        if not self._has_speech():
            return []
        passage, listener = Passage([Chunk.joined(self._steps)], self._options), self._listener
        # Half a word is too little to tell a language by.
        if isinstance(listener, Router) and needs_primary_model(self._options) and not self._is_foreign:
            listener = listener.first
        words = _hear(listener, passage)
        self._rested = started + (time.monotonic() - started) / _BUSY
        return words

    def _has_speech(self) -> bool:
        return any(step.speech.max(initial=0) > SPEECH for step in self._steps)

    def _settle(self, at: int | None) -> list[Word]:
        """The words before a sample of the buffer, or all of them."""
        whole = Chunk.joined(self._steps)
        done, rest = (whole, None) if at is None else whole.split(at)
        start, heard = done.time(0), Chunk.joined([*self._past, done])
        (passage,) = [*self._gatherer.push([heard]), *self._gatherer.finish()]
        # A new word may be timed a little before the cut.
        words = [
            word
            for word in _hear(self._listener, passage)
            if word.start >= min(start, max(start - _SLACK, self._settled))
        ]
        self._is_foreign = passage.language not in (None, *presets.PRIMARY_LANGUAGES)
        self.warnings += [warning for warning in dict.fromkeys(passage.warnings) if warning not in self.warnings]
        self._settled = words[-1].end if words else self._settled
        self._steps, self._past = [rest] if rest else [], [heard] * bool(self._recall)
        if rest and 0 < self._recall < len(heard.samples):
            first = len(heard.samples) - self._recall
            self._past = [heard.split(heard.pause(first, first + self._recall // 2))[1]]
        return words


def _hear(listener: Listener, passage: Passage) -> list[Word]:
    hear_all({listener: [passage]})
    if passage.error:
        raise passage.error
    return passage.words


class _CacheAware:
    """For a model that was trained to stream: each frame is encoded and searched once."""

    def __init__(self, listener: FrameListener, options: TranscribeOptions) -> None:
        self._plan, self._seconds = listener.plan(options), listener.model.stride / SAMPLE_RATE
        self._encoder = StreamingEncoder(listener.model)
        self._model_name = listener.display_name
        self.warnings: list[str] = []
        self._follow: Callable[..., Hypothesis] = follower(listener.model.head, self._plan.settings.max_symbols)
        self._tokens, self._frames, self._speech, self._spoken = list[Token](), 0, np.zeros(0, np.float32), False

    def push(self, steps: list[Chunk], last: bool) -> list[list[Word]]:
        finals = []
        for step in [*steps, *[None] * last]:
            if step:
                self._speech = np.concatenate([self._speech, step.speech])[-2 * _PAUSE :]
                self._spoken |= bool(step.speech.max() > SPEECH)
            for encoded in self._encoder.push(step.samples if step else np.zeros(0, np.float32), not step):
                self._tokens += self._follow(encoded)
                self._frames += len(encoded)
            if self._tokens:
                finals.append(self._settle(not step))
        return finals

    def partial(self) -> list[Word]:
        return [word for word, _ in self._words()] if self._spoken else []

    def _words(self) -> list[tuple[Word, int]]:
        """Each with its first token."""
        words = []
        for text, positions, spaced in self._plan.words([token.id for token in self._tokens]):
            own = [self._tokens[at] for at in positions]
            times = own[0].start * self._seconds, own[-1].end * self._seconds
            probability = float(np.prod([token.probability for token in own]))
            words.append((Word(text, *times, probability, spaced, model=self._model_name), positions[0]))
        return words

    def _settle(self, last: bool) -> list[Word]:
        """After a pause, all words; in long speech, all but the last few, which may still grow."""
        idle = (self._frames - self._tokens[-1].end) * self._seconds
        if last or (idle > 0.5 and _has_paused(self._speech)):
            words, self._tokens = self.partial(), []
            return words
        if (self._frames - self._tokens[0].start) * self._seconds < 10:
            return []
        words, placed = self.partial(), self._words()
        self._tokens = self._tokens[placed[-3][1] :] if len(placed) > 3 else self._tokens if idle < 10 else []
        return words[:-3] if self._tokens else words
