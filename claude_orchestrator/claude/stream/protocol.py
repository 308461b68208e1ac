"""The lines that we write to a headless CLI."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

STREAM_FLAGS = (
    "--print",
    "--verbose",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--include-partial-messages",
)


def prompt_line(text: str, images: Sequence[dict[str, Any]] = ()) -> bytes:
    content = [*images, {"type": "text", "text": text}] if images else text
    # client_composed stops the CLI from running `/x` and from attaching `@x`.
    message = {"role": "user", "content": content}
    return _line({"type": "user", "client_composed": True, "message": message})


def hooks_line(registration: dict[str, Any]) -> bytes:
    request = {"subtype": "initialize", "hooks": registration}
    return _line({"type": "control_request", "request_id": "initialize", "request": request})


def answer_line(request_id: object, answer: dict[str, Any] | None) -> bytes:
    """The reply to the CLI's control request; None says that we do not serve it."""
    outcome = {"subtype": "success", "response": answer}
    refusal = {"subtype": "error", "error": "Not supported"}
    response = {"request_id": request_id, **(refusal if answer is None else outcome)}
    return _line({"type": "control_response", "response": response})


def _line(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"
