"""The file in which an interactive CLI says what it is doing."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Literal, NamedTuple

Activity = Literal["idle", "working", "waiting"]
# "shell" means that only a background command runs.
_ACTIVITIES: dict[str, Activity] = {"idle": "idle", "shell": "idle", "waiting": "waiting"}


class Status(NamedTuple):
    """`since` is when the activity began, and `started_at` when the CLI did, in Unix seconds."""

    activity: Activity
    since: float
    started_at: float
    session_id: str
    cwd: str
    waiting_for: str


def read_status(config: Path, pid: int, *, born: float = 0) -> Status | None:
    """None until the CLI has passed its start-up dialogs, and while it rewrites the file.

    A file that is older than the process, which was `born` then, was left by a killed CLI.
    """
    try:
        status = parse_status((config / "sessions" / f"{pid}.json").read_bytes())
    except OSError:
        return None
    return status if status and status.started_at >= born else None


def parse_status(content: bytes) -> Status | None:
    try:
        data = json.loads(content)
        return Status(
            _ACTIVITIES.get(data["status"], "working"),
            data["statusUpdatedAt"] / 1000,
            data["startedAt"] / 1000,
            str(data["sessionId"]),
            str(data["cwd"]),
            str(data.get("waitingFor") or "dialog open"),
        )
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return None
