"""A bash command that is one step of a job, under the job's deadline and cancel."""

from __future__ import annotations

import contextlib
import os
import signal

from claude_orchestrator.jobs.keeper import Keeper
from claude_orchestrator.jobs.spawn import spawn
from claude_orchestrator.text import Tail, one_line

OUR_EVENT = "orchestrator"
OUTPUT_BYTES = 16_000


def run_step(keeper: Keeper, purpose: str, command: str, *, leave_background: bool) -> str | None:
    """Run it in the job's folder of work, as an event. Returns why it failed, if it did."""
    keeper.check()
    output, cwd = Tail(OUTPUT_BYTES), keeper.spec["cwd"]
    # One pipe for both streams keeps their lines in order.
    argv = ["bash", "-c", f"exec 2>&1; {command}"]
    try:
        child = keeper.children.add(spawn(argv, cwd, keeper.private["command_env"]), output.add)
    except OSError as error:
        return f"`{one_line(command, 200)}` could not be started with bash in {cwd}: {error}"
    keeper.children.send(child, b"", last=True)
    try:
        keeper.wait(lambda: child.exit_code is not None)
    finally:
        keeper.children.stop(child)
        announce_step(keeper, purpose, command, child.exit_code == 0, output.text())
    if not leave_background:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
    if child.exit_code == 0:
        return None
    return f"`{one_line(command, 200)}` failed with exit code {child.exit_code}:\n\n{output.text()}"


def announce_step(keeper: Keeper, purpose: str, name: str, passed: bool, output: str) -> None:
    facts = {"purpose": purpose, "name": name, "passed": passed, "output": output}
    keeper.emit({"type": OUR_EVENT, "subtype": "command", **facts})
