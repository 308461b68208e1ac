"""The short state of a job of any kind, which is what a client needs to choose its next call."""

from __future__ import annotations

import contextlib
from collections import Counter
from typing import Any

from pydantic import Field

from claude_orchestrator import (
    Batch,
    Cancelled,
    CloudSession,
    Job,
    LocalRun,
    MergeJob,
    OrchestratorError,
    PublishJob,
    Request,
    Session,
    StoreError,
    ToolCall,
)
from claude_orchestrator_mcp.errors import error_fields, shortened, with_details
from claude_orchestrator_mcp.tool import Call, Output
from claude_orchestrator_mcp.tools.access import describe, name_of
from claude_orchestrator_mcp.tools.fields import PREVIEW_CHARACTERS, Failure, denied_tools

_INPUT_CHARACTERS = 2000


class PendingCall(Output):
    job_id: str
    """The run that waits."""
    task: str | None
    """Its name in the batch."""
    call_id: str
    name: str
    """The tool, such as "Write", "AskUserQuestion" or "ExitPlanMode"."""
    input: dict[str, Any]
    input_truncated: bool
    """If so, claude_get_session for that run shows more of it."""


class State(Output):
    job_id: str
    kind: str
    name: str | None
    status: str
    ended: bool
    summary: str | None = None
    """The answer in brief, or how the tasks, the merge or the pull requests stand."""
    branch: str | None = None
    cost_usd: float | None
    permission_denials: list[str] = Field(default_factory=list)
    """Tools that Claude tried and was not allowed."""
    error: Failure | None
    pending: list[PendingCall] = Field(default_factory=list)
    """The calls that wait for claude_answer."""
    running: dict[str, str] = Field(default_factory=dict)
    """The job_id of each of a batch's tasks that is at work, by name."""


def state_of(job: Job) -> State:
    # It is read first, so that no other field is older than it.
    ended = job.ended
    info = describe(job.request_id if isinstance(job, Request) else job.job_id)
    fields = {"name": name_of(info), "ended": ended, "status": job.status} | _own_fields(job)
    return State.of(info, **fields, error=brief_failure(job.error))


def state_after_start(call: Call, job: Job) -> State:
    """Give a new batch, merge or publication a moment to fail."""
    call.wait_for_start(job, job.wait)
    raise_if_failed(job)
    return state_of(job)


def raise_if_failed(job: Job) -> None:
    """Raise what `wait` would. It raises nothing for a failed task or an open pull request."""
    try:
        with contextlib.suppress(TimeoutError, Cancelled):
            job.wait(0)
    except OrchestratorError as error:
        raise with_details(error, job_id=job.job_id) from None


def brief_failure(error: OrchestratorError | None) -> dict[str, Any] | None:
    if error is None or isinstance(error, Cancelled):
        return None
    return error_fields(error, 2 * PREVIEW_CHARACTERS)


def pending_calls(
    job: LocalRun[Any] | Session | Request,
    characters: int = _INPUT_CHARACTERS,
    task: str | None = None,
) -> list[PendingCall]:
    """`characters` is the most of each text in a call's input."""
    calls = []
    for call in job.pending:
        shown = {
            k: shortened(v, characters) if type(v) is str else v for k, v in call.input.items()
        }
        fields = {"job_id": job.job_id, "task": task, "call_id": call.id, "input": shown}
        calls.append(PendingCall.of(call, **fields, input_truncated=shown != call.input))
    return calls


def _own_fields(job: Job) -> dict[str, Any]:
    match job:
        case LocalRun() if result := job.result:
            return _of_answer(result.text, result.permission_denials) | {"branch": result.branch}
        case Request() if reply := job.reply:
            return _of_answer(reply.text, reply.permission_denials) | {"cost_usd": reply.cost_usd}
        case Request():
            return {"pending": pending_calls(job), "cost_usd": None}
        case Session():
            return {"pending": pending_calls(job), "name": job.name, "branch": job.branch}
        case LocalRun():
            return {"pending": pending_calls(job)}
        case Batch():
            return _of_batch(job)
        case MergeJob() if merged := job.result:
            return {"summary": str(merged), "branch": merged.branch, "cost_usd": merged.cost_usd}
        case PublishJob():
            lines = (f"{pull.url or ''} {pull}".strip() for pull in job.pull_requests)
            return {"summary": shortened("\n".join(lines), PREVIEW_CHARACTERS)}
        case CloudSession():
            return {"summary": job.url}
    return {}


def _of_answer(text: str, denials: list[ToolCall]) -> dict[str, Any]:
    summary = shortened(text, PREVIEW_CHARACTERS)
    return {"summary": summary, "permission_denials": denied_tools(denials)}


def _of_batch(batch: Batch) -> dict[str, Any]:
    outcomes, denied = list(batch), set()
    for outcome in outcomes:
        with contextlib.suppress(StoreError):
            denied.update(denied_tools(r.permission_denials if (r := outcome.result) else ()))
    counts, runs = Counter(outcome.status for outcome in outcomes), batch.active_runs
    return {
        "summary": ", ".join(f"{count} {status}" for status, count in counts.items()),
        "permission_denials": sorted(denied),
        "pending": [call for name, run in runs.items() for call in pending_calls(run, task=name)],
        "running": {name: run.job_id for name, run in runs.items()},
    }
