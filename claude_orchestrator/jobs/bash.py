"""Bash commands: checking one before a job starts, and running one as a step of a job."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from claude_orchestrator.checking import check_command
from claude_orchestrator.errors import (
    Cancelled,
    CliUnavailable,
    InvalidInput,
    OrchestratorError,
    SetupFailed,
    VerifyFailed,
    name_some,
)
from claude_orchestrator.jobs.programs import probe
from claude_orchestrator.jobs.spawn import spawn
from claude_orchestrator.jobs.store import OUR_EVENT
from claude_orchestrator.text import Tail, one_line

if TYPE_CHECKING:
    from claude_orchestrator.jobs.bubblewrap import SandboxSpec
    from claude_orchestrator.jobs.keeper import AnyKeeper

_PROBE_SECONDS = 10
# With these, bash runs code, or gives a name another meaning, before it reads the command.
_STARTUP_VARIABLES = ("BASH_ENV", "BASH_FUNC_", "BASHOPTS", "SHELLOPTS")
_OUTPUT_BYTES = 16_000
VERIFY_BROKEN = "VERIFY_BROKEN"
NOT_NEEDED, ONLY_IF_FAILED = "NOT_NEEDED", "ONLY_IF_FAILED"
_NOT_FOUND = 127
# Comments and variables may come before it. A name before "()" defines a function.
_FIRST_WORD = re.compile(
    r"""(?>(?:\s|\#.*+|\w+=(?>(?:[^\s'"`(;&|\\]|'[^']*'|"[^"\\]*")*)[ \t])*)"""
    r"""(?P<quote>['"]?)(?P<name>\w[\w.+-]*+)(?P=quote)(?![ \t]*\()(?=[\s;&|]|$)"""
)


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
    keeper: AnyKeeper,
    purpose: Literal["setup", "only_if", "verify"],
    command: str,
    cwd: str,
    sandbox: SandboxSpec | None,
) -> OrchestratorError | None:
    """Run it, and record that as an event. Returns why it failed, if it did."""
    keeper.check()
    output, env = Tail(_OUTPUT_BYTES), (keeper.private.command_env or {}) | keeper.steps.variables()
    failed = VerifyFailed if purpose == "verify" else SetupFailed
    program, shown = first_program(command) if purpose == "verify" else None, one_line(command, 200)
    # One pipe for both streams keeps their lines in order.
    start, marker = "exec 2>&1; ", os.urandom(8).hex()
    if program:
        start += f"type -t -- {program} >/dev/null || printf {marker}; "
    elif purpose == "only_if":
        # A sandbox that does not start exits with 1 too.
        start += f"printf {marker}; "
    argv = ["bash", "-c", start + command]
    if sandbox := sandbox and sandbox.refreshed():
        argv, env = [*sandbox.prefix(cwd, env), *argv], sandbox.environment(env)
    first = bytearray()

    def read(data: bytes) -> None:
        first.extend(data[: len(marker) - len(first)])
        output.add(data.replace(marker.encode(), b""))

    def is_broken() -> bool:
        # After `missing || other`, the other's verdict stands.
        has_no_other = "||" not in command or child.exit_code == _NOT_FOUND
        return bool(program) and first == marker.encode() and has_no_other

    try:
        child = keeper.children.add(spawn(argv, cwd, env), read)
    except OSError as error:
        return failed(f"`{shown}` could not be started with bash in {cwd}: {error}")
    keeper.children.send(child, b"", last=True)
    try:
        keeper.wait(lambda: child.exit_code is not None)
    finally:
        keeper.children.stop(child)
        # A server that a check left running would answer the next attempt with old code.
        if purpose != "setup" or sandbox:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
        if sandbox:
            sandbox.set_aside_absent()
        passed = child.exit_code == 0 and not is_broken()
        _announce(keeper, purpose, command, passed, output.text(), broken=is_broken())
    if is_broken():
        return VerifyFailed(
            f"The check `{shown}` cannot run, since `{program}` is not on PATH. Correct the name, "
            f"or install the program.\n\n{output.text()}",
            code=VERIFY_BROKEN,
            check=command,
        )
    if passed:
        return None
    if purpose == "only_if" and child.exit_code == 1 and first == marker.encode():
        return Cancelled(f"`{shown}` exited with 1, so the task is not needed.", code=NOT_NEEDED)
    where = " in the sandbox, which gives it no network," if sandbox else ""
    return failed(
        f"`{shown}` failed{where} with exit code {child.exit_code}:\n\n{output.text()}",
        code=ONLY_IF_FAILED if purpose == "only_if" else None,
    )


def call_step(keeper: AnyKeeper, name: str, call: object) -> OrchestratorError | None:
    """As `run_step`, for a check that is a function in the caller."""
    verdict: str | None = keeper.call_and_wait("verify", call)
    output = Tail(_OUTPUT_BYTES)
    output.add((verdict or "").encode(errors="replace"))
    _announce(keeper, "verify", name, verdict is None, output.text())
    if verdict is None:
        return None
    return VerifyFailed(f"The check `{name}` failed:\n\n{output.text()}")


def changed_protected(check: str, paths: list[str]) -> VerifyFailed:
    return VerifyFailed(
        f"The protected files {name_some(paths)} changed while `{one_line(check, 200)}` ran, so "
        "its verdict does not count. They were put back. Nothing that a check runs may write them."
    )


def first_program(command: str) -> str | None:
    """The command's first word, if that is a plain name which bash looks for on PATH as it is."""
    found = _FIRST_WORD.match(command)
    return found["name"] if found and "PATH=" not in found[0].replace("PYTHONPATH=", "") else None


def _announce(
    keeper: AnyKeeper, purpose: str, name: str, passed: bool, output: str, *, broken: bool = False
) -> None:
    facts = {"purpose": purpose, "name": name, "passed": passed, "output": output}
    keeper.emit({"type": OUR_EVENT, "subtype": "command", **facts, "broken": broken})
