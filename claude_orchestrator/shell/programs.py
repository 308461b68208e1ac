"""The known ways in which a listed program starts another.

A rule raises a refusal, or returns the commands that the program would start. It passes over the
words that an entry of the allow-list spells out. No such table can be complete.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from claude_orchestrator.shell import scripts, wrappers
from claude_orchestrator.shell.words import Word
from claude_orchestrator.shell.wrappers import Wrapper, refuse_unlisted, require_literal

Started = Iterable[list[Word]]
Rule = Callable[[list[Word]], Started]


def started_by(words: list[Word]) -> Started:
    rule = _RULES.get(os.path.basename(words[0].start))
    return rule(words) if rule else ()


@dataclass(frozen=True)
class _Without:
    """Refuses these long options, however abbreviated, and these letters, however bundled."""

    long: str = ""
    letters: str = ""

    def __call__(self, words: list[Word]) -> Started:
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


def _without_subcommands(*names: str) -> Rule:
    def rule(words: list[Word]) -> Started:
        for previous, word in itertools.pairwise(words):
            # After an option, a word may be its value, with the subcommand still to come.
            if require_literal(word, words[0]) in names:
                refuse_unlisted(word, words[0])
                break
            if not (word.start.startswith("-") or previous.start.startswith("-")):
                break
        return ()

    return rule


def _runs_its_arguments(words: list[Word]) -> Started:
    for word in words[1:2]:
        refuse_unlisted(word, words[0])
    return ()


def _printf(words: list[Word]) -> Started:
    # `-v 'a[$(x)]'` evaluates the subscript; `-v PATH` and `%n PATH` redirect later commands.
    operands = [word for word in words[1:] if word.value != "--"]
    for form in operands[:1]:
        if len(operands) > 1 or not re.fullmatch(r'"[^"]*"', form.source):
            text = require_literal(form, words[0]).replace("%%", "")
            if re.search(r"%[^A-Za-z%]*+[hjlLtz]*+n", text):
                refuse_unlisted(form, words[0])
    return _Without(letters="v")(words[:2])


def _set(words: list[Word]) -> Started:
    for word in words[1:]:
        if not re.fullmatch(r"[-+][euxo]+|pipefail|errexit|nounset|xtrace", word.value or ""):
            refuse_unlisted(word, words[0])
    return ()


def _test(words: list[Word]) -> Started:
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


def _tar(words: list[Word]) -> Started:
    for word in words[1:2]:
        if re.fullmatch(r"[^-IF]*[IF].*", require_literal(word, words[0])):
            refuse_unlisted(word, words[0])
    long = "to-command use-compress-program checkpoint-action rsh-command rmt-command "
    return _Without(long + "info-script new-volume-script", "IF")(words)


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


def _git_config(words: list[Word]) -> Started:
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
    "rebase": _Without("exec", "x"),
    "grep": _Without("open-files-in-pager", "O"),
    "clone": _Without("upload-pack config template", "uc"),
    "init": _Without("template"),
    "bisect": _without_subcommands("run", "visualize", "view"),
    "submodule": _without_subcommands("foreach"),
    **dict.fromkeys(("fetch", "pull", "fetch-pack", "ls-remote"), _Without("upload-pack exec")),
    **dict.fromkeys(("push", "send-pack", "archive"), _Without("receive-pack exec")),
}


def _git(words: list[Word]) -> Started:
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


_LAUNCHERS = (
    # Bash's own words that run text, or that change what a later name means.
    *("eval", "source", ".", "trap", "alias", "hash", "enable", "fc", "coproc", "let", "[["),
    *("read", "mapfile", "readarray", "getopts", "compgen", "complete", "bind", "shopt"),
    *("declare", "typeset", "local", "export", "readonly", "unset"),
    # Programs that start a command, and whose arguments we do not take apart.
    *("watch", "parallel", "su", "runuser", "chroot", "flock", "script", "strace", "ltrace"),
    *("gdb", "busybox", "unshare", "nsenter", "taskset", "ionice", "chrt", "setpriv", "prlimit"),
    *("npx", "uvx", "tmux", "screen", "at", "systemd-run", "xvfb-run"),
)
_RULES: dict[str, Rule] = {
    **dict.fromkeys(_LAUNCHERS, _runs_its_arguments),
    **dict.fromkeys(("nohup", "exec", "builtin", "sudo", "doas"), Wrapper()),
    **dict.fromkeys(("sh", "bash", "dash"), wrappers.shell),
    **dict.fromkeys(("zsh", "ksh", "fish"), wrappers.other_shell),
    **dict.fromkeys(("awk", "gawk", "mawk", "nawk"), scripts.awk),
    **dict.fromkeys(("sed", "gsed"), scripts.sed),
    **dict.fromkeys(("tar", "gtar"), _tar),
    **dict.fromkeys(("test", "["), _test),
    **dict.fromkeys(("fd", "fdfind"), _Without("exec exec-batch", "xX")),
    **dict.fromkeys(("ssh", "scp", "sftp"), _Without(letters="oFSD")),
    **dict.fromkeys(("npm", "pnpm", "yarn"), _without_subcommands("exec", "x", "dlx", "explore")),
    **dict.fromkeys(("uv", "poetry", "pipx"), _without_subcommands("run", "tool")),
    "env": Wrapper(r"-i?|--ignore-environment|-0|--unset=.+", r"-u"),
    "nice": Wrapper(r"-n?-?[0-9]+", r"-n"),
    "timeout": Wrapper(
        r"-v|--(verbose|foreground|preserve-status|(signal|kill-after)=.+)", r"-[sk]", 1
    ),
    "time": Wrapper(r"-p"),
    "stdbuf": Wrapper(r"-[ioe].+", r"-[ioe]"),
    "setsid": Wrapper(r"-[fw]+"),
    "command": wrappers.command_builtin,
    "xargs": wrappers.xargs,
    "find": wrappers.find,
    "git": _git,
    "printf": _printf,
    "set": _set,
    "jobs": _Without(letters="x"),
    "wait": lambda words: _Without(letters="p")([w for w in words if w.source != "$!"]),
    "rg": _Without("pre hostname-bin"),
    "sort": _Without("compress-program"),
    "split": _Without("filter"),
    "install": _Without("strip-program"),
    "zip": _Without("unzip-command", "T"),
    "rsync": _Without("rsh rsync-path", "e"),
    "man": _Without("pager html config-file", "PHC"),
    "wget": _Without("use-askpass execute config", "e"),
}
