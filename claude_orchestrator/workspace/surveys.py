"""Sparing a conversation's turns most of their snapshot, by starting from the one before."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from claude_orchestrator.errors import GitError
from claude_orchestrator.jobs.programs import Background
from claude_orchestrator.workspace import index
from claude_orchestrator.workspace.baseline import (
    Baseline,
    first_files,
    identity,
    matching_ignore_rules,
    survey,
)
from claude_orchestrator.workspace.git import SnapshotGit, find_root
from claude_orchestrator.workspace.history import refs_of
from claude_orchestrator.workspace.patterns import store_in
from claude_orchestrator.workspace.spec import WorkspaceSpec
from claude_orchestrator.workspace.stamps import SIZE, Stamp, differing, is_folder, is_repository
from claude_orchestrator.workspace.versions import MAX_COPIED_BYTES

# Each changed file is copied at every turn, until a new survey finds that git holds its bytes.
_MOST_CHANGED = 200


class Surveys:
    """It keeps the last survey, and brings it up to date while git's index and refs stay.

    Attributes:
        index: The bytes of git's index at the time of the last.
    """

    def __init__(self, spec: WorkspaceSpec) -> None:
        self.index = b""
        self._spec = spec
        self._last: Baseline | None = None

    def current(self) -> Baseline:
        cwd, last, before = Path(self._spec.cwd), self._last, self.index
        self._last = None
        self.index = index.content_of(root) if (root := find_root(cwd)) else b""
        if last and last.root == str(root) and last.refs is not None and self.index == before:
            with contextlib.suppress(GitError):
                self._last = _renewed(last)
        self._last = self._last or survey(cwd, self._spec.track)
        return self._last


def _renewed(earlier: Baseline) -> Baseline | None:
    """The survey as of now, or None if it takes a new one. git's index must not have changed."""
    root, taken_ns = Path(earlier.root), time.time_ns()
    git, store = SnapshotGit(root), store_in(root)
    ignored = [p for p in earlier.ignored if p not in store and os.path.lexists(f"{root}/{p}")]
    refs = Background(lambda: refs_of(git))
    # Rules also come from files that have no stamp, such as `.git/info/exclude`.
    copied = [path for path in earlier.not_in_git() if not earlier.had_folder(path)]
    matching = Background(lambda: matching_ignore_rules(git, [*ignored, *copied]))
    stamps, unreadable = earlier.walk_again()
    changed = differing(earlier.stamps, stamps)
    matched = set(matching.result())
    if refs.result() != earlier.refs or not matched.issuperset(ignored):
        return None
    matched.difference_update(ignored)
    if unreadable or len(changed) + len(matched) > _MOST_CHANGED or _untracked(git, matched):
        return None
    new = [path for path in changed if path not in earlier.stamps]
    ignored += _untracked(git, matching_ignore_rules(git, new))
    for path in ignored:
        stamps.pop(path, None)
    if any(_needs_survey(earlier, path, stamps.get(path)) for path in changed):
        return None
    in_git = dict(earlier.in_git)
    for path in changed:
        in_git.pop(path, None)
    return earlier._replace(
        taken_ns=taken_ns,
        stamps=stamps,
        in_git=in_git,
        ignored={path: identity(root / path) for path in (*ignored, *store)},
        in_ignored=first_files(root, ignored),
    )


def _untracked(git: SnapshotGit, paths: Collection[str]) -> list[str]:
    """Those that are not in git's index, and hold no file that is."""
    if not paths:
        return []
    listed = git.using(GIT_LITERAL_PATHSPECS="1").fields("ls-files", "-z", "--", *paths)
    tracked = {str(part) for path in listed for part in (path, *PurePosixPath(path).parents)}
    return [path for path in paths if path not in tracked]


def _needs_survey(earlier: Baseline, path: str, now: Stamp | None) -> bool:
    """Whether the change to this path is more than that of one file, which can be copied."""
    if os.path.basename(path) == ".gitignore" or path in earlier.unseen:
        return True
    if now and is_folder(now):
        return not earlier.had_folder(path) or is_repository(Path(earlier.root), path)
    return bool(now and now[SIZE] > MAX_COPIED_BYTES)
