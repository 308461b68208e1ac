"""Starting the CLI in a pane, whether the pane is empty or runs a shell."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping, Sequence

from claude_orchestrator.claude.screen.console import Console
from claude_orchestrator.claude.screen.dialogs import ENTER
from claude_orchestrator.claude.screen.status import Status
from claude_orchestrator.errors import CliFailed, TmuxError
from claude_orchestrator.jobs.deadline import poll
from claude_orchestrator.jobs.scratch import delete_scratch, new_scratch
from claude_orchestrator.terminal.processes import shell_is_listening
from claude_orchestrator.terminal.tmux import Pane, pane_command
from claude_orchestrator.text import printable
from claude_orchestrator.tmux.resident import (
    STEP_SECONDS,
    Resident,
    find_resident,
    require_resident,
)

# To the end of the line, then delete it: nothing half-typed may be joined to our command.
_CLEAR_LINE = b"\x05\x15"
_PERSON_POLL_SECONDS = 0.3


def start_cli(
    pane: Pane,
    argv: Sequence[str],
    cwd: str,
    env: Mapping[str, str],
    *,
    in_shell: bool,
    trust: bool,
    timeout: float | None,
) -> Resident:
    """Return once the CLI is ready. The pane must have been told to stay after an exit."""

    def status() -> Status | None:
        facts = pane.facts()
        resident = facts and find_resident(pane, facts.pid)
        return resident.console.status() if resident else None

    def wait(until: Callable[[], object], seconds: float | None) -> bool:
        def check() -> object:
            facts = pane.facts()
            if facts is None:
                raise TmuxError(f"Pane {pane.id} was closed. Launch the CLI again.")
            # Until the launcher has taken its file, the screen is that of what ran before.
            began = not any(scratch.iterdir())
            if facts.dead or (in_shell and began and shell_is_listening(facts.pid)):
                shown = printable(re.sub(r"\n+", "\n", pane.last_words()))
                raise CliFailed(f"The CLI ended before it was ready. The screen shows:\n{shown}")
            return began and until()

        return poll(check, seconds, step=STEP_SECONDS)

    console = Console(pane, status, wait)
    with new_scratch() as scratch:
        command = pane_command(scratch, argv, cwd, env)
        if in_shell:
            pane.write(_CLEAR_LINE + f" {shlex.join(command)}".encode() + ENTER)
        else:
            pane.start(command)
        console.await_ready(trust=trust, timeout=timeout)
    delete_scratch(scratch)
    return require_resident(pane)


def await_answer(pane: Pane, timeout: float | None) -> Resident | None:
    """The CLI, once a person has seen it through its start-up dialogs; None after `timeout`."""

    def is_ready() -> bool:
        facts = pane.facts()
        if facts is None or facts.dead or shell_is_listening(facts.pid):
            raise CliFailed("The CLI was ended at its start-up dialog.")
        resident = find_resident(pane, facts.pid)
        return resident is not None and resident.console.box() is not None

    return require_resident(pane) if poll(is_ready, timeout, step=_PERSON_POLL_SECONDS) else None
