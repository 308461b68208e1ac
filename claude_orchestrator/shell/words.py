"""One word of a shell line, and how much of its value is known before bash expands it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from claude_orchestrator.errors import CommandNotAllowed

_VARIABLE = r"\$(?:[A-Za-z_][A-Za-z0-9_]*|[0-9?$!#]|\{[A-Za-z_][A-Za-z0-9_]*\})"
_STARTS_EXPANSION = r"A-Za-z0-9_({\[@*#?$!-"
_PIECE = re.compile(
    rf"""(?P<plain>[^\x00-\x20'"\\`$|&;<>()*?\[{{]+|\$(?!['"{_STARTS_EXPANSION}]))
    |\\(?P<escaped>[^\n])
    |'(?P<single>[^']*)'
    |"(?P<double>(?:[^"\\`$]|\\[^\n]|{_VARIABLE}|\$(?![{_STARTS_EXPANSION}]))*+)"
    |(?P<coded>\$'(?:[^'\\]|\\[^\n])*+')
    |(?P<variable>{_VARIABLE})
    |(?P<wildcard>[*?\[])
    |(?P<brace>\{{)""",
    re.VERBOSE,
)
_IN_DOUBLE_QUOTES = re.compile(rf"""\\(?P<escaped>["\\`$])|(?P<variable>{_VARIABLE})|.""", re.S)
# Braces are expanded first, so `{$,}{x}` builds an expansion and `{Z..a}` a backtick.
_BUILDS_SYNTAX = re.compile(r"\$|\{\D\.\.\D")


@dataclass(frozen=True)
class Word:
    """An argument, or a command's name.

    Attributes:
        source: As it was typed.
        start: What each of its values is sure to begin with; the whole value if it is literal.
        literal: False if a variable, a glob or braces decide its value.
        listed: An entry of the allow-list spells it out, so the caller has vouched for it.
    """

    source: str
    start: str
    literal: bool = True
    listed: bool = False

    @property
    def value(self) -> str | None:
        return self.start if self.literal else None

    @property
    def may_hide_option(self) -> bool:
        return not self.literal and self.start[:1] in ("", "-")


def refusal(word: Word | str, reason: str) -> CommandNotAllowed:
    shown = (word if isinstance(word, str) else word.source)[:200]
    return CommandNotAllowed(f"{shown!r} is refused: {reason} Nothing was run.", word=shown)


def read_word(source: str) -> Word:
    """Raises CommandNotAllowed unless it is made of plain text, quotes, globs and variables."""
    pieces = _pieces(source)
    kinds = {kind for kind, _ in pieces}
    braces = "brace" in kinds and ("," in source or ".." in source)
    if braces and _BUILDS_SYNTAX.search(source):
        raise refusal(source, "these braces could build a substitution. Write the words out.")
    if "variable" in kinds:
        # Without quotes it may split into any number of words.
        return Word(source, "", literal=False)
    start = ""
    for kind, text in pieces:
        opens_glob = kind == "wildcard" and (text != "[" or "]" in source)
        if opens_glob or kind == "coded" or (kind == "brace" and braces):
            return Word(source, start, literal=False)
        start += text
    if source.startswith("~/"):
        return Word(source, os.path.expanduser("~") + start[1:])
    return Word(source, start, literal=not source.startswith("~"))


def _pieces(source: str) -> list[tuple[str, str]]:
    pieces, position = [], 0
    while position < len(source):
        piece = _PIECE.match(source, position)
        if piece is None or piece.lastgroup is None or source.startswith("#"):
            raise refusal(
                source,
                "only plain words, quotes, globs and `$NAME` can be checked, and no "
                "substitution. To pass it as text, put it in single quotes.",
            )
        kind, position = piece.lastgroup, piece.end()
        if kind != "double":
            pieces.append((kind, piece[kind]))
            continue
        for inner in _IN_DOUBLE_QUOTES.finditer(piece[kind]):
            pieces.append(("coded" if inner["variable"] else "plain", inner["escaped"] or inner[0]))
    return pieces
