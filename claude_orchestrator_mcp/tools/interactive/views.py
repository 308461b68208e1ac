"""Describing a session and its requests to the client."""

from __future__ import annotations

import signal
from datetime import datetime
from typing import Any, Literal

from claude_orchestrator import ApiError, OrchestratorError, Request, Role, Session
from claude_orchestrator_mcp.errors import error_fields
from claude_orchestrator_mcp.tool import DEFAULT_WAIT_SECONDS, Call, Output
from claude_orchestrator_mcp.tools.access import may_type
from claude_orchestrator_mcp.tools.fields import (
    PREVIEW_CHARACTERS,
    TAIL_CHARACTERS,
    Failure,
    denied_tools,
    milliseconds,
    page,
)

_STATUS = {"starting": "starting", "stopped": "exited", "failed": "failed"}
_REQUEST_STATUS = {"queued": "submitting", "done": "completed"}
_SIGNALS = {-number.value: number.name for number in signal.Signals}
_TERMINAL_STATES = {
    "SESSION_ENDED": "process_exited",
    "SESSION_STOPPED": "process_exited",
    "CLI_EXIT_NONZERO": "process_exited",
    "JOB_LOST": "process_error",
}


class NextAction(Output):
    tool: str
    request_id: str
    timeout_ms: int


class RequestView(Output):
    request_id: str
    status: Literal["submitting", "waiting", "working", "completed", "failed", "interrupted"]
    """It is "waiting" while a dialog is open."""
    done: bool
    """True only if it completed."""
    pending: bool
    wait_required: bool
    terminal_state: str | None
    """How it ended, or why the wait for it did."""
    attention_required: bool
    next_action: NextAction | None
    result_text: str | None
    """Claude's reply, exactly."""
    result_text_truncated: bool
    result_next_offset: int | None
    """If the reply goes on, the `result_offset` to give claude_interactive_wait_request."""
    permission_denials: list[str]
    """Tools that Claude tried in this turn and was not allowed, whatever its reply says."""
    error: Failure | None
    start_seq: int
    start_log_offset: int
    end_log_offset: int | None
    created_at: datetime
    submitted_at: datetime | None
    completed_at: datetime | None


class Resolved(Output):
    """What the CLI was really started with."""

    model: str | None
    effort: str | None
    permission_mode: str | None
    tools: list[str]
    allowed_tools: list[str]
    disallowed_tools: list[str]
    mcp_preset: Literal["none", "auto"]
    claude_session_id: str
    resume_mode: Literal["new", "resume"]
    role: str | None
    mode: Literal["read_only", "implementation"] | None
    mutates_files: bool | None
    requires_worktree: bool | None


class Record(Output):
    interactive_id: str
    claude_session_id: str
    """Pass it as `resume_claude_session_id` to go on after the session has ended."""
    resume_mode: Literal["new", "resume"]
    role: str | None
    status: Literal["starting", "running", "exited", "failed"]
    cwd: str
    name: str | None
    branch: str | None
    """Where an implementer's work goes when the session is stopped."""
    started_at: datetime
    ended_at: datetime | None
    exit_code: int | None
    error: str | None
    error_code: str | None


class Summary(Record):
    activity: Literal["idle", "working", "waiting"] | None
    """What a running session is doing; "waiting" means at a dialog."""


class View(Summary):
    working_dir: str
    """Where Claude works; an implementer's worktree."""
    pid: int | None
    resolved: Resolved
    command: str
    args_preview: list[str]
    log_size_bytes: int
    ready_at: datetime | None
    last_output_at: datetime | None
    updated_at: datetime
    runtime_ms: int
    quiet_ms: int | None
    signal: str | None
    hooks_active: bool
    last_hook_event: str | None
    active_request: RequestView | None
    last_request: RequestView | None
    """With only the start of its reply."""
    input_busy: bool
    control_available: bool
    """Whether this server can send to it."""
    next_seq: int
    """Pass it as `since_seq` to get only newer output."""
    output_tail: str | None = None


def summary(session: Session) -> Summary:
    status, error = session.status, session.error
    return Summary.of(
        session,
        interactive_id=session.job_id,
        claude_session_id=session.session_id,
        resume_mode="resume" if session.resumed else "new",
        status=_STATUS.get(status, "running"),
        activity=None if status in _STATUS else status,
        cwd=str(session.origin),
        started_at=session.created_at,
        error=error and str(error)[:TAIL_CHARACTERS],
        error_code=error and error.code,
    )


