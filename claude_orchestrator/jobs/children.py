"""The keeper's single-threaded loop over its children and their pipes."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
from collections.abc import Callable

from claude_orchestrator.jobs import tree
from claude_orchestrator.jobs.deadline import POLL_SECONDS, poll
from claude_orchestrator.jobs.spawn import Child

Reader = Callable[[bytes], None]

_READ_BYTES = 1 << 20
_MOST_LAST_READS = 64
_INTERRUPT_SECONDS = 0.5
_BUSY_SECONDS = 2.0
_TERMINATE_SECONDS = 0.2
_SELECT_LIMIT = 1024


class Children:
    """Feeds, reads, reaps and stops child processes, without ever blocking on one."""

    def __init__(self, first: Child | None) -> None:
        self._readers: dict[int, Reader] = {}
        # The first child runs before anyone reads it, and may be reaped before `add`.
        self._running: dict[int, Child] = {first.pid: first} if first else {}
        self._writing: set[Child] = set()
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.watch(woken, lambda _: None)

    def watch(self, descriptor: int, reader: Reader) -> None:
        """Pass what arrives to `reader`. At the end it gets b"", and the descriptor is closed."""
        os.set_blocking(descriptor, False)
        self._readers[descriptor] = reader

    def unwatch(self, descriptor: int) -> None:
        """Stop reading it, and leave it open."""
        self._readers.pop(descriptor, None)

    def add(self, child: Child, on_stdout: Reader, on_stderr: Reader | None = None) -> Child:
        """Take charge of a child. Without `on_stderr`, both streams go to `on_stdout`."""
        self.watch(child.stdout, on_stdout)
        if child.stderr is not None:
            self.watch(child.stderr, on_stderr or on_stdout)
        if child.exit_code is None:
            self._running[child.pid] = child
        else:
            self._collect_last_output(child)
        return child

    def send(self, child: Child, data: bytes, *, last: bool = False) -> None:
        """Queue input for the child; with `last`, its stdin is closed afterwards."""
        if child.stdin is not None:
            os.set_blocking(child.stdin, False)
            child.unsent += data
            child.input_ends |= last
            self._writing.add(child)
            self._flush(child)

    def pump(self, seconds: float = POLL_SECONDS) -> None:
        """Deal with what is ready, waiting at most this long for something to be."""
        self._reap()
        writing = [child.stdin for child in self._writing if child.stdin is not None]
        wait = wait_by_select if sys.platform == "darwin" else wait_by_poll
        for descriptor in wait(list(self._readers), writing, max(0, seconds)):
            self._read(descriptor)
        for child in list(self._writing):
            self._flush(child)
        self._reap()

    def pump_until(self, until: Callable[[], object], seconds: float) -> bool:
        """Pump whatever else happens, a cancel included. Returns whether `until` came true."""
        return poll(until, seconds, pause=self.pump)

    def stop(self, child: Child, said_enough: Callable[[], object] = lambda: False) -> None:
        """End one child: SIGINT, so that it can report, then SIGTERM, then SIGKILL."""

        def gone() -> bool:
            return child.exit_code is not None

        def finished() -> object:
            return gone() or said_enough()

        def idle() -> object:
            return finished() or not tree.wants_processor(child.pid)

        self._signal(child, signal.SIGINT)
        if not self.pump_until(finished, _INTERRUPT_SECONDS):
            # On a crowded machine it may not have had its turn yet.
            self.pump_until(idle, _BUSY_SECONDS)
        if not self.pump_until(gone, POLL_SECONDS):
            self._signal(child, signal.SIGTERM)
        if not self.pump_until(gone, _TERMINATE_SECONDS):
            self._signal(child, signal.SIGKILL)
            self.pump_until(gone, _BUSY_SECONDS)

    def sweep(self) -> None:
        """Kill every descendant, however it has tried to get away."""
        self._reap()
        tree.end_descendants()
        self._reap()

    def _signal(self, child: Child, number: int) -> None:
        if child.exit_code is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, number)

    def _read(self, descriptor: int) -> bool:
        """Returns whether there may be more to read at once."""
        if descriptor not in self._readers:
            return False
        try:
            data = os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""  # A closed pty or socket reports its end as an error.
        if data:
            self._readers[descriptor](data)
        else:
            os.close(descriptor)
            self._readers.pop(descriptor)(b"")
        return bool(data)

    def _flush(self, child: Child) -> None:
        try:
            while child.unsent and child.stdin is not None:
                del child.unsent[: os.write(child.stdin, child.unsent[:_READ_BYTES])]
        except BlockingIOError:
            return
        except OSError:
            child.unsent.clear()  # It has stopped reading; its exit will say why.
        self._writing.discard(child)
        if child.input_ends and child.stdin is not None:
            os.close(child.stdin)
            child.stdin = None

    def _reap(self) -> None:
        for child in list(self._running.values()):
            child.exit_code = child.reap()
            if child.exit_code is not None:
                del self._running[child.pid]
                self._collect_last_output(child)
        tree.reap_orphans(but=self._running)

    def _collect_last_output(self, child: Child) -> None:
        """Read what it left, without waiting for an end that a grandchild may hold off."""
        child.unsent.clear()
        self.send(child, b"", last=True)
        for descriptor in (child.stdout, child.stderr):
            for _ in range(_MOST_LAST_READS):
                if descriptor is None or not self._read(descriptor):
                    break


def wait_by_poll(reading: list[int], writing: list[int], seconds: float) -> list[int]:
    """Wait until a descriptor is ready, and return those that may have something to read."""
    poller = select.poll()
    for descriptor in reading:
        poller.register(descriptor, select.POLLIN)
    for descriptor in writing:
        poller.register(descriptor, select.POLLOUT)
    return [descriptor for descriptor, _ in poller.poll(seconds * 1000)]


def wait_by_select(reading: list[int], writing: list[int], seconds: float) -> list[int]:
    """The same for macOS, whose `poll` takes no terminal.

    `select` takes no high descriptor, which a caller with many open files may hand to its keeper.
    Those are tried after a short wait.
    """
    high = [each for each in (*reading, *writing) if each >= _SELECT_LIMIT]
    reading, writing = ([each for each in both if each not in high] for both in (reading, writing))
    seconds = min(seconds, POLL_SECONDS) if high else seconds
    return select.select(reading, writing, [], seconds)[0] + high
