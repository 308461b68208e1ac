"""The rules for programs that can start another one. `guard.py` assigns them to programs.

A rule is given a command's words. It raises a refusal, or returns the commands that the program
would start, the variables that it would set, and what it needs of the words that are not written
out. It accepts the words that an entry of the allow-list spells out.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from claude_orchestrator.shell.syntax import commands_in
from claude_orchestrator.shell.words import (
    NAME,
    UNKNOWN,
    Assignment,
    Need,
    Step,
    Word,
    refusal,
    without_places,
)

Commands = Iterable[Step]
Rule = Callable[[list[Word]], Commands]

SPLITS = "its value could turn into more words. Put it in double quotes."
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")


@dataclass(frozen=True)
class Wrapper:
    """A rule for a program that takes options and then a command. It refuses unknown options.

    Attributes:
        flags: A pattern for the options that are complete in one word.
        valued: A pattern for the options whose value is the next word.
        operands: How many words come between the options and the command.
        any_value: A pattern for those of `valued` whose value need not be written out.
        sets_variables: Whether `NAME=value` may come before the command.
    """

    flags: str = "(?!)"
    valued: str = "(?!)"
    operands: int = 0
    any_value: str = "(?!)"
    sets_variables: bool = False

    def __call__(self, words: list[Word]) -> Commands:
        command = self.command_in(words)
        while self.sets_variables and command and (found := assignment_in(command[0])):
            yield found
            del command[0]
        if command:
            yield command

    def command_in(self, words: list[Word]) -> list[Word]:
        index, free = 1, set()
        while index < len(words) and (option := words[index]).start.startswith("-"):
            index += 1
            if option.value == "--":
                break
            if re.fullmatch(self.valued, option.start):
                if re.fullmatch(self.any_value, option.start):
                    free.add(index)
                index += 1
            elif not (option.listed or re.fullmatch(self.flags, option.start)):
                raise refusal(option, f"it may change what {words[0].start} runs. Leave it out.")
        index += self.operands
        for place, word in enumerate(words[:index]):
            if place not in free:
                require_literal(word, words[0])
            elif word.splits:
                raise refusal(word, SPLITS)
        return words[index:]


@dataclass(frozen=True)
class Without:
    """A rule that refuses these long options, even abbreviated, and these letters, even bundled.

    Attributes:
        switches: The letters that take no value, so that a `--` after one ends the options. If
            none are given, no `--` is trusted.
    """

    long: str = ""
    letters: str = ""
    switches: str = ""

    def __call__(self, words: list[Word]) -> Commands:
        for previous, word in itertools.pairwise(words):
            if word.value == "--" and self._takes_no_value(previous):
                break
            if word.may_hide_option:
                yield no_option(word, words[0], takes_dashes=bool(self.switches))
            name = word.start.partition("=")[0]
            if name.startswith("--"):
                if name != "--" and any(o.startswith(name[2:]) for o in self.long.split()):
                    refuse_unlisted(word, words[0])
            elif name.startswith("-") and set(name) & set(self.letters):
                refuse_unlisted(word, words[0])

    def _takes_no_value(self, word: Word) -> bool:
        if not self.switches or word.value is None:
            return False
        return not word.value.startswith("-") or set(word.value[1:]) <= set(self.switches)


def without_subcommands(*names: str) -> Rule:
    def rule(words: list[Word]) -> Commands:
        for previous, word in itertools.pairwise(words):
            # After an option, a word may be its value, with the subcommand still to come.
            if require_literal(word, words[0]) in names:
                refuse_unlisted(word, words[0])
                break
            if not (word.start.startswith("-") or previous.start.startswith("-")):
                break
        return ()

    return rule


def runs_its_arguments(words: list[Word]) -> Commands:
    for word in words[1:2]:
        refuse_unlisted(word, words[0])
    return ()


def assignment_in(word: Word) -> Assignment | None:
    """Return what an argument of the form `NAME=value` sets."""
    if word.assigned:
        name, value = word.source.partition("=")[0], word.assigned
    elif re.match(f"{NAME}=", word.start):
        name, _, start = word.start.partition("=")
        value = Word(word.source, start, word.literal)
    else:
        return None
    if word.splits:
        raise refusal(word, SPLITS)
    return Assignment(word.source, name, value, word.listed)


def no_option(word: Word, program: Word, *, takes_dashes: bool = False) -> Need:
    quotes = " inside double quotes" if word.splits and word.shape != "glob" else ""
    dashes = ", or put -- before it" if takes_dashes else ""
    return Need(
        "no option",
        word,
        f"its value could be an option that makes {program.start} start another program. Write "
        f"it out or, if it names files, begin it with ./{quotes}{dashes}.",
    )


def require_literal(word: Word, program: Word) -> str:
    if word.value is None:
        raise refusal(
            word, f"its value could make {program.start} start another program. Write it out."
        )
    return word.value


def refuse_unlisted(word: Word, program: Word) -> None:
    if not word.listed:
        raise refusal(
            word,
            f"with it, {program.start} can start a program that is not listed. Leave it out, or "
            "add an entry that spells the command out this far.",
        )


def xargs(words: list[Word]) -> Commands:
    command = Wrapper(
        flags=r"-[0rtx]+|-[0rtx]*[nPLsdaI].+|--null|--no-run-if-empty|--max-(args|procs)=.+",
        valued=r"-[0rtx]*[nPLsdaI]|--max-(args|procs)",
    ).command_in(words)
    options = words[: len(words) - len(command)]
    placeholders = {
        found[1] or following.start
        for option, following in zip(options, words[1:], strict=False)
        if (found := re.fullmatch(r"-[0rtx]*I(.*)", option.start))
    }
    if len(placeholders) > 1:
        raise refusal(words[0], "it is unclear which placeholder it fills in. Give it one -I.")
    for placeholder in placeholders:
        command = _filled_in(command, placeholder)
    yield [*(command or [Word("echo", "echo")]), UNKNOWN]


def find(words: list[Word]) -> Commands:
    command: list[Word] | None = None
    # One word that turns out to be -exec starts nothing unless a later word can end the command.
    ends = [place for place, word in enumerate(words) if word.value in (";", "+", None)]
    for place, word in enumerate(words[1:], 1):
        if command is not None:
            require_literal(word, words[0])
        elif word.may_hide_option and (word.splits or place < ends[-1]):
            yield no_option(word, words[0])
        if command is None:
            command = [] if word.value in _FIND_ACTIONS else None
        elif word.value in _FIND_ACTIONS:
            raise refusal(
                word, "it is unclear where find's command begins. End the first with \\;."
            )
        elif command and (word.value == ";" or (word.value, command[-1].value) == ("+", "{}")):
            yield _filled_in(command, "{}", "./", splits=word.value == "+")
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
        yield from without_places(commands_in(line, is_bash=words[0].start.endswith("bash")))


def other_shell(words: list[Word]) -> Commands:
    """We cannot read its language, so it runs only what an entry spells out."""
    return shell([words[0], *(word for word in words[1:] if word.listed)])


def _filled_in(
    command: list[Word], placeholder: str, begins: str = "", *, splits: bool = False
) -> list[Word]:
    """Return the command, with each word marked as unknown from its placeholder onwards."""

    def filled(word: Word) -> Word:
        if not placeholder or (word.literal and placeholder not in word.start):
            return word
        # The placeholder may also begin in the known part of a word, and end in the rest.
        start = "" if placeholder.startswith(word.start) else word.start.partition(placeholder)[0]
        return Word(word.source, start or begins, False, word.listed, word.splits or splits)

    return list(map(filled, command))


def tar(words: list[Word]) -> Commands:
    for word in words[1:2]:
        if re.fullmatch(r"[^-IF]*[IF].*", require_literal(word, words[0])):
            refuse_unlisted(word, words[0])
    long = "to-command use-compress-program checkpoint-action rsh-command rmt-command "
    return Without(long + "info-script new-volume-script", "IF")(words)
