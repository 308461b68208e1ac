"""Programs whose purpose is to start another command, which must then be allowed as well."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from claude_orchestrator.shell.syntax import commands_in
from claude_orchestrator.shell.words import Word, refusal

Commands = Iterator[list[Word]]

_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*\+?=")
# Any other variable (PATH, LD_PRELOAD, PAGER ...) may choose what a program runs.
_HARMLESS_ASSIGNMENT = re.compile(r"(LANG|LC_[A-Z]+|TZ|CI|NO_COLOR|COLUMNS)=[A-Za-z0-9_./+:-]*")
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_FROM_INPUT = Word("(words read from input)", "", literal=False)


@dataclass(frozen=True)
class Wrapper:
    """A program that takes options, then a command. Options that are not named here are refused.

    Attributes:
        flags: A pattern for the options that are complete in one word.
        valued: A pattern for the options whose value is the next word.
        operands: How many words come between the options and the command.
    """

    flags: str = "(?!)"
    valued: str = "(?!)"
    operands: int = 0

    def __call__(self, words: list[Word]) -> Commands:
        if command := self.command_in(words):
            yield command

    def command_in(self, words: list[Word]) -> list[Word]:
        index = 1
        while index < len(words) and (option := words[index]).start.startswith("-"):
            index += 1
            if option.value == "--":
                break
            if re.fullmatch(self.valued, option.start):
                index += 1
            elif not (option.listed or re.fullmatch(self.flags, option.start)):
                raise refusal(option, f"it may change what {words[0].start} runs. Leave it out.")
        index += self.operands
        for word in words[:index]:
            require_literal(word, words[0])
        return words[index:]


def require_literal(word: Word, program: Word) -> str:
    if word.value is None:
        raise refusal(
            word,
            f"its value could make {program.start} start another program. Write it out, quote "
            "it, or begin it with ./ if it names files.",
        )
    return word.value


def refuse_unlisted(word: Word, program: Word) -> None:
    if not word.listed:
        raise refusal(
            word,
            f"with it, {program.start} can start a program that is not listed. Leave it out, or "
            "add an entry that spells the command out this far.",
        )


def without_assignments(words: list[Word]) -> list[Word]:
    for index, word in enumerate(words):
        if not _ASSIGNMENT.match(word.source):
            return words[index:]
        if not (word.listed or _HARMLESS_ASSIGNMENT.fullmatch(word.source)):
            raise refusal(word, "a variable can choose what a program runs. Pass `env=` instead.")
    return []


def command_builtin(words: list[Word]) -> Commands:
    if len(words) > 1 and words[1].value not in ("-v", "-V"):
        yield from Wrapper()(words)


def xargs(words: list[Word]) -> Commands:
    command = Wrapper(
        flags=r"-[0rtx]+|-[0rtx]*[nPLsdaI].+|--null|--no-run-if-empty|--max-(args|procs)=.+",
        valued=r"-[0rtx]*[nPLsdaI]|--max-(args|procs)",
    ).command_in(words)
    options = words[: len(words) - len(command)]
    for option, following in zip(options, words[1:], strict=False):
        if found := re.fullmatch(r"-[0rtx]*I(.*)", option.start):
            command = _filled_in(command, found[1] or following.start)
    yield [*(command or [Word("echo", "echo")]), _FROM_INPUT]


def find(words: list[Word]) -> Commands:
    command: list[Word] | None = None
    for word in words[1:]:
        if word.may_hide_option or command is not None:
            require_literal(word, words[0])
        if command is None:
            command = [] if word.value in _FIND_ACTIONS else None
        elif word.value in _FIND_ACTIONS:
            raise refusal(
                word, "it is unclear where find's command begins. End the first with \\;."
            )
        elif command and (word.value == ";" or (word.value, command[-1].value) == ("+", "{}")):
            yield _filled_in(command, "{}", "./")
            command = None
        else:
            command.append(word)
    if command:
        yield _filled_in(command, "{}", "./")


def shell(words: list[Word]) -> Commands:
    rest = words[1:]
    while rest and re.fullmatch(r"-[eux]+|-[eux]*o", option := rest[0].value or ""):
        if option.endswith("o") and [word.value for word in rest[1:2]] != ["pipefail"]:
            break
        rest = rest[1 + option.endswith("o") :]
    is_listed_script = rest and rest[0].listed and not rest[0].start.startswith(("-", "+"))
    if is_listed_script or [word.value for word in words[1:]] == ["--version"]:
        return
    if len(rest) != 2 or not re.fullmatch(r"-[eux]*c", rest[0].value or ""):
        raise refusal(
            words[0],
            "a shell runs whatever it reads. Use `-c 'commands'`, or list it with its script, "
            "as in 'bash build.sh'.",
        )
    if not rest[1].listed:
        line = require_literal(rest[1], words[0])
        # Where sh is not bash, these two mean something else.
        if not words[0].start.endswith("bash") and re.search(r"\$'|&>", line):
            raise refusal(rest[1], "sh may read it differently from bash. Use `bash -c`.")
        yield from commands_in(line)


def other_shell(words: list[Word]) -> Commands:
    """We cannot read its language, so it runs only what an entry spells out."""
    return shell([words[0], *(word for word in words[1:] if word.listed)])


def _filled_in(command: list[Word], placeholder: str, begins: str = "") -> list[Word]:
    """The command, with nothing known of a word from where its placeholder starts."""
    return [
        replace(word, start=word.start.partition(placeholder)[0] or begins, literal=False)
        if placeholder and placeholder in word.start
        else word
        for word in command
    ]
