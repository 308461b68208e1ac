"""One call of a tool, as the thread that serves it sees it."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import Future
from typing import TypeVar

from claude_orchestrator import Cancelled, OrchestratorError, WaitTimeout
from claude_orchestrator_mcp.settings import Settings

T = TypeVar("T")

# Many clients give up after 60 s. This leaves time to stop a command and answer within 50 s.
DEFAULT_WAIT_SECONDS = 40
# A call that starts a job answers within 2 s, and reports a failure that comes sooner than this.
_START_SECONDS = 1.0
_SLICE_SECONDS = 0.25


class Call:
    """The settings, the client's cancel, and the note that goes out with progress."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.policy = settings.policy
        self.cancelled = threading.Event()
        self.note = "Working"
        self._began = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def until(self, condition: Callable[[], object], seconds: float, note: str) -> bool:
        """Whether the condition came true in time. Raises Cancelled if the client gives up."""

        def holds(longest: float) -> bool:
            if condition():
                return True
            # Look often at first, when most answers come.
            self.cancelled.wait(min(longest, 0.01 + self.elapsed / 20))
            return False

        return self._repeat(holds, seconds, note)

    def wait(self, wait: Callable[[float], object], seconds: float, note: str) -> bool:
        """Like `until`, for a handle's `wait`. Work that failed has ended too."""

        def ended(left: float) -> bool:
            try:
                wait(left)
            except WaitTimeout:
                return False
            except OrchestratorError:
                pass  # The handle keeps the error.
            return True

        return self._repeat(ended, seconds, note)

    def wait_briefly(self, wait: Callable[[float], object]) -> None:
        """Give a new job what is left of the time in which its start must be answered."""
        self.wait(wait, _START_SECONDS - self.elapsed, "Starting")

    def aside(self, work: Callable[[], T], note: str, seconds: float = math.inf) -> Future[T]:
        """Wait for a library call that cannot be interrupted. It goes on if the wait ends."""
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

        # Not an executor's thread, which would hold up the server's exit.
        threading.Thread(target=run, daemon=True).start()
        self._repeat(lambda longest: futures.wait([outcome], longest).done, seconds, note)
        return outcome

    @contextlib.contextmanager
    def on_cancel(self, stop: Callable[[], object]) -> Iterator[None]:
        """Stop work whose id the client will now never learn."""
        try:
            yield
        finally:
            if self.cancelled.is_set():
                stop()

    def _repeat(self, attempt: Callable[[float], object], seconds: float, note: str) -> bool:
        self.note = note
        give_up = time.monotonic() + seconds
        while not attempt(max(0, min(_SLICE_SECONDS, give_up - time.monotonic()))):
            if self.cancelled.is_set():
                raise Cancelled("The client cancelled the call.")
            if time.monotonic() >= give_up:
                return False
        return True
