"""Starting a headless run."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field

from claude_orchestrator import LocalRun, RunOptions, list_jobs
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
    """The `session_id` of an earlier run in the same folder, to go on with its conversation."""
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
    worktree: bool = False
    """Work in a separate git worktree, and leave the checkout untouched until claude_apply_run.
    Use it for runs that write side by side. With `resume`, it goes on in the same worktree."""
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
        worktree=args.worktree,
        verify=args.verify,
        attempts=args.attempts,
        policy=call.policy,
        detach=True,
        metadata=OURS | {"permission_mode": args.permission_mode, "worktree": args.worktree},
    )
    resume = args.resume and args.resume.lower()
    if resume and args.worktree and (earlier := _last_worktree_run(cwd, resume)):
        job = earlier.follow_up(args.prompt, **options)
    else:
        options["resume"] = resume
        job = LocalRun.start(args.prompt, **options)
    with call.on_cancel(job.cancel):
        call.wait_briefly(job.wait)
    return report(job, call.policy)


def _last_worktree_run(cwd: str, session_id: str) -> LocalRun[Any] | None:
    """The run whose branch holds the files that this conversation remembers writing."""
    for info in list_jobs(kind="local"):
        if info.cwd == cwd and is_ours(info):
            job = LocalRun.attach(info.job_id)
            if job.session_id == session_id:
                return job if info.metadata["worktree"] else None
    return None
