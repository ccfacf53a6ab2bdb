"""Who may ask: whoever has the key, if there is one, and no other site's page unless its origin is allowed."""

import hmac
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from harken.server import is_loopback
from harken.server.service import Refusal

_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-cache"),  # Or a browser may combine scripts of two versions after an upgrade.
]


class Guard:
    def __init__(self, app: ASGIApp, key: str | None, allowed_origins: Collection[str]) -> None:
        self._app, self._key = app, key and key.encode()
        self._allowed_origins = allowed_origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            is_start = message["type"] == "http.response.start"
            await send({**message, "headers": [*message["headers"], *_HEADERS]} if is_start else message)

        try:
            self._check(HTTPConnection(scope))
        except Refusal as refusal:
            return await refusal.response()(scope, receive, send)
        return await self._app(scope, receive, with_headers)

    def _check(self, connection: HTTPConnection) -> None:
        headers, path = connection.headers, connection.scope["path"]
        host = headers.get("host", "").lower()
        # Any site can point its own name at this machine.
        if not self._key and not is_loopback(_name(host)):
            raise Refusal(403, "without an API key, the server answers only to localhost")
        if path in ("/", "/health") or path.startswith("/static/"):
            return
        origin = headers.get("origin")
        has_other_origin = origin is not None and origin.lower().partition("://")[2] != host
        is_cross_origin = has_other_origin or headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if is_cross_origin and origin not in self._allowed_origins:
            raise Refusal(403, "requests from other sites' pages are refused, unless --allow-origin lists the origin")
        if self._key and not self._has_key(connection, self._key):
            raise Refusal(401, "the API key is missing or wrong")

    @staticmethod
    def _has_key(connection: HTTPConnection, key: bytes) -> bool:
        """A page cannot give a WebSocket a header, so it offers the key in hexadecimal as a subprotocol."""
        scheme, _, token = connection.headers.get("authorization", "").partition(" ")
        offers = [(token.strip().encode("latin-1"), key)] * (scheme.lower() == "bearer")
        offers += [(each.encode(), f"key.{key.hex()}".encode()) for each in connection.scope.get("subprotocols", ())]
        return any(hmac.compare_digest(*offer) for offer in offers)


def _name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
