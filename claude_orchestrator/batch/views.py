"""How a batch looks in a notebook, and what goes into its report."""

from __future__ import annotations

import itertools
from pathlib import Path

from claude_orchestrator import markup
from claude_orchestrator.batch.ledger import Entry
from claude_orchestrator.batch.outcome import Outcome, readable
from claude_orchestrator.batch.progress import counts_text, known_cost
from claude_orchestrator.claude.stream.events import CommandEnded
from claude_orchestrator.display import report
from claude_orchestrator.display.lines import describe
from claude_orchestrator.errors import InvalidInput, StoreError
from claude_orchestrator.headless.result import denied_tools
from claude_orchestrator.text import dollars, duration_text, one_line

_ROWS_SHOWN = 30


def batch_view(name: str, outcomes: list[Outcome], cost_usd: float) -> markup.Html:
    facts = {"tasks": counts_text(o.status for o in outcomes), "cost": dollars(cost_usd)}
    rows = map(_row, outcomes[:_ROWS_SHOWN])
    table = markup.table(rows, ("task", "status", "cost", "time", "said"))
    more = len(outcomes) - _ROWS_SHOWN
    rest = markup.block(f"{more} more; see to_dicts() or report()" if more > 0 else "")
    return markup.card(f"Batch {name}", None, facts, table, rest)


def write_report(path: Path, name: str, stopped: Exception | None, entries: list[Entry]) -> Path:
    lines = [
        report.TaskLine(
            name=entry.name,
            status=entry.status,
            cost_usd=known_cost([entry]),
            spans=[report.Span(g.lane, g.started_at, g.ended_at) for g in entry.legs],
        )
        for entry in entries
    ]
    counts = counts_text(entry.status for entry in entries)
    page = report.page(name, counts, str(stopped or ""), lines, map(_detail, entries))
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


def _detail(entry: Entry) -> report.TaskDetail:
    try:
        return _whole_detail(entry)
    except StoreError as error:
        told = f"{error.code}: {error}"
        return report.TaskDetail(facts={}, error=told, reply="", diff="", checks="", transcript="")


def _whole_detail(entry: Entry) -> report.TaskDetail:
    outcome = Outcome(entry)
    result, error = readable(outcome)
    jobs = filter(None, (leg.job() for leg in entry.present_legs))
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
