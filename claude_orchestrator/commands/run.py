"""`claude-orchestrator run`."""

from __future__ import annotations

import argparse
import json
import re
import sys
from typing import Any

import claude_orchestrator as co
from claude_orchestrator.commands.output import (
    Commands,
    add_command,
    print_error,
    print_json,
    print_text,
)
from claude_orchestrator.errors import Cancelled, InvalidInput, OrchestratorError, name_some
from claude_orchestrator.text import decoded, printable

_SWITCH: dict[str, Any] = {"action": "store_true"}
_MANY: dict[str, Any] = {"action": "append"}
_PATTERNS: dict[str, Any] = {**_MANY, "nargs": "?", "const": True, "metavar": "PATTERN"}
_SECONDS: dict[str, Any] = {"type": float, "metavar": "SECONDS"}
# Each flag sets the run option of the same name.
_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "cwd": ("the folder to work in (default: this one)", {}),
    "worktree": ("work on a branch of its own, and leave the checkout alone", _SWITCH),
    "base": ("the ref that the worktree starts from", {}),
    "setup": ("a command that prepares the worktree", {}),
    "commit_message": ("the message of the worktree's commit", {}),
    "track": ("ignored files to cover too, as in .gitignore; repeatable; alone, all", _PATTERNS),
    "model": ("a model's name or alias", {}),
    "fallback_model": ("the model that takes over if that one fails", {}),
    "effort": ("low, medium, high, xhigh or max", {}),
    "role": ("a role, such as reviewer or implementer", {}),
    "skill": ("a skill to run, with the prompt as its arguments", {}),
    "system_prompt": ("text to use in place of the system prompt", {}),
    "append_system_prompt": ("text to add to the system prompt", {}),
    "resume": ("the session id of a conversation to go on with", {}),
    "fork": ("go on with a copy of that conversation", _SWITCH),
    "permission_mode": ("dontAsk (default: no writes), acceptEdits, plan or auto", {}),
    "allowed_tools": ("a tool rule to allow, such as 'Bash(git log:*)'; repeatable", _MANY),
    "disallowed_tools": ("a tool rule to deny; repeatable", _MANY),
    "shell": ("offer Bash, which only --sandbox confines", _SWITCH),
    "sandbox": ("confine Bash, --setup and --verify", _SWITCH),
    "protect": ("what Claude may not change, as in .gitignore; repeatable", _MANY),
    "plugins": ("a plugin's folder or .zip to load; repeatable", _MANY),
    "load_settings": ("load the user's and the repository's settings and hooks", _SWITCH),
    "timeout": ("stop the run after this long (default: 3600)", _SECONDS),
    "idle_timeout": ("stop the run after a silence this long", _SECONDS),
    "max_turns": ("stop after this many model turns", {"type": int}),
    "max_cost_usd": ("stop at this cost", {"type": float}),
    "verify": ("a command that must pass; repeatable", _MANY),
    "attempts": ("how often Claude may try to make it pass (default: 1)", {"type": int}),
    "detach": ("print the job id and return at once", _SWITCH),
}
_LOAD = "load only this part of the settings, such as skills or agents; repeatable"
# Each implies --sandbox.
_OF_SANDBOX = {
    "writable": ("FOLDER", "let the sandbox write there too"),
    "hidden": ("PATH", "hide this from the sandbox and the file tools"),
    "domains": ("HOST", "let the sandbox's Bash reach this host"),
}


def register(commands: Commands) -> None:
    parser = add_command(commands, run)
    parser.add_argument("prompt", help="what Claude is to do; - reads it from stdin")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    for name, (text, kind) in _FLAGS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", help=text, default=None, **kind)
    parser.add_argument("--part", metavar="PART", help=_LOAD, **_MANY)
    for name, (kind_of_value, text) in _OF_SANDBOX.items():
        parser.add_argument(f"--{name}", metavar=kind_of_value, help=f"{text}; repeatable", **_MANY)


def run(args: argparse.Namespace) -> None:
    """Hand Claude a prompt, and print its answer."""
    options = {name: value for name in _FLAGS if (value := getattr(args, name)) is not None}
    for name in options.keys() & {"allowed_tools", "disallowed_tools"}:
        options[name] = [rule for given in options[name] for rule in _rules(given)]
    if True in options.get("track", ()):
        options["track"] = True
    if args.part:
        if args.load_settings:
            raise InvalidInput("--load-settings loads every part. Leave out it or --part.")
        options["load_settings"] = args.part
    if limits := {name: value for name in _OF_SANDBOX if (value := getattr(args, name))}:
        options["sandbox"] = co.Sandbox(**limits)
    prompt = _read_prompt() if args.prompt == "-" else args.prompt
    progress = not (args.quiet or args.json or args.detach)
    try:
        job = co.LocalRun.start(prompt, progress=progress, **options)
    except InvalidInput as error:
        error.args = (_in_terms_of_flags(str(error)),)
        raise
    if args.detach:
        print(json.dumps({"job_id": job.job_id}) if args.json else job.job_id)
        return
    try:
        with job:
            result = job.wait()
    except (OrchestratorError, KeyboardInterrupt) as raised:
        if job.result and not args.json:
            _summarise(job.result)
        if args.json and isinstance(raised, KeyboardInterrupt):
            print_error(Cancelled("The run was interrupted.", result=job.result))
        raise
    if args.json:
        print_json(result.to_dict())
    else:
        print_text(result.text)
        if not args.quiet:
            _summarise(result)


def _in_terms_of_flags(advice: str) -> str:
    """Replace the Python options that a message of the library names with their flags."""
    for name in _FLAGS:
        advice = re.sub(rf"`{name}`|\b{name}=True", f"--{name.replace('_', '-')}", advice)
    return advice.removesuffix(" For no limit, pass None.")


def _rules(given: str) -> list[str]:
    """Split "Read,Edit" as the CLI does. A rule with brackets may hold commas of its own."""
    return [given] if "(" in given else given.replace(",", " ").split()


def _read_prompt() -> str:
    try:
        return decoded(sys.stdin.buffer.read(), errors="strict")
    except UnicodeDecodeError as error:
        raise InvalidInput(f"The prompt is not UTF-8 text ({error}). Save it as UTF-8.") from None


def _summarise(result: co.RunResult[Any]) -> None:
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
        lines.append(f"Next: claude-orchestrator diff|{action} {result.job_id}")
    for line in lines:
        print(printable(line), file=sys.stderr)
