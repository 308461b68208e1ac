"""How a session looks in a notebook."""

from __future__ import annotations

from claude_orchestrator import markup
from claude_orchestrator.session.request import Request
from claude_orchestrator.session.view import SessionView
from claude_orchestrator.text import one_line

_REQUESTS_SHOWN = 5


def session_view(session: SessionView) -> markup.Html:
    """Made from the store alone, so that showing a session never waits for its keeper."""
    error, requests = session.error, session.requests()
    facts = {
        "job": session.job_id,
        "role": session.role,
        "branch": session.branch,
        "tmux": session.tmux_session,
        "requests": len(requests),
        "error": error and error.code,
    }
    rows = [_row(request) for request in requests[-_REQUESTS_SHOWN:]]
    recent = markup.table(rows, ("Status", "Prompt", "Reply")) if rows else markup.Html()
    reason = markup.block(str(error or ""))
    return markup.card(session.name or "Session", session.status, facts, recent, reason)


def _row(request: Request) -> tuple[markup.Html, str, str]:
    outcome = request.error or request.reply or ""
    return markup.badge(request.status), one_line(request.prompt), one_line(str(outcome), 200)
