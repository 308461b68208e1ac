"""What the transcripts say of one request's turn: its whole answer, and the calls it was denied."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from claude_orchestrator.claude.stream.answer import Answer, blocks_of
from claude_orchestrator.claude.stream.transcript import (
    Entry,
    SubagentTranscripts,
    Transcript,
    ends_turn,
    is_denial,
    is_notification,
)


class TurnRecord:
    """Make it before the model gets the prompt. The files lag behind the hooks."""

    def __init__(self, config: Path, session_id: str, prompt_id: object) -> None:
        self.answer = Answer()
        self.has_ended = False
        self._transcripts = Transcript(config, session_id), SubagentTranscripts(config, session_id)
        self._prompt_ids = [prompt_id]
        self._is_ours = False
        self._calls: dict[str, dict[str, Any]] = {}
        self._denials: list[tuple[str, dict[str, Any]]] = []

    @property
    def denials(self) -> list[dict[str, Any]]:
        """The fields of a `ToolCall` for each, in the order in which they were denied."""
        return [call for _, call in sorted(self._denials, key=lambda denial: denial[0])]

    def read(self) -> None:
        main, subagents = self._transcripts
        for entry in filter(_is_message, main.news()):
            # The end of the turn before may come late, and a person's queued turn may follow.
            if "promptId" in entry:
                if self._is_ours and is_notification(entry):
                    self._prompt_ids.append(entry["promptId"])
                self._is_ours = entry["promptId"] in self._prompt_ids
            if self._is_ours:
                self.answer.add(entry)
                self.has_ended = ends_turn(entry)
            self._follow_calls(entry)
        for entry in filter(_is_message, subagents.news()):
            self._follow_calls(entry)

    def _follow_calls(self, entry: Entry) -> None:
        content = entry["message"].get("content")
        for use in blocks_of(content, "tool_use"):
            self._calls[str(use.get("id"))] = _call(use, str(entry.get("cwd") or ""))
        for result in blocks_of(content, "tool_result"):
            call = self._calls.pop(str(result.get("tool_use_id")), None)
            if call and is_denial(entry) and entry.get("promptId") in self._prompt_ids:
                self._denials.append((str(entry.get("timestamp")), call))


def _is_message(entry: Entry) -> bool:
    """Other entries hold copies of messages, and may come before them."""
    return entry.get("type") in ("user", "assistant") and isinstance(entry.get("message"), dict)


def _call(use: dict[str, Any], cwd: str) -> dict[str, Any]:
    given = use.get("input")
    fields = dict(given) if isinstance(given, dict) else {}
    # A run's denials, and the calls that `approve` gets, have the whole path too.
    if use.get("name") in ("Read", "Write", "Edit") and isinstance(fields.get("file_path"), str):
        fields["file_path"] = os.path.join(cwd, os.path.expanduser(fields["file_path"]))
    return {"name": str(use.get("name")), "input": fields, "id": str(use.get("id"))}
