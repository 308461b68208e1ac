"""What a session and its turns have cost, from the CLI's running total. It does no I/O."""

from __future__ import annotations

from typing import NamedTuple


class Reading(NamedTuple):
    """The total of a conversation, which includes what it cost before it was resumed.

    Attributes:
        event: "start" once the mod runs, "turn" and "turn_end" around a turn, "turn_again" as
            it goes on after work in the background, or "other".
    """

    event: str
    conversation: str
    total: float


class Spending:
    """Each conversation's first reading comes before this session spends anything on it.

    Attributes:
        session: All that the session has spent; None until the CLI has said.
        turn: What the turn that `watch_next_turn` meant has cost; None until it has ended.
        is_turn_open: That turn has begun, and its cost is still to come.
    """

    def __init__(self) -> None:
        self.session: float | None = None
        self.turn: float | None = None
        self.is_turn_open = False
        self._last: Reading | None = None
        self._is_watching = False
        self._before_turn: float | None = None

    def watch_next_turn(self) -> None:
        self.turn, self._before_turn, self._is_watching = None, None, True
        self.is_turn_open = False

    def add(self, reading: Reading) -> None:
        last, self._last = self._last, reading
        spent = self.session or 0.0
        if last and last.conversation == reading.conversation:
            spent += max(0, reading.total - last.total)
        self.session = round(spent, 10)
        if reading.event == "turn":
            self._before_turn = self.session if self._is_watching else None
            self.is_turn_open, self._is_watching = self._is_watching, False
        elif reading.event == "turn_again":
            self.is_turn_open = self._before_turn is not None
        elif reading.event == "turn_end" and self.is_turn_open:
            self.turn, self.is_turn_open = round(self.session - (self._before_turn or 0), 10), False
