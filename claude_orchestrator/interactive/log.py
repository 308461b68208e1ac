"""The terminal's output: bounded on disk, and readable from an offset that never shifts."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path

from claude_orchestrator.jobs.store import storing

# The newest two parts are kept. Each is named after the offset of its first byte.
PART_BYTES = 5 * 1024**2
_CONTINUATION = bytes(range(0x80, 0xC0))
_UNFINISHED = re.compile(
    rb"([\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2}|\x1b(\[[0-?]{0,40})?)\Z"
)
_NEXT_WORD = re.compile(r"\x1b\[\d*[CG]")
_NEXT_LINE = re.compile(r"\x1b\[[\d;]*[BEH]")
_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|[\]P_][^\x07\x1b]*(\x07|\x1b\\)|[ -/]*[0-~])")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class LogPiece:
    """A piece of a session's terminal output. Offsets count bytes from the session's start.

    Attributes:
        text: The output.
        start: The offset at which it begins. That is later than you asked for if the older output
            is no longer kept.
        end: The offset at which it ends, and so the one to ask for next.
        size: How many bytes the CLI has written in all.
    """

    text: str = field(repr=False)
    start: int
    end: int
    size: int


class LogWriter:
    def __init__(self, folder: Path, part_bytes: int = PART_BYTES) -> None:
        self.size = 0
        self._folder = folder
        self._part_bytes = part_bytes
        self._part_start = 0
        folder.mkdir()

    def add(self, data: bytes) -> None:
        if self.size - self._part_start >= self._part_bytes:
            self._part_start = self.size
            for _, path in _parts(self._folder)[:-1]:
                path.unlink()
        with storing(self._folder), open(self._folder / str(self._part_start), "ab") as part:
            part.write(data)
        self.size += len(data)


def newest_part(folder: Path) -> tuple[int, float] | None:
    """The log's size and when it last grew."""
    for start, path in _parts(folder)[-1:]:
        status = path.stat()
        return start + status.st_size, status.st_mtime
    return None


def read_log(folder: Path, offset: int, max_bytes: int, *, raw: bool) -> LogPiece:
    """A negative offset counts from the end. No character is cut in two."""
    size, _ = newest_part(folder) or (0, 0)
    start, data = min(size, offset if offset >= 0 else max(0, size + offset)), b""
    for part_start, path in _parts(folder):
        # The writer may have dropped the part meanwhile.
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as part:
            start = start if data else max(start, part_start)
            if start + len(data) >= part_start:
                part.seek(start + len(data) - part_start)
                data += part.read(max_bytes - len(data))
    end = start + len(data)
    data = data[:3].lstrip(_CONTINUATION) + data[3:]
    start = end - len(data)
    cut = _UNFINISHED.search(data, max(0, len(data) - 50))
    if cut and (cut.start() or not data.startswith(b"\x1b")):
        data = data[: cut.start()]
    text = data.decode(errors="replace")
    return LogPiece(text if raw else plain(text), start, start + len(data), max(size, end))


def plain(output: str) -> str:
    """Terminal output as text. The CLI places words and lines by moving the cursor."""
    spaced = _NEXT_LINE.sub("\n", _NEXT_WORD.sub(" ", output))
    return re.sub(r"( *\n)+", "\n", _CONTROL.sub("", _SEQUENCE.sub("", spaced)))


def _parts(folder: Path) -> list[tuple[int, Path]]:
    return sorted((int(path.name), path) for path in folder.glob("[0-9]*"))
