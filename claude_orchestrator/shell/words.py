"""What a line is read into: its words and assignments, with what is known of their values."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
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
_BEGINS_WITH_NAMES = re.compile(r"\{\w[\w./-]*+(?>(,\w[\w./-]*+)+)\}")
_LEADING_VARIABLE = re.compile(
    rf'"?\$(\{{)?(?P<name>{NAME})(?(1)\}})"?(\Z|(?P<rest>[/.][\w./*?-]*))'
)

Shape = Literal["unknown", "glob", "number", "relative", "path"]


class Variable(NamedTuple):
    """The variable that a word begins with.

    Attributes:
        rest: How the word goes on after it.
        is_set: The word is in the body of a `for` over it. Elsewhere it may well be unset.
    """

    name: str
    rest: str
    is_set: bool = False


class Place(NamedTuple):
    """Offsets in the line: of a word, and of the command or loop that it belongs to."""

    word: int
    command_start: int
    command_end: int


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
        assigned: If it is written as `NAME=value`, the value as an assignment takes it.
        place: Where a glob stands, if a check can be put in front of its command.
    """

    source: str
    start: str
    literal: bool = True
    listed: bool = False
    splits: bool = False
    shape: Shape = "unknown"
    variable: Variable | None = None
    assigned: Word | None = None
    place: Place | None = None

    @property
    def value(self) -> str | None:
        return self.start if self.literal else None

    @property
    def may_hide_option(self) -> bool:
        is_open = self.shape in ("unknown", "glob") and self.start[:1] in ("", "-")
        return is_open and not self.literal


UNKNOWN = Word("(words read from input)", "", literal=False, splits=True)


class Assignment(NamedTuple):
    """A variable is set: before a command, by a loop, by `read` or in any other way."""

    source: str
    name: str
    value: Word = UNKNOWN
    listed: bool = False


class Need(NamedTuple):
    """What must hold of a word. It is decided last, once all of the line's assignments are known.

    Attributes:
        reason: The cause and the advice, for the refusal if it does not hold.
    """

    kind: Literal["number", "no option", "no connection", "one word", "bash 4"]
    word: Word
    reason: str


Step = list[Word] | Assignment | Need


class Piece(NamedTuple):
    """A part of a word. A "single" expansion stays within its word, and a "split" one may not."""

    kind: Literal["plain", "wildcard", "brace", "single", "split", "number", "pipe"]
    text: str = ""


def refusal(word: Word | str, reason: str) -> CommandNotAllowed:
    shown = (word if isinstance(word, str) else word.source)[:200]
    return CommandNotAllowed(f"{shown!r} is refused: {reason} Nothing was run.", word=shown)


def number_needed(word: Word) -> Need:
    return Need(
        "number",
        word,
        "in arithmetic, bash runs text as code, and this is not sure to be a number. "
        'Compare with `[ "$a" -lt "$b" ]`, or calculate with `expr`.',
    )


def without_places(steps: list[Step]) -> list[Step]:
    """Return the steps of a text that no check can be put into."""

    def unplaced(step: Step) -> Step:
        if isinstance(step, Assignment):
            return step._replace(value=replace(step.value, place=None))
        return [replace(word, place=None) for word in step] if isinstance(step, list) else step

    return list(map(unplaced, steps))


def assigned_value(source: str, pieces: list[Piece]) -> Word:
    """Return what follows the `=` of an assignment, which bash neither splits nor globs."""
    first, *others = pieces
    value = [Piece("plain", first.text.partition("=")[2]), *others]
    value = [Piece("single") if piece.kind == "split" else piece for piece in value]
    value = [Piece("plain", piece.text) if piece.kind == "wildcard" else piece for piece in value]
    return word_from(source.partition("=")[2], value if value[0].text else value[1:])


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
    found = _LEADING_VARIABLE.match(source)
    variable = Variable(found["name"], found["rest"] or "") if found else None
    return Word(source, start, literal and is_known, splits=splits, shape=shape, variable=variable)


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
    return "glob" if is_glob and not start and not source.startswith("~") else "unknown"
