"""A loaded model that turns recordings of any length into transcripts."""

import os
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import torch

from harken.audio import SAMPLE_RATE
from harken.audio.recording import Recording, Source
from harken.cpu_quota import get_available_cpu_count
from harken.errors import AudioWarning, HarkenError, ModelError, UsageError
from harken.kernels.cores import Cores
from harken.models import presets
from harken.options import ModelOptions, TranscribeOptions
from harken.recognize.jobs import Job, Piece, batched, hear
from harken.recognize.listeners import Listeners
from harken.recognize.live import Stream
from harken.recognize.passage import Listener
from harken.recognize.stages import Stages
from harken.recognize.transcript import Transcript

_MAX_WORKERS = 8  # Audio is decoded by one worker at a time, and feeds no more than these.


class Recognizer:
    """Made by `harken.load`. It is safe to call from several threads, which then share its cores."""

    def __init__(self, options: ModelOptions) -> None:
        self.name, self._listeners = os.fspath(options.model), Listeners(options)
        self.precision, self.device = self._listeners.precision, self._listeners.device
        preset = presets.find(presets.FIRST if self.name == presets.AUTO else self.name)
        self._languages = preset.languages if preset else ()
        self.stages = Stages(Path(self.name).expanduser(), self.device)
        threads = options.threads or min(torch.get_num_threads(), get_available_cpu_count())
        if self.precision == "int8":
            workers, torch_threads = min(threads, _MAX_WORKERS), 1
        else:  # PyTorch spreads floats over the cores by itself; a GPU needs feeding while it works.
            workers, torch_threads = 1 if self.device == "cpu" else 2, threads
        self.workers, self._cores = workers, Cores(threads, workers, partial(_use_threads, torch_threads))

    def prepare(self, options: TranscribeOptions) -> Listener:
        """Load the model that these options need first, or raise if none can do as they ask."""
        presets.check(self.name, options)
        if self.name == presets.AUTO:
            purpose = "to translate" if options.task == "translate" else f"for the language {options.language}"
            name = presets.best_for(options.languages, options.task)
            # The router also checks Parakeet's text against a given language, and tells listed languages apart.
            is_routed = name == presets.FIRST or (name == presets.REST and len(options.languages) > 1)
            listener = self._listeners.get(presets.AUTO if is_routed else name, purpose)
        else:
            listener = self._listeners.get(self.name)
        listener.check(options, chosen=self.name != presets.AUTO)
        self.stages.prepare(options)
        return listener

    def transcribe(self, audio: Source, sample_rate: int | None = None, **options: Any) -> Transcript:
        """Transcribe a path, bytes, a binary file, or samples at `sample_rate` (16 kHz unless given).

        `options` are the fields of `TranscribeOptions`.
        """
        settings = TranscribeOptions(**options)
        recording = Recording(audio, sample_rate, track=settings.track)
        (result,) = self.run([(recording, settings)])
        if isinstance(result, HarkenError):
            raise result
        for warning in result.warnings:
            warnings.warn(f"{recording.name}: {warning}", AudioWarning, stacklevel=2)
        return result

    def transcribe_many(
        self, audios: Iterable[Source], sample_rate: int | None = None, **options: Any
    ) -> Iterator[Transcript | HarkenError]:
        """Like `transcribe`, in shared batches and in order. An input that fails yields its error."""
        settings = TranscribeOptions(**options)
        audios = [audios] if isinstance(audios, str | bytes | os.PathLike) else audios
        return self.run((Recording(audio, sample_rate, track=settings.track), settings) for audio in audios)

    def run(
        self,
        requests: Iterable[tuple[Recording, TranscribeOptions]],
        progress: Callable[[float], None] = lambda fraction: None,
    ) -> Generator[Transcript | HarkenError]:
        """A result for each request, in order. `progress` hears how much of the current one is done."""
        stopped = threading.Event()
        pieces = (piece for request in requests for piece in self.pieces(Job(*request)))
        try:
            with closing(self.map(hear, batched(takewhile(lambda _: not stopped.is_set(), pieces)))) as batches:
                for piece in chain.from_iterable(batches):
                    piece.job.add(piece)
                    if piece.is_last:
                        yield self.result(piece.job)
                    for last in [chunk for passage in piece.passages for chunk in passage.chunks][-1:]:
                        progress(min(1, last.time(len(last.samples)) / (piece.job.recording.duration or torch.inf)))
        finally:
            stopped.set()

    def stream(self, sample_rate: int = SAMPLE_RATE, **options: Any) -> Stream:
        """For speech that is still going on. `options` are the fields of `TranscribeOptions`."""
        return Stream(self, sample_rate, TranscribeOptions(**options))

    def pieces(self, job: Job) -> Generator[Piece]:
        try:
            try:
                listener = self.prepare(job.options)
            except (UsageError, ModelError) as error:
                raise type(error)(f"{job.recording.name}: {error}") from error
            yield from job.cut(listener)
        except HarkenError as error:
            job.error = error
        yield Piece(job, is_last=True)

    def result(self, job: Job) -> Transcript | HarkenError:
        return job.result(self._languages, self.stages)

    def map[Work, Result](self, work: Callable[[Work], Result], jobs: Iterator[Work]) -> Generator[Result]:
        """Work with its models, on its cores and in order."""
        with _own_threads():
            yield from self._cores.map(torch.inference_mode()(work), jobs)

    def start[Result](self, work: Callable[[], Result]) -> Future[Result]:
        return self._cores.submit(torch.inference_mode()(work))

    def call[Result](self, work: Callable[[], Result]) -> Result:
        with _own_threads():
            return self.start(work).result()


@contextmanager
def _own_threads() -> Iterator[None]:
    count = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(count)  # The workers' setting would pass to any new thread.


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # A thread's first call sets it up from the global count, and would undo ours.
    torch.set_num_threads(count)
