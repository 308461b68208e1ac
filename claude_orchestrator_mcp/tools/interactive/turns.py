"""Giving a session a prompt or keys, and waiting for the reply."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from claude_orchestrator import Request, Session, SessionError
from claude_orchestrator_mcp.call import DEFAULT_WAIT_SECONDS, Call
from claude_orchestrator_mcp.errors import with_facts
from claude_orchestrator_mcp.tool import Output, tool
from claude_orchestrator_mcp.tools.fields import RESULT_CHARACTERS, Offset, Text, matching
from claude_orchestrator_mcp.tools.interactive.finding import (
    OfSession,
    WithOutput,
    find_session,
    require_typing,
)
from claude_orchestrator_mcp.tools.interactive.request_view import RequestView, request_view
from claude_orchestrator_mcp.tools.interactive.view import View, output_tail, view
from claude_orchestrator_mcp.tools.interactive.waiting import IdleMs, TimeoutMs, Wait, Waiter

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
    """The prompt. It is plain text: a slash command or an @file mention is refused."""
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


@tool("Ask an interactive session", destructive=True, open_world=True)
def claude_interactive_request(args: Ask, call: Call) -> Answer:
    """Give a running session one prompt, and wait for Claude's reply. This is the usual way to
    talk to a session, one request at a time. It spends the user's Claude usage, and an
    implementer may change files in its worktree.

    If request.done is true, the reply is request.result_text. If request.pending is true, Claude
    is still working: call claude_interactive_wait_request with the request_id, and do not send
    the prompt again. Otherwise the turn failed, and request.error says why.
    """
    session = find_session(call, args)
    require_typing(call, session)
    seconds = args.timeout_ms / 1000 if args.timeout_ms else DEFAULT_WAIT_SECONDS
    _await_cli(call, session, max(seconds, _LEAST_START_SECONDS))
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
    session = find_session(call, args)
    require_typing(call, session)
    call.until(lambda: session.status != "starting", DEFAULT_WAIT_SECONDS, "Claude is starting")
    _await_cli(call, session, 0)
    interrupts = args.text in _INTERRUPT_KEYS
    if interrupts:
        session.interrupt()
    else:
        session.send(args.text, enter=args.submit, paste=args.paste)
    submission = Submission(attempts=1) if args.submit and not interrupts else None
    return Sent.model_validate(view(call, session) | {"submit": submission})


def _await_cli(call: Call, session: Session, seconds: float) -> None:
    """Until the CLI runs, as while a large worktree is made, an order would wait with no limit."""
    if not call.until(lambda: session.pid or session.ended_at, seconds, "Claude is starting"):
        raise SessionError(f"{session.job_id} is still being prepared.", code="NOT_READY")


def _await_reply(
    call: Call, session: Session, request: Request, args: Ask | WaitRequest, offset: int = 0
) -> Answer:
    waiter = Waiter(call, session, args.timeout_ms, args.idle_ms, request.log_offsets[0])
    if isinstance(args, WaitRequest) and request.ended_at:
        wait = Wait(reason="already_terminal", waited_ms=0)
    else:
        wait = waiter.wait(lambda: _reason(session, request))
    if not session.ready_at and (error := session.error):
        raise with_facts(error, interactive_id=session.job_id)
    seen = request_view(request, RESULT_CHARACTERS, offset)
    if seen.pending:
        submitting = seen.status == "submitting"
        seen.terminal_state = "submitting" if submitting else _WHILE_PENDING.get(wait.reason)
    awaited = Awaited(**dict(seen), timeout_ms=waiter.timeout_ms, idle_ms=args.idle_ms, wait=wait)
    # The reply says all that the terminal would, unless the turn has not completed.
    tail = None if seen.done else output_tail(session, strip_ansi=args.strip_ansi)
    return Answer.model_validate(view(call, session) | {"request": awaited, "output_tail": tail})


def _reason(session: Session, request: Request) -> str | None:
    if not request.ended_at:
        return None
    return "exited" if session.ended_at else "hook"
