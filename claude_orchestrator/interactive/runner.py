"""The I/O around the machine that sessions and `TmuxController` share."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from claude_orchestrator.claude.screen import keys
from claude_orchestrator.claude.screen.bindings import Key, rebound_keys
from claude_orchestrator.claude.screen.status import Status
from claude_orchestrator.claude.stream.transcript import Transcript, written_at
from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.interactive.machine import messages as m
from claude_orchestrator.interactive.machine.machine import Machine


class Runner:
    """Tells a machine what its CLI shows, and carries out the machine's actions.

    Attributes:
        status: The latest that the CLI has said; None before it is ready.
    """

    def __init__(self, machine: Machine, config: Path) -> None:
        self.status: Status | None = None
        self._machine = machine
        self._config = config
        self._transcript: Transcript | None = None
        self._rebound: frozenset[Key] = frozenset()
        self._must_look = False

    def step(self) -> None:
        """Tell all that has happened, with the screen if the machine asks for it."""
        self._tell_news(with_screen=False)
        if self._must_look:
            self._must_look = False
            self._tell_news(with_screen=True)

    def tell(self, event: m.Event, now: float | None = None) -> None:
        now = now or time.monotonic()
        for action in self._machine.handle(now, event):
            try:
                self._perform(action)
            except OrchestratorError as error:
                if not isinstance(action, m.Fallible):
                    raise
                self.tell(m.Failed(action, error), now)
                return

    def _tell_news(self, *, with_screen: bool) -> None:
        # The time is taken first and the hooks last, so that a pause of this process can make
        # nothing seem to have lasted with no hook.
        now = time.monotonic()
        tick = m.ScreenSeen(self._screen()) if with_screen else m.Tick()
        for event in self._observations(with_transcript=with_screen):
            self.tell(event, now)
        for event in self._arrivals():
            self.tell(event, now)
        self.tell(tick, now)

    def _observations(self, *, with_transcript: bool) -> Iterator[m.Event]:
        # The CLI's times are by the wall clock, which may jump.
        offset = time.monotonic() - time.time()
        if (status := self._read_status()) and status != self.status:
            if not self.status or self.status.session_id != status.session_id:
                self._transcript = Transcript(self._config, status.session_id)
            is_new = not self.status or self.status[:2] != status[:2]
            self.status = status
            if is_new:
                yield m.StatusSeen(status.activity, status.since + offset, status.waiting_for)
        # The CLI takes up a change to the file while it runs.
        if with_transcript and (rebound := rebound_keys(self._config)) != self._rebound:
            self._rebound = rebound
            yield m.KeysRebound(rebound)
        for entry in self._transcript.news() if self._transcript and with_transcript else ():
            yield m.EntrySeen(entry, (written_at(entry) or time.time()) + offset)

    def _perform(self, action: m.Action) -> None:
        """Carry out the actions that any CLI needs."""
        match action:
            case m.Look():
                self._must_look = True
            case m.Write(data):
                self._write(data)
            case m.CheckPrompt(text) if self.status:
                keys.refuse_mentions(text, Path(self.status.cwd))

    def _arrivals(self) -> Iterable[m.Event]:
        """The hooks, orders and other events that have come by themselves."""
        return ()

    def _read_status(self) -> Status | None:
        raise NotImplementedError

    def _screen(self) -> str:
        raise NotImplementedError

    def _write(self, data: bytes) -> None:
        raise NotImplementedError
