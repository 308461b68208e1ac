"""Starting a headless run, and describing one to the client."""

from __future__ import annotations

import collections
import contextlib
import json
from typing import Annotated, Any, Literal

from pydantic import Field

from claude_orchestrator import (
    ApiError,
    AssistantMessage,
    AttemptStarted,
    BudgetExceeded,
    Cancelled,
    Changes,
    CommandEnded,
    Job,
    JobInfo,
    JobNotFound,
    LocalRun,
    NotSignedIn,
    OrchestratorError,
    Policy,
    PolicyRefused,
    RunOptions,
    RunResult,
    Session,
    SessionNotFound,
    TurnEnded,
    TurnLimit,
    job_info,
    list_jobs,
)
from claude_orchestrator_mcp.errors import error_fields, with_details
from claude_orchestrator_mcp.tool import Arguments, Call, Output, tool
from claude_orchestrator_mcp.tools.access import OURS, allowed_folder, is_ours
from claude_orchestrator_mcp.tools.fields import (
    RESULT_CHARACTERS,
    TAIL_CHARACTERS,
    Cli,
    Effort,
    Failure,
    Folder,
    Model,
    Seconds,
    Text,
    Uuid,
    arguments_of,
    milliseconds,
    page,
)

MAX_FILES = 500
_LETTERS = {"added": "??", "modified": " M", "deleted": " D", "renamed": "R "}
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


class File(Output):
    path: str
    """Relative to the repository's root."""
    status: str
    """`change` in the two letters of `git status --porcelain`."""
    change: Literal["added", "modified", "deleted", "renamed"]
    """Against the files as they were when the run began."""
    old_path: str | None = Field(serialization_alias="from")


class Usage(Output):
    input_tokens: int
    output_tokens: int
    cache_creation_input_tokens: int
    cache_read_input_tokens: int


class RateLimit(Output):
    status: str
    resets_at: int | None
    """Unix seconds."""
    utilization: float | None
    type: str | None


class LocalJob(Output):
    job_id: str
    status: Literal["starting", "running", "done", "failed", "cancelled"]
    """Only "done" is a success."""
    elapsed_ms: int
    session_id: str | None
    """Pass it as `resume` to go on with the conversation."""
    cwd: str
    permission_mode: str | None
    restricted: bool | None
    """Whether the user's and the repository's hooks and MCP servers are left out."""
    assistant_messages: int
    parsed: bool
    """Whether the CLI has given its verdict on the turn."""
    subtype: str | None = None
    is_error: bool | None = None
    error: Failure | None = None
    result: str | None = None
    """Claude's last message."""
    result_next_offset: int | None = None
    """If `result` goes on, the `result_offset` to give claude_get_session."""
    num_turns: int | None = None
    attempts: int | None = None
    total_cost_usd: float | None = None
    """This run's cost; null if the CLI could not report it."""
    usage: Usage | None = None
    permission_denials: list[str] = Field(default_factory=list)
    """Tools that Claude tried and was not allowed."""
    errors: list[str] = Field(default_factory=list)
    files: list[File] | None = None
    """The first 500 changed files; null until the end, and outside git."""
    files_total: int | None = None
    branch: str | None = None
    """Where a worktree's work is, until claude_apply_run brings it into the checkout."""
    rate_limit: RateLimit | None = None
    args: list[str] = Field(default_factory=list)
    cli: Cli | None = None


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
    follows = earlier if args.worktree is not False and _used_worktree(earlier, cwd) else None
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


def _used_worktree(info: JobInfo | None, cwd: str) -> bool:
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


def view_or_raise(job: LocalRun[Any], policy: Policy, result_offset: int = 0) -> LocalJob:
    """Describe the run, or raise its error. A turn that the CLI itself ended is described."""
    seen = view(job, policy, result_offset)
    error = job.error if seen.status == "failed" else None
    if error and not (seen.parsed and _is_verdict(error)):
        fields = seen.model_dump(mode="json", by_alias=True, exclude={"args", "cli", "error"})
        raise with_details(error, args=seen.args, cli=seen.cli, local_job=fields)
    return seen