def view(call: Call, session: Session) -> View:
    seen, argv, size = summary(session), session.argv, session.log_size
    ended_at, last_output_at = seen.ended_at, session.last_output_at
    request = session.last_request
    last = request_view(request, PREVIEW_CHARACTERS) if request else None
    return View.of(
        seen,
        working_dir=str(session.cwd),
        pid=session.pid,
        resolved=_resolved(seen, argv),
        command=argv[0],
        args_preview=[word[:PREVIEW_CHARACTERS] for word in argv[1:100]],
        log_size_bytes=size,
        ready_at=session.ready_at,
        last_output_at=last_output_at,
        updated_at=ended_at or last_output_at or seen.started_at,
        runtime_ms=milliseconds(seen.started_at, ended_at),
        quiet_ms=last_output_at and milliseconds(last_output_at, ended_at),
        signal=_SIGNALS.get(seen.exit_code or 0),
        hooks_active=not ended_at and session.last_hook is not None,
        last_hook_event=session.last_hook,
        active_request=last if last and last.pending else None,
        last_request=last,
        input_busy=seen.activity in ("working", "waiting"),
        control_available=not ended_at and may_type(call, session),
        next_seq=size,
    )


def request_view(request: Request, characters: int, offset: int = 0) -> RequestView:
    status = request.status
    pending = status in ("queued", "working", "waiting")
    reply, error = (None, None) if pending else (request.reply, request.error)
    text, next_offset = page(reply.text, offset, characters) if reply else (None, None)
    start, end = request.log_offsets
    action = NextAction(
        tool="claude_interactive_wait_request",
        request_id=request.request_id,
        timeout_ms=DEFAULT_WAIT_SECONDS * 1000,
    )
    return RequestView.of(
        request,
        status=_REQUEST_STATUS.get(status, status),
        done=status == "done",
        pending=pending,
        wait_required=pending,
        terminal_state=None if pending else _terminal_state(error),
        attention_required=status == "waiting",
        next_action=action if pending else None,
        result_text=text,
        result_text_truncated=next_offset is not None,
        result_next_offset=next_offset,
        permission_denials=denied_tools(reply.permission_denials if reply else ()),
        error=error and error_fields(error),
        start_seq=start,
        start_log_offset=start,
        end_log_offset=end,
        submitted_at=request.accepted_at,
        completed_at=None if pending else request.ended_at,
    )


def screen(session: Session) -> str:
    # There is nothing to show yet, and an earlier release's keeper would not answer so soon.
    return session.screen() if session.log_size else ""


def output_tail(session: Session, *, strip_ansi: bool, size: int = TAIL_CHARACTERS) -> str:
    # Most of a terminal's bytes are escape sequences, so more are read than are wanted.
    wanted = size * 10 if strip_ansi else max(4, size)
    return session.read_log(-wanted, wanted, raw=not strip_ansi).text[-size:]


def role_fields(name: str | None) -> dict[str, Any]:
    """Say what a built-in role may do. Another program's session may have none, and gets nulls."""
    writes = next((role.writes for role in Role.built_in() if role.name == name), None)
    mode = {True: "implementation", False: "read_only", None: None}[writes]
    return {"mode": mode, "mutates_files": writes, "requires_worktree": writes}


def _resolved(seen: Summary, argv: list[str]) -> Resolved:
    def values(flag: str) -> list[str]:
        return [word.partition("=")[2] for word in argv if word.startswith(f"--{flag}=")]

    return Resolved.of(
        seen,
        model=next(iter(values("model")), None),
        effort=next(iter(values("effort")), None),
        permission_mode=next(iter(values("permission-mode")), None),
        tools=[name for listed in values("tools") for name in listed.split(",") if name],
        allowed_tools=values("allowedTools"),
        disallowed_tools=values("disallowedTools"),
        mcp_preset="none" if "--strict-mcp-config" in argv else "auto",
        **role_fields(seen.role),
    )


def _terminal_state(error: OrchestratorError | None) -> str:
    if error is None:
        return "completed_with_stop_hook"
    if isinstance(error, ApiError):
        return f"stop_failure:{error.code.lower()}"
    return _TERMINAL_STATES.get(error.code, "request_error")
