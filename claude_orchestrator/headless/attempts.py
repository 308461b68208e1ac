"""The decisions between a run's attempts. Nothing here does I/O or reads a clock."""

from __future__ import annotations

from claude_orchestrator import errors
from claude_orchestrator.claude.stream.turn import Turn
from claude_orchestrator.headless.spec import RunSpec


def attempt_flags(spec: RunSpec, turn: Turn) -> list[str]:
    """The flags of the next CLI process. The CLI's limits count one process only."""
    flags = [f"--resume={turn.session_id}"] if turn.attempts else list(spec.conversation)
    if spec.max_turns:
        flags.append(f"--max-turns={spec.max_turns - turn.num_turns}")
    if spec.max_cost_usd:
        flags.append(f"--max-budget-usd={max(spec.max_cost_usd - (turn.cost_usd or 0), 1e-9):.9f}")
    return flags


def next_prompt(spec: RunSpec, turn: Turn, fault: errors.OrchestratorError) -> str:
    """What Claude is told of a failed check or a wrong output. Raises if it may not try again."""
    if turn.attempts >= spec.attempts:
        raise type(fault)(
            f"{str(fault).rstrip()}\n\nThat was attempt {turn.attempts} of {spec.attempts}. "
            "Raise `attempts`, or go on with follow_up()."
        )
    if spec.max_turns and turn.num_turns >= spec.max_turns:
        raise errors.TurnLimit(f"No turns are left for another attempt; raise `max_turns`. {fault}")
    if spec.max_cost_usd and (turn.cost_usd is None or turn.cost_usd >= spec.max_cost_usd):
        raise errors.BudgetExceeded(
            f"No budget is left for another attempt; raise `max_cost_usd`. {fault}"
        )
    return f"{fault}\n\nResolve this, so that it succeeds."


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
