"""What a running batch shows."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from claude_orchestrator.batch.ledger import Entry
from claude_orchestrator.batch.legs import results_of
from claude_orchestrator.display.progress import Frame, open_display
from claude_orchestrator.errors import OrchestratorError, StoreError
from claude_orchestrator.headless.result import denied_tools
from claude_orchestrator.text import dollars, duration_text, one_line

_ORDER = ("done", "failed", "skipped", "cancelled", "running", "pending")
_RUNNING_SHOWN = 8


def counts_text(statuses: Iterable[str]) -> str:
    counts = Counter(statuses)
    return ", ".join(f"{counts[status]} {status}" for status in _ORDER if counts[status]) or "empty"


def known_cost(entries: Iterable[Entry]) -> float:
    return round(sum(leg.cost_usd or 0 for entry in entries for leg in entry.legs), 10)


class BatchProgress:
    def __init__(self, name: str, entries: list[Entry], wanted: bool) -> None:
        self._name = name
        self._entries = entries
        self._display = open_display(wanted)
        self._began = time.monotonic()
        self._to_run = sum(not entry.reused for entry in entries)
        self._ended = 0
        self._announced_reset = 0.0

    def ended(self, entry: Entry) -> None:
        self._ended += 1
        if entry.status in ("done", "failed"):
            why = f" {entry.error.code}: {one_line(entry.error.message)}" if entry.error else ""
            count = f"[{self._ended}/{self._to_run}]"
            cost = dollars(known_cost([entry]))
            line = f"{count} {entry.status} {one_line(entry.name, 60)} ({cost}){why}"
            with contextlib.suppress(StoreError):
                if denied := denied_tools(*results_of(entry)):
                    line += f" Denied: {one_line(denied)}. See permission_mode and allowed_tools."
            self._display.log(line)

    def show(self, closed_until: float) -> None:
        timing = self._time_left()
        if closed_until > time.time():
            timing = (
                f"waiting for the usage limit until {datetime.fromtimestamp(closed_until):%a %H:%M}"
            )
            if closed_until > self._announced_reset + 1:
                self._announced_reset = closed_until
                self._display.log(f"{one_line(self._name)}: {timing}")
        running = [one_line(e.name) for e in self._entries if e.status == "running"]
        self._display.show(self._frame(timing, [f"  {name}" for name in running[:_RUNNING_SHOWN]]))

    def close(self, stopped: OrchestratorError | None) -> None:
        if stopped:
            self._display.log(f"{one_line(str(stopped), 300)} {resume_advice(self._name)}")
        self._display.close(self._frame(duration_text(time.monotonic() - self._began), []))

    def _time_left(self) -> str:
        if not self._ended:
            return "time left unknown"
        pace = (time.monotonic() - self._began) / self._ended
        return f"about {duration_text(pace * (self._to_run - self._ended))} left"

    def _frame(self, timing: str, details: list[str]) -> Frame:
        counts = counts_text(entry.status for entry in self._entries)
        headline = (
            f"{one_line(self._name)}: {counts} · {dollars(known_cost(self._entries))} · {timing}"
        )
        return Frame(headline, self._ended / self._to_run if self._to_run else 1, details)


def resume_advice(name: str) -> str:
    return f"What is done is kept. To go on, call again with name={name!r}."
