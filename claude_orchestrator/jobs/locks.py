"""Locks between processes. The system frees one when its last holder dies."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from claude_orchestrator.errors import Busy
from claude_orchestrator.jobs import forks
from claude_orchestrator.jobs.deadline import poll
from claude_orchestrator.jobs.programs import check_stop
from claude_orchestrator.jobs.store import area, storing


@contextlib.contextmanager
def locking(path: Path, *, wait: float | None = 0, shared: bool = False) -> Iterator[int | None]:
    """A descriptor that holds the lock, or None if it is still taken after `wait` seconds."""
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB
    # On NFS an exclusive lock needs a file that is open for writing. A reader needs no such right.
    flags = (os.O_RDONLY if shared else os.O_RDWR) | os.O_CREAT

    def take() -> bool:
        try:
            fcntl.flock(descriptor, mode)
        except BlockingIOError:
            check_stop()
            return False
        return True

    while True:
        with contextlib.ExitStack() as stack:
            with storing(path):
                descriptor = stack.enter_context(forks.opened(path, flags))
            taken = poll(take, wait)
            # Pruning may have deleted the file between our open and our lock.
            if not taken or os.fstat(descriptor).st_nlink:
                yield descriptor if taken else None
                return


def is_held(path: Path) -> bool:
    if not path.exists():
        return False
    with locking(path, shared=True) as descriptor:
        return descriptor is None


def lock_path(name: str) -> Path:
    """The lock file for any name, such as "checkout:/some/path"."""
    return area("locks") / hashlib.sha256(name.encode(errors="replace")).hexdigest()[:32]


@contextlib.contextmanager
def holding(name: str, busy: str, *, wait: float = 0) -> Iterator[int]:
    """Hold the named lock, or raise Busy with the message `busy` after `wait` seconds.

    A keeper that is handed the descriptor holds the lock from then on, until it ends.
    """
    with locking(lock_path(name), wait=wait) as descriptor:
        if descriptor is None:
            raise Busy(busy)
        yield descriptor
