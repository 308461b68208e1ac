"""The records of a headless run, and what its spec decides between one attempt and the next."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from claude_orchestrator import errors
from claude_orchestrator.claude.options.tools import WRITING_TOOLS
from claude_orchestrator.claude.start.spec import CliSpec, approved_in, asked_in
from claude_orchestrator.claude.stream.turn import Turn
from claude_orchestrator.jobs.bash import VERIFY_BROKEN
from claude_orchestrator.jobs.state import Order, State
from claude_orchestrator.records import Record
from claude_orchestrator.text import one_line
from claude_orchestrator.tracing.facts import Trace
from claude_orchestrator.workspace.spec import Reach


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
        closed_schema: The `schema`, as the CLI is told of it.
        sign_in: What pays if the CLI uses no API key.
        serves_cli: Whether the CLI may send requests that the caller answers.
        detach: Whether there is no caller to ask about the `output`.
        compacts: The prompt is what to tell /compact.
        only_if: A task's command that must pass for Claude to be started.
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
    model: str | None = None
    effort: str | None = None
    closed_schema: dict[str, Any] | None = None
    compacts: bool = False
    only_if: str | None = None

    @property
    def check_commands(self) -> list[str]:
        return [check.command for check in self.checks if check.command]


class ConversationSpec(RunSpec):
    """What a conversation's turns have in common, with the defaults of the rest."""

    commit_message: str | None
    max_total_cost_usd: float | None
    keep_warm: float | None


class RunState(State):
    """What a run says of itself.

    Attributes:
        worker: The address of the cluster's worker that the run was on, if it was on one.
        pending: The calls that wait for an answer.
        repair_of: The address of the pull request that it repairs, if it does.
        is_pushed: Whether that has got its work.
        holds_prompt: Whether the newest attempt's prompt still waits for the CLI to start.
    """

    session_id: str | None = None
    worker: str | None = None
    pending: Sequence[dict[str, Any]] = ()
    repair_of: str | None = None
    is_pushed: bool = False
    holds_prompt: bool = False


class ConversationState(RunState):
    """What a conversation says of itself. The turns are given by their job ids, oldest first.

    Attributes:
        active: The turn or the compaction that has not ended.
        branch: Once a worktree's work is on a branch, that branch.
    """

    turns: Sequence[str] = ()
    rewound: Sequence[str] = ()
    active: str | None = None
    branch: str | None = None


class Steer(Order):
    do: str = "steer"
    text: str


class Submit(Order):
    """Start a turn.

    Attributes:
        fields: Those in which its spec differs from the conversation's.
        images: None for the conversation's.
        timeout, began: Its `Deadline`.
        trace: Its span.
    """

    do: str = "submit"
    job_id: str
    fields: dict[str, Any]
    images: list[dict[str, Any]] | None
    may_write: bool
    timeout: float | None
    began: float
    trace: Trace | None = None


class Rewind(Order):
    """Go back to the end of this turn, or for None to the start. The value is an archive's path."""

    do: str = "rewind"
    to: str | None


class MeasureContext(Order):
    do: str = "measure_context"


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


def turn_spec(conversation: ConversationSpec, fields: dict[str, Any], spent: float) -> RunSpec:
    """The spec of a turn that sets these fields, and may spend what is left of the budget."""
    if "checks" in fields:
        fields = {**fields, "checks": [CheckSpec(**check) for check in fields["checks"]]}
    # Its cost is never the CLI's total, which covers the turns before it.
    spec = RunSpec.filled_from(conversation, resumed=True, **fields)
    if total := conversation.max_total_cost_usd:
        left = max(total - spent, 1e-9)
        return spec.replace(max_cost_usd=min(left, spec.max_cost_usd or left))
    return spec


def reach_of(spec: RunSpec, turn: Turn, *, may_write: bool) -> Reach:
    """What the turn can have changed. Any other change during it is someone else's."""
    has_hooks = spec.hooks or spec.plugins or spec.load_settings or "hooks" in spec.parts
    has_commands = (
        (may_write and turn.tools & {"Agent", "Bash", "Skill", "Task"}) or spec.checks or has_hooks
    )
    if has_commands or any(name.startswith("mcp__") for name in turn.tools):
        return "anything"
    return "files" if may_write and turn.tools & {*WRITING_TOOLS} else "nothing"


class Launch(Record):
    """What a CLI process is started with, and cannot change.

    Attributes:
        approved, asked: The rules that come with the permission mode.
        ceiling: The job's spending, over all its processes, at which this one stops.
    """

    schema: dict[str, Any] | None
    max_turns: int | None
    ceiling: float | None
    approved: list[str]
    asked: list[str]

    @classmethod
    def of(cls, spec: RunSpec, turn: Turn, spent_before: float = 0) -> Launch:
        """For the turn's next prompt. The CLI counts turns for each prompt, and cost for all."""
        return cls(
            schema=spec.closed_schema,
            max_turns=spec.max_turns and spec.max_turns - turn.num_turns,
            ceiling=spec.max_cost_usd and round(spent_before + spec.max_cost_usd, 9),
            approved=approved_in(spec.permission_mode, spec.approved_by_asking),
            asked=asked_in(spec.permission_mode, spec.asked_unless_editing),
        )

    def flags(self, spent: float = 0) -> list[str]:
        flags = [f"--json-schema={json.dumps(self.schema)}"] if self.schema else []
        if self.max_turns:
            flags.append(f"--max-turns={self.max_turns}")
        if self.ceiling:
            flags.append(f"--max-budget-usd={max(self.ceiling - spent, 1e-9):.9f}")
        return flags


def first_launch(spec: RunSpec) -> Launch:
    return Launch.of(turn_spec(spec, {}, 0) if isinstance(spec, ConversationSpec) else spec, Turn())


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
        raise errors.TurnLimit(f"No turns are left to go on with; raise `max_turns`. {fault}")
    if spec.max_cost_usd and (turn.cost_usd is None or turn.cost_usd >= spec.max_cost_usd):
        raise errors.BudgetExceeded(
            f"No budget is left to go on with; raise `max_cost_usd`. {fault}"
        )


def final_error(
    turn: Turn, of_work: errors.OrchestratorError | None, of_saving: errors.OrchestratorError | None
) -> errors.OrchestratorError | None:
    """Trouble in storing the work matters more than why the work ended, but both are told."""
    if of_saving:
        if of_work and of_work.code != of_saving.code:
            of_saving.args = (f"{of_saving} Before that: {of_work}",)
        return of_saving
    if of_work and turn.unanswered:
        texts = list(turn.unanswered.values())
        said = errors.name_some(one_line(text, 200) for text in texts)
        of_work.args = (f"{of_work} These messages from steer() were not answered: {said}.",)
        of_work.details["unanswered"] = texts
    if isinstance(of_work, errors.DeadlineExceeded | errors.Cancelled) and turn.session_id:
        of_work.args = (f"{of_work} To go on, use follow_up() or resume={turn.session_id!r}.",)
    return of_work
