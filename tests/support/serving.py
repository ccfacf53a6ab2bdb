"""A server in a thread of this process, on a free port of the loopback address, and a scripted model for it."""

import socket
import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from unittest import mock

import av

from harken.options import ServeOptions, TranscribeOptions
from harken.recognize.live import Update
from harken.recognize.transcript import Transcript, Word, segment
from harken.server.running import Server
from harken.server.service import Service
from support.media import SAMPLE

WORD_INTERVAL_SECONDS = 0.5
WORD_SECONDS = 0.4


def wait_until(condition, seconds=60):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {seconds} s"
        time.sleep(0.01)
    return result


@contextmanager
def serving(recognizer, **settings):
    """Yield the running `Service`, with its `url`, and with `kill`, which drops every connection."""
    service = Service(recognizer, ServeOptions(**settings), TranscribeOptions())
    with socket.create_server(("127.0.0.1", settings.get("port", 0))) as listening:
        service.url, service.server = f"http://127.0.0.1:{listening.getsockname()[1]}", Server(service)
        (thread := threading.Thread(target=service.server.run, args=[[listening]])).start()

        def kill():
            service.server.force_exit = service.server.should_exit = True
            thread.join()

        service.kill = kill
        try:
            wait_until(lambda: service.server.started)
            yield service
        finally:
            service.server.should_exit = True
            thread.join()


def transcode_sample(path, codec, video_codec=None):
    """Write the sample recording to `path` as `codec`, with the bit rate that WMA requires, and return `path`."""
    with av.open(str(SAMPLE)) as source, av.open(str(path), "w") as target:
        stream = target.add_stream(codec, 44100, layout="mono", bit_rate=96_000)
        if video_codec:
            video = target.add_stream(video_codec, 1, width=32, height=32)
            for frame in [*(av.VideoFrame(32, 32, "yuv420p") for _ in range(20)), None]:
                target.mux(video.encode(frame))
        for frame in [*source.decode(audio=0), None]:
            target.mux(stream.encode(frame))
    return path


def build_words(text, start=1.0):
    """Return a word every WORD_INTERVAL_SECONDS. `|` separates words without a space, and `~` marks a doubtful one."""
    words = []
    for phrase in text.split():
        for index, word in enumerate(phrase.split("|")):
            word_start = start + WORD_INTERVAL_SECONDS * len(words)
            probability = 0.3 if word.startswith("~") else 0.9
            words.append(Word(word.removeprefix("~"), word_start, word_start + WORD_SECONDS, probability, index == 0))
    return words


class StubModel:
    """Stands in for the recognizer, its scheduler and its live streams. It decodes uploads, and returns `passages`.

    An upload pauses after its first passage while `resume` is clear. A live stream returns one of `updates` for each
    push, and counts the bytes that it is given.
    """

    name = "stub-model"
    stages = SimpleNamespace(changes=lambda options: False)

    def __init__(self, text="Hello there. Next one."):
        self.passages = [build_words(text)]
        self.final_words = None  # The transcript's words, if they differ from those of `passages`.
        self.language = "en"
        self.warnings = ()
        self.updates = []
        self.live_byte_count = 0
        self.submitted_options = []
        self.resume = threading.Event()
        self.resume.set()

    def prepare(self, options):
        pass

    def submit(self, recording, options, on_words):
        self.submitted_options.append(options)
        future = Future()
        threading.Thread(target=self._transcribe, args=[recording, on_words, future], daemon=True).start()
        return future

    def _transcribe(self, recording, on_words, future):
        with suppress(InvalidStateError):  # The request was canceled.
            try:
                recording.samples()
                for words in self.passages:
                    on_words(words)
                    self.resume.wait(60)
                segments = list(segment(self.final_words or [word for words in self.passages for word in words]))
                warnings = (*recording.warnings, *self.warnings)
                future.set_result(
                    Transcript(segments, recording.duration, self.language, warnings=warnings, models=(self.name,))
                )
            except Exception as error:
                future.set_exception(error)

    def push(self, data):
        self.live_byte_count += len(data)
        return [self.updates.pop(0)] if self.updates else []

    def finish(self):
        updates, self.updates = self.updates, []
        return updates

    def add_update(self, text, start=0.0, final=True, warnings=()):
        self.updates.append(Update(build_words(text, start), final, warnings, (self.name,)))


@contextmanager
def serve_stub(model, **settings):
    with mock.patch("harken.server.live.Stream", return_value=model), serving(model, **settings) as service:
        service.scheduler = model
        try:
            yield service
        finally:
            model.resume.set()
