"""The rule that one job at a time writes to a conversation."""

from __future__ import annotations

from contextlib import AbstractContextManager

from claude_orchestrator.jobs import locks


def holding_conversation(session_id: str) -> AbstractContextManager[int]:
    """The CLI lets two processes resume one conversation, and then forgets one's turn."""
    return locks.holding(
        f"conversation:{session_id.lower()}",
        f"Another job is using the conversation {session_id}, and one of the two turns would be "
        "lost. Wait for it, or work on a copy with fork=True.",
    )
