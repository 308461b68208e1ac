"""The two places in which a session's CLI can run, behind one interface. Used in the keeper."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, cast

from claude_orchestrator.claude.locate import spawn_failed
from claude_orchestrator.errors import TmuxError
from claude_orchestrator.jobs import tree
from claude_orchestrator.jobs.spawn import marked
from claude_orchestrator.jobs.tree import is_alive
from claude_orchestrator.session.spec import SessionKeeper, SessionSpec
from claude_orchestrator.terminal.pty import spawn_on_pty
from claude_orchestrator.terminal.screen import Screen
from claude_orchestrator.terminal.tmux import Pane, Tmux, pane_command

if TYPE_CHECKING:
    from psutil import Process

OnOutput = Callable[[bytes], None]

_MOST_UNRENDERED_BYTES = 32_000
# Time for the CLI to write the end of its transcript, without which a resume loses a turn.
_EXIT_SECONDS = 1.5


class OnPty:
    def __init__(self, keeper: SessionKeeper, argv: list[str], on_output: OnOutput) -> None:
        spec = keeper.spec
        size = {"rows": spec.rows, "columns": spec.columns}
        try:
            self._child = spawn_on_pty(argv, spec.cwd, keeper.private.env, **size)
        except OSError as error:
            raise spawn_failed(error) from error
        self.pid = self._child.pid
        self._children = keeper.children
        self._on_output = on_output
        self._unrendered = bytearray()
        self._screen = Screen(**size)
        self._text = ""
        keeper.children.add(self._child, self._read)

    @property
    def exit_code(self) -> int | None:
        return self._child.exit_code

    def has_ended(self) -> bool:
        return self.exit_code is not None

    def write(self, data: bytes) -> None:
        self._children.send(self._child, data)

    def screen(self) -> str:
        if self._unrendered:
            self._screen.feed(bytes(self._unrendered))
            self._unrendered.clear()
            # What the CLI showed last says more than the blank page that it leaves behind.
            self._text = self._screen.text() or self._text
        return self._text

    def stop(self) -> None:
        if not self.has_ended():
            os.kill(self.pid, signal.SIGTERM)
            self._children.pump_until(self.has_ended, _EXIT_SECONDS)
        self._children.stop(self._child)

    def _read(self, data: bytes) -> None:
        self._on_output(data)
        self._unrendered += data
        if len(self._unrendered) > _MOST_UNRENDERED_BYTES:
            self.screen()


class InPane:
    def __init__(self, keeper: SessionKeeper, argv: list[str], on_output: OnOutput) -> None:
        import psutil

        spec, scratch = keeper.spec, Path(keeper.spec.scratch)
        self.exit_code: int | None = None
        self._keeper = keeper
        self._pane = pane_of(spec)
        self._text = ""
        os.mkfifo(scratch / "output", 0o600)
        keeper.children.watch(os.open(scratch / "output", os.O_RDWR), on_output)
        self._pane.keep_after_exit()
        self._pane.copy_output(scratch / "output")
        self._pane.start(pane_command(scratch, argv, spec.cwd, marked(keeper.private.env)))
        facts = self._pane.facts()
        if facts is None:
            raise TmuxError("The pane was closed while the CLI started. Start the session again.")
        self.pid = facts.pid
        self._process: Process | None = None
        with contextlib.suppress(psutil.Error):
            self._process = psutil.Process(self.pid)

    def has_ended(self) -> bool:
        if self._process and not is_alive(self._process):
            self._process = None
        if self._process is None and self.exit_code is None:
            self._keeper.children.pump_until(self._collect_exit_code, _EXIT_SECONDS)
            # With its pane closed, the CLI was hung up on.
            self.exit_code = -signal.SIGHUP if self.exit_code is None else self.exit_code
        return self._process is None

    def write(self, data: bytes) -> None:
        self._pane.write(data)

    def screen(self) -> str:
        with contextlib.suppress(TmuxError):
            read = self._pane.screen if self._process else self._pane.last_words
            self._text = read() or self._text
        return self._text

    def stop(self) -> None:
        import psutil

        with contextlib.suppress(psutil.Error):
            if self._process:
                self._process.terminate()
        self._keeper.children.pump_until(self.has_ended, _EXIT_SECONDS)
        tree.end_marked(self._keeper.folder.job_id)

    def _collect_exit_code(self) -> bool:
        facts = self._pane.facts()
        self.exit_code = facts.exit_code if facts else None
        return facts is None or self.exit_code is not None


def pane_of(spec: SessionSpec) -> Pane:
    socket, pane_id, server_pid = cast("tuple[str, str, int]", spec.pane)
    return Pane(Tmux(socket), pane_id, server_pid)
