"""Deleting old jobs. Live jobs, jobs marked to be kept, and branches are never touched."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import threading
import time
from pathlib import Path

from claude_orchestrator.checking import check_type
from claude_orchestrator.errors import InvalidInput, OrchestratorError
from claude_orchestrator.jobs import locks, store
from claude_orchestrator.jobs.state import State
from claude_orchestrator.jobs.store import JobFolder

DAY = 86400
MAX_AGE_DAYS = 30
MAX_BYTES = 5 * 1024**3


def prune_jobs(*, max_age_days: float = MAX_AGE_DAYS, max_bytes: int = MAX_BYTES) -> list[str]:
    """Delete old jobs from the store, with their events, results and recorded changes.

    Running jobs, the jobs of a named batch and all git branches stay. The library also does this by
    itself once a day, with the defaults.

    Args:
        max_age_days: Delete the jobs that ended more than this many days ago.
        max_bytes: Then delete the oldest jobs until the rest fit in this size.

    Returns:
        The ids of the deleted jobs.
    """
    for name, limit in (("max_age_days", max_age_days), ("max_bytes", max_bytes)):
        check_type(name, limit, float)
        if not limit >= 0:
            raise InvalidInput(f"{name} must be zero or more, not {limit}. Nothing was deleted.")
    return _prune(store.home(), max_age_days * DAY, max_bytes, spare_seconds=0)


def schedule_pruning(home: Path) -> None:
    """Make a new store's first pruning due in a day. After a job, the store may be deleted."""
    if not (home / "pruned").exists():
        (home / "pruned").touch()


def prune_if_due(home: Path) -> None:
    """Prune once a day, in a thread, so that it neither fails nor delays a job."""

    def prune() -> None:
        with contextlib.suppress(OSError, OrchestratorError):
            _prune(home, MAX_AGE_DAYS * DAY, MAX_BYTES, spare_seconds=DAY)

    with contextlib.suppress(OSError, RuntimeError):
        if _age(home / "pruned") > DAY:
            os.utime(home / "pruned")
            threading.Thread(target=prune, daemon=True).start()


def _prune(home: Path, max_age: float, max_bytes: int, spare_seconds: float) -> list[str]:
    deleted, total = [], 0
    with store.storing(home):
        wanted = _jobs_of_kept_batches(home)
        for path in sorted(home.glob("jobs/job_*"), reverse=True):
            ended_at = _ended_at(JobFolder(path))
            if ended_at is None or path.name in wanted:
                continue
            total += _size(path)
            age = time.time() - ended_at
            if age > max_age or (total > max_bytes and age >= spare_seconds):
                # The rename makes the job vanish at once, however the deletion fares.
                with contextlib.suppress(FileNotFoundError):
                    shutil.rmtree(path.rename(home / "drafts" / path.name), ignore_errors=True)
                    deleted.append(path.name)
        _delete_leftovers(home)
    return deleted


def _jobs_of_kept_batches(home: Path) -> set[str]:
    """Any job id in a record of a named batch counts, even if the record is damaged."""
    records = (path for keep in home.glob("batches/*/keep") for path in keep.parent.glob("tasks/*"))
    named = {found for path in records for found in store.JOB_ID.findall(path.read_text("latin-1"))}
    return named.union(*(JobFolder(home / "jobs" / job_id).follow_ups() for job_id in named))


def _ended_at(folder: JobFolder) -> float | None:
    """When the job ended, or None if it must stay."""
    try:
        state = folder.read_state(State)
    except OrchestratorError:
        return None
    if not state.ended or folder.keep.exists():
        return None
    # A conversation that goes on needs its turns in order to rewind.
    if state.turn_of and locks.is_held(JobFolder(folder.path.with_name(state.turn_of)).lock):
        return None
    return state.ended_at or state.created_at


def _delete_leftovers(home: Path) -> None:
    for draft in home.glob("drafts/*"):
        if _age(draft) > DAY:
            shutil.rmtree(draft, ignore_errors=True)
    for batch in home.glob("batches/*"):
        if not (batch / "keep").exists() and _age(batch / "tasks") > MAX_AGE_DAYS * DAY:
            shutil.rmtree(batch, ignore_errors=True)
    for path in home.glob("locks/*"):
        if _age(path) > MAX_AGE_DAYS * DAY:
            with locks.locking(path) as descriptor:
                if descriptor is not None:
                    path.unlink()


def _age(path: Path) -> float:
    try:
        return time.time() - path.lstat().st_mtime
    except FileNotFoundError:
        return 0


def _size(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            status = path.lstat()
            # Follow-ups share their copies of files.
            size += status.st_size // (1 if stat.S_ISDIR(status.st_mode) else status.st_nlink or 1)
    return size
