"""Starting a batch's jobs a few at a time.

Jobs that all load at once share the cores, and so reach the model late and together. In turn, the
earlier ones wait for the model while the later ones load.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

from claude_orchestrator.headless.spec import RunState
from claude_orchestrator.jobs import cores
from claude_orchestrator.jobs.deadline import Deadline, poll
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import new_job_id
from claude_orchestrator.jobs.store import JobFolder

# A job that takes longer to load is most likely waiting for something, and leaves its core free.
_LOAD_SECONDS = 0.4
_LOOK_SECONDS = 0.02


class StartQueue:
    def __init__(self) -> None:
        self._loading: dict[str, Deadline] = {}
        self._first_in_line = threading.Lock()

    @contextlib.contextmanager
    def turn(self, is_stopped: Callable[[], object]) -> Iterator[str]:
        """Wait for a free core, or a stop. It gives the id for the job that the block starts."""
        with self._first_in_line:
            poll(lambda: is_stopped() or self._has_free_core(), None, step=_LOOK_SECONDS)
            self._loading[job_id := new_job_id()] = Deadline(_LOAD_SECONDS)
        try:
            yield job_id
        finally:
            self._loading.pop(job_id, None)

    def _has_free_core(self) -> bool:
        for job_id, deadline in self._loading.copy().items():
            if deadline.passed or _has_loaded(job_id):
                self._loading.pop(job_id, None)
        return len(self._loading) < cores.count()


def _has_loaded(job_id: str) -> bool:
    state = JobLink(JobFolder.of(job_id), RunState).peek()
    return bool(state and state.session_id)
