"""How a command is handed to bash, inside the sandbox or not."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

from claude_orchestrator.errors import InvalidInput, SandboxUnavailable
from claude_orchestrator.jobs.bash import probe_bash
from claude_orchestrator.text import one_line


def bash_argv(bash: str, command: str) -> list[str]:
    # Not an empty pipe: programs such as rg would search that, and not the folder.
    return [bash, "--norc", "-c", f"exec </dev/null; {command}"]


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
        answer = probe_bash([*argv, "--", bash, "--norc", "-c", ":"])
        reason = answer.returncode and (answer.stderr or f"exit code {answer.returncode}")
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = str(error)
    if reason:
        raise SandboxUnavailable(
            f"bubblewrap cannot make a sandbox here: {one_line(reason, 300)}. Allow user "
            "namespaces on this machine or in this container, or run without the sandbox."
        )
    return argv
