"""Running a program such as git to its end, in a way that a deadline or a cancel can stop.

A keeper supervises everything that its driver runs through here. A caller does so for what it runs
before there is a keeper, or after the keeper has died.
"""

from __future__ import annotations

import contextlib
import contextvars
import os
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Generic, NamedTuple, TypeAlias, TypeVar

from claude_orchestrator.checking import StrPath
from claude_orchestrator.errors import DeadlineExceeded, JobLost, OrchestratorError
from claude_orchestrator.jobs import forks, tree
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.state import STOPPED

T = TypeVar("T")
Process: TypeAlias = "subprocess.Popen[bytes]"

_LOOK_SECONDS = 0.1
# Nearly every command ends sooner, and so does not pay for a look at its processes.
_QUICK_SECONDS = 0.5
# A program has stalled once it has not run for this long, as git does while it waits for a filter.
_STALL_SECONDS = 2.5
# Where saving is the very thing that was asked for, a stall is borne longer.
_UNHURRIED_SECONDS, _UNHURRIED_CODES = 10, (STOPPED, JobLost.code)
# A filter may also trickle for ever, so all waiting after a stop may add up to this many stalls.
_STALLS_IN_ALL = 4


class ProgramStopped(Exception):
    """A program was killed, or never started, because of `reason`.

    It is not one of our errors, so that no handler takes it for the program's own failure.
    """

    def __init__(self, reason: OrchestratorError) -> None:
        self.reason = reason

    def explained(self, consequence: str) -> OrchestratorError:
        """The reason, and what came of the program's early end."""
        return type(self.reason)(f"{self.reason} {consequence}", code=self.reason.code)


class _Patience:
    """How long the programs that save one job's work have waited since the job was stopped."""

    waited = 0.0

    def has_run_out(self, reason: OrchestratorError, idle: float) -> bool:
        stall = _UNHURRIED_SECONDS if reason.code in _UNHURRIED_CODES else _STALL_SECONDS
        if idle < stall and self.waited < stall * _STALLS_IN_ALL:
            return False
        self.waited = 0  # What can be saved without that filter gets its own time.
        return True


class _Supervisor(NamedTuple):
    stop_reason: Callable[[], OrchestratorError | None] = lambda: None
    patience: _Patience | None = None
    on_stall: Callable[[], object] = lambda: None


_NOBODY = _Supervisor()
_supervisor = contextvars.ContextVar("supervisor", default=_NOBODY)


@contextlib.contextmanager
def supervised(stop_reason: Callable[[], OrchestratorError | None]) -> Iterator[None]:
    """Once `stop_reason` gives an error, the block's programs are killed and that is raised."""
    try:
        with _using(_Supervisor(stop_reason)):
            yield
    except ProgramStopped as stopped:
        raise stopped.reason from None


def patiently() -> contextlib.AbstractContextManager[None]:
    """For saving work, which must go on after a stop: only a program that waits is killed."""
    return _using(_supervisor.get()._replace(patience=_Patience()))


def on_stall(callback: Callable[[], object]) -> contextlib.AbstractContextManager[None]:
    """Call back, once for each, when a program of the block stalls."""
    return _using(_supervisor.get()._replace(on_stall=callback))


@contextlib.contextmanager
def after_keeper() -> Iterator[None]:
    """For saving the work of a job whose keeper is gone, which must not hang whoever does it."""
    with supervised(lambda: JobLost("It was given up.")), patiently():
        yield


def before_start(deadline: Deadline) -> contextlib.AbstractContextManager[None]:
    """Bring what the caller runs, before it starts a keeper, under the job's deadline."""

    def late() -> OrchestratorError | None:
        # A very short timeout is left to the keeper, so that there is a job to look at.
        if not deadline.passed or deadline.elapsed < 1:
            return None
        return DeadlineExceeded(
            f"The work had not started at its timeout of {deadline.seconds:g} s, because git, a "
            "filter, tmux or the CLI was slow. Try `git status` and `claude-orchestrator doctor`."
        )

    return supervised(late)


