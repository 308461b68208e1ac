"""`setup` and `verify`, in the keeper, under the job's deadline and cancel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from claude_orchestrator.claude.turn import OUR_EVENT
from claude_orchestrator.errors import SetupFailed
from claude_orchestrator.jobs.keeper import Keeper
from claude_orchestrator.jobs.spawn import spawn
from claude_orchestrator.text import Tail, one_line

FEEDBACK_BYTES = 16_000


def run_setup(keeper: Keeper, command: str, cwd: str) -> None:
    if failure := _run_command(keeper, "setup", command, cwd):
        raise SetupFailed(f"{failure}\nClaude was not started. Mend `setup` and run again.")


def first_failure(keeper: Keeper, record: Callable[[], dict[str, Any]]) -> str | None:
    """Run the checks in order, and describe the first that fails. `record` is the result so far."""
    for index, check in enumerate(keeper.spec["checks"]):
        if "command" in check:
            failure = _run_command(keeper, "verify", check["command"], keeper.spec["cwd"])
        else:
            call = {"index": index, "record": record(), "folder": str(keeper.folder.path)}
            failure = _run_function(keeper, check["function"], call)
        if failure:
            return failure
    return None


def _run_function(keeper: Keeper, name: str, call: dict[str, Any]) -> str | None:
    verdict, output = keeper.call_and_wait("verify", call), Tail(FEEDBACK_BYTES)
    output.add((verdict or "").encode(errors="replace"))
    _announce(keeper, "verify", name, verdict is None, output.text())
    return verdict and f"The check `{name}` failed:\n\n{output.text()}"


def _run_command(keeper: Keeper, purpose: str, command: str, cwd: str) -> str | None:
    keeper.check()
    output = Tail(FEEDBACK_BYTES)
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
        _announce(keeper, purpose, command, child.exit_code == 0, output.text())
    if child.exit_code == 0:
        return None
    return f"`{one_line(command, 200)}` failed with exit code {child.exit_code}:\n\n{output.text()}"


def _announce(keeper: Keeper, purpose: str, name: str, passed: bool, output: str) -> None:
    facts = {"purpose": purpose, "name": name, "passed": passed, "output": output}
    keeper.emit({"type": OUR_EVENT, "subtype": "command", **facts})
