"""The Messages API on loopback: its HTTP routes and its server-sent events."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from claude_orchestrator.testing.script import FAILURES, Block, Fault

Answerer = Callable[[dict[str, Any], str], Block | Fault]

# Every call is billed alike, so equal work has equal cost.
USAGE = {"input_tokens": 100, "output_tokens": 20}
_DELTAS_PER_TEXT = 4


class MessagesServer(ThreadingHTTPServer):
    """Serves `answer(request, session_id)` at POST /v1/messages."""

    request_queue_size = 128

    def __init__(self, answer: Answerer) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.url = f"http://127.0.0.1:{self.server_port}"

    def shutdown(self) -> None:
        # On Linux this wakes the server, which would otherwise sleep out its poll.
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        super().shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: MessagesServer
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        """Keep the test's output clean."""

    def handle(self) -> None:
        # A CLI that is stopped hangs up in mid-request.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0]
        try:
            request = json.loads(body)
        except ValueError:
            return self._send_fault(Fault("bad_request", "The body is not JSON"))
        if path == "/v1/messages/count_tokens":
            return self._send_json(200, {"input_tokens": USAGE["input_tokens"]})
        if path != "/v1/messages":
            return self._send_fault(Fault("not_found", f"No route {path}"))
        answer = self.server.answer(request, self.headers.get("x-claude-code-session-id", ""))
        if isinstance(answer, Fault):
            return self._send_fault(answer)
        message = _message(request.get("model", ""), answer)
        if not request.get("stream"):
            return self._send_json(200, message)
        events = (f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in _stream(message))
        return self._send(200, "".join(events), {"content-type": "text/event-stream"})

    def _send_fault(self, fault: Fault) -> None:
        status, kind, _ = FAILURES[fault.kind]
        headers = {} if fault.retryable else {"x-should-retry": "false"}
        if fault.kind == "usage_limit":
            headers |= {
                "anthropic-ratelimit-unified-status": "rejected",
                "anthropic-ratelimit-unified-reset": str(round(time.time() + fault.resets_in)),
                "anthropic-ratelimit-unified-representative-claim": "five_hour",
            }
        error = {"type": "error", "error": {"type": kind, "message": fault.message}}
        self._send_json(status, error, headers)

    def _send_json(self, status: int, data: object, headers: dict[str, str] | None = None) -> None:
        self._send(
            status, json.dumps(data), {"content-type": "application/json", **(headers or {})}
        )

    def _send(self, status: int, text: str, headers: dict[str, str]) -> None:
        body = text.encode()
        self.send_response(status)
        for name, value in {**headers, "content-length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def _message(model: str, block: Block) -> dict[str, Any]:
    block, calls_tool = dict(block), block["type"] == "tool_use"
    before = block.pop("before", [])
    stop_reason = block.pop("stop_reason", "tool_use" if calls_tool else "end_turn")
    if calls_tool:
        block["id"] = f"toolu_{os.urandom(12).hex()}"
    return {
        "id": f"msg_{os.urandom(12).hex()}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [*before, block],
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": USAGE,
    }


def _stream(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        yield from _stream_block(index, block)
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": message["stop_reason"]},
        "usage": USAGE,
    }
    yield {"type": "message_stop"}


def _stream_block(index: int, block: Block) -> Iterator[dict[str, Any]]:
    if block["type"] == "text":
        text, empty = block["text"], {**block, "text": ""}
        step = len(text) // _DELTAS_PER_TEXT + 1
        pieces = (text[start : start + step] for start in range(0, len(text), step))
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
    else:
        empty = {**block, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
    yield {"type": "content_block_start", "index": index, "content_block": empty}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}
