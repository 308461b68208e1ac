"""A bash command that is one step of a job, under the job's deadline and cancel."""

from __future__ import annotations

import contextlib
import os
import signal

from claude_orchestrator.jobs.keeper import AnyKeeper
from claude_orchestrator.jobs.spawn import spawn
from claude_orchestrator.jobs.store import OUR_EVENT
from claude_orchestrator.text import Tail, one_line

OUTPUT_BYTES = 16_000


def run_step(
    keeper: AnyKeeper, purpose: str, command: str, cwd: str, *, leave_background: bool
) -> str | None:
    """Run it, and record that as an event. Returns why it failed, if it did."""
    keeper.check()
    output = Tail(OUTPUT_BYTES)
    # One pipe for both streams keeps their lines in order.
    argv = ["bash", "-c", f"exec 2>&1; {command}"]
    try:
        child = keeper.children.add(spawn(argv, cwd, keeper.private.command_env or {}), output.add)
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


def announce_step(keeper: AnyKeeper, purpose: str, name: str, passed: bool, output: str) -> None:
    facts = {"purpose": purpose, "name": name, "passed": passed, "output": output}
    keeper.emit({"type": OUR_EVENT, "subtype": "command", **facts})
