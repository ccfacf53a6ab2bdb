"""Options for the server."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from harken.errors import UsageError
from harken.options.base import Options, option

_ORIGIN = re.compile(r"(?P<scheme>[a-z][a-z\d+.-]*)://(?P<host>[\w.-]+|\[[\da-f:]+\])(?::(?P<port>\d+))?/?", re.ASCII)
_DEFAULT_PORTS = {"http": "80", "https": "443"}


@dataclass(frozen=True)
class ServeOptions(Options):
    host: str = option("127.0.0.1", "the address to listen on; any but this machine's own needs a key")
    port: int = option(8000, "0 takes any that is free (default: 8000)")
    api_key: str | None = option(
        None, "what clients must send; HARKEN_API_KEY hides it from other users", metavar="KEY"
    )
    allow_origin: Sequence[str] = option(
        (), "let pages of this origin call the API (CORS), as http://localhost:3000; may be repeated", metavar="ORIGIN"
    )
    max_queue: int = option(64, "uploads in hand, beyond which the answer is 503 (default: 64)", metavar="N")
    max_streams: int = option(4, "live streams at once (default: 4)", metavar="N")
    max_mb: float = option(1000.0, "the largest upload (default: 1000)", metavar="N")
    max_hours: float = option(6.0, "the longest upload (default: 6)", metavar="N")

    def __post_init__(self) -> None:
        if not 0 <= self.port < 2**16:
            raise UsageError(f"the port must be from 0 to 65535, not {self.port}")
        if not all(0 < limit < 1e9 for limit in (self.max_queue, self.max_streams, self.max_mb, self.max_hours)):
            raise UsageError("the server's limits must be above 0")
        values = [self.allow_origin] if isinstance(self.allow_origin, str) else self.allow_origin
        origins = tuple(_normalize_origin(origin) for value in values for origin in value.split(","))
        object.__setattr__(self, "allow_origin", origins)


def _normalize_origin(origin: str) -> str:
    """Return `origin` as a browser writes it in the Origin header."""
    match = _ORIGIN.fullmatch(origin.strip().lower())
    if not match:
        raise UsageError(
            f"--allow-origin takes scheme://host or scheme://host:port, with no path or wildcard, not {origin!r}"
        )
    if match["port"] in (None, _DEFAULT_PORTS.get(match["scheme"])):
        return f"{match['scheme']}://{match['host']}"
    return f"{match['scheme']}://{match['host']}:{match['port']}"
