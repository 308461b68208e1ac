"""The rules for awk and sed, whose scripts can start a command."""

from __future__ import annotations

import re
from dataclasses import replace

from claude_orchestrator.shell.programs import (
    Commands,
    Wrapper,
    no_option,
    refuse_unlisted,
    require_literal,
)
from claude_orchestrator.shell.words import Word, refusal

_AWK_STARTS = re.compile(r"system|@[\s\\]*[\w:]+[\s\\]*[(\"]")
_LONE_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
# A slash begins a pattern, and is no division, only where no operand comes before it.
_AWK_PIECE = re.compile(
    r"""(?P<text>"(?>(?:[^"\\\n]|\\.)*)"
    |(?:\A|(?<=[(,~!;{}&|]))[ ]*+/(?>(?:[^/\\\[\n]|\\.|\[\^?+[^\]/\\\[\n]++\])+)/)
    |[^"/\#\\]""",
    re.VERBOSE,
)


def awk(words: list[Word]) -> Commands:
    rest = Wrapper(flags=r"-[Fv].+|--version", valued=r"-[Fv]", any_value=r"-[Fv]").command_in(
        words
    )
    for word in rest[:1]:
        code = _without_awk_text(require_literal(word, words[0]))
        piped = (code.partition("print")[2], code.rpartition("getline")[0])
        if _AWK_STARTS.search(code) or any(map(_LONE_PIPE.search, piped)):
            refuse_unlisted(word, words[0])
    return ()


def _without_awk_text(program: str) -> str:
    """Return the program with its strings and patterns emptied, as far as we are sure of them."""
    pieces, position = [], 0
    while piece := _AWK_PIECE.match(program, position):
        pieces.append('""' if piece["text"] else piece[0])
        position = piece.end()
    return "".join(pieces) + program[position:]


def _sed_pattern(delimiter: str) -> str:
    # Versions of sed differ over a delimiter inside brackets, so it is accepted there only alone:
    # a sed that ended the pattern at it would find the bracket open, and run nothing.
    inside = rf"\[\^?+\]?+(?>(?:\[:[a-z]+:\]|(?!{delimiter}|\[[:.=])[^\]\n])*)\]"
    return rf"(?>(?:\\.|\[\^?{delimiter}\]|{inside}|(?!{delimiter})[^\\\[\n])*){delimiter}"


_SED_ADDRESS = rf"(?>(?:[0-9$,~+! ]|/{_sed_pattern('/')}I?)*)"
_SED_TEXT = r"(?>(?:\\.|(?!(?P=mark))[^\\\n])*)(?P=mark)"
_SED_REPLACE = (
    rf"(?:(?P<s>s)|y)(?P<mark>[^\w\s\\\[\]^])(?(s){_sed_pattern('(?P=mark)')}|{_SED_TEXT})"
    rf"{_SED_TEXT}[0-9gpiImM]*+"
)
# Every command but `e`, which runs one, and those that read or write a file.
_SED_OTHERS = r"[}=dDgGhHnNpPxzF]|[lqQ] *+[0-9]*+|[aic][^\n]*+|[:btT] *+\w*+(?!\})"
# A blank does not end a command: sed reads `s/a/b/ ie` as two more flags.
_SED_COMMAND = rf"(?:{_SED_REPLACE}|{_SED_OTHERS})[ \t]*+(?=[;}}\n]|\Z)"
_SED_STEP = re.compile(rf"[\s;]*+{_SED_ADDRESS}(?:\{{|{_SED_COMMAND}|\Z)")


def sed(words: list[Word]) -> Commands:
    scripts, operands, rest = [], [], iter(words[1:])
    for word in rest:
        if not word.start.startswith("-"):
            operands.append(word)
            if word.may_hide_option:
                yield no_option(word, words[0], takes_dashes=True)
        elif word.value == "--":
            operands += rest
        elif re.fullmatch(r"-[nErsuz]*e|--expression", require_literal(word, words[0])):
            scripts.append(next(rest, Word("", "")))
        elif word.start.startswith("--expression="):
            scripts.append(replace(word, start=word.start.partition("=")[2]))
        elif not re.fullmatch(
            r"-[nErsuz]*(i.*)?|--(quiet|silent|regexp-extended|in-place(=.*)?|version)", word.start
        ):
            refuse_unlisted(word, words[0])
    for word in scripts or operands[:1]:
        if word.value is None:
            raise refusal(
                word,
                "a script of sed's can start a program, so it must be written out. To use a "
                """value, pass it to awk, as in `awk -v n="$n" 'NR == n'`.""",
            )
        script, position = word.value, 0
        while position < len(script) and (step := _SED_STEP.match(script, position)):
            position = step.end()
        if position < len(script):
            refuse_unlisted(word, words[0])
