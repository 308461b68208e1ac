"""Finding the prompts in a Messages API request, and the step of a script that answers it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from claude_orchestrator.claude.stream.answer import GO_ON
from claude_orchestrator.testing.script import Fault, Script, Step
from claude_orchestrator.text import one_line

# Text that the CLI puts into user messages of its own accord.
_CLI_TEXT = (
    "<system-reminder>",
    "[Request interrupted by user",
    "[structured-output-enforce]",
    "Continue from where you left off.",
    GO_ON,
    "[Image",
    "<local-command-",
    "<command-name>",
    "This session is being continued from a previous conversation",
)
# The answer that the CLI writes into a resumed conversation whose last turn had none.
_CLI_ANSWER = "No response requested."

_COMPACTION = "CRITICAL: Respond with TEXT ONLY."
_SUGGESTION = "[SUGGESTION MODE"
_NAMING = "You are naming a coding session"


@dataclass(frozen=True)
class Prompt:
    """A prompt, and the number of model answers since."""

    text: str
    answers: int


@dataclass
class _Turn:
    """One prompt in one conversation. `first` is the step of its script that it began with."""

    script: Script | None
    first: int
    failed: bool = False


class Conversations:
    """Tracks how far each conversation is in its script. It is not thread-safe.

    Attributes:
        scripts: By the text that a prompt must contain.
        prompts: Each prompt, once.
        unscripted: The prompts that no script matched.
    """

    def __init__(self) -> None:
        self.scripts: dict[str, Script] = {}
        self.prompts: list[str] = []
        self.unscripted: list[str] = []
        self._turns: dict[tuple[str, ...], _Turn] = {}

    def next_step(self, session_id: str, prompts: list[Prompt]) -> tuple[Step, Fault | None]:
        """Return the step that is due, and the error to serve in its place if there is one."""
        newest = prompts[0]
        key = (session_id, *(prompt.text.strip() for prompt in reversed(prompts)))
        turn = self._turns.get(key)
        # The same request again is the CLI's retry if we failed it, and otherwise a new prompt.
        if turn is None or not (newest.answers or turn.failed):
            turn = self._turns[key] = self._begin(prompts, self._turns.get(key[:-1]))
            self.prompts.append(newest.text)
        if turn.script is None:
            turn.failed = True
            self.unscripted.append(newest.text)
            reason = f"No script matches the prompt {one_line(newest.text, 200)!r}"
            return Step(), Fault("bad_request", reason)
        step = turn.script.steps[min(turn.first + newest.answers, len(turn.script.steps) - 1)]
        fault = step.take_fault()
        turn.failed = fault is not None
        return step, fault

    def _begin(self, prompts: list[Prompt], previous: _Turn | None) -> _Turn:
        matches = [text for text in self.scripts if text in prompts[0].text]
        script = self.scripts[max(matches, key=len)] if matches else None
        if previous and previous.script and script in (None, previous.script):
            reached = previous.first + prompts[1].answers - prompts[0].answers
            if any(step != Step() for step in previous.script.steps[reached:]):
                return _Turn(previous.script, reached)
        return _Turn(script, 0)


def prompts_in(request: dict[str, Any]) -> list[Prompt]:
    """Return the request's prompts, newest first."""
    prompts, answers = [], 0
    for message in reversed(request.get("messages", [])):
        texts = _texts(message["content"])
        if message["role"] == "assistant":
            answers += texts != [_CLI_ANSWER]
        elif message["role"] == "user":
            for text in reversed(texts):
                if not text.lstrip().startswith(_CLI_TEXT):
                    prompts.append(Prompt(text, answers))
    return prompts


def side_answer(request: dict[str, Any]) -> str | None:
    """Return the answer if the interactive CLI made this request by itself, such as for a title."""
    if any(text.startswith(_NAMING) for text in _texts(request.get("system", []))):
        return '{"title": "Scripted session"}'
    newest = next((prompt.text for prompt in prompts_in(request)), "")
    if newest.startswith(_COMPACTION):
        return "<summary>The scripted model's summary of the conversation.</summary>"
    return "Go on" if newest.startswith(_SUGGESTION) else None


def _texts(content: str | list[dict[str, Any]]) -> list[str]:
    if isinstance(content, str):
        return [content]
    return [block["text"] for block in content if block["type"] == "text"]
