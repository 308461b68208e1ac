"""A batch's folder in the store: one record for the batch, and one for each task."""

from __future__ import annotations

import contextlib
import hashlib
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from claude_orchestrator.errors import Cancelled, JobNotFound, OrchestratorError, StoreError
from claude_orchestrator.headless.run import LocalRun
from claude_orchestrator.jobs import locks, store
from claude_orchestrator.jobs.state import FORMAT, State, StoredError
from claude_orchestrator.records import Record
from claude_orchestrator.workspace.git import find_root

Status = Literal["pending", "running", "done", "failed", "skipped", "cancelled"]


@dataclass
class Leg:
    """One job of a task. A task has several if it was paused, lost or tried again.

    Attributes:
        share: The part of the total budget that the job was given.
        lost: Whether it died with its worker.
    """

    job_id: str
    lane: int
    share: float | None
    started_at: float
    ended_at: float | None = None
    cost_usd: float | None = None
    worker: str | None = None
    lost: bool = False

    @property
    def charged(self) -> float:
        """What the budget counts. An unknown cost may have been the whole share."""
        return (self.share or 0) if self.cost_usd is None else self.cost_usd

    def job(self, output: Any = None) -> LocalRun[Any] | None:
        """None if it never started, is still on a worker, or has been pruned."""
        try:
            return LocalRun(store.JobFolder.find(self.job_id), output=output)
        except JobNotFound:
            return None


@dataclass
class Entry:
    """What is known of one task.

    Attributes:
        final: Whether it ended by its own doing, so that a later call need not run it.
        paused: Whether a limit cut it short, so that its next leg goes on from its last.
        first_leg: Where its present try begins in `legs`.
        superseded_usd: What was spent under an earlier prompt or other options.
        branches: Every branch that its tries have made, with its repository.
    """

    name: str
    prompt: str
    work: str
    limits: str
    metadata: dict[str, Any]
    status: Status = "pending"
    error: StoredError | None = None
    final: bool = False
    paused: bool = False
    reused: bool = False
    branch: str | None = None
    first_leg: int = 0
    superseded_usd: float = 0
    legs: list[Leg] = field(default_factory=list)
    branches: dict[str, str] = field(default_factory=dict)

    @property
    def charged(self) -> float:
        return self.superseded_usd + sum(leg.charged for leg in self.legs)

    @property
    def is_damaged(self) -> bool:
        """Whether this stands in for a record that cannot be read."""
        return not self.work

    @property
    def present_legs(self) -> list[Leg]:
        return self.legs[self.first_leg :]

    def end(self, status: Status, error: OrchestratorError | None, *, final: bool = False) -> None:
        self.status, self.error, self.final = status, StoredError.of(error), final

    def close_leg(self) -> OrchestratorError | None:
        """Enter what the newest leg's job did, and return its error."""
        leg = self.legs[-1]
        job = leg.job()
        if job is None:
            leg.ended_at, leg.cost_usd = time.time(), None if leg.lost else 0.0
            return Cancelled("The batch stopped before this task's run had begun.")
        try:
            job.cancel()
            return self._take_result(leg, job)
        except StoreError as error:
            leg.ended_at = time.time()
            return error

    def _take_result(self, leg: Leg, job: LocalRun[Any]) -> OrchestratorError | None:
        result = job.result
        leg.ended_at = store.JobFolder.find(leg.job_id).read_state(State).ended_at or time.time()
        leg.cost_usd = result.cost_usd if result else None
        self.branch = result.branch if result else self.branch
        if result and result.branch and result.changes:
            self.branches[result.branch] = str(result.changes.root)
        return job.error


class Base(Record):
    """The commit that tasks start from in the repository `root`. `base` is the option, or ""."""

    root: str
    base: str
    commit: str


class BatchRecord(Record):
    """`order` has the names of the latest call's tasks, and `stopped` why it ended early."""

    format: int
    name: str
    root: str
    bases: list[Base]
    order: list[str] | None = None
    ended_at: float | None = None
    stopped: StoredError | None = None
    discarded: bool = False


class Ledger:
    """A name belongs to the repository that holds the batch's `cwd`, or outside git to `cwd`."""

    def __init__(self, name: str, cwd: Path) -> None:
        self.name = name
        self.root = find_root(cwd) or cwd
        self.key = _file_name(f"{self.root}\0{name}")
        self.folder = store.home() / "batches" / self.key
        self.keep = self.folder / "keep"
        self.cancel_request = self.folder / "cancel"

    def holding(self, wait: float = 0.5) -> AbstractContextManager[int]:
        # The short wait rides out a reader, which holds the lock for a moment.
        busy = f"The batch {self.name!r} is running already. Wait for it, or use another name."
        return locks.holding(f"batch:{self.key}", busy, wait=wait)

    def is_running(self) -> bool:
        return locks.is_held(locks.lock_path(f"batch:{self.key}"))

    def exists(self) -> bool:
        return (self.folder / "batch.json").exists()

    def read(self) -> BatchRecord:
        path = self.folder / "batch.json"
        return store.typed(path, BatchRecord, store.read_versioned(path))

    def update(self, **facts: Any) -> None:
        with store.storing(self.folder):
            (store.area("batches") / self.key / "tasks").mkdir(parents=True, exist_ok=True)
        first = BatchRecord(format=FORMAT, name=self.name, root=str(self.root), bases=[])
        known = self.read() if self.exists() else first
        store.write_json(self.folder / "batch.json", known.replace(**facts, format=FORMAT))

    def has_entry(self, name: str) -> bool:
        return self._path(name).exists()

    def entry(self, name: str) -> Entry:
        """A task whose record is damaged has failed, in a way that a later call tries again."""
        path = self._path(name)
        try:
            return store.read_record(path, Entry)
        except StoreError as error:
            message = (
                f"The record of the task {name!r:.200}, {path}, is damaged. Other tasks are not "
                "affected. Call the batch again to run this one anew."
            )
            entry = Entry(name, prompt="", work="", limits="", metadata={})
            entry.end("failed", StoreError(message, code=error.code))
            return entry

    def all_entries(self) -> Iterator[Entry]:
        """Those that can be read, also of tasks that an earlier call had and the latest did not."""
        for path in list(self.folder.glob("tasks/*.json")):
            with contextlib.suppress(StoreError):
                yield store.read_record(path, Entry)

    def set_aside(self, name: str | None = None) -> None:
        """Keep a task's damaged record, or the batch's, since it names jobs and branches."""
        path = self.folder / "batch.json" if name is None else self._path(name)
        path.rename(path.with_suffix(f".damaged-{time.time_ns()}"))

    def save(self, entry: Entry) -> None:
        store.write_json(self._path(entry.name), entry)

    def _path(self, name: str) -> Path:
        return self.folder / "tasks" / f"{_file_name(name)}.json"


def _file_name(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]
