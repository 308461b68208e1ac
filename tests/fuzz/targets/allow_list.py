"""Shell lines: each is allowed or refused. None is ever given to a shell."""

import functools
import os
import re
import shlex

import claude_orchestrator as co
from claude_orchestrator.checking import check_command
from claude_orchestrator.shell.globs import OUR_NAME
from claude_orchestrator.shell.guard import _NEED_NO_ENTRY, _RULES, AllowList
from claude_orchestrator.shell.syntax import commands_in
from tests.fuzz.mutation import mutate_text
from tests.shell import test_forms, test_guard

MOST_BYTES = 600
# Every program that has a rule is listed, so that its rule is reached.
_LISTED = sorted({*_RULES, *(e.split()[0] for e in test_guard.LISTED + test_forms.LISTED)})
_ALLOW_LIST = AllowList(_LISTED)
_WORDS = [*" \n;&|'\"\\#`$(){}<>!*?[]=~-", *(f"{name} " for name in _LISTED), "\\\n", "$(", "${"]
_WORDS += ["<<E\n", "\nE\n", "$((", "[[ ", " ]]", " *.txt", " -- ", "$'", "unlisted", "x=", "$x"]
_WORDS += ["for x in ", "; do ", "; done", "if ", "; then ", "; fi", "case ", " in ", ";; esac"]
# A command whose words are only quoted, and which `shlex` therefore reads as bash does.
_ONLY_QUOTED = re.compile(r"""echo (?:[\w ./-]|'[^']*'|"[^"$`\\]*"|\\[^\n])*+""")


def seeds():
    lines = [*test_guard.EVERYDAY, *test_guard.ESCAPES, *test_forms.HARMLESS, *test_forms.ESCAPES]
    return [line.encode() for line in lines + [line for _, line in test_forms.LISTED_ESCAPES]]


mutate = functools.partial(mutate_text, words=_WORDS)


def check(data):
    line = data.decode(errors="surrogateescape")
    if (to_run := _allowed(line)) is None:
        return
    commands = _commands(line)
    assert {words[0].value for words in commands} <= {*_LISTED, *_NEED_NO_ENTRY}
    # Nothing may stay open at its end, and hide what follows.
    assert _allowed(f"{line}\nunlisted") is None
    if _ONLY_QUOTED.fullmatch(line):
        assert [[word.value for word in words] for words in commands] == [shlex.split(line)]
    # Each check nests its command once more, and our own parser has a limit for that.
    if to_run != line and to_run.count("{") + line.count("(") < 30:
        # With the checks of its globs, the line has the same commands, and a check has only words.
        checked = _commands(to_run.partition("_status; }; ")[2])
        assert _names(checked) - {OUR_NAME, ":"} == _names(commands) - {":"}


def _allowed(line):
    try:
        check_command("command", line)
        return _ALLOW_LIST.line_to_run(line, os.environ["HOME"], ["HOME", "PATH"])
    except (co.CommandNotAllowed, co.InvalidInput) as error:
        assert "\x1b" not in str(error)
        return None


def _commands(line):
    return [step for step in commands_in(line) if isinstance(step, list)]


def _names(commands):
    return {words[0].value for words in commands}
