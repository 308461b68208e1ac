"""The commands that look after stored jobs: `jobs`, `logs`, `wait`, `cancel` and `prune`."""

from __future__ import annotations

import argparse
import json
from typing import Any

import claude_orchestrator as co
from claude_orchestrator.commands.advice import PROGRAM
from claude_orchestrator.commands.answering import asked
from claude_orchestrator.commands.finding import find_job, find_link, is_batch
from claude_orchestrator.commands.output import error_data, error_text, print_json, tell
from claude_orchestrator.commands.parser import JOB_HELP, Commands, add_command
from claude_orchestrator.commands.results import Ending, as_json, ending_of, report
from claude_orchestrator.errors import WaitTimeout, name_some
from claude_orchestrator.text import dollars, one_line, printable


def register(commands: Commands) -> None:
    parser = add_command(commands, jobs)
    parser.add_argument("--limit", type=int, default=20, help="how many (default: 20)")
    parser = add_command(commands, logs)
    parser.add_argument("job", help=JOB_HELP)
    parser.add_argument("-f", "--follow", action="store_true", help="go on until it ends")
    parser = add_command(commands, wait)
    parser.add_argument("job", nargs="+", help=f"{JOB_HELP}, or a batch's id")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="stop waiting, only")
    add_command(commands, cancel).add_argument("job", help=JOB_HELP)
    parser = add_command(commands, prune)
    parser.add_argument("--max-age-days", type=float, metavar="DAYS", help="default: 30")
    parser.add_argument("--max-bytes", type=int, metavar="BYTES", help="default: 5 GiB")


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
        tell("There are no jobs yet.")


def logs(args: argparse.Namespace) -> int:
    """Print a job's events. With --follow, fail if the job does."""
    link = find_link(args.job)
    ids = [link.job_id]
    if link.state().kind == "conversation":
        ids = [turn.job_id for turn in co.Conversation.attach(link.job_id).turns]
    failures = [_print_events(job_id, args) for job_id in ids]
    return int(args.follow and bool(link.error() or any(failures[-1:])))


def wait(args: argparse.Namespace) -> int:
    """Wait for jobs or batches, print what they give, and fail if any did. It stops none."""
    handles = list({job.job_id: job for job in map(find_job, args.job)}.values())
    told: set[str | None] = set()
    try:
        for job in co.as_completed(handles, args.timeout, pending=True):
            _tell_what_waits(job, told)
    except WaitTimeout:
        going = name_some(job.job_id for job in handles if not job.ended)
        advice = "Wait again, or cancel."
        raise WaitTimeout(f"These go on after {args.timeout:g} s: {going}. {advice}") from None
    endings = list(map(ending_of, handles))
    if len(args.job) == 1:
        report(endings[0], args)
    elif args.json:
        print_json(list(map(_ending_as_json, handles, endings)))
    else:
        for job, (_, error) in zip(handles, endings, strict=True):
            cause = f" ({one_line(error_text(error), 200)})" if error else ""
            print(f"{job.job_id}: {job.status}{cause}")
    return int(any(error for _, error in endings))


def cancel(args: argparse.Namespace) -> None:
    """Stop a job, and wait until its processes are gone."""
    if is_batch(args.job):
        return cancel_job(find_job(args.job), args)
    link = find_link(args.job)
    (find_job(link.job_id) if link.state().kind == "conversation" else link).cancel()
    return _print_status(link.job_id, link.state().status, args)


def cancel_job(job: co.Job, args: argparse.Namespace) -> None:
    job.cancel()
    _print_status(job.job_id, job.status, args)


def prune(args: argparse.Namespace) -> None:
    """Delete ended jobs that are too old, then the oldest until the rest fit. Branches stay."""
    given = {
        n: value for n in ("max_age_days", "max_bytes") if (value := vars(args)[n]) is not None
    }
    deleted = co.prune_jobs(**given)
    print_json(deleted) if args.json else print(f"Jobs deleted: {len(deleted)}")


def _tell_what_waits(job: Any, told: set[str | None]) -> None:
    """Name each call that waits and is not in `told`, and add its id there."""
    for part in job.active_runs.values() if is_batch(job.job_id) else [job]:
        for call in (call for call in getattr(part, "pending", ()) if call.id not in told):
            told.add(call.id)
            tell(f"`{PROGRAM} answer {part.job_id}` is awaited: {asked(call)}")


def _print_events(job_id: str, args: argparse.Namespace) -> bool:
    """Print the job's events and its error, and return whether it has failed."""
    from claude_orchestrator.claude.stream.events import typed_event
    from claude_orchestrator.display.lines import describe

    link = find_link(job_id)
    kind = link.state().kind
    for seq, raw in link.events(follow=args.follow):
        event = typed_event(seq, raw)
        if args.json:
            print_json({"seq": seq, "timestamp": event.timestamp, "event": event.raw})
        elif kind != "local":
            print(printable(json.dumps(event.raw, ensure_ascii=False)))
        elif line := describe(event, whole=True):
            print(line)
    is_judged_further = args.follow and kind in ("shell", "merge")
    if error := ending_of(find_job(job_id))[1] if is_judged_further else link.error():
        tell(error_text(error)) if args.json else print(printable(error_text(error)))
    return bool(error)


def _ending_as_json(job: co.Job, ending: Ending) -> dict[str, Any]:
    facts = {"job_id": job.job_id, "status": job.status}
    return {**facts, "error": error_data(ending[1]), "result": as_json(ending[0])}


def _print_status(job_id: str, status: str, args: argparse.Namespace) -> None:
    print_json({"job_id": job_id, "status": status}) if args.json else print(f"{job_id}: {status}")
