"""The two places in which a session's CLI can run, behind one interface. Used in the keeper."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from claude_orchestrator.claude.screen.terminal import PtyChild, Screen
from claude_orchestrator.errors import TmuxError
from claude_orchestrator.interactive.spec import SessionKeeper
from claude_orchestrator.interactive.tmux.server import Pane, pane_command
from claude_orchestrator.jobs import tree
from claude_orchestrator.jobs.programs import ProgramStopped
from claude_orchestrator.jobs.spawn import marked
from claude_orchestrator.jobs.tree import is_alive

if TYPE_CHECKING:
    from psutil import Process

OnOutput = Callable[[bytes], None]

_MOST_UNRENDERED_BYTES = 32_000
# Time for the CLI to write the end of its transcript, without which a resume loses a turn.
_EXIT_SECONDS = 1.5
# For a busy tmux server to learn how the CLI ended.
_REAP_SECONDS = 10


class OnPty:
    def __init__(self, keeper: SessionKeeper, argv: list[str], on_output: OnOutput) -> None:
        spec = keeper.spec
        size = {"rows": spec.rows, "columns": spec.columns}
        self._child = PtyChild(argv, spec.cwd, keeper.private.env, **size)
        self.pid = self._child.pid
        self._children = keeper.children
        self._on_output = on_output
        self._unrendered = bytearray()
        self._screen = Screen(**size)
        self._text = ""
        keeper.children.add(self._child, self._read)

    def exit_code(self) -> int | None:
        """None while the CLI runs."""
        return self._child.exit_code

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
        if self.exit_code() is None:
            os.kill(self.pid, signal.SIGTERM)
            self._children.pump_until(lambda: self.exit_code() is not None, _EXIT_SECONDS)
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
        self._exit_code: int | None = None
        self._keeper = keeper
        self._pane = Pane.at(spec.pane)
        self._text = ""
        # If a CLI has been started here before, tmux still copies the pane's output.
        if not (scratch / "output").exists():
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

    def exit_code(self) -> int | None:
        if self._exit_code is None and self._has_ended():
            self._keeper.children.pump_until(self._collect_exit_code, _REAP_SECONDS)
            # With its pane closed, the CLI was hung up on.
            self._exit_code = -signal.SIGHUP if self._exit_code is None else self._exit_code
        return self._exit_code

    def write(self, data: bytes) -> None:
        self._pane.write(data)

    def screen(self) -> str:
        """The last that was seen, if tmux is gone or stuck."""
        with contextlib.suppress(TmuxError, ProgramStopped):
            read = self._pane.final_screen if self._has_ended() else self._pane.screen
            self._text = read() or self._text
        return self._text

    def stop(self) -> None:
        import psutil

        with contextlib.suppress(psutil.Error):
            if self._process:
                self._process.terminate()
        self._keeper.children.pump_until(self._has_ended, _EXIT_SECONDS)
        tree.end_marked(self._keeper.folder.job_id)

    def _has_ended(self) -> bool:
        return not (self._process and is_alive(self._process))

    def _collect_exit_code(self) -> bool:
        facts = self._pane.facts()
        self._exit_code = facts.exit_code if facts else None
        if facts and self._exit_code is None:
            self._pane.tmux.reap()
        return facts is None or self._exit_code is not None
