import os
import subprocess
import sys

import pytest

from claude_orchestrator import TmuxController


@pytest.fixture(autouse=True)
def command_on_path(monkeypatch, model):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    monkeypatch.delenv("AUTOPOIESIS", raising=False)


@pytest.fixture
def tmux(socket):
    """Runs a tmux command on the private server."""

    def run(*arguments):
        argv = ["tmux", "-u", "-S", socket, *map(str, arguments)]
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout.strip()

    return run


@pytest.fixture
def claude(socket, trusted):
    """A CLI that is ready in the tmux session "claude"."""
    controller = TmuxController("claude", socket)
    controller.launch(["--permission-mode", "manual", "--allowedTools", "Bash"], cwd=trusted)
    return controller
