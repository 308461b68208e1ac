"""Starting a headless run."""

from __future__ import annotations

import contextlib
from typing import Annotated, Any, Literal

from pydantic import Field

from claude_orchestrator import (
    JobInfo,
    JobNotFound,
    LocalRun,
    PolicyRefused,
    RunOptions,
    Session,
    SessionNotFound,
    list_jobs,
)
from claude_orchestrator_mcp.call import Call
from claude_orchestrator_mcp.tool import Arguments, tool
from claude_orchestrator_mcp.tools.access import OURS, is_ours
from claude_orchestrator_mcp.tools.fields import (
    Effort,
    Folder,
    Model,
    Seconds,
    Text,
    Uuid,
    allowed_folder,
)
from claude_orchestrator_mcp.tools.local_job import LocalJob, report

ToolName = Literal[
    "Read", "Glob", "Grep", "Edit", "Write", "NotebookEdit", "Bash", "WebFetch", "WebSearch"
]


class RunLocal(Arguments):
    cwd: Folder
    """The absolute path of the folder to work in, within the server's roots."""
    prompt: Text
    """The task, complete in itself: this Claude does not see your conversation."""
    resume: Uuid | None = None
    """The `session_id` of an earlier job within the roots, to go on with its conversation."""
    model: Model | None = None
    """An alias such as "sonnet" or "opus", or a model's full name. Default: the user's own."""
    effort: Effort | None = None
    """How hard the model thinks. More is slower and costs more."""
    permission_mode: Literal["dontAsk", "acceptEdits", "plan", "auto"] = "dontAsk"
    """dontAsk: read, and use only `allowed_tools`. acceptEdits: also edit files in `cwd`.
    plan: only propose. auto: the CLI judges each action; needs the server's leave for Bash."""
    allowed_tools: Annotated[list[ToolName], Field(max_length=20)] | None = None
    """Tools to approve in advance. Bash needs the server's leave."""
    max_turns: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Stop after this many model turns."""
    max_cost_usd: Annotated[float, Field(gt=0, le=10_000)] | None = None
    """Stop at this cost, in US dollars. It may be passed by one model call."""
    timeout_s: Seconds | None = None
    """Stop the run after this many seconds. Default: the server's limit, usually 300."""
    worktree: bool | None = None
    """Work in a separate git worktree, and leave the checkout untouched until claude_apply_run.
    Use it for runs that write side by side. Default: false, but a resumed worktree run goes on
    in its worktree."""
    verify: Text | None = None
    """A shell command, such as "pytest -q", that must succeed for the run to count as done.
    Needs the server's leave for Bash."""
    attempts: Annotated[int, Field(ge=1, le=20)] = 1
    """While `verify` fails, its output goes back to Claude, for up to this many attempts."""


@tool("Run Claude Code in a folder", destructive=True, open_world=True)
def claude_run_local(args: RunLocal, call: Call) -> LocalJob:
    """Hand one task to Claude Code in a folder on this machine: a question about the code, a
    review, or an edit. It spends the user's Claude usage. By default it can only read; with
    permission_mode "acceptEdits" it changes files.

    Answers within 2 s with a job_id, while the run goes on. Next, call claude_get_session with
    session=job_id and wait_s=40 until the status is no longer "starting" or "running". Then
    claude_get_diff shows the changes, and claude_revert_run undoes them.
    """
    cwd = allowed_folder(call, args.cwd)
    resume = args.resume and args.resume.lower()
    earlier = _last_job(call, resume) if resume else None
    # Only that run's branch holds the files that the conversation remembers writing.
    follows = earlier if args.worktree is not False and _left_worktree(earlier, cwd) else None
    worktree = bool(args.worktree or follows)
    options = RunOptions(
        cwd=cwd,
        model=args.model,
        effort=args.effort,
        permission_mode=args.permission_mode,
        allowed_tools=args.allowed_tools,
        shell="Bash" in (args.allowed_tools or ()) or args.permission_mode == "auto",
        max_turns=args.max_turns,
        max_cost_usd=args.max_cost_usd,
        timeout=args.timeout_s or call.settings.timeout,
        worktree=worktree,
        verify=args.verify,
        attempts=args.attempts,
        policy=call.policy,
        detach=True,
        metadata=OURS | {"permission_mode": args.permission_mode, "worktree": worktree},
    )
    if follows:
        job = _follow_up(follows, args.prompt, options)
    else:
        options["resume"] = resume
        job = LocalRun.start(args.prompt, **options)
    with call.on_cancel(job.cancel):
        call.wait_briefly(job.wait)
    return report(job, call.policy)


def _last_job(call: Call, session_id: str) -> JobInfo:
    """The conversation's latest job. The CLI itself would resume one of any folder."""
    for info in list_jobs():
        if info.kind in ("local", "session") and call.policy.covers(info.cwd):
            attach = LocalRun.attach if info.kind == "local" else Session.attach
            with contextlib.suppress(JobNotFound):  # Pruned meanwhile.
                if attach(info.job_id).session_id == session_id:
                    return info
    raise SessionNotFound(
        f"No stored job within the roots has the conversation {session_id}.",
        recovery="Pass the session_id of a job that claude_list_jobs shows, or leave out `resume`.",
    )


def _left_worktree(info: JobInfo | None, cwd: str) -> bool:
    return bool(info and info.cwd == cwd and is_ours(info) and info.metadata.get("worktree"))


def _follow_up(earlier: JobInfo, prompt: str, options: RunOptions) -> LocalRun[Any]:
    try:
        return LocalRun.attach(earlier.job_id).follow_up(prompt, **options)
    except PolicyRefused as error:
        if error.code != "REPO_NOT_ALLOWED":
            raise
        # The folder has been checked, so it is the policy itself that differs.
        raise PolicyRefused(
            f"{earlier.job_id} ran under other settings of the server, so its worktree cannot be "
            "taken up again.",
            recovery="Call claude_apply_run for that job, then call again with worktree=false.",
        ) from None
