"""A headless run as a client sees it."""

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
from claude_orchestrator_mcp.errors import error_fields, with_facts
from claude_orchestrator_mcp.tool import Output
from claude_orchestrator_mcp.tools.access import is_ours
from claude_orchestrator_mcp.tools.fields import (
    RESULT_CHARACTERS,
    TAIL_CHARACTERS,
    Cli,
    Failure,
    arguments_of,
    elapsed_ms,
    page,
)

MAX_FILES = 500
_LETTERS = {"added": "??", "modified": " M", "deleted": " D", "renamed": "R "}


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


class _Transcript:
    """What only the events tell."""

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


def report(job: LocalRun[Any], policy: Policy, result_offset: int = 0) -> LocalJob:
    """The run's view. Raises its error, unless that is the CLI's own verdict on the turn."""
    view = local_job(job, policy, result_offset)
    error = job.error if view.status == "failed" else None
    if error and not (view.parsed and _is_verdict(error)):
        facts = view.model_dump(mode="json", by_alias=True, exclude={"args", "cli", "error"})
        raise with_facts(error, args=view.args, cli=view.cli, local_job=facts)
    return view


def local_job(job: LocalRun[Any], policy: Policy, result_offset: int = 0) -> LocalJob:
    info = job_info(job.job_id)
    transcript = _Transcript(job)
    fields = {
        "job_id": job.job_id,
        "status": info.status,
        "elapsed_ms": elapsed_ms(info),
        "session_id": job.session_id,
        "cwd": info.cwd,
        "permission_mode": info.metadata.get("permission_mode") if is_ours(info) else None,
        "restricted": True if is_ours(info) else None,
        "assistant_messages": transcript.messages,
        "parsed": False,
    }
    if info.ended_at:
        fields |= _ending(info, job.error, transcript)
        if result := job.result:
            fields |= _outcome(result, transcript, result_offset)
            if result.changes:
                files = changed_files(result.changes, policy)
                fields |= {"files": files[:MAX_FILES], "files_total": len(files)}
    return LocalJob.model_validate(fields)


def changed_files(changes: Changes, policy: Policy) -> list[File]:
    """Those within the roots; a root may be only a part of the repository."""
    root = changes.root
    whole = policy.covers(root)
    return [
        File(
            path=file.path, status=_LETTERS[file.status], change=file.status, old_path=file.old_path
        )
        for file in changes.files
        if whole or policy.covers((root / file.path).parent)
    ]


def _is_verdict(error: OrchestratorError) -> bool:
    is_limit = isinstance(error, TurnLimit | BudgetExceeded | ApiError)
    return is_limit and not isinstance(error, NotSignedIn)


def _ending(
    info: JobInfo, error: OrchestratorError | None, transcript: _Transcript
) -> dict[str, Any]:
    listed = transcript.verdict.get("errors")
    return {
        "parsed": bool(transcript.verdict),
        "subtype": transcript.verdict.get("subtype"),
        "is_error": info.status != "done",
        "error": error_fields(error) if error and not isinstance(error, Cancelled) else None,
        "errors": [str(text)[:2000] for text in listed[:20]] if isinstance(listed, list) else [],
    }


def _outcome(result: RunResult[Any], transcript: _Transcript, offset: int) -> dict[str, Any]:
    text, next_offset = page(result.text, offset, RESULT_CHARACTERS)
    flags = dict(word.partition("=")[::2] for word in result.argv)
    limit = result.rate_limit
    return {
        "permission_mode": flags.get("--permission-mode"),
        "restricted": "--restricted" in flags,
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
