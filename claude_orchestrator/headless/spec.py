"""The records of a headless run, and what its spec decides between one attempt and the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from claude_orchestrator import errors
from claude_orchestrator.claude.start.spec import CliSpec
from claude_orchestrator.claude.stream.turn import Turn
from claude_orchestrator.jobs.bash import VERIFY_BROKEN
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
        sign_in: What pays if the CLI uses no API key.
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
    skill: str | None = None
    sign_in: str | None = None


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
    restored: Sequence[str] = ()
    auth_source: str | None = None


def attempt_flags(spec: RunSpec, turn: Turn) -> list[str]:
    """The flags of the next CLI process. The CLI's limits count one process only."""
    flags = [f"--resume={turn.session_id}"] if turn.attempts else list(spec.conversation)
    if spec.max_turns:
        flags.append(f"--max-turns={spec.max_turns - turn.num_turns}")
    if spec.max_cost_usd:
        flags.append(f"--max-budget-usd={max(spec.max_cost_usd - (turn.cost_usd or 0), 1e-9):.9f}")
    return flags


def next_prompt(
    spec: RunSpec, turn: Turn, fault: errors.OrchestratorError, restored: Sequence[str] = ()
) -> str:
    """What Claude is told of a failed check or a wrong output. Raises if it may not try again."""
    if restored:
        fault.args = (
            f"{str(fault).rstrip()}\n\nThese files are protected, so the changes to them were "
            f"undone before the check: {errors.name_some(restored)}. They must stay as they are.",
        )
    if fault.code == VERIFY_BROKEN and (not spec.shell or turn.attempts >= spec.attempts):
        raise fault
    if turn.attempts >= spec.attempts:
        raise type(fault)(
            f"{str(fault).rstrip()}\n\nThat was attempt {turn.attempts} of {spec.attempts}. "
            "Raise `attempts`, or go on with follow_up()."
        )
    check_limits_left(spec, turn, str(fault))
    return f"{fault}\n\nResolve this, so that it succeeds."


def check_limits_left(spec: RunSpec, turn: Turn, fault: str) -> None:
    if spec.max_turns and turn.num_turns >= spec.max_turns:
        raise errors.TurnLimit(f"No turns are left for another attempt; raise `max_turns`. {fault}")
    if spec.max_cost_usd and (turn.cost_usd is None or turn.cost_usd >= spec.max_cost_usd):
        raise errors.BudgetExceeded(
            f"No budget is left for another attempt; raise `max_cost_usd`. {fault}"
        )


def final_error(
    turn: Turn, of_work: errors.OrchestratorError | None, of_saving: errors.OrchestratorError | None
) -> errors.OrchestratorError | None:
    """Trouble in storing the work matters more than why the work ended, but both are told."""
    if of_saving:
        if of_work and of_work.code != of_saving.code:
            of_saving.args = (f"{of_saving} Before that: {of_work}",)
        return of_saving
    if isinstance(of_work, errors.DeadlineExceeded | errors.Cancelled) and turn.session_id:
        of_work.args = (f"{of_work} To go on, use follow_up() or resume={turn.session_id!r}.",)
    return of_work
