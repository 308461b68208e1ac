"""The commands that act on stored jobs: list, read, undo, apply, discard and cancel."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import claude_orchestrator as co
from claude_orchestrator.checking import existing_folder
from claude_orchestrator.commands.output import (
    Commands,
    add_command,
    print_diff,
    print_json,
)
from claude_orchestrator.errors import Busy, GitError, JobNotFound, name_some
from claude_orchestrator.text import dollars, one_line, printable

if TYPE_CHECKING:
    from claude_orchestrator.jobs.link import JobLink
    from claude_orchestrator.jobs.state import State


def register(commands: Commands) -> None:
    listing = add_command(commands, jobs)
    listing.add_argument("--limit", type=int, default=20, help="how many (default: 20)")
    for handler in (logs, diff, revert, apply, discard, cancel):
        parser = add_command(commands, handler)
        parser.add_argument("job", help="a job id, or 'last' for this repository's newest run")
        if handler is logs:
            parser.add_argument("-f", "--follow", action="store_true", help="go on until it ends")
        if handler is discard:
            parser.add_argument("--force", action="store_true", help="with others' commits too")


def jobs(args: argparse.Namespace) -> None:
    """List the newest jobs."""
    found = co.list_jobs(args.limit)
    if args.json:
        print_json(found)
        return
    for job in found:
        cost = "" if job.cost_usd is None else dollars(job.cost_usd)
        when = f"{job.created_at.astimezone():%Y-%m-%d %H:%M}"
        title = one_line(job.title, 50)
        print(f"{job.job_id}  {when}  {job.kind:12}  {job.status:9}  {cost:>8}  {title}")
    if not found:
        print("There are no jobs yet.", file=sys.stderr)


def logs(args: argparse.Namespace) -> None:
    """Print a job's events."""
    from claude_orchestrator.claude.stream.events import typed_event
    from claude_orchestrator.display.lines import describe

    job = _job(args.job)
    if job.state().kind == "conversation":
        for turn in co.Conversation.attach(job.job_id).turns:
            logs(argparse.Namespace(**vars(args) | {"job": turn.job_id}))
        return
    is_run = job.state().kind == "local"
    for seq, raw in job.events(follow=args.follow):
        event = typed_event(seq, raw)
        if args.json:
            print_json({"seq": seq, "timestamp": event.timestamp, "event": event.raw})
        elif not is_run:
            print(printable(json.dumps(event.raw, ensure_ascii=False)))
        elif line := describe(event, whole=True):
            print(line)
    if (error := job.error()) and not args.json:
        print(f"{error.code}: {printable(str(error))}")


def diff(args: argparse.Namespace) -> None:
    """Print what a job changed."""
    changes = _changes(_job(args.job))
    if args.json:
        print_json({**changes.to_dict(), "diff": changes.diff})
    else:
        print_diff(changes)
        _warn_of_uncovered(changes)


def revert(args: argparse.Namespace) -> None:
    """Undo what a job changed in the checkout."""
    changes = _changes(_job(args.job))
    changes.revert()
    _report(args, "Reverted", changes)


def apply(args: argparse.Namespace) -> None:
    """Merge a job's changes into the checkout's files."""
    changes = _changes(_job(args.job))
    changes.apply()
    _report(args, "Applied", changes)


def discard(args: argparse.Namespace) -> None:
    """Delete the branch that holds a job's work."""
    from claude_orchestrator.workspace.branches import discard_branch
    from claude_orchestrator.workspace.versions import archive_of

    job = _job(args.job)
    root = _changes(job).root
    if job.is_alive():
        raise Busy(f"{job.job_id} is still running. Cancel it, then discard its work.")
    if branch := archive_of(job.folder).read().branch:
        try:
            discard_branch(root, branch, job.job_id, force=args.force)
        except GitError as error:
            error.args = (str(error).replace("force=True", "--force"),)
            raise
    if args.json:
        print_json({"branch": branch})
    else:
        print(f"Deleted {branch}" if branch else "The job worked in place, and has no branch.")


def cancel(args: argparse.Namespace) -> None:
    """Stop a job, and wait until its processes are gone."""
    job = _job(args.job)
    (co.Conversation.attach(job.job_id) if job.state().kind == "conversation" else job).cancel()
    status = job.state().status
    if args.json:
        print_json({"job_id": job.job_id, "status": status})
    else:
        print(f"{job.job_id}: {status}")


def _job(name: str) -> JobLink[State]:
    from claude_orchestrator.jobs import store
    from claude_orchestrator.jobs.link import JobLink
    from claude_orchestrator.jobs.state import State

    return JobLink(store.JobFolder.find(_last_here() if name == "last" else name), State)


def _last_here() -> str:
    """Find this repository's newest run. `revert last` must not undo another project's."""
    from claude_orchestrator.jobs.job import newest_jobs
    from claude_orchestrator.workspace.git import find_root

    def place(folder: Path) -> Path:
        return find_root(folder) or folder

    here = place(existing_folder("cwd", None))
    for info in newest_jobs():
        if info.kind in ("local", "session") and place(Path(info.cwd)) == here:
            return info.job_id
    raise JobNotFound(
        f"No run was started in {here}. Go to the run's folder, or give its id, which "
        "`claude-orchestrator jobs` lists."
    )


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
        print(f"Not covered: {name_some(changes.uncovered)}", file=sys.stderr)
