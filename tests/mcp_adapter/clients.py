"""Ways to reach the server: in memory, as a child on stdio, and over HTTP."""

import contextlib
import json
import os
import re
import subprocess
import sys

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from claude_orchestrator_mcp.main import parser
from claude_orchestrator_mcp.server import build_server
from claude_orchestrator_mcp.settings import read_settings

COMMAND = [sys.executable, "-m", "claude_orchestrator_mcp"]
TOKEN = "a-token-for-tests-0123456789abcdef"


class Mcp:
    """The `mcp` package's client, made synchronous. It checks each reply against its schema."""

    def __init__(self, portal, client):
        self.portal = portal
        self.client = client

    def tools(self):
        return {tool.name: tool for tool in self.portal.call(self.client.list_tools).tools}

    def begin(self, tool, /, on_progress=None, **arguments):
        """A future of the raw result. Cancelling it cancels the call."""

        async def report(_progress, _total, message):
            on_progress(message)

        callback = on_progress and report
        return self.portal.start_task_soon(self.client.call_tool, tool, arguments, None, callback)

    def call(self, tool, /, **arguments):
        result = self.begin(tool, **arguments).result()
        assert not result.is_error, result.content[0].text
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    def error(self, tool, /, **arguments):
        return error_in(self.begin(tool, **arguments).result())

    def finish(self, job):
        """The ended run."""
        return self.call("claude_get_session", session=job["job_id"], wait_s=60)["local_job"]

    def run(self, cwd, prompt="Go", **arguments):
        return self.finish(self.call("claude_run_local", cwd=str(cwd), prompt=prompt, **arguments))

    def failure(self, tool, /, **arguments):
        """A job's error, from its start if it fails soon, or else from the wait."""
        started = self.begin(tool, **arguments).result()
        if started.is_error:
            return error_in(started)
        job_id = started.structured_content["job_id"]
        return self.error("claude_get_session", session=job_id, wait_s=60)


def error_in(result):
    assert result.is_error, result.content[0].text
    assert result.structured_content is None
    error = json.loads(result.content[0].text)["error"]
    assert error["message"] and error["recovery"] and result.meta["code"] == error["code"]
    return error


def environment(variables):
    return {**os.environ, **{name: str(value) for name, value in variables.items()}}


def settings_of(*flags, **variables):
    return read_settings(parser().parse_args(list(map(str, flags))), environment(variables))


@contextlib.contextmanager
def connected(target, **options):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(target, **options)) as client,
    ):
        yield Mcp(portal, client)


def in_memory(*flags, **variables):
    return connected(build_server(settings_of(*flags, **variables)))


def on_stdio(*flags, mode="auto", command=COMMAND, **variables):
    arguments = [*command[1:], *map(str, flags)]
    server = StdioServerParameters(command=command[0], args=arguments, env=environment(variables))
    return connected(stdio_client(server, errlog=sys.__stderr__), mode=mode)


@contextlib.asynccontextmanager
async def _http_transport(url, token):
    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
        streamable_http_client(url, http_client=http) as streams,
    ):
        yield streams


def over_http(url, token=TOKEN, mode="auto"):
    return connected(_http_transport(url, token), mode=mode)


@contextlib.contextmanager
def server_process(*flags, **variables):
    argv, pipe = [*COMMAND, *map(str, flags)], subprocess.PIPE
    with subprocess.Popen(
        argv, env=environment(variables), stdin=pipe, stdout=pipe, stderr=pipe, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def http_server(*flags, **variables):
    """The URL of a server on a free loopback port, and what it said until then."""
    with server_process("--transport=http", "--port=0", *flags, **variables) as process:
        said = ""
        while not (found := re.search(r"listening on (\S+)", said)):
            line = process.stderr.readline()
            assert line, said
            said += line
        yield found[1], said
