"""How a batch is shown in a notebook, and in its report."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from pathlib import Path

from claude_orchestrator import markup
from claude_orchestrator.batch.folder import known_cost
from claude_orchestrator.batch.forecast import Forecast
from claude_orchestrator.batch.graph import Graph
from claude_orchestrator.batch.merges import MergeResult
from claude_orchestrator.batch.outcome import Outcome, cost_cell, readable
from claude_orchestrator.batch.progress import counts_text
from claude_orchestrator.claude.stream.events import CommandEnded
from claude_orchestrator.display import report
from claude_orchestrator.display.lines import describe
from claude_orchestrator.errors import InvalidInput, OrchestratorError, StoreError, name_some
from claude_orchestrator.headless.result import denied_tools
from claude_orchestrator.publishing.pull_request import PullRequest
from claude_orchestrator.text import duration_text, one_line

_ROWS_SHOWN, _CAUSES_SHOWN = 30, 10


@dataclass(frozen=True)
class Summary:
    name: str
    outcomes: list[Outcome]
    graph: Graph
    cost: str
    stopped: OrchestratorError | None
    forecast: Forecast | None
    merge: MergeResult | None
    merge_pull: PullRequest | None

    @property
    def counts(self) -> str:
        return counts_text(outcome.status for outcome in self.outcomes)

    @property
    def forecast_text(self) -> str | None:
        """Once all have ended, there is nothing to foretell."""
        return str(self.forecast) if self.forecast and self.forecast.remaining else None

    def causes(self) -> list[tuple[str, list[str]]]:
        """The failed tasks by cause, the most common first."""
        names: dict[str, list[str]] = {}
        for outcome in self.outcomes:
            if cause := outcome.cause:
                names.setdefault(cause, []).append(outcome.name)
        return sorted(names.items(), key=lambda group: -len(group[1]))


def batch_view(summary: Summary) -> markup.Html:
    outcomes, merge = summary.outcomes, summary.merge
    facts = {
        "tasks": summary.counts,
        "cost": summary.cost,
        "forecast": summary.forecast_text,
        "merged into": merge,
        "pull request": summary.merge_pull,
    }
    rows = list(map(_row, outcomes[:_ROWS_SHOWN]))
    columns = [column for column in (rows[0] if rows else ()) if any(row[column] for row in rows)]
    table = markup.table(([row[column] for column in columns] for row in rows), columns)
    more = len(outcomes) - _ROWS_SHOWN
    rest = markup.block(f"{more} more; see to_dicts() or report()" if more > 0 else "")
    groups = [
        (len(names), cause, name_some((one_line(name, 40) for name in names), 3))
        for cause, names in summary.causes()[:_CAUSES_SHOWN]
    ]
    causes = markup.table(groups, ("failed", "cause", "tasks")) if groups else markup.Html()
    return markup.card(f"Batch {summary.name}", None, facts, causes, table, rest)


def write_report(path: Path, summary: Summary) -> Path:
    lines = {
        outcome.name: report.TaskLine(
            name=outcome.name,
            status=outcome.status,
            cost_usd=known_cost([outcome._record]),
            cost=cost_cell(outcome),
            spans=[report.Span(r.lane, r.started_at, r.ended_at) for r in outcome._record.runs],
            after=summary.graph.nearest(outcome.name),
            fate=outcome.merge,
            is_held_up=bool(outcome.pull_request and outcome.pull_request.error),
        )
        for outcome in summary.outcomes
    }
    merge = summary.merge
    overview = report.Overview(
        name=summary.name,
        counts=summary.counts,
        cost=summary.cost,
        stopped=str(summary.stopped or ""),
        forecast=summary.forecast_text,
        causes=summary.causes(),
        order=summary.graph.order,
        merge=markup.Html("".join(x._repr_html_() for x in (merge, summary.merge_pull) if x)),
        pull_requests=_pull_requests(summary.outcomes),
    )
    page = report.page(overview, lines, map(_detail, summary.outcomes))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            file.writelines(page)
    except OSError as error:
        raise InvalidInput(f"The report cannot be written: {error}. Name another path.") from error
    return path.resolve()


def _own_pull(outcome: Outcome) -> PullRequest | None:
    return None if outcome.pull_request is outcome._of_merge else outcome.pull_request


def _pull_requests(outcomes: list[Outcome]) -> markup.Html:
    rows = [
        (
            one_line(outcome.name, 60),
            markup.link(pull.url, f"{pull.repo}#{pull.number}") if pull.url else "",
            markup.badge(pull.state or "not opened"),
            markup.badge(pull.checks) if pull.url else "",
            pull.repairs or "",
            pull.error.code if pull.error else "",
        )
        for outcome in outcomes
        if (pull := _own_pull(outcome))
    ]
    header = ("task", "pull request", "state", "checks", "repairs", "error")
    return markup.table(rows, header) if rows else markup.Html()


def _row(outcome: Outcome) -> dict[str, str]:
    (result, error), pull = readable(outcome), _own_pull(outcome)
    said = f"{error.code}: {error}" if error else result.text if result else ""
    return {
        "task": one_line(outcome.name, 60),
        "after": one_line(", ".join(outcome.after), 40),
        "status": markup.badge(outcome.status),
        "merge": markup.badge(outcome.merge) if outcome.merge else "",
        "pull request": markup.link(pull.url, pull) if pull and pull.url else str(pull or ""),
        "cost": cost_cell(outcome),
        "time": duration_text(result.duration) if result else "",
        "said": one_line(said, 70),
    }


def _detail(outcome: Outcome) -> report.TaskDetail:
    try:
        return _whole_detail(outcome)
    except StoreError as error:
        told = f"{error.code}: {error}"
        return report.TaskDetail(facts={}, error=told, reply="", diff="", checks="", transcript="")


def _whole_detail(outcome: Outcome) -> report.TaskDetail:
    result, error = readable(outcome)
    jobs = filter(None, (run.job() for run in outcome._record.current_runs))
    checks, transcript = [], []
    for event in itertools.chain.from_iterable(job.events(follow=False) for job in jobs):
        told = describe(event, whole=True)
        transcript += [told] if told else []
        checks += [told] if told and isinstance(event, CommandEnded) else []
    facts = {
        "after": ", ".join(outcome.after) or None,
        "merge": outcome.merge_reason and markup.block(outcome.merge_reason),
        "pull request": markup.Html(pull._repr_html_()) if (pull := _own_pull(outcome)) else None,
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
