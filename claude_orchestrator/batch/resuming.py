"""What an earlier call of a batch left, and what of it stands."""

from __future__ import annotations

import shutil
from pathlib import Path

from claude_orchestrator import errors
from claude_orchestrator.batch.ledger import Entry, Ledger, Status
from claude_orchestrator.batch.task import Plan
from claude_orchestrator.git import commits
from claude_orchestrator.git.command import Git
from claude_orchestrator.git.planning import checked_root
from claude_orchestrator.local.options import as_json, cwd_of

# These say nothing about the task, and would fail every other task too.
STOPS_THE_BATCH = (
    errors.NotSignedIn,
    errors.BillingError,
    errors.UsageLimit,
    errors.CliUnavailable,
    errors.StoreError,
)


def conclude(entry: Entry, error: errors.OrchestratorError | None) -> None:
    """End the task as its last leg ended."""
    status: Status = "failed" if error else "done"
    status = "cancelled" if isinstance(error, errors.Cancelled) else status
    unfinished = entry.paused or isinstance(
        error, (*STOPS_THE_BATCH, errors.Cancelled, errors.JobLost)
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
        metadata = as_json(plan.options.get("metadata") or {})
        entry = Entry(plan.name, plan.prompt, plan.work, plan.limits, metadata)
        if earlier := ledger.entry(plan.name):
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
    if ledger.exists() and ledger.read().get("discarded"):
        shutil.rmtree(ledger.folder)


def take_bases(ledger: Ledger, plans: list[Plan]) -> dict[str, tuple[Path, str]]:
    """The repository and commit for each task that runs in a worktree, fixed on first use."""
    known: list[dict[str, str]] = ledger.read()["bases"] if ledger.exists() else []
    bases = {}
    for plan in plans:
        if plan.options.get("worktree"):
            root = checked_root(cwd_of(plan.options), plan.options.get("policy"))
            wanted = {"root": str(root), "base": plan.options.get("base") or ""}
            found = next((base for base in known if wanted.items() <= base.items()), None)
            if found is None:
                found = {
                    **wanted,
                    "commit": commits.starting_commit(root, plan.options.get("base")),
                }
                known.append(found)
            bases[plan.name] = (root, found["commit"])
    for base in known:
        if not Git(Path(base["root"])).commit_of(base["commit"]):
            raise errors.GitError(
                f"The commit that the batch {ledger.name!r} started from is no longer in "
                f"{base['root']}. Use another name, or free this one with Batch.load().discard()."
            )
        # Nothing else may refer to a commit of uncommitted work, and gc would take it.
        Git(Path(base["root"])).run("update-ref", base_ref(ledger, base["commit"]), base["commit"])
    ledger.update(bases=known)
    return bases


def drop_base_refs(ledger: Ledger) -> None:
    for base in ledger.read()["bases"]:
        Git(Path(base["root"])).run("update-ref", "-d", base_ref(ledger, base["commit"]))


def base_ref(ledger: Ledger, commit: str) -> str:
    return f"refs/claude-orchestrator/{ledger.key}/{commit}"
