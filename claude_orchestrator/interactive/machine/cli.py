"""What the machine knows of its CLI, and the actions that it has chosen since the last event."""

from __future__ import annotations

import math
import re
from collections import deque
from dataclasses import dataclass

from claude_orchestrator.claude.screen import dialogs, keys
from claude_orchestrator.claude.screen.bindings import Key
from claude_orchestrator.claude.screen.status import Activity
from claude_orchestrator.claude.screen.visible import without_invisibles
from claude_orchestrator.claude.stream.turn import api_failure
from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.interactive.machine import timing
from claude_orchestrator.interactive.machine.messages import Action, Payload, StatusSeen, Write

_TRUNCATION = re.compile(r"\[\.\.\.Truncatedtext#.*?\]")
_USAGE_LIMIT = re.compile(r"hit your .*limit|usage limit|out of .*usage", re.IGNORECASE)


class Cli:
    """The facts that all operations share.

    Attributes:
        has_hooks: We started it, with our hooks and our editor. Otherwise there are no turns to
            follow, and only the transcript confirms anything.
        has_person: Someone may be watching it, as in tmux.
        has_mod: Our mod runs in it. Managed settings may forbid that.
        rebound: The keys to which the user has given another meaning.
        status: The latest that it has said; None before it is ready.
        box: The text in the input box, or None if the screen has no box.
        turn: The turn that runs, whoever began it.
        has_queue: Someone has typed a prompt in mid-turn, whose own turn starts with no hook.
        undecided: How many permissions `approve` has yet to decide.
        draft: The person's text that we last set aside. The CLI brings it back after our Enter.
        cleared_at: When we last pressed Ctrl-C.
    """

    def __init__(self, now: float, *, has_hooks: bool, has_person: bool) -> None:
        self.now = now
        self.has_hooks = has_hooks
        self.has_person = has_person
        self.has_mod = False
        self.rebound: frozenset[Key] = frozenset()
        self.status: StatusSeen | None = None
        self.screen = ""
        self.box: str | None = None
        self.turn: Turn | None = None
        self.has_queue = False
        self.last_hook = -math.inf
        self.undecided = 0
        self.draft = ""
        # The machine before this one, perhaps in another process, may just have cleared the box.
        self.cleared_at = now
        self.actions: list[Action] = []
        self.is_screen_fresh = self.wants_screen = False
        self._looked = self._box_changed = -math.inf
        self._gone: deque[tuple[float, str]] = deque()
        self._drawn_dialog, self._drawn = -math.inf, now

    def see(self, screen: str) -> None:
        self.screen, self.is_screen_fresh, self._looked = screen, True, self.now
        if (box := dialogs.draft(screen)) != self.box:
            self.box, self._box_changed = box, self.now

    def is_being_typed_in(self) -> bool:
        is_new = self.now - self._box_changed < timing.DRAFT_STILL
        return self.has_person and bool(self.box) and is_new

    def look(self, every: float = 0) -> bool:
        """Whether the screen and the transcript are as of now. If not, they are asked for."""
        self.wants_screen |= self.now - self._looked >= every
        return self.is_screen_fresh

    def write(self, data: bytes) -> None:
        self.act(Write(data))

    def act(self, action: Action) -> None:
        """For an action after which the screen may be another."""
        self.actions.append(action)
        self.is_screen_fresh = False

    def shown(self) -> str:
        return dialogs.shown(self.screen)

    def lasted(self, activity: Activity) -> float:
        """For how many seconds the status has said this; -1 if it says something else."""
        status = self.status
        return max(0, self.now - status.since) if status and status.activity == activity else -1

    def activity(self) -> Activity:
        """The status, corrected by what the hooks have told."""
        if self.open_dialog() is not None:
            return "waiting"
        patience = 0 if self.has_hooks else timing.SETTLED
        is_busy = self.turn or self.has_queue or self.lasted("idle") < patience
        return "working" if is_busy else "idle"

    def follow_turn(self) -> None:
        """Forget the turn, and the prompts queued behind it, once they are over."""
        turn = self.turn
        if turn and turn.is_over(self.status, self.now) and not self._is_coming_back(turn):
            self.turn = None
        if not self.turn and self.lasted("idle") >= timing.SURELY_SETTLED:
            self.has_queue = False

    def open_dialog(self) -> float | None:
        """When the dialog that is open began, which tells it from the next."""
        status = self.status
        return status.since if status and status.activity == "waiting" else None

    def takes_keys(self) -> bool:
        """False while a dialog is too new for keys. Ask at each tick, to see it being drawn."""
        if (dialog := self.open_dialog()) is None:
            return True
        if dialog != self._drawn_dialog:
            # The status tells of a dialog before it takes the place of the box.
            if self.now - dialog < timing.APPEAR and not (self.look() and self.box is None):
                return False
            self._drawn_dialog, self._drawn = dialog, self.now
        return self.now - self._drawn >= dialogs.STILL_SECONDS

    def may_clear(self) -> bool:
        return self.now - self.cleared_at > timing.BETWEEN_CLEARS

    def note_gone(self, text: str) -> None:
        """We have just taken this text of ours out of the box."""
        self._gone.append((self.now, text))

    def shows_gone_text(self) -> bool:
        """Whether the screen lags behind the hooks and the status. Our text is not a draft."""
        while self._gone and self.now - self._gone[0][0] > timing.SURELY_SETTLED:
            self._gone.popleft()
        return any(self.holds_only(text) for _, text in self._gone)

    def holds_only(self, prompt: str) -> bool:
        """Whether the box has this prompt in it, and no draft."""
        if not self.box:
            return False
        text, ours = _as_shown(self.box), _as_shown(prompt)
        if self.draft and text.startswith(_as_shown(self.draft)):
            return False
        if text and "\n" in self.box:
            # Of a long prompt, the box shows only some lines.
            return all(part in ours for part in _TRUNCATION.split(text))
        return text == ours

    def _is_coming_back(self, turn: Turn) -> bool:
        """A prompt that is interrupted before any reply returns to the box, after the idleness."""
        if turn.end or turn.superseded or self.lasted("idle") > timing.SURELY_SETTLED:
            return False
        return not (self.look() and (turn.has_reply or self.box))


