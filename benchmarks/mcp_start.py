"""How soon the MCP server can list its tools."""

import json
import subprocess
import sys
import time

from benchmarks.measure import Figure, self_timed

EMPTY_SERVER = """
import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
async def list_tools(*_):
    return types.ListToolsResult(tools=[])
async def serve():
    server = Server("empty", on_list_tools=list_tools)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())
anyio.run(serve)
"""
HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "benchmark", "version": "1"},
}


def mcp_start(model, folder):
    def until_listed(count, *arguments):
        began, pipe = time.perf_counter(), subprocess.PIPE
        with subprocess.Popen([sys.executable, *arguments], stdin=pipe, stdout=pipe) as server:

            def send(method, **fields):
                line = json.dumps({"jsonrpc": "2.0", "method": method, **fields}) + "\n"
                server.stdin.write(line.encode())
                server.stdin.flush()
                return "id" in fields and json.loads(server.stdout.readline())["result"]

            send("initialize", id=1, params=HELLO)
            send("notifications/initialized")
            assert len(send("tools/list", id=2)["tools"]) == count
            return time.perf_counter() - began

    times = self_timed(
        lambda: until_listed(30, "-m", "claude_orchestrator_mcp", "--roots", str(folder)),
        lambda: until_listed(0, "-c", EMPTY_SERVER),
        rounds=15,
    )
    yield Figure("The MCP server, until its tools are listed / an empty one", *times, 1.2)