def check_stop() -> None:
    """For a long loop of our own: raise if a program would be killed at once."""
    supervisor = _supervisor.get()
    if not supervisor.patience and (reason := supervisor.stop_reason()):
        raise ProgramStopped(reason)


def run_program(
    argv: Sequence[StrPath],
    *,
    cwd: StrPath = "/",
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    timeout: float | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Whatever is raised meanwhile, Ctrl-C too, first ends the program and its children.

    Raises:
        OSError: It could not be started.
        TimeoutExpired: `timeout` passed.
    """

    def start(source: int) -> Process:
        pipe = subprocess.PIPE
        return subprocess.Popen(argv, stdin=source, stdout=pipe, stderr=pipe, cwd=cwd, env=env)

    return run_started(start, stdin, timeout)


def run_started(
    start: Callable[[int], Process], stdin: bytes, timeout: float | None = None
) -> subprocess.CompletedProcess[bytes]:
    """As `run_program`. `start` is given what to use for stdin, and must pipe the other two."""
    check_stop()
    with forks.held_off():
        process = start(subprocess.PIPE if stdin else subprocess.DEVNULL)
    # It is read apart, since a daemon that a filter left behind may hold it open for ever.
    stderr, process.stderr = process.stderr, None
    complaints: list[bytes] = []
    try:
        reader = Background(lambda: _read_into(complaints, stderr))
        exchange = Background(lambda: process.communicate(stdin or None))
        _watch(process, exchange, Deadline(timeout))
    except BaseException:
        if process.returncode is None:
            tree.end_tree(process.pid)
        process.wait()
        raise
    stdout, _ = exchange.result()
    reader.join(_QUICK_SECONDS)
    said = b"".join(complaints)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, said)


def probe(
    argv: Sequence[str], timeout: float, env: Mapping[str, str] | None
) -> subprocess.CompletedProcess[str]:
    """Ask a program a short question, outside any project. Raises as `run_program` does."""
    done = run_program(argv, env=env, timeout=timeout)
    stdout, stderr = (data.decode(errors="replace") for data in (done.stdout, done.stderr))
    return subprocess.CompletedProcess(argv, done.returncode, stdout, stderr)


class Background(threading.Thread, Generic[T]):
    """Starts `work` in a thread, under the same supervision. A thread pool is slow to import."""

    def __init__(self, work: Callable[[], T]) -> None:
        super().__init__(daemon=True)
        self._work = work
        self._variables = contextvars.copy_context()
        self._outcome: T | Exception
        self.start()

    def run(self) -> None:
        try:
            self._outcome = self._variables.run(self._work)
        except Exception as error:
            self._outcome = error

    def result(self) -> T:
        self.join()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome


def _read_into(pieces: list[bytes], pipe: IO[bytes] | None) -> None:
    assert pipe is not None
    with pipe:
        while piece := os.read(pipe.fileno(), 1 << 16):
            pieces.append(piece)


def _watch(process: Process, exchange: threading.Thread, limit: Deadline) -> None:
    supervisor = _supervisor.get()
    idle, wakings, is_told = Deadline(None), None, False
    while True:
        exchange.join(_LOOK_SECONDS)
        if not exchange.is_alive():
            return
        if limit.passed:
            raise subprocess.TimeoutExpired(process.args, limit.seconds or 0)
        is_waiting = False
        if supervisor is not _NOBODY and limit.elapsed > _QUICK_SECONDS:
            before, wakings = wakings, tree.wakings(process.pid)
            is_waiting = not tree.wants_processor(process.pid)
            if before not in (None, wakings) or not is_waiting:
                idle = Deadline(None)
            elif idle.elapsed >= _STALL_SECONDS and not is_told:
                is_told = True
                supervisor.on_stall()
        if reason := supervisor.stop_reason():
            if (patience := supervisor.patience) and is_waiting:
                patience.waited += _LOOK_SECONDS
            if not patience or patience.has_run_out(reason, idle.elapsed):
                raise ProgramStopped(reason)


@contextlib.contextmanager
def _using(supervisor: _Supervisor) -> Iterator[None]:
    token = _supervisor.set(supervisor)
    try:
        yield
    finally:
        _supervisor.reset(token)
