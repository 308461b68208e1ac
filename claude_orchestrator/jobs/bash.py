"""Bash commands: checking one before a job starts, and running one as a step of a job."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping
from typing import TYPE_CHECKING

from claude_orchestrator.checking import check_command
from claude_orchestrator.errors import CliUnavailable, InvalidInput
from claude_orchestrator.jobs.programs import probe
from claude_orchestrator.jobs.spawn import spawn
from claude_orchestrator.jobs.store import OUR_EVENT
from claude_orchestrator.text import Tail, one_line

if TYPE_CHECKING:
    from claude_orchestrator.jobs.keeper import AnyKeeper

_PROBE_SECONDS = 10
# With these, bash runs code, or gives a name another meaning, before it reads the command.
_STARTUP_VARIABLES = ("BASH_ENV", "BASH_FUNC_", "BASHOPTS", "SHELLOPTS")
OUTPUT_BYTES = 16_000


def find_bash() -> str:
    found = shutil.which("bash") or shutil.which("bash", path=os.defpath)
    if found is None:
        raise CliUnavailable("bash was not found. Install it, or add its folder to PATH.")
    return os.path.abspath(found)


def without_startup_code(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not name.startswith(_STARTUP_VARIABLES)}


def step_command(option: str, command: str) -> str:
    """Parse an option that holds a command to run before or after Claude."""
    check_command(f"`{option}` command", command)
    _check_syntax_once(f"`{option}` command", command, find_bash())
    return command


def check_syntax(name: str, command: str, bash: str) -> None:
    """Have bash read the command without running it, so that no half of it is ever run."""
    # A line that switches extglob on changes how the later ones are read.
    reader = [bash, "--norc", "-n", *(["-O", "extglob"] if "extglob" in command else [])]
    try:
        answer = probe_bash([*reader, "-c", "--", command])
        is_valid = not answer.returncode and _reads_to_the_end(reader, command)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CliUnavailable(
            f"{bash} could not be run: {one_line(str(error), 200)}. Check the installation.",
            code="CLI_SPAWN_FAILED",
        ) from error
    if not is_valid:
        reason = one_line(answer.stderr.replace(f"{bash}: -c: ", ""), 300) or "bash gave up on it"
        raise InvalidInput(
            f"The {name} has a syntax error ({reason}). Correct it; nothing was run.",
            code="COMMAND_SYNTAX",
        )


# A batch's tasks share their commands, and each check starts a bash.
_check_syntax_once = functools.lru_cache(maxsize=16)(check_syntax)


def probe_bash(argv: list[str]) -> subprocess.CompletedProcess[str]:
    return probe(argv, _PROBE_SECONDS, without_startup_code(os.environ))


def _reads_to_the_end(reader: list[str], command: str) -> bool:
    """At a mistake inside [[ ]], bash stops reading and exits with 0, at times without a word."""
    if "[[" not in command:
        return True
    last_line = f"# {os.urandom(8).hex()}"
    return last_line in probe_bash([*reader, "-v", "-c", "--", f"{command}\n{last_line}\n"]).stderr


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
