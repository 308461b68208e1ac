"""`hooks` and `functions`: the caller's functions, and how the CLI is answered."""

from __future__ import annotations

import functools
import inspect
import re
import typing
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from claude_orchestrator import loops
from claude_orchestrator.checking import check_type
from claude_orchestrator.claude.options.approving import Allow, Deny, denial_for, plain_input
from claude_orchestrator.claude.options.tools import KNOWN_TOOLS, check_known
from claude_orchestrator.errors import InvalidInput

# The run's own timeout is the limit, so the CLI's must not come first.
_HOOK_SECONDS = 20 * 86400
SERVER_NAME = "python"
_METHOD_NOT_FOUND = -32601
# What a matcher is compared with.
_MATCHED = {
    **dict.fromkeys(("PreToolUse", "PostToolUse", "PostToolUseFailure"), "tool_name"),
    **dict.fromkeys(("SubagentStart", "SubagentStop"), "agent_type"),
    "PreCompact": "trigger",
    "Notification": "notification_type",
}


@dataclass(frozen=True)
class HookCall:
    """The argument that a hook function is called with.

    Attributes:
        event: The event's name, such as "PreToolUse".
        name: The tool's name, or None if the event is not about a tool.
        input: The tool's arguments, or an empty dict.
        response: What the tool returned, for "PostToolUse". Otherwise it is None.
        raw: Everything that the CLI said about the event, as JSON data.
    """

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
_HookAnswer: TypeAlias = bool | str | Allow | Deny | None
HookFunction: TypeAlias = Callable[[HookCall], _HookAnswer | Awaitable[_HookAnswer]]


@dataclass(frozen=True)
class Hook:
    """A hook function that is called only for some tools, for the `hooks` option.

    Attributes:
        function: It is given a `HookCall`. It returns None to change nothing, False or `Deny` to
            block, or text to add to Claude's context. For "PreToolUse" it may also return
            `Allow(input)` to change the call.
        matcher: The tools to call it for, as names such as "Write|Edit" or as a regular expression.
            With None, it is called for all.
    """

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
    for word in matcher.split("|") if "(?" not in matcher else ():
        if by_lower_case.get(word.strip().lower(), word) != word:
            raise InvalidInput(
                f"The matcher has {word!r}. Write {by_lower_case[word.strip().lower()]!r}."
            )


def _matching(event: str, matcher: str | None) -> Callable[[dict[str, Any]], bool]:
    """We apply matchers, since the CLI drops a hook whose matcher JavaScript cannot read."""
    if not matcher or matcher in ("*", ".*"):
        return lambda _: True
    if (key := _MATCHED.get(event)) is None:
        raise InvalidInput(f"A {event} hook is called every time. Leave out its matcher.")
    if re.fullmatch(r"[\w|, -]+", matcher):
        names = set(re.split(r"[|, ]+", matcher)) - {""}
        check_known((), names if key == "tool_name" else ())
        names |= {"Agent"} if "Task" in names else set()
        # As in a rule, a server's name stands for all its tools.
        servers = tuple(f"{name}__" for name in names if name.startswith("mcp__"))
        return lambda raw: raw.get(key) in names or str(raw.get(key)).startswith(servers)
    pattern = re.compile(matcher)
    if key == "tool_name" and matcher.startswith("^") and not any(map(pattern.search, KNOWN_TOOLS)):
        for tool in filter(re.compile(matcher, re.IGNORECASE).search, KNOWN_TOOLS):
            raise InvalidInput(f"The matcher {matcher!r} matches no tool. Write {tool!r} in it.")
    for word in matcher.split("|"):
        if (rule := re.fullmatch(r"(\w+)\\?\((?!\.\*\)).*\)", word)) and rule[1] in KNOWN_TOOLS:
            raise InvalidInput(
                f"The matcher has {word!r}, and sees only a tool's name. Write {rule[1]!r}, and "
                "look at `call.input` in the function."
            )
    return lambda raw: bool(pattern.search(str(raw.get(key))))


Hooks: TypeAlias = Mapping[HookEvent, HookFunction | Hook | Sequence[HookFunction | Hook]]


def each_hook(hooks: Hooks) -> Iterator[tuple[str, Hook]]:
    for event, given in hooks.items():
        for item in given if isinstance(given, Sequence) else [given]:
            yield event, item if isinstance(item, Hook) else Hook(item)