def view(job: LocalRun[Any], policy: Policy, result_offset: int = 0) -> LocalJob:
    info = job_info(job.job_id)
    transcript = _Transcript(job)
    fields = {
        "elapsed_ms": milliseconds(info.created_at, info.ended_at),
        "session_id": job.session_id,
        "permission_mode": info.metadata.get("permission_mode") if is_ours(info) else None,
        "restricted": True if is_ours(info) else None,
        "assistant_messages": transcript.messages,
        "parsed": False,
    }
    if info.ended_at:
        fields |= _ending_fields(info, job.error, transcript.verdict)
        if result := job.result:
            fields |= _result_fields(result, transcript, result_offset)
            if result.changes:
                files = changed_files(result.changes, policy)
                fields |= {"files": files[:MAX_FILES], "files_total": len(files)}
    return LocalJob.of(info, **fields)


def changed_files(changes: Changes, policy: Policy) -> list[File]:
    """List the changed files within the roots, which may hold only a part of the repository."""
    root = changes.root
    whole = policy.covers(root)
    return [
        File(
            path=file.path, status=_LETTERS[file.status], change=file.status, old_path=file.old_path
        )
        for file in changes.files
        if whole or policy.covers((root / file.path).parent)
    ]


class _Transcript:
    """Reads a run's events for the count of messages, the CLI's verdict and the last lines."""

    def __init__(self, job: LocalRun[Any]) -> None:
        self.messages = 0
        self.verdict: dict[str, Any] = {}
        self._last: collections.deque[dict[str, Any]] = collections.deque(maxlen=20)
        for event in job.events(follow=False):
            self.messages += isinstance(event, AssistantMessage)
            if isinstance(event, TurnEnded | AttemptStarted):
                self.verdict = event.raw if isinstance(event, TurnEnded) else {}
            if not isinstance(event, AttemptStarted | CommandEnded):
                self._last.append(event.raw)

    def tail(self) -> str:
        lines = (json.dumps(raw, ensure_ascii=False, separators=(",", ":")) for raw in self._last)
        return "\n".join(lines)[-TAIL_CHARACTERS:]


def _is_verdict(error: OrchestratorError) -> bool:
    is_limit = isinstance(error, TurnLimit | BudgetExceeded | ApiError)
    return is_limit and not isinstance(error, NotSignedIn)


def _ending_fields(
    info: JobInfo, error: OrchestratorError | None, verdict: dict[str, Any]
) -> dict[str, Any]:
    listed = verdict.get("errors")
    return {
        "parsed": bool(verdict),
        "subtype": verdict.get("subtype"),
        "is_error": info.status != "done",
        "error": error_fields(error) if error and not isinstance(error, Cancelled) else None,
        "errors": [str(text)[:2000] for text in listed[:20]] if isinstance(listed, list) else [],
    }


def _result_fields(result: RunResult[Any], transcript: _Transcript, offset: int) -> dict[str, Any]:
    text, next_offset = page(result.text, offset, RESULT_CHARACTERS)
    flags = dict(word.partition("=")[::2] for word in result.argv)
    limit = result.rate_limit
    return {
        "permission_mode": flags.get("--permission-mode"),
        "restricted": bool(flags.keys() & {"--restricted", "--project-config-root"}),
        "result": text,
        "result_next_offset": next_offset,
        "num_turns": result.num_turns,
        "attempts": result.attempts,
        "total_cost_usd": result.cost_usd,
        "usage": result.usage,
        "permission_denials": [denied.name for denied in result.permission_denials[:100]],
        "branch": result.branch,
        "rate_limit": limit
        and vars(limit) | {"resets_at": limit.resets_at and int(limit.resets_at.timestamp())},
        "args": arguments_of(result.argv),
        "cli": Cli(
            exit_code=result.exit_code,
            stdout=transcript.tail(),
            stderr=result.stderr[-TAIL_CHARACTERS:],
        ),
    }
