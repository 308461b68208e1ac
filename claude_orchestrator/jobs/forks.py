"""Keeping our descriptors from a child that the caller forks, such as a pool's worker.

It would hold a lock, or keep a pipe from ending, for as long as it lives.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

# The most that we delay a fork, so that one which the delayed thread waits for still happens.
_DELAY_SECONDS = 0.25
_guard = threading.RLock()
_withheld: set[int] = set()


def held_off() -> contextlib.AbstractContextManager[object]:
    """No other thread forks during the block, which must be brief."""
    return _guard


@contextlib.contextmanager
def opened(path: Path, flags: int) -> Iterator[int]:
    """A descriptor that is closed after the block, and that no forked child keeps."""
    with held_off():
        descriptor = os.open(path, flags, 0o600)
        _withheld.add(descriptor)
    try:
        yield descriptor
    finally:
        with held_off():
            _withheld.discard(descriptor)
            os.close(descriptor)


def _before_fork() -> None:
    _guard.acquire(timeout=_DELAY_SECONDS)


def _in_parent() -> None:
    with contextlib.suppress(RuntimeError):  # The wait for it ran out.
        _guard.release()


def _in_child() -> None:
    global _guard
    _guard = threading.RLock()
    with open(os.devnull, "rb") as nothing:
        for descriptor in _withheld:
            os.dup2(nothing.fileno(), descriptor, inheritable=False)


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
