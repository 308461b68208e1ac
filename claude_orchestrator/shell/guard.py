"""The allow-list: every command of a line, and every command that those start, must be on it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from claude_orchestrator.errors import InvalidInput, name_some
from claude_orchestrator.shell.programs import started_by
from claude_orchestrator.shell.syntax import commands_in
from claude_orchestrator.shell.words import Word, refusal
from claude_orchestrator.shell.wrappers import without_assignments

_MOST_NESTING = 8


class AllowList:
    def __init__(self, entries: Sequence[str]) -> None:
        self._entries = [entry.strip() for entry in entries]
        self._prefixes = list(map(_prefix, self._entries))

    def check(self, line: str) -> None:
        """Raise CommandNotAllowed unless all of the line is allowed."""
        for words in commands_in(line):
            self._check_command(words, depth=0)

    def _check_command(self, words: list[Word], depth: int) -> None:
        if depth > _MOST_NESTING:
            raise refusal(words[0], "too many programs start one another. Call it directly.")
        # A quoted `!` or `A=b` is a command's name, which is why the source is looked at.
        negated = words[0].source == "!" and len(words) > 1 and depth == 0
        command = without_assignments(words[negated:])
        if not command:
            raise refusal(words[0], "it changes the shell's variables. Pass `env=` instead.")
        values = [word.value for word in command]
        matched = max((len(p) for p in self._prefixes if values[: len(p)] == p), default=0)
        if not (matched or command[0].listed):
            raise self._not_listed(command)
        vouched = [replace(word, listed=True) for word in command[:matched]]
        for inner in started_by(vouched + command[matched:]):
            self._check_command(inner, depth + 1)

    def _not_listed(self, command: list[Word]) -> Exception:
        if not command[0].literal:
            return refusal(command[0], "a command's name must be written out.")
        near = [len(prefix) for prefix in self._prefixes if prefix[0] == command[0].value]
        shown = " ".join(word.source for word in command[: min(near, default=1)])
        holds = name_some(self._entries, 30) or "nothing"
        return refusal(shown, f"it is not on the allow-list, which holds {holds}.")


def _prefix(entry: str) -> list[str]:
    try:
        words = shlex.split(entry)
    except ValueError:
        words = []
    if not words or re.search(r"[|&;<>*$`\n\0]", entry) or re.search(r"[,=]", words[0]):
        raise InvalidInput(
            f"allowed holds {entry!r:.80}. Each entry is the first words of one command, such as "
            "'ls' or 'git status', with no pattern or operator. To allow anything, pass None."
        )
    return [os.path.expanduser(word) if word.startswith("~/") else word for word in words]
