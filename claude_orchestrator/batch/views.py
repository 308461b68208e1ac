"""How a batch is shown: as it runs, in a notebook, and in its report."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from claude_orchestrator import markup
from claude_orchestrator.batch.folder import TaskRecord, known_cost
from claude_orchestrator.batch.outcome import Outcome, readable
from claude_orchestrator.batch.resuming import results_of
from claude_orchestrator.claude.stream.events import CommandEnded
from claude_orchestrator.display import report
from claude_orchestrator.display.lines import describe
from claude_orchestrator.display.progress import Frame, open_display
from claude_orchestrator.errors import InvalidInput, OrchestratorError, StoreError
from claude_orchestrator.headless.result import denied_tools
from claude_orchestrator.text import dollars, duration_text, one_line

_ORDER = ("done", "failed", "skipped", "cancelled", "running", "pending")
_RUNNING_SHOWN = 8
_ROWS_SHOWN = 30


def counts_text(statuses: Iterable[str]) -> str:
    counts = Counter(statuses)
    return ", ".join(f"{counts[status]} {status}" for status in _ORDER if counts[status]) or "empty"


class BatchProgress:
    def __init__(self, name: str, records: list[TaskRecord], wanted: bool) -> None:
        self._name = name
        self._records = records
        self._display = open_display(wanted)
        self._began = time.monotonic()
        self._to_run = sum(not record.reused for record in records)
        self._ended = 0
        self._announced_reset = 0.0

    def ended(self, record: TaskRecord) -> None:
        self._ended += 1
        if record.status in ("done", "failed"):
            why = f" {record.error.code}: {one_line(record.error.message)}" if record.error else ""
            count = f"[{self._ended}/{self._to_run}]"
            cost = dollars(known_cost([record]))
            line = f"{count} {record.status} {one_line(record.name, 60)} ({cost}){why}"
            with contextlib.suppress(StoreError):
                if denied := denied_tools(*results_of(record)):
                    line += f" Denied: {one_line(denied)}. See permission_mode and allowed_tools."
            self._display.log(line)

    def show(self, paused_until: float) -> None:
        timing = self._time_left()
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
            self._display.log(f"{one_line(str(stopped), 300)} {resume_advice(self._name)}")
        self._display.close(self._frame(duration_text(time.monotonic() - self._began), []))

    def _time_left(self) -> str:
        if not self._ended:
            return "time left unknown"
        pace = (time.monotonic() - self._began) / self._ended
        return f"about {duration_text(pace * (self._to_run - self._ended))} left"

    def _frame(self, timing: str, details: list[str]) -> Frame:
        counts = counts_text(record.status for record in self._records)
        headline = (
            f"{one_line(self._name)}: {counts} · {dollars(known_cost(self._records))} · {timing}"
        )
        return Frame(headline, self._ended / self._to_run if self._to_run else 1, details)


def resume_advice(name: str) -> str:
    return f"What is done is kept. To go on, call again with name={name!r}."


def batch_view(name: str, outcomes: list[Outcome], cost_usd: float) -> markup.Html:
    facts = {"tasks": counts_text(o.status for o in outcomes), "cost": dollars(cost_usd)}
    rows = map(_row, outcomes[:_ROWS_SHOWN])
    table = markup.table(rows, ("task", "status", "cost", "time", "said"))
    more = len(outcomes) - _ROWS_SHOWN
    rest = markup.block(f"{more} more; see to_dicts() or report()" if more > 0 else "")
    return markup.card(f"Batch {name}", None, facts, table, rest)


def write_report(
    path: Path, name: str, stopped: Exception | None, records: list[TaskRecord]
) -> Path:
    lines = [
        report.TaskLine(
            name=record.name,
            status=record.status,
            cost_usd=known_cost([record]),
            spans=[report.Span(run.lane, run.started_at, run.ended_at) for run in record.runs],
        )
        for record in records
    ]
    counts = counts_text(record.status for record in records)
    page = report.page(name, counts, str(stopped or ""), lines, map(_detail, records))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            file.writelines(page)
    except OSError as error:
        raise InvalidInput(f"The report cannot be written: {error}. Name another path.") from error
    return path.resolve()


def _row(outcome: Outcome) -> tuple[object, ...]:
    result, error = readable(outcome)
    return (
        one_line(outcome.name, 60),
        markup.badge(outcome.status),
        dollars(outcome.cost_usd) if outcome.job_ids else "",
        duration_text(result.duration) if result else "",
        one_line(f"{error.code}: {error}" if error else result.text if result else "", 70),
    )


def _detail(record: TaskRecord) -> report.TaskDetail:
    try:
        return _whole_detail(record)
    except StoreError as error:
        told = f"{error.code}: {error}"
        return report.TaskDetail(facts={}, error=told, reply="", diff="", checks="", transcript="")


def _whole_detail(record: TaskRecord) -> report.TaskDetail:
    outcome = Outcome(record)
    result, error = readable(outcome)
    jobs = filter(None, (run.job() for run in record.current_runs))
    checks, transcript = [], []
    for event in itertools.chain.from_iterable(job.events(follow=False) for job in jobs):
        told = describe(event, whole=True)
        transcript += [told] if told else []
        checks += [told] if told and isinstance(event, CommandEnded) else []
    facts = {
        "branch": outcome.branch,
        "model": result and result.model,
        "attempts": result and result.attempts,
        "denied": result and (denied_tools(result) or None),
        "job": result and result.job_id,
        "cost": "not fully reported" if outcome.job_ids and outcome.cost_usd is None else None,
        "worker deaths": outcome.worker_deaths or None,
        **{f"metadata {key}": value for key, value in outcome.metadata.items()},
    }
    return report.TaskDetail(
        facts=facts,
        error=f"{error.code}: {error}" if error else "",
        reply=result.text if result else "",
        diff=result.changes.diff if result and result.changes else "",
        checks="\n\n".join(checks),
        transcript="\n".join(transcript),
    )
