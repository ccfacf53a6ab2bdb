"""The routes."""

import re
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, WebSocket
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.responses import FileResponse, PlainTextResponse, Response

from harken.server import live
from harken.server.connections import limit_body
from harken.server.corrections import render_corrections
from harken.server.guard import Guard
from harken.server.playback import PlaybackRoute
from harken.server.responses import MODELS_HEADER, WARNINGS_HEADER
from harken.server.service import Refusal, Service
from harken.server.uploads import TranscriptionRoute

_STATIC = Path(__file__).with_name("static")
_MAX_RENDER_REQUEST_BYTES = 30e6
# Applications that were written for OpenAI look one of these up to test the connection.
_OPENAI_MODEL_NAME = re.compile(r"whisper-1|gpt(-4o(-mini)?)?-transcribe(-[\d-]+)?")


def make_app(service: Service) -> FastAPI:
    app = FastAPI(openapi_url=None)  # Its pages would fetch scripts from elsewhere.
    app.add_middleware(Guard, key=service.settings.api_key, allowed_origins=service.settings.allow_origin)
    if service.settings.allow_origin:
        app.add_middleware(  # Outside the guard, since a preflight request carries no key.
            CORSMiddleware,
            allow_origins=service.settings.allow_origin,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=[WARNINGS_HEADER, MODELS_HEADER, "Retry-After"],
        )
    app.mount("/static", StaticFiles(directory=_STATIC))
    for kind in (Refusal, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, lambda _, error: Refusal.of(error).response())
    for path, route in (
        ("/v1/audio/transcriptions", TranscriptionRoute(service, "transcriptions", None)),
        ("/v1/audio/translations", TranscriptionRoute(service, "translations", "translate")),
        ("/v1/playback", PlaybackRoute(service, "playback")),
    ):
        app.router.add_route(path, route, ["POST"])  # type: ignore[arg-type]
    model = {"id": service.name, "object": "model", "created": 0, "owned_by": "harken"}

    @app.get("/")
    async def page() -> Response:
        return FileResponse(_STATIC / "index.html")

    @app.get("/health")
    async def health() -> dict[str, str]:
        if service.closing.is_set():
            raise Refusal(503, "the server is stopping")
        return {"status": "ok"}

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [model]}

    @app.get("/v1/models/{name:path}")
    async def get_model(name: str) -> dict[str, Any]:
        if name != service.name and not _OPENAI_MODEL_NAME.fullmatch(name):
            message = f"the model {name!r} does not exist; this server has {service.name!r}"
            raise Refusal(404, message, "model", "model_not_found")
        return model

    @app.websocket("/v1/audio/live")
    async def live_speech(socket: WebSocket) -> None:
        await live.converse(service, socket)

    @app.post("/v1/render")
    async def render_download(request: Request) -> Response:
        body = await limit_body(request, _MAX_RENDER_REQUEST_BYTES).body()
        return PlainTextResponse(await run_in_threadpool(render_corrections, body))

    return app
