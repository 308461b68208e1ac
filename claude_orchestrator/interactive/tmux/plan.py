"""Sending, compacting and restarting, each step confirmed and logged, here or in a helper."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from claude_orchestrator.claude.options.flags import lasting_command
from claude_orchestrator.claude.screen import dialogs
from claude_orchestrator.claude.screen.status import Status
from claude_orchestrator.errors import (
    CliUnavailable,
    DeadlineExceeded,
    OrchestratorError,
    SessionError,
    TmuxError,
)
from claude_orchestrator.interactive.machine.messages import Ask, AwaitRest, Compact, IdleOrder
from claude_orchestrator.interactive.tmux.choices import with_choices
from claude_orchestrator.interactive.tmux.pane_cli import (
    PaneCli,
    await_answer,
    shell_is_listening,
    start_cli,
)
from claude_orchestrator.interactive.tmux.server import Pane
from claude_orchestrator.jobs.deadline import Deadline, poll
from claude_orchestrator.jobs.store import storing
from claude_orchestrator.jobs.tree import is_alive
from claude_orchestrator.records import Record
from claude_orchestrator.text import one_line, printable

Outcome = Literal["done", "scheduled", "unneeded"]

_EXIT_SECONDS, _START_SECONDS = 15, 60
_MAX_LOG_BYTES = 1_000_000
_BOOT = (
    "import json, sys; orders = json.load(sys.stdin); sys.path += orders['path']; "
    "from claude_orchestrator.interactive.tmux.plan import run_helper; run_helper(orders)"
)


class Plan(Record):
    """What to do, and the message to send afterwards."""

    action: Literal["send", "compact", "restart"]
    message: str
    timeout: float | None
    instructions: str = ""


class PlanRunner:
    """Carries out one plan. If `detached`, no caller waits, so there is time for a person."""

    def __init__(self, cli: PaneCli, plan: Plan, log: Path, *, detached: bool = False) -> None:
        self._detached = detached
        self._cli = cli
        self._plan = plan
        self._log = log
        self._deadline = Deadline(plan.timeout)
        self._refuses_dialog = not detached

    def carry_out(self) -> Outcome:
        plan = self._plan
        outcome: Outcome = "done"
        try:
            self._note(f"waiting for the turn to end in pane {self._cli.pane.id}")
            if plan.action == "restart":
                self._when_idle(AwaitRest)
                self._restart()
            elif plan.action == "compact":
                if self._when_idle(Compact, instructions=plan.instructions):
                    self._note("the conversation is compacted")
                else:
                    self._note("there was too little to compact")
                    outcome = "unneeded"
            if plan.message:
                self._when_idle(Ask, prompt=plan.message)
                self._note(f"the CLI took the prompt {one_line(plan.message)!r}")
        except OrchestratorError as error:
            self._note(f"failed: {error}")
            raise
        self._note("finished")
        return outcome

    def _when_idle(self, kind: type[IdleOrder], **fields: Any) -> object:
        """Only a caller's first step fails at an open dialog. Later ones wait for a person."""
        fields |= {"timeout": self._plan.timeout, "began": self._deadline.began}
        order = kind(refuses_dialog=self._refuses_dialog, **fields)
        self._refuses_dialog = False
        try:
            return self._cli.carry_out(order, lambda: self._note("typed /compact"))
        except DeadlineExceeded as late:
            is_wake_up = kind is Ask and self._plan.action != "send"
            done = f"The {self._plan.action} is done, but its message was not sent. "
            shown = dialogs.shown(self._cli.pane.screen())
            raise DeadlineExceeded(f"{done if is_wake_up else ''}{late} {shown}") from None

    def _restart(self) -> None:
        old, pane = self._cli, self._cli.pane
        status = old.current_status()
        began_as, cwd, session_id = start_command(old), status.cwd, status.session_id
        screen = pane.screen()
        argv = _resuming(old, with_choices(began_as, screen, ()))
        by_hand = self._note_command(argv, cwd)
        if draft := dialogs.draft(screen):
            self._note(f"the input box held: {draft}")
        try:
            with pane.staying():
                in_shell = self._end_cli()
                # Only now is the transcript whole.
                chosen = _resuming(old, with_choices(began_as, screen, old.own_entries()))
                if chosen != argv:
                    by_hand = self._note_command(chosen, cwd)
                self._cli = self._start_again(chosen, cwd, in_shell=in_shell)
        except OrchestratorError as error:
            if error.code == "STARTUP_DIALOG":
                # The new CLI runs, so resuming by hand would open the conversation twice.
                raise
            raise TmuxError(
                f"The restart failed, and pane {pane.id} is left as it is. {error}\n"
                f"To resume by hand: {printable(by_hand)}",
                code="RESTART_FAILED",
            ) from error
        if (resumed := self._cli.current_status().session_id) != session_id:
            raise TmuxError(
                f"The CLI came back in conversation {resumed}, not {session_id}. To resume by "
                f"hand: {printable(by_hand)}",
                code="RESTART_FAILED",
            )
        self._note(f"process {self._cli.process.pid} is ready in conversation {session_id}")

    def _note_command(self, argv: list[str], cwd: str) -> str:
        by_hand = f"cd {shlex.quote(cwd)} && {shlex.join(argv)}"
        self._note(f"to resume by hand: {by_hand}")
        return by_hand

    def _start_again(self, argv: list[str], cwd: str, *, in_shell: bool) -> PaneCli:
        pane, env = self._cli.pane, self._cli.env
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
            if cli := await_answer(pane, self._deadline.left):
                return cli
        unsent = " The wake-up message was not sent." if self._plan.message else ""
        raise SessionError(f"{advice}{unsent} {shown}", code="STARTUP_DIALOG", **dialog)

    def _end_cli(self) -> bool:
        """Returns whether a shell has the pane now.

        A signal, unlike /exit, opens no dialog and deletes no worktree.
        """
        import psutil

        pane, process = self._cli.pane, self._cli.process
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
                log.write(f"{when} {self._plan.action}: {printable(text)}\n")


