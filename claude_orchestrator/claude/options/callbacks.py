"""`approve` and `hooks`: plain functions, and the answers that the CLI expects of them."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

from claude_orchestrator.checking import check_type
from claude_orchestrator.claude.options.tools import KNOWN_TOOLS
from claude_orchestrator.claude.stream.events import ToolCall
from claude_orchestrator.errors import InvalidInput

F = TypeVar("F")

# The run's own timeout is the limit, so the CLI's must not come first.
_HOOK_SECONDS = 20 * 86400


@dataclass(frozen=True)
class Allow:
    """Let the call go ahead, with `input` in place of Claude's if it is given."""

    input: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Deny:
    """Refuse, and tell Claude why."""

    reason: str = "The caller did not allow this."


@dataclass(frozen=True)
class HookCall:
    """What a hook is told. `name`, `input` and `response` are set for events about a tool."""

    event: str
    name: str | None
    input: dict[str, Any]
    response: Any
    raw: dict[str, Any] = field(repr=False)


HookEvent = Literal[
    "PreToolUse",
    "PostToolUse",
    "PostToolUseFailure",
    "UserPromptSubmit",
    "Stop",
    "SubagentStart",
    "SubagentStop",
    "PreCompact",
    "Notification",
]
HookFunction: TypeAlias = Callable[[HookCall], bool | str | Allow | Deny | None]


@dataclass(frozen=True)
class Hook:
    """A hook function for only those tools that `matcher` names, such as "Write|Edit"."""

    function: HookFunction
    matcher: str | None = None

    def __post_init__(self) -> None:
        check_type("A hook's function", self.function, Callable)
        check_type("A hook's matcher", self.matcher, str | None)
        if self.matcher not in (None, "", "*"):
            _check_matcher(str(self.matcher))


def _check_matcher(matcher: str) -> None:
    """A matcher that can never match would switch a guard off unseen."""
    try:
        re.compile(matcher)
    except re.error as error:
        raise InvalidInput(
            f"The matcher {matcher!r} is not a regular expression: {error}."
        ) from None
    by_lower_case = {tool.lower(): tool for tool in KNOWN_TOOLS}
    for word in matcher.split("|"):
        if by_lower_case.get(word.strip().lower(), word) != word:
            raise InvalidInput(
                f"The matcher has {word!r}. Write {by_lower_case[word.strip().lower()]!r}."
            )


Hooks: TypeAlias = Mapping[HookEvent, HookFunction | Hook | Sequence[HookFunction | Hook]]


def check_synchronous(name: str, function: object) -> None:
    if inspect.iscoroutinefunction(function):
        raise InvalidInput(f"{name} is `async def`, and would never run. Pass a plain function.")


def synchronous(_option: str, function: F) -> F:
    """Parse an option that holds a callback."""
    check_synchronous(f"The callback {getattr(function, '__name__', '')}", function)
    return function


def permission_decision(approve: Callable[[ToolCall], object], call: ToolCall) -> dict[str, Any]:
    """Ask `approve`. Anything but a clear yes denies."""
    try:
        answer = approve(call)
        if answer is True or isinstance(answer, Allow):
            changed = answer.input if isinstance(answer, Allow) else None
            return {
                "behavior": "allow",
                "updatedInput": _plain(call.input if changed is None else changed),
            }
        if answer is not False and answer is not None and not isinstance(answer, Deny):
            raise TypeError(f"approve must return True, False, Allow or Deny, not {answer!r}")
    except BaseException as error:
        answer = _denial_for("approve", error)
    return {"behavior": "deny", "message": str((answer or Deny()).reason)}


class HookTable:
    """A run's hooks, by the ids under which the CLI calls them."""

    def __init__(self, hooks: Hooks) -> None:
        self._functions: dict[str, HookFunction] = {}
        self.registration: dict[str, list[dict[str, Any]]] = {}
        for event, given in hooks.items():
            for item in given if isinstance(given, Sequence) else [given]:
                hook = item if isinstance(item, Hook) else Hook(item)
                check_synchronous(f"A {event} hook", hook.function)
                callback_id = f"hook_{len(self._functions)}"
                self._functions[callback_id] = hook.function
                entry = {"hookCallbackIds": [callback_id], "timeout": _HOOK_SECONDS}
                entry |= {"matcher": hook.matcher} if hook.matcher else {}
                self.registration.setdefault(event, []).append(entry)

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        raw = request["input"]
        event, tool = raw["hook_event_name"], raw.get("tool_name")
        call = HookCall(event, tool, raw.get("tool_input", {}), raw.get("tool_response"), raw)
        try:
            return _hook_output(event, self._functions[request["callback_id"]](call))
        except BaseException as error:
            denial = _denial_for(f"A {event} hook", error)
            # Blocking a stop would keep Claude working for as long as the hook is broken.
            return (
                _hook_output(event, denial) if event in ("PreToolUse", "UserPromptSubmit") else {}
            )


def _hook_output(event: str, answer: object) -> dict[str, Any]:
    """No hook can allow a call that the run's permissions do not."""
    details: dict[str, Any]
    match answer:
        case None | True | Allow(input=None):
            return {}
        case False:
            return _hook_output(event, Deny())
        case Deny(reason) if event == "PreToolUse":
            details = {"permissionDecision": "deny", "permissionDecisionReason": str(reason)}
        case Deny(reason):
            return {"decision": "block", "reason": str(reason)}
        case Allow(changed) if event == "PreToolUse" and changed is not None:
            details = {"updatedInput": _plain(changed)}
        case str():
            details = {"additionalContext": answer}
        case _:
            raise TypeError(f"a hook may return None, a bool, text, Allow or Deny, not {answer!r}")
    return {"hookSpecificOutput": {"hookEventName": event, **details}}


def _plain(tool_input: Mapping[str, Any]) -> Any:
    """Raises here, where it denies, if the input is not JSON data."""
    return json.loads(json.dumps(dict(tool_input)))


def _denial_for(name: str, error: BaseException) -> Deny:
    import logging

    logging.getLogger("claude_orchestrator").warning("%s raised", name, exc_info=error)
    return Deny(f"{name} failed, so this is not allowed: {error!r}")
