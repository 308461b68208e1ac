"""The CLI in a pane: starting it, and telling it from the pane's other processes."""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from claude_orchestrator.claude.screen.dialogs import ENTER, input_box, shown
from claude_orchestrator.claude.screen.status import Status, read_status
from claude_orchestrator.claude.start.settings import config_folder
from claude_orchestrator.claude.stream.transcript import Entry, Transcript, written_at
from claude_orchestrator.errors import CliFailed, TmuxError
from claude_orchestrator.interactive.machine.machine import Machine
from claude_orchestrator.interactive.machine.messages import Accepted, Action, AwaitReady, Finish
from claude_orchestrator.interactive.runner import Runner
from claude_orchestrator.interactive.tmux.server import Pane, pane_command
from claude_orchestrator.jobs.deadline import poll
from claude_orchestrator.jobs.scratch import delete_scratch, new_scratch
from claude_orchestrator.jobs.state import Order
from claude_orchestrator.jobs.tree import is_alive

if TYPE_CHECKING:
    from psutil import Process

_STEP_SECONDS = 0.03
# A process's start is known only roughly, being reckoned from the machine's.
_CLOCK_SLACK_SECONDS = 5
_SHELLS = ("sh", "bash", "zsh", "fish", "dash", "ksh", "mksh", "ash", "tcsh", "csh")
# To the end of the line, then delete it: nothing half-typed may be joined to our command.
_CLEAR_LINE = b"\x05\x15"
_PERSON_POLL_SECONDS = 0.3


class PaneRunner(Runner):
    """Carries out one order at a time, on a CLI that has none of our hooks."""

    def __init__(self, pane: Pane, env: Mapping[str, str], *, is_ready: bool) -> None:
        machine = Machine(time.monotonic(), has_hooks=False, has_person=True, is_ready=is_ready)
        super().__init__(machine, config_folder(env))
        self.pane = pane
        self._outcomes: list[Finish] = []
        self._on_accepted: Callable[[], None] = lambda: None

    def carry_out(self, order: Order, on_accepted: Callable[[], None] = lambda: None) -> object:
        """Return the order's value, or raise its error."""

        def is_over() -> object:
            self._check_running()
            self.step()
            return self._outcomes

        self._on_accepted = on_accepted
        self.tell(order)
        poll(is_over, None, step=_STEP_SECONDS)
        outcome = self._outcomes.pop()
        if outcome.error:
            raise outcome.error
        return outcome.value

    def _check_running(self) -> None:
        """Raise if the CLI has ended."""
        raise NotImplementedError

    def _perform(self, action: Action) -> None:
        if isinstance(action, Finish):
            self._outcomes.append(action)
        elif isinstance(action, Accepted):
            self._on_accepted()
        else:
            super()._perform(action)

    def _screen(self) -> str:
        return self.pane.screen()

    def _write(self, data: bytes) -> None:
        self.pane.write(data)


class PaneCli(PaneRunner):
    """A CLI that is ready. It is known by its own status file, never by its name."""

    def __init__(self, pane: Pane, process: Process, status: Status) -> None:
        self._known = status
        self.process = process
        self.env = process.environ()
        super().__init__(pane, self.env, is_ready=True)

    def current_status(self) -> Status:
        # There is none for a moment, while the CLI rewrites the file.
        self._known = self._read_status() or self._known
        return self._known

    def has_transcript(self) -> bool:
        return Transcript(self._config, self.current_status().session_id).exists

    def own_entries(self) -> Iterator[Entry]:
        """What this process has added to its conversation's transcript."""
        status, is_own = self.current_status(), False
        for entry in Transcript(self._config, status.session_id, from_start=True).news():
            # Some entries have no time, and belong with the one before them.
            if (made := written_at(entry)) is not None:
                is_own = made >= status.started_at
            if is_own:
                yield entry

    def is_our_ancestor(self) -> bool:
        return self.process in ancestors()

    def _check_running(self) -> None:
        if not is_alive(self.process):
            raise CliFailed(f"The CLI in pane {self.pane.id} has ended. Launch it again.")

    def _read_status(self) -> Status | None:
        return status_of(self.process)


