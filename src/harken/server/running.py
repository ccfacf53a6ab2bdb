"""Starting and stopping."""

import asyncio
import logging
import socket
from types import FrameType
from typing import Any

import uvicorn

from harken.errors import HarkenError
from harken.options import ModelOptions, ServeOptions, TranscribeOptions
from harken.recognize.recognizer import Recognizer
from harken.server.app import make_app
from harken.server.connections import TimeoutProtocol
from harken.server.service import Service

_LARGEST_MESSAGE = 2**20


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        # A client that sends faster than the model hears has its pongs stuck behind its audio.
        sockets: dict[str, Any] = {"ws_max_size": _LARGEST_MESSAGE, "ws_ping_timeout": None}
        config = uvicorn.Config(make_app(service), http=TimeoutProtocol, log_level="warning", lifespan="off", **sockets)
        super().__init__(config)
        self._service = service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """The first signal finishes what was accepted, and a second does not wait."""
        self.force_exit, self.should_exit = self.should_exit, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.closing.set()  # uvicorn would cut live streams off before their last words.
        while self._service.streams.taken and not self.force_exit:
            await asyncio.sleep(0.05)
        ending = asyncio.ensure_future(super().shutdown(sockets))
        while not (await asyncio.wait([ending], timeout=0.05))[0]:
            for connection in list(self.server_state.connections) if self.force_exit else ():
                connection.transport.abort()
        await asyncio.sleep(0.1 * self.force_exit)  # For the requests to notice.


def run(settings: ServeOptions, model: ModelOptions, defaults: TranscribeOptions) -> None:
    try:  # Before the model is loaded, which may take a download.
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        listening = socket.create_server((settings.host, settings.port), family=family, backlog=1024)
    except OSError as error:
        raise HarkenError(f"cannot listen on {settings.host}, port {settings.port}: {error.strerror}") from error
    with listening:
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (recognizer := Recognizer(model)).prepare(defaults)
        host = f"[{settings.host}]" if family == socket.AF_INET6 else settings.host
        logging.getLogger("harken").info("serving at http://%s:%d", host, listening.getsockname()[1])
        Server(Service(recognizer, settings, defaults)).run([listening])
