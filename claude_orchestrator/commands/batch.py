"""`claude-orchestrator batch`."""

from __future__ import annotations

import argparse
import contextlib
import contextvars
import shlex
from collections.abc import Container, Sequence
from typing import Any

import claude_orchestrator as co
from claude_orchestrator.commands.advice import PROGRAM, in_shell_terms
from claude_orchestrator.commands.finding import find_batch
from claude_orchestrator.commands.flags import add_flags, advice_in_flags, given_flags
from claude_orchestrator.commands.jobs import cancel_job
from claude_orchestrator.commands.output import print_json, print_table, tell
from claude_orchestrator.commands.parser import Commands, Parser, add_command
from claude_orchestrator.commands.plain_options import as_options
from claude_orchestrator.commands.results import batch_facts, report, see_through
from claude_orchestrator.commands.run import (
    add_publish_flags,
    add_quiet,
    add_run_flags,
    hand_over,
    publish_work,
    shows_progress,
)
from claude_orchestrator.errors import InvalidInput, JobNotFound, StoreError, name_some
from claude_orchestrator.text import one_line, printable


def register(commands: Commands) -> None:
    about = "Run many tasks from a TOML file, and merge or publish their work."
    batch = commands.add_parser("batch", help=about, description=about)
    actions = batch.add_subparsers(required=True, metavar="ACTION")
    parser = add_command(actions, run, lambda p: add_run_flags(p, co.BatchOptions))
    parser.add_argument("file", help="a batch file; a flag replaces its key, or adds to its list")
    parser.add_argument("--each", action="append", metavar="GLOB", help="- reads items from stdin")
    parser.add_argument("--dry-run", action="store_true", help="list the tasks, and start nothing")
    parser = add_command(actions, list_batches, name="list")
    parser.add_argument("--cwd", help="a folder in the repository (default: this one)")
    parser.add_argument("--all", action="store_true", help="those of every repository")

    def on_batch(*command: Any, name: str | None = None) -> Parser:
        parser = add_command(actions, *command, name=name)
        parser.add_argument("name", help="the batch's name or id")
        parser.add_argument("--cwd", help="a folder in its repository (default: this one)")
        return parser

    on_batch(show)
    on_batch(merge, _add_merge_flags).add_argument("branch", help="the branch to make, or add to")
    parser = on_batch(publish, add_publish_flags)
    parser.add_argument("--branch", help="make one pull request, of this branch from `merge`")
    parser = on_batch(write_report, name="report")
    parser.has_optional_words = True
    parser.add_argument("path", nargs="?", help="default: batch-report.html")
    on_batch(cancel)
    on_batch(discard).add_argument("--force", action="store_true", help="with others' commits too")


def _add_merge_flags(parser: Parser) -> None:
    many: dict[str, Any] = {"action": "append", "metavar": "ITEM"}
    parser.add_argument("--onto", help="the commit that the branch starts from (default: HEAD)")
    parser.add_argument("--verify", help="a command that the branch must pass", **many)
    parser.add_argument("--redo", action="store_true", help="have Claude redo what does not fit")
    parser.add_argument("--only", help="add just this task", **many)
    add_quiet(parser)
    add_flags(parser, co.MergeOptions)


def run(args: argparse.Namespace) -> None:
    """Run a batch file, and fail if a task does. Run it again to go on where it stopped."""
    from claude_orchestrator.batch.progress import rewording
    from claude_orchestrator.commands.batch_file import read_batch

    flags = given_flags(args, co.BatchOptions) | ({"each": args.each} if args.each else {})
    tasks, options = read_batch(args.file, flags)
    if not shows_progress(args) and args.progress is None:
        options["progress"] = False
    with advice_in_flags(args):
        earlier = _done_tasks(options)
        if args.dry_run:
            return _warn_of_dropped(earlier, _list_tasks(tasks, options, args))
        context = contextvars.copy_context()
        context.run(rewording.set, in_shell_terms)
        batch = context.run(co.Batch.start, tasks, **options)
    _warn_of_dropped(earlier, {outcome.name for outcome in batch})
    if options.get("detach"):
        return hand_over(batch, args)
    try:
        return see_through(batch, args)
    finally:
        if not (args.json or args.quiet):
            _tell_next_step(batch, args.file, options)


def _done_tasks(options: dict[str, Any]) -> list[str]:
    with contextlib.suppress(JobNotFound, StoreError):
        batch = co.Batch.load(options["name"], options.get("cwd"))
        return [outcome.name for outcome in batch if outcome.status == "done" and outcome.branch]
    return []


def _warn_of_dropped(done: Sequence[str], now: Container[str]) -> None:
    if dropped := [name for name in done if name not in now]:
        tell(
            f"These done tasks are not among the present ones, so `merge` and `publish` pass over "
            f"their work until they are again: {name_some(dropped)}. To run a part, use --only."
        )


