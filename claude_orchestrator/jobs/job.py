"""`Job`, which every handle is, and the ways to wait for several jobs and to list them."""

from __future__ import annotations

import abc
import builtins
import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, ClassVar, Self, TypeVar

from claude_orchestrator import loops
from claude_orchestrator.checking import check_limit, check_type, check_wait
from claude_orchestrator.errors import (
    CallbackFailed,
    InvalidInput,
    JobNotFound,
    OrchestratorError,
    StoreError,
    WaitTimeout,
    name_some,
)
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.deadline import Deadline, poll
from claude_orchestrator.jobs.kinds import KINDS, Kind, handle_of, handle_without_keeper
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import FORMAT, State, StoredError
from claude_orchestrator.jobs.store import DAMAGED, JobFolder
from claude_orchestrator.text import brief

J = TypeVar("J", bound="Job")

LOOK_SECONDS = 0.1


class Job(abc.ABC):
    """A handle on work that the library has started. This is the base class of all handles.

    A job is recorded in the store, so any process can attach to it by its `job_id`. The subclasses
    are `LocalRun`, `Conversation`, `Session`, `Request`, `CloudSession`, `ShellJob`, `Batch`,
    `MergeJob` and `PublishJob`. Threads may share a handle.

    Leaving a handle's `with` block cancels the job if it is still going, unless it is a batch that
    this handle did not start. Merely dropping a handle stops nothing.

    In a coroutine, write `await job` for `job.wait()`, and `async with` for `with`. Cancelling the
    task that awaits a job ends only the wait.
    """

    @classmethod
    def attach(cls, job_id: str) -> Self:
        """Return the handle of a job that this or another process started.

        `Job.attach` takes the id of any kind of job, and returns the right subclass. A subclass's
        `attach` takes only its own kind.

        Raises:
            JobNotFound: The store holds no such job.
            InvalidInput: The id is malformed, or is that of another kind of job.
        """
        kind: Any = handle_without_keeper(str(job_id)) or KeeperJob
        job: Self = kind.attach(job_id)
        return job

    @classmethod
    def list(cls, limit: int | None = None) -> builtins.list[Self]:
        """Return handles on the stored jobs of this class, running or not, newest first.

        `limit` is the most to return. `Job.list` gives every kind apart from requests and batches.
        A job whose record is damaged is left out, though `list_jobs` still shows it.
        """
        check_limit(limit)
        return builtins.list(itertools.islice(cls._stored(), limit))

    @property
    @abc.abstractmethod
    def job_id(self) -> str:
        """The id with which any process can attach to the job."""

    @property
    @abc.abstractmethod
    def status(self) -> str:
        """How far the job has got, in one word. Each class says which words it uses."""

    @property
    @abc.abstractmethod
    def ended(self) -> bool:
        """Whether the job is over, for any reason. `error` tells whether it failed."""

    @property
    @abc.abstractmethod
    def error(self) -> OrchestratorError | None:
        """Why the job failed. It is None until the job has ended, and after a success."""

    @abc.abstractmethod
    def wait(self, timeout: float | None = None) -> object:
        """Wait until the job has ended and its processes are gone, and return its result.

        Raises:
            WaitTimeout: `timeout` seconds passed first. The job goes on.
            OrchestratorError: The job failed or was cancelled.
        """

    @abc.abstractmethod
    def cancel(self) -> None:
        """Stop the job, and return when its processes are gone. If it has ended, do nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, raised: BaseException | None, __: object) -> None:
        self.cancel()

    def __await__(self) -> Generator[Any, None, Any]:
        from claude_orchestrator.jobs import awaiting

        return awaiting.outcome(self).__await__()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        from claude_orchestrator.jobs import awaiting

        await awaiting.stopped(self)

    def _is_over(self) -> bool:
        """Whether `wait` would return at once."""
        return self.ended

    def _is_at_rest(self) -> bool:
        """Whether `wait` has nothing left to wait for, but perhaps a lost job to clear up."""
        return self._is_over()

    def _ask_to_stop(self) -> None:
        """Begin what `cancel` does, without waiting."""
        self.cancel()

    def _after_stop(self) -> None:
        self.cancel()

    def _keeper_pipe(self) -> contextlib.AbstractContextManager[int | None]:
        """A pipe that closes when the job ends, if there is one."""
        return contextlib.nullcontext()

    def _loops(self) -> Sequence[loops.Loop]:
        """Those on which this process runs the job's callbacks."""
        return [loops.by_job.get(self.job_id)]

    def _check_may_block(self, timeout: float | None = None) -> None:
        if timeout != 0 and loops.running_loop() and not self._is_at_rest():
            loops.check_may_block(*self._loops())

    def _pending_ids(self) -> set[str | None]:
        return set()

    @classmethod
    def _stored(cls) -> Iterator[Any]:
        return KeeperJob._stored()


