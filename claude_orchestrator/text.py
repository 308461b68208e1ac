"""Small helpers for text that others wrote."""

from __future__ import annotations

import json
import re
import reprlib
import sys
from typing import Any

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(?P<half>\\ud[89a-f]..)", re.IGNORECASE)
# More than a caller may nest, and less than pydantic and pprint can follow.
_MOST_LEVELS = 240
FRONT_MATTER = re.compile(r"---[ \t]*\r?\n(.*?)^---[ \t]*\r?$\n?", re.DOTALL | re.MULTILINE)


def printable(text: str) -> str:
    """Spell out control characters, so that the text cannot steer a terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 80) -> str:
    """The start of the text as one printable line of at most `width` characters."""
    line = printable(" ".join(text.lstrip()[: width * 4].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def brief(value: object) -> str:
    """A short `repr` for a message, which is quick however large or deep the value is."""
    try:
        return f"{value[:80]!r:.80}" if isinstance(value, str) else reprlib.repr(value)[:80]
    except ValueError:
        return "a number that is too long to show"


def parse_line(line: bytes) -> dict[str, Any]:
    """A line of JSON as a dict. One that is no JSON object is passed on as text."""
    text = line.decode(errors="replace")
    try:
        event = _decode(_whole_characters(text))
    except (ValueError, RecursionError):
        event = None
    if not isinstance(event, dict):
        return {"type": "non_json", "line": text}
    cut_deep_parts(event)
    return event


def cut_deep_parts(data: object) -> None:
    """Put a notice in the place of what is nested too deeply to be shown or written again."""
    level = [data] if isinstance(data, list | dict) else []
    for _ in range(_MOST_LEVELS):
        parts = (part for item in level for part in (item.values() if type(item) is dict else item))
        if not (level := [part for part in parts if type(part) in (list, dict)]):
            return
    for item in level:
        for key in item if isinstance(item, dict) else range(len(item)):
            if isinstance(item[key], list | dict):
                item[key] = "[nested too deeply]"


def _finite(number: str) -> float | None:
    """JSON has no NaN and no infinity. JavaScript writes null for them."""
    return value if abs(value := float(number)) <= sys.float_info.max else None


_decode = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode


def _whole_characters(text: str) -> str:
    """JSON can spell half a character, which no file or terminal takes."""
    if not _SURROGATE.search(text):
        return text
    return _ESCAPE.sub(lambda found: r"\ufffd" if found["half"] else found[0], text)


class Tail:
    """The last `limit` bytes of a stream."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept = b""
        self._dropped = 0

    def add(self, data: bytes) -> None:
        joined = self._kept + data
        self._kept = joined[-self._limit :]
        self._dropped += len(joined) - len(self._kept)

    def text(self) -> str:
        notice = f"[{self._dropped} earlier bytes left out]\n" if self._dropped else ""
        return notice + self._kept.decode(errors="replace")


class LineSplitter:
    """Cuts a stream into whole lines, in time linear in its length."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes. Empty data ends the stream, and its last line."""
        if not data:
            data = b"\n" if self._unfinished else b""
        *lines, rest = data.split(b"\n")
        if lines:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished.clear()
        if rest:
            self._unfinished.append(rest)
        return lines


def dollars(cost: float | None, *, is_partial: bool = False) -> str:
    """A plus marks a sum of which a part is unknown."""
    if cost is None or (is_partial and not cost):
        return "unknown"
    return (f"${cost:,.2f}" if cost >= 1 else f"${cost:.4f}") + "+" * is_partial


def duration_text(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def decoded(content: bytes, errors: str = "replace") -> str:
    """A text file as editors save it: UTF-8, or UTF-16 with a byte order mark."""
    return content.decode("utf-16" if is_utf16(content) else "utf-8-sig", errors)


def is_utf16(content: bytes) -> bool:
    return content.startswith((b"\xff\xfe", b"\xfe\xff"))
