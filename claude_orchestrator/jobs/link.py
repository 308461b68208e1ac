"""Any process's link to one job: its state, its events, and the channel to its keeper."""

from __future__ import annotations

import contextlib
import os
import select
import time
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from claude_orchestrator.checking import check_wait
from claude_orchestrator.errors import (
    JobLost,
    OrchestratorError,
    StoreError,
    WaitTimeout,
    error_from_dict,
)
from claude_orchestrator.jobs import locks, programs, tree
from claude_orchestrator.jobs.deadline import POLL_SECONDS, Deadline, poll
from claude_orchestrator.jobs.kinds import KINDS, driver_of
from claude_orchestrator.jobs.state import Order, State, StoredError
from claude_orchestrator.jobs.store import CANCEL, JobFolder, read_json, storing, write_json
from claude_orchestrator.text import parse_line
from claude_orchestrator.tracing import spans

S = TypeVar("S", bound=State)

_FOLLOW_SECONDS = 0.02
# Most answers of a keeper come soon, so a wait for one looks often at first.
_EAGER_SECONDS, _EAGER_STEP_SECONDS = 1.0, 0.003


class EventReader:
    """Reads a job's events, as far as they have been stored. It never waits."""

    def __init__(self, folder: JobFolder, after: int) -> None:
        with storing(folder.events):
            self._file = open(folder.events, "rb")  # noqa: SIM115 - see `close`
        self._after = after
        self._number = self._seen = 0

    def next(self) -> tuple[int, dict[str, Any]] | None:
        while (line := self._file.readline()).endswith(b"\n"):
            self._number += 1
            if self._number > self._after:
                return self._number, parse_line(line[:-1])
        self._seen = self._file.tell()
        self._file.seek(self._seen - len(line))
        return None

    def has_more(self) -> bool:
        return os.fstat(self._file.fileno()).st_size != self._seen

    def close(self) -> None:
        self._file.close()


