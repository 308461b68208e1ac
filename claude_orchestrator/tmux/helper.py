"""A detached process that carries out a plan, for a caller that is part of the CLI's turn."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from claude_orchestrator.errors import OrchestratorError, TmuxError
from claude_orchestrator.jobs.store import storing
from claude_orchestrator.terminal.tmux import Pane, Tmux
from claude_orchestrator.tmux.resident import Resident
from claude_orchestrator.tmux.steps import Plan, Steps

_BOOT = (
    "import json, sys; orders = json.load(sys.stdin); sys.path += orders['path']; "
    "from claude_orchestrator.tmux.helper import main; main(orders)"
)


def hand_over(resident: Resident, plan: Plan, log: Path, lock: int) -> None:
    """Returns once the helper has found the CLI. It holds the pane's lock until it is done."""
    pane = resident.pane
    # Not the script's folder, which Claude may write to.
    path = [str(Path(__file__).parents[2]), *filter(os.path.isabs, sys.path[1:])]
    orders = {
        "path": path,
        "pane": [pane.tmux.socket, pane.id, pane.server_pid],
        "pid": resident.process.pid,
        "plan": plan,
        "log": str(log),
    }
    with storing(log), open(log, "ab") as output:
        done = subprocess.run(
            [sys.executable, "-I", "-c", _BOOT],
            input=json.dumps(orders).encode(),
            stdout=output,
            stderr=output,
            cwd="/",
            pass_fds=[lock],
            start_new_session=True,
        )
    if done.returncode:
        raise TmuxError(f"The helper process could not start, so nothing was done. See {log}.")


def main(orders: dict[str, Any]) -> None:
    import psutil

    socket, pane_id, server_pid = orders["pane"]
    resident = Resident(Pane(Tmux(socket), pane_id, server_pid), psutil.Process(orders["pid"]))
    # As an orphan, it is not among the descendants that the CLI ends when it exits.
    if os.fork():
        os._exit(0)
    # The steps have logged any failure, and there is nobody else to tell.
    with contextlib.suppress(OrchestratorError):
        Steps(resident, orders["plan"], Path(orders["log"]), detached=True).carry_out()
