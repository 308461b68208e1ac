"""Reading a session's terminal, and listing sessions."""

from __future__ import annotations

from typing import Annotated, Self

from pydantic import Field, model_validator

from claude_orchestrator_mcp.tool import Call, Output, tool
from claude_orchestrator_mcp.tools.access import find_session, sessions_in
from claude_orchestrator_mcp.tools.fields import (
    TAIL_CHARACTERS,
    InFolder,
    Offset,
    WithOutput,
    fits_a_reply,
    page_of_items,
)
from claude_orchestrator_mcp.tools.interactive.views import (
    Record,
    View,
    output_tail,
    screen,
    summary,
    view,
)

Characters = Annotated[int, Field(ge=1, le=100_000)]
Bytes = Annotated[int, Field(ge=4, le=1024 * 1024)]
_LISTED_TAIL_CHARACTERS = 1000


class Read(WithOutput):
    since_seq: Offset | None = None
    """Return the output from this `next_seq` on, as `chunks`. Omit for the latest output."""
    max_chars: Characters = 20_000
    """The most output to return."""


class Tail(WithOutput):
    max_chars: Characters = 4000
    """How much of the latest output to return."""


class ReadLog(WithOutput):
    offset: Offset = 0
    """Where to start, in bytes: the `next_offset` of the page before."""
    max_bytes: Bytes = 200_000
    """The most bytes of the log to read."""
    tail_bytes: Bytes | None = None
    """Read this many bytes from the log's end, in place of `offset`."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.offset and self.tail_bytes:
            raise ValueError("Give `offset` or `tail_bytes`, not both")
        return self


class Paged(InFolder):
    offset: Offset = 0
    """How many sessions to pass over: the `next_offset` of the page before."""


class ListLive(Paged):
    include_output: bool = False
    """Add the end of each session's output."""
    limit: Annotated[int, Field(ge=1, le=50)] = 20
    """The most sessions to return."""


class ListSaved(Paged):
    limit: Annotated[int, Field(ge=1, le=200)] = 50
    """The most sessions to return."""


class Chunk(Output):
    seq: int
    text: str


class Reading(View):
    chunks: list[Chunk]
    read_only_snapshot: bool
    """Whether the session has ended."""


class Screen(Output):
    interactive_id: str
    status: str
    activity: str | None
    screen: str
    """What a person would see in the terminal."""
    output_tail: str
    next_seq: int


class Log(Output):
    interactive_id: str
    status: str
    cwd: str
    log_size_bytes: int
    log_may_be_capped: bool
    """Whether the log's oldest part has been dropped."""
    requested_offset: int
    start_offset: int
    end_offset: int
    next_offset: int
    eof: bool
    max_bytes: int
    """The limit that applied. It is less than was asked if the reply would be too long."""
    text: str


class Views(Output):
    sessions: list[View]
    next_offset: int | None


class Records(Output):
    sessions: list[Record]
    next_offset: int | None


@tool("Read a session's state and output", read_only=True)
def claude_interactive_read(args: Read, call: Call) -> Reading:
    """Read a session's state and its recent terminal output, redraws included. Use it to follow
    a session, running or ended. It changes nothing and does not wait.

    Call it again with since_seq=next_seq for what is new. For the exact text of a reply, call
    claude_interactive_wait_request.
    """
    session = find_session(call, args)
    seen, chunks = view(call, session), []
    if args.since_seq is None:
        seen.output_tail = output_tail(session, strip_ansi=args.strip_ansi, size=args.max_chars)
    else:
        piece = session.read_log(args.since_seq, max(4, args.max_chars), raw=not args.strip_ansi)
        chunks = [Chunk(seq=piece.start, text=piece.text)] if piece.text else []
        seen.next_seq, seen.output_tail = piece.end, piece.text[-TAIL_CHARACTERS:]
    return Reading.of(seen, chunks=chunks, read_only_snapshot=seen.ended_at is not None)


@tool("Look at a session's screen", read_only=True)
def claude_interactive_tail(args: Tail, call: Call) -> Screen:
    """See a session's screen as a person would, with the end of its output. Use it for a quick
    look at what Claude is doing, or at why a session ended. It changes nothing and does not wait.

    For more, call claude_interactive_read_log.
    """
    session = find_session(call, args)
    shown, next_seq = screen(session), session.log_size
    tail = output_tail(session, strip_ansi=args.strip_ansi, size=args.max_chars)
    return Screen.of(summary(session), screen=shown, next_seq=next_seq, output_tail=tail)


@tool("Read a session's log", read_only=True)
def claude_interactive_read_log(args: ReadLog, call: Call) -> Log:
    """Read all that a session wrote to its terminal, a page at a time. Use it to trace what
    happened earlier than claude_interactive_read shows. It changes nothing.

    Until eof is true, call it again with offset=next_offset.
    """
    session = find_session(call, args)
    size = args.tail_bytes or args.max_bytes
    while True:
        offset = max(0, session.log_size - size) if args.tail_bytes else args.offset
        piece = session.read_log(offset, size, raw=not args.strip_ansi)
        if fits_a_reply(piece.text):
            break
        size //= 2
    return Log.of(
        summary(session),
        log_size_bytes=piece.size,
        log_may_be_capped=session.read_log(0, 4).start > 3,
        requested_offset=offset,
        start_offset=piece.start,
        end_offset=piece.end,
        next_offset=piece.end,
        # A last character that is cut short is never returned, and must not keep a reader going.
        eof=piece.start + size >= piece.size and piece.end in (piece.size, piece.start),
        max_bytes=size,
        text=piece.text,
    )


@tool("List a folder's interactive sessions", read_only=True)
def claude_interactive_list(args: ListLive, call: Call) -> Views:
    """List a folder's interactive sessions in full, running and ended, newest first. Use it to
    find a session again, such as after a restart. It changes nothing.

    Call claude_interactive_request on one that is running, or claude_interactive_stop on one that
    is no longer needed.
    """
    sessions, next_offset = page_of_items(sessions_in(call, args.cwd), args.offset, args.limit)
    views = [view(call, session) for session in sessions]
    if args.include_output:
        for session, seen in zip(sessions, views, strict=True):
            seen.output_tail = output_tail(session, strip_ansi=True, size=_LISTED_TAIL_CHARACTERS)
    return Views(sessions=views, next_offset=next_offset)


@tool("List a folder's saved conversations", read_only=True)
def claude_interactive_saved_sessions(args: ListSaved, call: Call) -> Records:
    """List a folder's stored sessions in brief, newest first. Use it to find a conversation to go
    on with. It changes nothing.

    Call claude_interactive_start with an ended session's claude_session_id as
    resume_claude_session_id.
    """
    sessions, next_offset = page_of_items(sessions_in(call, args.cwd), args.offset, args.limit)
    records = [Record.of(summary(session)) for session in sessions]
    return Records(sessions=records, next_offset=next_offset)
