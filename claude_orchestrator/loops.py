"""`async def` callbacks: running them on the caller's event loop, from a thread of ours.

A program that has not imported asyncio has no loop, and does not pay for that import here.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeAlias

from claude_orchestrator.errors import Cancelled, InvalidInput

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_LOOK_SECONDS = 0.1
# How long a coroutine that nobody expected may wait for its loop, which a wait of ours may block.
_START_SECONDS = 10


class CallerLoop:
    """The event loop from which a job with callbacks was started.

    Attributes:
        is_needed: Whether one is `async def`. A plain one may still return a coroutine.
    """

    def __init__(self, loop: AbstractEventLoop, *, is_needed: bool) -> None:
        self.loop = loop
        self.is_needed = is_needed

    def renew(self) -> None:
        """A conversation may outlive its loop, as from one `asyncio.run` to the next."""
        if self.loop.is_closed() and (loop := running_loop()):
            self.loop = loop
        elif self.loop.is_closed() and self.is_needed:
            raise InvalidInput(
                "The event loop of the `async def` callbacks is closed. Call this from a coroutine."
            )


Loop: TypeAlias = CallerLoop | None

# The loop for which a thread of ours starts a job.
on_behalf_of: ContextVar[AbstractEventLoop | None] = ContextVar("on_behalf_of", default=None)
# Tells whether anyone still waits for the callback that this thread runs.
is_withdrawn: ContextVar[Callable[[], bool]] = ContextVar("is_withdrawn", default=lambda: False)
# The loop of each running job, by its id, so that an attached handle knows it too.
by_job: dict[str, Loop] = {}


def running_loop() -> AbstractEventLoop | None:
    try:
        return sys.modules["asyncio"].get_running_loop()  # type: ignore[no-any-return]
    except (KeyError, AttributeError, RuntimeError):
        return None


def loop_for(callbacks: Iterable[object]) -> Loop:
    """The loop for these callbacks. Raises if one is `async def`, and no loop could run it."""
    functions = [function for function in callbacks if callable(function)]
    needing = list(filter(_is_async, functions))
    if functions and (loop := on_behalf_of.get() or running_loop()):
        return CallerLoop(loop, is_needed=bool(needing))
    if needing:
        raise _no_loop(needing[0], "is `async def`")
    return None


def called(caller: Loop, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What the function returns, or if that is a coroutine, what it comes to on the loop."""
    value = function(*args, **kwargs)
    if not isinstance(value, CoroutineType):
        return value
    if caller is None or caller.loop.is_closed():
        value.close()
        raise _no_loop(function, "has returned a coroutine")
    import asyncio
    from concurrent.futures import wait

    loop, has_begun = caller.loop, threading.Event()
    loop.call_soon_threadsafe(has_begun.set)
    if not (caller.is_needed or has_begun.wait(_START_SECONDS)):
        value.close()
        raise _would_block()
    future = asyncio.run_coroutine_threadsafe(value, loop)
    # A future that is cancelled wakes no waiter.
    while not (wait([future], _LOOK_SECONDS).done or future.done()):
        if loop.is_closed() or is_withdrawn.get()():
            with contextlib.suppress(RuntimeError):
                future.cancel()
            raise Cancelled("The callback's job, or its event loop, has ended.")
    return future.result()


def check_may_block(*callers: Loop) -> None:
    """Raise if a wait here would block one of these loops, which a job's callbacks need."""
    if any(caller and caller.is_needed and caller.loop is running_loop() for caller in callers):
        raise _would_block()


def _would_block() -> InvalidInput:
    return InvalidInput(
        "This wait would block the event loop that must run the job's `async def` callbacks. "
        "Use `await job`, `await arun(...)` or `async for`."
    )


def _no_loop(function: object, fault: str) -> InvalidInput:
    return InvalidInput(
        f"The callback {getattr(function, '__name__', type(function).__name__)} {fault}, and no "
        "event loop runs where the job was started. Start it from a coroutine, or pass a plain "
        "function."
    )


def _is_async(function: Callable[..., Any]) -> bool:
    import inspect

    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
