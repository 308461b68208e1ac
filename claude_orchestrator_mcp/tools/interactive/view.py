"""An interactive session as a client sees it."""

from __future__ import annotations

import signal
from datetime import datetime
from typing import Any, Literal

from claude_orchestrator import Role, Session
from claude_orchestrator_mcp.call import Call
from claude_orchestrator_mcp.tool import Output
from claude_orchestrator_mcp.tools.fields import TAIL_CHARACTERS, milliseconds
from claude_orchestrator_mcp.tools.interactive.finding import may_type
from claude_orchestrator_mcp.tools.interactive.request_view import RequestView, request_view

_PREVIEW_CHARACTERS = 500
_STATUS = {"starting": "starting", "stopped": "exited", "failed": "failed"}
_SIGNALS = {-number.value: number.name for number in signal.Signals}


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


class View(Record):
    activity: Literal["idle", "working", "waiting"] | None
    """What a running session is doing; "waiting" means at a dialog."""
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


def record(session: Session) -> dict[str, Any]:
    status, error = session.status, session.error
    return {
        "interactive_id": session.job_id,
        "claude_session_id": session.session_id,
        "resume_mode": "resume" if session.resumed else "new",
        "role": session.role,
        "status": _STATUS.get(status, "running"),
        "activity": None if status in _STATUS else status,
        "cwd": str(session.origin),
        "name": session.name,
        "branch": session.branch,
        "started_at": session.created_at,
        "ended_at": session.ended_at,
        "exit_code": session.exit_code,
        "error": error and str(error)[:TAIL_CHARACTERS],
        "error_code": error and error.code,
    }


def view(call: Call, session: Session) -> dict[str, Any]:
    """The fields of `View`, for a tool to add its own to."""
    fields, argv, size = record(session), session.argv, session.log_size
    started, ended, spoke = fields["started_at"], fields["ended_at"], session.last_output_at
    request = session.last_request
    last = request_view(request, _PREVIEW_CHARACTERS) if request else None
    return fields | {
        "working_dir": str(session.cwd),
        "pid": session.pid,
        "resolved": fields | _resolved(argv) | role_facts(session.role),
        "command": argv[0],
        "args_preview": [word[:_PREVIEW_CHARACTERS] for word in argv[1:100]],
        "log_size_bytes": size,
        "ready_at": session.ready_at,
        "last_output_at": spoke,
        "updated_at": ended or spoke or started,
        "runtime_ms": milliseconds(started, ended),
        "quiet_ms": spoke and milliseconds(spoke, ended),
        "signal": _SIGNALS.get(fields["exit_code"]),
        "hooks_active": not ended and session.last_hook is not None,
        "last_hook_event": session.last_hook,
        "active_request": last if last and last.pending else None,
        "last_request": last,
        "input_busy": fields["activity"] in ("working", "waiting"),
        "control_available": not ended and may_type(call, session),
        "next_seq": size,
    }


def output_tail(session: Session, *, strip_ansi: bool, size: int = TAIL_CHARACTERS) -> str:
    # Most of a terminal's bytes are escape sequences, so more are read than are wanted.
    wanted = size * 10 if strip_ansi else max(4, size)
    return session.read_log(-wanted, wanted, raw=not strip_ansi).text[-size:]


def role_facts(name: str | None) -> dict[str, Any]:
    """All null for a session that another program started without a built-in role."""
    writes = next((role.writes for role in Role.built_in() if role.name == name), None)
    mode = {True: "implementation", False: "read_only", None: None}[writes]
    return {"mode": mode, "mutates_files": writes, "requires_worktree": writes}


def _resolved(argv: list[str]) -> dict[str, Any]:
    def values(flag: str) -> list[str]:
        return [word.partition("=")[2] for word in argv if word.startswith(f"--{flag}=")]

    return {
        "model": next(iter(values("model")), None),
        "effort": next(iter(values("effort")), None),
        "permission_mode": next(iter(values("permission-mode")), None),
        "tools": [name for listed in values("tools") for name in listed.split(",") if name],
        "allowed_tools": values("allowedTools"),
        "disallowed_tools": values("disallowedTools"),
        "mcp_preset": "none" if "--strict-mcp-config" in argv else "auto",
    }
