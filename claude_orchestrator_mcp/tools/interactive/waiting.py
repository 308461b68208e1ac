"""Waiting on a session: for its turn's end, for some text, or for quiet."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import Field

from claude_orchestrator import Session
from claude_orchestrator_mcp.call import DEFAULT_WAIT_SECONDS, Call
from claude_orchestrator_mcp.tool import Output, tool
from claude_orchestrator_mcp.tools.fields import Offset, milliseconds
from claude_orchestrator_mcp.tools.interactive.finding import WithOutput, find_session, screen
from claude_orchestrator_mcp.tools.interactive.view import View, output_tail, view

TimeoutMs = Annotated[int, Field(ge=1, le=3_600_000)] | None
IdleMs = Annotated[int, Field(ge=1, le=300_000)] | None


class WaitFor(WithOutput):
    since_seq: Offset = 0
    """Look only at output from this `next_seq` on."""
    until_pattern: Annotated[str, Field(max_length=10_000, pattern=r"\S")] | None = None
    """Wait for this text, taken literally, but for white space. Typed prompts are output too."""
    idle_ms: IdleMs = None
    """Wait until the terminal has been quiet for this long."""
    timeout_ms: TimeoutMs = None
    """The longest wait; 40 s if omitted."""


class Wait(Output):
    reason: Literal[
        "hook", "pattern", "idle", "idle_no_output", "exited", "timeout", "already_terminal"
    ]
    """It is "hook" when the CLI itself said that the turn is over."""
    waited_ms: int
    matched_hook: str | None = None
    matched_pattern: str | None = None
    had_output: bool | None = None


class Waited(View):
    wait: Wait


class Waiter:
    """A wait that also ends when time is up, the terminal is quiet, or the session has ended."""

    def __init__(
        self, call: Call, session: Session, timeout_ms: int | None, idle_ms: int | None, since: int
    ) -> None:
        self.timeout_ms = timeout_ms or DEFAULT_WAIT_SECONDS * 1000
        self._call = call
        self._session = session
        self._idle_ms = idle_ms
        self._since = since
        self._began = datetime.now(UTC)

    def wait(self, reason_now: Callable[[], str | None]) -> Wait:
        session, reason = self._session, None

        def over() -> str | None:
            nonlocal reason
            ended = session.ended_at  # Read first, so that the last output is still looked at.
            reason = reason_now() or ("exited" if ended else self._quiet())
            return reason

        self._call.until(over, self.timeout_ms / 1000 - self._call.elapsed, "Waiting for Claude")
        return Wait.model_validate(
            {
                "reason": reason or "timeout",
                "waited_ms": milliseconds(self._began),
                "matched_hook": session.last_hook if reason == "hook" else None,
                "had_output": session.log_size > self._since,
            }
        )

    def _quiet(self) -> str | None:
        if self._idle_ms is None:
            return None
        quiet_since = max(self._began, self._session.last_output_at or self._began)
        if milliseconds(quiet_since) < self._idle_ms:
            return None
        return "idle" if self._session.log_size > self._since else "idle_no_output"


class _Search:
    """Looks for text in new output, and on the screen, since a redraw skips unchanged letters."""

    def __init__(self, session: Session, text: str, since: int) -> None:
        self._session = session
        self._wanted = _squeezed(text)
        self._offset = since
        self._carried = ""
        self._was_on_screen = since > 0 and self._is_on_screen()

    def found(self) -> bool:
        start = self._offset
        while (piece := self._session.read_log(self._offset)).end > self._offset:
            text = self._carried + _squeezed(piece.text)
            if self._wanted in text:
                return True
            self._offset, self._carried = piece.end, text[-len(self._wanted) :]
        return self._offset > start and not self._was_on_screen and self._is_on_screen()

    def _is_on_screen(self) -> bool:
        return self._wanted in _squeezed(screen(self._session))


@tool("Wait on an interactive session", read_only=True)
def claude_interactive_wait(args: WaitFor, call: Call) -> Waited:
    """Wait until a session is ready for a prompt, or, if you ask, until some text appears or the
    terminal goes quiet. Use it after claude_interactive_send; after claude_interactive_request,
    use claude_interactive_wait_request. It changes nothing.

    wait.reason says why it returned. After "timeout", call it again; otherwise read on with
    claude_interactive_read.
    """
    session = find_session(call, args)
    search = _Search(session, args.until_pattern, args.since_seq) if args.until_pattern else None

    def reason() -> str | None:
        if search:
            return "pattern" if search.found() else None
        return "hook" if args.idle_ms is None and session.status == "idle" else None

    wait = Waiter(call, session, args.timeout_ms, args.idle_ms, args.since_seq).wait(reason)
    wait.matched_pattern = args.until_pattern if wait.reason == "pattern" else None
    tail = output_tail(session, strip_ansi=args.strip_ansi)
    return Waited.model_validate(view(call, session) | {"wait": wait, "output_tail": tail})


def _squeezed(text: str) -> str:
    """The terminal wraps lines, and places words by moving the cursor."""
    return re.sub(r"\s+", "", text)
