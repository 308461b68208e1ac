"""The records of a shell command."""

from __future__ import annotations

from claude_orchestrator.jobs.bubblewrap import SandboxSpec
from claude_orchestrator.jobs.state import State
from claude_orchestrator.records import Record


class ShellSpec(Record):
    """What the driver of a command is to do.

    Attributes:
        at_max_timeout: Whether `timeout` is the runner's cap, and not the caller's choice.
        live: Whether the caller has an `on_output`.
    """

    command: str
    timeout: float | None
    at_max_timeout: bool
    max_output_bytes: int
    live: bool
    sandbox: SandboxSpec | None = None


class ShellState(State):
    exit_code: int | None = None


class OutputRecord(Record):
    stdout: str
    stderr: str
    truncated: bool
