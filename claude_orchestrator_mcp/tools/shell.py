"""Running a shell command."""

from __future__ import annotations

import math
from typing import Annotated

from pydantic import Field

from claude_orchestrator_mcp.errors import with_details
from claude_orchestrator_mcp.tool import DEFAULT_WAIT_SECONDS, Arguments, Call, Output, tool
from claude_orchestrator_mcp.tools.fields import Text


class RunBash(Arguments):
    command: Text
    """The line for `bash -c`. Its standard input is closed."""
    cwd: Annotated[str, Field(max_length=4096)] | None = None
    """The folder to run in, absolute or relative to the server's shell folder (the default)."""
    timeout: Annotated[int, Field(ge=1, le=2**31 - 1)] = DEFAULT_WAIT_SECONDS
    """Seconds until the command is stopped. The server caps it, usually at 300."""


class Finished(Output):
    exit_code: int | None
    """Minus the signal's number, if one ended the command."""
    stdout: str
    stderr: str
    truncated: bool
    """Whether the middle of a stream was left out. Each keeps 40,000 bytes."""
    cwd: str
    timeout: float | None
    """The limit that applied, after the server's cap."""
    elapsed_ms: int


@tool("Run a shell command", destructive=True, open_world=True)
def run_bash(args: RunBash, call: Call) -> Finished:
    """Run one bash command on this machine as the user, and wait for its exit code and output.
    Use it for builds, tests and git. Unless the server has a sandbox, it can change whatever the
    user can. If it has an allow-list, every command in the line must be on it, or none runs.

    An exit code other than 0 is an ordinary result. At `timeout` the command is stopped, and
    CLI_TIMEOUT carries its output so far. If `truncated` is set, call again with a narrower
    command, such as one piped through grep or tail. Nothing carries over between calls.
    """
    assert call.settings.shell is not None
    runner = call.settings.shell.runner
    with runner.start(args.command, timeout=args.timeout, cwd=args.cwd) as job:
        call.wait(job.wait, math.inf, "The command is running")
    done = job.peek()
    finished = Finished.of(done, cwd=str(done.cwd), elapsed_ms=round(done.duration * 1000))
    if error := job.error:
        advice = "Call again with a longer `timeout`, or with a command that does less."
        extra = {"recovery": advice} if error.code == "CLI_TIMEOUT" else {}
        raise with_details(error, **dict(finished), **extra)
    return finished
