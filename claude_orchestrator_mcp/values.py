"""The values of flags and variables, read as people type them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from claude_orchestrator import InvalidInput


@dataclass(frozen=True)
class Value:
    """Some text, and the flag or variable that it came from. A blank one counts as unset."""

    name: str
    text: str

    @classmethod
    def of(cls, name: str, text: str | None) -> Value:
        return cls(name, _bare(text or ""))

    def __bool__(self) -> bool:
        return bool(self.text)

    def refused(self, advice: str) -> InvalidInput:
        return InvalidInput(f"{self.name} is {self.text!r:.200}. {advice}")

    def entries(self) -> list[str]:
        return [entry for entry in map(_bare, self.text.split(",")) if entry]

    def choice(self, choices: Sequence[str], default: str) -> str:
        if self and self.text.lower() not in choices:
            raise self.refused(f"Use one of: {', '.join(choices)}.")
        return self.text.lower() or default

    def number(self, low: int, high: int, default: int) -> int:
        if not self:
            return default
        if not (self.text.isdecimal() and len(self.text) < 20 and low <= int(self.text) <= high):
            raise self.refused(f"Use a whole number from {low} to {high}.")
        return int(self.text)

    def path(self) -> Path:
        return Path(os.path.realpath(os.path.expanduser(self.text or ".")))

    def folder(self) -> Path:
        """An existing folder; the current one if unset."""
        if not os.path.isdir(self.path()):
            raise self.refused("Name a folder that exists.")
        return self.path()


def _bare(text: str) -> str:
    text = text.strip()
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and text.count(text[0]) == 2
    return text[1:-1].strip() if quoted else text
