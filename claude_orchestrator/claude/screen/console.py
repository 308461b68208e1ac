"""An interactive CLI in a terminal: what it is doing, and the few keys that we press in it."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import Protocol

from claude_orchestrator.claude.locate import typed_name
from claude_orchestrator.claude.screen import keys
from claude_orchestrator.claude.screen.dialogs import (
    ENTER,
    STILL_SECONDS,
    find_dialog,
    input_box,
    squeezed,
)
from claude_orchestrator.claude.screen.status import Status
from claude_orchestrator.claude.screen.trust import TrustKeys
from claude_orchestrator.errors import Busy, DeadlineExceeded, SessionError
from claude_orchestrator.text import printable

# Waits until the condition holds, or returns False after that many seconds. It raises if the CLI
# has ended.
Wait = Callable[[Callable[[], object], float | None], bool]

_REDRAW_SECONDS = 1.0
# How long to wait for what the CLI is expected to show by itself: a dialog, or text in the box.
_APPEAR_SECONDS = 3.0
# Two presses of Ctrl-C in quick succession end the CLI.
_BETWEEN_CLEARS_SECONDS = 1.2
_TRUNCATION = re.compile(r"\[\.\.\.Truncatedtext#.*?\]")
_PLACEHOLDER = re.compile(r'Try "[^\n]*"|Send a message to try again|Once fixed, send a message')
# The line that stands in for the spinner; a prompt or a reply starts with another mark.
_REJECTED = re.compile(r"^[^\s\u25cf\u23fa\u276f] 401 .*retrying in .*attempt (?!1/)\d+/", re.M)


class Terminal(Protocol):
    def write(self, data: bytes) -> None: ...
    def screen(self) -> str: ...


class Console:
    """No key is pressed before the screen shows what it is meant for."""

    def __init__(self, terminal: Terminal, read: Callable[[], Status | None], wait: Wait) -> None:
        self.terminal = terminal
        self.wait = wait
        self._read = read
        self._status: Status | None = None
        # The console before this one, perhaps in another process, may just have cleared the box.
        self._cleared_at = time.monotonic()
        self._room_made_at = 0.0
        self._draft = ""
        self._drawn_dialog, self._drawn_at = 0.0, 0.0

    def status(self) -> Status | None:
        """The latest that the CLI has said; None before it is ready."""
        self._status = self._read() or self._status
        return self._status

    def lasted(self, activity: str) -> float:
        """For how many seconds this has been the activity; -1 if it is not."""
        status = self.status()
        return max(0, time.time() - status.since) if status and status.activity == activity else -1

    def box(self) -> str | None:
        """The text in the input box, or None if there is no box."""
        text = input_box(self.terminal.screen())
        return "" if text and _PLACEHOLDER.fullmatch(text) else text

    def is_rejected_again(self) -> bool:
        """The CLI retries a rejected key for minutes. One retry is enough to renew a token."""
        return bool(_REJECTED.search(self.terminal.screen()))

    def shown(self) -> str:
        """The end of an error's message."""
        lines = [line for line in self.terminal.screen().split("\n") if line.strip()]
        return printable("\n".join(["The screen shows:", *lines]))

    def await_ready(self, *, trust: bool, timeout: float | None) -> None:
        """Wait for the input box, accepting the trust dialog if told to, and no other."""
        trust_keys, seen, act_at = TrustKeys(trust=trust), "", 0.0

        def ready() -> bool:
            nonlocal seen, act_at
            screen = self.terminal.screen()
            if input_box(screen) is not None:
                return self.status() is not None
            if screen != seen:
                seen, act_at = screen, time.monotonic() + STILL_SECONDS
            dialog = find_dialog(screen) if time.monotonic() >= act_at else None
            if dialog and (key := trust_keys.next(dialog)):
                self.terminal.write(key)
            return False

        if not self.wait(ready, timeout):
            raise DeadlineExceeded(
                f"The CLI was not ready for a prompt after {timeout:g} s. Run `{typed_name()}` in "
                f"that folder to see why, or allow it longer. {self.shown()}"
            )

    def refuse_dialog(self) -> None:
        """Raise if a dialog is open, since Enter would answer it."""
        status = self.status()
        if status and status.activity == "waiting":
            raise Busy(
                f"The CLI is waiting for an answer ({status.waiting_for}), so nothing was typed. "
                f"Answer or close the dialog first. {self.shown()}",
                code="DIALOG_OPEN",
            )

    def open_dialog(self) -> float | None:
        """When the dialog that is open began, which tells it from the next."""
        status = self.status()
        return status.since if status and status.activity == "waiting" else None

    def is_listening(self) -> bool:
        """False while a dialog is too new for keys. Ask often, so that its drawing is seen."""
        if (dialog := self.open_dialog()) is None:
            return True
        if dialog != self._drawn_dialog:
            # The status tells of a dialog before it takes the place of the box.
            if time.time() - dialog < _APPEAR_SECONDS and self.box() is not None:
                return False
            self._drawn_dialog, self._drawn_at = dialog, time.monotonic()
        return time.monotonic() - self._drawn_at >= STILL_SECONDS

    def make_room(self) -> None:
        """Have an empty box. The CLI itself brings a stashed draft back after our Enter."""
        self._room_made_at = time.time()
        if self._draft:
            # After text that starts with "/", it comes back only as the CLI turns idle.
            self.wait(self.box, _REDRAW_SECONDS)
            self._draft = ""
        if self.box() == "":
            return
        self.wait(lambda: self.box() is not None, _REDRAW_SECONDS)
        if draft := self.box():
            self.terminal.write(keys.STASH)
            # What does not go away is the CLI's own suggestion, which typing replaces.
            if self.wait(lambda: self.box() != draft, _REDRAW_SECONDS):
                self._draft = draft
        left = self.box()
        if left is None or left.startswith("!"):
            raise SessionError(
                "The CLI shows no input box for prompts, so nothing was typed. Close what is open "
                f"in it. {self.shown()}",
                code="NO_INPUT_BOX",
            )

    def enter(self, text: str) -> None:
        """Type checked text into an empty box, and submit it."""
        self.refuse_dialog()
        self.terminal.write(keys.pasted(text) + ENTER)

    def take_back_blocked(self, prompt: str) -> None:
        """The CLI puts a blocked prompt back into the box, where it would pass for a draft."""

        def is_back() -> bool:
            # Status and screen may both still be those from before our Enter.
            idle_again = 0 <= self.lasted("idle") < time.time() - self._room_made_at
            return idle_again and self.box() not in (None, "", self._draft)

        self.wait(is_back, _APPEAR_SECONDS)
        # Otherwise the draft is back too, though it may have scrolled out of sight.
        if not self._draft or prompt.lstrip().startswith("/"):
            self.take_back(prompt)

    def take_back(self, prompt: str) -> None:
        """Empty the box if it holds this prompt and no draft, as after an early interrupt."""
        if not self._holds(prompt):
            return
        self.wait(lambda: time.monotonic() - self._cleared_at > _BETWEEN_CLEARS_SECONDS, None)
        # A person may have acted meanwhile, and in their turn Ctrl-C would interrupt it.
        if self._holds(prompt) and self.lasted("idle") >= 0:
            self.terminal.write(keys.CLEAR)
            self.wait(lambda: not self._holds(prompt), _REDRAW_SECONDS)
            self._cleared_at = time.monotonic()

    def _holds(self, prompt: str) -> bool:
        box = self.box() or ""
        text, ours = _as_shown(box), _as_shown(prompt)
        if not box or (self._draft and text.startswith(_as_shown(self._draft))):
            return False
        if text and "\n" in box:
            # Of a long prompt, the box shows only some lines.
            return all(part in ours for part in _TRUNCATION.split(text))
        return text == ours


def _as_shown(text: str) -> str:
    """What is left of a text in any box on any screen. Terminals differ on emoji and marks."""
    composed = keys.canonical(keys.without_invisibles(text))
    return squeezed("".join(c for c in composed if c.isascii() or c.isalnum()))
