"""Running one call of a tool, in a thread that a cancel can reach."""

from __future__ import annotations

import json
import logging
import math
from typing import Any

import anyio
import anyio.to_thread
from mcp import types
from mcp.server import ServerRequestContext
from pydantic import ValidationError

from claude_orchestrator import InvalidInput, OrchestratorError
from claude_orchestrator_mcp.errors import bad_arguments, error_fields
from claude_orchestrator_mcp.settings import Settings
from claude_orchestrator_mcp.tool import Call, Tool, encodable
from claude_orchestrator_mcp.tools import BY_TOOLSET, served

_PROGRESS_SECONDS = 1
_log = logging.getLogger(__name__)


async def run_call(
    settings: Settings, context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> types.CallToolResult:
    if (tool := served(settings.toolsets).get(params.name)) is None:
        return _error_result(_unknown_tool(params.name))
    call = Call(settings)
    async with anyio.create_task_group() as group:
        await group.start(_send_progress, context, call)
        # The default limiter also serves stdin, so 40 waiting calls would stall the server.
        result = await anyio.to_thread.run_sync(
            _answer, tool, params.arguments or {}, call, limiter=anyio.CapacityLimiter(math.inf)
        )
        group.cancel_scope.cancel()
    return result


async def _send_progress(
    context: ServerRequestContext[Any], call: Call, *, task_status: Any
) -> None:
    """Send progress while the call lasts, and pass a cancel on to its thread."""
    try:
        task_status.started()
        while True:
            await anyio.sleep(_PROGRESS_SECONDS)
            await context.session.report_progress(round(call.elapsed, 1), None, call.note)
    finally:
        call.cancelled.set()


def _answer(tool: Tool, given: dict[str, Any], call: Call) -> types.CallToolResult:
    try:
        arguments = tool.arguments.model_validate(given)
    except ValidationError as error:
        return _error_result(bad_arguments(tool, error))
    try:
        fields = tool.function(arguments, call).model_dump(mode="json", by_alias=True)
    except OrchestratorError as error:
        return _error_result(error)
    except Exception as error:
        _log.exception("%s failed", tool.name)
        return _error_result(OrchestratorError(f"{tool.name} failed: {error!r}"))
    return types.CallToolResult(content=[_text(fields)], structured_content=fields)


def _error_result(error: OrchestratorError) -> types.CallToolResult:
    # No structured content: some clients would check it against the output schema, and throw.
    return types.CallToolResult(
        is_error=True,
        content=[_text({"error": encodable(error_fields(error))})],
        _meta={"code": error.code},
    )


def _text(fields: dict[str, Any]) -> types.TextContent:
    return types.TextContent(text=json.dumps(fields, ensure_ascii=False))


def _unknown_tool(name: str) -> InvalidInput:
    for toolset, tools in BY_TOOLSET.items():
        if any(tool.name == name for tool in tools):
            message = f"{name} is in the `{toolset}` toolset, which this server does not serve."
            return InvalidInput(message, code="TOOLSET_DISABLED")
    return InvalidInput(f"There is no tool {name!r:.80}.", code="UNKNOWN_TOOL")