def _as_shown(text: str) -> str:
    """What is left of a text in any box on any screen. Terminals differ on emoji and marks."""
    composed = keys.canonical(without_invisibles(text))
    return dialogs.squeezed("".join(c for c in composed if c.isascii() or c.isalnum()))


@dataclass
class Turn:
    """A prompt that the CLI has accepted, from us or from a person.

    Attributes:
        end: The payload of the Stop or StopFailure that ends it, so far.
        superseded: Another turn has followed it with no idleness in between.
        escaped: We have pressed Escape.
        has_reply: The transcript shows that Claude has said or done something.
    """

    prompt_id: object
    began: float
    end: Payload | None = None
    superseded: bool = False
    escaped: bool = False
    has_reply: bool = False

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

    def is_over(self, status: StatusSeen | None, now: float) -> bool:
        if self.superseded or self.failure():
            return True
        if status is None or status.activity != "idle":
            return False
        if status.since < self.began:
            return now - self.began > timing.STATUS_UNCHANGED
        patience = timing.IDLE_AFTER_ESCAPE if self.escaped else timing.IDLE_UNASKED
        return self.is_answered() or now - status.since > patience

    def text(self) -> str:
        return str((self.end or {}).get("last_assistant_message") or "")

    def failure(self) -> OrchestratorError | None:
        if self.end and self.end["hook_event_name"] == "StopFailure":
            return stop_failure(self.end)
        return None

    def _has_background_work(self) -> bool:
        tasks = (self.end or {}).get("background_tasks") or ()
        return any(task.get("type") != "shell" for task in tasks)


def stop_failure(payload: Payload) -> OrchestratorError:
    said = str(payload.get("last_assistant_message") or "The API call failed")[:2000]
    cause = payload.get("error")
    if cause == "rate_limit" and _USAGE_LIMIT.search(said):
        cause = "usage_limit_reached"
    found = re.search(r"API Error: .{0,40}?\b([45]\d\d)\b", said)
    status = int(found[1]) if found else None
    return api_failure(said.rstrip(". \n") + ".", cause, status, after_reset="ask again")
