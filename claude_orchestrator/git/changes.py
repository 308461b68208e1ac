"""What a job changed, and the ways to undo it or take it over."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from claude_orchestrator.errors import Conflict, GitError, name_some
from claude_orchestrator.git import diff
from claude_orchestrator.git.merge import merged
from claude_orchestrator.git.rewrite import obstacles, rewrite, version_at
from claude_orchestrator.git.versions import Archive, Edit, Manifest, Version
from claude_orchestrator.jobs import locks

_APPLIED = "applied"
_FILES_SHOWN = 50


@dataclass(frozen=True)
class FileChange:
    """One file. Paths are relative to the repository's root; `old_path` is set for a rename."""

    path: str
    status: Literal["added", "modified", "deleted", "renamed"]
    old_path: str | None = None


@dataclass(frozen=True)
class Commit:
    sha: str
    subject: str


def holding_checkout(root: Path) -> contextlib.AbstractContextManager[int]:
    """The lock that anything which may write in a checkout holds meanwhile."""
    return locks.holding(
        f"checkout:{root}",
        f"Another job may be writing in {root}. Wait for it or cancel it (`claude-orchestrator "
        "jobs` lists it), or give each run a worktree with worktree=True.",
    )


class Changes:
    """Everything that changed while a job ran. It is read from the store when asked for."""

    def __init__(self, folder: Path) -> None:
        self._archive = Archive(folder)

    @property
    def root(self) -> Path:
        """The checkout that `revert` and `apply` act on."""
        return Path(self._archive.read().root)

    @property
    def files(self) -> list[FileChange]:
        """The files that changed, by path."""
        edits = self._file_edits()
        old_paths = diff.renames(edits, self._archive)
        moved = set(old_paths.values())
        return [_file_change(e, old_paths.get(e.path)) for e in edits if e.path not in moved]

    @property
    def diff(self) -> str:
        """The changes as `git diff` would show them."""
        return diff.patch(self._file_edits(), self._archive)

    @property
    def commits(self) -> list[Commit]:
        """The commits that were made, oldest first."""
        return [Commit(*commit) for commit in self._archive.read().commits]

    @property
    def uncovered(self) -> list[str]:
        """Paths whose changes are not known and are not undone, such as nested repositories."""
        return self._archive.read().uncovered

    def revert(self) -> None:
        """Put back the exact bytes and modes. History and the index are left alone.

        For work done in a worktree, this undoes `apply()`. What is overwritten is first saved in
        the job's folder, and `apply()` brings it back.

        Raises:
            Conflict: A file was edited since. Nothing was changed.
            Busy: A job that may write is running in the checkout.
        """
        manifest = self._archive.read()
        if manifest.branch and manifest.edits:
            if not self._archive.exists(_APPLIED):
                raise GitError(
                    f"The work is on the branch {manifest.branch} and was never applied, so the "
                    "checkout has nothing to revert. To drop the work, call result.discard().",
                    code="NOT_APPLIED",
                )
            manifest = self._archive.read(_APPLIED)
        undoing = [edit.reversed() for edit in manifest.edits]
        with self._rewriting("revert", manifest, undoing, _exactly):
            pass

    def apply(self) -> None:
        """Merge the changes into the checkout's files. History and the index are left alone.

        Raises:
            Conflict: The checkout changed the same lines. Nothing was changed.
            Busy: A job that may write is running in the checkout.
        """
        manifest = self._archive.read()
        with self._rewriting(
            "apply", manifest, manifest.edits, lambda e, now: merged(e, now, self._archive)
        ) as planned:
            if planned or not self._archive.exists(_APPLIED):
                made = _new_folders(Path(manifest.root), planned)
                self._archive.write(manifest._replace(edits=planned + made), _APPLIED)

    def __repr__(self) -> str:
        paths = [edit.path for edit in self._file_edits()]
        return f"<Changes: {name_some(paths, 3) or 'none'}>"

    def _repr_html_(self) -> str:
        from claude_orchestrator import markup

        files = self.files
        listed = markup.table((file.status, file.path) for file in files[:_FILES_SHOWN])
        facts = {"files": len(files), "not covered": name_some(self.uncovered) or None}
        return markup.card("Changes", None, facts, listed, markup.diff_block(self.diff))

    def _file_edits(self) -> list[Edit]:
        edits = (edit.without_folders() for edit in self._archive.read().edits)
        return [edit for edit in edits if edit.before != edit.after]

    @contextlib.contextmanager
    def _rewriting(
        self,
        verb: str,
        manifest: Manifest,
        edits: list[Edit],
        fit: Callable[[Edit, Version | None], Edit | None],
    ) -> Iterator[list[Edit]]:
        """Fit the edits to the checkout, let the block see the plan, and then carry it out."""
        root = Path(manifest.root)
        if not root.is_dir():
            raise GitError(f"The checkout {root} is gone. Put it back there to {verb} the changes.")
        try:
            with holding_checkout(root):
                fitted = {e.path: fit(e, version_at(root, e.path, self._archive)) for e in edits}
                planned = [e for e in fitted.values() if e and e.before != e.after]
                clashes = [path for path, e in fitted.items() if not e] or obstacles(root, planned)
                if clashes:
                    raise Conflict(
                        f"Cannot {verb}: {name_some(clashes)} changed in the checkout as well. "
                        "Nothing was touched. Undo or move those edits and try again, or work "
                        "from `changes.diff`.",
                        paths=clashes,
                    )
                if planned:
                    self._archive.write(
                        manifest._replace(edits=planned), f"{verb}-{time.time_ns()}"
                    )
                yield planned
                rewrite(root, planned, self._archive)
        except OSError as error:
            raise GitError(
                f"Cannot {verb}: {error}. The files are as they were. Mend that and try again.",
                code="WRITE_FAILED",
            ) from error


def _exactly(edit: Edit, current: Version | None) -> Edit | None:
    """The edit, unless a file is neither as it expects nor already as it wants."""
    seen = Edit(edit.path, current, edit.after)
    expected = edit.without_folders()
    return seen if seen.without_folders().before in (expected.before, expected.after) else None


def _new_folders(root: Path, edits: list[Edit]) -> list[Edit]:
    parents = {parent for edit in edits if edit.after for parent in Path(edit.path).parents}
    missing = {str(parent) for parent in parents if not (root / parent).exists()}
    return [Edit(path, None, Version(0o40755)) for path in missing - {e.path for e in edits}]


def _file_change(edit: Edit, old_path: str | None) -> FileChange:
    if old_path:
        return FileChange(edit.path, "renamed", old_path)
    if edit.before and edit.after:
        return FileChange(edit.path, "modified")
    return FileChange(edit.path, "added" if edit.after else "deleted")
