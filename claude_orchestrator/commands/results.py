"""How a job that has ended is printed, and whether the command counts it as a success."""

from __future__ import annotations

import argparse
import contextlib
import json
import signal
from collections.abc import Iterator, Sequence
from typing import Any

import claude_orchestrator as co
from claude_orchestrator.commands.advice import PROGRAM, in_shell_terms
from claude_orchestrator.commands.output import (
    error_data,
    error_message,
    error_text,
    print_error,
    print_json,
    print_table,
    print_text,
    result_data,
    tell,
)
from claude_orchestrator.errors import Cancelled, OrchestratorError, name_some
from claude_orchestrator.text import one_line

Ending = tuple[Any, OrchestratorError | None]
_PENDING_SHOWN = 10
_REASON_WIDTH = 400
_REDO = "To have Claude redo what conflicts or breaks a check, merge with --redo."
_STEP_FOR = {
    "conflict": _REDO,
    "broken": _REDO,
    "unfinished": "For what is not done, run the batch file again, with --retry-failed if it "
    "failed, and repeat this command.",
}


def see_through(job: co.Job, args: argparse.Namespace, left_out: Sequence[str] = ()) -> None:
    """Wait for a job that this command has started, and report it. Ctrl-C stops the job.

    `left_out` names the tasks that the job could not take, which makes the command fail.
    """
    try:
        with _signals_as_ctrl_c(), job:
            result, error = ending_of(job)
    except KeyboardInterrupt:
        result = ending_of(job)[0]
        if args.json:
            print_error(Cancelled("The command was interrupted.", result=as_json(result)))
        elif result is not None:
            print_result(result, failed=True)
        raise
    if left_out and not error:
        error = _left_out(f"{name_some(left_out)}: not done, and so not published.", {"unfinished"})
    report((result, error), args)


class Signalled(KeyboardInterrupt):
    """SIGTERM or SIGHUP, raised as Ctrl-C is. Its argument is the signal's number."""


