"""Sending, compacting and restarting, each step confirmed and logged."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Literal, TypedDict

from claude_orchestrator.claude.screen.status import SETTLED_SECONDS, SURELY_SETTLED_SECONDS
from claude_orchestrator.claude.start.flags import lasting_command
from claude_orchestrator.claude.stream import transcript
from claude_orchestrator.errors import (
    CliUnavailable,
    DeadlineExceeded,
    OrchestratorError,
    SessionError,
    TmuxError,
)
from claude_orchestrator.jobs.deadline import Deadline, poll
from claude_orchestrator.jobs.tree import is_alive
from claude_orchestrator.terminal.processes import shell_is_listening
from claude_orchestrator.text import one_line, printable
from claude_orchestrator.tmux.resident import Resident
from claude_orchestrator.tmux.starting import await_answer, start_cli

Outcome = Literal["done", "scheduled", "unneeded"]

_CONFIRM_SECONDS, _EXIT_SECONDS, _START_SECONDS = 30, 15, 60
_MAX_LOG_BYTES = 1_000_000


class Plan(TypedDict):
    """What to do, and the message to send afterwards."""

    action: Literal["send", "compact", "restart"]
    instructions: str
    message: str
    timeout: float | None


class Steps:
    """Carries out one plan. If `detached`, no caller waits, so there is time for a person."""

    def __init__(
        self, resident: Resident, plan: Plan, log: Path, *, detached: bool = False
    ) -> None:
        self._detached = detached
        self._resident = resident
        self._plan = plan
        self._log = log
        self._deadline = Deadline(plan["timeout"])

    def carry_out(self) -> Outcome:
        action, outcome = self._plan["action"], True
        try:
            self._note(f"waiting for the turn to end in pane {self._resident.pane.id}")
            self._await_idle()
            if action == "restart":
                # Text that comes too early is queued, but a restart would cut a turn short.
                self._await_idle(SURELY_SETTLED_SECONDS)
                self._restart()
            elif action == "compact":
                outcome = self._compact()
            if self._plan["message"]:
                self._send(self._plan["message"])
        except OrchestratorError as error:
            self._note(f"failed: {error}")
            raise
        self._note("finished")
        return "done" if outcome else "unneeded"

    def _await_idle(self, seconds: float = SETTLED_SECONDS) -> None:
        console = self._resident.console
        self._wait(lambda: console.lasted("idle") >= 0, "The turn had not ended")
        self._wait(
            lambda: console.lasted("idle") >= seconds, f"The CLI had not idled for {seconds:g} s"
        )

    def _wait(self, until: Callable[[], object], otherwise: str) -> None:
        console, timeout = self._resident.console, self._plan["timeout"]
        if not console.wait(until, self._deadline.left):
            raise DeadlineExceeded(
                f"{otherwise} after {timeout:g} s, so nothing more was done. Raise `timeout`. "
                f"{console.shown()}"
            )

    def _send(self, message: str) -> None:
        self._await_idle()
        console, record = self._resident.console, self._resident.transcript()
        entries: list[transcript.Entry] = []

        def is_settled() -> object:
            entries.extend(record.news())
            return any(map(transcript.is_prompt, entries)) or transcript.hook_refusal(entries)

        console.make_room()
        console.enter(message)
        if not console.wait(is_settled, _CONFIRM_SECONDS):
            raise SessionError(
                f"The CLI did not confirm the prompt within {_CONFIRM_SECONDS} s. It is not typed "
                f"again; look at the pane. {console.shown()}",
                code="PROMPT_NOT_ACCEPTED",
            )
        if refusal := transcript.hook_refusal(entries):
            console.take_back_blocked(message)
            raise refusal
        self._note(f"the CLI took the prompt {one_line(message)!r}")

    def _compact(self) -> bool:
        console, record = self._resident.console, self._resident.transcript()
        entries: list[transcript.Entry] = []

        def said() -> str:
            entries.extend(record.news())
            return " ".join(filter(None, map(transcript.command_output, entries)))

        def quiet() -> bool:
            return min(console.lasted("idle"), time.monotonic() - typed_at) > _CONFIRM_SECONDS

        console.make_room()
        console.enter(f"/compact {self._plan['instructions']}")
        typed_at = time.monotonic()
        self._note("typed /compact")
        self._wait(lambda: said() or quiet(), "The compaction had not ended")
        if any(map(transcript.is_compaction, entries)):
            self._note("the conversation is compacted")
            return True
        if transcript.had_too_little(said()):
            self._note("there was too little to compact")
            return False
        raise SessionError(
            f"The CLI did not compact. {printable(said()) or console.shown()} Try again.",
            code="COMPACT_FAILED",
        )

    def _restart(self) -> None:
        old, pane = self._resident, self._resident.pane
        argv, cwd, session_id = restart_command(old), old.status.cwd, old.status.session_id
        by_hand = f"cd {shlex.quote(cwd)} && {shlex.join(argv)}"
        self._note(f"to resume by hand: {by_hand}")
        draft = old.console.box()
        if draft:
            self._note(f"the input box held: {draft}")
        try:
            with pane.staying():
                self._resident = self._start_again(argv, cwd, in_shell=self._end_cli())
        except OrchestratorError as error:
            if error.code == "STARTUP_DIALOG":
                # The new CLI runs, so resuming by hand would open the conversation twice.
                raise
            raise TmuxError(
                f"The restart failed, and pane {pane.id} is left as it is. {error}\n"
                f"To resume by hand: {printable(by_hand)}",
                code="RESTART_FAILED",
            ) from error
        if (resumed := self._resident.status.session_id) != session_id:
            raise TmuxError(
                f"The CLI came back in conversation {resumed}, not {session_id}. To resume by "
                f"hand: {printable(by_hand)}",
                code="RESTART_FAILED",
            )
        self._note(f"process {self._resident.process.pid} is ready in conversation {session_id}")

    def _start_again(self, argv: list[str], cwd: str, *, in_shell: bool) -> Resident:
        pane, env = self._resident.pane, self._resident.env
        try:
            return start_cli(
                pane, argv, cwd, env, in_shell=in_shell, trust=False, timeout=_START_SECONDS
            )
        except OrchestratorError as error:
            if "screen" not in error.details:
                raise
            dialog = error.details
        # It is never answered for the person: Claude itself may have written what it asks about.
        advice = (
            f"The CLI has restarted in pane {pane.id}, and asks a question that is for a person. "
            "Attach to tmux and answer it there; the conversation then goes on."
        )
        if dialog.get("dialog") == "mcp_server":
            advice += " A server that is added with plain `claude mcp add` is not asked about."
        shown = f"It shows:\n{printable(dialog['screen'])}"
        if self._detached:
            self._note(f"waiting for an answer. {advice} {shown}")
            if resident := await_answer(pane, self._deadline.left):
                return resident
        unsent = " The wake-up message was not sent." if self._plan["message"] else ""
        raise SessionError(f"{advice}{unsent} {shown}", code="STARTUP_DIALOG", **dialog)

    def _end_cli(self) -> bool:
        """Returns whether a shell has the pane now.

        A signal, unlike /exit, opens no dialog and deletes no worktree.
        """
        import psutil

        pane, process = self._resident.pane, self._resident.process
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
        if not poll(lambda: not is_alive(process), _EXIT_SECONDS):
            raise TmuxError(f"The CLI had not exited after {_EXIT_SECONDS} s.")
        self._note(f"process {process.pid} has exited")

        def is_free() -> bool:
            facts = pane.facts()
            return facts is None or facts.dead or shell_is_listening(facts.pid)

        if not poll(is_free, _EXIT_SECONDS):
            raise TmuxError("Another program has taken over the pane.")
        facts = pane.facts()
        return bool(facts and not facts.dead)

    def _note(self, text: str) -> None:
        # A full disk must not leave a restart half done.
        with contextlib.suppress(OSError):
            if self._log.exists() and self._log.stat().st_size > _MAX_LOG_BYTES:
                self._log.replace(self._log.with_suffix(".old"))
            with open(self._log, "a", encoding="utf-8") as log:
                when = datetime.now().astimezone().isoformat(timespec="seconds")
                log.write(f"{when} {self._plan['action']}: {printable(text)}\n")


def restart_command(resident: Resident) -> list[str]:
    """The CLI's own command line, for its present conversation. Raises if that could not run."""
    import psutil

    status = resident.status
    try:
        argv = lasting_command(resident.process.cmdline())
    except (psutil.Error, IndexError):
        raise TmuxError("The CLI's command line cannot be read. Restart it by hand.") from None
    program = os.path.join(status.cwd, argv[0]) if "/" in argv[0] else argv[0]
    if not (shutil.which(program, path=resident.env.get("PATH")) and os.path.isdir(status.cwd)):
        raise CliUnavailable(
            f"The CLI was started as {argv[0]!r} in {status.cwd}, and one of the two is gone, so "
            "it was left running. Restart it by hand."
        )
    # A conversation that has had no prompt cannot be resumed, but its id is still free.
    flag = "--resume" if resident.transcript().exists else "--session-id"
    return [*argv, f"{flag}={status.session_id}"]
