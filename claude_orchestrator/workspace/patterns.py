"""Choosing files by the lines of a `.gitignore`, for `track`, `protect` and `.worktreeinclude`."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.programs import check_stop
from claude_orchestrator.text import brief, decoded
from claude_orchestrator.workspace.stamps import SIZE, Stamp, is_folder, walk_from
from claude_orchestrator.workspace.versions import MAX_COPIED_BYTES

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_TRACKED_FILES, MAX_TRACKED_BYTES = 500_000, 4 * 1024**3
_WINDOWS_PATH = re.compile(r"\\\w|\w\\\*")


def pattern_lines(option: str, lines: bool | Sequence[str]) -> bool | tuple[str, ...]:
    """Parse `track` or `protect`. A pattern that can match nothing would fail without a word."""
    if isinstance(lines, bool):
        return lines
    for line in lines:
        path = line.removeprefix("!")
        is_outside = path.startswith("~/") or {".", ".."} & set(path.split("/"))
        if is_outside or len(line.splitlines()) != 1 or not _valid(line):
            raise _matches_nothing(option, line)
    return tuple(lines)


def check_protectable(lines: Sequence[str], root: Path, cwd: Path) -> None:
    """Refuse what is a valid line of a `.gitignore`, and surely not what the caller meant."""
    for line in lines:
        path = line.removeprefix("!")
        first, *rest = path.strip("/").split("/")
        is_here = any(os.path.lexists(folder / first) for folder in (root, cwd))
        is_absolute = path.startswith(f"{root}/") or path == str(root)
        is_absolute |= path[0] == "/" and bool(rest) and os.path.isdir(f"/{first}") and not is_here
        is_mistyped = path != path.lstrip() or "//" in path or _WINDOWS_PATH.search(path)
        is_list = "," in path and not any(
            (folder / path.strip("/")).exists() for folder in (root, cwd)
        )
        if is_absolute or is_list or is_mistyped or ".git" in (first, *rest):
            raise _matches_nothing("protect", line)
    if lines and all(line.startswith("!") for line in lines):
        raise _matches_nothing("protect", lines[0])


def lines_in(file: Path) -> list[str]:
    """The patterns of a file such as `.worktreeinclude`. Raises for one that would be misread."""
    lines = decoded(file.read_bytes()).splitlines() if file.is_file() else []
    for number, line in enumerate(lines, 1):
        # PowerShell's `>>` adds UTF-16 to a file in UTF-8, where it may join a comment.
        if "\0" in line or ("\ufffd" in line and not line.startswith("#")):
            advice = "cannot be read as text. Save the whole file as UTF-8"
        elif _WINDOWS_PATH.search(line) and not line.startswith("#"):
            advice = "has a backslash, which git takes for an escape. Write folders with /"
        else:
            continue
        raise InvalidInput(f"Line {number} of {file}, {brief(line)}, {advice}.")
    return lines


def is_anchored(line: str) -> bool:
    """Whether the line names a path from the top, and not a name in any folder."""
    return "/" in line.rstrip().rstrip("/")


def _matches_nothing(option: str, line: str) -> InvalidInput:
    return InvalidInput(
        f"{option} has {brief(line)}, which can match no file of the workspace. Give one line of "
        "a .gitignore for each item, such as '.env', 'data/' or '/config/*.local'."
    )


class Patterns:
    """Lines of a `.gitignore`, or True for all of `cwd`. Paths are relative to `root`.

    A line with a slash may start at `root` or at `cwd`.
    """

    def __init__(self, lines: bool | Sequence[str], root: Path, cwd: Path) -> None:
        self.lines = lines if isinstance(lines, bool) else list(filter(_valid, lines))
        self._root = root
        self._prefix = "" if cwd == root else f"{cwd.relative_to(root)}/"
        self._spec = _spec(self.lines) if self.lines and self.lines is not True else None

    def covers(self, path: str, *, folder: bool = False) -> bool:
        path += "/" if folder else ""
        is_in_cwd = path.startswith(self._prefix)
        if self._spec is None:
            return bool(self.lines) and is_in_cwd
        from_cwd = path.removeprefix(self._prefix) if self._prefix and is_in_cwd else ""
        return self._spec.match_file(path) or bool(from_cwd and self._spec.match_file(from_cwd))

    def names(self, name: str) -> bool:
        """Whether a line spells out this name of a file or folder."""
        return any(name in parts for parts in self._parts)

    def leads_to(self, folder: str) -> bool:
        """Whether an anchored line goes through this folder, before any `**`."""
        for path in {folder, folder.removeprefix(self._prefix)}:
            names = path.split("/")
            for parts in (parts for parts in self._parts if len(parts) > len(names)):
                pairs = list(zip(names, parts, strict=False))
                if all(part != "**" and fnmatch.fnmatchcase(name, part) for name, part in pairs):
                    return True
        return self._prefix.startswith(f"{folder}/")

    @functools.cached_property
    def _parts(self) -> list[list[str]]:
        lines = [] if isinstance(self.lines, bool) else self.lines
        return [line.rstrip().strip("/").split("/") for line in lines if line[0] != "!"]

    def stamps(self, tops: Iterable[str]) -> tuple[dict[str, Stamp], list[str]]:
        """Those of what it covers at or below `tops`, and the covered folders that are closed."""
        if not self.lines:
            return {}, []

        def may_hold_any(folder: str) -> bool:
            check_stop()
            leads_to_cwd = self._prefix.startswith(f"{folder}/")
            return bool(self._spec) or leads_to_cwd or self.covers(folder, folder=True)

        stamps, unreadable = walk_from(self._root, tops, store_in(self._root), may_hold_any)
        covered = {p: s for p, s in stamps.items() if self.covers(p, folder=is_folder(s))}
        return covered, [folder for folder in unreadable if folder in covered]


def check_tracked_size(
    stamps: dict[str, Stamp], option: str = "track", most_each: int | None = MAX_COPIED_BYTES
) -> None:
    """A file of over `most_each` bytes is not copied, and so does not count."""
    sizes = (stamp[SIZE] for stamp in stamps.values() if not is_folder(stamp))
    size = sum(size for size in sizes if size <= (most_each or size))
    if len(stamps) > MAX_TRACKED_FILES or size > MAX_TRACKED_BYTES:
        raise InvalidInput(
            f"`{option}` covers {len(stamps):,} files of {size:,} bytes, and at most "
            f"{MAX_TRACKED_FILES:,} files of {MAX_TRACKED_BYTES:,} bytes are copied. Give it "
            "narrower patterns."
        )


def store_in(root: Path) -> list[str]:
    """The store's path below `root`, if it lies there. It is never part of the work."""
    with contextlib.suppress(ValueError):
        return [str(store.home().relative_to(root))]
    return []


def _valid(line: str) -> bool:
    try:
        return any(pattern.include is not None for pattern in _spec([line]).patterns)
    except ValueError:
        return False


def _spec(lines: Sequence[str]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(lines)
