"""The caller's side of a run: what its keeper may ask of the caller's functions."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from claude_orchestrator.claude.options import schema
from claude_orchestrator.claude.options.callbacks import (
    FunctionServer,
    HookTable,
    permission_decision,
)
from claude_orchestrator.claude.stream.events import ToolCall
from claude_orchestrator.errors import OutputInvalid
from claude_orchestrator.headless.options import RunConfig
from claude_orchestrator.headless.spec import ResultRecord
from claude_orchestrator.jobs.launch import Handler
from claude_orchestrator.records import from_json


class Handlers:
    """Making one checks the run's functions, hooks and output type.

    `result_of` makes what a function in `verify` is given.
    """

    def __init__(
        self, config: RunConfig, output: Any, result_of: Callable[[ResultRecord], object]
    ) -> None:
        self.hooks = HookTable(config.hooks)
        self.schema = None if output is None else schema.cli_schema(output)
        self.flag_schema = (
            self.schema if isinstance(output, Mapping) else schema.closed(self.schema)
        )
        self._functions = FunctionServer(config.functions)
        self._config = config
        self._output = output
        self._result_of = result_of

    def by_name(self, folders: Sequence[Path] | None) -> dict[str, Handler]:
        """`folders` are those that the file tools are held to."""
        control = functools.partial(self._control, folders)
        return {"control": control, "verify": self._verify, "output": self._output_fault}

    def _control(
        self, folders: Sequence[Path] | None, request: dict[str, Any]
    ) -> dict[str, Any] | None:
        match request:
            case {"subtype": "can_use_tool"} if approve := self._config.approve:
                call = ToolCall(request["tool_name"], request["input"], request.get("tool_use_id"))
                return permission_decision(approve, call, folders)
            case {"subtype": "hook_callback"}:
                return self.hooks.answer(request)
            case {"subtype": "mcp_message"}:
                return {"mcp_response": self._functions.answer(request["message"])}
        return None

    def _output_fault(self, value: Any) -> str | None:
        try:
            schema.validated(value, self._output)
        except OutputInvalid as error:
            return str(error)
        return None

    def _verify(self, call: dict[str, Any]) -> str | None:
        """Why the check fails, or None if it passes."""
        check, record = self._config.verify[call["index"]], from_json(ResultRecord, call["record"])
        assert callable(check)
        if self._output is not None:
            record = record.replace(output=schema.validated(record.output, self._output))
        result = self._result_of(record)
        try:
            verdict = check(result)
        except Exception as error:
            # An `assert` is a natural way to write a check. Our own frame is of no interest.
            frames = error.__traceback__ and error.__traceback__.tb_next
            return "".join(traceback.format_exception(type(error), error, frames))
        if verdict is None or verdict is True:
            return None
        if verdict is False or isinstance(verdict, str):
            return verdict or "The check did not pass."
        raise TypeError(f"a check must return None, a bool or a message, not {verdict!r:.80}")
