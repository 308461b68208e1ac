"""One request to a session, as a client sees it."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from claude_orchestrator import ApiError, OrchestratorError, Request
from claude_orchestrator_mcp.call import DEFAULT_WAIT_SECONDS
from claude_orchestrator_mcp.errors import error_fields
from claude_orchestrator_mcp.tool import Output
from claude_orchestrator_mcp.tools.fields import Failure, page

_STATUS = {"queued": "submitting", "done": "completed"}
_ENDINGS = {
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
    error: Failure | None
    start_seq: int
    start_log_offset: int
    end_log_offset: int | None
    created_at: datetime
    submitted_at: datetime | None
    completed_at: datetime | None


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
    return RequestView.model_validate(
        {
            "request_id": request.request_id,
            "status": _STATUS.get(status, status),
            "done": status == "done",
            "pending": pending,
            "wait_required": pending,
            "terminal_state": None if pending else _ending(error),
            "attention_required": status == "waiting",
            "next_action": action if pending else None,
            "result_text": text,
            "result_text_truncated": next_offset is not None,
            "result_next_offset": next_offset,
            "error": error and error_fields(error),
            "start_seq": start,
            "start_log_offset": start,
            "end_log_offset": end,
            "created_at": request.created_at,
            "submitted_at": request.accepted_at,
            "completed_at": None if pending else request.ended_at,
        }
    )


def _ending(error: OrchestratorError | None) -> str:
    if error is None:
        return "completed_with_stop_hook"
    if isinstance(error, ApiError):
        return f"stop_failure:{error.code.lower()}"
    return _ENDINGS.get(error.code, "request_error")
