"""A Python process of ours that is no keeper and outlives its caller, and the input it is given."""

from __future__ import annotations

import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import IO, Any

from claude_orchestrator.jobs import forks
from claude_orchestrator.jobs.launch import import_path, python_for


def start(
    module: str,
    name: str,
    *,
    stdout: int = subprocess.DEVNULL,
    stderr: int | IO[bytes] = subprocess.DEVNULL,
    held: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    """Run the module's `main`. `name` shows in lists of processes, and `held` are its locks."""
    with forks.held_off():
        process = subprocess.Popen(
            [*python_for(module), name],
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            pass_fds=held,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()
    return process


def send(process: subprocess.Popen[bytes], pickled: bytes) -> None:
    """Give it what `receive` returns there."""
    assert process.stdin
    with process.stdin:
        process.stdin.write(pickle.dumps(import_path()) + pickled)


def receive() -> Any:
    """It first adds the caller's import path, so import no dependency before it."""
    sys.path += [entry for entry in pickle.load(sys.stdin.buffer) if entry not in sys.path]
    return pickle.load(sys.stdin.buffer)
