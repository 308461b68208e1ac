"""The record of one short call of the CLI."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class CliCall:
    """What was run, and the end of what it printed, without terminal controls.

    Attributes:
        argv: The command line, the program first.
        exit_code: None while the CLI runs, and if it stayed open until we closed it.
    """

    argv: list[str]
    exit_code: int | None
    stdout: str = field(default="", repr=False)
    stderr: str = field(default="", repr=False)