class JobLink(Generic[S]):
    """Safe to share between threads: all that it knows is on disk."""

    def __init__(self, folder: JobFolder, state_type: type[S]) -> None:
        self.folder = folder
        self.job_id = folder.job_id
        self._state_type = state_type

    def state(self) -> S:
        """The job's state. A job whose keeper died is cleared up here, and marked as lost."""
        state = self._stored()
        return state if state.ended or self.is_alive() else self._recover()

    def peek(self) -> S | None:
        """The state, with no side effect. None if the job is lost or cannot be read."""
        with contextlib.suppress(StoreError):
            alive, state = self.is_alive(), self._stored()
            return state if alive or state.ended else None
        return None

    def is_alive(self) -> bool:
        lock = self.folder.lock
        return locks.is_held(lock) or (not lock.exists() and tree.has_keeper(self.job_id))

    def error(self, result: Any = None) -> OrchestratorError | None:
        stored = self.state().error
        return stored.rebuilt(result) if stored else None

    def wait(self, timeout: float | None = None) -> S:
        """Wait until the job has ended and its keeper is gone, and return its last state."""
        self._wait(lambda: False, timeout, lambda: POLL_SECONDS)
        return self.state()

    def wait_for(self, until: Callable[[], object], timeout: float | None = None) -> bool:
        """Wait until `until()` is true. Returns False if the job ended without that."""
        eager = Deadline(_EAGER_SECONDS)
        return self._wait(
            until, timeout, lambda: POLL_SECONDS if eager.passed else _EAGER_STEP_SECONDS
        )

    def cancel(self) -> None:
        """Stop the job, and return once its processes are gone."""
        self.ask_to_stop()
        try:
            self.wait()
        except StoreError:
            tree.end_marked(self.job_id)
            raise

    def ask_to_stop(self) -> None:
        """Like `cancel`, without the wait. It writes no file, so it works on a full disk."""
        self._tell(CANCEL)

    def post(self, order: Order) -> bool:
        """Send the keeper an order. Returns False if there is no keeper to read it."""
        file = self.folder.inbox / os.urandom(8).hex()
        with storing(self.folder.inbox):
            self.folder.inbox.mkdir(exist_ok=True)
        write_json(file, order)
        if self._tell(file.name.encode()):
            return True
        file.unlink()
        return False

    def ask(self, order: Order, if_ended: Callable[[], Any]) -> Any:
        """Send an order, and return or raise what `Keeper.answer` is given.

        If the job ends without an answer, `if_ended` is called in its place.
        """
        answer = self.folder.answers / os.urandom(8).hex()
        self.post(order.replace(answer=answer.name))
        if not self.wait_for(answer.exists):
            return if_ended()
        outcome = read_json(answer)
        answer.unlink()
        if "error" in outcome:
            raise error_from_dict(outcome["error"])
        return outcome["value"]

    def events(
        self, after: int = 0, timeout: float | None = None, *, follow: bool = True
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each event with its number, counted from 1: those stored, then live ones to the end.

        Raises:
            WaitTimeout: The job had not ended `timeout` seconds after the first step.
        """
        check_wait(timeout)
        deadline = Deadline(timeout)
        with contextlib.closing(EventReader(self.folder, after)) as reader:
            is_last = not follow
            while True:
                yield from iter(reader.next, None)
                if is_last:
                    return
                is_last = not self.wait_for_more(reader, deadline.left)

    def wait_for_more(self, reader: EventReader, timeout: float | None) -> bool:
        """Returns False if the job has ended with no further event."""
        return self._wait(reader.has_more, timeout, lambda: _FOLLOW_SECONDS)

    def _stored(self) -> S:
        return self.folder.read_state(self._state_type)

    def _wait(
        self, until: Callable[[], object], timeout: float | None, step: Callable[[], float]
    ) -> bool:
        check_wait(timeout)
        met = exiting = False

        def is_over() -> bool:
            nonlocal met
            ended = not self.is_alive() and self.state().ended
            met = bool(until())
            return met or ended

        def pause(seconds: float) -> None:
            nonlocal exiting
            if exiting:
                time.sleep(0.002)
            else:
                exiting = bool(keeper_exit.poll(min(seconds, step()) * 1000))

        with self.control() as control:
            exiting = control is None
            # The pipe reports an error as soon as the keeper's end of it is closed.
            keeper_exit = select.poll()
            if control is not None:
                keeper_exit.register(control, 0)
            if not poll(is_over, timeout, pause=pause):
                raise WaitTimeout(f"{self.job_id} is still running. Wait again, or cancel it.")
        if not met:
            spans.settle(self.job_id)
        return met

    @contextlib.contextmanager
    def control(self) -> Iterator[int | None]:
        """The end of the keeper's pipe that orders are written to, or None if it has gone."""
        try:
            descriptor = os.open(self.folder.control, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            descriptor = None
        try:
            yield descriptor
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def _tell(self, line: bytes) -> bool:
        with self.control() as control, contextlib.suppress(BrokenPipeError):
            if control is not None:
                os.set_blocking(control, True)
                return bool(os.write(control, line + b"\n"))
        return False

    def _recover(self) -> S:
        busy = f"{self.job_id} is being cleared up."
        with locks.holding(f"recover:{self.job_id}", busy, wait=600):
            state = self._stored()
            if state.ended:
                return state
            tree.end_marked(self.job_id)
            self.folder.reserve.unlink(missing_ok=True)
            message = (
                f"The keeper of {self.job_id} died before the job ended: it was killed, or the "
                f"machine restarted. What the job did until then is kept. See {self.folder.log}."
            )
            driver = driver_of(state.kind) if state.kind in KINDS else None
            try:
                with programs.after_keeper():
                    getattr(driver, "recover", lambda _: None)(self.folder)
            except (OrchestratorError, OSError) as error:
                message += f" In collecting its work: {error}"
            lost = StoredError.of(JobLost(message))
            ending = {"status": "failed", "ended_at": time.time(), "error": lost}
            # On a full disk the job is lost all the same, and the next look records it.
            with contextlib.suppress(StoreError):
                self.folder.update_state(**ending)
            return self._stored().replace(**ending)
