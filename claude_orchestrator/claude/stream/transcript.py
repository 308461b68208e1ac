"""The CLI's own record of a conversation, which confirms things where we have no hooks."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Iterator
from datetime import datetime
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
        self._paths: list[Path] = []
        # By inode, since the CLI moves the file when its working folder changes.
        self._offsets: dict[int, int] = {}
        for path in () if from_start else self._found():
            with contextlib.suppress(OSError):
                stat = path.stat()
                self._offsets[stat.st_ino] = stat.st_size

    @property
    def exists(self) -> bool:
        """False until the conversation's first prompt, and so long it cannot be resumed."""
        return bool(self._found())

    @property
    def path(self) -> Path | None:
        return next(iter(self._found()), None)

    def news(self) -> Iterator[Entry]:
        """The entries that were added since the last look."""
        for path in self._found():
            with contextlib.suppress(OSError), open(path, "rb") as file:
                inode = os.fstat(file.fileno()).st_ino
                file.seek(self._offsets.setdefault(inode, 0))
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self._offsets[inode] += len(line)
                    yield parse_line(line[:-1])

    def _found(self) -> list[Path]:
        if not (self._paths and all(map(os.path.exists, self._paths))):
            self._paths = list(self._config.glob(self._pattern))
        return self._paths


def written_at(entry: Entry) -> float | None:
    """When the CLI made the entry, in Unix seconds. It reaches the file later."""
    try:
        return datetime.fromisoformat(entry["timestamp"]).timestamp()
    except (KeyError, TypeError, ValueError):
        return None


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


def ends_turn(entry: Entry) -> bool:
    match entry:
        case {"type": "assistant", "message": {"stop_reason": "end_turn" | "stop_sequence"}}:
            return True
    return False


def hook_refusal(entry: Entry) -> SessionError | None:
    """The error, if the entry is of a prompt that one of the user's hooks kept from the model."""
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


def is_denial(entry: Entry) -> bool:
    """Whether the entry is the result of a call that was not allowed to run."""
    match entry:
        case {"permissionDecision": {"decision": "reject"}} | {"toolDenialKind": "permission-rule"}:
            return True
        # A plain "No" in a dialog. The oldest CLI does not tell it from an interrupted command.
        case {"toolDenialByPerson": True}:
            return True
        # A file tool refuses this as it checks its input, and only the words say so.
        case {"message": {"content": [{"is_error": True, "content": str(text)}]}}:
            return text.startswith("<tool_use_error>This path is outside the working directories")
    return False


def is_notification(entry: Entry) -> bool:
    """Whether the CLI has prompted Claude by itself, since work in the background has ended."""
    match entry:
        case {"type": "user", "message": {"content": str(text)}}:
            return text.startswith("<task-notification>")
    return False


class SubagentTranscripts(Transcript):
    """Follows those of all a conversation's subagents, each of which has a file of its own."""

    def __init__(self, config: Path, session_id: str) -> None:
        self._main = Transcript(config, session_id, from_start=True)
        super().__init__(config, session_id)

    def _found(self) -> list[Path]:
        folders = (path.with_suffix("") / "subagents" for path in self._main._found())
        return [path for folder in folders for path in folder.rglob("agent-*.jsonl")]
