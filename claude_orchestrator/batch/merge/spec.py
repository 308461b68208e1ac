"""What a merge's keeper is told, and how it asks its caller for a redo."""

from __future__ import annotations

from collections.abc import Sequence

from claude_orchestrator.batch.merges import Candidate, Fate
from claude_orchestrator.records import Record
from claude_orchestrator.workspace.replay import Change
from claude_orchestrator.workspace.spec import WorkspaceSpec


class Setting(WorkspaceSpec):
    """Where and how checks run. Their environment is asked of the caller, and is never stored."""

    timeout: float | None


class MergeCheck(Record):
    """One check. `name` is a command or a function's name, and `setting` a place in `settings`."""

    id: str
    name: str
    is_function: bool
    setting: int


class LeftOut(Record):
    """A task that is not to be tried."""

    candidate: Candidate
    fate: Fate
    reason: str


class MergeSpec(Record):
    """What the driver of a merge is to do.

    Attributes:
        batch: The batch's folder.
        ref: It keeps the commits from gc until the branch has them.
        verdicts: The file of the checks' verdicts, which outlasts a merge that is cut short.
        was_at: The branch's tip, if it exists.
        passed: The checks that this tip has passed.
        after: Each task's dependencies, in the order given.
        earlier: The tasks that the branch has already. They go first.
        common: The checks of an explicit `verify`.
        redone: For a task that has been redone before, that work.
    """

    root: str
    batch: str
    ref: str
    verdicts: str
    branch: str
    onto: str
    was_at: str | None
    passed: Sequence[str]
    after: dict[str, list[str]]
    earlier: list[Candidate]
    candidates: list[Candidate]
    left_out: list[LeftOut]
    settings: list[Setting]
    checks: list[MergeCheck]
    common: list[str]
    redo: bool
    redone: list[Candidate]


class RedoOrder(Record):
    """Do the task `name` again on the commit `tip`.

    Attributes:
        start: `tip`, plus as much of the task's `change` as merges.
        files: Those that conflict. If there is none, `failure` is how `failed_checks` failed.
    """

    name: str
    change: Change
    tip: str
    start: str
    files: Sequence[str]
    failed_checks: Sequence[str]
    failure: str


class RedoAnswer(Record):
    """The commit with the new work, if any. `problem` is what to say if the task stays out."""

    job_id: str | None
    commit: str | None
    built_on: str
    problem: str
    cost_usd: float
