"""The CLI's dialogs and its input box, in the text of a screen."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from claude_orchestrator.claude.locate import typed_name
from claude_orchestrator.errors import NotTrusted, OrchestratorError, SessionError
from claude_orchestrator.text import printable

Kind = Literal["trust", "api_key", "mcp_server", "settings_error", "onboarding", "unknown"]

UP, DOWN, ENTER = b"\x1b[A", b"\x1b[B", b"\r"
POINTER = "\u276f"
# A dialog is judged once it has stood still this long. It is drawn in several writes, and for up
# to 0.25 s it ignores Enter, after which its pointer goes back to the default row.
STILL_SECONDS = 0.4
# A key that has changed nothing by then was lost or undone.
_KEY_SECONDS = 2.0
_MOST_KEYS = 6
# Matched with all spaces removed, since a narrow terminal wraps anywhere.
_TITLES: dict[Kind, tuple[str, ...]] = {
    "trust": (
        *("Trust this folder?", "Trust this repository?"),
        *("Do you trust the files in", "Quick safety check"),
    ),
    "api_key": ("Detected a custom API key",),
    "mcp_server": ("New MCP server found", "new MCP servers found"),
    "settings_error": ("Settings Error",),
    "onboarding": ("Choose the text style", "Select login method"),
}
_ADVICE: dict[Kind, str] = {
    "api_key": "The CLI asks whether to use the API key in its environment.",
    "mcp_server": "The CLI asks whether to use the project's MCP servers.",
    "settings_error": "The CLI found a settings file that is not valid.",
    "onboarding": "The CLI has not been set up for this user.",
    "unknown": "The CLI shows a dialog that this version does not know.",
}
_ROW = re.compile(rf"[\s│]*(?P<pointer>[{POINTER}>]\s*)?(?:\d+\.\s*)?(?P<label>.*?)[\s│]*")
_ANSWER = re.compile(r"(Yes|No)(,|$)")
_FOOTER = re.compile(r"enterto(confirm|continue|select)|escto(cancel|exit|reject)")
# Only the box's own borders start in the first column, unless the session's name fills the top one.
_BORDER = re.compile(r"─| \S.* ─$")
_SCROLLED = re.compile(r"─* ↑ \d+")
_PLACEHOLDER = re.compile(r'Try "[^\n]*"|Send a message to try again|Once fixed, send a message')
_STASHED = re.compile(r"(draft|\u203a) stashed")
_MODE = re.compile(r"\s*(?:-- \w+ --\s*)?[\u23f5\u23f8]+ (.+?) on\b")
_MODES = {
    "manual mode": "manual",
    "accept edits": "acceptEdits",
    "plan mode": "plan",
    "auto mode": "auto",
    "don't ask": "dontAsk",
    "bypass permissions": "bypassPermissions",
}
# The line that stands in for the spinner; a prompt or a reply starts with another mark.
_REJECTED = re.compile(r"^[^\s\u25cf\u23fa\u276f] 401 .*retrying in .*attempt (?!1/)\d+/", re.M)


@dataclass(frozen=True)
class Dialog:
    """A dialog, and the screen that showed it."""

    kind: Kind
    screen: str

    def error(self) -> OrchestratorError:
        """What to raise when it is not ours to answer."""
        shown = printable(self.screen.strip("\n"))
        if self.kind == "trust":
            return NotTrusted(
                "The CLI asks whether this folder is trusted. Pass trust=True if it is, or run "
                f"`{typed_name()}` there once and answer. It shows:\n{shown}",
                screen=self.screen,
            )
        return SessionError(
            f"{_ADVICE[self.kind]} No key was sent to it. Run `{typed_name()}` in that folder "
            f"once, and answer it there. It shows:\n{shown}",
            code="STARTUP_DIALOG",
            dialog=self.kind,
            screen=self.screen,
        )


class TrustKeys:
    """Chooses the keys for one start of the CLI."""

    def __init__(self, *, trust: bool) -> None:
        self._trust = trust
        self._pressed: list[bytes] = []
        self._pressed_at, self._pressed_on = 0.0, ""

    def next(self, dialog: Dialog, now: float) -> bytes | None:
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
        if dialog.screen == self._pressed_on and now - self._pressed_at < _KEY_SECONDS:
            return None
        if key is None or len(self._pressed) >= _MOST_KEYS:
            raise NotTrusted(
                f"The CLI's trust dialog could not be answered. Run `{typed_name()}` in that "
                f"folder once, and answer it there. It shows:\n{printable(dialog.screen.strip())}",
                screen=dialog.screen,
            )
        self._pressed.append(key)
        self._pressed_at, self._pressed_on = now, dialog.screen
        return key


def find_dialog(screen: str) -> Dialog | None:
    """The dialog on the screen. A resumed conversation that only quotes one is not mistaken."""
    if input_box(screen) is not None:
        return None
    text = squeezed(screen).lower()
    has_menu = any(row["pointer"] for row in _rows(screen))
    for kind, titles in _TITLES.items():
        if has_menu and any(squeezed(title).lower() in text for title in titles):
            return Dialog(kind, screen)
    last_lines = squeezed("".join(screen.strip().splitlines()[-3:])).lower()
    return Dialog("unknown", screen) if _FOOTER.search(last_lines) else None


def trust_key(screen: str) -> bytes | None:
    """The next key towards accepting trust: UP, DOWN or ENTER. None if that cannot be told.

    Send one key, and ask again once the screen has changed.
    """
    dialog = find_dialog(screen)
    answers = [row for row in _rows(screen) if _ANSWER.match(row["label"])]
    chosen = [number for number, row in enumerate(answers) if row["pointer"]]
    yes = [number for number, row in enumerate(answers) if row["label"].startswith("Yes")]
    if not (dialog and dialog.kind == "trust" and len(chosen) == len(yes) == 1):
        return None
    return ENTER if chosen == yes else DOWN if chosen < yes else UP


def has_stash(screen: str) -> bool:
    """Whether a draft is set aside. Ctrl-S then brings it back, or puts another in its place."""
    return bool(_STASHED.search(screen))


def permission_mode(screen: str) -> str | None:
    """The mode in the line under the input box, if that shows one."""
    if input_box(screen) is None:
        return None
    # A status line may say anything, but it stands above that line.
    found = _MODE.match(screen.rstrip().rpartition("\n")[2])
    return _MODES.get(found[1]) if found else None


def input_box(screen: str) -> str | None:
    """What the input box shows, or None if there is no box. In shell mode it starts with "!"."""
    lines = screen.split("\n")
    borders = [number for number, line in enumerate(lines) if _BORDER.match(line)]
    if borders and _SCROLLED.match(lines[borders[-1]]):
        borders.append(len(lines))  # A low terminal has no room for the bottom of a full box.
    if len(borders) < 2:
        return None
    inside = "\n".join(lines[borders[-2] + 1 : borders[-1]])
    is_box = inside.startswith((POINTER, "!")) or _SCROLLED.match(lines[borders[-2]])
    return inside.removeprefix(POINTER).strip() if is_box else None


def draft(screen: str) -> str | None:
    """Like `input_box`, without the hint that an empty box may show."""
    text = input_box(screen)
    return "" if text and _PLACEHOLDER.fullmatch(text) else text


def is_rejected_again(screen: str) -> bool:
    """The CLI retries a rejected key for minutes. One retry is enough to renew a token."""
    return bool(_REJECTED.search(screen))


def shown(screen: str) -> str:
    """The screen, for the end of an error's message."""
    return printable("\n".join(["The screen shows:", *filter(str.strip, screen.split("\n"))]))


def squeezed(text: str) -> str:
    """The text without white space, for comparing it with what a screen has wrapped."""
    return "".join(text.split())


def _rows(screen: str) -> list[re.Match[str]]:
    return [row for line in screen.split("\n") if (row := _ROW.fullmatch(line.strip()))]
