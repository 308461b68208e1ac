"""The caller's side of a run: what its keeper may ask of the caller's functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from claude_orchestrator import loops
from claude_orchestrator.claude.options import schema
from claude_orchestrator.claude.options.approving import permission_decision
from claude_orchestrator.claude.options.callbacks import (
    FunctionServer,
    HookTable,
)
from claude_orchestrator.claude.stream.events import ToolCall
from claude_orchestrator.errors import OutputInvalid
from claude_orchestrator.headless.options import RunConfig
from claude_orchestrator.headless.spec import CheckSpec, ResultRecord
from claude_orchestrator.records import from_json

_OUR_MODULES = (__name__, loops.__name__, "concurrent.futures")


class Control:
    """What the CLI may ask for. Making one checks the functions and the hooks."""

    def __init__(self, config: RunConfig) -> None:
        self.hooks = HookTable(config.hooks, config.loop)
        self._functions = FunctionServer(config.functions, config.loop)
        self._config = config

    def answer(
        self, folders: Sequence[Path] | None, request: dict[str, Any]
    ) -> dict[str, Any] | None:
        """`folders` are those that the file tools are held to."""
        match request:
            case {"subtype": "can_use_tool"} if callable(approve := self._config.approve):
                call = ToolCall(request["tool_name"], request["input"], request.get("tool_use_id"))
                return permission_decision(approve, call, folders, self._config.loop)
            case {"subtype": "hook_callback"}:
                return self.hooks.answer(request)
            case {"subtype": "mcp_message"}:
                return {"mcp_response": self._functions.answer(request["message"])}
        return None


class Checks:
    """`output` and `verify`. Making one checks the output type.

    `result_of` makes what a function in `verify` is given, from a job's id and its record.
    """

    def __init__(
        self, config: RunConfig, output: Any, result_of: Callable[[str, ResultRecord], object]
    ) -> None:
        self.schema = None if output is None else schema.cli_schema(output)
        self._config = config
        self._output = output
        self._result_of = result_of

    def of_output(self) -> dict[str, Any]:
        """The spec's fields."""
        closed = self.schema if isinstance(self._output, Mapping) else schema.closed(self.schema)
        return {"schema": self.schema, "closed_schema": closed}

    def of_verify(self) -> list[CheckSpec]:
        return [
            CheckSpec(function=check_name(check)) if callable(check) else CheckSpec(command=check)
            for check in self._config.verify
        ]

    def output_fault(self, call: dict[str, Any]) -> str | None:
        try:
            schema.validated(call["record"]["output"], self._output)
        except OutputInvalid as error:
            return str(error)
        return None

    def verify(self, call: dict[str, Any]) -> str | None:
        """Why the check fails, or None if it passes."""
        check, record = self._config.verify[call["index"]], from_json(ResultRecord, call["record"])
        assert callable(check)
        if self._output is not None and call["is_typed"]:
            record = record.replace(output=schema.validated(record.output, self._output))
        return verdict_of(check, self._result_of(call["job_id"], record), self._config.loop)


def check_name(check: object) -> str:
    """The command, or the function's name."""
    return check if isinstance(check, str) else getattr(check, "__name__", type(check).__name__)


def verdict_of(check: Callable[[Any], object], result: object, loop: loops.Loop) -> str | None:
    """Why a function in `verify` fails, or None if it passes."""
    try:
        verdict = loops.called(loop, check, result)
    except Exception as error:
        # An `assert` is a natural way to write a check. Our own frames are of no interest.
        import traceback

        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_OUR_MODULES):
            frames = frames.tb_next
        return "".join(traceback.format_exception(type(error), error, frames))
    if verdict is None or verdict is True:
        return None
    if verdict is False or isinstance(verdict, str):
        return verdict or "The check did not pass."
    raise TypeError(f"a check must return None, a bool or a message, not {verdict!r:.80}")
