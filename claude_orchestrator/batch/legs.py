"""The next job of a task: its prompt, what is left of its limits, and its worktree."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from claude_orchestrator.batch.ledger import Entry, Ledger
from claude_orchestrator.batch.task import Plan
from claude_orchestrator.errors import GitError, StoreError
from claude_orchestrator.headless.options import RunConfig
from claude_orchestrator.headless.result import RunResult
from claude_orchestrator.workspace import commits
from claude_orchestrator.workspace.planning import commit_message
from claude_orchestrator.workspace.spec import WorktreePlan

_CARRY_ON = "A limit interrupted you, and has lifted. Carry on from where the files stand:\n\n"


@dataclass(frozen=True)
class Order:
    """All that is needed to start one job. The worktree's `home` is for the place to choose."""

    job_id: str
    prompt: str
    output: Any
    config: RunConfig
    worktree: WorktreePlan | None


def results_of(entry: Entry, output: Any = None) -> list[RunResult[Any]]:
    jobs = (leg.job(output) for leg in entry.present_legs if not leg.lost)
    return [result for job in jobs if job and (result := job.result)]


def begin_try(entry: Entry) -> None:
    """Set the task up to start from nothing, unless it has paused work to go on with."""
    try:
        results = results_of(entry)
    except StoreError:
        results = []  # There is no going on from a damaged run.
    if entry.paused and any(result.cost_usd != 0 for result in results):
        return
    if results and (last := results[-1]).branch and last.changes:
        # The old try's changes stay in its job. A branch that someone has built on stays too.
        with contextlib.suppress(GitError, StoreError):
            made = [commit.sha for commit in last.changes.commits]
            if [commits.branch_tip(last.changes.root, last.branch)] == made[-1:]:
                last.discard()
    entry.first_leg, entry.branch, entry.paused = len(entry.legs), None, False


def own_budget_left(plan: Plan, entry: Entry) -> float:
    limit = plan.config.max_cost_usd or float("inf")
    return limit - sum(leg.cost_usd or 0 for leg in entry.present_legs)


def next_order(ledger: Ledger, plan: Plan, entry: Entry, base: tuple[Path, str] | None) -> Order:
    """The order for the entry's newest leg. Pauses use up none of the task's limits."""
    leg, earlier = entry.legs[-1], results_of(entry)
    config, prompt = plan.config, plan.prompt
    if earlier:
        prompt = _CARRY_ON + prompt
        config = with_limits_left(config, earlier)
        if earlier[-1].session_id and not any(leg.worker for leg in entry.present_legs):
            config = config.replace(resume=earlier[-1].session_id, fork=False)
    budget = min(own_budget_left(plan, entry), leg.share or float("inf"))
    if budget != float("inf"):
        config = config.replace(max_cost_usd=max(budget, 1e-9))
    worktree = _worktree(ledger, plan, entry, *base) if base else None
    return Order(leg.job_id, prompt, plan.output, config, worktree)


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
    """Each paused leg's last attempt was cut short, and does not count."""
    return sum(max(result.attempts - 1, 0) for result in paused)


def enter_unreadable(ledger: Ledger, entry: Entry, base: tuple[Path, str] | None) -> None:
    """For a leg whose job cannot be read: it may have spent its share, and made its branch."""
    entry.legs[-1].cost_usd = None
    if base and commits.branch_tip(base[0], branch := _branch(ledger, entry)):
        entry.branch, entry.branches[branch] = branch, str(base[0])


def _branch(ledger: Ledger, entry: Entry) -> str:
    batch = commits.ref_word(ledger.name, ledger.key)
    return f"claude-batch/{batch}/{commits.ref_word(entry.name, entry.present_legs[0].job_id)}"


def _worktree(ledger: Ledger, plan: Plan, entry: Entry, root: Path, base: str) -> WorktreePlan:
    branch = _branch(ledger, entry)
    start = (entry.branch and commits.branch_tip(root, branch)) or base
    message = commit_message(plan.config.commit_message, plan.prompt)
    return WorktreePlan(
        root=str(root), home="", branch=branch, base=base, start=start, message=message
    )
