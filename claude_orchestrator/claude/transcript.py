"""What the CLI writes into its own record of a conversation, and into no event."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from claude_orchestrator.claude.settings import config_folder
from claude_orchestrator.jobs.job import parse_line


def last_api_error(env: Mapping[str, str], session_id: str | None) -> str | None:
    """The API's own words for the newest request that the CLI retried."""
    said = None
    with contextlib.suppress(OSError, ValueError):
        for path in config_folder(env).glob(f"projects/*/{session_id}.jsonl"):
            with open(path, "rb") as lines:
                for line in lines:
                    match parse_line(line) if b'"api_error"' in line else None:
                        case {"subtype": "api_error", "error": {"formatted": str(text)}}:
                            said = text
    return said
