"""Where a run or a session works, given where its conversation has worked before."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Generic, NamedTuple

from claude_orchestrator.claude.options.shared import C, ClaudeConfig, in_worktree
from claude_orchestrator.claude.start.invocation import conversation_of
from claude_orchestrator.errors import GitError, StoreError
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import State
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.records import Record
from claude_orchestrator.workspace import branches, planning
from claude_orchestrator.workspace.git import find_root
from claude_orchestrator.workspace.spec import WorkspaceSpec, WorktreePlan


class Place(NamedTuple, Generic[C]):
    """The config with what the place implies, and the job that this one goes on from."""

    config: C
    worktree: WorktreePlan | None
    follows: str | None = None


class _Stored(Record):
    """What the states and results of runs and sessions have in common."""

    session_id: str | None = None
    branch: str | None = None
    turn_of: str | None = None
    repair_of: str | None = None
    is_pushed: bool = False


class _Flags(Record):
    """Where the spec of a run, and that of a session, name the conversation."""

    conversation: Sequence[str] = ()
    argv: Sequence[str] = ()
    worktree: object = None


def choose_place(
    config: C,
    job_id: str,
    title: str,
    after: JobFolder | None = None,
    deadline: Deadline | None = None,
) -> Place[C]:
    """`after` is the run that a follow-up goes on from. For `resume`, the store is searched."""
    job, earlier = _latest_from(after, config) if after else earlier_job(config)
    follows = job.job_id if job else None
    if job and earlier and _was_discarded(job, earlier):
        if after and not config.fork:
            raise GitError(
                f"The branch {earlier.branch} was deleted, so its work cannot go on. Start afresh, "
                "or go on without its files with `resume`."
            )
        earlier = None
    if not config.worktree:
        if not earlier or "worktree" in config.given or _is_checked_out_here(earlier):
            return Place(config, None, follows)
        config = in_worktree(config)
    is_required = bool(config.role and config.role.writes)
    root = root_of(config, is_required=is_required)
    base = None if earlier else config.base
    if config.repository and not earlier:
        base = fetched_base(config, deadline or Deadline(None))
    new = planning.plan_worktree(job_id, root, title, base, config.commit_message)
    if not (job and earlier):
        return Place(config, new, follows)
    if "track" not in config.given:
        config = config.replace(track=job.read("spec", WorkspaceSpec).track)
    is_taken = not after and branches.checked_out_in(root, earlier.branch)
    plan = planning.plan_fork if config.fork or is_taken else planning.plan_follow_up
    return Place(config, plan(job, earlier, new), follows)


def root_of(config: ClaudeConfig, *, is_required: bool) -> Path:
    """The repository that a worktree is made of."""
    if config.repository:
        return config.cwd
    return planning.checked_root(config.cwd, config.policy, is_required=is_required)


def fetched_base(
    config: ClaudeConfig, deadline: Deadline, must_stop: Callable[[], object] = bool
) -> str:
    """The commit that work in `repo` starts from."""
    from claude_orchestrator.github.fetching import FetchSpec, fetch

    spec = FetchSpec(
        repo=str(config.repository), branch=config.base, is_for_changes=config.may_write
    )
    return fetch(spec, deadline, must_stop)


def earlier_job(config: ClaudeConfig) -> tuple[JobFolder | None, WorktreePlan | None]:
    """The latest job of the conversation to resume, with its worktree of this repository.

    If a worktree is asked for, the jobs that had none are passed over.
    """
    if not config.resume or config.given.get("worktree") is False:
        return None, None
    root = find_root(config.cwd)
    for job in _jobs_of(config.resume.strip().lower()):
        plan = planning.worktree_of(job)
        if plan and plan.root == str(root):
            return job, plan
        if not config.worktree:
            return job, None
    return None, None


def _latest_from(run: JobFolder, config: ClaudeConfig) -> tuple[JobFolder, WorktreePlan | None]:
    """A run may be followed up twice. The conversation, and the work, go on from the latest."""
    own = planning.worktree_of(run)
    for job in _jobs_of(config.resume) if own and config.resume else ():
        if job.job_id == run.job_id:
            break
        if (plan := planning.worktree_of(job)) and run.job_id in plan.earlier:
            return job, plan
    return run, own


def _was_discarded(job: JobFolder, plan: WorktreePlan) -> bool:
    had_work = job.read("result" if job.has("result") else "state", _Stored).branch
    return bool(had_work) and not branches.branch_tip(Path(plan.root), plan.branch)


def _is_checked_out_here(plan: WorktreePlan) -> bool:
    """Whether the checkout is on the conversation's branch, and so has its files."""
    return branches.checked_out_in(Path(plan.root), plan.branch) == Path(plan.root)


def _jobs_of(session_id: str) -> Iterator[JobFolder]:
    """The conversation's runs and sessions, newest first. Other jobs' damage is no obstacle."""
    for folder in store.newest_first():
        try:
            # The work of a conversation's turns is with the conversation.
            stored = folder.read("state", _Stored)
            # A repair that was not pushed has left the work as it was.
            is_void = stored.repair_of and not stored.is_pushed
            if stored.session_id == session_id and not (stored.turn_of or is_void):
                JobLink(folder, State).state()  # If it is lost, this saves its work.
                yield folder
        except StoreError:
            # To pass over one of this conversation would leave its files behind, unseen.
            if _had_worktree_for(folder, session_id):
                raise


def _had_worktree_for(folder: JobFolder, session_id: str) -> bool:
    try:
        spec = folder.read("spec", _Flags)
    except StoreError:
        return False
    return bool(spec.worktree) and conversation_of([*spec.argv, *spec.conversation]) == session_id
