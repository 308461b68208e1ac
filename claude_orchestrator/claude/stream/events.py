"""The events of a run, typed. Each keeps the line that it came from in `raw`."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from claude_orchestrator.claude.stream.answer import blocks_of, text_of
from claude_orchestrator.claude.stream.turn import cost_of
from claude_orchestrator.jobs.store import OUR_EVENT, STORED_AT
from claude_orchestrator.records import as_data

T = TypeVar("T")


@dataclass(frozen=True)
class ToolCall:
    """Claude's call of a tool."""

    name: str
    input: dict[str, Any]
    id: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the call as JSON data."""
        return dict(as_data(self))


@dataclass(frozen=True)
class ToolResult:
    """What the call with the id `call_id` gave."""

    call_id: str
    text: str
    is_error: bool


@dataclass(frozen=True)
class RateLimit:
    """Where a subscription stands. `status` is "allowed", "allowed_warning" or "rejected"."""

    status: str
    resets_at: datetime | None
    utilization: float | None
    type: str | None

    @classmethod
    def from_info(cls, info: dict[str, Any]) -> RateLimit:
        seconds = info.get("resetsAt")
        resets_at = datetime.fromtimestamp(seconds, UTC) if seconds else None
        used, window = info.get("utilization"), info.get("rateLimitType")
        return cls(
            _as(str, info["status"]),
            resets_at,
            used if isinstance(used, int | float) else None,
            window if isinstance(window, str) else None,
        )


@dataclass(frozen=True)
class Event:
    """The base of all events. `seq` counts from 1, and `events(after=seq)` goes on from there.

    `timestamp` is when the event was stored. It is None if an earlier version stored it.
    """

    seq: int
    raw: dict[str, Any] = field(repr=False)
    timestamp: datetime | None = field(default=None, kw_only=True, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the event as JSON data, with its class's name as "type".

        Only an `UnknownEvent` has its `raw` there.
        """
        data = {"type": type(self).__name__, **as_data(self)}
        return data if isinstance(self, UnknownEvent) else {k: data[k] for k in data if k != "raw"}


@dataclass(frozen=True)
class AttemptStarted(Event):
    """The prompt is being sent, or from the second attempt on, what `verify` said."""

    attempt: int
    prompt: str


@dataclass(frozen=True)
class Started(Event):
    """The CLI has begun a turn."""

    session_id: str
    model: str | None
    tools: list[str]


@dataclass(frozen=True)
class TextDelta(Event):
    """The next piece of a reply. The whole follows as an AssistantMessage."""

    text: str


@dataclass(frozen=True)
class AssistantMessage(Event):
    """Text or tool calls from Claude. `parent_call_id` is set if a subagent is speaking."""

    text: str
    tool_calls: list[ToolCall]
    parent_call_id: str | None


@dataclass(frozen=True)
class ToolResults(Event):
    """What tool calls gave."""

    results: list[ToolResult]


@dataclass(frozen=True)
class ToolDenied(Event):
    """A tool call was not allowed. The run goes on."""

    name: str
    message: str


@dataclass(frozen=True)
class CallPending(Event):
    """With `approve="wait"`, a call has joined `pending`, and waits for `answer`."""

    call: ToolCall


@dataclass(frozen=True)
class CallAnswered(Event):
    """A pending call has been answered."""

    call_id: str
    allowed: bool


@dataclass(frozen=True)
class Steered(Event):
    """The run has accepted a message from `steer`."""

    text: str


@dataclass(frozen=True)
class ApiRetry(Event):
    """A model call failed, and the CLI will try again."""

    attempt: int
    status: int | None
    delay: float


@dataclass(frozen=True)
class RateLimitEvent(Event):
    """News of the subscription's usage."""

    rate_limit: RateLimit


@dataclass(frozen=True)
class TurnEnded(Event):
    """The CLI's verdict on one turn, and that turn's cost."""

    text: str
    is_error: bool
    cost_usd: float | None


@dataclass(frozen=True)
class CommandEnded(Event):
    """`setup`, `only_if` or a check of `verify` has ended, as `purpose` says.

    `output` is the end of what it printed.
    """

    purpose: str
    name: str
    passed: bool
    output: str