@contextlib.contextmanager
def _signals_as_ctrl_c() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP as Ctrl-C, so that the result and the spans are still sent."""

    def interrupt(number: int, _: object) -> None:
        raise Signalled(number)

    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def report(ending: Ending, args: argparse.Namespace) -> None:
    """Print the result, and raise the error if there is one."""
    result, error = ending
    if not args.json and result is not None:
        print_result(result, failed=bool(error), quiet=getattr(args, "quiet", False))
    if error:
        error.args = (error_message(error),)
        error.result = as_json(result) if args.json else None
        raise error
    if args.json:
        print_json(as_json(result))


def ending_of(job: Any) -> Ending:
    """Wait for the job. A partial success, which the library returns, is an error here."""
    kind = type(job).__name__
    try:
        result = job.wait(check=True) if kind == "ShellJob" else job.wait()
    except OrchestratorError as error:
        return job if kind == "Batch" else error.result, error
    if kind == "MergeJob" and result.reasons:
        what = f"{result.branch} lacks {name_some(result.reasons)}."
        return result, _left_out(what, set(result.fates.values()))
    return result, job.error


def _left_out(what: str, fates: set[str]) -> OrchestratorError:
    steps = dict.fromkeys(step for fate, step in _STEP_FOR.items() if fate in fates)
    told = " ".join([what, f"`{PROGRAM} batch show` says why.", *steps])
    return OrchestratorError(told, code="TASKS_LEFT_OUT")


def as_json(result: Any) -> object:
    if not isinstance(result, co.Job):
        return result_data(result)
    if isinstance(result, co.Batch):
        return {**batch_facts(result), "tasks": result.to_dicts()}
    return {"job_id": result.job_id, "status": result.status}


def batch_facts(batch: co.Batch) -> dict[str, Any]:
    return {
        "name": batch.name,
        "job_id": batch.job_id,
        "status": batch.status,
        "cost_usd": batch.cost_usd,
        "discarded": batch._folder.read().discarded,
        "stopped_by": error_data(batch.stopped_by),
    }


def print_result(result: Any, *, failed: bool = False, quiet: bool = False) -> None:
    # By name, since to compare with each class would import every feature.
    match type(result).__name__:
        case "RunResult":
            if not failed:
                is_text = result.output is None
                print_text(result.text if is_text else json.dumps(result.to_dict()["output"]))
            if failed or not quiet:
                _summarise_run(result)
        case "Batch":
            _print_batch(result)
        case "MergeResult":
            print(one_line(str(result), 300))
            fates, left_out = result.fates, result.reasons.items()
            print_table([(one_line(n, 60), fates[n], _reason_text(why)) for n, why in left_out])
        case "PullRequest":
            _print_pulls([result])
        case "list":
            _print_pulls(result)
        case "ShellResult":
            print_text(result.stdout.removesuffix("\n"))
        case "Reply":
            print_text(result.text)
        case _:
            print(f"{result.job_id}: {result.status}")


def _summarise_run(result: co.RunResult[Any]) -> None:
    from claude_orchestrator.headless.result import denied_tools

    files = result.changes.files if result.changes else []
    lines = [f"  {file.status:9}{file.path}" for file in files]
    if result.changes and result.changes.uncovered:
        lines.append(f"Not covered: {name_some(result.changes.uncovered)}")
    if dropped := result.changes and result.changes.dropped_commits:
        lines.append(f"Commits that it dropped: {name_some(commit.sha for commit in dropped)}")
    if result.restored:
        lines.append(f"Protected, and put back: {name_some(result.restored)}")
    if denied := denied_tools(result):
        lines.append(f"Denied: {denied}. See --permission-mode and --allowed-tools.")
    if result.branch:
        lines.append(f"The work is on {result.branch}.")
    if files:
        action = "revert" if result.cwd.exists() else "apply"  # A worktree is gone by now.
        lines.append(f"Next: {PROGRAM} diff|{action} {result.job_id}")
    for line in lines:
        tell(line)


def _print_batch(batch: co.Batch) -> None:
    from claude_orchestrator.batch.progress import counts_text

    outcomes = list(batch)
    # The line below counts the rest, which after a trial may be thousands.
    pending = [outcome.name for outcome in outcomes if outcome.status == "pending"]
    unlisted = set(pending[_PENDING_SHOWN:])
    print_table([_task_row(outcome) for outcome in outcomes if outcome.name not in unlisted])
    counts = counts_text(outcome.status for outcome in outcomes)
    cost = batch._cost_text(outcome._record for outcome in outcomes)
    discarded = ", discarded" if batch._folder.read().discarded else ""
    print(f"{one_line(batch.name)}: {counts}, cost {cost}{discarded}")
    if (forecast := batch.forecast) and forecast.remaining:
        print(f"Forecast: {forecast}")


def _task_row(outcome: co.Outcome) -> list[str]:
    from claude_orchestrator.batch.outcome import cost_cell, readable
    from claude_orchestrator.headless.result import denied_tools

    (result, error), pull = readable(outcome), outcome.pull_request
    why = outcome.merge != "unfinished" and outcome.merge_reason
    notes = [
        error and one_line(error_text(error), 120),
        result and result.permission_denials and one_line(f"denied {denied_tools(result)}", 120),
        outcome.merge and f"merge: {outcome.merge}" + (f". {_reason_text(why)}" if why else ""),
        pull and one_line(str(pull), 120),
    ]
    told = "; ".join(note for note in notes if note)
    return [
        one_line(outcome.name, 60),
        outcome.status,
        cost_cell(outcome),
        outcome.job_ids[-1] if outcome.job_ids else "",
        told or one_line(result.text if result else ""),
    ]


def _reason_text(reason: str) -> str:
    return one_line(in_shell_terms(reason), _REASON_WIDTH)


def _print_pulls(pulls: Sequence[co.PullRequest]) -> None:
    print_table([[one_line(t or "", 200) for t in (p.name, str(p), p.url)] for p in pulls])
    for pull in pulls:
        errors = [error_text(pull.error)] if pull.error and len(pulls) > 1 else []
        for text in (*pull.warnings, *errors):
            tell(f"{one_line(pull.name)}: {text}" if pull.name else text)
