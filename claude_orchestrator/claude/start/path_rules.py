"""Rewriting rules such as `Read(./.env)`, so that they hold for the files that were meant.

To the CLI `//x` is absolute, `/x` starts at the folder that the rule's file belongs to, and the
rest is a line of a `.gitignore` in its working folder. Patterns here are absolute, with one slash.
"""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from claude_orchestrator.records import Record
from claude_orchestrator.workspace.patterns import is_anchored

_PATH_RULE = re.compile(r"(Read|Edit)\((.+)\)", re.DOTALL)
_WILDCARD = re.compile(r"(?<!\\)[*?[]")


class Folders(Record):
    """Where a job's files are. `root` and `cwd` are in the user's checkout."""

    root: Path
    cwd: Path
    home: Path
    worktree: Path | None = None

    def in_workspace(self, pattern: str) -> list[str]:
        """The part of the pattern that is about the checkout, for where the job works."""
        top = escaped(self.worktree or self.root)
        return [f"{top}/{rest}" for rest in within(pattern, self.root)]


def restricting(rules: Sequence[str], base: Path, top: Path, folders: Folders) -> list[str]:
    """Deny or ask rules whose relative paths start at `base`, and whose `/x` is in `top`."""
    # An exception works only on relative rules, and only among those of the working folder.
    has_exceptions = base == folders.cwd and any("(!" in rule for rule in rules)
    found = []
    for rule in rules:
        tool, path = _parts(rule)
        if not path.startswith(("/", "~/")) and (not path or base == folders.cwd):
            found.append(rule)
            if not path or ((has_exceptions or not folders.worktree) and ".." not in path):
                continue
        for pattern in () if path.startswith("!") else _meanings(path, base, top, folders):
            # To deny all edits in the checkout is to ask for a worktree, and not to forbid one.
            is_whole = tool == "Edit" and "**" in within(pattern, folders.root)
            copies = [] if is_whole else folders.in_workspace(pattern)
            found += [f"{tool}(/{each})" for each in (pattern, *copies)]
    return list(dict.fromkeys(found))


def granting(rules: Iterable[str], top: Path, folders: Folders) -> list[str]:
    """Allow rules, each with the one path that the CLI would take it for, also in the worktree."""
    found = []
    for rule in rules:
        tool, path = _parts(rule)
        if path.startswith(("/", "~/")) or ".." in path.split("/"):
            pattern = next(_meanings(path, folders.cwd, top, folders))
            found += [f"{tool}(/{each})" for each in (pattern, *folders.in_workspace(pattern))]
        else:
            found.append(rule)
    return list(dict.fromkeys(found))


def kept_inside(rules: Iterable[str], folders: Sequence[Path]) -> list[str]:
    """Of rules from `granting`, what lies in these folders. Reading there needs no rule."""
    found = []
    for rule in rules:
        tool, path = _parts(rule)
        if tool == "Edit" and path.startswith("//"):
            found += [f"Edit(/{escaped(f)}/{rest})" for f in folders for rest in within(path, f)]
        elif tool != "Read":
            found.append(rule)
    return list(dict.fromkeys(found))


def protecting(lines: Sequence[str], root: Path, cwd: Path) -> list[str]:
    """The deny rules for `protect`. They must come first, or an exception would open others."""
    if any(line.startswith("!") for line in lines):
        start = re.compile(rf"^(!?)/?({re.escape(f'{cwd.relative_to(root)}/')})?")
        return [f"Edit({start.sub(lambda found: found[1], line.rstrip())})" for line in lines]
    rules = []
    for line in map(str.rstrip, lines):
        tops = [escaped(root), escaped(cwd)] if is_anchored(line) else [f"{escaped(root)}/**"]
        rules += [f"Edit(/{top}/{line.lstrip('/')})" for top in tops]
    return list(dict.fromkeys(rules))


def plain_paths(rules: Iterable[str], cwd: Path) -> Iterator[Path]:
    """The paths that rules name with no wildcard, but for a closing `/**`."""
    for rule in rules:
        path = _parts(rule)[1].removesuffix("/**")
        if path and not (path.startswith("!") or _WILDCARD.search(path)):
            yield cwd / _unescaped(path.removeprefix("/"))


def as_ignore_lines(rules: Iterable[str], root: Path, cwd: Path) -> list[str]:
    """What the rules say of the files below `root`, as the lines of a `.gitignore` there."""
    lines = []
    for path in (_parts(rule)[1] for rule in rules):
        sign, path = ("!", path[1:]) if path.startswith("!") else ("", path)
        pattern = path if path.startswith("//") else _starting_at(cwd, path)
        lines += [f"{sign}/{rest}" for rest in within(pattern, root)]
    return lines


def within(pattern: str, folder: Path) -> list[str]:
    """The pattern as seen from the folder: none, one, or with `**` several. All of it is "**"."""
    parts = [part for part in pattern.split("/") if part]
    places = {0}
    for name in folder.parts[1:]:
        for place in range(len(parts)):
            places |= {place + 1} if place in places and parts[place] == "**" else set()
        stays = {p for p in places if p == len(parts) or parts[p] == "**"}
        places = stays | {p + 1 for p in places - stays if _matches(name, parts[p])}
    return sorted({"/".join(parts[place:]) or "**" for place in places})


def escaped(path: Path) -> str:
    return re.sub(r"[\\*?\[\]]", r"\\\g<0>", str(path)).rstrip("/")


def _parts(rule: str) -> tuple[str, str]:
    found = _PATH_RULE.fullmatch(rule)
    return (found[1], found[2]) if found else ("", "")


def _meanings(path: str, base: Path, top: Path, folders: Folders) -> Iterator[str]:
    """First what the CLI takes the path for, then what else its writer may have meant."""
    patterns = []
    if path.startswith("//"):
        patterns.append(path[1:])
    elif path.startswith("~/"):
        patterns.append(escaped(folders.home) + path[1:])
    elif path.startswith("/"):
        patterns.append(escaped(top) + path)
        literal = Path(os.path.realpath(_literal_start(path)[0]))
        # `/tmp/**` in a project under /tmp is about its own folder of that name.
        is_own = os.path.lexists(top / path.split("/")[1]) or literal in folders.root.parents
        patterns += [path] if literal.is_relative_to(folders.root) or not is_own else []
        patterns.append(escaped(base) + path)
    else:
        patterns.append(_starting_at(base, path))
    for pattern in map(os.path.normpath, patterns):
        yield pattern
        start, rest = _literal_start(pattern)
        yield escaped(Path(os.path.realpath(start))) + rest


def _starting_at(base: Path, path: str) -> str:
    path = path.removeprefix("./")
    is_fixed = is_anchored(path.removesuffix("/**"))
    return f"{escaped(base)}/{path}" if is_fixed else f"{escaped(base)}/**/{path}"


def _literal_start(pattern: str) -> tuple[str, str]:
    wildcard = _WILDCARD.search(pattern)
    end = pattern.rfind("/", 0, wildcard.start()) if wildcard else len(pattern)
    return _unescaped(pattern[:end]) or "/", pattern[end:]


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text)


def _matches(name: str, part: str) -> bool:
    return name in (part, _unescaped(part)) or fnmatch.fnmatchcase(name, part)
