"""What a line is read into: its words and assignments, with what is known of their values."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from claude_orchestrator.errors import CommandNotAllowed

NAME = r"[A-Za-z_][A-Za-z0-9_]*+"

# Braces are expanded first, so `{$,}{x}` builds an expansion and `{Z..a}` a backtick.
_BUILDS_SYNTAX = re.compile(r"[$`]|[<>]\(|\{\D\.\.\D")
_NUMBERS = re.compile(
    r'"?(-?[0-9]+|\$[?#$!]|\$\{(#\w+(\[.\])?|PIPESTATUS\[[0-9]+\])\}|\$(RANDOM|SECONDS))"?'
    r"|\{[0-9]+(\.\.[0-9]+){1,2}\}|\$\(seq( [0-9]+){1,3}\)"
)
# Each may also be empty, so only a slash may follow it.
_BEGINS_WITH_FOLDER = re.compile(
    r'"(\$(PWD|HOME)|\$\{(PWD|HOME)\}|`pwd`|\$\((pwd|git rev-parse --show-toplevel)\))("\Z|"?/)'
)
_BEGINS_WITH_NAMES = re.compile(r"\{\w[\w./-]*+(,\w[\w./-]*+)++\}")

Shape = Literal["unknown", "glob", "number", "relative", "path"]


@dataclass(frozen=True)
class Word:
    """An argument or a command's name, with what is known of its value before bash expands it.

    Attributes:
        source: As it was typed.
        start: What each of its values is sure to begin with; the whole value if it is literal.
        literal: False if an expansion, a glob or braces decide its value.
        listed: An entry of the allow-list spells it out, so the caller has approved it.
        splits: It may turn into several words, or none.
        shape: What is known where `start` tells nothing. A "glob" begins with a file's name, a
            "path" does not begin with a dash, and a "relative" one not with a slash either.
    """

    source: str
    start: str
    literal: bool = True
    listed: bool = False
    splits: bool = False
    shape: Shape = "unknown"

    @property
    def value(self) -> str | None:
        return self.start if self.literal else None

    @property
    def may_hide_option(self) -> bool:
        is_open = self.shape in ("unknown", "glob") and self.start[:1] in ("", "-")
        return is_open and not self.literal

    @property
    def is_relative(self) -> bool:
        return self.shape in ("number", "relative") or self.start[:1] not in ("", "/", "~")


UNKNOWN = Word("(words read from input)", "", literal=False, splits=True)


class Assignment(NamedTuple):
    """A variable is set: before a command, by a loop, by `read` or in any other way."""

    source: str
    name: str
    value: Word = UNKNOWN
    listed: bool = False


Step = list[Word] | Assignment


class Piece(NamedTuple):
    """A part of a word. A "single" expansion stays within its word, and a "split" one may not."""

    kind: Literal["plain", "wildcard", "brace", "single", "split", "number", "pipe"]
    text: str = ""


def refusal(word: Word | str, reason: str) -> CommandNotAllowed:
    shown = (word if isinstance(word, str) else word.source)[:200]
    return CommandNotAllowed(f"{shown!r} is refused: {reason} Nothing was run.", word=shown)


def builtin_step(name: str, *operands: Word) -> list[Word]:
    """Return a step for something that bash does itself. It needs no entry, but may have a rule."""
    return [Word(name, name, listed=True), *operands]


def word_from(source: str, pieces: list[Piece]) -> Word:
    kinds = {piece.kind for piece in pieces}
    braces = "brace" in kinds and ("," in source or ".." in source)
    if braces and _BUILDS_SYNTAX.search(source):
        raise refusal(source, "these braces could build a substitution. Write the words out.")
    start, literal, splits = "", not source.startswith("~"), False
    is_known = True
    for kind, text in pieces:
        opens_glob = kind == "wildcard" and (text != "[" or "]" in source)
        splits = splits or opens_glob or kind == "split" or (kind == "brace" and braces)
        is_known = is_known and not splits and kind in ("plain", "wildcard", "brace")
        start += text if is_known else ""
    if is_known and source.startswith("~/"):
        return Word(source, os.path.expanduser("~") + start[1:])
    # Any of the words that a value is split into can be an option.
    # So can `~1`, which is whatever `pushd -n` was given.
    start = "" if "split" in kinds or re.match(r"~[+-]?[0-9]", source) else start
    shape = _shape(source, pieces, start)
    return Word(source, start, literal and is_known, splits=splits, shape=shape)


def _shape(source: str, pieces: list[Piece], start: str) -> Shape:
    kinds = [piece.kind for piece in pieces]
    if kinds == ["number"] or _NUMBERS.fullmatch(source):
        return "number"
    if kinds == ["pipe"]:
        # It is /dev/fd/N, which is as little an option or a host as a relative path is.
        return "relative"
    if _BEGINS_WITH_NAMES.match(source):
        return "relative"
    if _BEGINS_WITH_FOLDER.match(source) and "split" not in kinds:
        return "path"
    is_glob = "wildcard" in kinds and set(kinds) <= {"plain", "wildcard"}
    return "glob" if is_glob and not start else "unknown"
