"""What the routes share: the model, its limits, its errors and its figures."""

import asyncio
import logging
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.datastructures import ImmutableMultiDict
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from harken.errors import HarkenError, InputError, UsageError
from harken.models import presets
from harken.options import ServeOptions, TranscribeOptions
from harken.recognize.recognizer import Recognizer
from harken.recognize.scheduler import Scheduler

_TYPES = {401: "authentication_error", 403: "permission_error", 500: "server_error", 503: "server_error"}
_MAX_FIELD_CHARACTERS = 4000
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "2"}}

type Fields = ImmutableMultiDict[str, Any]
"""A multipart form, or a query string."""


class Refusal(Exception):
    """An error in OpenAI's shape."""

    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        kind, code = _TYPES.get(status, "invalid_request_error"), "invalid_api_key" if status == 401 else code
        self.status, self.body = status, {"error": {"message": message, "type": kind, "param": param, "code": code}}

    @classmethod
    def of(cls, error: Exception) -> Refusal:
        if isinstance(error, Refusal):
            return error
        if isinstance(error, ClientDisconnect):
            return cls(499, "the client has left")  # As nginx counts it.
        if isinstance(error, HTTPException):
            return cls(error.status_code, error.detail)
        if isinstance(error, InputError | UsageError):
            return cls(400, str(error), "file" if isinstance(error, InputError) else None)
        # The cause may name this machine's files.
        logging.getLogger("harken").error("%s", error if isinstance(error, HarkenError) else repr(error))
        return cls(500, "the server failed; its log says why")

    def response(self) -> JSONResponse:
        return JSONResponse(self.body, self.status, _ERROR_HEADERS.get(self.status))


class Places:
    """Used only from the event loop."""

    def __init__(self, count: int, gauge: Gauge, closing: asyncio.Event) -> None:
        self.count, self.taken, self._closing = count, 0, closing
        gauge.set_function(lambda: self.taken)

    @contextmanager
    def one(self) -> Iterator[None]:
        if self.taken >= self.count or self._closing.is_set():
            raise Refusal(503, "the server is full or stopping; try again shortly")
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1


class Service:
    def __init__(self, recognizer: Recognizer, settings: ServeOptions, defaults: TranscribeOptions) -> None:
        self.recognizer, self.settings, self.defaults = recognizer, settings, defaults
        self.scheduler, self.closing = Scheduler(recognizer), asyncio.Event()
        self.name = recognizer.name if presets.find(recognizer.name) else Path(recognizer.name).resolve().name
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        named: dict[str, Any] = {"namespace": "harken", "registry": registry}
        self.requests = Counter("requests", "Requests that ended", ["route", "status"], **named)
        self.audio = Counter("audio_seconds", "Audio that was transcribed", **named)
        self.latency = Histogram(
            "request_seconds", "Time to the whole answer", buckets=[0.1, 0.3, 1, 3, 10, 30, 300], **named
        )
        self.uploads = Places(settings.max_queue, Gauge("uploads", "Uploads in hand", **named), self.closing)
        self.streams = Places(settings.max_streams, Gauge("streams", "Live streams", **named), self.closing)
        # A thread for each, so that none waits behind another that is counting a long file or loading a model.
        self._threads = ThreadPoolExecutor(settings.max_queue + settings.max_streams, "harken-request")

    async def in_thread[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.wrap_future(self._threads.submit(work, *arguments))

    async def resolve_options(self, fields: Fields, task: str | None = None) -> tuple[TranscribeOptions, list[str]]:
        """Return a request's options, and a warning for each field that is ignored. No field names a file or model."""
        overrides = _parse_overrides(fields)
        if task:
            overrides["task"] = task
        try:
            options, warnings = await self.in_thread(self._prepare_options, overrides)
        except UsageError as error:
            raise Refusal(400, self.hide_model_path(str(error))) from error
        if temperature := _parse_temperature(fields):
            warnings.append(f"temperature={temperature:g} was ignored; decoding starts at temperature 0")
        return options, warnings

    def hide_model_path(self, message: str) -> str:
        """Return `message` with the model's name instead of its directory on this machine."""
        if Path(self.recognizer.name).name in ("", self.recognizer.name):  # Not a path, or one as short as ".".
            return message
        return message.replace(self.recognizer.name, self.name)

    def _prepare_options(self, overrides: dict[str, Any]) -> tuple[TranscribeOptions, list[str]]:
        options = replace(self.defaults, **overrides)
        options_without_prompt = replace(options, prompt=None)
        self.recognizer.prepare(options_without_prompt)
        try:
            self.recognizer.prepare(options)
        except UsageError:  # Applications send a prompt whatever the model, and it is only a hint.
            return options_without_prompt, [f"the prompt was ignored, because {self.name} cannot use it"]
        return options, []


def get_list_field(fields: Fields, name: str) -> list[str]:
    """Return the non-blank values of the field `name`, which clients send with or without `[]`."""
    values = [*fields.getlist(f"{name}[]"), *fields.getlist(name)]
    if not all(isinstance(value, str) for value in values) or sum(map(len, values)) > _MAX_FIELD_CHARACTERS:
        raise Refusal(400, f"{name} must be text of at most {_MAX_FIELD_CHARACTERS} characters", name)
    return [value.strip() for value in values if value.strip()]


def _parse_overrides(fields: Fields) -> dict[str, Any]:
    """Return the fields of `TranscribeOptions` that the request sets."""
    overrides: dict[str, Any] = {}
    for name in ("prompt", "dialect"):
        if values := get_list_field(fields, name):
            overrides[name] = values[-1]
    if languages := get_list_field(fields, "language") + get_list_field(fields, "languages"):
        overrides["language"] = ",".join(languages)
    phrases = re.split(r"[,\n]", ",".join(get_list_field(fields, "hotwords")))
    phrases += get_list_field(fields, "keywords")  # Each item is one phrase, even if it contains a comma.
    if hotwords := [" ".join(phrase.split()) for phrase in phrases if phrase.strip()]:
        overrides["hotwords"] = hotwords
    return overrides


def _parse_temperature(fields: Fields) -> float:
    """Return the requested temperature, or 0 if it is missing or not a number."""
    try:
        return float(fields.get("temperature", 0))
    except TypeError, ValueError:
        return 0.0
