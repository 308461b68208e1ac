"""`async def` callbacks: running them on the caller's event loop, from a thread of ours.

A program that has not imported asyncio has no loop, and does not pay for that import here.
"""

from __future__ import annotations

import contextvars
import sys
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from claude_orchestrator.errors import Cancelled, InvalidInput

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Loop: TypeAlias = "AbstractEventLoop | None"

_LOOK_SECONDS = 0.1
# The loop for which a thread of ours starts a job.
on_behalf_of: contextvars.ContextVar[Loop] = contextvars.ContextVar("on_behalf_of", default=None)
# Set once nobody waits for the callback that this thread runs.
withdrawn: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("withdrawn")
# The loop of each running job that has such callbacks, so that an attached handle knows it too.
by_job: dict[str, Loop] = {}


def running_loop() -> Loop:
    try:
        return sys.modules["asyncio"].get_running_loop()  # type: ignore[no-any-return]
    except (KeyError, AttributeError, RuntimeError):
        return None


def loop_for(callbacks: Iterable[object]) -> Loop:
    """The loop that will run those of the callbacks that are `async def`, if any is."""
    for function in filter(_is_async, filter(callable, callbacks)):
        if loop := on_behalf_of.get() or running_loop():
            return loop
        raise InvalidInput(
            f"The callback {getattr(function, '__name__', type(function).__name__)} is `async def`,"
            " and no event loop runs in this thread. Start the job from a coroutine, or pass a "
            "plain function."
        )
    return None


def called(loop: Loop, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What the function returns, or for an `async def`, what it comes to on the loop."""
    if loop is None or not _is_async(function):
        return function(*args, **kwargs)
    import asyncio
    from concurrent.futures import wait

    given_up = withdrawn.get(threading.Event())
    if not loop.is_closed():
        future = asyncio.run_coroutine_threadsafe(function(*args, **kwargs), loop)
        # A future that is cancelled wakes no waiter.
        while not (future.done() or given_up.is_set() or loop.is_closed()):
            wait([future], _LOOK_SECONDS)
        if future.done():
            return future.result()
        if not loop.is_closed():
            future.cancel()
    raise Cancelled("The callback's job, or its event loop, has ended.")


def check_may_block(loop: Loop) -> None:
    """For a wait on a job whose callbacks run on this loop."""
    if loop is not None and loop is running_loop():
        raise InvalidInput(
            "This wait would block the event loop that must run the job's `async def` callbacks. "
            "Use `await job`, `await arun(...)`, `async for` or asyncio.to_thread()."
        )


def _is_async(function: Callable[..., Any]) -> bool:
    import inspect

    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
