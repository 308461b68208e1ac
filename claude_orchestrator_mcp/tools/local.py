"""Starting a headless run, or the next turn of an earlier one."""

from __future__ import annotations

import contextlib
from typing import Any

from claude_orchestrator import (
    GitError,
    Job,
    JobInfo,
    JobNotFound,
    LocalRun,
    PolicyRefused,
    Role,
    Session,
    SessionNotFound,
    list_jobs,
)
from claude_orchestrator_mcp.errors import with_details
from claude_orchestrator_mcp.tool import Call, tool
from claude_orchestrator_mcp.tools.access import OURS, is_ours
from claude_orchestrator_mcp.tools.fields import Name, Text, Uuid
from claude_orchestrator_mcp.tools.run_options import RunArguments, run_options
from claude_orchestrator_mcp.tools.views.runs import LocalJob, view_or_raise


class RunLocal(RunArguments):
    prompt: Text
    """The task, complete in itself: this Claude does not see your conversation."""
    name: Name | None = None
    """A label for claude_wait and lists."""
    resume: Uuid | None = None
    """The `session_id` of an earlier job within the roots, to go on with its conversation."""


@tool("Run Claude Code in a folder", destructive=True, open_world=True)
def claude_run_local(args: RunLocal, call: Call) -> LocalJob:
    """Hand one task to Claude Code in a folder on this machine: a question about the code, a
    review, or an edit. It spends the user's Claude usage. By default it can only read; with
    permission_mode "acceptEdits" it changes files.

    Answers within 2 s with a job_id, while the run goes on. Next, call claude_get_session with
    session=job_id and wait_s=40 until the status is no longer "starting" or "running", or
    claude_wait for several jobs. Then claude_get_diff shows the changes, and claude_revert_run
    undoes them.
    """
    options = run_options(args, call)
    options["metadata"] = OURS | args.chosen("name")
    resume = args.resume and args.resume.lower()
    earlier = _last_job(call, resume) if resume else None
    # Only that run's branch holds the files that the conversation remembers writing.
    if earlier and args.worktree is not False and _used_worktree(earlier, options["cwd"]):
        job = _follow_up(earlier, args.prompt, options)
    else:
        options.setdefault("worktree", bool(args.role and Role.named(args.role).writes))
        job = LocalRun.start(args.prompt, resume=resume, **options)
    call.wait_for_start(job, job.wait)
    return view_or_raise(job, call.policy)


def _last_job(call: Call, session_id: str) -> JobInfo:
    """Find the conversation's latest job within the roots. The CLI would resume any folder's."""
    for info in list_jobs():
        if info.kind in ("local", "session") and call.policy.covers(info.cwd):
            with contextlib.suppress(JobNotFound):  # Pruned meanwhile.
                job = Job.attach(info.job_id)
                if isinstance(job, LocalRun | Session) and job.session_id == session_id:
                    return info
    raise SessionNotFound(
        f"No stored job within the roots has the conversation {session_id}.",
        recovery="Pass the session_id of a job that claude_list_jobs shows, or leave out `resume`.",
    )


def _used_worktree(info: JobInfo, cwd: str) -> bool:
    is_our_run = info.kind == "local" and info.cwd == cwd and is_ours(info)
    return is_our_run and LocalRun.attach(info.job_id).isolated


def _follow_up(earlier: JobInfo, prompt: str, options: dict[str, Any]) -> LocalRun[Any]:
    try:
        return LocalRun.attach(earlier.job_id).follow_up(prompt, **options)
    except GitError as error:
        advice = "If its branch was discarded, call again with worktree=false, or with no `resume`."
        raise with_details(error, recovery=advice) from None
    except PolicyRefused as error:
        if error.code != "REPO_NOT_ALLOWED":
            raise
        # The folder has been checked, so it is the policy itself that differs.
        raise PolicyRefused(
            f"{earlier.job_id} ran under other settings of the server, so its worktree cannot be "
            "taken up again.",
            recovery="Call claude_apply_run for that job, then call again with worktree=false.",
        ) from None
