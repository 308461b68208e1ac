"""Giving a session a prompt or keys, and waiting for its reply, for some text or for quiet."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import Field

from claude_orchestrator import Request, Session, SessionError
from claude_orchestrator_mcp.errors import with_details
from claude_orchestrator_mcp.tool import DEFAULT_WAIT_SECONDS, Call, Output, tool
from claude_orchestrator_mcp.tools.access import find_session, find_session_to_type_in
from claude_orchestrator_mcp.tools.fields import (
    RESULT_CHARACTERS,
    Offset,
    OfSession,
    Text,
    WithOutput,
    matching,
    milliseconds,
)
from claude_orchestrator_mcp.tools.interactive.views import (
    RequestView,
    View,
    output_tail,
    request_view,
    screen,
    view,
)

TimeoutMs = Annotated[int, Field(ge=1, le=3_600_000)] | None
IdleMs = Annotated[int, Field(ge=1, le=300_000)] | None
Reason = Literal[
    "hook", "pattern", "idle", "idle_no_output", "exited", "timeout", "already_terminal"
]

_INTERRUPT_KEYS = ("\x1b", "\x03")
# A prompt with a tiny `timeout_ms` is still to be delivered to a session that has just begun.
_LEAST_START_SECONDS = 5
_WHILE_PENDING = {
    "idle": "idle_without_completion",
    "idle_no_output": "idle_without_output",
    "timeout": "timeout",
}


class Ask(WithOutput):
    text: Text
    """The prompt. It is plain text: a slash command is refused, and @file attaches nothing."""
    timeout_ms: TimeoutMs = None
    """How long this call waits for the reply; 40 s if omitted. The turn goes on regardless."""
    idle_ms: IdleMs = 30_000
    """Also stop waiting once the terminal has been quiet for this long. Null: never."""


class WaitRequest(WithOutput):
    request_id: Annotated[str, matching(r"^req_[0-9a-f]{24}$")]
    """From claude_interactive_request."""
    timeout_ms: TimeoutMs = None
    """How long this call waits for the reply; 40 s if omitted. The turn goes on regardless."""
    idle_ms: IdleMs = None
    """Also stop waiting once the terminal has been quiet for this long."""
    retry_submit: bool = False
    """Has no effect: the CLI confirms each prompt, and one that it does not take is an error."""
    result_offset: Offset = 0
    """Where in a long reply to start: the `result_next_offset` of the page before."""


class Send(OfSession):
    text: Annotated[str, Field(max_length=100_000)]
    """What to type. A lone Escape or Ctrl-C character interrupts the turn."""
    submit: bool = True
    """Press Enter afterwards."""
    paste: bool = True
    """Deliver the text as a paste. False: as keystrokes, which may be control characters."""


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
    reason: Reason
    """It is "hook" when the CLI itself said that the turn is over."""
    waited_ms: int
    matched_hook: str | None = None
    matched_pattern: str | None = None
    had_output: bool | None = None


class Awaited(RequestView):
    timeout_ms: int
    idle_ms: int | None
    wait: Wait


class Answer(View):
    request: Awaited


class Submission(Output):
    attempts: int
    """How often Enter was pressed."""


class Sent(View):
    submit: Submission | None


class Waited(View):
    wait: Wait


@tool("Ask an interactive session", destructive=True, open_world=True)
def claude_interactive_request(args: Ask, call: Call) -> Answer:
    """Give a running session one prompt, and wait for Claude's reply. This is the usual way to
    talk to a session, one request at a time. It spends the user's Claude usage, and an
    implementer may change files in its worktree.

    If request.done is true, the reply is request.result_text. If request.pending is true, Claude
    is still working: call claude_interactive_wait_request with the request_id, and do not send
    the prompt again. Otherwise the turn failed, and request.error says why.
    """
    session = find_session_to_type_in(call, args)
    _await_cli(call, session, max(_timeout_ms(args) / 1000, _LEAST_START_SECONDS))
    return _await_reply(call, session, session.submit(args.text, timeout=None), args)


@tool("Wait for a session's reply", read_only=True)
def claude_interactive_wait_request(args: WaitRequest, call: Call) -> Answer:
    """Go on waiting for the reply to a request. Use it while request.pending is true, or to read
    a reply again, also after a restart of this server. It changes nothing.

    Call it again until request.pending is false. The reply is then request.result_text, unless
    request.error says why there is none.
    """
    session = find_session(call, args)
    return _await_reply(call, session, session.request(args.request_id), args, args.result_offset)


@tool("Type into an interactive session", destructive=True, open_world=True)
def claude_interactive_send(args: Send, call: Call) -> Sent:
    """Type into a session's terminal as a person would, with no wait for a reply. Use it to
    interrupt a turn or to give a slash command; for a prompt, claude_interactive_request is
    better. What is typed takes effect. Unless the server allows a shell, only plain text and the
    interrupt are accepted.

    Next, call claude_interactive_wait, then claude_interactive_tail to see the screen.
    """
    session = find_session_to_type_in(call, args)
    call.until(lambda: session.status != "starting", DEFAULT_WAIT_SECONDS, "Claude is starting")
    _await_cli(call, session, 0)
    interrupts = args.text in _INTERRUPT_KEYS
    if interrupts:
        session.interrupt()
    else:
        session.send(args.text, enter=args.submit, paste=args.paste)
    submission = Submission(attempts=1) if args.submit and not interrupts else None
    return Sent.of(view(call, session), submit=submission)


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

    def reason() -> Reason | None:
        if search:
            return "pattern" if search.found() else None
        return "hook" if args.idle_ms is None and session.status == "idle" else None

    wait = _wait(call, session, args, args.since_seq, reason)
    wait.matched_pattern = args.until_pattern if wait.reason == "pattern" else None
    tail = output_tail(session, strip_ansi=args.strip_ansi)
    return Waited.of(view(call, session), wait=wait, output_tail=tail)


def _await_cli(call: Call, session: Session, seconds: float) -> None:
    """Wait until the CLI runs. An earlier release's keeper takes no order before that."""
    if not call.until(lambda: session.pid or session.ended_at, seconds, "Claude is starting"):
        raise SessionError(f"{session.job_id} is still being prepared.", code="NOT_READY")


