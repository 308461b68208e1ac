"""Running a batch's jobs on this machine, each lane in a worktree that it reuses."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import Any, Protocol

from claude_orchestrator.batch.folder import TaskRun
from claude_orchestrator.batch.resuming import NextRun
from claude_orchestrator.headless.run import LocalRun, start_run
from claude_orchestrator.headless.spec import RunState
from claude_orchestrator.jobs import cores, store
from claude_orchestrator.jobs.deadline import Deadline, poll
from claude_orchestrator.jobs.job import wait_or_cancel
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.workspace.branches import ref_word
from claude_orchestrator.workspace.home import remove_worktree

# A start that takes longer is most likely waiting, as for `setup`, and leaves its core free.
_START_SECONDS = 0.4
_LOOK_SECONDS = 0.02


class Place(Protocol):
    """Where a batch's jobs run."""

    def run(self, next_run: NextRun, run: TaskRun, cancelled: threading.Event) -> None:
        """Return once the job has ended and is in this store. Raises if it could not start."""

    def close(self) -> None:
        """Remove what the jobs were run in."""


class ThisMachine:
    def __init__(self, key: str) -> None:
        self._key = key
        self._worktrees = store.area("worktrees")
        self._starting: dict[str, Deadline] = {}
        self._queue = threading.Lock()

    def run(self, next_run: NextRun, run: TaskRun, cancelled: threading.Event) -> None:
        # Starts that share a core all end late. In turn, one waits for the model as the next loads.
        with self._queue:
            poll(lambda: cancelled.is_set() or self._has_free_core(), None, step=_LOOK_SECONDS)
            self._starting[run.job_id] = Deadline(_START_SECONDS)
        try:
            if not cancelled.is_set():
                wait_or_cancel(self.start(next_run, run.lane), cancelled.is_set)
        finally:
            self._starting.pop(run.job_id, None)

    def start(self, next_run: NextRun, lane: int) -> LocalRun[Any]:
        worktree = next_run.worktree
        if worktree:
            home = self._worktrees / f"{self._key}-{lane}-{ref_word('', worktree.root)}"
            # A lane has one worktree at a time, even if its tasks are in several repositories.
            self._remove(f"{self._key}-{lane}-*", but=home)
            worktree = worktree.replace(home=str(home))
        return start_run(
            next_run.prompt,
            next_run.output,
            next_run.config,
            job_id=next_run.job_id,
            lane=worktree,
        )

    def close(self) -> None:
        self._remove(f"{self._key}-*")

    def _has_free_core(self) -> bool:
        for job_id, deadline in self._starting.copy().items():
            state = JobLink(store.JobFolder.of(job_id), RunState).peek()
            if deadline.passed or (state and state.session_id):
                self._starting.pop(job_id, None)
        return len(self._starting) < cores.count()

    def _remove(self, pattern: str, but: Path | None = None) -> None:
        for home in set(self._worktrees.glob(pattern)) - {but}:
            remove_worktree(home)
