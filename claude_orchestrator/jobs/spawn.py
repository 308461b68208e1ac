"""Starting a keeper's children.

The keeper starts its first child before it imports anything slow, and every run waits for that.
So this module uses fork and exec, and not `subprocess`, whose import takes longer than Python's
own start.
"""

from __future__ import annotations

import ctypes
import os
import sys

TYPE_CHECKING = False  # Not that of `typing`, which is slow to import.
if TYPE_CHECKING:
    import signal
else:
    # `signal` adds only enums to it, and their import takes half as long as Python's start.
    import _signal as signal

BOOT_MODULE = "claude_orchestrator.jobs.boot"
JOB_MARKER = "CLAUDE_ORCHESTRATOR_JOB"
# The keeper's stdin is its line to the caller.
CALLER_SOCKET = 0
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36


class Child:
    """A process that the keeper started.

    Attributes:
        exit_code: None while it runs, and minus the signal's number if one ended it.
        unsent: Input that is waiting for the child to read.
        input_ends: Close stdin once all input is sent.
    """

    def __init__(self, pid: int, stdin: int, stdout: int, stderr: int | None) -> None:
        self.pid = pid
        self.stdin: int | None = stdin
        self.stdout = stdout
        self.stderr = stderr
        self.exit_code: int | None = None
        self.unsent = bytearray()
        self.input_ends = False

    def reap(self) -> int | None:
        """The exit code if it has ended, after which this must not be called again."""
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if pid else None


def spawn(argv: list[str], cwd: str, env: dict[str, str]) -> Child:
    """Start `argv` on pipes, in a session of its own. Raises OSError if it cannot start."""
    pipes = [os.pipe() for _ in range(4)]
    (their_in, our_in), (our_out, their_out), (our_err, their_err), (failure, report) = pipes
    pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            prepare_child()
            for number, descriptor in enumerate((their_in, their_out, their_err)):
                os.dup2(descriptor, number)
            os.chdir(cwd)
            os.execvpe(argv[0], argv, marked(env))
        except OSError as error:
            os.write(report, str(error.errno).encode())
        finally:
            os._exit(127)
    for descriptor in (their_in, their_out, their_err, report):
        os.close(descriptor)
    reported = os.read(failure, 16)
    os.close(failure)
    if reported:
        for descriptor in (our_in, our_out, our_err):
            os.close(descriptor)
        os.waitpid(pid, 0)
        raise OSError(int(reported), os.strerror(int(reported)), argv[0])
    return Child(pid, our_in, our_out, our_err)


def marked(env: dict[str, str]) -> dict[str, str]:
    """The environment, plus the variable by which a lost job's processes are found."""
    return {**env, JOB_MARKER: os.environ[JOB_MARKER]}


def prepare_child() -> None:
    """Between fork and exec: hear every signal again, and end if the keeper does."""
    for number in (*STOP_SIGNALS, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGTERM)


def prepare_keeper() -> None:
    """Hear every signal, and become the parent of any descendant that loses its own."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _prctl(_SET_CHILD_SUBREAPER, 1)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)
