"""Locks between processes. The system frees one when its last holder dies."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from claude_orchestrator.errors import Busy
from claude_orchestrator.jobs.store import area, storing

POLL_SECONDS = 0.05
_held: set[int] = set()


def try_lock(path: Path, *, shared: bool = False) -> int | None:
    """A descriptor that holds the lock until it is closed, or None if the lock is taken."""
    while True:
        with storing(path):
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        # Pruning may have deleted the file between our open and our lock.
        if os.fstat(descriptor).st_nlink:
            return descriptor
        os.close(descriptor)


def is_held(path: Path) -> bool:
    if not path.exists():
        return False
    descriptor = try_lock(path, shared=True)
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None


def lock_path(name: str) -> Path:
    """The lock file for any name, such as "checkout:/some/path"."""
    return area("locks") / hashlib.sha256(name.encode(errors="replace")).hexdigest()[:32]


@contextlib.contextmanager
def holding(name: str, busy: str, *, wait: float = 0) -> Iterator[int]:
    """Hold the named lock, or raise Busy with the message `busy` after `wait` seconds.

    A keeper that is handed the descriptor holds the lock from then on, until it ends.
    """
    path, give_up = lock_path(name), time.monotonic() + wait
    while (descriptor := try_lock(path)) is None:
        if time.monotonic() >= give_up:
            raise Busy(busy)
        time.sleep(POLL_SECONDS)
    _held.add(descriptor)
    try:
        yield descriptor
    finally:
        _held.discard(descriptor)
        os.close(descriptor)


def _let_go_in_child() -> None:
    """A forked child, such as a pool's worker, would hold our locks for as long as it lives."""
    with open(os.devnull, "rb") as nothing:
        for descriptor in _held:
            os.dup2(nothing.fileno(), descriptor, inheritable=False)


os.register_at_fork(after_in_child=_let_go_in_child)
