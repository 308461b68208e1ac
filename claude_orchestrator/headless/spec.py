"""The records of a headless run: what was asked, how it stands, and what came of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from claude_orchestrator.claude.start.spec import CliSpec
from claude_orchestrator.jobs.state import State
from claude_orchestrator.records import Record


class StoredOptions(Record):
    """The options for a follow-up from another process.

    Attributes:
        withheld: The options that were given and are not among `values`.
        variables: The names that `env` set.
    """

    values: dict[str, Any]
    withheld: list[str]
    variables: list[str]


class CheckSpec(Record):
    """One check of `verify`: a bash command, or the name of a function in the caller."""

    command: str | None = None
    function: str | None = None


class RunSpec(CliSpec):
    """What the driver of a run is to do.

    A field that has the name of a run option gets that option's value. One that is added needs a
    default, for the runs that are already stored.

    Attributes:
        conversation: The flags that choose it, for the first attempt.
        hooks: The hooks, as the CLI is told of them.
        servers: The names of the MCP servers that must start.
        serves_cli: Whether the CLI may send requests that the caller answers.
    """

    prompt: str
    options: StoredOptions
    conversation: list[str]
    resumed: bool
    schema: dict[str, Any] | None
    checks: list[CheckSpec]
    hooks: dict[str, Any]
    serves_cli: bool
    attempts: int
    idle_timeout: float | None
    max_turns: int | None
    max_cost_usd: float | None
    metadata: dict[str, Any]
    detach: bool
    servers: Sequence[str] = ()


class RunState(State):
    """`worker` is the address of the cluster's worker that the run was on, if it was on one."""

    session_id: str | None = None
    worker: str | None = None


class ResultRecord(Record):
    """A `RunResult` as JSON data. `denials` and `rate_limit` are as the CLI gave them."""

    text: str
    output: Any
    cost_usd: float | None
    usage: dict[str, int]
    num_turns: int
    duration: float
    model: str | None
    attempts: int
    session_id: str | None
    cwd: str
    denials: list[dict[str, Any]]
    rate_limit: dict[str, Any] | None
    argv: list[str]
    exit_code: int | None
    stderr: str
    branch: str | None
    metadata: dict[str, Any]
