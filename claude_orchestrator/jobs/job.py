"""A view of one job's folder, from any process. Each feature's handle is built on it."""

from __future__ import annotations

import contextlib
import json
import os
import select
import time
from collections.abc import Callable, Iterator
from typing import Any

from claude_orchestrator.checking import check_wait
from claude_orchestrator.errors import (
    InvalidInput,
    JobLost,
    OrchestratorError,
    StoreError,
    WaitTimeout,
    error_from_dict,
)
from claude_orchestrator.jobs import locks, tree
from claude_orchestrator.jobs.keeper import CANCEL, driver_of
from claude_orchestrator.jobs.store import ENDED, JobFolder, storing, write_json

_FOLLOW_SECONDS = 0.02


class Job:
    """Safe to share between threads: all that it knows is on disk."""

    def __init__(self, folder: JobFolder) -> None:
        self.folder = folder
        self.job_id = folder.job_id

    @classmethod
    def find(cls, job_id: str, kind: str) -> Job:
        job = cls(JobFolder.find(job_id))
        found = job.folder.read_state()["kind"]
        if found != kind:
            raise InvalidInput(
                f"{job.job_id} is a {found} job, not a {kind} job. Use the class for its kind."
            )
        return job

    def state(self) -> dict[str, Any]:
        """The job's state. A job whose keeper died is cleared up here, and marked as lost."""
        state = self.folder.read_state()
        if state["status"] in ENDED or self.is_alive():
            return state
        return self._recover()

    def is_alive(self) -> bool:
        return locks.is_held(self.folder.lock)

    def error(self, result: Any = None) -> OrchestratorError | None:
        record = self.state().get("error")
        return error_from_dict(record, result) if record else None

    def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """Wait until the job has ended and its keeper is gone, and return its last state."""
        self.wait_for(lambda: False, timeout)
        return self.state()

    def wait_for(
        self, until: Callable[[], object], timeout: float | None, poll: float = locks.POLL_SECONDS
    ) -> bool:
        """Wait until `until()` is true. Returns False if the job ended without that."""
        check_wait(timeout)
        give_up = time.monotonic() + (float("inf") if timeout is None else timeout)
        with self._control() as control:
            # The pipe reports an error as soon as the keeper's end of it is closed.
            keeper_exit = select.poll()
            if control is not None:
                keeper_exit.register(control, 0)
            exiting = control is None
            while not until():
                if not self.is_alive() and self.state()["status"] in ENDED:
                    return bool(until())
                left = give_up - time.monotonic()
                if left <= 0:
                    raise WaitTimeout(f"{self.job_id} is still running. Wait again, or cancel it.")
                if exiting:
                    time.sleep(0.002)
                else:
                    exiting = bool(keeper_exit.poll(min(left, poll) * 1000))
        return True

    def cancel(self) -> None:
        """Stop the job, and return once its processes are gone."""
        self._tell(CANCEL)
        self.wait()

    def ask_to_stop(self) -> None:
        """Like `cancel`, without the wait."""
        self._tell(CANCEL)

    def post(self, message: dict[str, Any]) -> bool:
        """Send the driver a message. Returns False if there is no keeper to read it."""
        name = os.urandom(8).hex()
        with storing(self.folder.inbox):
            self.folder.inbox.mkdir(exist_ok=True)
        write_json(self.folder.inbox / name, message)
        if self._tell(name.encode()):
            return True
        (self.folder.inbox / name).unlink()
        return False

    def events(
        self, after: int = 0, timeout: float | None = None, *, follow: bool = True
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each event with its number, counted from 1: those stored, then live ones to the end.

        Raises:
            WaitTimeout: The job had not ended `timeout` seconds after the first step.
        """
        check_wait(timeout)
        started, number, finished = time.monotonic(), 0, False
        with storing(self.folder.events):
            file = open(self.folder.events, "rb")  # noqa: SIM115 - closed just below
        with file:
            while True:
                line = file.readline()
                if line.endswith(b"\n"):
                    number += 1
                    if number > after:
                        yield number, parse_line(line[:-1])
                    continue
                if finished or not follow:
                    return
                seen = file.tell()
                file.seek(seen - len(line))
                left = timeout and max(0, timeout - (time.monotonic() - started))
                finished = not self._wait_for_size(file.fileno(), seen, left)

    def _wait_for_size(self, descriptor: int, seen: int, timeout: float | None) -> bool:
        return self.wait_for(lambda: os.fstat(descriptor).st_size != seen, timeout, _FOLLOW_SECONDS)

    @contextlib.contextmanager
    def _control(self) -> Iterator[int | None]:
        try:
            descriptor = os.open(self.folder.control, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            descriptor = None  # Nobody reads it any more.
        try:
            yield descriptor
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def _tell(self, line: bytes) -> bool:
        with self._control() as control, contextlib.suppress(BrokenPipeError):
            if control is not None:
                os.set_blocking(control, True)
                return bool(os.write(control, line + b"\n"))
        return False

    def _recover(self) -> dict[str, Any]:
        with locks.holding(
            f"recover:{self.job_id}", f"{self.job_id} is being cleared up.", wait=600
        ):
            state = self.folder.read_state()
            if state["status"] in ENDED:
                return state
            tree.end_marked(self.job_id)
            self.folder.reserve.unlink(missing_ok=True)
            message = (
                f"The keeper of {self.job_id} died before the job ended: it was killed, or the "
                f"machine restarted. What the job did until then is kept. See {self.folder.log}."
            )
            try:
                getattr(driver_of(state["kind"]), "recover", lambda _: None)(self.folder)
            except (OrchestratorError, OSError) as error:
                message += f" Its work could not be collected: {error}"
            state = self.folder.read_state()
            state.update(status="failed", ended_at=time.time(), error=JobLost(message).to_dict())
            # On a full disk the job is lost all the same, and the next look records it.
            with contextlib.suppress(StoreError):
                self.folder.write("state", state)
            return state


def parse_line(line: bytes) -> dict[str, Any]:
    """An event line as a dict. One that is no JSON object is passed on as text."""
    text = line.decode(errors="replace")
    try:
        event = json.loads(text)
    except (ValueError, RecursionError):
        event = None
    return event if isinstance(event, dict) else {"type": "non_json", "line": text}
