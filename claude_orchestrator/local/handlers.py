"""The caller's side of a run: what its keeper may ask of the caller's functions."""

from __future__ import annotations

import dataclasses
import traceback
from pathlib import Path
from typing import Any

from claude_orchestrator.claude import schema
from claude_orchestrator.claude.callbacks import HookTable, permission_decision
from claude_orchestrator.claude.events import ToolCall
from claude_orchestrator.claude.functions import FunctionServer
from claude_orchestrator.errors import OutputInvalid
from claude_orchestrator.jobs.launch import Handler
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.local.options import RunOptions, checks_of
from claude_orchestrator.local.result import result_from


class Handlers:
    """Making one checks the run's functions, hooks and output type."""

    def __init__(self, options: RunOptions, output: Any) -> None:
        self.hooks = HookTable(options.get("hooks") or {})
        self.schema = None if output is None else schema.cli_schema(output)
        self._functions = FunctionServer(options.get("functions") or ())
        self._options = options
        self._output = output

    def by_name(self) -> dict[str, Handler]:
        return {"control": self._control, "verify": self._verify, "output": self._output_fault}

    def _control(self, request: dict[str, Any]) -> dict[str, Any] | None:
        match request:
            case {"subtype": "can_use_tool"} if approve := self._options.get("approve"):
                call = ToolCall(request["tool_name"], request["input"], request.get("tool_use_id"))
                return permission_decision(approve, call)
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
        check = checks_of(self._options)[call["index"]]
        assert callable(check)
        result = result_from(call["record"], JobFolder(Path(call["folder"])), self._options)
        if self._output is not None:
            result = dataclasses.replace(
                result, output=schema.validated(result.output, self._output)
            )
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
