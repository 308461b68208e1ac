"""Finding, reading and cancelling jobs of every kind."""

from __future__ import annotations

import contextlib
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from claude_orchestrator import (
    Batch,
    CloudSession,
    JobInfo,
    JobNotFound,
    LocalRun,
    MergeJob,
    StoreError,
    list_jobs,
)
from claude_orchestrator_mcp.tool import DEFAULT_WAIT_SECONDS, Arguments, Call, Output, tool
from claude_orchestrator_mcp.tools import cloud
from claude_orchestrator_mcp.tools.access import attach, is_visible, name_of, require_roots
from claude_orchestrator_mcp.tools.cloud import CloudJob, Reference, Repository
from claude_orchestrator_mcp.tools.fields import ID_PREFIXES, Cli, Offset, cli_fields, page_of_items
from claude_orchestrator_mcp.tools.views import outcomes, runs
from claude_orchestrator_mcp.tools.views.outcomes import BatchView, MergeView, Publication
from claude_orchestrator_mcp.tools.views.runs import LocalJob
from claude_orchestrator_mcp.tools.views.states import State, raise_if_failed, state_of

Kind = Literal["local", "cloud", "session", "batch", "merge", "publish"]
# Sessions have tools of their own.
_READ_HERE = ("local", "cloud", "batch", "merge", "publish")


class GetSession(Arguments):
    session: Reference
    """A job_id, or a cloud session's id ("session_..." or "cse_...") or claude.ai/code URL."""
    repo: Repository | None = None
    """The GitHub repository ("owner/name") of a cloud session that was started elsewhere."""
    wait_s: Annotated[float, Field(ge=0, le=3600)] = 0
    """For a job: wait up to this many seconds for its end, or until it needs an answer. 40 is
    safe with any client. For a cloud session: the time allowed for the look-up, if it needs
    more than 40."""
    result_offset: Offset = 0
    """Where in a long `result` to start: the `result_next_offset` of the page before."""
    offset: Offset = 0
    """Where to start among tasks, a merge's reasons or pull requests: the last `next_offset`."""
    failure_as_data: bool = False
    """Describe a failed job in the reply, and not in an error, which a client may cut short."""


class CancelSession(Arguments):
    session: Reference
    """A job_id, or the id or URL of a cloud session whose creation has not ended."""


class ListJobs(Arguments):
    kind: Kind | None = None
    """Only the jobs of this kind. "local" is a run, also that of a task. Default: all."""
    limit: Annotated[int, Field(ge=1, le=200)] = 20
    """The most jobs to return."""
    offset: Offset = 0
    """How many jobs to pass over: the `next_offset` of the page before."""


class Found(Output):
    job: CloudJob | None = None
    """For the job_id of a cloud session's creation."""
    local_job: LocalJob | None = None
    """For the job_id of a local run."""
    session_id: str | None
    repo: str | None = None
    branch: str | None = None
    """What a cloud session has pushed. Neither this nor a pull request means that it is done."""
    base_branch: str | None = None
    pr_number: int | None = None
    pr_url: str | None = None
    pr_source: Literal["output", "gh"] | None = None
    pr_error: str | None = None
    """Why it is not known whether there is a pull request."""
    parsed: bool = False
    """Whether a cloud session's branch was found."""
    args: list[str] = Field(default_factory=list)
    cli: Cli | None = None
    batch: BatchView | None = None
    merge: MergeView | None = None
    publication: Publication | None = None


class Cancellation(Output):
    job: CloudJob | None
    local_job: LocalJob | None
    cancelled: bool
    """Whether this call cancelled the job. False if it had already ended."""
    stopped: bool
    """Whether all of its processes are gone."""
    state: State | None
    """For a batch, a merge or a publication."""


class ListedJob(Output):
    job_id: str
    kind: Kind
    status: str
    title: str
    cwd: str
    created_at: datetime
    ended_at: datetime | None
    error_code: str | None
    cost_usd: float | None


class Jobs(Output):
    jobs: list[ListedJob]
    next_offset: int | None
    """Null on the last page."""


