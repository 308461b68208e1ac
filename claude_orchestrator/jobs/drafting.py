"""Making a job's folder, which appears in the store only when it is whole and has a keeper."""

from __future__ import annotations

import contextlib
import os
import shutil

from claude_orchestrator.jobs import forks, locks, store
from claude_orchestrator.jobs.state import State
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.records import Record

# Freed when the disk fills up, so that the job can still record how it ended.
_RESERVE_BYTES = 128 * 1024


class Draft:
    """`stack` closes its descriptors, and deletes it unless it has been published.

    Attributes:
        alive: The descriptor of the lock which says that the job has a keeper.
        control: That of the pipe on which the keeper is given orders.
    """

    def __init__(self, job_id: str, stack: contextlib.ExitStack) -> None:
        folder = self.folder = JobFolder(store.area("drafts") / job_id)
        stack.callback(shutil.rmtree, folder.path, ignore_errors=True)
        with store.storing(folder.path):
            folder.path.mkdir(mode=0o700)
            os.mkfifo(folder.control, 0o600)
            # The pipe is closed last, so that whoever that wakes finds the lock free.
            self.control = stack.enter_context(forks.opened(folder.control, os.O_RDWR))
            alive = stack.enter_context(locks.locking(folder.lock))
        assert alive is not None
        self.alive = alive

    def publish(self, state: State, spec: Record) -> JobFolder:
        folder = self.folder
        with store.storing(folder.path):
            folder.events.touch()
            folder.reserve.write_bytes(bytes(_RESERVE_BYTES))
            folder.write("spec", spec)
            folder.write("state", state)
            return store.publish(folder.path, state.job_id)