def _await_reply(
    call: Call, session: Session, request: Request, args: Ask | WaitRequest, offset: int = 0
) -> Answer:
    def reason() -> Reason | None:
        if not request.ended_at:
            return None
        return "exited" if session.ended_at else "hook"

    if isinstance(args, WaitRequest) and request.ended_at:
        wait = Wait(reason="already_terminal", waited_ms=0)
    else:
        wait = _wait(call, session, args, request.log_offsets[0], reason)
    if not session.ready_at and (error := session.error):
        raise with_details(error, interactive_id=session.job_id)
    seen = request_view(request, RESULT_CHARACTERS, offset)
    if seen.pending:
        submitting = seen.status == "submitting"
        seen.terminal_state = "submitting" if submitting else _WHILE_PENDING.get(wait.reason)
    awaited = Awaited.of(seen, timeout_ms=_timeout_ms(args), idle_ms=args.idle_ms, wait=wait)
    # The reply says all that the terminal would, unless the turn has not completed.
    tail = None if seen.done else output_tail(session, strip_ansi=args.strip_ansi)
    return Answer.of(view(call, session), request=awaited, output_tail=tail)


def _wait(
    call: Call,
    session: Session,
    args: Ask | WaitRequest | WaitFor,
    since: int,
    reason_now: Callable[[], Reason | None],
) -> Wait:
    """Wait until `reason_now` gives a reason, the session ends or goes quiet, or time is up."""
    began = datetime.now(UTC)

    def quiet_ms() -> int:
        return milliseconds(max(began, session.last_output_at or began))

    def reason_to_stop() -> Reason | None:
        ended = session.ended_at  # Read first, so that the last output is still looked at.
        if reason := reason_now():
            return reason
        if ended:
            return "exited"
        if args.idle_ms and quiet_ms() >= args.idle_ms:
            return "idle" if session.log_size > since else "idle_no_output"
        return None

    seconds = _timeout_ms(args) / 1000 - call.elapsed
    reason = call.until(reason_to_stop, seconds, "Waiting for Claude") or "timeout"
    return Wait(
        reason=reason,
        waited_ms=milliseconds(began),
        matched_hook=session.last_hook if reason == "hook" else None,
        had_output=session.log_size > since,
    )


def _timeout_ms(args: Ask | WaitRequest | WaitFor) -> int:
    return args.timeout_ms or DEFAULT_WAIT_SECONDS * 1000


class _Search:
    """Looks for text in new output, and on the screen, since a redraw skips unchanged letters."""

    def __init__(self, session: Session, text: str, since: int) -> None:
        self._session = session
        self._wanted = _without_spaces(text)
        self._offset = since
        self._carried = ""
        self._was_on_screen = since > 0 and self._is_on_screen()

    def found(self) -> bool:
        start = self._offset
        while (piece := self._session.read_log(self._offset)).end > self._offset:
            text = self._carried + _without_spaces(piece.text)
            if self._wanted in text:
                return True
            self._offset, self._carried = piece.end, text[-len(self._wanted) :]
        return self._offset > start and not self._was_on_screen and self._is_on_screen()

    def _is_on_screen(self) -> bool:
        return self._wanted in _without_spaces(screen(self._session))


def _without_spaces(text: str) -> str:
    """Drop white space, since the terminal wraps lines and places words by moving the cursor."""
    return re.sub(r"\s+", "", text)
