"""Finding and ending all the processes of a job."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING

from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.spawn import BOOT_MODULE, JOB_MARKER

if TYPE_CHECKING:
    from psutil import Process

_GIVE_UP_SECONDS = 5
_GIT_SECONDS = 1
# Remembered once found, since a process loses its command line before it lets go of its locks.
_keepers: dict[str, Process] = {}


def end_descendants() -> None:
    """Kill everything below this keeper."""
    if sys.platform != "linux":
        # With no subreaper, an orphan leaves our tree and is known only by its marker.
        _kill_all(lambda: _below(os.getpid()) + _marked(os.environ[JOB_MARKER]))
    elif _has_children():
        _kill_all(lambda: _below(os.getpid()))


def descendants() -> list[Process]:
    return _below(os.getpid())


def process_of(pid: int) -> list[Process]:
    """Empty if it has ended."""
    import psutil

    with contextlib.suppress(psutil.Error):
        return [psutil.Process(pid)]
    return []


def end_descendants_but(spared: Sequence[Process]) -> None:
    """Kill what is below this keeper, except those processes and what is below them."""

    def others() -> list[Process]:
        kept = {p for top in spared if top.is_running() for p in (top, *_below(top.pid))}
        return [process for process in descendants() if process not in kept]

    _kill_all(others)


def reap_orphans(but: Container[int]) -> None:
    """Reap the ended children that this keeper has adopted, which only happens on Linux."""
    if sys.platform == "linux":
        with contextlib.suppress(ChildProcessError):
            while (ended := _ended_child()) and ended not in but:
                os.waitpid(ended, 0)


def end_marked(job_id: str) -> None:
    """Kill what a dead keeper's job left running."""
    _kill_all(lambda: _marked(job_id))


def has_keeper(job_id: str) -> bool:
    """Whether the job's keeper runs, for when the job's folder no longer tells."""
    import psutil

    def is_keeper(process: Process) -> bool:
        with contextlib.suppress(psutil.Error, OSError):
            argv = process.cmdline()
            return argv[-1:] == [job_id] and any(BOOT_MODULE in word for word in argv)
        return False

    keeper = _keepers.get(job_id) or next(filter(is_keeper, psutil.process_iter()), None)
    if keeper and is_alive(keeper):
        _keepers[job_id] = keeper
        return True
    _keepers.pop(job_id, None)
    return False


def is_alive(process: Process) -> bool:
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def end_tree(pid: int) -> None:
    """Kill a child of ours and all below it. It dies first, so it never acts on their deaths."""
    import psutil

    with contextlib.suppress(psutil.Error):
        top = psutil.Process(pid)
        top.suspend()
        known = [top, *_below(pid)]
        _kill_all(lambda: [p for old in known if old.is_running() for p in (old, *_below(old.pid))])


def wakings(pid: int) -> int:
    """A count that changes whenever the process has run."""
    import psutil

    with contextlib.suppress(psutil.Error):
        return sum(psutil.Process(pid).num_ctx_switches())
    return 0


def wants_processor(pid: int) -> bool:
    """Whether a thread of the process is running, or waiting for its turn to."""
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        # Linux gives each thread a state of its own.
        threads = [thread.id for thread in process.threads()] if psutil.LINUX else [pid]
        busy = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
        return any(psutil.Process(thread).status() in busy for thread in threads)
    return False


def _ended_child() -> int | None:
    """The pid of one, which is left unreaped. Raises ChildProcessError if there are no children."""
    found = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return found.si_pid if found else None


def _has_children() -> bool:
    try:
        _ended_child()
    except ChildProcessError:
        return False
    return True


def _below(pid: int) -> list[Process]:
    import psutil

    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def _marked(job_id: str) -> list[Process]:
    import psutil

    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get(JOB_MARKER) == job_id:
                found += [process, *process.children(recursive=True)]
    return [process for process in found if process.pid != os.getpid()]


def _kill_all(find: Callable[[], list[Process]]) -> None:
    """Look again after each round, since a process may fork just before it is killed."""
    import psutil

    deadline, empty_rounds = Deadline(_GIVE_UP_SECONDS), 0
    while empty_rounds < 2 and not deadline.passed:
        empty_rounds += 1
        for process in find():
            with contextlib.suppress(psutil.Error):
                # A zombie's other threads may still be running.
                if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    if process.name() == "git" and deadline.elapsed < _GIT_SECONDS:
                        # At SIGKILL it would leave its lock files in the user's repository.
                        process.terminate()
                        process.resume()
                    else:
                        process.kill()
                    empty_rounds = 0
        time.sleep(0.002)