def _tell_next_step(batch: co.Batch, file: str, options: dict[str, Any]) -> None:
    outcomes = list(batch)
    if any(outcome.status == "failed" and outcome.reused for outcome in outcomes):
        tell("Tasks that had failed before were not run again. To do so, add --retry-failed.")
    if left := sum(not (o._record.final or o.skipped_because == "after") for o in outcomes):
        # It is no whole command, since a flag that was dropped would make other tasks of them.
        changes = [f"without --{name}" for name in ("limit", "only") if options.get(name)]
        if isinstance(batch.stopped_by, co.BudgetExceeded):
            changes.append("with a higher --max-total-cost-usd")
        how = f", but {' and '.join(changes)}" if changes else ""
        tasks = "1 task is" if left == 1 else f"{left} tasks are"
        tell(f"Next: {PROGRAM} batch run {shlex.quote(file)} as before{how}. {tasks} left.")
    elif any(outcome.branch for outcome in outcomes):
        cwd = options.get("cwd")
        name = shlex.join([*(["--cwd", cwd] if cwd else []), batch.name])
        tell(f"Next: {PROGRAM} batch merge {name} BRANCH, or batch publish {name}")


def list_batches(args: argparse.Namespace) -> None:
    """List the repository's batches, newest first."""
    from claude_orchestrator.batch.progress import counts_text

    batches = co.Batch.list(cwd=None if args.all else args.cwd or ".")
    if args.json:
        return print_json(list(map(batch_facts, batches)))
    rows = []
    for batch in batches:
        facts, counts = batch_facts(batch), counts_text(outcome.status for outcome in batch)
        status = "discarded" if facts["discarded"] else facts["status"]
        cost = batch._cost_text(batch._records())
        rows.append((one_line(batch.name), batch.job_id, status, cost, counts))
    print_table(rows)
    return None if batches else tell("There are no batches here. --all lists every one.")


def show(args: argparse.Namespace) -> None:
    """Print how each task stands."""
    report((find_batch(args.name, args.cwd), None), args)


def merge(args: argparse.Namespace) -> None:
    """Make one branch that passes the checks, and fail if a task is left out of it."""
    batch = find_batch(args.name, args.cwd)
    with advice_in_flags(args):
        given = as_options(given_flags(args, co.MergeOptions), co.MergeOptions)
        options: dict[str, Any] = {"progress": shows_progress(args), **given}
        chosen = (args.branch, args.onto, args.verify, args.redo, args.only)
        job = batch.merge(*chosen, wait=False, **options)
    see_through(job, args)


def publish(args: argparse.Namespace) -> None:
    """Make a pull request for each done task, and fail if a task gets less far than was asked."""
    from claude_orchestrator.batch.merges import merges_of

    batch = find_batch(args.name, args.cwd)
    if args.branch is None:
        return publish_work(batch, args)
    for merged in (m.result for m in merges_of(batch._folder.path)):
        if merged.branch == args.branch:
            return publish_work(merged, args)
    raise InvalidInput(
        f"The batch was never merged into {args.branch!r}. Run `{PROGRAM} batch merge` first."
    )


def write_report(args: argparse.Namespace) -> None:
    """Write the batch's report, as one HTML page."""
    path = find_batch(args.name, args.cwd).report(args.path)
    print_json({"path": path}) if args.json else print(printable(str(path)))


def cancel(args: argparse.Namespace) -> None:
    """Stop what runs, and keep what is done."""
    cancel_job(find_batch(args.name, args.cwd), args)


def discard(args: argparse.Namespace) -> None:
    """Delete the tasks' branches, and free the name. Merged branches stay."""
    batch = find_batch(args.name, args.cwd)
    branches = batch.discard(force=args.force)
    print_json({"branches": branches}) if args.json else print(f"Discarded {one_line(batch.name)}")


def _list_tasks(tasks: Sequence[co.Task], options: Any, args: argparse.Namespace) -> set[str]:
    """Print what each task would do, for --dry-run. Return the tasks' names."""
    from claude_orchestrator.batch.start import checked_request, preview

    request = checked_request(tasks, options)
    fates = preview(request)
    rows: list[dict[str, Any]] = [
        {
            "name": name,
            "status": fates[name][0],
            "reason": fates[name][1],
            "prompt": plan.prompt,
            "after": plan.after,
            "only_if": plan.config.only_if,
            "setup": plan.config.setup,
            "verify": plan.config.verify,
        }
        for name, plan in request.given.plans.items()
    ]
    if args.json:
        print_json({"name": request.folder.name, "tasks": rows})
        return set(fates)
    for row in rows:
        print(f"{row.pop('status'):8} {one_line(row.pop('name'), 200)}")
        for key, value in row.items():
            for text in [value] if isinstance(value, str) else value or ():
                print(f"{'':9}  {key}: {one_line(text, 200)}")
    count = sum(fate == "run" for fate, _ in fates.values())
    tell(f"{request.folder.name}: {count} of {len(rows)} would run. Nothing was started.")
    return set(fates)
