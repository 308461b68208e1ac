"""Bringing a batch's work into the checkout."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from claude_orchestrator.batch.outcome import Outcome, readable
from claude_orchestrator.errors import Conflict, StoreError
from claude_orchestrator.jobs.store import DAMAGED, JobFolder, storing
from claude_orchestrator.workspace.branches import branch_tip
from claude_orchestrator.workspace.changes import Changes
from claude_orchestrator.workspace.commits import manifest_between
from claude_orchestrator.workspace.copying import earlier_edits
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.planning import worktree_of
from claude_orchestrator.workspace.versions import Archive, overlaid


@dataclass(frozen=True)
class Merged:
    """What `Batch.apply` did with each task. `Batch.merge` returns a `MergeResult` instead.

    Attributes:
        applied: The names of the tasks whose work is now in the checkout's files.
        conflicts: The tasks that were left out because they conflict with the checkout.
        files: For each task in `conflicts`, the files that conflict.
        discarded: The done tasks that were left out because their branch has been deleted.
        damaged: For each task that was left out because its record cannot be read, the reason.
        blocked: The done tasks that were left out because they come after one that conflicts.
    """

    applied: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    files: dict[str, list[str]] = field(default_factory=dict)
    discarded: list[str] = field(default_factory=list)
    damaged: dict[str, str] = field(default_factory=dict)
    blocked: list[str] = field(default_factory=list)


def apply_done(outcomes: Iterable[Outcome]) -> Merged:
    """`outcomes` must have dependencies first."""
    merged, blocked = Merged(), set()
    for outcome in outcomes:
        if any(name in blocked or name in merged.files for name in outcome.after):
            blocked.add(outcome.name)
            merged.blocked.extend([outcome.name] if outcome.status == "done" else [])
            continue
        try:
            _merge(outcome, merged)
        except Conflict as conflict:
            merged.conflicts.append(outcome.name)
            merged.files[outcome.name] = conflict.paths
        except StoreError as error:
            if error.code != DAMAGED:
                raise
            merged.damaged[outcome.name] = str(error)
    return merged


def _merge(outcome: Outcome, merged: Merged) -> None:
    result, error = readable(outcome)
    if error and error.code == DAMAGED:
        raise error
    if outcome.status != "done":
        return
    if not (result and result.branch and result.changes):
        if outcome.branch:
            merged.damaged[outcome.name] = (
                f"The record of {outcome.job_ids[-1]} is gone. Merge {outcome.branch} with git."
            )
        elif result and result.changes and worktree_of(JobFolder.of(result.job_id)):
            _apply_tracked(outcome.name, result.changes, merged)
        return
    tip = branch_tip(result.changes.root, result.branch)
    if tip is None:
        merged.discarded.append(outcome.name)
        return
    moved = tip != result.changes.commits[-1].sha
    (_as_it_is_now(result.job_id, tip, result.changes) if moved else result.changes).apply()
    merged.applied.append(outcome.name)


def _apply_tracked(name: str, changes: Changes, merged: Merged) -> None:
    """A task that changed only files that `track` covers has no branch."""
    if changes.files:
        changes.apply()
        merged.applied.append(name)


def _as_it_is_now(job_id: str, tip: str, first: Changes) -> Changes:
    """The work on a branch that a follow-up or a person has added to."""
    folder = JobFolder.find(job_id)
    plan, archive = worktree_of(folder), Archive(folder.path / f"changes-{tip}")
    assert plan is not None
    with storing(archive.folder):
        manifest = manifest_between(Git(first.root), plan, tip, archive)
        edits = overlaid(manifest.edits, earlier_edits([job_id], archive))
        archive.write(manifest._replace(edits=edits, branch=plan.branch, earlier=[job_id]))
    return Changes(archive.folder)
