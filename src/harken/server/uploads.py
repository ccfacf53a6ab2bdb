"""The routes that take a recording as a multipart form: OpenAI's transcriptions and translations."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from typing import Any, BinaryIO

from starlette.datastructures import FormData, UploadFile
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from harken.audio.decode import Decoder
from harken.audio.recording import Recording
from harken.recognize.transcript import Transcript, Word
from harken.server import responses
from harken.server.connections import limit_body
from harken.server.service import Refusal, Service

_MAX_FILE_NAME_CHARACTERS = 200


class UploadRoute(ABC):
    """An ASGI application, so that a request keeps its slot and its file until the last byte of the response."""

    def __init__(self, service: Service, route_name: str) -> None:
        self._service = service
        self._route_name = route_name
        self._max_seconds = 3600 * service.settings.max_hours

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.monotonic()
        async with AsyncExitStack() as stack:
            try:
                stack.enter_context(self._service.uploads.one())
                request = limit_body(Request(scope, receive), 1e6 * self._service.settings.max_mb)
                form = await stack.enter_async_context(request.form(max_files=1, max_fields=1000))
                response = await self._respond(form, receive, stack)
            except Exception as error:
                response = Refusal.of(error).response()
            await response(scope, receive, send)
        self._service.requests.labels(self._route_name, response.status_code).inc()
        self._service.latency.observe(time.monotonic() - start_time)

    @abstractmethod
    async def _respond(self, form: FormData, receive: Receive, stack: AsyncExitStack) -> Response:
        """Return the response to `form`. `stack` is closed once the response has been sent."""

    async def _open_recording(self, form: FormData, track: int | None) -> Recording:
        """Return the form's file under the client's name for it. Raise if it is not audio, or is too long."""
        upload = form.get("file")
        if not isinstance(upload, UploadFile):
            raise Refusal(400, "send the audio as the file of a multipart form, in the field named file", "file")
        name = (upload.filename or "the file")[:_MAX_FILE_NAME_CHARACTERS]
        seconds = await self._service.in_thread(_estimate_duration, upload.file, name, self._max_seconds)
        self._check_duration(name, seconds)
        return Recording(upload.file, name=name, length=self._max_seconds + 1, track=track)  # A header may be wrong.

    def _check_duration(self, name: str, seconds: float) -> None:
        if seconds > self._max_seconds:
            raise Refusal(413, f"{name}: is longer than the limit of {self._max_seconds / 3600:g} hours", "file")


class TranscriptionRoute(UploadRoute):
    def __init__(self, service: Service, route_name: str, task: str | None) -> None:
        super().__init__(service, route_name)
        self._task = task

    async def _respond(self, form: FormData, receive: Receive, stack: AsyncExitStack) -> Response:
        service = self._service
        loop = asyncio.get_running_loop()
        response_options = responses.parse_response_options(form)
        options, option_warnings = await service.resolve_options(form, self._task)
        recording = await self._open_recording(form, options.track)
        word_queue = asyncio.Queue[list[Word] | None]()

        def on_words(words: list[Word]) -> None:
            if response_options.is_streamed and not service.recognizer.stages.changes(options):
                loop.call_soon_threadsafe(word_queue.put_nowait, words)

        future = asyncio.wrap_future(service.scheduler.submit(recording, options, on_words))
        future.add_done_callback(lambda _: word_queue.put_nowait(None))
        stack.callback(future.cancel)

        async def get_transcript() -> Transcript:
            transcript = await future
            self._check_duration(recording.name, transcript.duration)
            service.audio.inc(transcript.duration)
            warnings = (*option_warnings, *map(service.hide_model_path, transcript.warnings))
            return replace(transcript, warnings=warnings)

        if response_options.is_streamed:
            events = _stream_events(word_queue, get_transcript, response_options)
            return StreamingResponse(events, media_type="text/event-stream")
        disconnect = asyncio.ensure_future(receive())
        stack.callback(disconnect.cancel)
        awaited: list[asyncio.Future[Any]] = [future, disconnect]
        await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
        if not future.done():
            raise ClientDisconnect
        transcript = await get_transcript()
        return await service.in_thread(
            responses.build_response, transcript, response_options, options.task, recording.name
        )


def _estimate_duration(file: BinaryIO, name: str, max_seconds: float) -> float:
    """Return the header's duration. If that is missing, or inexact and near `max_seconds`, decode the audio instead."""
    with closing(Decoder(file, name)) as decoder:
        seconds = decoder.duration
        if seconds is not None and (seconds <= max_seconds / 4 or decoder.duration_is_exact()):
            return seconds
        for _ in decoder.blocks():
            if decoder.position > max_seconds:
                break
        return decoder.position


async def _stream_events(
    word_queue: asyncio.Queue[list[Word] | None],
    get_transcript: Callable[[], Awaitable[Transcript]],
    options: responses.ResponseOptions,
) -> AsyncIterator[str]:
    is_first = True
    while words := await word_queue.get():
        yield responses.format_delta_event(words, options, is_first)
        is_first = False
    try:
        transcript = await get_transcript()
    except Exception as error:
        yield responses.format_event("error", Refusal.of(error).body)
        return
    if is_first and transcript.words:
        yield responses.format_delta_event(transcript.words, options, is_first)
    yield responses.format_done_event(transcript, options)
