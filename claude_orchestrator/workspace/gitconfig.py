"""The config of a worktree's git directory: the user's, less what is only true of their folder."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from claude_orchestrator.workspace.git import Git, as_lines, quoted

# With the user's own values, which suit their disk, git would miss edits or leave a daemon.
_SETTINGS = {
    "core.checkstat": "default",
    "core.fsmonitor": "false",
    "core.ignorestat": "false",
    "core.splitindex": "false",
    "core.trustctime": "true",
    "core.untrackedcache": "false",
}
_NOT_COPIED = ("include.", "includeif.", "extensions.")


class _Setting(NamedTuple):
    scope: str
    file: str
    key: str
    value: str


def copy_config(theirs: Git, ours: Git, common: Path, gitdir: Path) -> None:
    """A copy, since `git remote set-url` and `git config --unset` cannot reach an included file."""
    settings, first = settings_of(theirs), settings_of(ours)
    # An `includeIf` in the user's global config may hold for their folder, and not for ours.
    unseen = {s.file for s in settings} - {s.file for s in first}
    includes = [s.file for s in settings if s.scope in ("system", "global") and s.file in unseen]
    values = {setting.key: setting.value for setting in settings}
    overriding = {s.key: s.value for s in settings if s.scope == "worktree"}
    own = {s.key: s.value for s in first if s.scope == "local"}
    own |= _adapted(values, own, theirs.folder, common, gitdir)
    # Claude Code distrusts a `.git` file unless the git directory points back at its folder.
    own["core.worktree"] = str(ours.folder)
    copied = [(s.key, s.value) for s in settings if s.scope == "local" and s.key not in overriding]
    copied += overriding.items()
    pairs = [("include.path", str(theirs.folder / file)) for file in dict.fromkeys(includes)]
    pairs += own.items()
    for key, value in copied:
        is_address = key.startswith("remote.") and key.endswith((".url", ".pushurl"))
        if is_address and value.startswith(("./", "../")):
            value = os.path.normpath(theirs.folder / value)
        if key not in own and not key.startswith(_NOT_COPIED):
            pairs.append((key, value))
    (gitdir / "config").write_bytes(as_lines(_as_text(key, value) for key, value in pairs))


def excluded_lines(root: Path) -> list[str]:
    """The ignore rules of the user and of this clone, which no `.gitignore` holds."""
    git, lines = Git(root), []
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    of_user = git.text("config", "--path", "core.excludesFile", ok=(0, 1)) or config / "git/ignore"
    for file in (of_user, git.text("rev-parse", "--git-path", "info/exclude")):
        with contextlib.suppress(OSError):
            lines += os.fsdecode((root / file).read_bytes()).splitlines()
    return lines


def _adapted(
    values: dict[str, str], probed: dict[str, str], root: Path, common: Path, gitdir: Path
) -> dict[str, str]:
    """What the user has set, and the worktree needs another value for."""
    wanted = {**_SETTINGS, "core.ignorecase": probed.get("core.ignorecase", "false")}
    wanted["lfs.storage"] = str(common / values.get("lfs.storage", ""))
    if values.get("core.filemode", "true").lower() in ("false", "no", "off", "0"):
        wanted["core.filemode"] = "false"
    hooks = Path(os.path.normpath(root / os.path.expanduser(values.get("core.hookspath", ""))))
    if hooks.is_relative_to(common):
        wanted["core.hookspath"] = str(gitdir / hooks.relative_to(common))
    elif hooks.is_relative_to(root):
        wanted["core.hookspath"] = str(hooks.relative_to(root))
    adapted = {key: value for key, value in wanted.items() if key in values}
    if promisor := values.get("extensions.partialclone"):
        adapted[f"remote.{promisor}.promisor"] = "true"
    return adapted


def settings_of(git: Git) -> list[_Setting]:
    """Those that come from a file. A key that stands alone means true."""
    fields = git.fields("config", "--list", "-z", "--show-scope", "--show-origin")
    return [
        _Setting(scope, origin[5:], *(text if "\n" in text else f"{text}\ntrue").split("\n", 1))
        for scope, origin, text in zip(fields[::3], fields[1::3], fields[2::3], strict=True)
        if origin.startswith("file:")
    ]


def _as_text(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, dot, name = rest.rpartition(".")
    header = f"{section} {quoted(subsection)}" if dot else section
    return f"[{header}]\n\t{name} = {quoted(value)}"
