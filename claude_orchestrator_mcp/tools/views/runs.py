"""Describing a headless run in full."""

from __future__ import annotations

import collections
import json
from typing import Any, Literal

from pydantic import Field

from claude_orchestrator import (
    ApiError,
    AssistantMessage,
    AttemptStarted,
    BudgetExceeded,
    Cancelled,
    Changes,
    CommandEnded,
    JobInfo,
    LocalRun,
    NotSignedIn,
    OrchestratorError,
    Policy,
    RunResult,
    TurnEnded,
    TurnLimit,
    job_info,
)
from claude_orchestrator_mcp.errors import error_fields, with_details
from claude_orchestrator_mcp.tool import Output
from claude_orchestrator_mcp.tools.access import is_ours, name_of
from claude_orchestrator_mcp.tools.fields import (
    RESULT_CHARACTERS,
    TAIL_CHARACTERS,
    Cli,
    Failure,
    arguments_of,
    denied_tools,
    milliseconds,
    page,
)
from claude_orchestrator_mcp.tools.views.states import PendingCall, pending_calls

MAX_FILES = 500
_LETTERS = {"added": "??", "modified": " M", "deleted": " D", "renamed": "R "}
# Claude Code shows its model about 10,000 characters of an error, whatever the tool asks for.
_ERROR_CHARACTERS = 10_000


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
    """Its `stdout` has only the lines that were no events, unless the run failed."""
    name: str | None = None
    output: Any = None
    """The value that `output_schema` asked for. It comes with the first page of `result`."""
    restored: list[str] = Field(default_factory=list)
    """Paths under `protect` that Claude changed, and that were put back."""
    pending: list[PendingCall] = Field(default_factory=list)
    """The calls that wait for claude_answer."""


def view_or_raise(job: LocalRun[Any], policy: Policy, result_offset: int = 0) -> LocalJob:
    """Describe the run, or raise its error. A turn that the CLI itself ended is described."""
    seen = view(job, policy, result_offset)
    error = job.error if seen.status == "failed" else None
    if error and not (seen.parsed and _is_verdict(error)):
        fields = seen.model_dump(mode="json", by_alias=True, exclude={"args", "cli", "error"})
        with_details(error, args=seen.args, cli=seen.cli, local_job=fields)
        if len(json.dumps(told := error_fields(error))) > _ERROR_CHARACTERS:
            advice = "If this is cut short, call claude_get_session with failure_as_data=true."
            with_details(error, recovery=f"{told['recovery']} {advice}")
        raise error
    return seen


def view(job: LocalRun[Any], policy: Policy, result_offset: int = 0) -> LocalJob:
    info = job_info(job.job_id)
    transcript = _Transcript(job)
    fields: dict[str, Any] = {
        "elapsed_ms": milliseconds(info.created_at, info.ended_at),
        "session_id": job.session_id,
        "permission_mode": job.permission_mode,
        "name": name_of(info),
        "pending": pending_calls(job, RESULT_CHARACTERS),
        "restricted": True if is_ours(info) else None,
        "assistant_messages": transcript.messages,
        "parsed": False,
    }
    if info.ended_at:
        fields |= _ending_fields(info, job.error, transcript.verdict)
        if result := job.result:
            fields |= _result_fields(result, result_offset)
            fields["cli"] = Cli(
                exit_code=result.exit_code,
                stdout=transcript.tail() if info.status == "failed" else transcript.stray_lines,
                stderr=result.stderr[-TAIL_CHARACTERS:],
            )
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
        self.stray_lines = ""
        self._last: collections.deque[dict[str, Any]] = collections.deque(maxlen=20)
        for event in job.events(follow=False):
            self.messages += isinstance(event, AssistantMessage)
            if isinstance(event, TurnEnded | AttemptStarted):
                self.verdict = event.raw if isinstance(event, TurnEnded) else {}
            if event.raw.get("type") == "non_json":
                lines = f"{self.stray_lines}{event.raw.get('line')}\n"
                self.stray_lines = lines[-TAIL_CHARACTERS:]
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


def _result_fields(result: RunResult[Any], offset: int) -> dict[str, Any]:
    text, next_offset = page(result.text, offset, RESULT_CHARACTERS)
    flags = {word.partition("=")[0] for word in result.argv}
    limit = result.rate_limit
    return {
        "restricted": bool(flags & {"--restricted", "--project-config-root"}),
        "result": text,
        "result_next_offset": next_offset,
        "num_turns": result.num_turns,
        "attempts": result.attempts,
        "total_cost_usd": result.cost_usd,
        "usage": result.usage,
        "permission_denials": denied_tools(result.permission_denials),
        "branch": result.branch,
        "rate_limit": limit
        and vars(limit) | {"resets_at": limit.resets_at and int(limit.resets_at.timestamp())},
        "args": arguments_of(result.argv),
        "output": None if offset else result.output,
        "restored": result.restored[:MAX_FILES],
    }
