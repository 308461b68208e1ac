"""The CLI's own record of a conversation, which confirms things where we have no hooks."""

from __future__ import annotations

import glob
from pathlib import Path
from typing import Any

from claude_orchestrator.errors import SessionError
from claude_orchestrator.text import one_line, parse_line

Entry = dict[str, Any]


class Transcript:
    """Follows one conversation from the moment at which it is made, or from its start."""

    def __init__(self, config: Path, session_id: str, *, from_start: bool = False) -> None:
        self._config = config
        self._pattern = f"projects/*/{glob.escape(session_id)}.jsonl"
        known = () if from_start else config.glob(self._pattern)
        self._offsets = {path: path.stat().st_size for path in known}

    @property
    def exists(self) -> bool:
        """False until the conversation's first prompt, and so long it cannot be resumed."""
        return any(self._config.glob(self._pattern))

    def news(self) -> list[Entry]:
        """The entries that were added since the last look."""
        entries = []
        for path in list(self._offsets) or self._config.glob(self._pattern):
            try:
                with open(path, "rb") as file:
                    start = file.seek(self._offsets.get(path, 0))
                    whole, end, _ = file.read().rpartition(b"\n")
            except OSError:
                continue
            self._offsets[path] = start + len(whole + end)
            entries += [parse_line(line) for line in whole.split(b"\n") if line]
        return entries


def is_prompt(entry: Entry) -> bool:
    match entry:
        case {"type": "user", "message": {"content": str() | [{"type": "text" | "image"}, *_]}}:
            return not entry.get("isMeta")
        case {"type": "queue-operation", "operation": "enqueue"}:
            return True
    return False


def is_reply(entry: Entry) -> bool:
    """Whether Claude has said or done something, and not only thought."""
    match entry:
        case {"type": "assistant", "message": {"content": [*_, {"type": "text" | "tool_use"}]}}:
            return True
    return False


def hook_refusal(entries: list[Entry]) -> SessionError | None:
    """The error for a prompt that one of the user's hooks kept from the model."""
    for entry in entries:
        match entry:
            case {"promptSubmitEnding": {"ending": {"kind": "blocked_by_hook"} as ending}}:
                reason = one_line(str(ending.get("reason", "")), 500)
                return SessionError(
                    f"A hook blocked the prompt: {reason!r}. Change the prompt or the hook.",
                    code="PROMPT_BLOCKED",
                )
    return None


def is_compaction(entry: Entry) -> bool:
    return entry.get("subtype") == "compact_boundary"


def had_too_little(output: str) -> bool:
    """Whether /compact said that there was nothing for it to do."""
    return "Not enough messages to compact" in output or "No messages to compact" in output


def command_output(entry: Entry) -> str | None:
    """What a slash command printed, if that is what the entry holds."""
    match entry:
        case {"content": str(text)} | {"message": {"content": str(text)}}:
            if text.startswith(("<local-command-stdout>", "<local-command-stderr>")):
                return text.partition(">")[2].rpartition("<")[0]
    return None


def last_api_error(config: Path, session_id: str) -> str | None:
    """The API's own words for the newest request that the CLI retried, which no event holds."""
    said = None
    for entry in Transcript(config, session_id, from_start=True).news():
        match entry:
            case {"subtype": "api_error", "error": {"formatted": str(text)}}:
                said = text
    return said
