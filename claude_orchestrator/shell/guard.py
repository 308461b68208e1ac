"""The allow-list: every command of a line, and every command that those start, must be on it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from claude_orchestrator.errors import InvalidInput, name_some
from claude_orchestrator.shell import programs
from claude_orchestrator.shell.programs import Rule, Without, Wrapper
from claude_orchestrator.shell.syntax import Word, commands_in, refusal

_MOST_NESTING = 8
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*\+?=")
# Any other variable (PATH, LD_PRELOAD, PAGER ...) may choose what a program runs.
_HARMLESS_ASSIGNMENT = re.compile(r"(LANG|LC_[A-Z]+|TZ|CI|NO_COLOR|COLUMNS)=[A-Za-z0-9_./+:-]*")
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
# The known ways in which a listed program starts another. No such table can be complete.
_RULES: dict[str, Rule] = {
    **dict.fromkeys(_LAUNCHERS, programs.runs_its_arguments),
    **dict.fromkeys(("nohup", "exec", "builtin", "sudo", "doas"), Wrapper()),
    **dict.fromkeys(("sh", "bash", "dash"), programs.shell),
    **dict.fromkeys(("zsh", "ksh", "fish"), programs.other_shell),
    **dict.fromkeys(("awk", "gawk", "mawk", "nawk"), programs.awk),
    **dict.fromkeys(("sed", "gsed"), programs.sed),
    **dict.fromkeys(("tar", "gtar"), programs.tar),
    **dict.fromkeys(("test", "["), programs.test),
    **dict.fromkeys(("fd", "fdfind"), Without("exec exec-batch", "xX")),
    **dict.fromkeys(("ssh", "scp", "sftp"), Without(letters="oFSD")),
    **dict.fromkeys(
        ("npm", "pnpm", "yarn"), programs.without_subcommands("exec", "x", "dlx", "explore")
    ),
    **dict.fromkeys(("uv", "poetry", "pipx"), programs.without_subcommands("run", "tool")),
    "env": Wrapper(r"-i?|--ignore-environment|-0|--unset=.+", r"-u"),
    "nice": Wrapper(r"-n?-?[0-9]+", r"-n"),
    "timeout": Wrapper(
        r"-v|--(verbose|foreground|preserve-status|(signal|kill-after)=.+)", r"-[sk]", 1
    ),
    "time": Wrapper(r"-p"),
    "stdbuf": Wrapper(r"-[ioe].+", r"-[ioe]"),
    "setsid": Wrapper(r"-[fw]+"),
    "command": programs.command_builtin,
    "xargs": programs.xargs,
    "find": programs.find,
    "git": programs.git,
    "printf": programs.printf,
    "set": programs.set_builtin,
    "jobs": Without(letters="x"),
    "wait": lambda words: Without(letters="p")([w for w in words if w.source != "$!"]),
    "rg": Without("pre hostname-bin"),
    "sort": Without("compress-program"),
    "split": Without("filter"),
    "install": Without("strip-program"),
    "zip": Without("unzip-command", "T"),
    "rsync": Without("rsh rsync-path", "e"),
    "man": Without("pager html config-file", "PHC"),
    "wget": Without("use-askpass execute config", "e"),
}


class AllowList:
    def __init__(self, entries: Sequence[str]) -> None:
        self._entries = [entry.strip() for entry in entries]
        self._prefixes = list(map(_prefix, self._entries))

    def check(self, line: str) -> None:
        """Raise CommandNotAllowed unless all of the line is allowed."""
        for words in commands_in(line):
            self._check_command(words, depth=0)

    def _check_command(self, words: list[Word], depth: int) -> None:
        if depth > _MOST_NESTING:
            raise refusal(words[0], "too many programs start one another. Call it directly.")
        # A quoted `!` or `A=b` is a command's name, which is why the source is looked at.
        negated = words[0].source == "!" and len(words) > 1 and depth == 0
        command = _without_assignments(words[negated:])
        if not command:
            raise refusal(words[0], "it changes the shell's variables. Pass `env=` instead.")
        values = [word.value for word in command]
        matched = max((len(p) for p in self._prefixes if values[: len(p)] == p), default=0)
        if not (matched or command[0].listed):
            raise self._not_listed(command)
        if rule := _RULES.get(os.path.basename(command[0].start)):
            listed = [replace(word, listed=True) for word in command[:matched]]
            for started in rule(listed + command[matched:]):
                self._check_command(started, depth + 1)

    def _not_listed(self, command: list[Word]) -> Exception:
        if not command[0].literal:
            return refusal(command[0], "a command's name must be written out.")
        near = [len(prefix) for prefix in self._prefixes if prefix[0] == command[0].value]
        shown = " ".join(word.source for word in command[: min(near, default=1)])
        holds = name_some(self._entries, 30) or "nothing"
        return refusal(shown, f"it is not on the allow-list, which holds {holds}.")


def _without_assignments(words: list[Word]) -> list[Word]:
    for index, word in enumerate(words):
        if not _ASSIGNMENT.match(word.source):
            return words[index:]
        if not (word.listed or _HARMLESS_ASSIGNMENT.fullmatch(word.source)):
            raise refusal(word, "a variable can choose what a program runs. Pass `env=` instead.")
    return []


def _prefix(entry: str) -> list[str]:
    try:
        words = shlex.split(entry)
    except ValueError:
        words = []
    if not words or re.search(r"[|&;<>*$`\n\0]", entry) or re.search(r"[,=]", words[0]):
        raise InvalidInput(
            f"allowed holds {entry!r:.80}. Each entry is the first words of one command, such as "
            "'ls' or 'git status', with no pattern or operator. To allow anything, pass None."
        )
    return [os.path.expanduser(word) if word.startswith("~/") else word for word in words]
