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
from claude_orchestrator.workspace import branches, commits
from claude_orchestrator.workspace.git import REDIRECTING_VARIABLES, Git, find_root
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
        branch=f"claude-run/{branches.ref_word(title, job_id)}",
        base=start,
        start=start,
        message=commit_message(message, title),
    )


def worktree_of(job: store.JobFolder) -> WorktreePlan | None:
    """The worktree that a job has had, if it got as far as having one."""
    plan = job.read("spec", WorkspaceSpec).worktree
    if plan and job.has("worktree"):
        plan = job.read("worktree", WorktreePlan)
    return plan if plan and plan.base else None


def plan_follow_up(job: store.JobFolder, earlier: WorktreePlan, new: WorktreePlan) -> WorktreePlan:
    """The folder and branch of an earlier job again. `new` is the plan for starting afresh."""
    plan = plan_fork(job, earlier, new)
    if branches.checked_out_in(Path(earlier.root), earlier.branch):
        raise GitError(
            f"{earlier.branch} is checked out. Switch to another branch, so that it can move."
        )
    # A batch's folder is its own, to use or remove at any time.
    is_reused = job.read("spec", WorkspaceSpec).reuse_worktree
    return plan.replace(home=new.home if is_reused else earlier.home, branch=earlier.branch)


def plan_fork(job: store.JobFolder, earlier: WorktreePlan, new: WorktreePlan) -> WorktreePlan:
    """The `new` folder and branch, from whatever an earlier job's branch holds now."""
    root = Path(earlier.root)
    if job.unsaved.exists():
        raise GitError(
            f"The work of {job.job_id} was not committed, and the next turn would lack it. Commit "
            f"the files that you want from {job.unsaved} to the branch {earlier.branch}, then "
            "move that folder away and try again."
        )
    start = branches.branch_tip(root, earlier.branch) or Git(root).commit_of(earlier.base)
    plan = new.replace(earlier=[*earlier.earlier, job.job_id])
    if start is None:
        return plan  # It did no work, and gc has taken the uncommitted work that it started from.
    foreign = start != earlier.base and branches.has_foreign(start, plan.earlier)
    under = earlier.under_base if start != earlier.base else None
    return plan.replace(base=earlier.base, start=start, has_foreign=foreign, under_base=under)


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


def checked_root(cwd: Path, policy: Policy | None, *, is_required: bool = False) -> Path:
    """A worktree holds the whole repository, so the policy must cover all of it.

    Args:
        is_required: Whether the work cannot do without a worktree, so that none is advised.
    """
    root, other = find_root(cwd), "" if is_required else ", or work in place with worktree=False"
    if root is None:
        raise GitError(
            f"{cwd} is not in a git repository, and a worktree needs one. Run `git init` "
            f"there{other}."
        )
    if policy:
        policy.check_folder(root)
    if cwd != root and Git(root).attempt("check-ignore", "--quiet", cwd).returncode == 0:
        raise GitError(
            f"git ignores {cwd}, so work there cannot go onto a branch. Use another folder{other}."
        )
    return root


def commit_message(chosen: str | None, title: str) -> str:
    return chosen if chosen and chosen.strip() else one_line(title, 72)
