"""A done task's own work, as a change that can be put on another commit."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from claude_orchestrator.batch.folder import TaskRecord
from claude_orchestrator.errors import StoreError
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.workspace import commits
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.planning import worktree_of
from claude_orchestrator.workspace.replay import Change
from claude_orchestrator.workspace.spec import WorktreePlan
from claude_orchestrator.workspace.versions import archive_of

_MOST_NAMED_REFS = 100


@dataclass(frozen=True)
class Work:
    """The work of a task that has had a branch.

    Attributes:
        tip: Where the branch is, or else where the task left it, if that is known.
        change: None if the work is gone, and then `lack` says why.
    """

    root: Path
    tip: str | None
    change: Change | None
    lack: str = ""


def works_of(records: Iterable[TaskRecord]) -> dict[str, Work]:
    """Each branch is taken as it is now, with what follow-ups or people have added."""
    by_root: dict[Path, list[TaskRecord]] = {}
    for record in records:
        if record.status == "done" and record.branch:
            by_root.setdefault(Path(record.branches[record.branch]), []).append(record)
    works: dict[str, Work] = {}
    for root, group in by_root.items():
        refs = [f"refs/heads/{record.branch}" for record in group]
        patterns = refs if len(refs) <= _MOST_NAMED_REFS else ["refs/heads/"]
        said = Git(root).text("for-each-ref", "--format=%(refname) %(objectname)", *patterns)
        tips = dict(line.split(" ") for line in said.split("\n") if line)
        works |= {r.name: _work(root, r, tips.get(ref)) for r, ref in zip(group, refs, strict=True)}
    return works


def _work(root: Path, record: TaskRecord, tip: str | None) -> Work:
    job = JobFolder.of(record.current_runs[-1].job_id)
    try:
        if tip is None:
            made = [commit for commit, _ in archive_of(job).read().commits]
            lack = f"Its branch {record.branch} was deleted."
            return Work(root, made[-1] if made else None, None, lack)
        plan = worktree_of(job)
    except StoreError as error:
        return Work(root, tip, None, f"Its run cannot be read: {error}")
    assert plan is not None
    return Work(root, tip, _change(Git(root), plan, tip, record.message or plan.message))


def _change(git: Git, plan: WorktreePlan, tip: str, message: str) -> Change:
    if not plan.under_base:
        return Change(old=plan.base, new=tip, message=message)
    # The task left the user's uncommitted work behind, and to lack that is no change.
    changed = commits.differences(git, plan.base, tip)
    tree = commits.tree_with(git, plan.under_base, {p: s[1] for p, s in changed.items()}, None)
    date = git.text("rev-list", "--max-count=1", "--timestamp", tip).split()[0] + " +0000"
    git = git.using(GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
    new = commits.commit_tree(git, tree, [plan.under_base], message)
    return Change(old=plan.under_base, new=new, message=message)
