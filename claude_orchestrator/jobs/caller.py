"""The keeper's end of the line to its caller, over which it has the caller's functions run."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from claude_orchestrator.errors import CallbackFailed, OrchestratorError
from claude_orchestrator.jobs.children import Children
from claude_orchestrator.jobs.spawn import CALLER_SOCKET, Child
from claude_orchestrator.text import LineSplitter
from claude_orchestrator.tracing.facts import Trace


class Call(NamedTuple):
    """A call of the handler `name`, for the job `job_id`, within the span `trace`."""

    job_id: str
    name: str
    payload: Any
    on_reply: Callable[[Any], None]
    on_failure: Callable[[OrchestratorError], None]
    trace: Trace | None = None


class Caller:
    """`pid` is the process that the job must not outlive; None if the job is detached."""

    def __init__(self, children: Children, pid: int | None) -> None:
        self._children = children
        self._pid = pid
        self._is_closed = False
        self._numbers = itertools.count()
        self._open: dict[int, Call] = {}
        self._lines = LineSplitter()
        # Only the write side of this stand-in is used: it queues calls without blocking.
        self._writer = Child(0, os.dup(CALLER_SOCKET), CALLER_SOCKET, None)
        children.watch(os.dup(CALLER_SOCKET), self._read)

    @property
    def has_left(self) -> bool:
        # A forked child of the caller keeps the socket open, so its closing is not enough.
        return self._pid is not None and (self._is_closed or os.getppid() != self._pid)

    @property
    def is_busy(self) -> bool:
        return bool(self._open)

    def call(self, call: Call) -> None:
        self._open[number := next(self._numbers)] = call
        trace = call.trace and vars(call.trace)
        self._send(number=number, name=call.name, payload=call.payload, trace=trace)

    def withdraw(self, job_id: str) -> None:
        """The job no longer waits for its calls."""
        for number in [number for number, call in self._open.items() if call.job_id == job_id]:
            del self._open[number]
            self._send(withdrawn=number)

    def _send(self, **message: Any) -> None:
        self._children.send(self._writer, json.dumps(message).encode() + b"\n")

    def _read(self, data: bytes) -> None:
        self._is_closed = not data
        for reply in map(json.loads, self._lines.feed(data) if data else ()):
            if (call := self._open.pop(reply["number"], None)) and "error" in reply:
                call.on_failure(CallbackFailed(reply["error"]))
            elif call:
                call.on_reply(reply["value"])
