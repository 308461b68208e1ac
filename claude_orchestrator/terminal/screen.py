"""What a terminal would show for a stream of bytes."""

from __future__ import annotations

import codecs
import contextlib
import re

# pyte misreads private sequences (keyboard protocols, queries) and device control strings.
_UNSUPPORTED = re.compile(
    r"\x1b\[[<>=][0-9;:]*[ -/]*[@-~]|\x1b\[\?[0-9;]*[ -/]*[@-gi-km-~]|\x1b\[[0-9;]*:[0-9;:]*m"
    r"|\x1b[P_][^\x1b]{0,200}\x1b\\"
)
_UNFINISHED = re.compile(r"\x1b(\[[0-?]{0,200}[ -/]{0,2}|[P_][^\x1b]{0,200}\x1b?)?\Z")
_ALTERNATE_SCREEN = re.compile(r"\x1b\[\?1049[hl]")
_CLEAR = "\x1b[2J\x1b[H"
_SEQUENCES = re.compile(r"(?=\x1b)")


class Screen:
    """Takes output in any chunking, and never raises on what it holds."""

    def __init__(self, rows: int = 40, columns: int = 120) -> None:
        import pyte

        self._screen = pyte.Screen(columns, rows)
        self._stream = pyte.Stream(self._screen)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""

    def feed(self, data: bytes) -> None:
        text = self._held + self._decoder.decode(data)
        unfinished = _UNFINISHED.search(text, max(0, len(text) - 210))
        cut = unfinished.start() if unfinished else len(text)
        text, self._held = text[:cut], text[cut:]
        # pyte has one screen only, so a switch to the other one is shown as a blank page.
        text = _ALTERNATE_SCREEN.sub(_CLEAR, _UNSUPPORTED.sub("", text))
        for piece in _SEQUENCES.split(text):
            # pyte raises on odd parameters, drops the rest of the piece, and resets its parser.
            with contextlib.suppress(Exception):
                self._stream.feed(piece)

    def text(self) -> str:
        """The visible lines, without trailing blanks."""
        columns, buffer = range(self._screen.columns), self._screen.buffer
        lines = ("".join(buffer[y][x].data for x in columns) for y in range(self._screen.lines))
        return "\n".join(line.rstrip() for line in lines).rstrip("\n")
