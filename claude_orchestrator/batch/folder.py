"""A batch's folder in the store: one record for the batch, and one for each task."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from claude_orchestrator.batch.graph import Graph
from claude_orchestrator.errors import (
    Cancelled,
    JobNotFound,
    OrchestratorError,
    StoreError,
    UsageLimit,
)
from claude_orchestrator.headless.result import RunResult
from claude_orchestrator.headless.run import LocalRun
from claude_orchestrator.headless.spec import StoredOptions
from claude_orchestrator.jobs import locks, store
from claude_orchestrator.jobs.bash import NOT_NEEDED
from claude_orchestrator.jobs.state import FORMAT, State, StoredError
from claude_orchestrator.publishing.record import key_for
from claude_orchestrator.records import Record
from claude_orchestrator.text import dollars
from claude_orchestrator.workspace.git import workspace_root
from claude_orchestrator.workspace.gitdir import OUR_REFS

Status = Literal["pending", "running", "done", "failed", "skipped", "cancelled"]
SkipCause = Literal["only_if", "after", "stopped"]
DEPENDENCY_FAILED = "DEPENDENCY_FAILED"
_SKIP_CAUSES: dict[str, SkipCause] = {NOT_NEEDED: "only_if", DEPENDENCY_FAILED: "after"}
# What format 1 calls these fields of a task.
_STORED_AS = {"runs": "legs", "first_run": "first_leg"}
_REDO = "redo-"
# The run options that decide how a check runs.
CHECK_OPTIONS = (
    "cwd",
    "repo",
    "env",
    "setup",
    "protect",
    "sandbox",
    "track",
    "add_dirs",
    "policy",
    "timeout",
)
# The next call takes such a task up by itself, so a lone run's advice would be a detour.
_RUNS_OWN_WAY_ON = re.compile(r"use follow_up\(\) or resume='[^']*'|go on with follow_up\(\)")
_KEY = re.compile(r"[0-9a-f]{24}")


@dataclass
class TaskRun:
    """One job of a task. A task has several if it was paused, lost or tried again.

    Attributes:
        share: The part of the total budget that the job was given.
        lost: Whether it died with its worker.
        kind: Whether the batch started it, or it is a follow-up, or one that gave no result.
    """

    job_id: str
    lane: int
    share: float | None
    started_at: float
    ended_at: float | None = None
    cost_usd: float | None = None
    worker: str | None = None
    lost: bool = False
    kind: Literal["own", "follow-up", "cost only"] = "own"

    @property
    def seconds(self) -> float:
        return max((self.ended_at or self.started_at) - self.started_at, 0)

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
class TaskRecord:
    """What is known of one task.

    Attributes:
        final: Whether it ended by its own doing, so that a later call need not run it.
        paused: Whether a limit cut it short, so that its next run goes on from its last.
        first_run: Where its present try begins in `runs`.
        superseded_usd: What was spent on earlier versions of the task that have no record.
        branches: Every branch that its tries have made, with its repository.
        digests: The version of the way in which `work` and `limits` were made.
        built_on: A digest of the work that it starts from; None until that exists.
        message: That of its commit.
        earlier: Its records under other prompts or options, or on other work, newest first.
        redo_of: If it is no task of its own, the task that it does again for a merge.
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
    first_run: int = 0
    superseded_usd: float = 0
    runs: list[TaskRun] = field(default_factory=list)
    branches: dict[str, str] = field(default_factory=dict)
    digests: int = 1
    after: list[str] = field(default_factory=list)
    only_if: str | None = None
    built_on: str | None = ""
    message: str | None = None
    earlier: list[TaskRecord] = field(default_factory=list)
    redo_of: str | None = None

    @property
    def charged(self) -> float:
        return self.superseded_usd + sum(part.charged for part in self.runs + self.earlier)

    @property
    def skipped_because(self) -> SkipCause | None:
        if self.status != "skipped":
            return None
        return _SKIP_CAUSES.get(self.error.code if self.error else "", "stopped")

    @property
    def has_passed(self) -> bool:
        """Whether the tasks that come after it may go ahead."""
        return self.status == "done" or self.skipped_because == "only_if"

    @property
    def is_damaged(self) -> bool:
        """Whether this stands in for a record that cannot be read."""
        return not self.work

    @property
    def job_ids(self) -> list[str]:
        return [run.job_id for run in self.runs]

    @property
    def newest_job(self) -> str | None:
        return self.current_runs[-1].job_id if self.current_runs else None

    @property
    def current_runs(self) -> list[TaskRun]:
        return [run for run in self.runs[self.first_run :] if run.kind != "cost only"]

    def end(self, status: Status, error: OrchestratorError | None, *, final: bool = False) -> None:
        self.status, self.error, self.final = status, StoredError.of(error), final

    def close_run(self) -> OrchestratorError | None:
        """Enter what the newest run's job did, and return its error."""
        run = self.runs[-1]
        job = run.job()
        if job is None:
            run.ended_at, run.cost_usd = time.time(), None if run.lost else 0.0
            return Cancelled("The batch stopped before this task's run had begun.")
        try:
            job.cancel()
            return self._take_result(run, job)
        except StoreError as error:
            run.ended_at = time.time()
            return error

    def note_branch(self, result: RunResult[Any]) -> None:
        self.branch = result.branch
        if result.branch and result.changes:
            self.branches[result.branch] = str(result.changes.root)

    def _take_result(self, run: TaskRun, job: LocalRun[Any]) -> OrchestratorError | None:
        result = job.result
        run.ended_at = store.JobFolder.find(run.job_id).read_state(State).ended_at or time.time()
        run.cost_usd = result.cost_usd if result else None
        if result:
            self.note_branch(result)
        return self.error_of(job)

    def error_of(self, job: LocalRun[Any]) -> OrchestratorError | None:
        """That of one of its jobs, with advice that fits a task or a redo."""
        error, is_redo = job.error, self.redo_of is not None
        if error and (is_redo or isinstance(error, Cancelled | UsageLimit)):
            way_on = "try the redo again" if is_redo else "run the batch again"
            error.args = (_RUNS_OWN_WAY_ON.sub(way_on, str(error)),)
        return error


