"""The rule for git, many of whose options and subcommands start a program."""

from __future__ import annotations

import re
from dataclasses import replace

from claude_orchestrator.errors import CommandNotAllowed
from claude_orchestrator.shell.programs import (
    SPLITS,
    Commands,
    Rule,
    Without,
    Wrapper,
    refuse_unlisted,
    require_literal,
    without_subcommands,
)
from claude_orchestrator.shell.words import Need, Word, refusal

_HARMLESS_FLAGS = (
    r"-P|--no-(pager|optional-locks|replace-objects|lazy-fetch|advice)"
    r"|--(literal|glob|noglob|icase)-pathspecs"
)
_GIT_OPTIONS = Wrapper(
    flags=_HARMLESS_FLAGS + r"|-[vh]|--(bare|version|help)|--(git-dir|work-tree)=.*",
    valued=r"-C|-c|--git-dir|--work-tree",
    any_value=r"-C",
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


def harmless_options(words: list[Word]) -> int:
    """Count the words after `git` that an entry such as `git status` need not spell out."""
    index = 1
    while index < len(words):
        if words[index].value == "-C":
            index += 2
        elif re.fullmatch(_HARMLESS_FLAGS, words[index].value or ""):
            index += 1
        else:
            break
    return index - 1


def option_refusal(option: Word) -> CommandNotAllowed:
    return refusal(
        option,
        "before the subcommand, it can change what git runs. Leave it out, or add an entry that "
        "spells out the option, its value and the subcommand.",
    )


def git(words: list[Word]) -> Commands:
    words = list(words)
    for place, word in enumerate(words[: 1 + harmless_options(words)]):
        if word.splits:
            yield Need("one word", word, SPLITS)
            words[place] = replace(word, splits=False)
    rest = _GIT_OPTIONS.command_in(words)
    for word in words[: len(words) - len(rest)]:
        if word.value == "-c" and not word.listed:
            raise option_refusal(word)
    if not rest:
        return
    name = require_literal(rest[0], words[0])
    if name in _GIT_LAUNCHERS:
        refuse_unlisted(rest[0], words[0])
    if rule := _GIT_RULES.get(name):
        yield from rule([Word(f"git {name}", f"git {name}"), *rest[1:]])
