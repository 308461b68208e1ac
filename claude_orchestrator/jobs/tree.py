"""Finding and ending all the processes of a job."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from claude_orchestrator.jobs.spawn import JOB_MARKER

if TYPE_CHECKING:
    from psutil import Process

_GIVE_UP_SECONDS = 5


def end_descendants() -> None:
    """Kill everything below this keeper."""
    if sys.platform != "linux":
        # With no subreaper, an orphan leaves our tree and is known only by its marker.
        _kill_all(lambda: _descendants() + _marked(os.environ[JOB_MARKER]))
    elif _has_children():
        _kill_all(_descendants)


def end_marked(job_id: str) -> None:
    """Kill what a dead keeper's job left running."""
    _kill_all(lambda: _marked(job_id))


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


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _descendants() -> list[Process]:
    import psutil

    return psutil.Process().children(recursive=True)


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

    give_up, empty_rounds = time.monotonic() + _GIVE_UP_SECONDS, 0
    while empty_rounds < 2 and time.monotonic() < give_up:
        empty_rounds += 1
        for process in find():
            with contextlib.suppress(psutil.Error):
                # A zombie's other threads may still be running.
                if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    process.kill()
                    empty_rounds = 0
        time.sleep(0.002)
