"""Finding, following and cancelling jobs, local and cloud alike."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from claude_orchestrator import CloudSession, JobNotFound, LocalRun, list_jobs
from claude_orchestrator_mcp.tool import DEFAULT_WAIT_SECONDS, Arguments, Call, Output, tool
from claude_orchestrator_mcp.tools import cloud, local
from claude_orchestrator_mcp.tools.access import find_job, is_visible, require_roots
from claude_orchestrator_mcp.tools.cloud import CloudJob, Reference, Repository
from claude_orchestrator_mcp.tools.fields import Cli, Offset, cli_fields, page_of_items
from claude_orchestrator_mcp.tools.local import LocalJob

Kind = Literal["local", "cloud", "session"]


class GetSession(Arguments):
    session: Reference
    """A job_id, or a cloud session's id ("session_..." or "cse_...") or claude.ai/code URL."""
    repo: Repository | None = None
    """The GitHub repository ("owner/name") of a cloud session that was started elsewhere."""
    wait_s: Annotated[float, Field(ge=0, le=3600)] = 0
    """For a job: wait up to this many seconds for its end. 40 is safe with any client. For a
    cloud session: the time allowed for the look-up, if it needs more than 40."""
    result_offset: Offset = 0
    """Where in a long `result` to start: the `result_next_offset` of the page before."""


class CancelSession(Arguments):
    session: Reference
    """A job_id, or the id or URL of a cloud session whose creation has not ended."""


class ListJobs(Arguments):
    kind: Kind | None = None
    """Only local runs, cloud creations or interactive sessions. Default: all."""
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


class Cancellation(Output):
    job: CloudJob | None
    local_job: LocalJob | None
    cancelled: bool
    """Whether this call cancelled the job. False if it had already ended."""
    stopped: bool
    """Whether all of its processes are gone."""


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


@tool("Get a job's or a cloud session's state", read_only=True, open_world=True)
def claude_get_session(args: GetSession, call: Call) -> Found:
    """Follow a job, or look up a cloud session. It changes none of the user's files.

    With a job_id it gives `local_job` for a local run, or `job` for a cloud session's creation,
    also after a restart of this server. Pass wait_s=40, and call again until the status is
    "done", "failed" or "cancelled". Most failures come as an error that still holds what the run
    did. After a local run, call claude_get_diff.

    With a cloud session's id or URL it gives the branch and pull request, once there are any.
    """
    if not args.session.startswith("job_"):
        return _inspect(args, call)
    job = _attach(call, args.session)
    call.wait(job.wait, args.wait_s, f"Waiting for {args.session}")
    if isinstance(job, CloudSession):
        creation = cloud.view_or_raise(job)
        return Found(job=creation, session_id=creation.session_id)
    run = local.view_or_raise(job, call.policy, args.result_offset)
    return Found(local_job=run, session_id=run.session_id)


@tool("Cancel a job", destructive=True, idempotent=True)
def claude_cancel_session(args: CancelSession, call: Call) -> Cancellation:
    """Stop a local run, or the creation of a cloud session, with every process that it started.
    Use it when the work is no longer wanted. A cloud session that already exists goes on: only
    the user can stop it, at its URL.

    Files that a local run has changed stay changed. Call claude_get_diff to see them, and
    claude_revert_run to undo them.
    """
    job_id = args.session if args.session.startswith("job_") else _creation_of(call, args.session)
    job = _attach(call, job_id)
    was_running = not job.ended
    stopped = call.cancel_job(job, DEFAULT_WAIT_SECONDS, f"Stopping {job_id}")
    return Cancellation(
        job=cloud.view(job) if isinstance(job, CloudSession) else None,
        local_job=local.view(job, call.policy) if isinstance(job, LocalRun) else None,
        cancelled=was_running and (job.status == "cancelled" or not stopped),
        stopped=stopped,
    )


@tool("List jobs", read_only=True)
def claude_list_jobs(args: ListJobs, call: Call) -> Jobs:
    """List the jobs that this server can reach, running and ended, newest first. Use it to find a
    job_id again, such as after a restart, or to see what is still running. It changes nothing.

    Call claude_get_session for a local or cloud job, and claude_interactive_read for a session.
    """
    if args.kind != "cloud" and (args.kind or call.settings.toolsets & {"local", "interactive"}):
        require_roots(call)
    visible = (info for info in list_jobs(kind=args.kind) if is_visible(call, info))
    found, next_offset = page_of_items(visible, args.offset, args.limit)
    jobs = [ListedJob.of(info, title=info.title[:200]) for info in found]
    return Jobs(jobs=jobs, next_offset=next_offset)


def _attach(call: Call, job_id: str) -> LocalRun | CloudSession:
    is_local = find_job(call, job_id, "local", "cloud").kind == "local"
    return LocalRun.attach(job_id) if is_local else CloudSession.attach(job_id)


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
