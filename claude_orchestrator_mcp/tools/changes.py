"""Reading, undoing and applying what a run changed."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from claude_orchestrator import Busy, Changes, GitError, LocalRun, PolicyRefused, Session
from claude_orchestrator_mcp.tool import Arguments, Call, Output, tool
from claude_orchestrator_mcp.tools.access import find_job
from claude_orchestrator_mcp.tools.fields import JobId, Offset, page
from claude_orchestrator_mcp.tools.local import MAX_FILES, File, changed_files


class OfRun(Arguments):
    job_id: JobId
    """A local run that has ended, or the interactive_id of a stopped implementer."""


class GetDiff(OfRun):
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


@tool("Read a run's diff", read_only=True)
def claude_get_diff(args: GetDiff, call: Call) -> Diff:
    """Read what a local run changed, as a unified diff against the files as they were when it
    began. Use it to review a run that has ended, also one that failed. It changes nothing.

    While next_offset is not null, call again with offset=next_offset; `files` and `commits` come
    with the first page. Then keep the work, undo it with claude_revert_run, or, for a worktree,
    take it over with claude_apply_run.
    """
    changes = _changes(call, args.job_id)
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
    )


@tool("Undo a run's changes", destructive=True, idempotent=True)
def claude_revert_run(args: OfRun, call: Call) -> Changed:
    """Undo a local run: put back the files that it changed and delete those that it made. Use it
    when claude_get_diff shows unwanted work. For a worktree run it undoes claude_apply_run.

    It is all or nothing: if one of the files was edited since, it fails with CONFLICT and touches
    none. Git's history and index are left alone. Call claude_apply_run to bring the work back.
    """
    changes = _changes(call, args.job_id)
    changes.revert()
    return _summary(call, args.job_id, changes)


@tool("Apply a run's changes", destructive=True, idempotent=True)
def claude_apply_run(args: OfRun, call: Call) -> Changed:
    """Merge a local run's changes into the checkout's files. Use it after a run with
    worktree=true, once claude_get_diff looks right, or to bring back a reverted run.

    It is all or nothing: if the checkout changed the same lines, it fails with CONFLICT and
    touches no file. Nothing is staged or committed. Call claude_revert_run to undo it.
    """
    changes = _changes(call, args.job_id)
    changes.apply()
    return _summary(call, args.job_id, changes)


def _changes(call: Call, job_id: str) -> Changes:
    info = find_job(call, job_id, "local", "session")
    if not info.ended_at:
        raise Busy(f"{job_id} is still running, and its changes are known once it has ended.")
    ended = LocalRun.attach(job_id).result if info.kind == "local" else Session.attach(job_id)
    changes = ended.changes if ended else None
    if changes is None:
        raise GitError(
            f"No changes were recorded for {job_id}: it ran outside a git repository, ended before "
            "it began to work, or is a session that left no branch.",
            code="CHANGES_UNKNOWN",
            recovery="Look at the files themselves.",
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
