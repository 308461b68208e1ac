"""Waiting for jobs on an event loop. It takes no thread for each, and never blocks the loop."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from claude_orchestrator import loops

T = TypeVar("T")
J = TypeVar("J", bound="Awaited")

_WORKERS = 2
_FIRST_PAUSE, _GROWTH, _LONGEST_PAUSE = 0.002, 1.3, 0.5
# Where the keeper's pipe tells of its end, a look is only for systems on which it does not.
_PIPE_PAUSE = 3.0


class Awaited(Protocol):
    """The part of `Job` that is used here."""

    def wait(self) -> object: ...
    def _is_at_rest(self) -> bool: ...
    def _ask_to_stop(self) -> None: ...
    def _after_stop(self) -> None: ...
    def _keeper_pipe(self) -> contextlib.AbstractContextManager[int | None]: ...


async def outcome(job: Awaited) -> Any:
    await _at_rest(job)
    return await in_worker(job.wait)


async def stopped(job: Awaited) -> None:
    """The job is told before the first `await`, so it stops even if this is cancelled."""
    job._ask_to_stop()
    await _at_rest(job)
    await in_worker(job._after_stop)


async def started(start: Callable[[], J]) -> J:
    """A start cannot be interrupted, so if this is cancelled, the job is stopped afterwards."""
    loops.on_behalf_of.set(asyncio.get_running_loop())
    future = _workers(os.getpid()).submit(contextvars.copy_context().run, start)
    loops.on_behalf_of.set(None)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        if not future.cancel():
            future.add_done_callback(lambda f: f.exception() or f.result()._ask_to_stop())
            await until(future.done)
            if not future.exception():
                await stopped(future.result())
        raise


async def in_worker(work: Callable[[], T]) -> T:
    """For what is brief, and may still run git or read much."""
    return await asyncio.wrap_future(_workers(os.getpid()).submit(work))


async def until(condition: Callable[[], object], longest: float = _LONGEST_PAUSE) -> None:
    pause = _FIRST_PAUSE
    while not condition():
        await asyncio.sleep(pause)
        pause = min(pause * _GROWTH, longest)


async def _at_rest(job: Awaited) -> None:
    with job._keeper_pipe() as pipe:
        if pipe is not None:
            loop, closed = asyncio.get_running_loop(), asyncio.Event()
            # The pipe reports an error as soon as the keeper's end of it is closed.
            loop.add_reader(pipe, closed.set)
            try:
                while not (closed.is_set() or job._is_at_rest()):
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_PIPE_PAUSE):
                            await closed.wait()
            finally:
                loop.remove_reader(pipe)
    await until(job._is_at_rest)


@functools.cache
def _workers(_pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_WORKERS, thread_name_prefix="claude-orchestrator")
