"""Reading, undoing, applying and discarding what a job changed."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import Field

from claude_orchestrator import (
    Batch,
    Busy,
    Changes,
    GitError,
    InvalidInput,
    LocalRun,
    MergeJob,
    PolicyRefused,
    Session,
)
from claude_orchestrator_mcp.tool import DEFAULT_WAIT_SECONDS, Arguments, Call, Output, tool
from claude_orchestrator_mcp.tools.access import attach
from claude_orchestrator_mcp.tools.fields import JobId, Offset, page
from claude_orchestrator_mcp.tools.views.runs import MAX_FILES, File, changed_files

_WITH_CHANGES = ("local", "session", "merge")


class OfRun(Arguments):
    job_id: JobId
    """A local run or a merge that has ended, or the interactive_id of a stopped implementer."""


class Discard(Arguments):
    job_id: JobId
    """A worktree run, the run of a batch's task, a whole batch, or an implementer's session."""


class GetDiff(Arguments):
    job_id: JobId
    """A local run, the run of a batch's task, a merge, or an implementer's interactive_id."""
    offset: Offset = 0
    """Where to start, in characters: the `next_offset` of the page before."""
    max_chars: Annotated[int, Field(ge=1, le=100_000)] = 20_000
    """The most characters of diff to return."""


class Changed(Output):
    job_id: str
    root: str
    """The checkout."""
    files: list[File]
    """The first 500 files that the run changed."""
    files_total: int
    uncovered: list[str]
    """Paths whose changes are not known and not undone, such as nested repositories."""


class Commit(Output):
    sha: str
    subject: str


class Diff(Changed):
    commits: list[Commit]
    """The first 100 commits that the run made."""
    dropped_commits: list[Commit]
    """The first 100 that it took off a branch or the stash. A revert does not put them back."""
    diff: str
    next_offset: int | None
    """Null on the last page."""
    total_chars: int
    running: bool
    """If so, this is the work so far, and it may change between pages."""


class Discarded(Output):
    job_id: str
    cancelled: bool
    """Whether it was still running."""
    branches: list[str]
    """Those that held the work, and are now gone."""


@tool("Read a run's diff", read_only=True)
def claude_get_diff(args: GetDiff, call: Call) -> Diff:
    """Read what a local run changed, as a unified diff against the files as they were when it
    began. Use it to review a run, also one that failed or is still running, or the branch of a
    merge. It changes nothing.

    While next_offset is not null, call again with offset=next_offset; `files` and `commits` come
    with the first page. Then keep the work, undo it with claude_revert_run, or, for a worktree,
    take it over with claude_apply_run or drop it with claude_discard_run.
    """
    job = attach(call, args.job_id, *_WITH_CHANGES)
    running = not job.ended
    changes = _changes(call, job)
    whole = changes.diff
    diff, next_offset = page(whole, args.offset, args.max_chars)
    summary, is_first = _summary(call, args.job_id, changes), args.offset == 0
    return Diff.of(
        summary,
        files=summary.files if is_first else [],
        commits=changes.commits[:100] if is_first else [],
        dropped_commits=changes.dropped_commits[:100] if is_first else [],
        diff=diff,
        next_offset=next_offset,
        total_chars=len(whole),
        running=running,
    )


@tool("Undo a run's changes", destructive=True, idempotent=True)
def claude_revert_run(args: OfRun, call: Call) -> Changed:
    """Undo a local run: put back the files that it changed and delete those that it made. Use it
    when claude_get_diff shows unwanted work. For a worktree run it undoes claude_apply_run.

    It is all or nothing: if one of the files was edited since, it fails with CONFLICT and touches
    none. Git's history and index are left alone. Call claude_apply_run to bring the work back.
    """
    changes = _final_changes(call, args.job_id)
    changes.revert()
    return _summary(call, args.job_id, changes)


@tool("Apply a run's changes", destructive=True, idempotent=True)
def claude_apply_run(args: OfRun, call: Call) -> Changed:
    """Merge a local run's changes into the checkout's files. Use it after a run with
    worktree=true or a merge, once claude_get_diff looks right, or to bring back a reverted run.

    It is all or nothing: if the checkout changed the same lines, it fails with CONFLICT and
    touches no file. Nothing is staged or committed. Call claude_revert_run to undo it.
    """
    changes = _final_changes(call, args.job_id)
    changes.apply()
    return _summary(call, args.job_id, changes)


@tool("Throw a job's work away", destructive=True, idempotent=True)
def claude_discard_run(args: Discard, call: Call) -> Discarded:
    """Throw away the work of a worktree run, or of all tasks of a batch: stop it if it still
    runs, and delete its branch. A merge into a new branch then leaves it out; a branch that has
    it keeps it. The checkout is not touched, and claude_get_diff can still read the work.

    For a run that worked in the checkout, call claude_revert_run.
    """
    job = attach(call, args.job_id, "local", "batch", "session")
    if not (isinstance(job, Batch) or job.isolated):
        raise InvalidInput(
            f"{args.job_id} has no worktree, so there is no branch to discard.",
            recovery="Stop it if it runs. claude_revert_run then undoes what a run has changed.",
        )
    was_running = not job.ended
    if was_running:
        # A branch is the whole repository's, and the roots may hold only a part of that.
        for part in job.active_runs.values() if isinstance(job, Batch) else [job]:
            if so_far := part.changes_so_far():
                call.policy.check_folder(so_far.root)
    if not call.cancel_job(job, DEFAULT_WAIT_SECONDS, f"Stopping {args.job_id}"):
        raise Busy(f"{args.job_id} is still stopping. Call claude_wait, then call again.")
    work, branches = job.result if isinstance(job, LocalRun) else job, []
    if isinstance(work, Batch):
        branches = work.discard(policy=call.policy)
    elif work and work.branch and work.changes:
        call.policy.check_folder(work.changes.root)
        work.discard()
        branches = [work.branch]
    return Discarded(job_id=args.job_id, cancelled=was_running, branches=branches)


def _final_changes(call: Call, job_id: str) -> Changes:
    job = attach(call, job_id, *_WITH_CHANGES)
    if not job.ended:
        raise Busy(f"{job_id} is still running. Wait for its end, or stop it.")
    return _changes(call, job)


def _changes(call: Call, job: LocalRun[Any] | Session | MergeJob) -> Changes:
    job_id = job.job_id
    if isinstance(job, MergeJob) and not job.ended:
        raise Busy(f"{job_id} is still running, and a merge has its branch only at the end.")
    changes = job.changes if isinstance(job, MergeJob) else job.changes_so_far()
    if changes is None:
        raise GitError(
            f"No changes were recorded for {job_id}: it ran outside a git repository, ended before "
            "it began to work, or is a session or a merge that left no branch.",
            code="CHANGES_UNKNOWN",
            recovery=(
                "Call claude_merge_batch again."
                if isinstance(job, MergeJob)
                else "Look at the files themselves."
            ),
        )
    root = changes.root
    if not call.policy.covers(root):
        paths = (path for file in changes.files for path in (file.path, file.old_path) if path)
        if not all(call.policy.covers((root / path).parent) for path in paths):
            raise PolicyRefused(
                f"Files outside the server's roots changed during {job_id}. To work with its "
                f"changes, the roots must hold all of {root}."
            )
    return changes


def _summary(call: Call, job_id: str, changes: Changes) -> Changed:
    files, root = changed_files(changes, call.policy), changes.root
    return Changed(
        job_id=job_id,
        root=str(root),
        files=files[:MAX_FILES],
        files_total=len(files),
        uncovered=[path for path in changes.uncovered if call.policy.covers(root / path)][:100],
    )
