"""The next job of a task: its prompt, what is left of its limits, and its worktree."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from claude_orchestrator.batch.ledger import Entry, Ledger
from claude_orchestrator.batch.task import Plan
from claude_orchestrator.errors import GitError
from claude_orchestrator.git import commits
from claude_orchestrator.git.planning import commit_message
from claude_orchestrator.git.worktree import Worktree
from claude_orchestrator.local.options import DEFAULT_TIMEOUT, RunOptions
from claude_orchestrator.local.result import RunResult

_CARRY_ON = "A limit interrupted you, and has lifted. Carry on from where the files stand:\n\n"


@dataclass(frozen=True)
class Order:
    """All that is needed to start one job. The worktree's `home` is for the place to choose."""

    job_id: str
    prompt: str
    output: Any
    options: RunOptions
    worktree: Worktree | None
    inheritable: RunOptions


def results_of(entry: Entry, output: Any = None) -> list[RunResult[Any]]:
    jobs = (leg.job(output) for leg in entry.present_legs if not leg.lost)
    return [result for job in jobs if job and (result := job.result)]


def begin_try(entry: Entry) -> None:
    """Set the task up to start from nothing, unless it has paused work to go on with."""
    results = results_of(entry)
    if entry.paused and any(result.cost_usd != 0 for result in results):
        return
    if results and (last := results[-1]).branch and last.changes and last.changes.commits:
        # The old try's changes stay in its job. A branch that someone has built on stays too.
        with contextlib.suppress(GitError):
            if commits.branch_tip(last.changes.root, last.branch) == last.changes.commits[-1].sha:
                last.discard()
    entry.first_leg, entry.branch, entry.paused = len(entry.legs), None, False


def own_budget_left(plan: Plan, entry: Entry) -> float:
    limit = plan.options.get("max_cost_usd") or float("inf")
    return limit - sum(leg.cost_usd or 0 for leg in entry.present_legs)


def next_order(ledger: Ledger, plan: Plan, entry: Entry, base: tuple[Path, str] | None) -> Order:
    """The order for the entry's newest leg. Pauses use up none of the task's limits."""
    leg, earlier = entry.legs[-1], results_of(entry)
    options, prompt = plan.options.copy(), plan.prompt
    if earlier:
        prompt = _CARRY_ON + prompt
        if earlier[-1].session_id and not any(leg.worker for leg in entry.present_legs):
            options |= {"resume": earlier[-1].session_id, "fork": False}
        if timeout := options.get("timeout", DEFAULT_TIMEOUT):
            options["timeout"] = max(timeout - sum(result.duration for result in earlier), 0.001)
        if turns := options.get("max_turns"):
            options["max_turns"] = max(turns - sum(max(r.num_turns - 1, 0) for r in earlier), 1)
        options["attempts"] = options.get("attempts", 1) - failed_attempts(earlier)
    budget = min(own_budget_left(plan, entry), leg.share or float("inf"))
    if budget != float("inf"):
        options["max_cost_usd"] = max(budget, 1e-9)
    worktree = base and _worktree(ledger, plan, entry, *base)
    return Order(leg.job_id, prompt, plan.output, options, worktree or None, plan.options)


def failed_attempts(paused: list[RunResult[Any]]) -> int:
    """Each paused leg's last attempt was cut short, and does not count."""
    return sum(max(result.attempts - 1, 0) for result in paused)


def _worktree(ledger: Ledger, plan: Plan, entry: Entry, root: Path, base: str) -> Worktree:
    batch = commits.ref_word(ledger.name, ledger.key)
    task = commits.ref_word(plan.name, entry.present_legs[0].job_id)
    branch = f"claude-batch/{batch}/{task}"
    start = (entry.branch and commits.branch_tip(root, branch)) or base
    message = commit_message(plan.options.get("commit_message"), plan.prompt)
    return Worktree(str(root), "", branch, base, start, message)