# It is not read-only, since a look-up clones the session's repository into the cache.
@tool("Get a job's or a cloud session's state", idempotent=True, open_world=True)
def claude_get_session(args: GetSession, call: Call) -> Found:
    """Follow a job, or look up a cloud session. It changes none of the user's files.

    With a job_id it gives `local_job` for a local run, `job` for a cloud session's creation, or
    `batch`, `merge` or `publication`, also after a restart of this server. Pass wait_s=40, and
    call again until the status is "done", "failed" or "cancelled"; answer what is in `pending`
    with claude_answer. Most failures come as an error that still holds what the run did. After a
    local run, call claude_get_diff.

    With a cloud session's id or URL it gives the branch and pull request, once there are any.
    For that it clones the repository into the server's cache.
    """
    if not args.session.startswith(ID_PREFIXES):
        return _inspect(args, call)
    job = attach(call, args.session, *_READ_HERE)
    call.wait_for_any([job], args.wait_s, f"Waiting for {args.session}")
    if isinstance(job, CloudSession):
        creation = cloud.view(job) if args.failure_as_data else cloud.view_or_raise(job)
        return Found(job=creation, session_id=creation.session_id)
    if isinstance(job, LocalRun):
        view = runs.view if args.failure_as_data else runs.view_or_raise
        run = view(job, call.policy, args.result_offset)
        return Found(local_job=run, session_id=run.session_id)
    if not args.failure_as_data:
        raise_if_failed(job)
    if isinstance(job, Batch):
        return Found(batch=outcomes.batch_view(job, args.offset), session_id=None)
    if isinstance(job, MergeJob):
        return Found(merge=outcomes.merge_view(job, args.offset), session_id=None)
    return Found(publication=outcomes.publication_view(job, args.offset), session_id=None)


@tool("Cancel a job", destructive=True, idempotent=True)
def claude_cancel_session(args: CancelSession, call: Call) -> Cancellation:
    """Stop a local run, a batch, a merge, a publication or the creation of a cloud session, with
    every process that it started. Use it when the work is no longer wanted. A cloud session that
    already exists goes on: only the user can stop it, at its URL.

    Files that a local run has changed stay changed. Call claude_get_diff to see them, and
    claude_revert_run to undo them.
    """
    is_job = args.session.startswith(ID_PREFIXES)
    job_id = args.session if is_job else _creation_of(call, args.session)
    job = attach(call, job_id, *_READ_HERE)
    was_running = not job.ended
    stopped = call.cancel_job(job, DEFAULT_WAIT_SECONDS, f"Stopping {job_id}")
    return Cancellation(
        job=cloud.view(job) if isinstance(job, CloudSession) else None,
        local_job=runs.view(job, call.policy) if isinstance(job, LocalRun) else None,
        cancelled=was_running and (job.status == "cancelled" or not stopped),
        stopped=stopped,
        state=None if isinstance(job, CloudSession | LocalRun) else state_of(job),
    )


@tool("List jobs", read_only=True)
def claude_list_jobs(args: ListJobs, call: Call) -> Jobs:
    """List the jobs that this server can reach, running and ended, newest first. Use it to find a
    job_id again, such as after a restart, or to see what is still running. It changes nothing.

    Call claude_interactive_read for a session, and claude_get_session for any other.
    """
    if args.kind != "cloud" and (args.kind or call.settings.toolsets & {"local", "interactive"}):
        require_roots(call)
    visible = (info for info in _newest_first(args.kind) if is_visible(call, info))
    found, next_offset = page_of_items(visible, args.offset, args.limit)
    jobs = [ListedJob.of(info, title=(name_of(info) or info.title)[:200]) for info in found]
    return Jobs(jobs=jobs, next_offset=next_offset)


def _newest_first(kind: Kind | None) -> list[JobInfo]:
    found = [] if kind == "batch" else list_jobs(kind=kind)
    for batch in Batch.list() if kind in (None, "batch") else ():
        with contextlib.suppress(StoreError):
            found.append(batch.info)
    return sorted(found, key=lambda info: info.created_at, reverse=True)


def _creation_of(call: Call, reference: str) -> str:
    job_id = cloud.attach(call, reference).job_id
    if job_id is None:
        raise JobNotFound(
            f"No job here created {reference}, so there is nothing to stop on this machine.",
            recovery="Only the user can stop a cloud session, at its claude.ai/code URL.",
        )
    return job_id


def _inspect(args: GetSession, call: Call) -> Found:
    session = cloud.attach(call, args.session)
    seen = cloud.ask_cloud(
        call, lambda seconds: session.inspect(repo=args.repo, timeout=seconds), args.wait_s
    )
    return Found.of(seen, parsed=bool(seen.branch), **cli_fields(seen.cli))
