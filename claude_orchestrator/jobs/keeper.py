"""The keeper: one small process for each job, that outlives neither its deadline nor its caller.

Every cause of a stop ends in `halt`. From then on the driver's waits raise the reason, and the
programs that it runs through `programs` are killed.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

from claude_orchestrator.errors import (
    Cancelled,
    DeadlineExceeded,
    InvalidInput,
    OrchestratorError,
    StoreError,
    error_from_dict,
)
from claude_orchestrator.jobs import programs
from claude_orchestrator.jobs.caller import Call, Caller
from claude_orchestrator.jobs.children import Children
from claude_orchestrator.jobs.deadline import Deadline, poll
from claude_orchestrator.jobs.kinds import driver_of
from claude_orchestrator.jobs.spawn import STOP_SIGNALS, Child
from claude_orchestrator.jobs.state import STOPPED, Handover, Order, State, Stop, StoredError
from claude_orchestrator.jobs.steps import Steps
from claude_orchestrator.jobs.store import (
    CANCEL,
    JobFolder,
    read_json,
    store_error,
    with_time,
    write_json,
)
from claude_orchestrator.records import Record, from_json

SpecT = TypeVar("SpecT", bound=Record)
OrderT = TypeVar("OrderT", bound=Order)
StateT = TypeVar("StateT", bound=State)


class Keeper(Generic[SpecT, StateT]):
    """What a driver works with.

    Attributes:
        spec: The job's description, as stored.
        private: What the caller sent that must not be stored, such as the environment.
        children: The loop that serves child processes.
        steps: Where the parts of a traced job are recorded.
        leave_background: Set it to let descendants live on after a job that ends as "done".
    """

    def __init__(
        self, handover: Handover, first: Child | OSError | None, outer: AnyKeeper | None = None
    ) -> None:
        """With `outer`, this keeps a further job in that keeper's process, and stops with it."""
        self._stop: OrchestratorError | None = None
        if outer is None:
            told = Cancelled("The keeper was told to stop.")
            for number in STOP_SIGNALS:
                signal.signal(number, lambda *_: self.halt(told))
        self.folder = JobFolder(Path(handover.folder))
        self._driver = driver_of(handover.kind)
        self.state: StateT = self.folder.read_state(self._driver.STATE)
        self.spec: SpecT = self.folder.read("spec", self._driver.SPEC)
        self.private = handover.private
        self.steps = Steps(self.folder, self.state.trace)
        self.children: Children = (
            outer.children if outer else Children(first if isinstance(first, Child) else None)
        )
        self.leave_background = False
        self._first = first
        self._outer = outer
        self._caller: Caller = outer._caller if outer else Caller(self.children, handover.caller)
        self._control = handover.control
        self._held = handover.held
        self._deadline = Deadline(handover.timeout, handover.began)
        self._started: float = time.monotonic() - (time.time() - self.state.created_at)
        self._events = os.open(self.folder.events, os.O_WRONLY | os.O_APPEND)
        self._orders: deque[dict[str, Any]] = deque()
        self._meanwhile: Callable[[], object] = lambda: None
        self.children.watch(self._control, self._read_control)

    def run(self) -> None:
        error = None
        try:
            with programs.supervised(self.stop_reason):
                self._driver.drive(self)
        except Exception as raised:
            error = self.explain(raised)
        if error or not self.leave_background:
            with contextlib.suppress(OrchestratorError):
                self.children.sweep()
        self.end(error)

    def end(self, error: OrchestratorError | None) -> None:
        """Store how the job has ended."""
        self._caller.withdraw(self.folder.job_id)
        self.children.unwatch(self._control)
        os.close(self._events)
        # Whoever sees that the job has ended may start the next at once, so the exit is too late.
        for lock in self._held:
            fcntl.flock(lock, fcntl.LOCK_UN)
        self.folder.reserve.unlink(missing_ok=True)
        status = "cancelled" if isinstance(error, Cancelled) else "failed" if error else "done"
        self.update(status=status, ended_at=time.time(), error=StoredError.of(error))

    def inner(
        self, state: State, spec: Record, deadline: Deadline, stack: contextlib.ExitStack
    ) -> AnyKeeper:
        """Store a further job, and keep it in this process. Close `stack` after its `end`."""
        from claude_orchestrator.jobs.drafting import Draft

        draft = Draft(state.job_id, stack)
        folder = draft.publish(state, spec)
        with contextlib.suppress(OSError):
            folder.log.symlink_to(f"../{self.folder.job_id}/{folder.log.name}")
        handover = Handover(
            kind=state.kind,
            folder=str(folder.path),
            control=draft.control,
            held=(),
            caller=None,
            timeout=deadline.seconds,
            began=deadline.began,
            private=self.private,
        )
        return Keeper(handover, None, self)

    def lift_deadline(self) -> None:
        self._deadline = Deadline(None)

    def explain(self, raised: Exception) -> OrchestratorError:
        """Any exception as one of ours. A full disk frees the room kept for the job's records."""
        if isinstance(raised, programs.ProgramStopped):
            return raised.reason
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

    def stop_reason(self) -> OrchestratorError | None:
        """Why the job must stop, if it must. It serves no child, so any thread may ask."""
        with contextlib.suppress(BlockingIOError):
            self._read_control(os.read(self._control, 1 << 20))
        if self._outer and (reason := self._outer.stop_reason()):
            self.halt(error_from_dict(reason.to_dict()))
        if self._caller.has_left:
            self.halt(Cancelled("The job was stopped because the process that started it ended."))
        if self._deadline.passed:
            self.halt(
                DeadlineExceeded(
                    f"The job was stopped at its timeout of {self._deadline.seconds:g} s. "
                    "Raise `timeout` if the work needs longer."
                )
            )
        if not os.path.lexists(self.folder.control):
            # Nobody could cancel it any more, and its work could not be recorded.
            self.halt(StoreError(f"{self.folder.control} was deleted, so the job was stopped."))
        return self._stop

    def wait(self, until: Callable[[], object], timeout: float | None = None) -> bool:
        """Serve the children until `until()` is true. Returns False if `timeout` passes first.

        Raises:
            OrchestratorError: The job must stop. Its children are still running.
        """

        def is_over() -> object:
            if met := until():
                return met
            self._raise_if_halted()
            return False

        return poll(is_over, timeout, pause=self.serve)

    def serve(self, seconds: float) -> None:
        """Deal with the children, waiting at most this long for them or for an order."""
        self.children.pump(0 if self._orders else seconds)
        self._meanwhile()
        if self._outer:
            self._outer._meanwhile()

    @contextlib.contextmanager
    def meanwhile(self, callback: Callable[[], object]) -> Iterator[None]:
        """Call back all through the block's waits, those for a program such as git included."""

        def call_back() -> None:
            # What the callback itself waits for must not call it again.
            with programs.supervised(self.stop_reason):
                callback()

        def stop_reason() -> OrchestratorError | None:
            if threading.current_thread() is threading.main_thread():
                call_back()
            return self.stop_reason()

        earlier, self._meanwhile = self._meanwhile, call_back
        try:
            with programs.supervised(stop_reason):
                yield
        finally:
            self._meanwhile = earlier

    def check(self) -> None:
        """Raise if the job must stop. Call it before anything that spends or writes."""
        self.serve(0)
        self._raise_if_halted()

    def take_orders(self) -> list[Order]:
        """The orders that have arrived. One that the driver does not know is refused here."""
        orders = []
        while self._orders:
            data = self._orders.popleft()
            kinds = {kind.do: kind for kind in self._driver.ORDERS}
            try:
                orders.append(from_json(kinds[data["do"]], data))
            except (KeyError, TypeError):
                unknown = InvalidInput(
                    f"{self.folder.job_id} does not know this order. Use the version of the "
                    "library that started the job."
                )
                self.answer(Order(do="", answer=data.get("answer")), error=unknown)
        return orders

    def waiting_orders(self, kind: type[OrderT]) -> list[OrderT]:
        """The orders of this kind that have arrived. They are left for `take_orders`."""
        return [from_json(kind, data) for data in list(self._orders) if data.get("do") == kind.do]

    def answer(
        self, order: Order, value: object = None, error: OrchestratorError | None = None
    ) -> None:
        """Reply to an order, if its sender waits for that."""
        if order.answer:
            self.folder.answers.mkdir(exist_ok=True)
            outcome = {"error": error.to_dict()} if error else {"value": value}
            write_json(self.folder.answers / order.answer, outcome)

    def remember(self, **facts: Any) -> None:
        """Change the job's state without writing it, for facts that can wait for the job's end."""
        self.state = self.state.replace(**facts)

    def update(self, **facts: Any) -> None:
        """Change the job's state, which handles read."""
        self.remember(**facts)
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
        rest, size = memoryview(with_time(line)), os.fstat(self._events).st_size
        try:
            while rest:
                rest = rest[os.write(self._events, rest) :]
        except OSError as error:
            os.ftruncate(self._events, size)
            self.halt(store_error(error, self.folder.events))

    def call(self, name: str, payload: Any, on_reply: Callable[[Any], None]) -> None:
        """Have the caller run its handler `name`. The reply comes during a later wait."""
        call = Call(self.folder.job_id, name, payload, on_reply, self.halt, self.steps.current)
        self._caller.call(call)

    def call_and_wait(self, name: str, payload: Any) -> Any:
        replies: list[Any] = []
        self.call(name, payload, replies.append)
        self.wait(lambda: replies)
        return replies[0]

    def call_after_stop(self, name: str, timeout: float) -> None:
        """Have the caller end what it runs for this job, and wait until it has."""
        ends: list[Any] = []
        self._caller.call(Call(self.folder.job_id, name, None, ends.append, ends.append))
        poll(lambda: ends or self._caller.has_left, timeout, pause=self.children.pump)

    @property
    def waiting_for_caller(self) -> bool:
        return self._caller.is_busy

    def _raise_if_halted(self) -> None:
        if reason := self.stop_reason():
            raise reason

    def _read_control(self, data: bytes) -> None:
        """A stop acts at once. Other orders are kept until the driver takes them."""
        # Each line is written in one piece, so a read never ends inside one.
        for line in data.split():
            if line == CANCEL:
                self.halt(Cancelled("The job was cancelled."))
                continue
            file = self.folder.inbox / line.decode()
            order = read_json(file)
            file.unlink()
            if order.get("do") == Stop.do:
                self.halt(Cancelled(f"The {self.state.kind} was stopped.", code=STOPPED))
            elif hasattr(self._driver, "ORDERS"):
                self._orders.append(order)


AnyKeeper: TypeAlias = Keeper[Any, Any]
