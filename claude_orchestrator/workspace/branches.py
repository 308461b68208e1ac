"""The branches that hold our work in the user's repository. They move only by compare-and-swap."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import TypeVar

from claude_orchestrator.checking import check_type
from claude_orchestrator.errors import Busy, GitError, StoreError
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import State
from claude_orchestrator.workspace import commits
from claude_orchestrator.workspace.git import Git, git_directories
from claude_orchestrator.workspace.history import refs_of
from claude_orchestrator.workspace.spec import WorktreePlan
from claude_orchestrator.workspace.stamps import is_within
from claude_orchestrator.workspace.versions import archive_of

P = TypeVar("P", bound=WorktreePlan)

_SWAP_TRIES = 3


def ref_word(text: str, unique: str) -> str:
    """One part of a branch name: readable, valid whatever `text` is, and distinct for `unique`."""
    slug = re.sub(r"[^a-z0-9]+", "-", text[:200].lower()).strip("-")[:40].rstrip("-")
    suffix = hashlib.sha256(unique.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{slug}-{suffix}" if slug else suffix


def usable_name(branch: str, refs: Container[str]) -> str:
    """The name, or if a branch `a` is in the way of `a/b`, then `a-b`."""
    is_blocked = is_within(f"refs/heads/{branch}".rpartition("/")[0], refs)
    return branch.replace("/", "-") if is_blocked else branch


def branch_tip(root: Path, branch: str) -> str | None:
    return Git(root).commit_of(f"refs/heads/{branch}")


def checked_out_in(root: Path, branch: str) -> Path | None:
    """The checkout that is on the branch, or the git directory that rebases or bisects it."""
    ref = f"refs/heads/{branch}"
    if holder := Git(root).text("for-each-ref", "--format=%(worktreepath)", ref):
        return Path(holder)
    common, _ = git_directories(root)
    for gitdir in (common, *common.glob("worktrees/*")):
        for name in ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"):
            with contextlib.suppress(OSError):
                if os.fsdecode((gitdir / name).read_bytes()).strip() in (ref, branch):
                    return gitdir
    return None


def land(plan: P, tip: str) -> tuple[P, str]:
    """Put `tip`, which was built on the plan's `start`, on the plan's branch.

    If someone has moved the branch meanwhile, the work goes on top of theirs. If it conflicts with
    theirs, or they have the branch checked out, it gets a new branch.

    Returns:
        The plan with the branch that has the work, and the commit that holds it there.
    """
    root, git = Path(plan.root), Git(Path(plan.root))
    landed, commit = plan, tip
    for _ in range(_SWAP_TRIES):
        current = branch_tip(root, plan.branch)
        if current and tip in (current, plan.start):
            return plan, tip
        landed, commit = plan, tip
        if current not in (None, plan.start):
            if not (on_top := _replayed(git, plan, tip, str(current))):
                break
            landed, commit = plan.replace(has_foreign=True), on_top
        if current and checked_out_in(root, plan.branch):
            break
        swap = git.attempt("update-ref", f"refs/heads/{plan.branch}", commit, current or "")
        if not swap.returncode:
            return landed, commit
    branch = usable_name(f"{plan.branch}-{tip[:8]}", refs_of(git))
    # It is there already if a keeper died just after making it.
    if made := branch_tip(root, branch):
        return landed.replace(branch=branch), made
    git.run("update-ref", f"refs/heads/{branch}", commit, "")
    return landed.replace(branch=branch), commit


def _replayed(git: Git, plan: WorktreePlan, tip: str, onto: str) -> str | None:
    tree, conflicts = commits.merged_tree(git, plan.start, onto, tip)
    if conflicts:
        return None
    merged_in = commits.parents_of(git, tip)[1:]
    if tree == git.text("rev-parse", f"{onto}^{{tree}}") and not merged_in:
        return onto
    return commits.commit_tree(git, tree, [onto, *merged_in], plan.message)


def has_foreign(tip: str, job_ids: Sequence[str]) -> bool:
    """Whether a branch at `tip` has a commit that no job made. `job_ids` are asked first."""
    for job in itertools.chain(map(store.JobFolder.of, reversed(job_ids)), store.newest_first()):
        with contextlib.suppress(StoreError):
            manifest = archive_of(job).read()
            if manifest.branch and tip in dict(manifest.commits) and not manifest.has_foreign:
                return False
    return True


def tip_to_discard(root: Path, branch: str, job_ids: Sequence[str], *, force: bool) -> str | None:
    """Raise unless the branch, on which these jobs worked, may be deleted."""
    tip = branch_tip(root, branch)
    if tip and checked_out_in(root, branch):
        raise GitError(f"{branch} is checked out. Switch to another branch, then discard it.")
    later = (each for job_id in job_ids for each in store.JobFolder.of(job_id).follow_ups())
    for job_id in later if tip else ():
        if (state := JobLink(store.JobFolder.of(job_id), State).peek()) and not state.ended:
            raise Busy(f"The follow-up {job_id} is at work on {branch}. Cancel it, then discard.")
    if tip and not force and has_foreign(tip, job_ids):
        raise GitError(
            f"{branch} has commits that no stored job made, and nothing was deleted. See them with "
            f"`git log {branch}`. To delete them too, discard it with force=True.",
            code="BRANCH_HAS_OTHER_WORK",
        )
    return tip


def delete_branch(root: Path, branch: str, tip: str | None) -> None:
    """Raises if it has moved from `tip`."""
    if tip:
        Git(root).run("update-ref", "-d", f"refs/heads/{branch}", tip)


def discard_branch(root: Path, branch: str, job_id: str, *, force: bool) -> None:
    check_type("force", force, bool)
    state = JobLink(store.JobFolder.of(job_id), State).peek()
    conversation = state.turn_of if state else None
    if conversation and (not force or JobLink(store.JobFolder.of(conversation), State).is_alive()):
        raise GitError(
            f"{branch} has the work of all the turns of {conversation}, and nothing was "
            "deleted. Rewind that conversation, or stop it and discard it as a whole.",
            code="BRANCH_HAS_OTHER_WORK",
        )
    delete_branch(root, branch, tip_to_discard(root, branch, [job_id], force=force))
