"""Putting an item in the place of `{item}` and `{stem}`, so that it stays text there."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.text import brief

_PLACEHOLDER = re.compile(r"\{(item|stem)\}")
_COMMANDS = ("verify", "setup", "only_if")
_PATTERNS = ("protect", "track")
_TOOL_RULES = ("allowed_tools", "disallowed_tools")

# A placeholder, or whatever changes how bash reads the text after it. A plain ${...} or ((...)) is
# taken whole, and changes nothing.
_TOKEN = re.compile(
    r"""\$?\{(?:item|stem)\}|\$\{[^{}'"`\\$]*\}|\$?\(\([^(){}'"`\\]*\)\)|\$\$"""
    r"""|\$?\(\(|\$[('{\[]|<<<?|\bcase\b|[\\'"`()#\s;&|<>]"""
)
# After one of these, it would take a whole parser to tell how bash reads a word.
_HARD_IN_QUOTES = ("$((", "${", "$[", "`")
_HARD_TO_READ = (*_HARD_IN_QUOTES, "((", "<<", "$'")
_WORD = re.compile(r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s;&|()<>'"])+""", re.DOTALL)
# A word with more than this beside the item may be code, which another program reads again.
_PATH = re.compile(r"""(?:\$?\{\w+\}|\$\w|[\w@%+=:,./~*?^'"-])+""")
_TAKES_PROSE = re.compile(r"\s*(?:(?:!|if|then|else|do)\s+)*(?:echo|printf|e?grep|rg|test|\[\[?)\s")
_JOINS_WORDS = re.compile(r"\s*(?:(?:!|if|then|else|do)\s+)*(?:eval|ssh)\s")


@dataclass
class _Level:
    """A quote or a bracket that is open, and where its present command and word began."""

    opener: str
    command: int = 0
    word: int = 0


def has_placeholder(value: Any) -> bool:
    found: list[str] = []
    _each_text(value, found.append)
    return any(map(_PLACEHOLDER.search, found))


def filled(key: str, value: Any, item: str) -> Any:
    """The value of a batch file's key, for one item."""
    words = {"item": item, "stem": PurePosixPath(item).stem}

    def fill(text: str) -> str:
        if key in _COMMANDS:
            return _in_command(key, text, words)
        return _PLACEHOLDER.sub(lambda found: _as_text(key, words[found[1]]), text)

    return _each_text(value, fill)


def _each_text(value: Any, change: Callable[[str], object]) -> Any:
    if isinstance(value, list):
        return [_each_text(each, change) for each in value]
    if isinstance(value, dict):
        return {name: _each_text(each, change) for name, each in value.items()}
    return change(value) if isinstance(value, str) else value


def _as_text(key: str, word: str) -> str:
    if key in _PATTERNS:
        return re.sub(r"[\\*?\[\]]|^[!#]", r"\\\g<0>", word.removeprefix("./"))
    if key in _TOOL_RULES and re.search(r"[\\*?\[\]()]|^[!#]", word):
        raise InvalidInput(
            f"The item {brief(word)} would be a pattern in a rule of {key}. Give it a [[tasks]] "
            "table of its own, or rename it."
        )
    return word


def _in_command(key: str, command: str, words: dict[str, str]) -> str:
    """Quote each word as its place in the command calls for."""
    parts, done = [], 0
    for token, opener, is_sure in _places(command):
        if (text := token[0]).startswith("$"):
            raise InvalidInput(
                f"{key} has {text}, which may mean two things. Write {text[1:]} for the batch's "
                f"item, or ${text[2:-1]} for a variable of the shell."
            )
        before, word = command[done : token.start()], words[text[1:-1]]
        # Or the word would go on with the name of a variable.
        gap = '""' if is_sure and opener != "'" and re.search(r"\$\w+\Z", before) else ""
        parts += [before, gap, _quoted(key, word, opener, is_sure)]
        done = token.end()
    return "".join([*parts, command[done:]])


def _places(command: str) -> Iterator[tuple[re.Match[str], str, bool]]:
    """Each placeholder, the quote that it is in, and whether quoting is sure to keep it text."""
    levels, is_sure, place = [_Level("")], True, 0
    while token := _TOKEN.search(command, place):
        text, level, place = token[0], levels[-1], token.end()
        if _PLACEHOLDER.search(text):
            unquoted = levels[-2] if level.opener in ("'", '"') else level
            yield token, level.opener, is_sure and not _may_be_code(command, unquoted)
        elif level.opener == "'":
            levels = levels[:-1] if text.endswith("'") else levels
        elif text == "\\":
            is_before_one = bool(_PLACEHOLDER.match(command, place))
            is_sure, place = is_sure and not is_before_one, place + (not is_before_one)
        elif level.opener == '"' and text != "$(":
            is_sure &= text not in _HARD_IN_QUOTES
            levels = levels[:-1] if text == '"' else levels
        elif text in _HARD_TO_READ or (text == "case" and level.opener):
            is_sure = False
        elif text in ("'", '"', "(", "$("):
            levels.append(_Level(text[-1], place, place))
        elif text == ")" and level.opener:
            levels.pop()
        elif text == "#" and token.start() == level.word and is_sure:
            place = f"{command}\n".index("\n", place)
        elif text in (*" \t\n;&|<>", "<<<"):
            level.word = place
            level.command = place if text in "\n;&|" else level.command


def _may_be_code(command: str, level: _Level) -> bool:
    """Whether the word that is being read may be a script, as in `sh -c` or before `| sh`."""
    word = _WORD.match(command, level.word)
    if not word or _JOINS_WORDS.match(command, level.command):
        return True
    is_piped = re.search(r"(?<!\|)\|(?!\|)", command[word.end() :])
    is_prose = _TAKES_PROSE.match(command, level.command) and not (is_piped or level.opener)
    return not (_PATH.fullmatch(word[0]) or is_prose)


def _quoted(key: str, word: str, opener: str, is_sure: bool) -> str:
    if re.fullmatch(r"[\w@%+=:,./-]+", word):
        return word
    if not is_sure:
        raise InvalidInput(
            f"The item {brief(word)} cannot be quoted safely where it lands in {key}: in text that "
            "may be code, as with `sh -c`, or after a here-document, backticks or a nested "
            "expansion. Make it a word of its own, as in: sh -c 'cat \"$1\"' _ {item}"
        )
    quote = opener if opener in ("'", '"') else ""
    return f"{quote}{shlex.quote(word)}{quote}"
