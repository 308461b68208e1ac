"""Reading a Messages API request: which prompts it holds, and how far each has been answered."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

SUMMARY = "The scripted model's summary of the conversation."
# Text that the CLI puts into user messages of its own accord.
_CLI_TEXT = (
    "<system-reminder>",
    "[Request interrupted by user",
    "[structured-output-enforce]",
    "Continue from where you left off.",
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


def prompts_in(request: dict[str, Any]) -> list[Prompt]:
    """The request's prompts, newest first."""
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
    """The answer to a call that the interactive CLI makes of its own accord; else None."""
    if any(text.startswith(_NAMING) for text in _texts(request.get("system", []))):
        return '{"title": "Scripted session"}'
    newest = next((prompt.text for prompt in prompts_in(request)), "")
    if newest.startswith(_COMPACTION):
        return f"<summary>{SUMMARY}</summary>"
    return "Go on" if newest.startswith(_SUGGESTION) else None


def _texts(content: str | list[dict[str, Any]]) -> list[str]:
    if isinstance(content, str):
        return [content]
    return [block["text"] for block in content if block["type"] == "text"]
