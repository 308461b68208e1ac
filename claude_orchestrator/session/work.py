"""The things that a session does one at a time: answer a prompt, compact, or be interrupted."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path

from claude_orchestrator.claude.screen import keys
from claude_orchestrator.claude.stream.failures import api_failure
from claude_orchestrator.claude.stream.transcript import had_too_little, hook_refusal
from claude_orchestrator.errors import Cancelled, DeadlineExceeded, OrchestratorError, SessionError
from claude_orchestrator.jobs import programs
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.session.editor import enter_through_editor
from claude_orchestrator.session.hooks import Payload
from claude_orchestrator.session.ledger import Entry
from claude_orchestrator.session.monitor import Monitor
from claude_orchestrator.session.spec import SessionKeeper
from claude_orchestrator.session.turns import Delivery, Turn, stop_failure

_ACCEPT_SECONDS = 30
_ESCAPE_SECONDS, _MOST_ESCAPES = 3, 4
# How long a dialog may stand on a pty, where no person is, with no hook to announce it.
_UNANNOUNCED_DIALOG_SECONDS = 5
_COMPACTION_IDLE_SECONDS = 1.0
_LOOK_SECONDS = 1.0
# A snapshot is left to end if it does so this soon, so that the request has its changes.
_QUICK_SNAPSHOT_SECONDS = 1.0


class Work:
    """One order, from its arrival to its end.

    Attributes:
        stop_reason: Why it is to be given up, once it is.
    """

    def __init__(self, keeper: SessionKeeper, timeout: float | None) -> None:
        self.stop_reason: OrchestratorError | None = None
        self._keeper = keeper
        self._deadline = Deadline(timeout)
        self._has_box = False

    def interrupt(self) -> None:
        self.stop_reason = self.stop_reason or interrupted()

    def must_stop(self) -> bool:
        if self._deadline.passed:
            what = "The turn was interrupted" if self._has_box else "The request was still queued"
            self.stop_reason = self.stop_reason or DeadlineExceeded(
                f"{what} at its timeout of {self._deadline.seconds:g} s. The session can be used "
                "again; raise `timeout` if the work needs longer."
            )
        return self.stop_reason is not None

    def await_box(self, monitor: Monitor) -> None:
        """Wait for anyone else's turn to end, and for an empty input box."""
        monitor.console.refuse_dialog()
        self._wait(monitor, lambda: monitor.activity() == "idle")
        if self.must_stop() and self.stop_reason:
            raise self.stop_reason
        self._has_box = True
        monitor.console.make_room()

    def ask(self, monitor: Monitor, entry: Entry) -> str:
        """Type the prompt into the empty box, and return the reply."""
        text = keys.checked_prompt(entry.record.prompt, Path(self._keeper.spec.cwd))
        record = monitor.transcript()
        turn = self._deliver(monitor, entry, text)
        entry.update(status="working", accepted_at=turn.began)
        looked_at = time.monotonic()

        def over() -> bool:
            nonlocal looked_at
            waiting = monitor.activity() == "waiting"
            entry.update(status="waiting" if waiting else "working")
            if time.monotonic() - looked_at > _LOOK_SECONDS:
                looked_at = time.monotonic()
                self.stop_reason = self.stop_reason or self._dead_end(monitor)
            return monitor.turn is not turn

        self._wait(monitor, over)
        if self.stop_reason and monitor.turn is turn:
            escape(monitor)
        if failure := turn.failure():
            raise failure
        if not turn.is_answered():
            if refusal := hook_refusal(record.news()):
                monitor.console.take_back_blocked(text)
            else:
                monitor.console.take_back(text)
            raise self.stop_reason or refusal or interrupted()
        return turn.text()

    def compact(self, monitor: Monitor, instructions: str) -> bool:
        """Type the command into the empty box. Returns False if there was too little to compact."""
        hooks: list[Payload] = []

        def heard(event: str) -> Payload | None:
            return next((hook for hook in hooks if hook.get("hook_event_name") == event), None)

        def over() -> bool:
            idle = monitor.console.lasted("idle")
            if heard("PostCompact") or heard("StopFailure"):
                return monitor.activity() != "working"
            return min(idle, time.time() - monitor.last_hook_at) > _COMPACTION_IDLE_SECONDS

        monitor.compaction = hooks
        try:
            monitor.console.enter(f"/compact {instructions}")
            if not monitor.wait(lambda: heard("PreCompact"), _ACCEPT_SECONDS):
                raise _not_accepted(monitor, "/compact")
            self._wait(monitor, over)
            if self.stop_reason and not heard("PostCompact"):
                escape(monitor)
                monitor.console.take_back(f"/compact {instructions}")
                raise self.stop_reason
        finally:
            monitor.compaction = None
        if heard("PostCompact"):
            return True
        if failed := heard("StopFailure"):
            raise stop_failure(failed)
        # The screen may still show what an earlier /compact said.
        if had_too_little(monitor.terminal.screen().rpartition("/compact")[2]):
            return False
        raise SessionError(
            f"The CLI did not compact. Try again. {monitor.console.shown()}", code="COMPACT_FAILED"
        )

    def _deliver(self, monitor: Monitor, entry: Entry, text: str) -> Turn:
        delivery = monitor.delivery = Delivery(text)
        try:
            if keys.needs_editor(text):
                if cut_short := self._watch_files(entry):
                    raise cut_short
                enter_through_editor(monitor.console, Path(self._keeper.spec.scratch), text)
            else:
                monitor.console.enter(text)
                # The CLI holds the prompt until we have answered its hook, so this is in time.
                delivery.withdrawal = self._watch_files(entry)
            monitor.wait(delivery.is_settled, _ACCEPT_SECONDS)
        finally:
            monitor.delivery = None
        if delivery.turn:
            return delivery.turn
        if delivery.refusal:
            monitor.console.take_back_blocked(text)
            raise delivery.refusal
        error = _not_accepted(monitor, "the prompt")
        # With its hooks silenced, the CLI may be working on it all the same.
        escape(monitor)
        monitor.console.take_back(text)
        raise error

    def _watch_files(self, entry: Entry) -> OrchestratorError | None:
        """Take the snapshot. Returns why the request was given up, if git held that up."""
        quick = Deadline(_QUICK_SNAPSHOT_SECONDS)

        def stop_reason() -> OrchestratorError | None:
            if reason := self._keeper.stop_reason():
                return reason
            if quick.passed and self._keeper.has_order("interrupt"):
                self.interrupt()
            return self.stop_reason if quick.passed and self.must_stop() else None

        try:
            with programs.supervised(stop_reason):
                entry.watch_files()
        except OrchestratorError as reason:
            return reason
        return None

    def _dead_end(self, monitor: Monitor) -> OrchestratorError | None:
        """Why the turn will not end by itself."""
        if monitor.console.is_rejected_again():
            return api_failure("The API rejects the credentials (401).", None, 401)
        if self._keeper.spec.pane or self._keeper.waiting_for_caller:
            return None
        unanswered = min(monitor.console.lasted("waiting"), time.time() - monitor.last_hook_at)
        if unanswered < _UNANNOUNCED_DIALOG_SECONDS:
            return None
        return SessionError(
            "The CLI opened a dialog that only a person can answer, so the turn was interrupted. "
            f"Use another permission_mode, or tmux=True. {monitor.console.shown()}",
            code="DIALOG_OPEN",
        )

    def _wait(self, monitor: Monitor, until: Callable[[], object]) -> None:
        monitor.wait(lambda: until() or self.must_stop())


