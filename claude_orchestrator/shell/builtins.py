"""The rules for what bash does itself, where that can set a variable or run text as code."""

from __future__ import annotations

import re

from claude_orchestrator.shell.programs import (
    Commands,
    Without,
    Wrapper,
    assignment_in,
    refuse_unlisted,
    require_literal,
)
from claude_orchestrator.shell.words import NAME, Assignment, Word, refusal

_CONNECTIONS = ("/dev/tcp/", "/dev/udp/")
_READ_VALUED = r"-[rs]*[dnNptu]"
_READ_OPTIONS = Wrapper(r"-[rs]+a?|-a|-[rs]*[dnNptu].+", _READ_VALUED, any_value=_READ_VALUED)


def arithmetic(words: list[Word]) -> Commands:
    for word in words[1:]:
        if word.shape != "number":
            raise refusal(
                word,
                "in arithmetic, bash runs text as code, and this is not sure to be a number. "
                'Compare with `[ "$a" -lt "$b" ]`, or calculate with `expr`.',
            )
    return ()


def input_file(words: list[Word]) -> Commands:
    for word in words[1:]:
        shown = f"< {word.source}"
        if word.start.startswith(_CONNECTIONS):
            raise refusal(shown, "it opens a network connection. List a program that does so.")
        if not (word.literal or word.is_relative):
            raise refusal(
                shown,
                "its value could open a network connection. Write the file out, begin it with "
                "./ inside double quotes, or pipe from `cat`.",
            )
    return ()


def read(words: list[Word]) -> Commands:
    names = _READ_OPTIONS.command_in(words)
    for option in words[1 : len(words) - len(names) - 1]:
        if re.fullmatch(r"-[rs]*a", option.start) and not option.listed:
            raise refusal(option, "the array's name must follow it. Make it the last option.")
    for word in names:
        if not re.fullmatch(NAME, word.value or ""):
            refuse_unlisted(word, words[0])
        else:
            yield Assignment(word.source, word.start, listed=word.listed)


def export(words: list[Word]) -> Commands:
    for word in words[1:]:
        if re.match(f"{NAME}=", word.start):
            yield from assignment_in(word)
        elif re.fullmatch(NAME, word.value or ""):
            yield Assignment(word.source, word.start, listed=word.listed)
        else:
            refuse_unlisted(word, words[0])


def command_builtin(words: list[Word]) -> Commands:
    if len(words) > 1 and words[1].value not in ("-v", "-V"):
        yield from Wrapper()(words)


def printf(words: list[Word]) -> Commands:
    # `-v 'a[$(x)]'` evaluates the subscript; `-v PATH` and `%n PATH` redirect later commands.
    operands = [word for word in words[1:] if word.value != "--"]
    for form in operands[:1]:
        if len(operands) > 1 or form.splits:
            text = require_literal(form, words[0]).replace("%%", "")
            if re.search(r"%[^A-Za-z%]*+[hjlLtz]*+n", text):
                refuse_unlisted(form, words[0])
    return Without(letters="v")(words[:2])


def set_builtin(words: list[Word]) -> Commands:
    for word in words[1:]:
        if not re.fullmatch(r"[-+][euxo]+|pipefail|errexit|nounset|xtrace", word.value or ""):
            refuse_unlisted(word, words[0])
    return ()


def test(words: list[Word]) -> Commands:
    for word in words[1:]:
        if word.value in ("-v", "-R"):
            refuse_unlisted(word, words[0])
    # One quoted variable is an operand wherever it stands, unless it comes before another word
    # that could be a subscript.
    for word, following in zip(words[1:], [*words[2:], None], strict=False):
        subscript = following and (not following.literal or "[" in following.start)
        if word.may_hide_option and (subscript or word.splits):
            require_literal(word, words[0])
    return ()
