"""Reading one word: its quotes, and the expansions and substitutions inside it."""

from __future__ import annotations

import re
from dataclasses import replace

from claude_orchestrator.shell.cursor import WORD_END, Cursor
from claude_orchestrator.shell.words import (
    NAME,
    Assignment,
    Need,
    Piece,
    Word,
    assigned_value,
    number_needed,
    refusal,
    without_places,
    word_from,
)

_PLAIN = r"""[^\x00-\x20'"\\`$|&;<>()*?\[{]++"""
_LONE_DOLLAR = r"\$(?![A-Za-z0-9_({\[@*#?$!-]|\\\n)"
# Parts of bash take the second half of `$$(` for the start of a substitution.
_PARAMETER = rf"(?:{NAME}|[0-9?!#@*-]|\$(?![({{\[']|\\\n))"
_SUBSCRIPTED = rf"(?:(?P<name>{NAME})(?:\[(?:-?[0-9]+|[@*])\])?|[0-9]+|[?#@*])"
# Quotes inside `${...}` mean different things in different places. Around this text, none matters.
_INERT = r"""(?:[^\x00-\x08\n'"\\`${}<>]|[<>](?!\())"""
_OPERAND_TEXT = (
    rf"""{_INERT}++|\\[^\x00-\x1f'"`${{}}<>]|'{_INERT}*+'|"(?>(?:{_INERT}|\${NAME})*)\""""
)


def read_word(cursor: Cursor) -> Word:
    cursor.skip_blanks()
    if cursor.peek(WORD_END):
        raise cursor.unexpected()
    start, pieces = cursor.position, []
    while not cursor.peek(WORD_END):
        pieces += read_piece(cursor)
    source = cursor.since(start)
    # Brace expansion loses track of quotes between backticks, and so can rewrite their command.
    after_brace = source.partition("{")[2]
    if Piece("single", "`") in pieces and re.search(r",|\.\.", after_brace):
        raise refusal(source, "bash may expand braces between these backticks. Use `$(...)`.")
    word = word_from(source, pieces)
    if re.match(f"{NAME}=", source):
        return replace(word, assigned=assigned_value(source, pieces))
    if word.variable and word.variable.name in cursor.loop_variables:
        return replace(word, variable=word.variable._replace(is_set=True))
    return word


def read_piece(cursor: Cursor) -> list[Piece]:
    if found := cursor.take(rf"""({_PLAIN}|(?!\$['"]){_LONE_DOLLAR})|\\([^\n])|'([^']*+)'"""):
        return [Piece("plain", found[1] or found[2] or found[3])]
    if found := cursor.take(r"[*?\[{]"):
        return [Piece("brace" if found[0] == "{" else "wildcard", found[0])]
    if cursor.take('"'):
        return read_quoted(cursor, '"')
    if found := cursor.take(r"\$'(?>(?:[^'\\]|\\[^\n])*)'"):
        cursor.require_bash(found[0])
        if not re.fullmatch(r"\$'(?:[ -\[\]-~]|\\[tnr])*'", found[0]):
            return [Piece("single")]
        return [Piece("plain", found[0][2:-1].encode().decode("unicode_escape"))]
    if cursor.take(r"[<>]\((?!\()"):
        _read_substitution(cursor)
        return [Piece("pipe")]
    piece = _read_expansion(cursor)
    return [piece if piece.kind == "number" else Piece("split")]


def read_quoted(cursor: Cursor, quote: str) -> list[Piece]:
    """Read up to the closing quote. The body of a here-document has none, and is read whole."""
    pieces, text = [], rf"\\([{quote}\\`$])|[^{quote}\\`$]++|\\(?=[^\n])|{_LONE_DOLLAR}"
    while not cursor.take(quote or r"\Z"):
        if cursor.take(r"\\\n"):
            continue
        found = cursor.take(text)
        pieces.append(Piece("plain", found[1] or found[0]) if found else _read_expansion(cursor))
    return pieces


def _read_expansion(cursor: Cursor) -> Piece:
    """Read what begins with `$` or a backtick, and return what it is inside double quotes."""
    start = cursor.position
    with cursor.nested():
        if cursor.take(r"\$\(\("):
            read_arithmetic(cursor)
            return Piece("number")
        if cursor.take(r"\$\("):
            _read_substitution(cursor)
            return Piece("single")
        if cursor.peek("`"):
            _read_backticks(cursor)
            return Piece("single", "`")
        if cursor.take(r"\$\{"):
            _read_parameter(cursor, start)
        elif cursor.peek(r"\$\$?\\\n"):
            raise cursor.refusal("bash joins the next line to this `$`. Break the line elsewhere.")
        elif not cursor.take(rf"\${_PARAMETER}"):
            raise cursor.unexpected()
    return Piece("split" if "@" in cursor.since(start) else "single")


