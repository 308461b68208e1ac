"""Which of the keys that we press have lost their meaning in the user's `keybindings.json`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from claude_orchestrator.errors import SessionError

Key = Literal["ctrl+x enter", "ctrl+s", "backspace", "ctrl+g", "escape"]

# The actions that we rely on. Ctrl-C cannot be bound.
_ACTIONS: dict[Key, str | None] = {
    "ctrl+x enter": "chat:queueSubmit",
    "ctrl+s": "chat:stash",
    "backspace": None,
    "ctrl+g": "chat:externalEditor",
    "escape": "chat:cancel",
}
_SPELLINGS = {"control": "ctrl", "esc": "escape", "return": "enter"}


def rebound_keys(config: Path) -> frozenset[Key]:
    """A key is lost if it has another action or none, or has become the start of a chord."""
    return frozenset(
        key
        for keys, action in dict(_bindings(config / "keybindings.json")).items()
        for key, usual in _ACTIONS.items()
        if (keys == key and action != usual) or (action and keys.startswith(f"{key} "))
    )


def key_rebound(key: Key, purpose: str, otherwise: str = "") -> SessionError:
    return SessionError(
        f"Claude Code's keybindings.json changes {key!r}, which is needed to {purpose}, so nothing "
        f"was typed. Remove that entry{otherwise}.",
        code="KEY_REBOUND",
    )


def _bindings(path: Path) -> Iterator[tuple[str, object]]:
    """Those that apply in the input box. The CLI passes over a file that it cannot read."""
    try:
        blocks = list(json.loads(path.read_bytes())["bindings"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return
    for block in blocks:
        match block:
            case {"context": "Chat" | "Global", "bindings": dict(bindings)}:
                for keys, action in bindings.items():
                    yield " ".join(map(_usual_spelling, keys.lower().split())), action


def _usual_spelling(keystroke: str) -> str:
    return "+".join(_SPELLINGS.get(part, part) for part in keystroke.split("+"))
