"""Streamable HTTP, behind checks of Host, Origin, token and size."""

from __future__ import annotations

import asyncio
import hmac
import logging
import socket
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from mcp.server import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from claude_orchestrator import InvalidInput
from claude_orchestrator_mcp.settings import HttpSettings

MAX_BODY_BYTES = 1024 * 1024
_SHUTDOWN_SECONDS = 2


def serve_http(server: Server[Any], settings: HttpSettings, say: Callable[[str], None]) -> None:
    app = server.streamable_http_app(
        max_request_body_size=MAX_BODY_BYTES,
        # `Guard` checks Host and Origin, ahead of the token and on every path.
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
    )
    config = uvicorn.Config(
        Guard(app, settings),
        log_config=None,
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    logging.getLogger("uvicorn.error").addFilter(_is_not_cancel)
    with _listen(settings) as listener:
        if settings.generated:
            say(f"bearer token (set CLAUDE_MCP_TOKEN to keep one): {settings.token}")
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        say(f"listening on http://{host}:{listener.getsockname()[1]}/mcp")
        uvicorn.Server(config).run([listener])


class Guard:
    """Refuses a request unless its Host and Origin are allowed and it has the token."""

    def __init__(self, app: ASGIApp, settings: HttpSettings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> JSONResponse | None:
        advice = "If it is yours, add its name to CLAUDE_MCP_HTTP_ALLOWED_HOSTS."
        hosts = headers.getlist("host")
        if len(hosts) != 1 or not self._is_allowed(f"http://{hosts[0]}"):
            return _refuse(403, "HOST_NOT_ALLOWED", f"The Host is not allowed. {advice}")
        if not all(map(self._is_allowed, headers.getlist("origin"))):
            return _refuse(403, "ORIGIN_NOT_ALLOWED", f"The Origin is not allowed. {advice}")
        if not self._has_token(headers.get("authorization", "")):
            message = "Send the server's token as `Authorization: Bearer TOKEN`."
            return _refuse(401, "UNAUTHORIZED", message, {"WWW-Authenticate": "Bearer"})
        return None

    def _is_allowed(self, origin: str) -> bool:
        try:
            parts = urlsplit(origin)
        except ValueError:
            return False
        plain = origin == f"{parts.scheme}://{parts.netloc}" and "@" not in origin
        return plain and parts.hostname in self._settings.allowed_hosts

    def _has_token(self, authorization: str) -> bool:
        if self._settings.token is None:
            return True
        scheme, _, given = authorization.partition(" ")
        matches = hmac.compare_digest(given.strip().encode(), self._settings.token.encode())
        return matches and scheme.lower() == "bearer"


def _refuse(
    status: int, code: str, message: str, headers: dict[str, str] | None = None
) -> JSONResponse:
    return JSONResponse({"error": {"code": code, "message": message}}, status, headers)


def _is_not_cancel(record: logging.LogRecord) -> bool:
    """Drop the traceback of a call that Ctrl-C cuts short, since that is no fault."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def _listen(settings: HttpSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise InvalidInput(
            f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}. "
            "Choose another --host or --port."
        ) from None
