"""The rules for what bash does itself, where that can set a variable or run text as code.

Every variable that a builtin sets becomes an `Assignment`. An entry may approve a variable's name,
but no option with which a variable would be set unseen.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from claude_orchestrator.shell.programs import Commands, Wrapper, assignment_in
from claude_orchestrator.shell.words import NAME, Assignment, Need, Word, refusal

_READ_VALUED = r"-[ers]*[dinNptu]"
_READ_OPTIONS = Wrapper(rf"-[ers]+a?|-a|{_READ_VALUED}.+", _READ_VALUED, any_value=_READ_VALUED)
_MAPFILE_OPTIONS = Wrapper(r"-t|-t?[dnOsu].+", r"-t?[dnOsu]", any_value=r"-t?[dnOsu]")
_WRITE_FORMAT = (
    "its value could make printf set a variable. Write the format out and pass the value after "
    """it, as in `printf '%s' "$x"`."""
)


def _operands(options: Wrapper, words: list[Word]) -> list[Word]:
    """Return the words after the options. An unknown option is refused even if it is listed."""
    unlisted = [replace(word, listed=False) for word in words]
    return words[len(words) - len(options.command_in(unlisted)) :]


def _named(words: Iterable[Word]) -> Commands:
    for word in words:
        if not re.fullmatch(NAME, word.value or ""):
            raise refusal(
                word,
                "it names a variable, where bash runs a subscript as code. Write a plain name.",
            )
        yield Assignment(word.source, word.start, listed=word.listed)


def read(words: list[Word]) -> Commands:
    names = _operands(_READ_OPTIONS, words)
    for option in words[1 : len(words) - len(names) - 1]:
        if re.fullmatch(r"-[ers]*a", option.start):
            raise refusal(option, "the array's name must follow it. Make it the last option.")
    return _named(names)


def mapfile(words: list[Word]) -> Commands:
    return _named(_operands(_MAPFILE_OPTIONS, words))


def unset(words: list[Word]) -> Commands:
    return _named(_operands(Wrapper(r"-[fv]"), words))


def getopts(words: list[Word]) -> Commands:
    return _named(_operands(Wrapper(operands=1), words)[:1])


def export(words: list[Word]) -> Commands:
    for word in _operands(Wrapper(r"-[np]+"), words):
        yield from [found] if (found := assignment_in(word)) else _named([word])


def declare(words: list[Word]) -> Commands:
    # With -i, -n, -l or -u, a later assignment would do more than store its value.
    for word in _operands(Wrapper(r"-[aAfFgprx]+"), words):
        if not (found := assignment_in(word)):
            yield from _named([word])
            continue
        is_open = found.value.start[:1] in ("", "~") and not found.value.literal
        if found.value.start.startswith("(") or (is_open and found.value.shape == "unknown"):
            raise refusal(
                word,
                "for an array, bash runs a value in brackets as code. Write `name=value` alone, "
                f"and then `{words[0].start} name`.",
            )
        yield found


def let(words: list[Word]) -> Commands:
    for word in words[1:2]:
        raise refusal(word, "`let` runs text as code. Write `(( ... ))` instead.")
    return ()


def wait(words: list[Word]) -> Commands:
    for word in _operands(Wrapper(r"-[fn]+"), words):
        # An option counts after an operand too, as that may be empty.
        if word.may_hide_option or word.start.startswith("-"):
            reason = "its value could make wait set a variable. Give it `$!` or a copy of that."
            yield Need("no option", word, reason)


def command_builtin(words: list[Word]) -> Commands:
    if len(words) > 1 and words[1].value not in ("-v", "-V"):
        yield from Wrapper()(words)


def printf(words: list[Word]) -> Commands:
    rest = words[1:]
    if rest and rest[0].value == "-v":
        yield from _named(rest[1:2])
        rest = rest[2:]
    if rest and rest[0].value == "--":
        rest = rest[1:]
    elif rest and rest[0].start.startswith("-v"):
        raise refusal(rest[0], "printf sets a variable with it. Write one `-v name`, with a space.")
    elif rest and rest[0].may_hide_option:
        yield Need("no option", rest[0], _WRITE_FORMAT)
    if rest and (len(rest) > 1 or rest[0].splits):
        if rest[0].value is None:
            raise refusal(rest[0], _WRITE_FORMAT)
        if re.search(r"%[^A-Za-z%]*+[hjlLtz]*+n", rest[0].value.replace("%%", "")):
            raise refusal(rest[0], "with %n, printf sets a variable. Count with `${#x}`.")


def changes_bash(words: list[Word]) -> Commands:
    """Any of the arguments may be run, or change what a later word means."""
    for word in words[1:]:
        if not word.listed:
            raise refusal(
                word,
                f"with it, {words[0].start} can change how bash reads the line or what it runs. "
                "Leave it out, or add an entry that spells out the whole command.",
            )
    return ()


def set_builtin(words: list[Word]) -> Commands:
    harmless = r"[-+][euxo]+|pipefail|errexit|nounset|xtrace"
    others = [word for word in words[1:] if not re.fullmatch(harmless, word.value or "")]
    return changes_bash([words[0], *others])


def test(words: list[Word]) -> Commands:
    # One quoted variable is an operand wherever it stands, unless it comes before another word
    # that could be a subscript.
    for word, following in zip(words[1:], [*words[2:], None], strict=False):
        subscript = following and (not following.literal or "[" in following.start)
        if following and subscript and word.value in ("-v", "-R"):
            yield from _named([following])
        if word.may_hide_option and (subscript or word.splits):
            advice = "Put it in double quotes" if word.splits else "Write `[[ ... ]]` instead"
            reason = f"its value could be -v, with which bash runs a subscript as code. {advice}."
            yield Need("no option", word, reason)
