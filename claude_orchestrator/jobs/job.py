"""`Job`, which every handle is, and `as_completed`."""

from __future__ import annotations

import builtins
import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self, TypeVar

from claude_orchestrator.checking import check_limit, check_type, check_wait
from claude_orchestrator.errors import (
    InvalidInput,
    JobNotFound,
    OrchestratorError,
    StoreError,
    WaitTimeout,
    name_some,
)
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.deadline import Deadline, poll
from claude_orchestrator.jobs.kinds import KINDS, Kind, handle_of
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import State
from claude_orchestrator.jobs.store import DAMAGED, JobFolder
from claude_orchestrator.text import brief

J = TypeVar("J", bound="Job")


class Job:
    """A handle on work that is kept in the store, which any process can attach to.

    `LocalRun`, `Session`, `CloudSession` and `ShellJob` are its kinds. Threads may share a handle.
    Dropping one stops nothing, and leaving its `with` block cancels the job if it still goes on.
    """

    _KIND: ClassVar[Kind | None] = None
    _STATE: ClassVar[type[State]] = State

    def __init__(self, folder: JobFolder) -> None:
        self._link: JobLink[Any] = JobLink(folder, self._STATE)

    @classmethod
    def attach(cls, job_id: str) -> Self:
        """Return the handle of a job that any process started.

        `Job.attach` takes a job of any kind, and returns the subclass for that kind.

        Raises:
            JobNotFound: The store holds no such job.
            InvalidInput: A subclass was given a job of another kind.
        """
        folder = JobFolder.find(job_id)
        try:
            return cls._of(folder)
        except StoreError as error:
            # A job that still runs must remain possible to cancel.
            if error.code == DAMAGED and JobLink(folder, State).is_alive():
                return cls(folder)
            raise

    @classmethod
    def list(cls, limit: int | None = None) -> builtins.list[Self]:
        """Return the stored jobs of this class, newest first, whether they have ended or not.

        A job that cannot be read is left out. `list_jobs` names it.
        """
        check_limit(limit)
        return builtins.list(itertools.islice(cls._stored(), limit))

    @property
    def job_id(self) -> str:
        """The id by which any process can attach to the job."""
        return self._link.job_id

    @property
    def status(self) -> str:
        """Where the job stands. Each kind has words of its own for that."""
        return str(self._link.state().status)

    @property
    def ended(self) -> bool:
        """Whether the job is over, for any reason. `error` tells whether it failed."""
        try:
            return bool(self._link.state().ended)
        except StoreError:
            return not self._link.is_alive()

    @property
    def error(self) -> OrchestratorError | None:
        """What `wait` would raise. It is None until the job has ended, and if it succeeded."""
        return self._link.error()

    def wait(self, timeout: float | None = None) -> object:
        """Wait until the job has ended and its processes are gone, and return what it gives.

        Raises:
            WaitTimeout: `timeout` passed. The job goes on.
            OrchestratorError: The job failed or was cancelled.
        """
        self._link.wait(timeout)
        if error := self.error:
            raise error
        return self

    def cancel(self) -> None:
        """Stop the job, and return when its processes are gone. Once it has ended, do nothing."""
        self._link.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def __repr__(self) -> str:
        state = self._link.peek()
        told = self._summary(state) if state else "lost or damaged"
        return f"<{type(self).__name__} {self.job_id}: {told}>"

    def _summary(self, state: Any) -> str:
        return f"{state.status}, {state.title[:50]!r}"

    def _is_at_work(self) -> bool:
        return self._link.is_alive()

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


def as_completed(jobs: Iterable[J], timeout: float | None = None) -> Iterator[J]:
    """Yield each job once it has ended and its processes are gone. The kinds may be mixed.

    A job that failed is yielded like any other, and its `wait()` then raises at once. A handle that
    is given twice is yielded once.

    Raises:
        WaitTimeout: Some had not ended `timeout` seconds after this call. They go on.
    """
    check_wait(timeout)
    if isinstance(jobs, str) or not isinstance(jobs, Iterable):
        raise InvalidInput(f"jobs must be a list of handles, not {brief(jobs)}.")
    listed = builtins.list(jobs)
    for job in listed:
        check_type("Each job", job, Job)
    return _in_order_of_ending(dict.fromkeys(listed), Deadline(timeout))


def _in_order_of_ending(waiting: dict[J, None], deadline: Deadline) -> Iterator[J]:
    over: builtins.list[J] = []

    def look() -> object:
        over[:] = [job for job in waiting if not job._is_at_work() and job.ended]
        return over

    while waiting:
        if not poll(look, deadline.left):
            raise WaitTimeout(
                f"After {deadline.seconds:g} s these had not ended: "
                f"{name_some(job.job_id for job in waiting)}. Wait again, or cancel them."
            )
        for job in over:
            del waiting[job]
            yield job
