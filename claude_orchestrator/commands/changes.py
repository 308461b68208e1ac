"""The commands that act on what a job changed: `diff`, `revert`, `apply` and `discard`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

import claude_orchestrator as co
from claude_orchestrator.commands.finding import find_link
from claude_orchestrator.commands.output import print_diff, print_json, tell
from claude_orchestrator.commands.parser import JOB_HELP, Commands, add_command
from claude_orchestrator.errors import Busy, GitError, name_some
from claude_orchestrator.text import printable

if TYPE_CHECKING:
    from claude_orchestrator.jobs.link import JobLink
    from claude_orchestrator.jobs.state import State


def register(commands: Commands) -> None:
    for handler in (diff, revert, apply, discard):
        parser = add_command(commands, handler)
        parser.add_argument("job", help=JOB_HELP)
        if handler is discard:
            parser.add_argument("--force", action="store_true", help="with others' commits too")


def diff(args: argparse.Namespace) -> None:
    """Print what a job changed."""
    changes = _changes(find_link(args.job))
    if args.json:
        print_json({**changes.to_dict(), "diff": changes.diff})
    else:
        print_diff(changes)
        _warn_of_uncovered(changes)


def revert(args: argparse.Namespace) -> None:
    """Undo what a job changed in the checkout."""
    changes = _changes(find_link(args.job))
    changes.revert()
    _report(args, "Reverted", changes)


def apply(args: argparse.Namespace) -> None:
    """Merge a job's changes into the checkout's files."""
    changes = _changes(find_link(args.job))
    changes.apply()
    _report(args, "Applied", changes)


def discard(args: argparse.Namespace) -> None:
    """Delete the branch that holds a job's work."""
    from claude_orchestrator.workspace.branches import discard_branch
    from claude_orchestrator.workspace.versions import archive_of

    job = find_link(args.job)
    root = _changes(job).root
    if job.is_alive():
        raise Busy(f"{job.job_id} is still running. Cancel it, then discard its work.")
    if branch := archive_of(job.folder).read().branch:
        discard_branch(root, branch, job.job_id, force=args.force)
    if args.json:
        print_json({"branch": branch})
    else:
        print(f"Deleted {branch}" if branch else "The job worked in place, and has no branch.")


def _changes(job: JobLink[State]) -> co.Changes:
    from claude_orchestrator.workspace.versions import archive_of
    from claude_orchestrator.workspace.workspace import finish_late

    state = job.state()
    if not state.ended and state.kind != "conversation":
        raise Busy(f"{job.job_id} is still running. Wait for it, or cancel it.")
    finish_late(job.folder, state.ended_at)
    archive = archive_of(job.folder)
    if not archive.exists():
        raise GitError(
            f"{job.job_id} has no record of changes. One is kept for work in a git repository, "
            "or with --track.",
            code="NO_CHANGES_RECORDED",
        )
    return co.Changes(archive.folder)


def _report(args: argparse.Namespace, done: str, changes: co.Changes) -> None:
    if args.json:
        print_json(changes.to_dict())
    else:
        names = name_some(file.path for file in changes.files) or "nothing"
        print(printable(f"{done} in {changes.root}: {names}"))
        _warn_of_uncovered(changes)


def _warn_of_uncovered(changes: co.Changes) -> None:
    if changes.uncovered:
        tell(f"Not covered: {name_some(changes.uncovered)}")
