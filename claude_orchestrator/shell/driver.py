"""Runs a shell command in its keeper, and keeps its output in bounded memory."""

from __future__ import annotations

import codecs
import contextlib
import os
import select
import shutil
import subprocess
import time

from claude_orchestrator import errors
from claude_orchestrator.jobs.deadline import POLL_SECONDS
from claude_orchestrator.jobs.keeper import Keeper
from claude_orchestrator.shell.spec import OutputRecord, ShellSpec, ShellState

SPEC, STATE = ShellSpec, ShellState
ShellKeeper = Keeper[ShellSpec, ShellState]

_READ_BYTES = 1 << 20
_SAVE_SECONDS = 0.5
_CALLBACK_GRACE_SECONDS = 0.25
_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


def drive(keeper: ShellKeeper) -> None:
    try:
        child = keeper.first_child()
    except OSError as error:
        raise errors.CliUnavailable(
            f"{error.filename} could not be started in {keeper.state.cwd}: {error.strerror}. "
            "Check that the folder can be entered.",
            code="CLI_SPAWN_FAILED",
        ) from error
    assert child is not None and child.stderr is not None
    output = _Output(keeper, {child.stdout: "stdout", child.stderr: "stderr"})
    # The keeper's loop reads as fast as it can. We read the pipes ourselves, so that a slow
    # callback holds the command back and output never piles up.
    child.stdout, child.stderr = os.open(os.devnull, os.O_RDONLY), None
    keeper.children.add(child, lambda _: None)
    try:
        keeper.update(status="running")
        while child.exit_code is None and output.is_open:
            output.read(POLL_SECONDS)
            output.save_if_due()
            keeper.wait(output.delivered)
            keeper.check()
        output.save_if_due()
        keeper.wait(lambda: child.exit_code is not None)
        output.read(0)
        keeper.wait(output.delivered)
    except errors.OrchestratorError as error:
        keeper.children.stop(child)
        keeper.children.sweep()
        output.read(0)
        keeper.children.pump_until(output.delivered, _CALLBACK_GRACE_SECONDS)
        if isinstance(error, errors.DeadlineExceeded) and keeper.spec.at_max_timeout:
            raise errors.DeadlineExceeded(
                f"The command was stopped at the runner's max_timeout of {keeper.spec.timeout:g} "
                "s. Raise `max_timeout` if it needs longer."
            ) from None
        raise
    finally:
        if keeper.spec.sandbox:
            keeper.spec.sandbox.set_aside_absent()
        keeper.remember(exit_code=child.exit_code)
        keeper.folder.reserve.unlink(missing_ok=True)
        output.save()
    output.discard_the_rest()
    keeper.leave_background = True


class _Output:
    """Reads the command's two pipes, stores their output, and passes it to `on_output`."""

    def __init__(self, keeper: ShellKeeper, pipes: dict[int, str]) -> None:
        self._keeper = keeper
        self._pipes = pipes
        self._kept = {name: HeadAndTail(keeper.spec.max_output_bytes) for name in pipes.values()}
        self._decoders = {name: _Utf8Decoder(errors="replace") for name in pipes.values()}
        self._undelivered: list[tuple[str, str]] = []
        self._saved_size = 0
        self._next_save = 0.0

    @property
    def is_open(self) -> bool:
        return bool(self._pipes)

    def read(self, seconds: float) -> None:
        """Read once from each pipe that is ready. One read takes all that a pipe can hold."""
        for pipe, _ in self._poll(seconds):
            name, data = self._pipes[pipe], os.read(pipe, _READ_BYTES)
            if not data:
                del self._pipes[pipe]
            self._kept[name].add(data)
            if self._keeper.spec.live and (text := self._decoders[name].decode(data, not data)):
                self._undelivered.append((name, text))

    def delivered(self) -> bool:
        """Return whether `on_output` has had all output. One call at a time keeps the order."""
        if self._undelivered and not self._keeper.waiting_for_caller:
            self._keeper.call("on_output", self._undelivered, lambda _: None)
            self._undelivered = []
        return not self._keeper.waiting_for_caller

    def save_if_due(self) -> None:
        began, size = time.monotonic(), sum(kept.size for kept in self._kept.values())
        if size != self._saved_size and (began >= self._next_save or not self.is_open):
            self.save()
            self._saved_size = size
            self._next_save = began + max(_SAVE_SECONDS, 20 * (time.monotonic() - began))

    def save(self) -> None:
        truncated = any(kept.truncated for kept in self._kept.values())
        texts = {name: kept.text() for name, kept in self._kept.items()}
        self._keeper.folder.write("output", OutputRecord(**texts, truncated=truncated))

    def discard_the_rest(self) -> None:
        """Leave a reader on each pipe that a background process holds, or it dies of SIGPIPE."""
        closed = {pipe for pipe, events in self._poll(0) if events & select.POLLHUP}
        for pipe in self._pipes.keys() - closed:
            with contextlib.suppress(OSError):
                subprocess.Popen(
                    [shutil.which("cat") or "/bin/cat"],
                    stdin=pipe,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )

    def _poll(self, seconds: float) -> list[tuple[int, int]]:
        poller = select.poll()
        for pipe in self._pipes:
            poller.register(pipe, select.POLLIN)
        return poller.poll(seconds * 1000)


class HeadAndTail:
    """The first and the last bytes of a stream, `limit` in all."""

    def __init__(self, limit: int) -> None:
        self.size = 0
        self._limit = limit
        self._head = bytearray()
        self._tail = bytearray()

    @property
    def truncated(self) -> bool:
        return self.size > self._limit

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = self._limit // 2 - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(0, len(self._head) + len(self._tail) - self._limit)]

    def text(self) -> str:
        if not self.truncated:
            return (self._head + self._tail).decode(errors="replace")
        # A character that a cut divides is left out whole.
        decoder = _Utf8Decoder(errors="replace")
        head = decoder.decode(bytes(self._head))
        tail = self._tail[:3].lstrip(bytes(range(0x80, 0xC0))) + self._tail[3:]
        missing = self.size - len(self._head) + len(decoder.getstate()[0]) - len(tail)
        return f"{head}\n[{missing} bytes left out]\n{tail.decode(errors='replace')}"