def escape(monitor: Monitor) -> None:
    """End the turn or close the dialog. When idle, Escape would open a menu, so it is not sent."""

    def stopped() -> bool:
        return monitor.activity() == "idle"

    for _ in range(_MOST_ESCAPES):
        monitor.wait(lambda: stopped() or monitor.console.lasted("idle") < 0)
        if stopped():
            return
        if monitor.turn:
            monitor.turn.escaped = True
        monitor.terminal.write(keys.ESCAPE)
        if monitor.wait(stopped, _ESCAPE_SECONDS):
            return
    # The work must not go on, so the whole session goes.
    raise monitor.halt(
        SessionError(
            "The CLI did not respond to Escape, so the session was stopped. Start another with "
            f"`resume`. {monitor.console.shown()}",
            code="CLI_UNRESPONSIVE",
        )
    )


def interrupted() -> Cancelled:
    return Cancelled("The turn was interrupted. The session can be used again.", code="INTERRUPTED")


def _not_accepted(monitor: Monitor, what: str) -> SessionError:
    return SessionError(
        f"The CLI did not confirm {what} within {_ACCEPT_SECONDS} s. It is not typed again. Check "
        f"that managed settings allow hooks. {monitor.console.shown()}",
        code="PROMPT_NOT_ACCEPTED",
    )
