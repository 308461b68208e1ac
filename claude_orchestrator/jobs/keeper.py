"""The keeper: one small process for each job, that outlives neither its deadline nor its caller.

A job of kind K is run by `drive(keeper)` in the module `claude_orchestrator.K.driver`. It returns
for "done" and raises for anything else. If the module also has `recover(folder)`, that is called
by whoever finds that the keeper died.
"""

from __future__ import annotations

import contextlib
import importlib
import itertools
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from claude_orchestrator.errors import (
    CallbackFailed,
    Cancelled,
    DeadlineExceeded,
    OrchestratorError,
    StoreError,
)
from claude_orchestrator.jobs import tree
from claude_orchestrator.jobs.boot import CALLER_SOCKET, STOP_SIGNALS
from claude_orchestrator.jobs.children import TICK_SECONDS, Children
from claude_orchestrator.jobs.spawn import Child
from claude_orchestrator.jobs.store import JobFolder, read_json, store_error
from claude_orchestrator.text import LineSplitter

CANCEL = b"cancel"
_PATIENCE_SECONDS = 0.25


def driver_of(kind: str) -> ModuleType:
    return importlib.import_module(f"claude_orchestrator.{kind}.driver")


class Keeper:
    """What a driver works with.

    Attributes:
        spec: The job's description, as stored.
        private: What the caller sent that must not be stored, such as the environment.
        children: The loop that serves child processes.
        on_message: Called with each message that `Job.post` sends, from any process.
        leave_background: Set it to let descendants live on after a job that ends as "done".
    """

    def __init__(self, orders: dict[str, Any], first: Child | OSError | None) -> None:
        self.folder = JobFolder(Path(orders["folder"]))
        self.state = self.folder.read_state()
        self.spec = self.folder.read("spec")
        self.private: dict[str, Any] = orders["private"]
        self.children = Children(first if isinstance(first, Child) else None)
        self.on_message: Callable[[dict[str, Any]], None] = lambda _: None
        self.leave_background = False
        self._first = first
        self._caller: int | None = None if orders["detach"] else orders["caller"]
        self._timeout: float | None = orders["timeout"]
        self._started: float = time.monotonic() - (time.time() - self.state["created_at"])
        self._stop: OrchestratorError | None = None
        self._events = os.open(self.folder.events, os.O_WRONLY | os.O_APPEND)
        self._call_numbers = itertools.count()
        self._open_calls: dict[int, Callable[[Any], None]] = {}
        self._control_lines, self._caller_lines = LineSplitter(), LineSplitter()
        # Only the write side of this stand-in is used: it queues calls without blocking.
        self._to_caller = Child(0, os.dup(CALLER_SOCKET), CALLER_SOCKET, None)
        self._control: int = orders["control"]
        self.children.watch(self._control, self._read_control)
        self.children.watch(os.dup(CALLER_SOCKET), self._read_caller)
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: self.halt(Cancelled("The keeper was told to stop.")))

    def run(self) -> None:
        error = None
        try:
            driver_of(self.state["kind"]).drive(self)
        except Exception as raised:
            error = self.explain(raised)
        if error or not self.leave_background:
            with contextlib.suppress(OrchestratorError):
                self.children.sweep()
        self.folder.reserve.unlink(missing_ok=True)
        status = "cancelled" if isinstance(error, Cancelled) else "failed" if error else "done"
        self.update(status=status, ended_at=time.time(), error=error and error.to_dict())

    def explain(self, raised: Exception) -> OrchestratorError:
        """Any exception as one of ours. A full disk frees the room kept for the job's records."""
        if isinstance(raised, OSError) and not isinstance(raised, OrchestratorError):
            raised = store_error(raised, self.folder.path)
        if isinstance(raised, StoreError):
            self.folder.reserve.unlink(missing_ok=True)
        if isinstance(raised, OrchestratorError):
            return raised
        import traceback

        with contextlib.suppress(OSError):
            traceback.print_exception(raised)
        return OrchestratorError(
            f"The keeper failed with {raised!r}. This is a bug: report it with {self.folder.log}."
        )

    def first_child(self) -> Child | None:
        """The child that was started ahead of the driver, once. Raises OSError if that failed."""
        first, self._first = self._first, None
        if isinstance(first, OSError):
            raise first
        return first

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def halt(self, reason: OrchestratorError) -> None:
        """Make the current wait, and each later one, raise. The first reason stands."""
        self._stop = self._stop or reason

    def wait(self, until: Callable[[], object], timeout: float | None = None) -> bool:
        """Serve the children until `until()` is true. Returns False if `timeout` passes first.

        Raises:
            OrchestratorError: The job must stop. Its children are still running.
        """
        give_up = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not until():
            self._raise_if_halted()
            left = give_up - time.monotonic()
            if left <= 0:
                return False
            self.children.pump(min(left, TICK_SECONDS))
        return True

    def check(self) -> None:
        """Raise if the job must stop. Call it before anything that spends or writes."""
        self.children.pump(0)
        self._raise_if_halted()

    @contextlib.contextmanager
    def watchful(self) -> Iterator[None]:
        """For a block that waits on programs outside our loop, as git with a stalled filter.

        If the job must stop meanwhile, they are killed, and the reason is raised.
        """
        finished, heard = threading.Event(), bytearray()

        def watch() -> None:
            while not finished.wait(_PATIENCE_SECONDS):
                with contextlib.suppress(BlockingIOError):
                    heard.extend(os.read(self._control, 65536))
                if CANCEL in heard.split():
                    self._obey(CANCEL)
                if self.must_stop():
                    tree.end_descendants()

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()
            if heard:
                self._read_control(bytes(heard))
            self._raise_if_halted()

    def update(self, **facts: Any) -> None:
        """Add to the job's state, which handles read."""
        self.state.update(facts)
        self.folder.write("state", self.state)

    def note(self, **facts: Any) -> None:
        """`update` for use in a reader, which must not raise: a failure halts the job instead."""
        try:
            self.update(**facts)
        except StoreError as error:
            self.halt(error)

    def emit(self, event: dict[str, Any] | bytes) -> None:
        """Append one event, or one line as a child wrote it. A failure to do so halts the job."""
        line = event if isinstance(event, bytes) else json.dumps(event).encode()
        rest, size = memoryview(line + b"\n"), os.fstat(self._events).st_size
        try:
            while rest:
                rest = rest[os.write(self._events, rest) :]
        except OSError as error:
            os.ftruncate(self._events, size)
            self.halt(store_error(error, self.folder.events))

    def call(self, name: str, payload: Any, on_reply: Callable[[Any], None]) -> None:
        """Have the caller run its handler `name`. The reply comes during a later wait."""
        number = next(self._call_numbers)
        self._open_calls[number] = on_reply
        line = json.dumps({"number": number, "name": name, "payload": payload}) + "\n"
        self.children.send(self._to_caller, line.encode())

    def call_and_wait(self, name: str, payload: Any) -> Any:
        replies: list[Any] = []
        self.call(name, payload, replies.append)
        self.wait(lambda: replies)
        return replies[0]

    @property
    def waiting_for_caller(self) -> bool:
        return bool(self._open_calls)

    def must_stop(self) -> bool:
        # A forked child of the caller keeps the socket open, so its closing is not enough.
        if self._caller is not None and os.getppid() != self._caller:
            self._caller_left()
        if self._timeout is not None and self.elapsed >= self._timeout:
            self.halt(
                DeadlineExceeded(
                    f"The job was stopped at its timeout of {self._timeout:g} s. "
                    "Raise `timeout` if the work needs longer."
                )
            )
        return self._stop is not None

    def _raise_if_halted(self) -> None:
        if self.must_stop() and self._stop:
            raise self._stop

    def _caller_left(self) -> None:
        if self._caller is not None:
            self.halt(Cancelled("The job was stopped because the process that started it ended."))

    def _read_caller(self, data: bytes) -> None:
        if not data:
            self._caller_left()
            return
        for line in self._caller_lines.feed(data):
            reply = json.loads(line)
            on_reply = self._open_calls.pop(reply["number"])
            if "error" in reply:
                self.halt(CallbackFailed(reply["error"]))
            else:
                on_reply(reply["value"])

    def _read_control(self, data: bytes) -> None:
        for line in self._control_lines.feed(data):
            self._obey(line)

    def _obey(self, line: bytes) -> None:
        if line == CANCEL:
            self.halt(Cancelled("The job was cancelled."))
        else:
            letter = self.folder.inbox / line.decode()
            message = read_json(letter)
            letter.unlink()
            self.on_message(message)
