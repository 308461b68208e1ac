"""Questions about the processes in a terminal."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

_SHELLS = ("sh", "bash", "zsh", "fish", "dash", "ksh", "mksh", "ash", "tcsh", "csh")


def foreground_group(pid: int) -> int | None:
    """The process group that gets what is typed into this process's terminal."""
    try:
        if sys.platform == "linux":
            return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[5])
        return int(
            subprocess.run(["ps", "-o", "tpgid=", "-p", str(pid)], capture_output=True).stdout
        )
    except (OSError, ValueError, IndexError):
        return None


def shell_is_listening(pid: int) -> bool:
    """Whether an interactive shell, and no script or program, reads this process's terminal."""
    import psutil

    try:
        program, *arguments = psutil.Process(foreground_group(pid) or -1).cmdline()
    except (psutil.Error, ValueError):
        return False
    only_flags = all(word.startswith("-") for word in arguments)
    return os.path.basename(program).removeprefix("-") in _SHELLS and only_flags
