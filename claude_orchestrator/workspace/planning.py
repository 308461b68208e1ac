"""Deciding, in the caller, where a job will work and what it starts from."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path

from claude_orchestrator.errors import GitError
from claude_orchestrator.jobs import locks, store
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import State
from claude_orchestrator.policy import Policy
from claude_orchestrator.text import one_line
from claude_orchestrator.workspace import commits
from claude_orchestrator.workspace.git import REDIRECTING_VARIABLES, Git
from claude_orchestrator.workspace.spec import WorkspaceSpec, WorktreePlan


def plan_worktree(
    job_id: str, root: Path, title: str, base: str | None, message: str | None
) -> WorktreePlan:
    """A new worktree and branch, named after the job and its title."""
    # Reading the checkout runs its filters, so that is left to the keeper, which can be stopped.
    start = "" if base is None else commits.starting_commit(root, base)
    return WorktreePlan(
        root=str(root),
        home=str(store.area("worktrees") / job_id),
        branch=f"claude-run/{commits.ref_word(title, job_id)}",
        base=start,
        start=start,
        message=commit_message(message, title),
    )


def worktree_of(job: store.JobFolder) -> WorktreePlan | None:
    """The worktree that a job has had, if it got as far as having one."""
    plan = job.read("spec", WorkspaceSpec).worktree
    if plan and not plan.base and job.has("worktree"):
        plan = job.read("worktree", WorktreePlan)
    return plan if plan and plan.base else None


def plan_follow_up(
    job: store.JobFolder, earlier: WorktreePlan, *, had_work: bool, title: str, message: str | None
) -> WorktreePlan:
    """The folder and branch of an earlier job again, from whatever the branch holds now."""
    root, branch = Path(earlier.root), earlier.branch
    if job.unsaved.exists():
        raise GitError(
            f"The work of {job.job_id} was not committed, and the next turn would lack it. Commit "
            f"the files that you want from {job.unsaved} to the branch {branch}, then move that "
            "folder away and try again."
        )
    tip = commits.branch_tip(root, branch)
    if tip is None and had_work:
        raise GitError(f"The branch {branch} was deleted, so its work cannot go on. Start afresh.")
    if tip is None and Git(root).commit_of(earlier.base) is None:
        raise GitError(f"The commit {earlier.base} is no longer in {root}. Start afresh.")
    if commits.is_checked_out(root, branch):
        raise GitError(f"{branch} is checked out. Switch to another branch, so that it can move.")
    # A batch's folder is its own, to use or remove at any time.
    is_reused = job.read("spec", WorkspaceSpec).reuse_worktree
    return earlier.replace(
        home=str(store.area("worktrees") / job.job_id) if is_reused else earlier.home,
        start=tip or earlier.base,
        message=commit_message(message, title),
        earlier=[*earlier.earlier, job.job_id],
    )


def await_base(job: store.JobFolder, plan: WorktreePlan | None) -> None:
    """Wait until a job that starts from the checkout as it is has read it, or git has stalled."""
    if plan is None or plan.base:
        return
    link = JobLink(job, State)
    try:
        has_read = link.wait_for(lambda: job.has("worktree"))
    except BaseException:
        link.cancel()
        raise
    if not has_read and isinstance(error := link.error(), GitError):
        raise error


def folder_in(plan: WorktreePlan | None, cwd: Path) -> Path:
    """The folder in the worktree that stands for `cwd` in the checkout."""
    return plan.folder / cwd.relative_to(plan.root) if plan else cwd


def environment_in(plan: WorktreePlan | None, env: dict[str, str]) -> dict[str, str]:
    """The environment with no way left for git to stray from the worktree to another repository."""
    if plan is None:
        return env
    kept = {name: value for name, value in env.items() if name not in REDIRECTING_VARIABLES}
    return {**kept, "GIT_CEILING_DIRECTORIES": plan.home}


def holding_branch(plan: WorktreePlan) -> AbstractContextManager[int]:
    """The lock that the job which works on the branch holds."""
    return locks.holding(
        f"branch:{plan.root}:{plan.branch}",
        f"Another job is working on {plan.branch}. Wait for it, or cancel it.",
    )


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
