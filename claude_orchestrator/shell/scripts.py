"""The rules for awk and sed, whose scripts can start commands."""

from __future__ import annotations

import re
from collections.abc import Iterable

from claude_orchestrator.shell.words import Word
from claude_orchestrator.shell.wrappers import Wrapper, refuse_unlisted, require_literal

_AWK_STARTS = re.compile(r"system|\|&?[\s\\]*getline|@\s*\w+\s*[(\"]")
_LONE_PIPE = re.compile(r"(?<!\|)\|(?!\|)")


def awk(words: list[Word]) -> Iterable[list[Word]]:
    rest = Wrapper(flags=r"-[Fv].+|--version", valued=r"-[Fv]").command_in(words)
    for word in rest[:1]:
        program = require_literal(word, words[0])
        if _AWK_STARTS.search(program) or _LONE_PIPE.search(program.partition("print")[2]):
            refuse_unlisted(word, words[0])
    return ()


def _sed_pattern(delimiter: str) -> str:
    # Versions of sed differ over a delimiter inside brackets, so it is not accepted there.
    inside = rf"\[\^?+\]?+(?:\[:[a-z]+:\]|(?!{delimiter}|\[[:.=])[^\]\n])*+\]"
    return rf"(?:\\.|{inside}|(?!{delimiter})[^\\\[\n])*+{delimiter}"


_SED_ADDRESS = rf"(?:[0-9$,~+! ]|/{_sed_pattern('/')}I?)*+"
_SED_REPLACE = (
    rf"[sy](?P<mark>[^\w\s\\\[\]]){_sed_pattern('(?P=mark)')}"
    r"(?:\\.|(?!(?P=mark))[^\\\n])*+(?P=mark)[0-9gpiImM]*+"
)
# Every command but `e`, which runs one, and those that read or write a file.
_SED_OTHERS = r"[{}=dDgGhHnNpPxzFlqQ]|[aic][^\n]*+|[:btT] *+\w*+(?=[\s;]|\Z)"
_SED_STEP = re.compile(rf"[\s;]*+{_SED_ADDRESS}(?:{_SED_REPLACE}|{_SED_OTHERS}|\Z)")


def sed(words: list[Word]) -> Iterable[list[Word]]:
    scripts, operands, rest = [], [], iter(words[1:])
    for word in rest:
        if not (word.may_hide_option or word.start.startswith("-")):
            operands.append(word)
        elif re.fullmatch(r"-[nErsuz]*e|--expression", require_literal(word, words[0])):
            scripts.append(next(rest, Word("", "")))
        elif not re.fullmatch(
            r"-[nErsuz]*(i.*)?|--(quiet|silent|regexp-extended|in-place(=.*)?|version)", word.start
        ):
            refuse_unlisted(word, words[0])
    for word in scripts or operands[:1]:
        script, position = require_literal(word, words[0]), 0
        while position < len(script) and (step := _SED_STEP.match(script, position)):
            position = step.end()
        if position < len(script):
            refuse_unlisted(word, words[0])
    return ()
