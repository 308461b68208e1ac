"""The caller's end of the lines to its keepers. One thread serves them all, while there are any."""

from __future__ import annotations

import contextlib
import json
import os
import select
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping
from typing import Any

from claude_orchestrator import loops
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.prune import prune_if_due
from claude_orchestrator.text import LineSplitter
from claude_orchestrator.tracing import spans
from claude_orchestrator.tracing.facts import Trace

Handler = Callable[[Any], Any]


class Line:
    """It is held open for as long as the job runs. Each call is answered in a thread of its own."""

    def __init__(
        self,
        job_id: str,
        connection: socket.socket,
        keeper: subprocess.Popen[bytes],
        handlers: Mapping[str, Handler],
    ) -> None:
        self.connection = connection
        self._job_id = job_id
        self._keeper = keeper
        self._handlers = handlers
        self._lines = LineSplitter()
        self._open: dict[int, threading.Event] = {}
        self._sending = threading.Lock()
        self._home = store.home()

    def read(self) -> bool:
        """Returns False once the keeper has gone."""
        try:
            data = self.connection.recv(1 << 20)
        except OSError:
            return False
        for call in map(json.loads, self._lines.feed(data) if data else ()):
            if "withdrawn" in call:
                self._open.get(call["withdrawn"], threading.Event()).set()
            else:
                self._open[call["number"]] = threading.Event()
                threading.Thread(target=self._answer, args=[call], daemon=True).start()
        return bool(data)

    def close(self) -> None:
        loops.by_job.pop(self._job_id, None)
        for withdrawn in list(self._open.values()):
            withdrawn.set()
        self.connection.close()
        self._keeper.wait()
        prune_if_due(self._home)

    def _answer(self, call: dict[str, Any]) -> None:
        loops.is_withdrawn.set(self._open[call["number"]].is_set)
        try:
            with spans.under(Trace(**call["trace"]) if call.get("trace") else None):
                value = self._handlers[call["name"]](call["payload"])
            reply = json.dumps({"number": call["number"], "value": value})
        except BaseException as error:
            reason = f"The {call['name']} callback failed with {error!r}. Mend it and run again."
            reply = json.dumps({"number": call["number"], "error": reason})
        del self._open[call["number"]]
        # The job may have ended while the callback ran.
        with self._sending, contextlib.suppress(OSError):
            self.connection.sendall(reply.encode() + b"\n")


class _Server:
    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._lines: dict[int, Line] = {}
        self._wake: int | None = None

    def add(self, line: Line) -> None:
        with self._guard:
            if self._wake is None:
                woken, wake = os.pipe()
                name = "claude-orchestrator-calls"
                threading.Thread(target=self._serve, args=[woken], name=name, daemon=True).start()
                self._wake = wake
            self._lines[line.connection.fileno()] = line
            os.write(self._wake, b"\n")

    def _serve(self, woken: int) -> None:
        while descriptors := self._watched():
            poller = select.poll()
            for descriptor in (woken, *descriptors):
                poller.register(descriptor, select.POLLIN)
            for descriptor, _ in poller.poll():
                if descriptor == woken:
                    os.read(woken, 1 << 16)
                elif not self._read(line := self._lines[descriptor]):
                    with self._guard:
                        del self._lines[descriptor]
                    line.close()
        os.close(woken)

    def _read(self, line: Line) -> bool:
        try:
            return line.read()
        except RuntimeError:
            # No thread could be started. That job is hung up on, and the others go on.
            with contextlib.suppress(OSError):
                line.connection.shutdown(socket.SHUT_WR)
            return True

    def _watched(self) -> list[int]:
        with self._guard:
            if not self._lines and self._wake is not None:
                os.close(self._wake)
                self._wake = None
            return list(self._lines)


_servers: dict[int, _Server] = {}


def serve(line: Line) -> None:
    # A forked child has none of its parent's threads.
    _servers.setdefault(os.getpid(), _Server()).add(line)