def start_command(cli: PaneCli) -> list[str]:
    """The CLI's own command line, with no conversation. Raises if that could not run again."""
    import psutil

    status = cli.current_status()
    try:
        argv = lasting_command(cli.process.cmdline())
    except (psutil.Error, IndexError):
        raise TmuxError("The CLI's command line cannot be read. Restart it by hand.") from None
    program = os.path.join(status.cwd, argv[0]) if "/" in argv[0] else argv[0]
    if not (shutil.which(program, path=cli.env.get("PATH")) and os.path.isdir(status.cwd)):
        raise CliUnavailable(
            f"The CLI was started as {argv[0]!r} in {status.cwd}, and one of the two is gone, so "
            "it was left running. Restart it by hand."
        )
    return argv


def _resuming(cli: PaneCli, argv: list[str]) -> list[str]:
    # A conversation that has had no prompt cannot be resumed, but its id is still free.
    flag = "--resume" if cli.has_transcript() else "--session-id"
    return [*argv, f"{flag}={cli.current_status().session_id}"]


def hand_over(cli: PaneCli, plan: Plan, log: Path, lock: int) -> None:
    """Returns once the helper has found the CLI. It holds the pane's lock until it is done."""
    # Not the script's folder, which Claude may write to.
    path = [str(Path(__file__).parents[3]), *filter(os.path.isabs, sys.path[1:])]
    orders = {
        "path": path,
        "pane": cli.pane.address,
        "pid": cli.process.pid,
        "status": cli.current_status(),
        "plan": vars(plan),
        "log": str(log),
    }
    with storing(log), open(log, "ab") as output:
        done = subprocess.run(
            [sys.executable, "-I", "-c", _BOOT],
            input=json.dumps(orders).encode(),
            stdout=output,
            stderr=output,
            cwd="/",
            pass_fds=[lock],
            start_new_session=True,
        )
    if done.returncode:
        raise TmuxError(f"The helper process could not start, so nothing was done. See {log}.")


def run_helper(orders: dict[str, Any]) -> None:
    import psutil

    cli = PaneCli(Pane.at(orders["pane"]), psutil.Process(orders["pid"]), Status(*orders["status"]))
    # As an orphan, it is not among the descendants that the CLI ends when it exits.
    if os.fork():
        os._exit(0)
    # It has logged any failure, and there is nobody else to tell.
    with contextlib.suppress(OrchestratorError):
        PlanRunner(cli, Plan(**orders["plan"]), Path(orders["log"]), detached=True).carry_out()
