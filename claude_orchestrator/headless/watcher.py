"""Handing a run's events to `on_event` and to its progress display, in a thread of the caller."""

from __future__ import annotations

import threading

from claude_orchestrator import loops
from claude_orchestrator.claude.stream.events import Event, TurnEnded, typed_event
from claude_orchestrator.display.lines import describe
from claude_orchestrator.display.progress import Frame, open_display
from claude_orchestrator.errors import Cancelled
from claude_orchestrator.headless.options import RunConfig
from claude_orchestrator.headless.spec import RunState
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.text import dollars, duration_text

# How long the end of a stopped run waits for a callback that is slow or stuck.
_GRACE_SECONDS = 0.25


class Watcher(threading.Thread):
    """Calls back with every event, in order. If the callback raises, the run is cancelled."""

    def __init__(self, link: JobLink[RunState], config: RunConfig) -> None:
        super().__init__(name="claude-orchestrator-events", daemon=True)
        self.error: BaseException | None = None
        self.is_abandoned = False
        self._link = link
        self._on_event = config.on_event
        self._loop = config.loop
        self._display = open_display(config.progress)
        self._deadline = Deadline(config.timeout)
        self._spent = 0.0

    def run(self) -> None:
        outcome = "stopped"
        loops.is_withdrawn.set(self._is_withdrawn)
        try:
            for seq, raw in self._link.events():
                event = typed_event(seq, raw)
                self._show(event)
                if self._on_event:
                    loops.called(self._loop, self._on_event, event)
            state = self._link.state()
            outcome = f"{state.status}, cost {dollars(state.cost_usd)}"
        except BaseException as error:
            if not (isinstance(error, Cancelled) and self._is_withdrawn()):
                self.error = error
            self._link.ask_to_stop()
        finally:
            self._display.close(self._frame(outcome))

    @property
    def is_waited_for(self) -> bool:
        return self.is_alive() and not self._is_withdrawn()

    def catch_up(self, patience: float | None) -> bool:
        """Wait for the last events to be handed over, but never past the run's own timeout.

        Returns False if `patience` ran out first.
        """
        if threading.current_thread() is self:
            return True
        left = self._deadline.left
        left = None if left is None else max(left, _GRACE_SECONDS)
        if patience is not None and (left is None or patience < left):
            self.join(max(patience, _GRACE_SECONDS))
            return not self.is_alive()
        self.join(left and min(left, threading.TIMEOUT_MAX))
        return True

    def _is_withdrawn(self) -> bool:
        state = self._link.peek()
        is_cut_off = self._deadline.passed or (state is not None and state.status == "cancelled")
        return self.is_abandoned or is_cut_off

    def _show(self, event: Event) -> None:
        if isinstance(event, TurnEnded):
            self._spent += event.cost_usd or 0
        if line := describe(event):
            self._display.log(line)
            self._display.show(self._frame(f"running, {dollars(self._spent)} reported"))

    def _frame(self, outcome: str) -> Frame:
        elapsed = duration_text(self._deadline.elapsed)
        return Frame(f"{self._link.job_id}: {outcome}, {elapsed}")
