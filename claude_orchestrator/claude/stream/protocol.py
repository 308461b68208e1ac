"""The lines that we write to a headless CLI."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Sequence
from typing import Any

from claude_orchestrator.checking import StrPath
from claude_orchestrator.errors import InvalidInput

STREAM_FLAGS = (
    "--print",
    "--verbose",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--include-partial-messages",
)
MAX_IMAGE_BYTES = 20_000_000
MAX_IMAGES = 100
_SIGNATURES = {
    "png": rb"\x89PNG\r\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8",
    "webp": rb"RIFF.{4}WEBP",
}


def prompt_line(
    text: str,
    images: Sequence[dict[str, Any]] = (),
    command: str | None = None,
    message_id: str | None = None,
) -> bytes:
    """The CLI's verdict names the `message_id` of each message that it answers."""
    text = f"/{command} {text}" if command else text
    content = [*images, {"type": "text", "text": text}] if images else text
    # client_composed stops the CLI from running `/x` and from attaching `@x`.
    message = {"role": "user", "content": content}
    named = {"uuid": message_id} if message_id else {}
    return _line({"type": "user", **named, "client_composed": not command, "message": message})


def request_line(request_id: str, subtype: str, **fields: Any) -> bytes:
    request = {"subtype": subtype, **fields}
    return _line({"type": "control_request", "request_id": request_id, "request": request})


def answer_line(request_id: object, answer: dict[str, Any] | None) -> bytes:
    """The reply to the CLI's control request; None says that we do not serve it."""
    outcome = {"subtype": "success", "response": answer}
    refusal = {"subtype": "error", "error": "Not supported"}
    response = {"request_id": request_id, **(refusal if answer is None else outcome)}
    return _line({"type": "control_response", "response": response})


def _line(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"


def image_list(_option: str, images: Sequence[StrPath | bytes]) -> tuple[StrPath | bytes, ...]:
    if len(images) > MAX_IMAGES:
        raise InvalidInput(f"There are {len(images)} images, and the limit is {MAX_IMAGES}.")
    return tuple(images)


def image_block(image: StrPath | bytes) -> dict[str, Any]:
    """The content block for a file's path or for an image's bytes."""
    name = (
        "An image given as bytes" if isinstance(image, bytes) else f"The image {os.fspath(image)!r}"
    )
    data = image if isinstance(image, bytes) else _read(name, os.path.expanduser(image))
    if len(data) > MAX_IMAGE_BYTES:
        raise InvalidInput(f"{name} is over {MAX_IMAGE_BYTES:,} bytes. Scale it down.")
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            source = {"media_type": f"image/{kind}", "data": base64.b64encode(data).decode()}
            return {"type": "image", "source": {"type": "base64", **source}}
    raise InvalidInput(f"{name} is not a PNG, JPEG, GIF or WebP. Convert it to one of those.")


def _read(name: str, path: str) -> bytes:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise InvalidInput(f"{name} is not a file that can be read. Check the path.")
    with open(path, "rb") as file:
        return file.read(MAX_IMAGE_BYTES + 1)
