"""Choosing files that git does not list, for `track` and `.worktreeinclude`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.programs import check_stop
from claude_orchestrator.text import brief
from claude_orchestrator.workspace.stamps import SIZE, Stamp, is_folder, walk_from
from claude_orchestrator.workspace.versions import MAX_COPIED_BYTES

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_TRACKED_FILES, MAX_TRACKED_BYTES = 500_000, 4 * 1024**3


def track_patterns(option: str, track: bool | Sequence[str]) -> bool | tuple[str, ...]:
    """Parse the option."""
    if isinstance(track, bool):
        return track
    for line in track:
        # A pattern that can match nothing would leave its files without undo, and say nothing.
        path = line.removeprefix("!")
        if path.startswith(("./", "../", "~/")) or len(line.splitlines()) != 1 or not _valid(line):
            raise InvalidInput(
                f"{option} has {brief(line)}, which can match no file. Give one line of a "
                ".gitignore for each item, such as '.env', 'data/' or '/config/*.local'."
            )
    return tuple(track)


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


def check_tracked_size(stamps: dict[str, Stamp]) -> None:
    sizes = (stamp[SIZE] for stamp in stamps.values() if not is_folder(stamp))
    size = sum(size for size in sizes if size <= MAX_COPIED_BYTES)
    if len(stamps) > MAX_TRACKED_FILES or size > MAX_TRACKED_BYTES:
        raise InvalidInput(
            f"`track` covers {len(stamps):,} files of {size:,} bytes, and at most "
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
