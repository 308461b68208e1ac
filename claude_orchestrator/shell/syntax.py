"""Reading a shell line into the commands that it may run and the variables that it may set.

This reads a part of bash's grammar, and refuses the rest. It also refuses the corners where bash
reads a text in a way that depends on its place. A line's order and structure are dropped: each
step must be allowed whether or not bash would reach it.
"""

from __future__ import annotations

import re

from claude_orchestrator.shell.conditions import read_condition
from claude_orchestrator.shell.cursor import WORD_END, Cursor
from claude_orchestrator.shell.expansions import read_arithmetic, read_rest_of_word, read_word
from claude_orchestrator.shell.redirections import read_documents, read_redirection, skip_lines
from claude_orchestrator.shell.words import (
    NAME,
    UNKNOWN,
    Assignment,
    Step,
    Word,
    builtin_step,
    refusal,
)

_LIST_END = rf"\Z|\)|;[;&]|(?:then|elif|else|fi|do|done|esac|\}}){WORD_END}"
_TIMED_COMPOUND = r"time( +-p)?(?= +(\((?!\()|(\{|for|while|until|if)\s))"


def commands_in(line: str, *, is_bash: bool = True) -> list[Step]:
    """Return the words of each command, at any depth, and each assignment.

    Raises:
        CommandNotAllowed: The line holds a construct whose effect we cannot tell.
    """
    cursor = Cursor(line, _read_list, is_bash)
    _read_list(cursor)
    if not cursor.peek(r"\Z"):
        raise cursor.unexpected()
    read_documents(cursor)
    return cursor.steps


def _read_list(cursor: Cursor) -> None:
    with cursor.nested():
        skip_lines(cursor)
        while not cursor.peek(_LIST_END):
            _read_pipeline(cursor)
            while cursor.token(r"&&|\|\|"):
                skip_lines(cursor)
                _read_pipeline(cursor)
            if not cursor.token(r";(?![;&])|&|(?=\n)"):
                return
            skip_lines(cursor)


def _read_list_until(cursor: Cursor, keywords: str) -> str:
    _read_list(cursor)
    return _expect(cursor, keywords + WORD_END)


def _expect(cursor: Cursor, pattern: str) -> str:
    if found := cursor.token(pattern):
        return found[0]
    raise cursor.unexpected()


def _read_pipeline(cursor: Cursor) -> None:
    cursor.pipelines += 1
    cursor.keyword(r"!(?!\()")
    if cursor.token(_TIMED_COMPOUND):
        cursor.steps.append([Word("time", "time")])
    _read_command(cursor)
    while cursor.token(r"\|(?!\|)&?"):
        skip_lines(cursor)
        _read_command(cursor)


def _read_command(cursor: Cursor) -> None:
    if cursor.token(r"\(\("):
        cursor.require_bash("((")
        read_arithmetic(cursor)
    elif cursor.take(r"\("):
        _read_list(cursor)
        _expect(cursor, r"\)")
    elif found := cursor.keyword(r"\{|\[\[|if|while|until|for|case"):
        _read_compound(cursor, found[0])
    elif cursor.peek(rf"(function|select|coproc){WORD_END}|[\w-]+ *\( *\)"):
        raise cursor.refusal(
            "functions, `select` and `coproc` cannot be checked. Write the commands out."
        )
    else:
        _read_simple_command(cursor)
    while read_redirection(cursor):
        pass


def _read_compound(cursor: Cursor, keyword: str) -> None:
    if keyword == "{":
        _read_list_until(cursor, r"\}")
    elif keyword == "[[":
        read_condition(cursor)
    elif keyword == "if":
        _read_if(cursor)
    elif keyword == "case":
        _read_case(cursor)
    else:
        if keyword == "for":
            _read_for(cursor)
        else:
            _read_list_until(cursor, "do")
        _read_list_until(cursor, "done")


def _read_if(cursor: Cursor) -> None:
    keyword = "elif"
    while keyword == "elif":
        _read_list_until(cursor, "then")
        keyword = _read_list_until(cursor, "(elif|else|fi)")
    if keyword == "else":
        _read_list_until(cursor, "fi")


def _read_for(cursor: Cursor) -> None:
    """Read from after `for` to after `do`."""
    if cursor.token(r"\(\("):
        read_arithmetic(cursor)
    else:
        name = _expect(cursor, NAME + WORD_END)
        skip_lines(cursor)
        _expect(cursor, "in" + WORD_END)
        while not cursor.token(r"(?=[;\n])"):
            cursor.steps.append(Assignment(name, name, read_word(cursor)))
    cursor.token(";")
    skip_lines(cursor)
    _expect(cursor, "do" + WORD_END)


def _read_case(cursor: Cursor) -> None:
    read_word(cursor)
    skip_lines(cursor)
    _expect(cursor, "in" + WORD_END)
    skip_lines(cursor)
    while not cursor.keyword("esac"):
        cursor.take(r"\(")
        # Inside a substitution, bash forgets the bracket before it.
        if read_word(cursor).source == "esac":
            raise refusal("esac", "as a pattern it may end the `case`. Put it in quotes.")
        while cursor.token(r"\|"):
            read_word(cursor)
        _expect(cursor, r"\)")
        _read_list(cursor)
        _expect(cursor, rf";;&?|;&|(?=esac{WORD_END})")
        skip_lines(cursor)


def _read_simple_command(cursor: Cursor) -> None:
    words: list[Word] = []
    assignments: list[Assignment] = []
    operators: list[str] = []
    while True:
        if operator := read_redirection(cursor):
            operators.append(operator)
        elif cursor.peek(WORD_END):
            break
        elif not words and cursor.peek(rf"{NAME}\+?="):
            assignments.append(_read_assignment(cursor))
        else:
            words.append(read_word(cursor))
            if re.fullmatch(r"(?s)\{.*\}", words[-1].source) and (sign := cursor.peek("[<>]")):
                shown = words[-1].source + sign[0]
                raise refusal(shown, "it sets a variable. Put a space between them.")
    if not (words or assignments or operators):
        raise cursor.unexpected()
    name = words[0].value if words else None
    # Before `read`, IFS says how that one line is split, and nothing else.
    cursor.steps += [each for each in assignments if (each.name, name) != ("IFS", "read")]
    if name in ("break", "continue"):
        cursor.steps.append(builtin_step(name))
    elif words:
        cursor.steps.append(words)
    elif "<" in operators and cursor.is_inner:
        # `$(< file)` is bash's short form of `$(cat file)`.
        cursor.steps.append([Word("cat", "cat")])


def _read_assignment(cursor: Cursor) -> Assignment:
    start = cursor.position
    name = _expect(cursor, NAME)
    appends = _expect(cursor, r"\+?=") == "+="
    if appends:
        cursor.require_bash(cursor.since(start))
    if cursor.peek(r"\("):
        raise cursor.refusal("an array cannot be checked. Loop over the words with `for`.", start)
    value = read_rest_of_word(cursor)
    return Assignment(cursor.since(start), name, UNKNOWN if appends else value)
