"""`run`, `follow-up` and `publish`: the commands that start one job."""

from __future__ import annotations

import argparse
from typing import Any

import claude_orchestrator as co
from claude_orchestrator.commands.finding import find_job
from claude_orchestrator.commands.flags import add_flags, advice_in_flags, given_flags
from claude_orchestrator.commands.output import print_json, tell
from claude_orchestrator.commands.parser import JOB_HELP, Commands, Parser, add_command
from claude_orchestrator.commands.plain_options import as_options, with_added
from claude_orchestrator.commands.reading import read_stdin
from claude_orchestrator.commands.results import see_through
from claude_orchestrator.errors import InvalidInput


def register(commands: Commands) -> None:
    for handler in (run, follow_up):
        parser = add_command(commands, handler, add_run_flags)
        if handler is follow_up:
            parser.add_argument("job", help=JOB_HELP)
        parser.add_argument("prompt", help="what Claude is to do; - reads it from stdin")
        parser.add_argument("--stdin", action="store_true", help="add piped text to the prompt")
    add_command(commands, publish, add_publish_flags).add_argument("job", help=JOB_HELP)


def add_run_flags(parser: Parser, *extended: type) -> None:
    from claude_orchestrator.claude.options.shared import ClaudeOptions

    add_quiet(parser)
    add_flags(parser, *extended, co.RunOptions, ClaudeOptions)


def add_publish_flags(parser: Parser) -> None:
    add_quiet(parser)
    add_flags(parser, co.PublishOptions)


def add_quiet(parser: Parser) -> None:
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def shows_progress(args: argparse.Namespace) -> bool:
    return not (args.quiet or args.json or getattr(args, "detach", False))


def run(args: argparse.Namespace) -> None:
    """Hand Claude a prompt, and print its answer."""
    with advice_in_flags(args):
        options = {"progress": shows_progress(args), **_options(args, co.RunOptions)}
        job = co.LocalRun.start(_prompt(args), **options)
    hand_over(job, args) if args.detach else see_through(job, args)


def follow_up(args: argparse.Namespace) -> None:
    """Go on with a run's conversation, in its workspace. Flags add to its options."""
    earlier = find_job(args.job)
    chat = None if args.fork else _live_conversation(earlier)
    with advice_in_flags(args):
        flags, prompt = given_flags(args, co.RunOptions), _prompt(args)
        if chat:
            flags.pop("detach", None)  # The turn lasts as long as the conversation does.
            unmet = _unmet(chat.turns[-1], flags) if chat.turns else {}
            job = chat.submit(prompt, **as_options(flags | unmet, co.RunOptions))
        else:
            turn = newest_turn(earlier)
            flags = {"progress": shows_progress(args), **_on_top_of(turn, flags)}
            job = turn.follow_up(prompt, **as_options(flags | _unmet(turn, flags), co.RunOptions))
    hand_over(job, args) if args.detach else see_through(job, args)


def publish(args: argparse.Namespace) -> None:
    """Make a pull request of the work of a run, a conversation or a merge."""
    job = find_job(args.job)
    if not isinstance(job, co.Conversation | co.Batch):
        if not isinstance(job, co.LocalRun | co.MergeJob):
            raise wrong_kind(job, "a run, a conversation, a merge or a batch")
        if not job.ended:
            raise co.Busy(f"{job.job_id} is still running. Wait for it, then publish its work.")
        job = job.result or job.wait()
    publish_work(job, args)


def publish_work(work: Any, args: argparse.Namespace) -> None:
    with advice_in_flags(args):
        options = {"progress": shows_progress(args), **_options(args, co.PublishOptions)}
        job = work.publish(wait=False, **options)
    tasks = work if isinstance(work, co.Batch) else ()
    see_through(job, args, [task.name for task in tasks if not task._record.has_passed])


def hand_over(job: co.Job, args: argparse.Namespace) -> None:
    """Print the id of a job that goes on after the command."""
    print_json({"job_id": job.job_id}) if args.json else print(job.job_id)


def newest_turn(job: co.Job) -> co.LocalRun[Any]:
    if isinstance(job, co.LocalRun):
        return job
    if not isinstance(job, co.Conversation):
        raise wrong_kind(job, "a run or a conversation")
    if not (turns := job.turns):
        raise InvalidInput(f"The conversation {job.job_id} has had no turn yet.")
    return turns[-1]


def wrong_kind(job: co.Job, wanted: str) -> InvalidInput:
    return InvalidInput(f"{job.job_id} is a {type(job).__name__}. Give the id of {wanted}.")


def _options(args: argparse.Namespace, declared: type) -> dict[str, Any]:
    return as_options(given_flags(args, declared), declared)


def _on_top_of(earlier: co.LocalRun[Any], flags: dict[str, Any]) -> dict[str, Any]:
    """Add the flags to the run's own lists and tables, which a follow-up would else replace."""
    from claude_orchestrator.headless.options import as_json
    from claude_orchestrator.headless.sources import options_of_job

    options = options_of_job(earlier._link.folder)
    return with_added({name: as_json(options.get(name)) for name in flags}, flags)


def _unmet(earlier: co.LocalRun[Any], flags: dict[str, Any]) -> dict[str, Any]:
    """What a run that is not done was held to. Without it, a follow-up would pass unchecked."""
    from claude_orchestrator.claude.options.schema import SchemaOfType
    from claude_orchestrator.headless.spec import RunSpec

    if earlier.status == "done":
        return {}
    spec = earlier._link.folder.read("spec", RunSpec)
    unmet = {"verify": spec.check_commands, "output": spec.schema and SchemaOfType(spec.schema)}
    return {name: value for name, value in unmet.items() if value and name not in flags}


def _live_conversation(job: co.Job) -> Any:
    """The running conversation that the job is, or is a turn of. None if there is none."""
    if isinstance(job, co.LocalRun) and (turn_of := job._link.state().turn_of):
        job = co.Job.attach(turn_of)
    return job if isinstance(job, co.Conversation) and not job.ended else None


def _prompt(args: argparse.Namespace) -> str:
    if args.prompt == "-":
        return read_stdin("The prompt")
    if not args.stdin:
        return str(args.prompt)
    # A log often holds a stray byte, which should not keep the rest from Claude.
    piped = read_stdin("The text on stdin", errors="replace")
    if not piped.strip():
        raise InvalidInput("Nothing came on stdin. Check what feeds it, or leave out --stdin.")
    if unread := piped.count("\ufffd"):
        tell(f"The text on stdin is not all UTF-8. Claude gets \ufffd in {unread:,} places.")
    return f"{args.prompt}\n\n{piped}"
