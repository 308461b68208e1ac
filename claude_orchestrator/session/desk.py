"""Where the keeper takes orders from handles, in any process, and answers them."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from pathlib import Path

from claude_orchestrator.claude.screen import keys
from claude_orchestrator.errors import Busy, OrchestratorError, SessionError
from claude_orchestrator.jobs.keeper import Order
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import STOPPED
from claude_orchestrator.session.ledger import Entry
from claude_orchestrator.session.log import LogWriter
from claude_orchestrator.session.monitor import Monitor
from claude_orchestrator.session.request import record_file
from claude_orchestrator.session.spec import RequestRecord, SessionKeeper, SessionState
from claude_orchestrator.session.work import Work, escape
from claude_orchestrator.workspace.applying import holding_checkout
from claude_orchestrator.workspace.git import find_root

# Raw keys need not cause anything that can be waited for, so these waits may simply run out.
_ECHO_SECONDS, _ENTER_SECONDS = 0.3, 0.5
# A prompt should begin a turn, and wait_idle() must not return before it has.
_PROMPT_SECONDS = 5.0


class Desk:
    """Orders arrive during any wait. Those that wait themselves are carried out by `serve`."""

    def __init__(self, keeper: SessionKeeper, log: LogWriter) -> None:
        self.monitor: Monitor | None = None
        self._keeper = keeper
        self._log = log
        self._cwd = Path(keeper.spec.cwd)
        self._work: Work | None = None
        self._entry: Entry | None = None
        self._queue: list[tuple[Order, Callable[[Monitor, Order], object]]] = []
        self._held_keys: list[Order] = []
        self._checkout = contextlib.ExitStack()
        self._alarm: threading.Timer | None = None
        keeper.on_order = self._receive

    def serve(self, monitor: Monitor) -> None:
        """Carry out orders until the session ends, which it does by raising."""
        monitor.on_tick = lambda: self._tick(monitor)
        self._cancel_alarm()
        while True:
            monitor.wait(lambda: self._queue)
            order, carry_out = self._queue.pop(0)
            try:
                self._keeper.answer(order, value=carry_out(monitor, order))
            except OrchestratorError as error:
                self._raise_if_ended(monitor, error)
                self._keeper.answer(order, error=error.to_dict())

    def close(self, reason: OrchestratorError) -> None:
        """End the open request. Call it once the CLI is gone, so that its changes are final."""
        self._keeper.on_order = lambda _: None
        if self._entry:
            self._end_request(self._entry, reason)

    def _receive(self, order: Order) -> None:
        try:
            match order["do"]:
                case "screen":
                    self._keeper.answer(
                        order, value=self.monitor.terminal.screen() if self.monitor else ""
                    )
                case "ask":
                    self._accept_request(order)
                case "compact":
                    self._take_on(order, self._compact)
                case "interrupt":
                    self._accept_interrupt(order)
                case "send":
                    self._accept_keys(order)
                case "alarm" if self._is_starting():
                    self._withdraw()
        except OrchestratorError as error:
            self._keeper.answer(order, error=error.to_dict())

    def _take_on(self, order: Order, carry_out: Callable[[Monitor, Order], object]) -> None:
        if self._work:
            doing = self._entry.request_id if self._entry else "a compaction"
            raise Busy(f"The session is busy with {doing}. Wait for it, or call interrupt().")
        if order["do"] == "ask" and self._keeper.spec.may_write:
            # Held for a turn only, so that its changes can be reverted between turns.
            self._checkout.enter_context(holding_checkout(find_root(self._cwd) or self._cwd))
        self._work = Work(self._keeper, order["timeout"])
        self._queue.append((order, carry_out))
        if self._is_starting() and order["timeout"]:
            # Nothing looks at the work until the CLI is ready, and `setup` may take minutes.
            seconds = min(order["timeout"], threading.TIMEOUT_MAX)
            link = JobLink(self._keeper.folder, SessionState)
            self._alarm = threading.Timer(seconds, link.post, [{"do": "alarm"}])
            self._alarm.daemon = True
            self._alarm.start()

    def _is_starting(self) -> bool:
        return self._keeper.state.status == "starting"

    def _cancel_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()

    def _withdraw(self) -> None:
        """End the work that waits for the CLI to start, if it is to be given up."""
        if self._work and self._work.must_stop() and (reason := self._work.stop_reason):
            self._cancel_alarm()
            order, _ = self._queue.pop()
            if self._entry:
                self._end_request(self._entry, reason)
            self._work = None
            self._keeper.answer(order, error=reason.to_dict())

    def _accept_request(self, order: Order) -> None:
        self._take_on({**order, "answer": None}, self._ask)
        record = RequestRecord(
            status="queued",
            prompt=order["prompt"],
            created_at=time.time(),
            log_start=self._log.size,
            session_id=self._keeper.state.session_id,
        )
        self._entry = Entry(
            record_file(self._keeper.folder, order["request_id"]), record, self._cwd
        )
        self._entry.save()
        self._keeper.note(request=order["request_id"], activity=self._activity())
        self._keeper.answer(order, value=None)

    def _accept_interrupt(self, order: Order) -> None:
        if self._work:
            self._work.interrupt()
        if self._is_starting():
            self._withdraw()
            self._keeper.answer(order, value=None)
        else:
            self._queue.append((order, lambda monitor, _: escape(monitor)))

    def _accept_keys(self, order: Order) -> None:
        if self._is_starting() or self.monitor is None:
            raise SessionError(
                "The CLI is not ready for keys yet. Call wait_idle() first.", code="NOT_READY"
            )
        self._held_keys.append({**order, "dialog": self.monitor.console.open_dialog()})

    def _tick(self, monitor: Monitor) -> None:
        self._publish()
        if monitor.console.is_listening():
            while self._held_keys:
                self._release_keys(monitor, self._held_keys.pop(0))

    def _release_keys(self, monitor: Monitor, order: Order) -> None:
        if order["dialog"] not in (None, monitor.console.open_dialog()):
            error = SessionError(
                "The dialog closed before it took keys, so nothing was typed. Look at the screen "
                "before you send them again.",
                code="DIALOG_CLOSED",
            )
            self._keeper.answer(order, error=error.to_dict())
        elif self._work:
            # They may be the answer to a dialog that the turn is waiting at.
            monitor.terminal.write((order["keys"] + order["enter"]).encode())
            self._keeper.answer(order, value=None)
        else:
            self._queue.append((order, self._send))

    def _ask(self, monitor: Monitor, _: Order) -> None:
        work, entry = self._work, self._entry
        assert work and entry
        try:
            work.await_box(monitor)
            text = work.ask(monitor, entry)
        except OrchestratorError as error:
            self._raise_if_ended(monitor, error)
            self._end_request(entry, error)
        else:
            self._end_request(entry, None, text)

    def _compact(self, monitor: Monitor, order: Order) -> bool:
        assert self._work
        try:
            self._work.await_box(monitor)
            return self._work.compact(monitor, order["instructions"])
        finally:
            self._work = None
            self._publish()

    def _send(self, monitor: Monitor, order: Order) -> None:
        """Let the CLI take the keys in, so that what comes next sees their effect."""
        terminal, before = monitor.terminal, monitor.terminal.screen()
        is_prompt = keys.begins_turn((monitor.console.box() or "") + order["keys"])
        if order["keys"]:
            terminal.write(order["keys"].encode())
            monitor.wait(lambda: terminal.screen() != before, _ECHO_SECONDS)
        if order["enter"]:
            activity = monitor.activity()
            terminal.write(order["enter"].encode())
            seconds = _PROMPT_SECONDS if is_prompt and activity == "idle" else _ENTER_SECONDS
            monitor.wait(lambda: terminal.has_ended() or monitor.activity() != activity, seconds)
        self._publish()

    def _end_request(self, entry: Entry, error: OrchestratorError | None, text: str = "") -> None:
        cut_short = error and error.code in ("INTERRUPTED", "CLI_TIMEOUT", "CANCELLED", STOPPED)
        self._work = self._entry = None
        with self._checkout:
            entry.record_changes()
        # Whoever sees the request end must find the session free.
        self._keeper.note(activity=self._activity())
        entry.close(
            "interrupted" if cut_short else "failed" if error else "done",
            error,
            text=text,
            log_end=self._log.size,
            session_id=self._keeper.state.session_id,
        )

    def _raise_if_ended(self, monitor: Monitor, error: OrchestratorError) -> None:
        if self._keeper.stop_reason() or monitor.terminal.has_ended():
            raise error

    def _activity(self) -> str:
        activity = self.monitor.activity() if self.monitor and not self._is_starting() else "idle"
        return "working" if self._work and activity == "idle" else activity

    def _publish(self) -> None:
        if (activity := self._activity()) != self._keeper.state.activity:
            self._keeper.note(activity=activity)
