"""Deciding what the rules need of a word, from all the values that a line gives its variable."""

from __future__ import annotations

import re
from collections.abc import Collection

from claude_orchestrator.shell.redirections import CONNECTIONS
from claude_orchestrator.shell.words import UNKNOWN, Assignment, Word

_MOST_COPIES = 20
# Without quotes, such a value is neither split nor globbed.
_PLAIN_VALUE = re.compile(r"[\w./][\w./+-]*")
_QUOTED_THEN_GLOB = re.compile(r'"[^"@]*"[\w./*?-]*')
_UNQUOTED = re.compile(r"\$(\w+|\{\w+\})[\w./*?-]*")


class Values:
    """The values of a line's variables, in whatever order they are given.

    Attributes:
        trusted_globs: Those that were taken to match no name with a leading dash.
    """

    def __init__(self, assignments: list[Assignment], inherited: Collection[str]) -> None:
        self.trusted_globs: list[Word] = []
        # An assignment may be skipped, which leaves the inherited value, or the one bash gives.
        self._values = {name: [UNKNOWN] for name in (*inherited, "TERM", "_")}
        for assignment in assignments:
            self._values.setdefault(assignment.name, []).append(assignment.value)
        # Only an entry can allow this. No value is then sure to stay whole.
        self._sets_ifs = any(assignment.name == "IFS" for assignment in assignments)
        self._answers: dict[tuple[str, str], bool] = {}

    def meets(self, kind: str, word: Word, depth: int = 0) -> bool:
        """Return whether the word is sure to be as a `Need` of this kind asks."""
        if kind == "no option" and word.place:
            self.trusted_globs.append(word)
            return True
        if _meets_as_written(kind, word):
            return True
        if not word.variable or depth > _MOST_COPIES or (word.splits and self._sets_ifs):
            return False
        name, rest, is_set = word.variable
        if kind == "number":
            return not rest and self._all_meet(kind, name, depth)
        if kind == "one word":
            return is_set and not rest and self._all_meet(kind, name, depth)
        # The variable may be unset, so that the word begins with what follows it.
        if kind == "no connection" and rest and _may_begin_connection(rest):
            return False
        if word.splits and not _QUOTED_THEN_GLOB.fullmatch(word.source):
            is_simple = any(self._all_meet(each, name, depth) for each in ("one word", "number"))
            if not (is_simple and _UNQUOTED.fullmatch(word.source)):
                return False
        return self._all_meet(kind, name, depth)

    def _all_meet(self, kind: str, name: str, depth: int) -> bool:
        if (kind, name) not in self._answers:
            # This is the answer for a variable whose value leads back to itself.
            self._answers[kind, name] = False
            values = self._values.get(name, [UNKNOWN])
            self._answers[kind, name] = all(self.meets(kind, v, depth + 1) for v in values)
        return self._answers[kind, name]


def _meets_as_written(kind: str, word: Word) -> bool:
    if kind == "one word":
        return bool(_PLAIN_VALUE.fullmatch(word.value or ""))
    if word.shape == "number":
        return True
    if kind == "no option":
        return not (word.may_hide_option or word.start.startswith("-"))
    if kind == "no connection":
        return word.shape in ("glob", "relative") or not _may_begin_connection(word.start)
    return False


def _may_begin_connection(start: str) -> bool:
    is_prefix = any(connection.startswith(start) for connection in CONNECTIONS)
    return is_prefix or start.startswith(("~", *CONNECTIONS))
