"""The CLI that runs in a pane."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from claude_orchestrator.claude.screen.console import Console
from claude_orchestrator.claude.screen.status import Status, read_status
from claude_orchestrator.claude.start.settings import config_folder
from claude_orchestrator.claude.stream.transcript import Transcript
from claude_orchestrator.errors import CliFailed, TmuxError
from claude_orchestrator.jobs.deadline import poll
from claude_orchestrator.jobs.tree import is_alive
from claude_orchestrator.terminal.processes import foreground_group
from claude_orchestrator.terminal.tmux import Pane

if TYPE_CHECKING:
    from psutil import Process

STEP_SECONDS = 0.03
# A process's start is known only roughly, being reckoned from the machine's.
_CLOCK_SLACK_SECONDS = 5


class Resident:
    """A CLI is known by its own status file, never by its name."""

    def __init__(self, pane: Pane, process: Process) -> None:
        self.pane = pane
        self.process = process
        self.env = process.environ()
        self.config = config_folder(self.env)
        self.console = Console(pane, lambda: status_of(process), self._wait)

    @property
    def status(self) -> Status:
        status = self.console.status()
        if status is None:
            raise CliFailed(f"The CLI in pane {self.pane.id} has ended. Launch it again.")
        return status

    def transcript(self) -> Transcript:
        return Transcript(self.config, self.status.session_id)

    def is_our_ancestor(self) -> bool:
        return self.process in ancestors()

    def _wait(self, until: Callable[[], object], timeout: float | None) -> bool:
        def check() -> object:
            if not is_alive(self.process):
                raise CliFailed(f"The CLI in pane {self.pane.id} has ended. Launch it again.")
            return until()

        return poll(check, timeout, step=STEP_SECONDS)


def find_resident(pane: Pane, pane_pid: int) -> Resident | None:
    """The CLI that gets the pane's keys: not a suspended one, nor one that another has started."""
    import psutil

    with contextlib.suppress(psutil.Error, OSError):
        top, foreground = psutil.Process(pane_pid), foreground_group(pane_pid)
        level = [top]
        while level:
            for process in level:
                if status_of(process) and os.getpgid(process.pid) == foreground:
                    return Resident(pane, process)
            level = [child for process in level for child in _children(process)]
    return None


def require_resident(pane: Pane) -> Resident:
    facts = pane.facts()
    resident = find_resident(pane, facts.pid) if facts and not facts.dead else None
    if resident is None:
        raise not_claude(f"Pane {pane.id}")
    return resident


def not_claude(place: str) -> TmuxError:
    return TmuxError(
        f"{place} does not run Claude Code, or it is still at a start-up dialog, so no key was "
        "sent. Start it with launch(), or name another pane.",
        code="PANE_NOT_CLAUDE",
    )


def status_of(process: Process) -> Status | None:
    import psutil

    try:
        born = process.create_time() - _CLOCK_SLACK_SECONDS
        return read_status(config_folder(process.environ()), process.pid, born=born)
    except (psutil.Error, OSError):
        return None


def ancestors() -> list[Process]:
    """This process's, nearest first."""
    import psutil

    return psutil.Process().parents()


def _children(process: Process) -> Iterable[Process]:
    import psutil

    try:
        return process.children()
    except psutil.Error:
        return ()
