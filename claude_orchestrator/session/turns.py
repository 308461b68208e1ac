"""Which turn is whose, and when it is over, from the CLI's hooks and its status."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass, field
from itertools import zip_longest

from claude_orchestrator.claude.screen.keys import canonical, without_invisibles
from claude_orchestrator.claude.screen.status import Status
from claude_orchestrator.claude.stream.failures import api_failure
from claude_orchestrator.claude.stream.transcript import Transcript, is_reply
from claude_orchestrator.errors import Busy, OrchestratorError, SessionError
from claude_orchestrator.session.hooks import Payload

# An interrupt fires no hook, so it shows only as idleness that lasts. A failure's hook may come a
# little after the idleness, and a status from before the prompt may linger.
_IDLE_AFTER_ESCAPE, _IDLE_UNASKED, _IDLE_UNCHANGED = 0.15, 1.0, 5.0
_USAGE_LIMIT = re.compile(r"hit your .*limit|usage limit|out of .*usage", re.IGNORECASE)


@dataclass
class Turn:
    """A prompt that the CLI has accepted, from us or from a person.

    Attributes:
        record: The transcript from the prompt on.
        end: The payload of the Stop or StopFailure that ends it, so far.
        superseded: Another turn has followed it with no idleness in between.
        escaped: We have pressed Escape.
    """

    prompt_id: object
    record: Transcript
    began: float = field(default_factory=time.time)
    end: Payload | None = None
    superseded: bool = False
    escaped: bool = False
    _has_reply: bool = False

    def take_end(self, payload: Payload) -> None:
        """A Stop hook that blocks, or work in the background, makes a turn end more than once."""
        is_next = self.end is None or payload.get("stop_hook_active")
        if self._has_background_work() or (is_next and payload.get("prompt_id") == self.prompt_id):
            self.end = payload
        else:
            self.superseded = True

    def goes_on_with(self, prompt: Payload) -> bool:
        """A prompt that is sent in mid-turn carries the running turn's id."""
        same = self.end is None and prompt.get("prompt_id") == self.prompt_id
        return same or self._has_background_work()

    def is_answered(self) -> bool:
        return self.end is not None and not self._has_background_work()

    def has_reply(self) -> bool:
        self._has_reply = self._has_reply or any(map(is_reply, self.record.news()))
        return self._has_reply

    def is_over(self, status: Status | None) -> bool:
        if self.superseded or self.failure():
            return True
        if status is None or status.activity != "idle":
            return False
        if self.is_answered():
            return True
        patience = _IDLE_AFTER_ESCAPE if self.escaped else _IDLE_UNASKED
        if status.since < self.began:
            return time.time() - self.began > _IDLE_UNCHANGED
        return time.time() - status.since > patience

    def text(self) -> str:
        return str((self.end or {}).get("last_assistant_message") or "")

    def failure(self) -> OrchestratorError | None:
        failed = self.end is not None and self.end["hook_event_name"] == "StopFailure"
        return stop_failure(self.end) if self.end and failed else None

    def _has_background_work(self) -> bool:
        tasks = (self.end or {}).get("background_tasks") or ()
        return any(task.get("type") != "shell" for task in tasks)


@dataclass
class Delivery:
    """A prompt that we have typed. The CLI tells us what it got, before the model gets it."""

    text: str
    turn: Turn | None = None
    refusal: OrchestratorError | None = None
    withdrawal: OrchestratorError | None = None

    def is_settled(self) -> bool:
        return bool(self.turn or self.refusal)

    def resembles(self, received: str) -> bool:
        """Whether this is our prompt, if perhaps altered, and not one that a person sent."""
        return _letters(self.text) in _letters(received) or "[Image #" in received

    def judge(self, received: str, *, other_turn_runs: bool) -> OrchestratorError | None:
        """Why the prompt must be held back."""
        if self.withdrawal:
            return self.withdrawal
        if other_turn_runs:
            return Busy("Someone else's prompt came first, so this one was withdrawn. Ask again.")
        wanted, got = canonical(self.text), canonical(received)
        if wanted == got:
            return None
        at = next(n for n, (a, b) in enumerate(zip_longest(wanted, got)) if a != b)
        return SessionError(
            f"The CLI altered the prompt at position {at}, from {wanted[at : at + 20]!a} to "
            f"{got[at : at + 20]!a}, so it was withdrawn. Change that part, or use run(), which "
            "takes any text.",
            code="PROMPT_ALTERED",
        )


def stop_failure(payload: Payload) -> OrchestratorError:
    said = str(payload.get("last_assistant_message") or "The API call failed")[:2000]
    cause = payload.get("error")
    if cause == "rate_limit" and _USAGE_LIMIT.search(said):
        cause = "usage_limit_reached"
    found = re.search(r"API Error: .{0,40}?\b([45]\d\d)\b", said)
    error = api_failure(said.rstrip(". \n") + ".", cause, int(found[1]) if found else None)
    error.args = (str(error).replace("go on with follow_up()", "ask again"),)
    return error


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", canonical(without_invisibles(text)))
