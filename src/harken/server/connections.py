"""Timeouts and size limits for clients that stall inside a request, which uvicorn would wait for indefinitely."""

import asyncio

import h11
from starlette.requests import Request
from starlette.types import Message
from uvicorn.protocols.http.h11_impl import H11Protocol

from harken.server.service import Refusal

HEADER_TIMEOUT_SECONDS = 20
BODY_IDLE_TIMEOUT_SECONDS = 60


class TimeoutProtocol(H11Protocol):
    """Close a connection that stalls while no route is handling it.

    A request's headers must arrive in full within HEADER_TIMEOUT_SECONDS. The rest of a body that was answered
    early, as with 401 or 413, may pause for BODY_IDLE_TIMEOUT_SECONDS at a time.
    """

    _stall_timer: asyncio.TimerHandle | None = None
    _is_awaiting_headers = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._update_stall_timer()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._update_stall_timer()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._update_stall_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_stall_timer()
        super().connection_lost(exc)

    def _update_stall_timer(self) -> None:
        was_awaiting_headers = self._is_awaiting_headers
        self._is_awaiting_headers = self.conn.their_state is h11.IDLE
        if was_awaiting_headers and self._is_awaiting_headers:
            return  # More bytes of the same headers do not extend the deadline.
        self._cancel_stall_timer()
        is_websocket = self.transport.get_protocol() is not self
        is_in_route = self.cycle is not None and not self.cycle.response_complete
        if not is_websocket and not is_in_route:
            timeout = HEADER_TIMEOUT_SECONDS if self._is_awaiting_headers else BODY_IDLE_TIMEOUT_SECONDS
            self._stall_timer = self.loop.call_later(timeout, self.transport.close)

    def _cancel_stall_timer(self) -> None:
        if self._stall_timer is not None:
            self._stall_timer.cancel()


def limit_body(request: Request, max_bytes: float) -> Request:
    """Return `request` with a body that raises 413 beyond `max_bytes`, and 408 if it stalls."""
    size_error = Refusal(413, f"the request is over the limit of {max_bytes / 1e6:g} MB", "file")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise size_error
    byte_count = 0

    async def receive() -> Message:
        nonlocal byte_count
        try:
            message = await asyncio.wait_for(request.receive(), BODY_IDLE_TIMEOUT_SECONDS)
        except TimeoutError:
            raise Refusal(408, f"no part of the request body arrived for {BODY_IDLE_TIMEOUT_SECONDS} s") from None
        byte_count += len(message.get("body", b""))
        if byte_count > max_bytes:
            raise size_error
        return message

    return Request(request.scope, receive)
