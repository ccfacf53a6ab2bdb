"""Live speech over a WebSocket: 16-bit samples in, and JSON updates out."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from harken.audio import SAMPLE_RATE
from harken.recognize.formats import update_as_dict
from harken.recognize.live import Stream, Update
from harken.server.service import Refusal, Service

IDLE_TIMEOUT_SECONDS = 120
_MAX_QUEUED_MESSAGES = 16
_MAX_PUSH_SECONDS = 10  # Of audio in one call to the model, so that other requests get their turn.
_BYTES_PER_SAMPLE = 2
_CLOSE_CODES = {503: 1013, 500: 1011}


async def converse(service: Service, socket: WebSocket) -> None:
    await socket.accept("harken" if "harken" in socket.scope["subprotocols"] else None)
    status = 200
    try:
        with service.streams.one():
            if not (rate := socket.query_params.get("sample_rate", str(SAMPLE_RATE))).isdecimal() or len(rate) > 9:
                raise Refusal(400, "sample_rate must be a whole number", "sample_rate")
            options, warnings = await service.resolve_options(socket.query_params)
            options = replace(options, one_pass=False, context=None, global_token=False)
            stream = await service.in_thread(Stream, service.recognizer, int(rate), options)
            await _LiveSession(service, socket, stream, int(rate), warnings).run()
    except WebSocketDisconnect:
        status = 499
    except Exception as error:
        status = (refusal := Refusal.of(error)).status
        with suppress(WebSocketDisconnect, RuntimeError):
            await socket.send_json({"type": "error", **refusal.body})
            await socket.close(_CLOSE_CODES.get(status, 1008))
    service.requests.labels("live", status).inc()


class _LiveSession:
    """One connection. Audio is received and transcribed concurrently."""

    def __init__(
        self, service: Service, socket: WebSocket, stream: Stream, sample_rate: int, warnings: Iterable[str]
    ) -> None:
        self._service = service
        self._socket = socket
        self._stream = stream
        self._bytes_per_second = _BYTES_PER_SAMPLE * sample_rate
        self._audio_queue = asyncio.Queue[bytes | None](_MAX_QUEUED_MESSAGES)  # None ends the audio.
        self._warnings = list(warnings)
        self._sent_warning_count = 0
        self._models: dict[str, None] = {}  # An ordered set.

    async def run(self) -> None:
        tasks = [asyncio.create_task(self._transcribe_audio()), asyncio.create_task(self._receive_audio())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            min(done, key=tasks.index).result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.close()

    async def _transcribe_audio(self) -> None:
        """Queued audio is pushed together, so a slow model skips partial results and catches up."""
        max_bytes = self._bytes_per_second * _MAX_PUSH_SECONDS
        buffered = b""
        has_ended = False
        while buffered or not has_ended:
            while not has_ended and len(buffered) < max_bytes and not (buffered and self._audio_queue.empty()):
                block = await self._audio_queue.get()
                has_ended = block is None
                buffered += block or b""
            data, buffered = buffered[:max_bytes], buffered[max_bytes:]
            self._service.audio.inc(len(data) / self._bytes_per_second)
            await self._send_updates(await self._service.in_thread(self._stream.push, data))
        await self._send_updates(await self._service.in_thread(self._stream.finish))
        await self._send_message({"type": "done", "warnings": self._warnings, "models": list(self._models)})

    async def _send_updates(self, updates: list[Update]) -> None:
        for update in updates:
            self._warnings += map(self._service.hide_model_path, update.warnings)
            new_warnings = self._warnings[self._sent_warning_count :]
            self._sent_warning_count = len(self._warnings)
            if update.final:
                self._models |= dict.fromkeys(update.models)
            message = update_as_dict(update.words, update.final)
            await self._send_message(message | {"warnings": new_warnings, "models": update.models})

    async def _send_message(self, message: dict[str, Any]) -> None:
        try:
            await asyncio.wait_for(self._socket.send_json(message), IDLE_TIMEOUT_SECONDS)
        except TimeoutError:
            raise WebSocketDisconnect from None

    async def _receive_audio(self) -> None:
        """Queue audio until a text message, the idle timeout or shutdown. Only a disconnect ends this task."""
        shutdown = asyncio.ensure_future(self._service.closing.wait())
        arrival = asyncio.ensure_future(self._receive_message())
        try:
            while True:
                awaited: list[asyncio.Future[Any]] = [arrival, shutdown]
                await asyncio.wait(awaited, timeout=IDLE_TIMEOUT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                if arrival.done():
                    data = arrival.result()
                    if isinstance(data, str):
                        break
                    if data:
                        await self._audio_queue.put(data)
                    arrival = asyncio.ensure_future(self._receive_message())
                elif not shutdown.done():
                    self._warnings.append(f"the stream was ended after {IDLE_TIMEOUT_SECONDS} s without a message")
                    break
                if shutdown.done():
                    self._warnings.append("the stream was ended because the server is stopping")
                    break
            await self._audio_queue.put(None)
            await arrival
            while True:
                await self._receive_message()
        finally:
            shutdown.cancel()
            arrival.cancel()

    async def _receive_message(self) -> bytes | str:
        """Return the next message's payload."""
        message = await self._socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        text: str | None = message.get("text")
        return text if text is not None else message.get("bytes") or b""
