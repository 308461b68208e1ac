"""Deciding, in the caller, where a worktree will be and what it starts from."""

from __future__ import annotations

from pathlib import Path

from claude_orchestrator.errors import GitError
from claude_orchestrator.git import commits
from claude_orchestrator.git.command import Git
from claude_orchestrator.git.worktree import Worktree
from claude_orchestrator.jobs import store
from claude_orchestrator.policy import Policy
from claude_orchestrator.text import one_line


def plan_worktree(
    job_id: str,
    cwd: Path,
    *,
    title: str,
    base: str | None = None,
    message: str | None = None,
    policy: Policy | None = None,
) -> Worktree:
    """A new worktree and branch, named after the job and its title."""
    root = checked_root(cwd, policy)
    start = commits.starting_commit(root, base)
    home = store.area("worktrees") / job_id
    branch = f"claude-run/{commits.ref_word(title, job_id)}"
    return Worktree(str(root), str(home), branch, start, start, commit_message(message, title))


def plan_sequel(
    job: store.JobFolder, *, had_work: bool, title: str, message: str | None = None
) -> Worktree:
    """The folder and branch of an earlier job again, from whatever the branch holds now."""
    spec = job.read("spec")
    earlier = Worktree(**spec["worktree"])
    # A batch's folder is its own, to use or remove at any time.
    home = str(store.area("worktrees") / job.job_id) if spec.get("reuse_worktree") else earlier.home
    root, branch = Path(earlier.root), earlier.branch
    tip = commits.branch_tip(root, branch)
    if tip is None and had_work:
        raise GitError(f"The branch {branch} was deleted, so its work cannot go on. Start afresh.")
    if tip is None and Git(root).commit_of(earlier.base) is None:
        raise GitError(f"The commit {earlier.base} is no longer in {root}. Start afresh.")
    if commits.is_checked_out(root, branch):
        raise GitError(f"{branch} is checked out. Switch to another branch, so that it can move.")
    text = commit_message(message, title)
    jobs = [*earlier.earlier, job.job_id]
    return Worktree(earlier.root, home, branch, earlier.base, tip or earlier.base, text, jobs)


def checked_root(cwd: Path, policy: Policy | None) -> Path:
    """A worktree holds the whole repository, so the policy must cover all of it."""
    root = commits.required_root(cwd)
    if policy:
        policy.check_folder(root)
    if cwd != root and Git(root).attempt("check-ignore", "--quiet", cwd).returncode == 0:
        raise GitError(
            f"git ignores {cwd}, so work there cannot go onto a branch. Use another folder, or "
            "work in place with worktree=False."
        )
    return root


def commit_message(chosen: str | None, title: str) -> str:
    return chosen if chosen and chosen.strip() else one_line(title, 72)
