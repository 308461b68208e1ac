"""Handing a run's events to `on_event`, in a thread of the caller."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from claude_orchestrator.claude.events import Event, typed_event
from claude_orchestrator.jobs.job import Job

# How long the end of a stopped run waits for a callback that is slow or stuck.
GRACE_SECONDS = 0.25


class Watcher(threading.Thread):
    """Calls back with every event, in order. If the callback raises, the run is cancelled."""

    def __init__(
        self, job: Job, on_event: Callable[[Event], object], timeout: float | None
    ) -> None:
        super().__init__(name="claude-orchestrator-events", daemon=True)
        self.error: BaseException | None = None
        self._job = job
        self._on_event = on_event
        self._deadline = None if timeout is None else time.monotonic() + timeout

    def run(self) -> None:
        try:
            for seq, raw in self._job.events():
                self._on_event(typed_event(seq, raw))
        except BaseException as error:
            self.error = error
            self._job.ask_to_stop()

    def catch_up(self, patience: float | None) -> bool:
        """Wait for the last events to be handed over, but never past the run's own timeout.

        Returns False if `patience` ran out first.
        """
        if threading.current_thread() is self:
            return True
        left = (
            None
            if self._deadline is None
            else max(self._deadline - time.monotonic(), GRACE_SECONDS)
        )
        if patience is not None and (left is None or patience < left):
            self.join(patience)
            return not self.is_alive()
        self.join(left)
        return True
