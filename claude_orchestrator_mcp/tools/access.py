"""Which folders and jobs a client may reach. Other programs share the store."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from claude_orchestrator import (
    Batch,
    InvalidInput,
    Job,
    JobInfo,
    JobNotFound,
    PolicyRefused,
    Request,
    Session,
    StoreError,
    job_info,
    list_jobs,
)
from claude_orchestrator_mcp.tool import Call
from claude_orchestrator_mcp.tools.fields import OfSession

# The metadata that marks a job as started by this adapter.
OURS: dict[str, object] = {"started_by": "mcp"}
_TOOLSET_OF_KIND = {
    **dict.fromkeys(("local", "batch", "merge", "publish"), "local"),
    **dict.fromkeys(("session", "request"), "interactive"),
    "cloud": "cloud",
}
KINDS = tuple(_TOOLSET_OF_KIND)
# What to do with an id that was given to a tool for another kind.
_ADVICE = {
    "local": (
        "claude_get_session reads it, and claude_run_local goes on with it through `resume`. To "
        "combine runs, call claude_apply_run for each, or start them with claude_run_batch."
    ),
    "batch": (
        "claude_get_session lists its tasks, each with a job_id of its own, and claude_merge_batch "
        "makes one branch of them."
    ),
    "merge": (
        "claude_get_session and claude_get_diff read it, and claude_apply_run and claude_publish "
        "take it further."
    ),
    "publish": "claude_get_session reads it. Its work has the job_id that was published.",
    "session": "The claude_interactive tools take it as `interactive_id`.",
    "request": "claude_interactive_wait_request reads it.",
    "cloud": "claude_get_session reads it, and claude_send_followup sends it a message.",
}


def is_ours(info: JobInfo) -> bool:
    return OURS.items() <= info.metadata.items()


def is_visible(call: Call, info: JobInfo) -> bool:
    if _TOOLSET_OF_KIND.get(info.kind) not in call.settings.toolsets:
        return False
    if call.policy.covers(info.cwd):
        return info.kind != "batch" or all(map(call.policy.covers, _folders_of_tasks(info.job_id)))
    # Cloud work needs no roots. This server could have started it from any of these places.
    listed = info.cwd in (str(call.settings.cwd), *call.policy.repos)
    cloned = Path(info.cwd).is_relative_to(call.settings.repo_cache)
    return info.kind == "cloud" and (listed or cloned)


def _folders_of_tasks(batch_id: str) -> Iterator[str]:
    """In another program's batch, each task may have a folder of its own."""
    for outcome in Batch.attach(batch_id):
        for job_id in outcome.job_ids[-1:]:
            with contextlib.suppress(JobNotFound, StoreError):
                yield job_info(job_id).cwd


def require_roots(call: Call) -> None:
    if not call.policy.roots:
        call.policy.check_folder("/")  # Raises the library's LOCAL_RUNS_DISABLED.


def allowed_folder(call: Call, path: str) -> str:
    """Return the folder with its links resolved. Raise unless local work may use it."""
    call.policy.check_folder(path)
    if not os.path.isdir(path):
        raise PolicyRefused(f"{path!r} is not a folder. Name one that exists.")
    return os.path.realpath(path)


def find_job(call: Call, job_id: str, *kinds: str) -> JobInfo:
    """Find a job of one of these kinds. A job outside the roots is reported as unknown."""
    if "cloud" not in kinds:
        require_roots(call)
    unknown = JobNotFound(f"There is no job {job_id} that this server can reach.")
    try:
        info = describe(job_id)
    except JobNotFound:
        raise unknown from None
    if not is_visible(call, info):
        if info.kind != "cloud":
            require_roots(call)
        raise unknown
    if info.kind not in kinds:
        raise InvalidInput(
            f"{job_id} is a {info.kind} job, and this tool takes a {' or '.join(kinds)} job. "
            f"{_ADVICE[info.kind]}"
        )
    return info


def attach(call: Call, job_id: str, *kinds: str) -> Any:
    """Return the handle of a job that `find_job` finds."""
    return Job.attach(find_job(call, job_id, *kinds).job_id)


def describe(job_id: str) -> JobInfo:
    """Do what `job_info` does, for a batch too. A request is described as its session is."""
    if job_id.startswith("batch_"):
        return Batch.attach(job_id).info
    if job_id.startswith("req_"):
        return replace(job_info(Request.attach(job_id).job_id), job_id=job_id, kind="request")
    return job_info(job_id)


def name_of(info: JobInfo) -> str | None:
    """A batch's name, or the one that a client gave to a run or a task."""
    name = info.title if info.kind == "batch" else is_ours(info) and info.metadata.get("name")
    return name if isinstance(name, str) else None


def find_session(call: Call, args: OfSession) -> Session:
    session = Session.attach(find_job(call, args.interactive_id, "session").job_id)
    if os.path.realpath(args.cwd) not in (str(session.origin), str(session.cwd)):
        raise JobNotFound(
            f"{session.job_id} is not a session of {args.cwd!r}. Pass cwd={str(session.origin)!r}."
        )
    return session


def sessions_in(call: Call, cwd: str) -> Iterator[Session]:
    """Return the sessions that were started for this folder, newest first."""
    call.policy.check_folder(cwd)
    folder = os.path.realpath(cwd)
    return (Session.attach(i.job_id) for i in list_jobs(kind="session") if i.cwd == folder)


def may_type(call: Call, session: Session) -> bool:
    """Whether this kind of server started the session, under a policy no wider than ours."""
    info = job_info(session.job_id)
    if call.policy.sandbox and not info.metadata.get("sandboxed"):
        return False
    return is_ours(info) and (call.policy.shell or not info.metadata.get("shell_allowed", True))


def find_session_to_type_in(call: Call, args: OfSession) -> Session:
    session = find_session(call, args)
    if not may_type(call, session):
        raise PolicyRefused(
            f"{session.job_id} was started by another program, or with more leave than this server "
            "has, so it can only be read or stopped.",
            code="SESSION_READ_ONLY",
            recovery="Start a session of your own with claude_interactive_start.",
        )
    return session
