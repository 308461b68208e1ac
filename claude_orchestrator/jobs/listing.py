"""Lists of the jobs in the store."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from claude_orchestrator.checking import check_positive, check_type
from claude_orchestrator.errors import StoreError
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.job import Job

Kind = Literal["local", "session", "cloud", "shell"]


@dataclass(frozen=True)
class JobInfo:
    """One line of a job list. A job that cannot be read has the kind "unknown"."""

    job_id: str
    kind: str
    status: str
    title: str
    cwd: str = field(repr=False)
    created_at: datetime = field(repr=False)
    ended_at: datetime | None = field(repr=False)
    error_code: str | None = field(repr=False)
    cost_usd: float | None = field(repr=False)
    metadata: dict[str, Any] = field(repr=False)


def list_jobs(limit: int | None = None, *, kind: Kind | None = None) -> list[JobInfo]:
    """The stored jobs of every kind, or of one, newest first."""
    check_type("limit", limit, int | None)
    check_positive("limit", limit)
    check_type("kind", kind, Kind | None)
    return list(itertools.islice((i for i in newest_jobs() if kind in (None, i.kind)), limit))


def job_info(job_id: str) -> JobInfo:
    """One job's line, whatever its kind."""
    return _info(Job(store.JobFolder.find(job_id)).state())


def newest_jobs() -> Iterator[JobInfo]:
    for folder in store.newest_first():
        try:
            yield _info(Job(folder).state())
        except StoreError as error:
            if folder.path.exists():
                yield _info(_unreadable(folder, error))


def _unreadable(folder: store.JobFolder, error: StoreError) -> dict[str, Any]:
    return {
        "job_id": folder.job_id,
        "kind": "unknown",
        "status": "failed",
        "title": str(error),
        "cwd": "",
        "created_at": folder.path.stat().st_mtime,
        "error": error.to_dict(),
    }


def _info(state: dict[str, Any]) -> JobInfo:
    ended_at = state.get("ended_at")
    return JobInfo(
        job_id=state["job_id"],
        kind=state["kind"],
        status=state["status"],
        title=state["title"],
        cwd=state["cwd"],
        created_at=datetime.fromtimestamp(state["created_at"], UTC),
        ended_at=datetime.fromtimestamp(ended_at, UTC) if ended_at else None,
        error_code=(state.get("error") or {}).get("code"),
        cost_usd=state.get("cost_usd"),
        metadata=state.get("metadata") or {},
    )
