"""How a batch is shown in a notebook, and in its report."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from claude_orchestrator import markup
from claude_orchestrator.batch.folder import TaskRecord, TaskRun, cost_text, known_cost
from claude_orchestrator.batch.forecast import Forecast
from claude_orchestrator.batch.graph import Graph
from claude_orchestrator.batch.merges import MergeResult
from claude_orchestrator.batch.outcome import Outcome, cost_cell, readable
from claude_orchestrator.batch.progress import counts_text
from claude_orchestrator.claude.stream.events import CommandEnded
from claude_orchestrator.display import report
from claude_orchestrator.display.lines import describe
from claude_orchestrator.errors import (
    BudgetExceeded,
    GitError,
    InvalidInput,
    JobNotFound,
    OrchestratorError,
    StoreError,
    UsageLimit,
    name_some,
)
from claude_orchestrator.headless.result import RunResult, denied_tools
from claude_orchestrator.headless.run import LocalRun
from claude_orchestrator.headless.spec import RunSpec, RunState
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.publishing.pull_request import PullRequest
from claude_orchestrator.text import dollars, duration_text, one_line
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.planning import worktree_of

_ROWS_SHOWN, _CAUSES_SHOWN = 30, 10


@dataclass(frozen=True)
class Summary:
    name: str
    outcomes: list[Outcome]
    graph: Graph
    redos: list[TaskRecord]
    stopped: OrchestratorError | None
    forecast: Forecast | None
    merge: MergeResult | None
    merged_redos: Container[str]
    merge_pull: PullRequest | None

    @property
    def cost(self) -> str:
        return cost_text([*(outcome._record for outcome in self.outcomes), *self.redos])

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
    redos: dict[str | None, list[TaskRecord]] = defaultdict(list)
    for redo in summary.redos:
        redos[redo.redo_of].append(redo)
    lines = {o.name: _line(o, redos[o.name], summary.graph) for o in summary.outcomes}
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
        merge_repairs=_repairs(summary.merge_pull),
        pull_requests=_pull_requests(summary.outcomes),
    )
    details = (_detail(o, redos[o.name], summary.merged_redos) for o in summary.outcomes)
    page = report.page(overview, lines, details)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            file.writelines(page)
    except OSError as error:
        raise InvalidInput(f"The report cannot be written: {error}. Name another path.") from error
    return path.resolve()


def _line(outcome: Outcome, redos: Sequence[TaskRecord], graph: Graph) -> report.TaskLine:
    records = [outcome._record, *redos]
    return report.TaskLine(
        name=outcome.name,
        status=outcome.status,
        cost_usd=known_cost(records),
        cost=cost_text(records) if redos else cost_cell(outcome),
        spans=[_span(record, run) for record in records for run in record.runs],
        after=graph.nearest(outcome.name),
        fate=outcome.merge,
        is_held_up=bool(outcome.pull_request and outcome.pull_request.error),
    )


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


def _span(record: TaskRecord, run: TaskRun) -> report.Span:
    """A task that is done may have had runs that were not."""
    status: str = record.status
    if run.job_id != record.newest_job:
        state = JobLink(JobFolder.of(run.job_id), RunState).peek()
        status = state.status if state else "failed" if run.lost else "unknown"
        error = state and state.error and state.error.rebuilt()
        if isinstance(error, UsageLimit | BudgetExceeded) and run in record.current_runs:
            status = "paused"
    return report.Span(run.lane, run.started_at, run.ended_at, status)


def _detail(outcome: Outcome, redos: Iterable[TaskRecord], merged: Container[str]) -> report.Detail:
    try:
        detail = _task_detail(outcome)
    except StoreError as error:
        detail = _detail_of((), None, error)
    facts, later = dict(detail.facts), []
    runs = sorted(((r, run) for r in redos for run in r.runs), key=lambda pair: pair[1].started_at)
    for number, (redo, run) in enumerate(runs, 1):
        status = _span(redo, run).status
        if run.job_id in merged:
            status, facts["diff"] = "merged", f"its own; the merge has Redo {number} in its place"
        elif status == "done":
            status = "not in the latest merge"
        later.append((f"Redo {number}: {status}", _redo_detail(redo, run, status == "paused")))
    return replace(detail, facts=facts, later=later + _repairs(_own_pull(outcome)))


def _redo_detail(redo: TaskRecord, run: TaskRun, is_paused: bool) -> report.Detail:
    def error_of(job: LocalRun[Any]) -> OrchestratorError | None:
        if run.job_id == redo.newest_job:
            return redo.error.rebuilt() if redo.error else None
        return None if is_paused else redo.error_of(job)

    detail = _later_detail(run.job_id, error_of)
    return replace(detail, facts={"job": run.job_id, "cost": dollars(run.cost_usd), **detail.facts})


def _repairs(pull: PullRequest | None) -> list[tuple[str, report.Detail]]:
    return [
        (
            f"Repair {number}, of {', '.join(repair.reasons)}: {repair.status}",
            _later_detail(repair.job_id, lambda job: job.error, repair.problem),
        )
        for number, repair in enumerate(pull.rounds if pull else (), 1)
    ]


def _later_detail(
    job_id: str,
    error_of: Callable[[LocalRun[Any]], OrchestratorError | None],
    why_missing: str | None = None,
) -> report.Detail:
    """Of one run of a redo or a repair."""
    try:
        folder = JobFolder.find(job_id)
        job = LocalRun[object](folder)
        detail = _detail_of([job], job.result, error_of(job))
        facts = {"job": job.job_id, "cost": dollars(job.cost_usd)}
        if (diff := _own_diff(folder, job.result)) is None:
            diff, facts["diff"] = detail.diff, "with the work under it, as git lacks the commits"
        return replace(detail, facts=facts, asked=folder.read("spec", RunSpec).prompt, diff=diff)
    except JobNotFound:
        return report.Detail(error=why_missing or "Its run is not in the store.")
    except StoreError as error:
        return _detail_of((), None, error)


def _own_diff(folder: JobFolder, result: RunResult[Any] | None) -> str | None:
    """Its `changes` hold the work under it too. None if git no longer has the commits."""
    plan = worktree_of(folder)
    if not (plan and result and result.changes and result.changes.commits):
        return ""
    showing = ("diff-tree", "-r", "--patch", "--find-renames")
    try:
        diff = Git(Path(plan.root)).run(*showing, plan.start, result.changes.commits[-1].sha)
    except GitError:
        return None
    return diff.decode(errors="replace")


def _task_detail(outcome: Outcome) -> report.Detail:
    result, error = readable(outcome)
    jobs = filter(None, (run.job() for run in outcome._record.current_runs))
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
    return replace(_detail_of(jobs, result, error), facts=facts)


def _detail_of(
    jobs: Iterable[LocalRun[Any]], result: RunResult[Any] | None, error: OrchestratorError | None
) -> report.Detail:
    checks, transcript = [], []
    for event in itertools.chain.from_iterable(job.events(follow=False) for job in jobs):
        told = describe(event, whole=True)
        transcript += [told] if told else []
        checks += [told] if told and isinstance(event, CommandEnded) else []
    return report.Detail(
        error=f"{error.code}: {error}" if error else "",
        reply=result.text if result else "",
        diff=result.changes.diff if result and result.changes else "",
        checks="\n\n".join(checks),
        transcript="\n".join(transcript),
    )
