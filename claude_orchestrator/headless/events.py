"""A run's events, for `for` and for `async for`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

from claude_orchestrator.claude.stream.events import Event, typed_event
from claude_orchestrator.errors import WaitTimeout
from claude_orchestrator.headless.spec import RunState
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.link import EventReader, JobLink

_LONGEST_PAUSE = 0.05


class EventStream:
    """An iterator and an asynchronous iterator. `timeout` counts from its first step."""

    def __init__(
        self,
        link: JobLink[RunState],
        after: int,
        timeout: float | None,
        *,
        follow: bool,
        check_may_block: Callable[[float | None], None],
    ) -> None:
        self._link = link
        self._after = after
        self._timeout = timeout
        self._is_last_look = not follow
        self._check_may_block = check_may_block
        self._open: tuple[EventReader, Deadline] | None = None
        self._is_closed = False

    def close(self) -> None:
        """Stop early. The run goes on."""
        self._is_closed = True
        if self._open:
            self._open[0].close()

    async def aclose(self) -> None:
        """Do what `close` does."""
        self.close()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        while not (event := self._stored()):
            if not self._open or self._is_closed:
                raise StopIteration
            reader, deadline = self._open
            self._check_may_block(self._timeout)
            self._is_last_look = not self._link.wait_for_more(reader, deadline.left)
        return event

    async def __anext__(self) -> Event:
        import asyncio

        from claude_orchestrator.jobs import awaiting

        await asyncio.sleep(0)  # There may be very many that are stored already.
        while not (event := self._stored()):
            if not self._open or self._is_closed:
                raise StopAsyncIteration
            await awaiting.until(self._has_news, _LONGEST_PAUSE)
            if not self._link.is_alive():
                await awaiting.in_worker(self._link.state)  # It may be lost, and need clearing up.
                self._is_last_look = True
            elif self._open[1].passed and not self._open[0].has_more():
                raise WaitTimeout(
                    f"{self._link.job_id} is still running. Wait again, or cancel it."
                )
        return event

    def __del__(self) -> None:
        self.close()

    def _stored(self) -> Event | None:
        if self._is_closed:
            return None
        self._open = self._open or (
            EventReader(self._link.folder, self._after),
            Deadline(self._timeout),
        )
        if found := self._open[0].next():
            return typed_event(*found)
        if self._is_last_look:
            self.close()
        return None

    def _has_news(self) -> bool:
        assert self._open is not None
        reader, deadline = self._open
        return self._is_closed or reader.has_more() or deadline.passed or not self._link.is_alive()