def find_cli_in(pane: Pane, pane_pid: int) -> PaneCli | None:
    """The CLI that gets the pane's keys: not a suspended one, nor one that another has started."""
    import psutil

    with contextlib.suppress(psutil.Error, OSError):
        top, foreground = psutil.Process(pane_pid), _foreground_group(pane_pid)
        level = [top]
        while level:
            for process in level:
                if (status := status_of(process)) and os.getpgid(process.pid) == foreground:
                    return PaneCli(pane, process, status)
            level = [child for process in level for child in _children(process)]
    return None


def _require_cli_in(pane: Pane) -> PaneCli:
    facts = pane.facts()
    cli = find_cli_in(pane, facts.pid) if facts and not facts.dead else None
    if cli is None:
        raise not_claude(f"Pane {pane.id}")
    return cli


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


def _foreground_group(pid: int) -> int | None:
    """The process group that gets what is typed into this process's terminal."""
    try:
        if sys.platform == "linux":
            return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[5])
        return int(
            subprocess.run(["ps", "-o", "tpgid=", "-p", str(pid)], capture_output=True).stdout
        )
    except (OSError, ValueError, IndexError):
        return None


def shell_is_listening(pid: int) -> bool:
    """Whether an interactive shell, and no script or program, reads this process's terminal."""
    import psutil

    try:
        program, *arguments = psutil.Process(_foreground_group(pid) or -1).cmdline()
    except (psutil.Error, ValueError):
        return False
    only_flags = all(word.startswith("-") for word in arguments)
    return os.path.basename(program).removeprefix("-") in _SHELLS and only_flags


def _children(process: Process) -> Iterable[Process]:
    import psutil

    try:
        return process.children()
    except psutil.Error:
        return ()


def start_cli(
    pane: Pane,
    argv: Sequence[str],
    cwd: str,
    env: Mapping[str, str],
    *,
    in_shell: bool,
    trust: bool,
    timeout: float | None,
) -> PaneCli:
    """Return once the CLI is ready. The pane must have been told to stay after an exit."""
    with new_scratch() as scratch:
        command = pane_command(scratch, argv, cwd, env)
        if in_shell:
            pane.write(_CLEAR_LINE + f" {shlex.join(command)}".encode() + ENTER)
        else:
            pane.start(command)
        _Launch(pane, env, scratch, in_shell).carry_out(AwaitReady(trust=trust, timeout=timeout))
    delete_scratch(scratch)
    return _require_cli_in(pane)


def await_answer(pane: Pane, timeout: float | None) -> PaneCli | None:
    """The CLI, once a person has seen it through its start-up dialogs; None after `timeout`."""

    def is_ready() -> bool:
        facts = pane.facts()
        if facts is None or facts.dead or shell_is_listening(facts.pid):
            raise CliFailed("The CLI was ended at its start-up dialog.")
        cli = find_cli_in(pane, facts.pid)
        return cli is not None and input_box(pane.screen()) is not None

    return _require_cli_in(pane) if poll(is_ready, timeout, step=_PERSON_POLL_SECONDS) else None


class _Launch(PaneRunner):
    """A CLI that is starting, whose process is not known yet."""

    def __init__(self, pane: Pane, env: Mapping[str, str], scratch: Path, in_shell: bool) -> None:
        super().__init__(pane, env, is_ready=False)
        self._scratch = scratch
        self._in_shell = in_shell
        self._pane_pid = 0
        self._has_begun = False

    def _check_running(self) -> None:
        facts = self.pane.facts()
        if facts is None:
            raise TmuxError(f"Pane {self.pane.id} was closed. Launch the CLI again.")
        self._pane_pid = facts.pid
        self._has_begun = not any(self._scratch.iterdir())
        if facts.dead or (self._in_shell and self._has_begun and shell_is_listening(facts.pid)):
            raise CliFailed(f"The CLI ended before it was ready. {shown(self.pane.final_screen())}")

    def _screen(self) -> str:
        # Until the launcher has taken its file, the screen is that of what ran before.
        return super()._screen() if self._has_begun else ""

    def _read_status(self) -> Status | None:
        cli = find_cli_in(self.pane, self._pane_pid)
        return cli.current_status() if cli else None
