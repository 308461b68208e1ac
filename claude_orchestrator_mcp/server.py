"""The MCP server.

A client lists the tools at each of its starts, and may never call one. So the list comes from a
file, and the tools, which take half as long to load as `mcp` does, wait for the first call.
"""

from __future__ import annotations

import json
import signal
from pathlib import Path
from typing import Any

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from claude_orchestrator import __version__
from claude_orchestrator_mcp.settings import Settings

# `python -m tests.mcp_adapter.test_listings` writes it, from the tools' signatures and docstrings.
LISTINGS = Path(__file__).with_name("listings.jsonl")


def build_server(settings: Settings) -> Server[Any]:
    with LISTINGS.open(encoding="utf-8") as file:
        stored = [json.loads(line) for line in file]
    listings = [types.Tool(**e["tool"]) for e in stored if settings.toolsets & {*e["toolsets"]}]

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listings)

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        from claude_orchestrator_mcp.calls import run_call

        return await run_call(settings, context, params)

    return Server(
        "claude-orchestrator",
        version=__version__,
        instructions=_instructions(settings),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def serve_stdio(server: Server[Any]) -> None:
    async def serve() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    # Python's own handler would wait for the blocked read of stdin. Jobs need no clean-up here.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    anyio.run(serve)


def _instructions(settings: Settings) -> str:
    """Tell the client this server's own limits, which the tools' descriptions cannot."""
    policy = settings.policy
    lines = ['A failed call gives {"error": {code, message, recovery}}; follow `recovery`.']
    if settings.toolsets & {"local", "interactive"}:
        roots = ", ".join(map(str, policy.roots)) or "none, so such work is off"
        lines.append(f"Folders allowed for local and interactive work: {roots}.")
        lines.append(f"Bash and `verify` in such work are {'on' if policy.shell else 'off'}.")
    if "local" in settings.toolsets:
        lines.append(f"claude_publish is {'on' if policy.publish else 'off'}.")
    if policy.sandbox:
        lines.append("All commands run in a sandbox, with no network.")
    if settings.shell and settings.shell.allowed:
        lines.append(f"run_bash runs only: {', '.join(settings.shell.allowed)}.")
    return " ".join(lines).encode(errors="replace").decode()
