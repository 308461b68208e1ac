"""Running a batch's jobs on this machine, each lane in a worktree that it reuses."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import Any, Protocol

from claude_orchestrator.batch.folder import TaskRun
from claude_orchestrator.batch.resuming import NextRun
from claude_orchestrator.headless.run import LocalRun, start_run
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.job import wait_or_cancel
from claude_orchestrator.workspace.branches import ref_word
from claude_orchestrator.workspace.home import remove_worktree


class Place(Protocol):
    """Where a batch's jobs run."""

    is_local: bool

    def run(self, next_run: NextRun, run: TaskRun, cancelled: threading.Event) -> None:
        """Return once the job has ended and is in this store. Raises if it could not start."""

    def close(self) -> None:
        """Remove what the jobs were run in."""


class ThisMachine:
    is_local = True

    def __init__(self, key: str) -> None:
        self._key = key
        self._worktrees = store.area("worktrees")

    def run(self, next_run: NextRun, run: TaskRun, cancelled: threading.Event) -> None:
        wait_or_cancel(self.start(next_run, run.lane), cancelled.is_set)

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

    def _remove(self, pattern: str, but: Path | None = None) -> None:
        for home in set(self._worktrees.glob(pattern)) - {but}:
            remove_worktree(home)
