"""Sharing out work among the machine's cores, which Python's threads cannot do."""

from __future__ import annotations

import contextlib
import gc
import marshal
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST_PROCESSES = 4
_may_fork = False


def allow_forks() -> None:
    """Only a keeper calls this. A caller's process may be huge, or unsafe to fork."""
    global _may_fork
    _may_fork = True


def shared_out(work: Callable[[Sequence[T]], R], items: Sequence[T], most: int) -> list[R]:
    """Have up to `most` processes each do `work` on a share of the items, if that is quicker.

    It is only a head start: the list lacks the result of any share that was not done, and is empty
    if the work was not shared. `work` must take no lock, and give what `marshal` can write.
    """
    shares = min(most, _MOST_PROCESSES, count()) if _may_fork else 1
    if shares < 2:
        return []
    with contextlib.ExitStack() as stack:
        pipes = []
        with contextlib.suppress(OSError):
            for number in range(1, shares):
                pipes.append(stack.enter_context(_forked(work, items[number::shares])))
        results = [work(items[::shares])]
        for pipe in pipes:
            with contextlib.suppress(EOFError):
                results.append(marshal.loads(pipe.read()))
    return results


def count() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


@contextlib.contextmanager
def _forked(work: Callable[[T], Any], share: T) -> Iterator[BinaryIO]:
    ours, theirs = os.pipe()
    pid = None
    try:
        with open(ours, "rb") as answer:
            with open(theirs, "wb") as pipe:
                if (pid := os.fork()) == 0:
                    try:
                        gc.disable()
                        _close_all_but(theirs)
                        pipe.write(marshal.dumps(work(share), 2))
                        pipe.close()
                    finally:
                        os._exit(0)
            yield answer
    finally:
        if pid:
            os.waitpid(pid, 0)


def _close_all_but(kept: int) -> None:
    """A fork must hold no lock of the job, and keep no program's input open.

    Some builds of Python do `closerange` one number at a time, and a container may allow a billion.
    """
    for descriptor in {*map(int, os.listdir("/dev/fd"))} - {kept}:
        with contextlib.suppress(OSError):  # That of the listing itself is closed already.
            os.close(descriptor)
