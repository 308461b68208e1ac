"""How a batch is shown as it runs."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from datetime import datetime

from claude_orchestrator.batch.folder import TaskRecord, cost_text
from claude_orchestrator.batch.resuming import results_of
from claude_orchestrator.display.progress import Frame, open_display
from claude_orchestrator.errors import OrchestratorError, StoreError
from claude_orchestrator.headless.result import denied_tools
from claude_orchestrator.text import duration_text, one_line

_ORDER = ("done", "failed", "skipped", "cancelled", "running", "pending")
_RUNNING_SHOWN = 8
REDRAW_SECONDS = 0.25
# The command sets this, since the advice in these lines speaks of Python.
rewording: ContextVar[Callable[[str], str]] = ContextVar("rewording", default=str)


def counts_text(statuses: Iterable[str]) -> str:
    counts = Counter(statuses)
    return ", ".join(f"{counts[status]} {status}" for status in _ORDER if counts[status]) or "empty"


class BatchProgress:
    def __init__(
        self, name: str, records: Mapping[str, TaskRecord], to_run: int, wanted: bool
    ) -> None:
        self._name = name
        self._records = records.values()
        self._display = open_display(wanted)
        self._reworded = rewording.get()
        self._began = time.monotonic()
        self._to_run = to_run
        self._drawn_at = 0.0
        self._ended = 0
        self._announced_reset = 0.0

    def ended(self, record: TaskRecord) -> None:
        self._ended += 1
        if record.status in ("done", "failed") and not record.reused:
            error = record.error
            why = f" {error.code}: {one_line(self._reworded(error.message))}" if error else ""
            count = f"[{self._ended}/{self._to_run}]"
            cost = cost_text([record])
            line = f"{count} {record.status} {one_line(record.name, 60)} ({cost}){why}"
            with contextlib.suppress(StoreError):
                if denied := denied_tools(*results_of(record)):
                    line += f" Denied: {one_line(denied)}. See permission_mode and allowed_tools."
            self._display.log(self._reworded(line))

    def show(self, paused_until: float) -> None:
        # A frame counts all tasks, so it is not made anew for each that ends.
        if time.monotonic() - self._drawn_at < REDRAW_SECONDS:
            return
        self._drawn_at, timing = time.monotonic(), self._time_left()
        if paused_until > time.time():
            timing = (
                f"waiting for the usage limit until {datetime.fromtimestamp(paused_until):%a %H:%M}"
            )
            if paused_until > self._announced_reset + 1:
                self._announced_reset = paused_until
                self._display.log(f"{one_line(self._name)}: {timing}")
        running = [one_line(e.name) for e in self._records if e.status == "running"]
        self._display.show(self._frame(timing, [f"  {name}" for name in running[:_RUNNING_SHOWN]]))

    def close(self, stopped: OrchestratorError | None) -> None:
        if stopped:
            told = f"{one_line(str(stopped), 300)} {resume_advice(self._name)}"
            self._display.log(self._reworded(told))
        self._display.close(self._frame(duration_text(time.monotonic() - self._began), []))

    def _time_left(self) -> str:
        if not self._ended:
            return "time left unknown"
        pace = (time.monotonic() - self._began) / self._ended
        return f"about {duration_text(pace * (self._to_run - self._ended))} left"

    def _frame(self, timing: str, details: list[str]) -> Frame:
        counts = counts_text(record.status for record in self._records)
        headline = f"{one_line(self._name)}: {counts} · {cost_text(self._records)} · {timing}"
        return Frame(headline, self._ended / self._to_run if self._to_run else 1, details)


def resume_advice(name: str) -> str:
    return f"What is done is kept. To go on, call again with name={name!r}."