@dataclass(frozen=True)
class UnknownEvent(Event):
    """Anything else. A line that was not JSON is in `raw` as {"type": "non_json", "line": ...}."""


def typed_event(seq: int, raw: dict[str, Any]) -> Event:
    seconds = raw.pop(STORED_AT, None)
    event: Event = UnknownEvent(seq, raw)
    # A later CLI may reshape an event; that must not end the run.
    odd = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, OSError)
    with contextlib.suppress(*odd):
        event = _known_event(seq, raw) or event
    with contextlib.suppress(*odd):
        event = replace(event, timestamp=datetime.fromtimestamp(_as(float, seconds), UTC))
    return event


def _known_event(seq: int, raw: dict[str, Any]) -> Event | None:
    match raw:
        case {"type": "system", "subtype": "init"}:
            tools = [_as(str, tool) for tool in raw.get("tools", [])]
            model = _or_none(str, raw.get("model"))
            return Started(seq, raw, _as(str, raw["session_id"]), model, tools)
        case {"type": "stream_event", "event": {"delta": {"type": "text_delta", "text": text}}}:
            return TextDelta(seq, raw, _as(str, text))
        case {"type": "assistant", "message": {"content": content}}:
            calls = [
                ToolCall(_as(str, use["name"]), _as(dict, use["input"]), _as(str, use["id"]))
                for use in blocks_of(content, "tool_use")
            ]
            parent = _or_none(str, raw.get("parent_tool_use_id"))
            return AssistantMessage(seq, raw, text_of(content), calls, parent)
        case {"type": "user", "message": {"content": content}} if blocks_of(content, "tool_result"):
            results = [_tool_result(block) for block in blocks_of(content, "tool_result")]
            return ToolResults(seq, raw, results)
        case {"type": "system", "subtype": "permission_denied"}:
            return ToolDenied(seq, raw, _as(str, raw["tool_name"]), text_of(raw.get("message")))
        case {"type": "system", "subtype": "api_retry"}:
            status = _or_none(int, raw.get("error_status"))
            delay = raw["retry_delay_ms"] / 1000
            return ApiRetry(seq, raw, _as(int, raw["attempt"]), status, delay)
        case {"type": "rate_limit_event"}:
            return RateLimitEvent(seq, raw, RateLimit.from_info(raw["rate_limit_info"]))
        case {"type": "result"}:
            text = raw.get("result") or "\n".join(raw.get("errors", []))
            return TurnEnded(seq, raw, _as(str, text), bool(raw.get("is_error")), cost_of(raw))
        case {"type": kind, "subtype": "attempt"} if kind == OUR_EVENT:
            return AttemptStarted(seq, raw, _as(int, raw["attempt"]), _as(str, raw["prompt"]))
        case {"type": kind, "subtype": "steer"} if kind == OUR_EVENT:
            return Steered(seq, raw, _as(str, raw["text"]))
        case {"type": kind, "subtype": "pending", "call": call} if kind == OUR_EVENT:
            name, call_id = _as(str, call["name"]), _as(str, call["id"])
            return CallPending(seq, raw, ToolCall(name, _as(dict, call["input"]), call_id))
        case {"type": kind, "subtype": "answered"} if kind == OUR_EVENT:
            return CallAnswered(seq, raw, _as(str, raw["call_id"]), _as(bool, raw["allowed"]))
        case {"type": kind, "subtype": "command"} if kind == OUR_EVENT:
            purpose, name, output = (_as(str, raw[key]) for key in ("purpose", "name", "output"))
            return CommandEnded(seq, raw, purpose, name, _as(bool, raw["passed"]), output)
    return None


def _tool_result(block: dict[str, Any]) -> ToolResult:
    call_id = _as(str, block["tool_use_id"])
    return ToolResult(call_id, text_of(block.get("content")), bool(block.get("is_error")))


def _as(kind: type[T], value: object) -> T:
    """The value, which must have the type that its field promises."""
    if not isinstance(value, kind):
        raise TypeError(value)
    return value


def _or_none(kind: type[T], value: object) -> T | None:
    return None if value is None else _as(kind, value)
