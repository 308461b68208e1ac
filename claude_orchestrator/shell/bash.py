"""How a command is handed to bash, inside the sandbox or not."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from claude_orchestrator.errors import CliUnavailable, InvalidInput, SandboxUnavailable
from claude_orchestrator.text import one_line

_PROBE_SECONDS = 10
# With these, bash runs code, or gives a name another meaning, before it reads the command.
_STARTUP_VARIABLES = ("BASH_ENV", "BASH_FUNC_", "BASHOPTS", "SHELLOPTS")


def find_bash() -> str:
    found = shutil.which("bash") or shutil.which("bash", path=os.defpath)
    if found is None:
        raise CliUnavailable("bash was not found. Install it, or add its folder to PATH.")
    return os.path.abspath(found)


def bash_argv(bash: str, command: str) -> list[str]:
    # Not an empty pipe: programs such as rg would search that, and not the folder.
    return [bash, "--norc", "-c", f"exec </dev/null; {command}"]


def without_startup_code(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not name.startswith(_STARTUP_VARIABLES)}


def check_syntax(bash: str, command: str) -> None:
    """Have bash read the command without running it, so that no half of it is ever run."""
    # A line that switches extglob on changes how the later ones are read.
    reader = [bash, "--norc", "-n", *(["-O", "extglob"] if "extglob" in command else [])]
    try:
        answer = _probe([*reader, "-c", "--", command])
        is_valid = not answer.returncode and _reads_to_the_end(reader, command)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CliUnavailable(
            f"{bash} could not be run: {one_line(str(error), 200)}. Check the installation.",
            code="CLI_SPAWN_FAILED",
        ) from error
    if not is_valid:
        reason = one_line(answer.stderr.replace(f"{bash}: -c: ", ""), 300) or "bash gave up on it"
        raise InvalidInput(
            f"The command has a syntax error ({reason}). Correct it; nothing was run.",
            code="COMMAND_SYNTAX",
        )


def _reads_to_the_end(reader: list[str], command: str) -> bool:
    """At a mistake inside [[ ]], bash stops reading and exits with 0, at times without a word."""
    if "[[" not in command:
        return True
    last_line = f"# {os.urandom(8).hex()}"
    return last_line in _probe([*reader, "-v", "-c", "--", f"{command}\n{last_line}\n"]).stderr


def sandbox_argv(bash: str, writable: Path) -> list[str]:
    """What to put before a command so that it has no network and writes only in `writable`."""
    if writable == Path("/"):
        raise InvalidInput("With cwd '/', the sandbox protects nothing. Name a project folder.")
    program = shutil.which("bwrap") if sys.platform == "linux" else None
    if program is None:
        raise SandboxUnavailable(
            "sandbox=True needs Linux and bubblewrap, and `bwrap` was not found. Install it "
            "(`apt install bubblewrap`), or run without the sandbox."
        )
    argv = [os.path.abspath(program), "--unshare-all", "--cap-drop", "ALL", "--ro-bind", "/", "/"]
    argv += ["--dev", "/dev", "--proc", "/proc", "--setenv", "TMPDIR", "/dev/shm"]
    # /run holds the sockets of the system's services, which a read-only mount does not close.
    argv += ["--tmpfs", "/run", "--bind", str(writable), str(writable), "--remount-ro", "/run"]
    try:
        answer = _probe([*argv, "--", bash, "--norc", "-c", ":"])
        reason = answer.returncode and (answer.stderr or f"exit code {answer.returncode}")
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = str(error)
    if reason:
        raise SandboxUnavailable(
            f"bubblewrap cannot make a sandbox here: {one_line(reason, 300)}. Allow user "
            "namespaces on this machine or in this container, or run without the sandbox."
        )
    return argv


def _probe(argv: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        argv,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=_PROBE_SECONDS,
        env=without_startup_code(os.environ),
        cwd="/",
    )
