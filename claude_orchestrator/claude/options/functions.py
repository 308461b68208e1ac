"""`functions`: plain Python functions, served to the CLI as an MCP server inside the caller."""

from __future__ import annotations

import functools
import inspect
import re
import typing
from collections.abc import Callable, Sequence
from typing import Any

from claude_orchestrator.claude.options.callbacks import check_synchronous
from claude_orchestrator.claude.options.typed_dicts import for_pydantic
from claude_orchestrator.errors import InvalidInput

SERVER_NAME = "python"
_METHOD_NOT_FOUND = -32601


class FunctionServer:
    """Answers the four MCP methods that the CLI uses."""

    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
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
                result = self._tools[name].call(params.get("arguments") or {})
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
        check_synchronous(f"The function {self.name}", function)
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

    def call(self, arguments: dict[str, Any]) -> dict[str, Any]:
        import pydantic_core

        try:
            checked = self._arguments.model_validate(arguments)
            values = {p.name: getattr(checked, f"p{n}") for n, p in enumerate(self._parameters)}
            by_place = [values.pop(p.name) for p in self._parameters if p.kind is p.POSITIONAL_ONLY]
            value = self._function(*by_place, **values)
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