class Base(Record):
    """The commit that tasks start from in the repository `root`. `base` is the option, or ""."""

    root: str
    base: str
    commit: str


class BatchRecord(Record):
    """The batch, as its latest call gave it.

    Attributes:
        order: The names of the tasks.
        selected: Those that the call was to run, if not all.
        stopped: Why it ended early.
        options: Those of the options for all tasks that a merge's checks need.
    """

    format: int
    name: str
    root: str
    bases: list[Base]
    order: list[str] | None = None
    ended_at: float | None = None
    stopped: StoredError | None = None
    discarded: bool = False
    selected: list[str] | None = None
    concurrency: int = 4
    budget: float | None = None
    options: StoredOptions | None = None


class BatchFolder:
    """One batch's files. Its name belongs to `root`, a repository or else a plain folder."""

    def __init__(self, name: str, root: Path) -> None:
        self.name = name
        self.root = root
        self.key = key_for(str(root), name)
        self.path = store.home() / "batches" / self.key
        self.keep = self.path / "keep"
        self.cancel_request = self.path / "cancel"
        self.latest_merge = self.path / "latest-merge"
        self.log = self.path / "detached.log"

    @classmethod
    def named(cls, name: str, cwd: Path) -> Self:
        return cls(name, workspace_root(cwd))

    @classmethod
    def find(cls, key: str) -> Self | None:
        """The batch with this key, if a call of it has started."""
        path = store.home() / "batches" / key / "batch.json"
        if not (_KEY.fullmatch(key) and path.exists()):
            return None
        batch = store.typed(path, BatchRecord, store.read_versioned(path))
        found = cls(batch.name, Path(batch.root))
        if found.key != key:
            raise store.damaged(path, "its name or root is another batch's")
        return None if batch.order is None else found

    @classmethod
    def newest_first(cls) -> list[Self]:
        """Every batch that can be read, by when its latest call ended or else began."""
        times = {}
        for path in store.home().glob("batches/*/batch.json"):
            with contextlib.suppress(StoreError, FileNotFoundError):
                if folder := cls.find(path.parent.name):
                    times[folder] = folder.read().ended_at or path.stat().st_mtime
        return sorted(times, key=times.__getitem__, reverse=True)

    def holding(self) -> AbstractContextManager[int]:
        # The short wait rides out a reader, which holds the lock for a moment.
        busy = f"The batch {self.name!r} is running already. Wait for it, or use another name."
        return locks.holding(f"batch:{self.key}", busy, wait=0.5)

    def holding_merge(self) -> AbstractContextManager[int]:
        # The wait is for a merge whose caller has just died.
        busy = f"The batch {self.name!r} is being merged. Wait for that, or cancel it."
        return locks.holding(f"merge:{self.key}", busy, wait=2)

    def ref(self, name: str) -> str:
        """A ref of the batch's own, which keeps a commit from gc."""
        return f"{OUR_REFS}{self.key}/{name}"

    @contextlib.contextmanager
    def at_rest(self, work: Literal["batch", "merge"] = "batch") -> Iterator[bool]:
        """Whether no call runs. If so, none starts during the block, which readers may share."""
        with locks.locking(locks.lock_path(f"{work}:{self.key}"), shared=True) as descriptor:
            yield descriptor is not None

    def is_running(self) -> bool:
        return locks.is_held(locks.lock_path(f"batch:{self.key}"))

    def exists(self) -> bool:
        return (self.path / "batch.json").exists()

    def read(self) -> BatchRecord:
        path = self.path / "batch.json"
        return store.typed(path, BatchRecord, store.read_versioned(path))

    def update(self, **facts: Any) -> None:
        with store.storing(self.path):
            (store.area("batches") / self.key / "tasks").mkdir(parents=True, exist_ok=True)
        first = BatchRecord(format=FORMAT, name=self.name, root=str(self.root), bases=[])
        known = self.read() if self.exists() else first
        store.write_json(self.path / "batch.json", known.replace(**facts, format=FORMAT))

    def has_record(self, name: str) -> bool:
        return self._file(name).exists()

    def record(self, name: str) -> TaskRecord:
        """A task whose record is damaged has failed, in a way that a later call tries again."""
        path = self._file(name)
        try:
            return _read_task(path)
        except StoreError as error:
            message = (
                f"The record of the task {name!r:.200}, {path}, is damaged. Other tasks are not "
                "affected. Call the batch again to run this one anew."
            )
            record = TaskRecord(name, prompt="", work="", limits="", metadata={})
            record.end("failed", StoreError(message, code=error.code))
            return record

    def all_records(self, *, only_redos: bool = False) -> Iterator[TaskRecord]:
        """Those that can be read, also of tasks that an earlier call had and the latest did not."""
        for path in list(self.path.glob(f"tasks/{_REDO * only_redos}*.json")):
            with contextlib.suppress(StoreError):
                yield _read_task(path)

    def set_aside(self, name: str | None = None) -> None:
        """Keep a task's damaged record, or the batch's, since it names jobs and branches."""
        path = self.path / "batch.json" if name is None else self._file(name)
        path.rename(path.with_suffix(f".damaged-{time.time_ns()}"))

    def save(self, record: TaskRecord) -> None:
        data = {_STORED_AS.get(name, name): value for name, value in vars(record).items()}
        store.write_json(self._file(record.name, _REDO * (record.redo_of is not None)), data)

    def _file(self, name: str, prefix: str = "") -> Path:
        return self.path / "tasks" / f"{prefix}{key_for(name)}.json"


def known_cost(records: Iterable[TaskRecord]) -> float:
    return round(sum(run.cost_usd or 0 for record in records for run in record.runs), 10)


def cost_text(records: Collection[TaskRecord]) -> str:
    """Their known cost, as every view shows it. It is marked if an ended run's is missing."""
    return dollars(known_cost(records), is_partial=is_cost_partial(records))


def is_cost_partial(records: Iterable[TaskRecord]) -> bool:
    return any(run.ended_at and run.cost_usd is None for record in records for run in record.runs)


def graph_of(records: Mapping[str, TaskRecord]) -> Graph:
    return Graph({name: [n for n in r.after if n in records] for name, r in records.items()})


def _read_task(path: Path) -> TaskRecord:
    data = store.read_json(path)
    data |= {name: data[stored] for name, stored in _STORED_AS.items() if stored in data}
    record = store.typed(path, TaskRecord, data)
    job_ids = (job_id for version in (record, *record.earlier) for job_id in version.job_ids)
    if not all(map(store.JOB_ID.fullmatch, job_ids)):
        raise store.damaged(path, "a run has no job id")
    return record