class KeeperJob(Job):
    """A job that has a keeper and a folder of its own. The handle only reads that folder."""

    _KIND: ClassVar[Kind | None] = None
    _STATE: ClassVar[type[State]] = State

    def __init__(self, folder: JobFolder) -> None:
        self._link: JobLink[Any] = JobLink(folder, self._STATE)

    @classmethod
    def attach(cls, job_id: str) -> Self:
        folder = JobFolder.find(job_id)
        try:
            return cls._of(folder)
        except StoreError as error:
            # A job that still runs must remain possible to cancel.
            if error.code == DAMAGED and JobLink(folder, State).is_alive():
                return cls(folder)
            raise

    @property
    def job_id(self) -> str:
        return self._link.job_id

    @property
    def status(self) -> str:
        return str(self._link.state().status)

    @property
    def ended(self) -> bool:
        try:
            return bool(self._link.state().ended)
        except StoreError:
            return not self._link.is_alive()

    @property
    def error(self) -> OrchestratorError | None:
        return self._link.error()

    def wait(self, timeout: float | None = None) -> object:
        self._check_may_block(timeout)
        self._link.wait(timeout)
        if error := self.error:
            raise error
        return self

    def cancel(self) -> None:
        self._link.cancel()

    def __repr__(self) -> str:
        state = self._link.peek()
        told = self._summary(state) if state else "lost or damaged"
        return f"<{type(self).__name__} {self.job_id}: {told}>"

    def _summary(self, state: Any) -> str:
        return f"{state.status}, {state.title[:50]!r}"

    def _is_over(self) -> bool:
        return not self._link.is_alive() and self.ended

    def _is_at_rest(self) -> bool:
        return not self._link.is_alive()

    def _ask_to_stop(self) -> None:
        self._link.ask_to_stop()

    def _keeper_pipe(self) -> contextlib.AbstractContextManager[int | None]:
        return self._link.control()

    @classmethod
    def _of(cls, folder: JobFolder) -> Self:
        kind = folder.read_state(State).kind
        if kind not in KINDS:
            raise store.damaged(folder.path / "state.json", f"{brief(kind)} is no kind of job")
        if cls._KIND is None:
            handle: Self = handle_of(kind)._of(folder)
            return handle
        if kind != cls._KIND:
            raise InvalidInput(
                f"{folder.job_id} is a {kind} job, not a {cls._KIND} job. Use the class for its "
                "kind, or Job.attach()."
            )
        return cls(folder)

    @classmethod
    def _stored(cls) -> Iterator[Self]:
        for folder in store.newest_first():
            with contextlib.suppress(InvalidInput, JobNotFound, StoreError):
                yield cls._of(folder)


def as_completed(
    jobs: Iterable[J], timeout: float | None = None, *, pending: bool = False
) -> Iterator[J]:
    """Wait for several jobs, and yield each one as it ends.

    A job that failed is yielded like any other, and its `wait()` then raises at once.

    Args:
        jobs: The handles, which may be of different kinds. One that is given twice is yielded once.
        timeout: The most seconds to wait for all of them, counted from this call.
        pending: Also yield a job each time that a new tool call of its waits for an answer.

    Raises:
        WaitTimeout: Some jobs had not ended after `timeout` seconds. They go on.
    """
    check_wait(timeout)
    if isinstance(jobs, str) or not isinstance(jobs, Iterable):
        raise InvalidInput(f"jobs must be a list of handles, not {brief(jobs)}.")
    listed = builtins.list(jobs)
    for job in listed:
        check_type("Each job", job, Job)
        job._check_may_block(timeout)
    check_type("pending", pending, bool)
    return _in_order_of_ending({job: set() for job in listed}, Deadline(timeout), pending)


def _in_order_of_ending(
    waiting: dict[J, set[str | None]], deadline: Deadline, pending: bool
) -> Iterator[J]:
    """`waiting` has, for each job, the calls for which it has been yielded."""
    over: builtins.list[J] = []

    def asks(job: J) -> bool:
        return pending and not job._pending_ids() <= waiting[job]

    def look() -> object:
        over[:] = [job for job in waiting if job._is_over()]
        return over or any(map(asks, waiting))

    while waiting:
        if not poll(look, deadline.left):
            raise WaitTimeout(
                f"After {deadline.seconds:g} s these had not ended: "
                f"{name_some(waiting)}. Wait again, or cancel them."
            )
        for job in over:
            del waiting[job]
            yield job
        for job in waiting if pending else ():
            if not (calls := job._pending_ids()) <= waiting[job]:
                waiting[job] = calls
                yield job


def wait_or_cancel(job: Job, must_stop: Callable[[], object]) -> None:
    """Wait for the job's end, or bring it about. How it ended is read from the store later."""
    with job:
        while not must_stop():
            try:
                job.wait(LOOK_SECONDS)
            except WaitTimeout:
                continue
            except OrchestratorError as error:
                # A broken on_event is known only to this handle.
                if isinstance(error, CallbackFailed) and error.__cause__:
                    raise
            return


@dataclass(frozen=True)
class JobInfo:
    """A summary of one job, as `list_jobs` and `job_info` give it.

    Attributes:
        job_id: The id for `Job.attach`.
        kind: "local" for a run, or "conversation", "session", "cloud", "shell", "merge", "publish"
            or "batch". It is "fetch" while a repository is being fetched, and "unknown" if the
            job's record cannot be read.
        status: How far it has got, such as "running", "done", "failed" or "cancelled".
        title: A short description, such as the start of the prompt.
        cwd: The folder that it was started for.
        created_at: When it was started.
        ended_at: When it ended, or None if it has not.
        error_code: The `code` of its error, or None if it has none.
        cost_usd: Its cost in dollars, or None if that is not known.
        metadata: The data that was given as `metadata`.
    """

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
    """Return a summary of each stored job, newest first, without requests and batches.

    Args:
        limit: The most jobs to return. By default there is no limit.
        kind: Return only jobs of this kind. That of a run is "local".
    """
    check_limit(limit)
    check_type("kind", kind, Kind | None)
    return list(itertools.islice((i for i in newest_jobs() if kind in (None, i.kind)), limit))


def job_info(job_id: str) -> JobInfo:
    """Return a summary of one job. For a batch, use `Batch.info`; a request has none.

    Raises:
        JobNotFound: The store holds no such job.
    """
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
