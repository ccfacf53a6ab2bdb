"""Recordings that arrive at any time share batches. They take turns, so a long one holds up no short one."""

import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from harken.audio.recording import Recording
from harken.errors import HarkenError
from harken.options import TranscribeOptions
from harken.recognize.jobs import MAX_PIECES, Job, Piece, hear
from harken.recognize.recognizer import Recognizer
from harken.recognize.transcript import Transcript, Word


@dataclass(eq=False)
class _Ticket:
    pieces: Generator[Piece]
    on_words: Callable[[list[Word]], None]
    result: Future[Transcript] = field(default_factory=Future)
    taken: int = 0
    delivered: int = 0
    heard: dict[int, Piece] = field(default_factory=dict)
    """By number, until those before them are heard too."""


class Scheduler:
    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer, self._waiting, self._steps = recognizer, deque[_Ticket](), 0
        self._counting, self._taking, self._delivering = threading.Lock(), threading.Lock(), threading.Lock()

    def submit(
        self,
        recording: Recording,
        options: TranscribeOptions,
        on_words: Callable[[list[Word]], None] = lambda words: None,
    ) -> Future[Transcript]:
        """`on_words` hears each passage's, in order, from another thread. Cancelling the future stops the work."""
        ticket = _Ticket(self._recognizer.pieces(Job(recording, options)), on_words)
        self._waiting.append(ticket)
        self._wake(0)
        return ticket.result

    def _wake(self, ended: int) -> None:
        """A step queues up behind whatever else the cores have to do, such as live speech."""
        with self._counting:
            self._steps -= ended
            while self._waiting and self._steps < self._recognizer.workers:
                self._steps += 1
                self._recognizer.start(self._step)

    def _step(self) -> None:
        try:
            with self._taking:  # One at a time, for a passage may wait for those that were taken before it.
                batch = self._take()
            self._wake(0)
            _hear(batch)
            for ticket, number, piece in batch:
                self._deliver(ticket, number, piece)
        finally:
            self._wake(1)

    def _take(self) -> list[tuple[_Ticket, int, Piece]]:
        batch, filled = list[tuple[_Ticket, int, Piece]](), 0.0
        while self._waiting and filled < 0.999 and len(batch) < MAX_PIECES:
            ticket = self._waiting.popleft()
            try:
                if ticket.result.done():
                    ticket.pieces.close()
                    continue
                batch.append((ticket, ticket.taken, piece := next(ticket.pieces)))
                ticket.taken, filled = ticket.taken + 1, filled + piece.load
                if not piece.is_last:
                    self._waiting.append(ticket)
            except Exception as error:
                _fail(ticket, error)
        return batch

    def _deliver(self, ticket: _Ticket, number: int, piece: Piece) -> None:
        try:
            with self._delivering:
                ticket.heard[number], ended = piece, None
                while not ticket.result.done() and (ready := ticket.heard.pop(ticket.delivered, None)):
                    ticket.delivered, ended = ticket.delivered + 1, ready.job if ready.is_last else None
                    ready.job.add(ready)
                    if words := [word for passage in ready.passages for word in passage.words]:
                        ticket.on_words(words)
            if ended and isinstance(result := self._recognizer.result(ended), HarkenError):
                raise result
            if ended:
                ticket.result.set_result(result)  # type: ignore[arg-type]
        except Exception as error:
            _fail(ticket, error)


def _hear(batch: list[tuple[_Ticket, int, Piece]]) -> None:
    """If the batch fails, each recording is heard alone, so that only the culprit does."""
    tickets = dict.fromkeys(ticket for ticket, _, _ in batch)
    try:
        hear([piece for _, _, piece in batch])
    except Exception as error:
        for ticket in tickets if len(tickets) > 1 else ():
            _hear([(ticket, number, piece.afresh()) for owner, number, piece in batch if owner is ticket])
        if len(tickets) == 1:
            _fail(batch[0][0], error)


def _fail(ticket: _Ticket, error: Exception) -> None:
    with suppress(InvalidStateError):  # It was cancelled, or has failed already.
        ticket.result.set_exception(error)
