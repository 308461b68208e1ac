"""The rules for programs that can start another one. `guard.py` assigns them to programs.

A rule is given a command's words. It raises a refusal, or returns the commands that the program
would start. It accepts the words that an entry of the allow-list spells out.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from claude_orchestrator.shell.syntax import Word, commands_in, refusal

Commands = Iterable[list[Word]]
Rule = Callable[[list[Word]], Commands]

_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_FROM_INPUT = Word("(words read from input)", "", literal=False)


@dataclass(frozen=True)
class Wrapper:
    """A rule for a program that takes options and then a command. It refuses unknown options.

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


@dataclass(frozen=True)
class Without:
    """A rule that refuses these long options, even abbreviated, and these letters, even bundled."""

    long: str = ""
    letters: str = ""

    def __call__(self, words: list[Word]) -> Commands:
        for word in words[1:]:
            if word.may_hide_option:
                require_literal(word, words[0])
            name = word.start.partition("=")[0]
            if name.startswith("--"):
                if name != "--" and any(o.startswith(name[2:]) for o in self.long.split()):
                    refuse_unlisted(word, words[0])
            elif name.startswith("-") and set(name) & set(self.letters):
                refuse_unlisted(word, words[0])
        return ()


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
    """Return the command, with each word marked as unknown from its placeholder onwards."""
    return [
        replace(word, start=word.start.partition(placeholder)[0] or begins, literal=False)
        if placeholder and placeholder in word.start
        else word
        for word in command
    ]


def printf(words: list[Word]) -> Commands:
    # `-v 'a[$(x)]'` evaluates the subscript; `-v PATH` and `%n PATH` redirect later commands.
    operands = [word for word in words[1:] if word.value != "--"]
    for form in operands[:1]:
        if len(operands) > 1 or not re.fullmatch(r'"[^"]*"', form.source):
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
        quoted = re.fullmatch(r'"[^"]*"', word.source)
        subscript = following and (not following.literal or "[" in following.start)
        if word.may_hide_option and (subscript or not quoted):
            require_literal(word, words[0])
    return ()


def tar(words: list[Word]) -> Commands:
    for word in words[1:2]:
        if re.fullmatch(r"[^-IF]*[IF].*", require_literal(word, words[0])):
            refuse_unlisted(word, words[0])
    long = "to-command use-compress-program checkpoint-action rsh-command rmt-command "
    return Without(long + "info-script new-volume-script", "IF")(words)


_GIT_OPTIONS = Wrapper(
    flags=r"-[Pvh]|--(no-pager|no-optional-locks|literal-pathspecs|bare|version|help)"
    r"|--(git-dir|work-tree)=.*",
    valued=r"-C|-c|--git-dir|--work-tree",
)
_GIT_LAUNCHERS = {
    *("difftool", "mergetool", "filter-branch", "instaweb", "web--browse", "send-email"),
    *("daemon", "for-each-repo", "hook", "merge-index", "remote-ext", "maintenance"),
    *("submodule--helper", "bisect--helper", "difftool--helper"),
}
_GIT_READS_CONFIG = ("--get", "--get-all", "--get-regexp", "--list", "-l", "get", "list")


def _git_config(words: list[Word]) -> Commands:
    """A setting such as an alias or a pager is a command for later, so few may be written."""
    scopes = ("--global", "--local", "--system", "--show-origin", "--show-scope")
    rest = [word for word in words[1:] if require_literal(word, words[0]) not in scopes]
    if rest and rest[0].value not in (*_GIT_READS_CONFIG, "user.name", "user.email"):
        reads_one_key = len(rest) == 1 and "." in rest[0].start
        if not reads_one_key:
            refuse_unlisted(rest[0], words[0])
    return ()


_GIT_RULES: dict[str, Rule] = {
    "config": _git_config,
    "rebase": Without("exec", "x"),
    "grep": Without("open-files-in-pager", "O"),
    "clone": Without("upload-pack config template", "uc"),
    "init": Without("template"),
    "bisect": without_subcommands("run", "visualize", "view"),
    "submodule": without_subcommands("foreach"),
    **dict.fromkeys(("fetch", "pull", "fetch-pack", "ls-remote"), Without("upload-pack exec")),
    **dict.fromkeys(("push", "send-pack", "archive"), Without("receive-pack exec")),
}


def git(words: list[Word]) -> Commands:
    rest = _GIT_OPTIONS.command_in(words)
    for word in words[: len(words) - len(rest)]:
        if word.value == "-c":
            refuse_unlisted(word, words[0])
    if not rest:
        return ()
    name = require_literal(rest[0], words[0])
    if name in _GIT_LAUNCHERS:
        refuse_unlisted(rest[0], words[0])
    rule = _GIT_RULES.get(name)
    return rule([Word(f"git {name}", f"git {name}"), *rest[1:]]) if rule else ()


_AWK_STARTS = re.compile(r"system|@[\s\\]*[\w:]+[\s\\]*[(\"]")
_LONE_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
# A slash begins a pattern, and is no division, only where no operand comes before it.
_AWK_PIECE = re.compile(
    r"""(?P<text>"(?:[^"\\\n]|\\.)*+"
    |(?:\A|(?<=[(,~!;{}&|]))[ ]*+/(?:[^/\\\[\n]|\\.|\[\^?+[^\]/\\\[\n]++\])++/)
    |[^"/\#\\]""",
    re.VERBOSE,
)


def awk(words: list[Word]) -> Commands:
    rest = Wrapper(flags=r"-[Fv].+|--version", valued=r"-[Fv]").command_in(words)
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
    inside = rf"\[\^?+\]?+(?:\[:[a-z]+:\]|(?!{delimiter}|\[[:.=])[^\]\n])*+\]"
    return rf"(?:\\.|\[\^?{delimiter}\]|{inside}|(?!{delimiter})[^\\\[\n])*+{delimiter}"


_SED_ADDRESS = rf"(?:[0-9$,~+! ]|/{_sed_pattern('/')}I?)*+"
_SED_TEXT = r"(?:\\.|(?!(?P=mark))[^\\\n])*+(?P=mark)"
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
        if not (word.may_hide_option or word.start.startswith("-")):
            operands.append(word)
        elif re.fullmatch(r"-[nErsuz]*e|--expression", require_literal(word, words[0])):
            scripts.append(next(rest, Word("", "")))
        elif word.start.startswith("--expression="):
            scripts.append(replace(word, start=word.start.partition("=")[2]))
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
