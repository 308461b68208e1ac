"""Reading a shell line into the commands that it may run and the variables that it may set.

This reads a part of bash's grammar, and refuses the rest. It also refuses the corners where bash
reads a text in a way that depends on its place. A line's order and structure are dropped: each
step must be allowed whether or not bash would reach it.
"""

from __future__ import annotations

import re
from dataclasses import replace

from claude_orchestrator.shell.conditions import read_condition
from claude_orchestrator.shell.cursor import WORD_END, Cursor
from claude_orchestrator.shell.expansions import read_arithmetic, read_word
from claude_orchestrator.shell.redirections import read_documents, read_redirection, skip_lines
from claude_orchestrator.shell.words import (
    NAME,
    UNKNOWN,
    Assignment,
    Place,
    Step,
    Word,
    refusal,
)

_LIST_END = rf"\Z|\)|;[;&]|(?:then|elif|else|fi|do|done|esac|\}}){WORD_END}"
# A line may be continued straight after an operator, unless that makes another operator of it.
_CONTINUED = r"(?:(?>(?:\\\n)+)(?![;&|]))?"
_DECLARATIONS = ("export", "readonly", "declare", "typeset", "local")
_TIMED_COMPOUND = r"time( +-p)?(?= +(\((?!\()|(\{|for|while|until|if)\s))"


def commands_in(line: str, *, is_bash: bool = True) -> list[Step]:
    """Return the words of each command, at any depth, each assignment and each need.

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
            while cursor.token(rf"(?:&&|\|\|){_CONTINUED}"):
                skip_lines(cursor)
                _read_pipeline(cursor)
            if not cursor.token(rf";(?![;&]){_CONTINUED}|&|(?=\n)"):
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
    while cursor.token(rf"\|(?!\|)&?{_CONTINUED}"):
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
    elif keyword == "for":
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
    start, name = cursor.position - len("for"), ""
    values: dict[int, Word] = {}
    if cursor.token(r"\(\("):
        read_arithmetic(cursor)
    else:
        name = _expect(cursor, NAME + WORD_END)
        skip_lines(cursor)
        _expect(cursor, "in" + WORD_END)
        while not cursor.token(r"(?=[;\n])"):
            position = cursor.position
            values[position] = read_word(cursor)
    cursor.token(";")
    skip_lines(cursor)
    _expect(cursor, "do" + WORD_END)
    cursor.loop_variables += (name,)
    _read_list_until(cursor, "done")
    cursor.loop_variables = cursor.loop_variables[:-1]
    cursor.steps += [Assignment(name, name, v) for v in _placed(values, start, cursor.position)]


def _placed(words: dict[int, Word], start: int, end: int) -> list[Word]:
    """Return the words of a command, given by their offsets, with the places of its globs."""
    # A substitution may make a file that a glob of the same command is to match.
    if any("$(" in word.source or "`" in word.source for word in words.values()):
        return list(words.values())
    return [
        replace(word, place=Place(position, start, end)) if word.shape == "glob" else word
        for position, word in words.items()
    ]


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
    start = end = cursor.position
    found: dict[int, Word] = {}
    assignments: list[Assignment] = []
    operators: list[str] = []
    while True:
        if operator := read_redirection(cursor):
            operators.append(operator)
        elif cursor.peek(WORD_END):
            break
        elif not found and cursor.peek(rf"{NAME}\+?="):
            assignments.append(_read_assignment(cursor))
        else:
            position = cursor.position
            found[position] = word = read_word(cursor)
            if re.fullmatch(r"(?s)\{.*\}", word.source) and (sign := cursor.peek("[<>]")):
                shown = word.source + sign[0]
                raise refusal(shown, "it sets a variable. Put a space between them.")
        end = cursor.position
    words = _placed(found, start, end)
    if not (words or assignments or operators):
        raise cursor.unexpected()
    # Bash splits no `NAME=value` after these, as long as their name is the first word, unquoted.
    if words and words[0].source in _DECLARATIONS and cursor.is_bash:
        words = [replace(word, splits=False) if word.assigned else word for word in words]
    name = words[0].value if words else None
    # Before `read`, IFS says how that one line is split, and nothing else.
    cursor.steps += [each for each in assignments if (each.name, name) != ("IFS", "read")]
    if words:
        cursor.steps.append(words)
    elif "<" in operators and cursor.is_inner:
        # `$(< file)` is bash's short form of `$(cat file)`.
        cursor.steps.append([Word("cat", "cat")])


def _read_assignment(cursor: Cursor) -> Assignment:
    if cursor.peek(rf"{NAME}\+?=\("):
        raise cursor.refusal("an array cannot be checked. Loop over the words with `for`.")
    word = read_word(cursor)
    name = word.source.partition("=")[0]
    if name.endswith("+"):
        cursor.require_bash(f"{name}=")
    return Assignment(word.source, name.removesuffix("+"), word.assigned or UNKNOWN)
