"""How a task's run ends it or pauses it, and how its next run goes on."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from claude_orchestrator import errors
from claude_orchestrator.batch.bases import Start
from claude_orchestrator.batch.folder import BatchFolder, Status, TaskRecord
from claude_orchestrator.batch.task import Plan
from claude_orchestrator.errors import GitError, StoreError
from claude_orchestrator.headless.options import RunConfig
from claude_orchestrator.headless.result import RunResult
from claude_orchestrator.jobs.bash import NOT_NEEDED, ONLY_IF_FAILED, VERIFY_BROKEN
from claude_orchestrator.jobs.store import DAMAGED, JobFolder
from claude_orchestrator.workspace import branches
from claude_orchestrator.workspace.planning import commit_message, worktree_of
from claude_orchestrator.workspace.spec import WorktreePlan

# These say nothing about the task, and but for one damaged record would fail the others too.
_NOT_THE_TASKS_FAULT = (
    errors.NotSignedIn,
    errors.BillingError,
    errors.UsageLimit,
    errors.CliUnavailable,
    errors.SandboxUnavailable,
    errors.StoreError,
)
_CARRY_ON = "A limit interrupted you, and has lifted. Carry on from where the files stand:\n\n"


def stops_the_batch(error: errors.OrchestratorError | None) -> bool:
    return isinstance(error, _NOT_THE_TASKS_FAULT) and error.code != DAMAGED


def conclude(record: TaskRecord, error: errors.OrchestratorError | None) -> None:
    """End the task as its last run ended."""
    if error and error.code == NOT_NEEDED:
        return record.end("skipped", error, final=True)
    status: Status = "failed" if error else "done"
    status = "cancelled" if isinstance(error, errors.Cancelled) else status
    unfinished = record.paused or isinstance(
        error, (*_NOT_THE_TASKS_FAULT, errors.Cancelled, errors.JobLost)
    )
    # The next call may find the program installed.
    unfinished |= bool(error and error.code in (VERIFY_BROKEN, ONLY_IF_FAILED))
    return record.end(status, error, final=not unfinished)


def is_pause(record: TaskRecord, error: errors.OrchestratorError | None, own_limit: bool) -> bool:
    """Whether the run met a limit of the batch or the plan, and not one of the task's own."""
    over_share = isinstance(error, errors.BudgetExceeded) and not own_limit
    return isinstance(error, errors.UsageLimit) or (over_share and bool(record.runs[-1].share))


def complete_if_abandoned(record: TaskRecord) -> TaskRecord:
    """Complete the record of a task whose batch died while it ran. Its job may well have ended."""
    if record.status == "running":
        error: errors.OrchestratorError | None = errors.Cancelled("The batch's process ended.")
        if record.runs and record.runs[-1].ended_at is None:
            error = record.close_run()
            record.paused = is_pause(record, error, own_limit=False)
        conclude(record, error)
    return record


@dataclass(frozen=True)
class NextRun:
    """All that is needed to start one job. The worktree's `home` is for the place to choose.

    Attributes:
        origin: The worktree's base, or a commit under it that other tasks have too.
    """

    job_id: str
    prompt: str
    output: Any
    config: RunConfig
    worktree: WorktreePlan | None
    origin: str = ""


def results_of(record: TaskRecord, output: Any = None) -> list[RunResult[Any]]:
    jobs = (run.job(output) for run in record.current_runs if not run.lost)
    return [result for job in jobs if job and (result := job.result)]


def begin_try(record: TaskRecord) -> None:
    """Set the task up to start from nothing, unless it has paused work to go on with."""
    try:
        results = results_of(record)
    except StoreError:
        results = []  # There is no going on from a damaged run.
    if record.paused and any(result.cost_usd != 0 for result in results):
        return
    if results and (last := results[-1]).branch and last.changes:
        # The old try's changes stay in its job. A branch that someone has built on stays too.
        with contextlib.suppress(GitError, StoreError):
            made = [commit.sha for commit in last.changes.commits]
            if [branches.branch_tip(last.changes.root, last.branch)] == made[-1:]:
                last.discard()
    record.first_run, record.branch, record.paused = len(record.runs), None, False


def own_budget_left(plan: Plan, record: TaskRecord) -> float:
    limit = plan.config.max_cost_usd or float("inf")
    return limit - sum(run.cost_usd or 0 for run in record.current_runs)


def plan_next_run(
    folder: BatchFolder, plan: Plan, record: TaskRecord, start: Start | None
) -> NextRun:
    """How to start the record's newest run. Pauses use up none of the task's limits."""
    run, earlier = record.runs[-1], results_of(record)
    config, prompt = plan.config, plan.prompt
    if earlier:
        prompt = _CARRY_ON + prompt
        config = with_limits_left(config, earlier).replace(only_if=None)
        # Its branch was made from this commit, whatever the batch's base is now.
        before = start and worktree_of(JobFolder.of(earlier[-1].job_id))
        if start and before and before.base != start.commit:
            start = Start(start.root, before.base, before.base)
        if earlier[-1].session_id and not any(run.worker for run in record.current_runs):
            config = config.replace(resume=earlier[-1].session_id, fork=False, skill=None)
    budget = min(own_budget_left(plan, record), run.share or float("inf"))
    if budget != float("inf"):
        config = config.replace(max_cost_usd=max(budget, 1e-9))
    worktree = start and _worktree(folder, plan, record, start.root, start.commit)
    return NextRun(run.job_id, prompt, plan.output, config, worktree, start.base if start else "")


def with_limits_left(config: RunConfig, paused: list[RunResult[Any]]) -> RunConfig:
    """Only what the paused runs themselves used is taken off, and not the wait between them."""
    seconds = sum(result.duration for result in paused)
    turns = sum(max(result.num_turns - 1, 0) for result in paused)
    return config.replace(
        timeout=config.timeout and max(config.timeout - seconds, 0.001),
        max_turns=config.max_turns and max(config.max_turns - turns, 1),
        attempts=config.attempts - failed_attempts(paused),
    )


def failed_attempts(paused: list[RunResult[Any]]) -> int:
    """Each paused run's last attempt was cut short, and does not count."""
    return sum(max(result.attempts - 1, 0) for result in paused)


def note_unreadable(folder: BatchFolder, record: TaskRecord, start: Start | None) -> None:
    """For a run whose job cannot be read: it may have spent its share, and made its branch."""
    record.runs[-1].cost_usd = None
    if start and branches.branch_tip(start.root, branch := _branch(folder, record)):
        record.branch, record.branches[branch] = branch, str(start.root)


def _branch(folder: BatchFolder, record: TaskRecord) -> str:
    batch = branches.ref_word(folder.name, folder.key)
    name = record.name if record.redo_of is None else f"redo {record.redo_of}"
    task = branches.ref_word(name, record.current_runs[0].job_id)
    return record.branch or f"claude-batch/{batch}/{task}"


def _worktree(
    folder: BatchFolder, plan: Plan, record: TaskRecord, root: Path, base: str
) -> WorktreePlan:
    branch = _branch(folder, record)
    start = (record.branch and branches.branch_tip(root, branch)) or base
    earlier = [run.job_id for run in record.current_runs[:-1]]
    return WorktreePlan(
        root=str(root),
        home="",
        branch=branch,
        base=base,
        start=start,
        message=commit_message(plan.config.commit_message, plan.prompt),
        earlier=earlier,
        has_foreign=start != base and branches.has_foreign(start, earlier),
    )
