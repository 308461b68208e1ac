"""Answering the trust dialog, and no other."""

from __future__ import annotations

import time

from claude_orchestrator.claude.locate import typed_name
from claude_orchestrator.claude.screen.dialogs import (
    DOWN,
    ENTER,
    KEY_SECONDS,
    UP,
    Dialog,
    trust_key,
)
from claude_orchestrator.errors import NotTrusted
from claude_orchestrator.text import printable

_MOST_KEYS = 6


class TrustKeys:
    """Chooses the keys for one start of the CLI."""

    def __init__(self, *, trust: bool) -> None:
        self._trust = trust
        self._pressed: list[bytes] = []
        self._pressed_at, self._pressed_on = 0.0, ""

    def next(self, dialog: Dialog) -> bytes | None:
        """The key to press at a dialog that stands still, or None to wait and ask again.

        Raises:
            OrchestratorError: The dialog is not ours to answer, or does not follow our keys.
        """
        if not (self._trust and dialog.kind == "trust"):
            raise dialog.error()
        key = trust_key(dialog.screen)
        # If an Enter is only late, a second would answer the next dialog. So it counts as ignored
        # only once the pointer has left "Yes".
        if self._pressed[-1:] == [ENTER] and key not in (UP, DOWN):
            return None
        if dialog.screen == self._pressed_on and time.monotonic() - self._pressed_at < KEY_SECONDS:
            return None
        if key is None or len(self._pressed) >= _MOST_KEYS:
            raise NotTrusted(
                f"The CLI's trust dialog could not be answered. Run `{typed_name()}` in that "
                f"folder once, and answer it there. It shows:\n{printable(dialog.screen.strip())}",
                screen=dialog.screen,
            )
        self._pressed.append(key)
        self._pressed_at, self._pressed_on = time.monotonic(), dialog.screen
        return key
