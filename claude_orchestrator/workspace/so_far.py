"""The changes of a job that still runs, found from another process and without disturbing it."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import weakref
from pathlib import Path

from claude_orchestrator.errors import Busy, GitError
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.workspace.baseline import has_baseline, load_baseline
from claude_orchestrator.workspace.changes import Changes
from claude_orchestrator.workspace.compare import record_changes
from claude_orchestrator.workspace.git import recorded_root
from claude_orchestrator.workspace.isolated import Isolated
from claude_orchestrator.workspace.spec import WorkspaceSpec
from claude_orchestrator.workspace.versions import Archive, Manifest, archive_of
from claude_orchestrator.workspace.worktree import WorktreeState

# git fails if the job truncates or deletes a file just as git reads it.
_TRIES = 6


class JobIsEnding(Exception):
    """The keeper has begun to save the work and clear up, so only its own record is true."""


class _Snapshot(Changes):
    """Its folder lasts as long as it does."""

    def __init__(self, scratch: Path) -> None:
        super().__init__(scratch / "changes")
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)

    def revert(self) -> None:
        raise Busy("These changes were read while the job ran. Use those that it has at its end.")

    apply = revert


def changes_so_far(folder: JobFolder, *, is_turn: bool = False) -> Changes | None:
    """None if the job records no changes. A conversation's turn has those of its own folder."""
    spec = folder.read("spec", WorkspaceSpec)
    for _ in range(_TRIES - 1):
        with contextlib.suppress(GitError):
            return _snapshot(folder, spec, is_turn)
    return _snapshot(folder, spec, is_turn)


def _snapshot(folder: JobFolder, spec: WorkspaceSpec, is_turn: bool) -> Changes | None:
    with store.storing(folder.path):
        scratch = Path(tempfile.mkdtemp(prefix="so-far-", dir=folder.path))
        snapshot, archive = _Snapshot(scratch), Archive(scratch / "changes")
        if spec.worktree and not is_turn:
            _of_worktree(folder, spec, archive)
        else:
            _in_place(folder, spec, archive)
    return snapshot if archive.exists() else None


def _of_worktree(folder: JobFolder, spec: WorkspaceSpec, archive: Archive) -> None:
    try:
        _copy(archive_of(folder), archive)
        (isolated := Isolated(folder, spec, onlooker=archive)).record()
        # The last commit was made only to find the changes, and is on no branch.
        manifest, parent = archive.read(), isolated.state.parent
        if manifest.commits and manifest.commits[-1][0] != parent:
            archive.write(manifest._replace(commits=manifest.commits[:-1]))
    finally:
        # From then on its files may be gone, or be those of a batch's next task.
        if folder.has("worktree") and folder.read("worktree", WorktreeState).tip:
            raise JobIsEnding


def _in_place(folder: JobFolder, spec: WorkspaceSpec, archive: Archive) -> None:
    own, cwd = archive_of(folder), Path(spec.cwd)
    try:
        if baseline := load_baseline(own):
            _copy(own, archive)
            record_changes(baseline, archive)
        elif root := recorded_root(cwd, spec.track):
            archive.write(Manifest(str(root), [], [], []))
    finally:
        if own.exists() and not has_baseline(own):
            raise JobIsEnding
    if spec.worktree and archive.exists():
        archive.write(archive.read()._replace(root=spec.worktree.root))


def _copy(own: Archive, archive: Archive) -> None:
    """An archive's files are replaced and never edited, so a link is as good as a copy."""
    archive.blobs.mkdir(parents=True)
    for file in (*own.folder.glob("tracked.json"), *own.blobs.glob("[!.]*")):
        target = archive.folder / file.relative_to(own.folder)
        try:
            os.link(file, target)
        except OSError:
            shutil.copyfile(file, target)
