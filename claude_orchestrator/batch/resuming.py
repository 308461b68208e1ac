"""What an earlier call of a batch left, and what of it stands."""

from __future__ import annotations

import shutil
from pathlib import Path

from claude_orchestrator import errors
from claude_orchestrator.batch.ledger import Base, Entry, Ledger, Status
from claude_orchestrator.batch.task import Plan
from claude_orchestrator.jobs import programs
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.store import DAMAGED
from claude_orchestrator.workspace import commits
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.planning import checked_root

# These say nothing about the task, and but for one damaged record would fail the others too.
_NOT_THE_TASKS_FAULT = (
    errors.NotSignedIn,
    errors.BillingError,
    errors.UsageLimit,
    errors.CliUnavailable,
    errors.StoreError,
)


def stops_the_batch(error: errors.OrchestratorError | None) -> bool:
    return isinstance(error, _NOT_THE_TASKS_FAULT) and error.code != DAMAGED


def conclude(entry: Entry, error: errors.OrchestratorError | None) -> None:
    """End the task as its last leg ended."""
    status: Status = "failed" if error else "done"
    status = "cancelled" if isinstance(error, errors.Cancelled) else status
    unfinished = entry.paused or isinstance(
        error, (*_NOT_THE_TASKS_FAULT, errors.Cancelled, errors.JobLost)
    )
    entry.end(status, error, final=not unfinished)


def is_pause(entry: Entry, error: errors.OrchestratorError | None, own_limit: bool) -> bool:
    """Whether the leg met a limit of the batch or the plan, and not one of the task's own."""
    over_share = isinstance(error, errors.BudgetExceeded) and not own_limit
    return isinstance(error, errors.UsageLimit) or (over_share and bool(entry.legs[-1].share))


def settle(entry: Entry) -> Entry:
    """Complete the record of a task whose batch died while it ran. Its job may well have ended."""
    if entry.status == "running":
        error: errors.OrchestratorError | None = errors.Cancelled("The batch's process ended.")
        if entry.legs and entry.legs[-1].ended_at is None:
            error = entry.close_leg()
            entry.paused = is_pause(entry, error, own_limit=False)
        conclude(entry, error)
    return entry


def open_entries(ledger: Ledger, plans: list[Plan], retry_failed: bool) -> list[Entry]:
    """Each task's record, stored: as it was if it can be reused, and otherwise pending."""
    entries = []
    for plan in plans:
        metadata = plan.config.metadata
        entry = Entry(plan.name, plan.prompt, plan.work, plan.limits, metadata)
        earlier = ledger.entry(plan.name) if ledger.has_entry(plan.name) else None
        if earlier and earlier.is_damaged:
            ledger.set_aside(plan.name)
        elif earlier:
            entry.branches = settle(earlier).branches
            entry.superseded_usd = earlier.charged
            if earlier.work == plan.work:
                entry = earlier
                stands = earlier.limits == plan.limits and not retry_failed
                entry.reused = earlier.final and (earlier.status == "done" or stands)
                entry.limits, entry.metadata = plan.limits, metadata
        if not entry.reused:
            entry.end("pending", None)
        ledger.save(entry)
        entries.append(entry)
    return entries


def forget_if_discarded(ledger: Ledger) -> None:
    """A damaged record of the batch is made afresh, since those of its tasks stand without it."""
    try:
        if ledger.exists() and ledger.read().discarded:
            shutil.rmtree(ledger.folder)
    except errors.StoreError as error:
        if error.code != DAMAGED:
            raise
        ledger.set_aside()


def take_bases(ledger: Ledger, plans: list[Plan]) -> dict[str, tuple[Path, str]]:
    """The repository and commit for each task that runs in a worktree, fixed on first use."""
    known, bases = ledger.read().bases if ledger.exists() else [], {}
    for plan in (plan for plan in plans if plan.config.worktree):
        config = plan.config
        with programs.before_start(Deadline(config.timeout)):
            root, ref = checked_root(config.cwd, config.policy), config.base or ""
            found = next((b for b in known if (b.root, b.base) == (str(root), ref)), None)
            if found is None:
                commit = commits.starting_commit(root, config.base)
                known.append(found := Base(root=str(root), base=ref, commit=commit))
        bases[plan.name] = (root, found.commit)
    for base in known:
        if not Git(Path(base.root)).commit_of(base.commit):
            raise errors.GitError(
                f"The commit that the batch {ledger.name!r} started from is no longer in "
                f"{base.root}. Use another name, or free this one with Batch.load().discard()."
            )
        # Nothing else may refer to a commit of uncommitted work, and gc would take it.
        Git(Path(base.root)).run("update-ref", base_ref(ledger, base.commit), base.commit)
    ledger.update(bases=known)
    return bases


def drop_base_refs(ledger: Ledger) -> None:
    """They are listed by git, since a record that was made afresh lacks the earlier ones."""
    for git in (Git(Path(root)) for root in {base.root for base in ledger.read().bases}):
        for ref in git.text("for-each-ref", "--format=%(refname)", base_ref(ledger, "")).split():
            git.run("update-ref", "-d", ref)


def base_ref(ledger: Ledger, commit: str) -> str:
    return f"refs/claude-orchestrator/{ledger.key}/{commit}"
