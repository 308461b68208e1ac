"""The CLI on pexpect's pseudo-terminal, and what that terminal shows."""

from __future__ import annotations

import codecs
import contextlib
import errno
import os
import re

from claude_orchestrator.claude.locate import spawn_failed
from claude_orchestrator.jobs.spawn import Child, marked, prepare_child

# pyte misreads private sequences (keyboard protocols, queries) and device control strings.
_UNSUPPORTED = re.compile(
    r"\x1b\[[<>=][0-9;:]*[ -/]*[@-~]|\x1b\[\?[0-9;]*[ -/]*[@-gi-km-~]|\x1b\[[0-9;]*:[0-9;:]*m"
    r"|\x1b[P_][^\x1b]{0,200}\x1b\\"
)
_UNFINISHED = re.compile(r"\x1b(\[[0-?]{0,200}[ -/]{0,2}|[P_][^\x1b]{0,200}\x1b?)?\Z")
_ALTERNATE_SCREEN = re.compile(r"\x1b\[\?1049[hl]")
_CLEAR = "\x1b[2J\x1b[H"
# pyte drops the rest of what it is fed after a sequence with odd parameters, and after a character
# of no width, such as the selector in an emoji. So only plain text is fed in runs.
_PIECE = re.compile(r"\x1b\[[0-?]*+[ -/]*+[@-~]|[ -~─]+|.", re.DOTALL)


class PtyChild(Child):
    """pexpect starts and reaps it. All its output comes as stdout.

    The keeper's loop moves the bytes, since pexpect's own reads and writes can block: a read waits
    for the exit of a program that has closed its terminal, and a write for one that has hung.
    """

    def __init__(
        self, argv: list[str], cwd: str, env: dict[str, str], *, rows: int, columns: int
    ) -> None:
        import pexpect

        try:
            self._process: pexpect.spawn[bytes] = pexpect.spawn(
                argv[0],
                argv[1:],
                cwd=cwd,
                env=marked({"TERM": "xterm-256color", **env}),
                dimensions=(rows, columns),
                preexec_fn=prepare_child,
            )
        except pexpect.ExceptionPexpect:
            missing = OSError(errno.ENOENT, os.strerror(errno.ENOENT), argv[0])
            raise spawn_failed(missing) from None
        except OSError as error:
            raise spawn_failed(error) from error
        pid, terminal = self._process.pid, self._process.fileno()
        assert pid is not None
        super().__init__(pid, os.dup(terminal), os.dup(terminal), None)

    def reap(self) -> int | None:
        process = self._process
        if process.isalive():
            return None
        return -process.signalstatus if process.signalstatus else process.exitstatus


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
        for piece in _PIECE.findall(text):
            # pyte raises on odd parameters, and resets its parser.
            with contextlib.suppress(Exception):
                self._stream.feed(piece)

    def text(self) -> str:
        """The visible lines, without trailing blanks."""
        columns, buffer = range(self._screen.columns), self._screen.buffer
        lines = ("".join(buffer[y][x].data for x in columns) for y in range(self._screen.lines))
        return "\n".join(line.rstrip() for line in lines).rstrip("\n")
