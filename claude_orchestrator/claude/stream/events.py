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
    """A call that Claude makes, or wants to make, to a tool.

    Attributes:
        name: The tool's name, such as "Edit" or "Bash".
        input: Its arguments, such as `{"command": "ls"}`.
        id: The call's id, which `answer` takes. It is None if the CLI gave none.
    """

    name: str
    input: dict[str, Any]
    id: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the call as JSON data."""
        return dict(as_data(self))


@dataclass(frozen=True)
class ToolResult:
    """What one tool call returned.

    Attributes:
        call_id: The `id` of the `ToolCall`.
        text: The text that Claude was given.
        is_error: Whether the call failed or was denied.
    """

    call_id: str
    text: str
    is_error: bool


@dataclass(frozen=True)
class RateLimit:
    """How a subscription stands against one of its usage limits, as the CLI reports it.

    Attributes:
        status: "allowed", "allowed_warning" if the limit is near, or "rejected" if it is reached.
        resets_at: When the limit starts afresh, if the CLI said.
        utilization: How much of it is used, from 0 to 1, if the CLI said.
        type: Which limit it is, such as "five_hour", if the CLI said.
    """

    status: str
    resets_at: datetime | None
    utilization: float | None
    type: str | None

    @classmethod
    def from_info(cls, info: dict[str, Any]) -> RateLimit:
        """Return the limit that the `rate_limit_info` of one of the CLI's raw events describes."""
        seconds = info.get("resetsAt")
        resets_at = datetime.fromtimestamp(seconds, UTC) if seconds else None
        used, window = info.get("utilization"), info.get("rateLimitType")
        return cls(
            _as(str, info["status"]),
            resets_at,
            used if type(used) in (int, float) else None,
            window if isinstance(window, str) else None,
        )


@dataclass(frozen=True)
class Event:
    """Something that happened during a run. This is the base class of all events.

    Attributes:
        seq: Its number within the run, counted from 1. `events(after=seq)` goes on after it.
        raw: The JSON data that it was made from.
        timestamp: When it was stored. It is None if an earlier version of the library stored it.
    """

    seq: int
    raw: dict[str, Any] = field(repr=False)
    timestamp: datetime | None = field(default=None, kw_only=True, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the event as JSON data, with the name of its class under "type".

        `raw` is left out, except for an `UnknownEvent`.
        """
        data = {"type": type(self).__name__, **as_data(self)}
        return data if isinstance(self, UnknownEvent) else {k: data[k] for k in data if k != "raw"}


@dataclass(frozen=True)
class AttemptStarted(Event):
    """An attempt has begun, and its prompt is being sent to Claude.

    Attributes:
        attempt: The attempt's number, counted from 1.
        prompt: Your prompt, or in a later attempt the message that says what went wrong.
    """

    attempt: int
    prompt: str


@dataclass(frozen=True)
class Started(Event):
    """The CLI has begun a turn.

    Attributes:
        session_id: The id of the conversation.
        model: The model that it will ask.
        tools: The names of the tools that Claude is offered.
    """

    session_id: str
    model: str | None
    tools: list[str]


@dataclass(frozen=True)
class TextDelta(Event):
    """Claude has written the next piece of a message. An `AssistantMessage` later has all of it.

    Attributes:
        text: The new piece alone.
    """

    text: str


@dataclass(frozen=True)
class AssistantMessage(Event):
    """Claude has said something, or has called tools.

    Attributes:
        text: What it said, which may be nothing.
        tool_calls: The calls that it made.
        parent_call_id: If a subagent is speaking, the id of the call that started that subagent.
            Otherwise it is None.
    """

    text: str
    tool_calls: list[ToolCall]
    parent_call_id: str | None


@dataclass(frozen=True)
class ToolResults(Event):
    """Tool calls have returned.

    Attributes:
        results: What each of them returned.
    """

    results: list[ToolResult]


@dataclass(frozen=True)
class ToolDenied(Event):
    """A tool call was not allowed. The run goes on.

    Attributes:
        name: The tool's name.
        message: Why it was denied.
    """

    name: str
    message: str


@dataclass(frozen=True)
class CallPending(Event):
    """A tool call waits for an answer, in a run with `approve="wait"`.

    Attributes:
        call: The call. Give its `id` to the job's `answer`.
    """

    call: ToolCall


@dataclass(frozen=True)
class CallAnswered(Event):
    """A tool call that was waiting has been answered.

    Attributes:
        call_id: The call's `id`.
        allowed: Whether it may go ahead.
    """

    call_id: str
    allowed: bool


@dataclass(frozen=True)
class Steered(Event):
    """The run has accepted a message from `steer`.

    Attributes:
        text: The message.
    """

    text: str


@dataclass(frozen=True)
class ApiRetry(Event):
    """A call to the model has failed, and the CLI will try it again.

    Attributes:
        attempt: The number of this retry. It has nothing to do with the run's `attempts`.
        status: The HTTP status, or None if the API did not answer.
        delay: The seconds that the CLI waits first.
    """

    attempt: int
    status: int | None
    delay: float


@dataclass(frozen=True)
class RateLimitEvent(Event):
    """The CLI has reported on the subscription's usage.

    Attributes:
        rate_limit: What it reported.
    """

    rate_limit: RateLimit


@dataclass(frozen=True)
class TurnEnded(Event):
    """The CLI has finished a turn. Checks and further attempts may still follow.

    Attributes:
        text: Claude's last message, or what went wrong.
        is_error: Whether the CLI says that the turn failed.
        cost_usd: The turn's cost in dollars, or None if the CLI did not say.
    """

    text: str
    is_error: bool
    cost_usd: float | None


@dataclass(frozen=True)
class CommandEnded(Event):
    """`setup`, `only_if` or one check of `verify` has ended.

    Attributes:
        purpose: "setup", "only_if" or "verify".
        name: The command, or the name of the check's function.
        passed: Whether it succeeded.
        output: The end of what it printed.
    """

    purpose: str
    name: str
    passed: bool
    output: str


@dataclass(frozen=True)
class UnknownEvent(Event):
    """An event that has no class of its own. Its data is in `raw`.

    If the CLI printed a line that is not JSON, `raw` is `{"type": "non_json", "line": ...}`.
    """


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
    if type(value) is not kind:
        raise TypeError(value)
    return value


def _or_none(kind: type[T], value: object) -> T | None:
    return None if value is None else _as(kind, value)