def _read_substitution(cursor: Cursor) -> None:
    start, inner = cursor.position, cursor.inner(cursor.text, cursor.position)
    _read_inner_commands(inner, r"\)")
    cursor.position = inner.position
    if inner.documents or re.search(r"(?<![^\s;&|()])(#|case\s)", cursor.since(start)):
        reason = (
            "a bash older than 4 may end it elsewhere, as it holds a here-document, a comment or "
            "a `case`. Move that out of it, or put a newer bash first on PATH."
        )
        cursor.steps.append(Need("bash 4", Word(cursor.since(start - 2), ""), reason))
    if cursor.documents[cursor.documents_read :] and "\n" in cursor.since(start):
        raise cursor.refusal(
            "it is unclear where the here-document begins. Keep this on one line.", start - 2
        )


def _read_backticks(cursor: Cursor) -> None:
    found = cursor.take(r"""`((?>(?:[^`\\]|\\[^`\\$"\n])*))`""")
    if not found:
        raise cursor.refusal("bash reads escapes between backticks twice. Use `$(...)`.")
    _read_inner_commands(cursor.inner(cursor.text[: found.end(1)], found.start(1)), r"\Z")


def _read_inner_commands(inner: Cursor, end: str) -> None:
    start, first_step = inner.position, len(inner.steps)
    inner.read_commands(inner)
    if not inner.take(end):
        raise inner.unexpected()
    # Bash 5.2 prints a substitution and reads it again, and garbles what follows a here-document.
    if inner.documents and (inner.pipelines > 1 or len(inner.documents) > 1):
        raise inner.refusal(
            "a substitution with a here-document may hold only one of them, and one pipeline. "
            "Move the other commands out of it.",
            start,
        )
    if inner.documents[inner.documents_read :]:
        raise inner.refusal("its here-document must end inside the substitution.", start)
    if inner.documents:
        inner.steps[first_step:] = without_places(inner.steps[first_step:])


def _read_parameter(cursor: Cursor, start: int) -> None:
    if cursor.take(rf"#{_SUBSCRIPTED}\}}"):
        return
    parameter = cursor.take(_SUBSCRIPTED)
    if parameter and cursor.take(r"(@[QULu]|:( +-| *)[0-9]+(: *-?[0-9]+)?|::-?[0-9]+)?\}"):
        return
    operator = parameter and parameter[0] != "#" and cursor.take(r":?[-+?=]|[#%/^,]")
    if not (parameter and operator):
        raise cursor.refusal(
            "with `${!x}`, `${x@P}`, or a subscript or offset that is not a number, bash runs "
            "text as code. Name the variable, and write the numbers out.",
            start,
        )
    while not cursor.take(r"\}"):
        if not _read_operand_piece(cursor):
            raise cursor.refusal(
                "only simple text, variables and `$(...)` can be checked inside `${...}`. Put the "
                "text in a variable first.",
                start,
            )
    if operator[0].endswith("="):
        cursor.steps.append(Assignment(cursor.since(start), parameter["name"] or parameter[0]))


def _read_operand_piece(cursor: Cursor) -> bool:
    if cursor.take(_OPERAND_TEXT):
        return True
    if quote := cursor.take(r'"?(?=\$[A-Za-z0-9_({?])'):
        _read_expansion(cursor)
    return bool(quote and cursor.take(quote[0]))


def read_arithmetic(cursor: Cursor) -> None:
    """Read from after `((` to after `))`. Each operand becomes a step that asks for a number."""
    opening, open_groups = cursor.position - 2, 0
    while open_groups or not cursor.take(r"\)\)"):
        start = cursor.position
        # `a$i` would name another variable.
        if found := cursor.take(rf"({NAME})(?![$\[])( *=(?!=))?"):
            variable = word_from(f"${found[1]}", [Piece("split")])
            cursor.steps.append(number_needed(variable))
            if found[2]:
                cursor.steps.append(Assignment(found[0], found[1], word_from("0", [])))
        elif cursor.peek(r"\$"):
            piece = _read_expansion(cursor)
            cursor.steps.append(number_needed(word_from(cursor.since(start), [piece])))
        elif found := cursor.take(r"[()]" if open_groups else r"\("):
            open_groups += 1 if found[0] == "(" else -1
        elif not cursor.take(r"[0-9][A-Za-z0-9#]*+|[-+*/%&|^~!?:,;= \t]++|[<>](?!\()"):
            raise cursor.refusal(
                "arithmetic can be checked only with numbers, operators and plain variables. "
                "Use `expr`, or write `( (` for subshells.",
                opening,
            )
