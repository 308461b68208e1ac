"""Traces of the real CLI, and their replay.

A trace has a line of JSON for the machine's options, and then `[seconds, type, fields]` for each
event and action. `record.py` makes them.
"""

import json
from collections import deque
from typing import NamedTuple

from claude_orchestrator.interactive.machine import messages as m
from claude_orchestrator.jobs.state import Order
from tests.interactive.machine.harness import Harness, outcome_of
from tests.support import PROJECT

FOLDER = PROJECT / "tests/fixtures/traces"
# The actions that the CLI reacts to.
CAUSES = (m.Write, m.LoadByEditor, m.AnswerHook, m.PassKeys)
REACTIONS = (m.Hook, m.StatusSeen, m.EntrySeen, m.ScreenSeen, m.EditorRan)


def fields_of(message):
    match message:
        case m.Write(data):
            return {"keys": data.decode()}
        case m.PassKeys(order):
            return {"keys": order.keys + order.enter}
        case m.Finish():
            return {"outcome": outcome_of(message)}
    return vars(message)


class Line(NamedTuple):
    time: float
    kind: type
    fields: dict


class Reaction(NamedTuple):
    """It came `after` so many seconds from the last of so many `causes`."""

    line: Line
    causes: int
    after: float
    delay: float


class Replay(Harness):
    """The CLI's part of a trace, in which nothing happens before the action that led to it.

    Args:
        delay: Given a type of event, how late the next one is. Those of one type keep their order.
    """

    def __init__(self, path, delay=lambda _: 0):
        options, *rows = map(json.loads, path.read_text().splitlines())
        super().__init__(**options)
        self.lines = [Line(time, getattr(m, name), fields) for time, name, fields in rows]
        self._delay = delay
        self._coming = {kind: deque() for kind in REACTIONS}
        self._orders_given = []

    @property
    def recorded_causes(self):
        return [(line.kind, line.fields) for line in self.lines if line.kind in CAUSES]

    @property
    def causes(self):
        return [(type(action), fields_of(action)) for action in self.actions(CAUSES)]

    def run(self):
        causes, caused_at, finishes, previous = 0, 0, 0, self.lines[0]
        for line in self.lines:
            if line.kind in REACTIONS:
                late = self._delay(line.kind)
                self._coming[line.kind].append(Reaction(line, causes, line.time - caused_at, late))
                continue
            if issubclass(line.kind, Order):
                # A caller's next order follows an outcome at once. Others wait for what they saw.
                is_next = previous.kind is m.Finish and line.time - previous.time < 0.01
                self._catch_up(finishes, with_reactions=not is_next)
                self._orders_given.append(self.now)
                self.tell(line.kind(**line.fields))
            if line.kind is m.Finish:
                finishes += 1
            else:
                causes, caused_at = causes + 1, line.time
            previous = line
        self._catch_up(finishes, with_reactions=True)
        return self

    def tick(self):
        acted = [time for time, action in self.log if isinstance(action, CAUSES)]
        caused_at = sorted([0, *acted, *self._orders_given])
        for coming in self._coming.values():
            while coming and coming[0].causes < len(caused_at):
                line, causes, after, delay = coming[0]
                happened = caused_at[causes] + after
                if self.now < happened + delay:
                    break
                coming.popleft()
                self._deliver(line, happened - line.time)
        super().tick()

    def _catch_up(self, finishes, *, with_reactions):
        self.wait_until(lambda: len(self.outcomes) >= finishes)
        self.wait_until(lambda: not (with_reactions and any(self._coming.values())))

    def _deliver(self, line, shift):
        match event := line.kind(**line.fields):
            case m.ScreenSeen(text):
                self.screen = text
            case m.EntrySeen(entry, made):
                self.unread.append(m.EntrySeen(entry, made + shift))
            case m.StatusSeen(activity, since, waiting_for):
                self.tell(m.StatusSeen(activity, since + shift, waiting_for))
            case _:
                self.tell(event)
