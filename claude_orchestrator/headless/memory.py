"""Claude's memory of a conversation, and taking it back to an earlier point.

The CLI only appends to a transcript, and has written a turn by the time that it gives its verdict.
So to cut the file restores that moment exactly, for any later `resume` too. The CLI's own ways to
go back are forgotten unless another prompt follows.
"""

from __future__ import annotations

import contextlib
import shutil
from pathlib import Path
from typing import NamedTuple

from claude_orchestrator.claude.stream.transcript import Transcript
from claude_orchestrator.errors import SessionNotFound

_END_BYTES = 256


class Point(NamedTuple):
    """A transcript's size, and its last bytes, by which a rewritten file is told."""

    size: int = 0
    end: bytes = b""


class Memory:
    def __init__(self, config: Path, session_id: str) -> None:
        self.session_id = session_id
        self._config = config
        self._transcript = Transcript(config, session_id)

    def can_resume(self) -> bool:
        entries = Transcript(self._config, self.session_id, from_start=True).news()
        return any(entry.get("type") == "user" for entry in entries)

    def free_its_id(self) -> None:
        """Delete the file of a CLI that was killed early, which it would not resume or reuse."""
        if path := self._transcript.path:
            path.unlink()

    def point(self) -> Point:
        with contextlib.suppress(OSError):
            if path := self._transcript.path:
                return _point_at(path, path.stat().st_size)
        return Point()

    def check(self, point: Point) -> None:
        path = self._transcript.path
        if point.size and not (path and _point_at(path, point.size) == point):
            raise SessionNotFound(
                f"The CLI's record of {self.session_id} in {self._config} has been rewritten or "
                "deleted, so Claude's memory cannot go back. Nothing was touched. To undo only the "
                "files, revert each later turn's `changes`."
            )

    def cut(self, point: Point, keep: Path) -> None:
        """No CLI may be using it. What is cut off is first written to `keep`."""
        if path := self._transcript.path:
            with open(path, "r+b") as file:
                file.seek(point.size)
                # The point may lie in a note that the CLI was adding after its verdict.
                if point.size and not point.end.endswith(b"\n"):
                    file.readline()
                size = file.tell()
                with open(keep, "wb") as kept:
                    shutil.copyfileobj(file, kept)
                file.truncate(size) if size else path.unlink()


def _point_at(path: Path, size: int) -> Point:
    with open(path, "rb") as file:
        start = file.seek(max(0, size - _END_BYTES))
        return Point(size, file.read(size - start))
