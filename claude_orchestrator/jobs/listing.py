"""Lists of the jobs in the store."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from claude_orchestrator.checking import check_limit, check_type
from claude_orchestrator.errors import StoreError
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.kinds import Kind
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import FORMAT, State, StoredError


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
    check_limit(limit)
    check_type("kind", kind, Kind | None)
    return list(itertools.islice((i for i in newest_jobs() if kind in (None, i.kind)), limit))


def job_info(job_id: str) -> JobInfo:
    """One job's line, whatever its kind."""
    return _info(JobLink(store.JobFolder.find(job_id), State).state())


def newest_jobs() -> Iterator[JobInfo]:
    for folder in store.newest_first():
        try:
            yield _info(JobLink(folder, State).state())
        except StoreError as error:
            with contextlib.suppress(FileNotFoundError):  # It was pruned meanwhile.
                yield _info(_unreadable(folder, error))


def _unreadable(folder: store.JobFolder, error: StoreError) -> State:
    return State(
        format=FORMAT,
        job_id=folder.job_id,
        kind="unknown",
        status="failed",
        title=str(error),
        cwd="",
        created_at=folder.path.stat().st_mtime,
        error=StoredError.of(error),
    )


def _info(state: State) -> JobInfo:
    return JobInfo(
        job_id=state.job_id,
        kind=state.kind,
        status=state.status,
        title=state.title,
        cwd=state.cwd,
        created_at=datetime.fromtimestamp(state.created_at, UTC),
        ended_at=datetime.fromtimestamp(state.ended_at, UTC) if state.ended_at else None,
        error_code=state.error.code if state.error else None,
        cost_usd=state.cost_usd,
        metadata=state.metadata or {},
    )
