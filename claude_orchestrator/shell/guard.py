"""The allow-list: every command of a line, and every command that those start, must be on it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from claude_orchestrator.errors import InvalidInput, name_some
from claude_orchestrator.shell import builtins, git, globs, programs, scripts, variables
from claude_orchestrator.shell.needs import Values
from claude_orchestrator.shell.programs import Rule, Without, Wrapper
from claude_orchestrator.shell.syntax import commands_in
from claude_orchestrator.shell.words import Assignment, Need, Step, Word, refusal

_MOST_NESTING = 8
# These start nothing, and few would think of them as programs to list.
_NEED_NO_ENTRY = (":", "true", "false", "read", "break", "continue")
_SAME_COMMAND = {"test": "[", "[": "test"}
# Bash's own words that run text, or that change what a later name means.
_CHANGE_BASH = (
    *("eval", "alias", "hash", "enable", "fc", "coproc", "[["),
    *("compgen", "complete", "bind", "shopt"),
)
_LAUNCHERS = (
    *("source", ".", "trap"),
    # Programs that start a command, and whose arguments we do not take apart.
    *("watch", "parallel", "su", "runuser", "chroot", "flock", "script", "strace", "ltrace"),
    *("gdb", "busybox", "unshare", "nsenter", "taskset", "ionice", "chrt", "setpriv", "prlimit"),
    *("npx", "uvx", "tmux", "screen", "at", "systemd-run", "xvfb-run"),
)
# The known ways in which a listed program starts another. No such table can be complete.
_RULES: dict[str, Rule] = {
    **dict.fromkeys(_LAUNCHERS, programs.runs_its_arguments),
    **dict.fromkeys(_CHANGE_BASH, builtins.changes_bash),
    **dict.fromkeys(("declare", "typeset", "local"), builtins.declare),
    **dict.fromkeys(("export", "readonly"), builtins.export),
    **dict.fromkeys(("mapfile", "readarray"), builtins.mapfile),
    **dict.fromkeys(("nohup", "exec", "builtin", "doas"), Wrapper()),
    **dict.fromkeys(("sh", "bash", "dash"), programs.shell),
    **dict.fromkeys(("zsh", "ksh", "fish"), programs.other_shell),
    **dict.fromkeys(("awk", "gawk", "mawk", "nawk"), scripts.awk),
    **dict.fromkeys(("sed", "gsed"), scripts.sed),
    **dict.fromkeys(("tar", "gtar"), programs.tar),
    **dict.fromkeys(("test", "["), builtins.test),
    **dict.fromkeys(("fd", "fdfind"), Without("exec exec-batch", "xX")),
    **dict.fromkeys(("ssh", "scp", "sftp"), Without(letters="oFSD")),
    **dict.fromkeys(
        ("npm", "pnpm", "yarn"), programs.without_subcommands("exec", "x", "dlx", "explore")
    ),
    **dict.fromkeys(("uv", "poetry", "pipx"), programs.without_subcommands("run", "tool")),
    "env": Wrapper(r"-i?|--ignore-environment|-0|--unset=.+", r"-u", sets_variables=True),
    "sudo": Wrapper(sets_variables=True),
    "nice": Wrapper(r"-n?-?[0-9]+", r"-n"),
    "timeout": Wrapper(
        r"-v|--(verbose|foreground|preserve-status|(signal|kill-after)=.+)", r"-[sk]", 1
    ),
    "time": Wrapper(r"-p", sets_variables=True),
    "stdbuf": Wrapper(r"-[ioe].+", r"-[ioe]"),
    "setsid": Wrapper(r"-[fw]+"),
    "command": builtins.command_builtin,
    "xargs": programs.xargs,
    "find": programs.find,
    "git": git.git,
    "printf": builtins.printf,
    "set": builtins.set_builtin,
    "read": builtins.read,
    "unset": builtins.unset,
    "getopts": builtins.getopts,
    "let": builtins.let,
    "jobs": Without(letters="x"),
    "wait": builtins.wait,
    "rg": Without("pre hostname-bin", switches="cFHiIlnNoqsSuvwx"),
    "sort": Without("compress-program", switches="bdfghnrRsuVz"),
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
        listed = list(map(_prefix, self._entries))
        twins = [[_SAME_COMMAND[name], *rest] for name, *rest in listed if name in _SAME_COMMAND]
        self._prefixes = listed and [*listed, *twins, *([name] for name in _NEED_NO_ENTRY)]

    def line_to_run(
        self, line: str, folder: str = ".", inherited: Collection[str] = (), bash_version: int = 5
    ) -> str:
        """Return what bash is to run: the line, with a check before each glob that was trusted.

        Args:
            folder: Where the line starts.
            inherited: The names of the variables that it starts with.
            bash_version: The major version of the bash that will run it.

        Raises:
            CommandNotAllowed: Not all of the line is allowed.
        """
        steps = commands_in(line)
        effects = [effect for step in steps for effect in self._effects(step, depth=0)]
        if not self._entries:
            raise refusal(line.strip(), "it is not on the allow-list, which holds nothing.")
        assignments = [effect for effect in effects if isinstance(effect, Assignment)]
        variables.check_locales(assignments, line)
        values = Values(assignments, inherited)
        for kind, word, reason in (effect for effect in effects if isinstance(effect, Need)):
            if not (bash_version >= 4 if kind == "bash 4" else values.meets(kind, word)):
                raise refusal(word, reason)
        if not (trusted := list(dict.fromkeys(values.trusted_globs))):
            return line
        globs.check_matches(trusted, globs.folders_entered(folder, steps))
        return globs.with_checks(line, trusted)

    def _effects(self, step: Step, depth: int) -> Iterator[Assignment | Need]:
        """Check it and all that it starts, and yield what they set and what they need."""
        if isinstance(step, Assignment):
            variables.check_settable(step)
        if not isinstance(step, list):
            yield step
            return
        if depth > _MOST_NESTING:
            raise refusal(step[0], "too many programs start one another. Call it directly.")
        command = self._marked(step)
        if rule := _RULES.get(os.path.basename(command[0].start)):
            for started in rule(command):
                yield from self._effects(started, depth + 1)

    def _marked(self, command: list[Word]) -> list[Word]:
        """Return the command with the words marked that an entry spells out, or refuse it."""
        is_git = os.path.basename(command[0].start) == "git"
        skipped = git.harmless_options(command) if is_git else 0
        everywhere = range(len(command))
        listed: set[int] = set()
        for places in (everywhere, [0, *everywhere[1 + skipped :]]):
            values = [command[place].value for place in places]
            matched = max((len(p) for p in self._prefixes if values[: len(p)] == p), default=0)
            listed.update(places[:matched])
        if not (listed or command[0].listed):
            raise self._not_listed(command, skipped)
        return [replace(w, listed=True) if n in listed else w for n, w in enumerate(command)]

    def _not_listed(self, command: list[Word], skipped: int) -> Exception:
        if not command[0].literal:
            return refusal(command[0], "a command's name must be written out.")
        near = [len(prefix) for prefix in self._prefixes if prefix[0] == command[0].value]
        for option in command[1 + skipped :][:1] if near and command[0].value == "git" else ():
            if re.match(r"-c|--(config-env|exec-path|git-dir|work-tree)", option.start):
                return git.option_refusal(option)
        shown = " ".join(word.source for word in command[: min(near, default=1) + skipped])
        holds = name_some(self._entries, 30) or "nothing"
        return refusal(shown, f"it is not on the allow-list, which holds {holds}.")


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