class HookTable:
    """A run's hooks, by the ids under which the CLI calls them."""

    def __init__(self, hooks: Hooks, loop: loops.Loop) -> None:
        self._loop = loop
        self._hooks: dict[str, tuple[HookFunction, Callable[[dict[str, Any]], bool]]] = {}
        self.registration: dict[str, list[dict[str, Any]]] = {}
        for event, hook in each_hook(hooks):
            callback_id = f"hook_{len(self._hooks)}"
            self._hooks[callback_id] = hook.function, _matching(event, hook.matcher)
            entry = {"hookCallbackIds": [callback_id], "timeout": _HOOK_SECONDS}
            self.registration.setdefault(event, []).append(entry)

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        raw = request["input"]
        function, matches = self._hooks[request["callback_id"]]
        if not matches(raw):
            return {}
        event, tool = raw["hook_event_name"], raw.get("tool_name")
        call = HookCall(event, tool, raw.get("tool_input", {}), raw.get("tool_response"), raw)
        try:
            return _hook_output(event, loops.called(self._loop, function, call))
        except BaseException as error:
            denial = denial_for(f"A {event} hook", error)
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
            details = {"updatedInput": plain_input(changed)}
        case str():
            details = {"additionalContext": answer}
        case _:
            raise TypeError(f"a hook may return None, a bool, text, Allow or Deny, not {answer!r}")
    return {"hookSpecificOutput": {"hookEventName": event, **details}}


class FunctionServer:
    """Answers the four MCP methods that the CLI uses."""

    def __init__(self, functions: Sequence[Callable[..., Any]], loop: loops.Loop) -> None:
        self._loop = loop
        self._tools: dict[str, _Tool] = {}
        for tool in map(_Tool, functions):
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise InvalidInput(f"Two functions are named {tool.name!r}. Rename one.")

    def answer(self, message: dict[str, Any]) -> dict[str, Any]:
        reply = {"jsonrpc": "2.0", "id": message.get("id")}
        result: dict[str, Any]
        match message:
            case {"method": "initialize", "params": {"protocolVersion": version}}:
                about = {"name": SERVER_NAME, "version": "1"}
                result = {
                    "protocolVersion": version,
                    "capabilities": {"tools": {}},
                    "serverInfo": about,
                }
            case {"method": "tools/list"}:
                result = {"tools": [tool.description for tool in self._tools.values()]}
            case {"method": "tools/call", "params": {"name": name} as params} if (
                name in self._tools
            ):
                result = self._tools[name].call(params.get("arguments") or {}, self._loop)
            case {"method": str(method)} if method == "ping" or method.startswith("notifications/"):
                result = {}
            case _:
                return {**reply, "error": {"code": _METHOD_NOT_FOUND, "message": "Not supported"}}
        return {**reply, "result": result}


class _Tool:
    def __init__(self, function: Callable[..., Any]) -> None:
        named = function.func if isinstance(function, functools.partial) else function
        self.name: str = getattr(named, "__name__", type(named).__name__)
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,50}", self.name):
            raise InvalidInput(
                f"{self.name!r} cannot be a tool's name. Define the function with `def`, and name "
                "it with up to 50 ASCII letters, digits and underscores."
            )
        self._function = function
        try:
            self._parameters = _parameters(function)
            self._arguments = _arguments_model(named, self._parameters)
            schema = self._arguments.model_json_schema()
        except Exception as error:
            reason = str(error).partition("\n")[0]
            raise InvalidInput(
                f"The function {self.name} cannot be offered to Claude: {reason}. Annotate each "
                "parameter with a type that JSON can hold."
            ) from error
        text = inspect.getdoc(named) or self.name
        self.description = {"name": self.name, "description": text, "inputSchema": schema}

    def call(self, arguments: dict[str, Any], loop: loops.Loop) -> dict[str, Any]:
        import pydantic_core

        try:
            checked = self._arguments.model_validate(arguments)
            values = {p.name: getattr(checked, f"p{n}") for n, p in enumerate(self._parameters)}
            by_place = [values.pop(p.name) for p in self._parameters if p.kind is p.POSITIONAL_ONLY]
            value = loops.called(loop, self._function, *by_place, **values)
            text = (
                value
                if isinstance(value, str)
                else pydantic_core.to_json(value, fallback=str).decode()
            )
        except BaseException as error:
            text = f"{type(error).__name__}: {error}"
            return {"content": [{"type": "text", "text": text}], "isError": True}
        return {"content": [{"type": "text", "text": text}]}


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """What Claude may fill in: not what a partial has already fixed."""
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    return [p for p in inspect.signature(function).parameters.values() if p.name not in fixed]


def _arguments_model(function: Any, parameters: list[inspect.Parameter]) -> Any:
    import pydantic

    from claude_orchestrator.claude.options.typed_dicts import for_pydantic

    annotated = function if inspect.isroutine(function) else function.__call__
    hints = typing.get_type_hints(annotated, include_extras=True)
    fields: dict[str, Any] = {}
    for number, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"*{parameter.name} has no fixed shape")
        if parameter.name not in hints:
            raise TypeError(f"its parameter {parameter.name!r} has no annotation")
        default = ... if parameter.default is parameter.empty else parameter.default
        # An alias, since a parameter may have a name that a model reserves, such as `copy`.
        field = pydantic.Field(default, alias=parameter.name)
        fields[f"p{number}"] = (for_pydantic(hints[parameter.name]), field)
    return pydantic.create_model("Arguments", __config__={"extra": "forbid"}, **fields)
