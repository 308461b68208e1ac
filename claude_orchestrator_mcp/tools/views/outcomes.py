"""Describing a batch with its tasks, a merge, and a publication with its pull requests."""

from __future__ import annotations

import contextlib
import json
from typing import Any, Literal

from pydantic import Field

from claude_orchestrator import Batch, MergeJob, Outcome, PublishJob, PullRequest, StoreError
from claude_orchestrator_mcp.errors import error_fields, shortened
from claude_orchestrator_mcp.tool import Output
from claude_orchestrator_mcp.tools.fields import (
    PREVIEW_CHARACTERS,
    TAIL_CHARACTERS,
    Failure,
    denied_tools,
    page_of_items,
)
from claude_orchestrator_mcp.tools.views.states import State, brief_failure, state_of

_PAGE = 50


class TaskView(Output):
    name: str
    status: Literal["pending", "running", "done", "failed", "skipped", "cancelled"]
    job_id: str | None
    """Its newest run, which every tool for a run takes."""
    session_id: str | None = None
    """Pass it to claude_run_local as `resume` to go on with the task."""
    branch: str | None
    cost_usd: float | None
    result: str | None = None
    output: Any = None
    truncated: bool = False
    """Whether `result` is shortened or `output` left out. claude_get_session has them whole."""
    files_total: int | None = None
    permission_denials: list[str] = Field(default_factory=list)
    error: Failure | None
    skipped_because: str | None
    merge: str | None
    """Its fate in the latest merge, such as "applied" or "conflict"."""
    pull_request: str | None


class BatchView(State):
    tasks: list[TaskView]
    next_offset: int | None


class Merged(Output):
    """The lists have the names of tasks."""

    branch: str
    commit: str
    onto: str
    applied: list[str]
    redone: list[str]
    """Among `applied`, as Claude made them again."""
    conflicts: list[str]
    broken: list[str]
    """They merge, and then a check fails."""
    blocked: list[str]
    unchanged: list[str]
    missing: list[str]
    """They are done, but were discarded."""
    unfinished: list[str]
    flaky: list[str]
    reasons: dict[str, str]
    """Why each task was left out, for a page of them."""
    files: dict[str, list[str]]
    """Where each of those conflicts."""
    checks: list[str]
    """Those that the branch has passed. If there is none, nothing was checked."""


class MergeView(State):
    result: Merged | None
    """Null unless it is done."""
    next_offset: int | None


class Round(Output):
    job_id: str
    reasons: list[str]
    status: str


class PullView(Output):
    name: str | None
    """Its task, in a batch."""
    url: str | None
    """Null if none was opened."""
    number: int | None
    repo: str | None
    branch: str | None
    base: str | None
    state: Literal["open", "merged", "closed"] | None
    draft: bool
    checks: Literal["pending", "passed", "failed", "none"]
    failed_checks: list[str]
    rounds: list[Round]
    """Its repairs."""
    warnings: list[str]
    error: Failure | None


class Publication(State):
    pull_requests: list[PullView]
    next_offset: int | None


def batch_view(batch: Batch, offset: int) -> BatchView:
    state = state_of(batch)
    outcomes, next_offset = page_of_items(batch, offset, _PAGE)
    return BatchView.of(state, tasks=list(map(_task, outcomes)), next_offset=next_offset)


def merge_view(job: MergeJob, offset: int) -> MergeView:
    state, result, next_offset = _with_whole_error(job), None, None
    if merged := job.result:
        names, next_offset = page_of_items(merged.reasons, offset, _PAGE)
        result = Merged.of(
            merged,
            reasons={name: shortened(merged.reasons[name], TAIL_CHARACTERS) for name in names},
            files={name: merged.files[name][:20] for name in names if name in merged.files},
        )
    return MergeView.of(state, result=result, next_offset=next_offset)


def publication_view(job: PublishJob, offset: int) -> Publication:
    state = _with_whole_error(job)
    pulls, next_offset = page_of_items(job.pull_requests, offset, _PAGE)
    return Publication.of(state, pull_requests=list(map(_pull, pulls)), next_offset=next_offset)


def _with_whole_error(job: MergeJob | PublishJob) -> State:
    state = state_of(job)
    return State.of(state, error=state.error and job.error and error_fields(job.error))


def _task(outcome: Outcome) -> TaskView:
    pull = outcome.pull_request
    fields: dict[str, Any] = {
        "job_id": next(reversed(outcome.job_ids), None),
        "result": None,
        "error": brief_failure(outcome.error),
        "pull_request": pull and pull.url,
    }
    # One task's damaged record must not hide the others. Its `error` tells of it.
    with contextlib.suppress(StoreError):
        if result := outcome.result:
            text = shortened(result.text, PREVIEW_CHARACTERS)
            is_small = len(json.dumps(result.output)) <= TAIL_CHARACTERS
            fields |= {
                "job_id": result.job_id,
                "session_id": result.session_id,
                "result": text,
                "output": result.output if is_small else None,
                "truncated": text != result.text or not is_small,
                "files_total": len(result.changes.files) if result.changes else None,
                "permission_denials": denied_tools(result.permission_denials),
            }
    return TaskView.of(outcome, **fields)


def _pull(pull: PullRequest) -> PullView:
    failed = [name for name, state in pull.check_states.items() if state == "failed"]
    return PullView.of(pull, failed_checks=failed, error=brief_failure(pull.error))
