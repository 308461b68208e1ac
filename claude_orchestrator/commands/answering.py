"""`steer` and `answer`: the commands that speak to a job as it works."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from typing import Any

import claude_orchestrator as co
from claude_orchestrator.commands.advice import PROGRAM
from claude_orchestrator.commands.finding import find_job
from claude_orchestrator.commands.output import print_json, tell
from claude_orchestrator.commands.parser import JOB_HELP, Commands, add_command
from claude_orchestrator.commands.reading import read_stdin
from claude_orchestrator.commands.run import newest_turn, wrong_kind
from claude_orchestrator.errors import InvalidInput, name_some
from claude_orchestrator.text import one_line, printable


def register(commands: Commands) -> None:
    parser = add_command(commands, steer)
    parser.add_argument("job", help=JOB_HELP)
    parser.add_argument("message", help="what to tell Claude; - reads it from stdin")
    parser = add_command(commands, answer)
    parser.has_optional_words = True
    parser.add_argument("job", help=JOB_HELP)
    parser.add_argument("text", nargs="*", help="the answer to a question, or one for each")
    parser.add_argument("--call", metavar="ID", help="the call; needed if several wait")
    verdict = parser.add_mutually_exclusive_group()
    verdict.add_argument("--allow", action="store_true", help="let the call go ahead")
    verdict.add_argument("--deny", nargs="?", const="", metavar="REASON", help="refuse the call")


def steer(args: argparse.Namespace) -> None:
    """Give Claude a message within a running turn."""
    turn = newest_turn(find_job(args.job))
    turn.steer(read_stdin("The message") if args.message == "-" else args.message)
    print_json({"job_id": turn.job_id}) if args.json else print(f"Sent to {turn.job_id}")


def answer(args: argparse.Namespace) -> None:
    """Answer a call or a question that waits. With no answer, show what waits."""
    job = find_job(args.job)
    if not hasattr(job, "pending"):
        raise wrong_kind(job, f"a run or a session. `{PROGRAM} watch` shows which one waits")
    calls, words, call_id = job.pending, list(args.text), args.call
    # A first word that is a call's id names that call, and must never be sent as an answer.
    if words and call_id is None and words[0].startswith("toolu_"):
        call_id = words.pop(0)
    has_verdict = args.allow or args.deny is not None
    if not (words or has_verdict):
        return _show(calls, args)
    if words and has_verdict:
        raise InvalidInput("Give one of an answer, --allow and --deny.")
    call = _chosen(calls, call_id)
    refusal = co.Deny(args.deny) if args.deny else False
    job.answer(call.id, _answers(call, words) if words else args.allow or refusal)
    if args.json:
        return print_json({"job_id": job.job_id, "call": call})
    return print(f"{'Answered' if words else 'Allowed' if args.allow else 'Denied'}: {asked(call)}")


def asked(call: co.ToolCall) -> str:
    """What the call asks, as one line."""
    from claude_orchestrator.display.lines import subject_of

    questions = " ".join(str(question.get("question")) for question in _questions(call))
    return one_line(questions or f"{call.name} {subject_of(call)}", 200)


def _show(calls: Sequence[co.ToolCall], args: argparse.Namespace) -> None:
    if args.json:
        return print_json(calls)
    for call in calls:
        print(printable(f"{call.id}  {call.name}"))
        print(printable(json.dumps(call.input, indent=2, ensure_ascii=False)))
    return tell("Add your answer, --allow or --deny." if calls else "Nothing waits for an answer.")


def _chosen(calls: Sequence[co.ToolCall], call_id: str | None) -> co.ToolCall:
    fitting = [call for call in calls if call_id in (None, call.id)]
    if len(fitting) > 1:
        ids = name_some(call.id for call in fitting)
        raise InvalidInput(f"Several calls wait: {ids}. Choose one with --call.")
    if not fitting:
        raise InvalidInput(
            "No such call waits. It has been answered, its turn has ended, or the job was started "
            "without --approve wait.",
            code="CALL_NOT_PENDING",
        )
    return fitting[0]


def _answers(call: co.ToolCall, words: Sequence[str]) -> dict[str, str]:
    questions = [question["question"] for question in _questions(call)]
    if not questions:
        raise InvalidInput(f"What waits is no question: {asked(call)}. Use --allow or --deny.")
    answers = [" ".join(words)] if len(questions) == 1 else words
    if len(answers) != len(questions):
        raise InvalidInput(
            f"Claude asks {name_some(questions)}. Give one answer for each, in quotes and in order."
        )
    return dict(zip(questions, answers, strict=True))


def _questions(call: co.ToolCall) -> list[dict[str, Any]]:
    from claude_orchestrator.claude.options.tools import QUESTION_TOOL

    return call.input.get("questions", []) if call.name == QUESTION_TOOL else []
