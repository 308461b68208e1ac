"""HTTP on a port or a socket file: requests in, responses out."""

from __future__ import annotations

import contextlib
import gzip
import json
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer, ThreadingUnixStreamServer
from typing import Any, Self


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: Message
    body: bytes


@dataclass
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def json(cls, data: object, status: int = 200) -> Self:
        kind = {"Content-Type": "application/json; charset=utf-8"}
        return cls(status, json.dumps(data).encode(), kind)

    @classmethod
    def text(cls, text: str, status: int = 200) -> Self:
        return cls(status, text.encode(errors="replace"), {"Content-Type": "text/plain"})

    @classmethod
    def error(cls, status: int, message: str, **more: object) -> Self:
        return cls.json({"message": message, **more, "status": str(status)}, status)


# None hangs up.
Answerer = Callable[[Request], Response | None]


@contextlib.contextmanager
def serving(answer: Answerer, socket_file: Path | None = None) -> Iterator[str]:
    """Serve on the socket file, or else on a loopback port. Yields the address."""
    server = (
        _FileServer(str(socket_file), _Handler)
        if socket_file
        else _PortServer(("127.0.0.1", 0), _Handler)
    )
    server.answer = answer
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield str(socket_file or f"http://127.0.0.1:{server.socket.getsockname()[1]}")
        finally:
            server.shutdown()


class _Answering:
    answer: Answerer
    daemon_threads = True
    request_queue_size = 128


class _PortServer(_Answering, ThreadingTCPServer):
    pass


class _FileServer(_Answering, ThreadingUnixStreamServer):
    pass


class _Handler(BaseHTTPRequestHandler):
    server: _PortServer | _FileServer
    # git sends a large push in chunks, which HTTP/1.0 lacks.
    protocol_version = "HTTP/1.1"

    def log_message(self, format: str, *args: Any) -> None:
        """Keep the test's output clean."""

    def handle(self) -> None:
        # A client that is stopped hangs up in mid-request.
        with contextlib.suppress(ConnectionError):
            self.handle_one_request()

    def _serve(self) -> None:
        response = self.server.answer(Request(self.command, self.path, self.headers, self._body()))
        if response is None:
            return
        self.send_response(response.status)
        framing = {"Content-Length": str(len(response.body)), "Connection": "close"}
        for name, value in (response.headers | framing).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") == "chunked":
            body = b"".join(self._chunks())
        else:
            body = self._read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def _chunks(self) -> Iterator[bytes]:
        while line := self.rfile.readline():
            chunk = self._read(int(line, 16) + 2).removesuffix(b"\r\n")
            if not chunk:
                return
            yield chunk
        raise ConnectionError

    def _read(self, size: int) -> bytes:
        data = self.rfile.read(size)
        if len(data) < size:
            raise ConnectionError
        return data
