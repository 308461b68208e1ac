"""Reading `[[ ... ]]`, where some operators make bash run their operands as code."""

from __future__ import annotations

import re

from claude_orchestrator.shell.cursor import WORD_END, Cursor
from claude_orchestrator.shell.expansions import read_piece, read_word
from claude_orchestrator.shell.redirections import skip_lines
from claude_orchestrator.shell.words import NAME, Word, number_needed, refusal


def read_condition(cursor: Cursor) -> None:
    """Read from after `[[` to after `]]`."""
    cursor.require_bash("[[")
    _read_terms(cursor)
    if not cursor.keyword(r"\]\]"):
        raise cursor.unexpected()


def _read_terms(cursor: Cursor) -> None:
    with cursor.nested():
        _read_term(cursor)
        while cursor.token(r"&&|\|\|"):
            _read_term(cursor)


def _read_term(cursor: Cursor) -> None:
    skip_lines(cursor)
    while cursor.keyword(r"!(?!\()"):
        skip_lines(cursor)
    if cursor.token(r"\("):
        _read_terms(cursor)
        if not cursor.token(r"\)"):
            raise cursor.unexpected()
    elif cursor.keyword("-[vR]"):
        variable = _read_operand(cursor)
        if not re.fullmatch(NAME, variable.source):
            raise refusal(variable, "bash runs a subscript in it as code. Write a plain name.")
    elif cursor.keyword("-[a-hknoprstuwxzGLNOS]"):
        _read_operand(cursor)
    else:
        _read_comparison(cursor)


def _read_comparison(cursor: Cursor) -> None:
    left = _read_operand(cursor)
    if cursor.keyword("-(eq|ne|lt|le|gt|ge)"):
        right = _read_operand(cursor)
        cursor.steps += [number_needed(left), number_needed(right)]
    elif cursor.keyword("=~"):
        _read_regex(cursor)
    elif cursor.keyword("[=!]?=|-(nt|ot|ef)") or cursor.token(r"[<>](?!\()"):
        _read_operand(cursor)


def _read_operand(cursor: Cursor) -> Word:
    if cursor.keyword(r"\]\]"):
        raise refusal("]]", "an operand is missing before it. Quote it if it is one.")
    return read_word(cursor)


def _read_regex(cursor: Cursor) -> None:
    """Here `|` and groups are part of the word, and so is a space inside a group."""
    cursor.skip_blanks()
    open_groups = 0
    while True:
        if found := cursor.take(r"[()| ]" if open_groups else r"[(|]"):
            open_groups += {"(": 1, ")": -1}.get(found[0], 0)
        elif not open_groups and cursor.peek(WORD_END):
            return
        # Bash finds the end of a group by counting, even through a substitution.
        elif open_groups and cursor.peek(r"[<>`]|\$[({]"):
            raise cursor.refusal("it is unclear where the group ends. Put it in a variable.")
        else:
            read_piece(cursor)
