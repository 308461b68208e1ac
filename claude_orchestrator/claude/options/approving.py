"""What `approve` and `answer` may say about a tool call, and how the CLI is told of that."""

from __future__ import annotations

import json
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from claude_orchestrator import loops
from claude_orchestrator.checking import check_size, fits, is_below
from claude_orchestrator.claude.options.roles import MAX_PROMPT_BYTES
from claude_orchestrator.claude.options.tools import QUESTION_TOOL, is_about_files
from claude_orchestrator.claude.stream.events import ToolCall
from claude_orchestrator.errors import InvalidInput, name_some
from claude_orchestrator.text import brief

Decision: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Allow:
    """An answer that lets a tool call go ahead, from `approve`, `answer` or a hook.

    Attributes:
        input: The arguments to call the tool with, in place of Claude's. With None, Claude's are
            used.
    """

    input: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Deny:
    """An answer that refuses a tool call, from `approve`, `answer` or a hook.

    Attributes:
        reason: What Claude is told, so that it can try something else.
    """

    reason: str = "The caller did not allow this."


_Answers: TypeAlias = Mapping[str, str | Sequence[str]]
Verdict: TypeAlias = bool | Allow | Deny | str | Sequence[str] | _Answers
Approver: TypeAlias = Callable[[ToolCall], Verdict | Awaitable[Verdict]]


def permission_decision(
    approve: Approver, call: ToolCall, folders: Sequence[Path] | None, loop: loops.Loop = None
) -> Decision:
    """Ask `approve`, unless a file tool leaves `folders`. Anything but a clear yes denies."""
    try:
        return outside_denial(call, folders) or decision(call, loops.called(loop, approve, call))
    except BaseException as error:
        return decision(call, denial_for("approve", error))


def outside_denial(call: ToolCall, folders: Sequence[Path] | None) -> Decision | None:
    """`folders` are those that the file tools are held to, whatever anyone answers."""
    try:
        is_outside = folders is not None and _leaves(call, folders)
    except (AttributeError, ValueError):
        is_outside = True  # What it names is no path.
    return decision(call, Deny("That is outside the working folders.")) if is_outside else None


def decision(call: ToolCall, verdict: object) -> Decision:
    """Raises InvalidInput if the verdict does not fit the call."""
    if verdict is False or verdict is None:
        verdict = Deny()
    elif verdict is True:
        verdict = Allow()
    elif call.name == QUESTION_TOOL and not isinstance(verdict, Allow | Deny):
        verdict = Allow({**call.input, "answers": _answers(call, verdict)})
    if isinstance(verdict, Deny):
        return {"behavior": "deny", "message": str(verdict.reason)}
    if not isinstance(verdict, Allow):
        raise InvalidInput(
            f"The answer to a {call.name} call must be True, False, Allow or Deny, not "
            f"{brief(verdict)}. To refuse it and say why, use Deny(reason)."
        )
    try:
        given = plain_input(call.input if verdict.input is None else verdict.input)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"The input of Allow must be a dict of JSON data: {error}.") from None
    return {"behavior": "allow", "updatedInput": given}


def _answers(call: ToolCall, verdict: Any) -> dict[str, str]:
    """The CLI passes over an answer whose key is no question, and says that none was given."""
    asked = [question["question"] for question in call.input.get("questions", ())]
    check_size("The answer", verdict, MAX_PROMPT_BYTES)
    if len(asked) == 1 and not isinstance(verdict, Mapping):
        verdict = {asked[0]: verdict}
    if not (verdict and fits(verdict, _Answers) and verdict.keys() <= set(asked)):
        how = "text" if len(asked) == 1 else "a dict that has text for each question"
        raise InvalidInput(
            f"Claude asks {name_some(asked)}. Answer with {how}, not {brief(verdict)}."
        )
    answers = {q: said if isinstance(said, str) else ", ".join(said) for q, said in verdict.items()}
    for question in (question for question, said in answers.items() if not said.strip()):
        raise InvalidInput(f"The answer to {question!r} is empty. Give one, or use Deny(reason).")
    return answers


def paths_of(call: ToolCall, cwd: Path) -> list[Path]:
    """The paths that a file tool's call names. Raises AttributeError for one that is no text."""
    named = [call.input.get(key) for key in ("file_path", "notebook_path", "path")]
    named += [call.input.get("pattern")] if call.name == "Glob" else []
    return [cwd / os.path.expanduser(path.strip()) for path in named if path]


def _leaves(call: ToolCall, folders: Sequence[Path]) -> bool:
    paths = paths_of(call, folders[0]) if is_about_files(call.name) else []
    return not all(is_below(os.path.realpath(path), folders) for path in paths)


def plain_input(tool_input: Mapping[str, Any]) -> Any:
    """Copy the input as JSON data. If it is none, raise now, while the call can be denied."""
    return json.loads(json.dumps(dict(tool_input)))


def denial_for(name: str, error: BaseException) -> Deny:
    import logging

    logging.getLogger("claude_orchestrator").warning("%s raised", name, exc_info=error)
    return Deny(f"{name} failed, so this is not allowed: {error!r}")
