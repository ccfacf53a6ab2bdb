"""The server: OpenAI's audio API, a WebSocket for live speech, and a page."""

import ipaddress
import os
from dataclasses import replace
from typing import Any

from harken.errors import UsageError, needs_extra
from harken.options import ModelOptions, ServeOptions, TranscribeOptions


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def serve(model: str | os.PathLike[str] = ModelOptions.model, **options: Any) -> None:
    """Until a signal. `options` are the fields of `ServeOptions`, `ModelOptions` and `TranscribeOptions`."""
    options["model"] = os.fspath(model)
    settings, loading, defaults = ServeOptions.take(options), ModelOptions.take(options), TranscribeOptions(**options)
    settings = replace(settings, api_key=settings.api_key or os.environ.get("HARKEN_API_KEY") or None)
    if defaults.split_channels or defaults.nbest:
        raise UsageError("the API has no place for --split-channels or --nbest")
    if not (settings.api_key or is_loopback(settings.host)):
        raise UsageError(f"others could reach {settings.host!r}, so it needs a key: set HARKEN_API_KEY or --api-key")
    with needs_extra("serve", "the server"):
        from harken.server.running import run
    run(settings, loading, defaults)
