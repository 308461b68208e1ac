"""Fitting stored changes to a checkout as it is now, to merge them or to undo them."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from claude_orchestrator.errors import Conflict, GitError, name_some
from claude_orchestrator.jobs import locks
from claude_orchestrator.workspace.merge import merged
from claude_orchestrator.workspace.rewrite import obstacles, rewrite, version_at
from claude_orchestrator.workspace.versions import Archive, Edit, Manifest, Version

_APPLIED = "applied"


def holding_checkout(root: Path) -> contextlib.AbstractContextManager[int]:
    """The lock that anything which may write in a checkout holds meanwhile."""
    return locks.holding(
        f"checkout:{root}",
        f"Another job may be writing in {root}. Wait for it or cancel it (`claude-orchestrator "
        "jobs` lists it), or give each run a worktree with worktree=True.",
    )


def revert(archive: Archive) -> None:
    manifest = archive.read()
    if manifest.branch and archive.exists(_APPLIED):
        manifest = archive.read(_APPLIED)
    elif manifest.branch and manifest.edits:
        raise GitError(
            f"The work is on the branch {manifest.branch} and was never applied, so the checkout "
            "has nothing to revert. To drop the work, discard it.",
            code="NOT_APPLIED",
        )
    with _writing_in(manifest, "revert") as root:
        fitted = {e.path: _undone(e, version_at(root, e.path, archive)) for e in manifest.edits}
        rewrite(root, _plan("revert", manifest, fitted, archive), archive)


def apply(archive: Archive) -> None:
    manifest = archive.read()
    with _writing_in(manifest, "apply") as root:
        taken, placed = _applied_earlier(manifest, archive)
        wanted = {edit.path: edit for edit in manifest.edits}
        # A follow-up may have undone what an earlier run did.
        wanted |= {p: Edit(p, e.before, e.before) for p, e in taken.items() if p not in wanted}
        fitted = {}
        for path, edit in wanted.items():
            current, bases = version_at(root, path, archive), [edit.before]
            if path in taken:
                untouched_since = path in placed and placed[path].after == current
                bases.insert(0 if untouched_since else 1, taken[path].after)
            merges = (merged(edit._replace(before=base), current, archive) for base in bases)
            fitted[path] = next(filter(None, merges), None)
        planned = _plan("apply", manifest, fitted, archive)
        if planned or not archive.exists(_APPLIED):
            whole = _joined(placed, [*filter(None, fitted.values()), *_new_folders(root, planned)])
            archive.write(manifest._replace(edits=whole), _APPLIED)
        rewrite(root, planned, archive)


@contextlib.contextmanager
def _writing_in(manifest: Manifest, verb: str) -> Iterator[Path]:
    root = Path(manifest.root)
    if not root.is_dir():
        raise GitError(f"The checkout {root} is gone. Put it back there to {verb} the changes.")
    try:
        with holding_checkout(root):
            yield root
    except OSError as error:
        raise GitError(
            f"Cannot {verb}: {error}. The files are as they were. Mend that and try again.",
            code="WRITE_FAILED",
        ) from error


def _plan(
    verb: str, manifest: Manifest, fitted: Mapping[str, Edit | None], archive: Archive
) -> list[Edit]:
    """The edits to make, recorded with what they overwrite. Raises if any does not fit."""
    planned = [edit for edit in fitted.values() if edit and edit.before != edit.after]
    misfits = [path for path, edit in fitted.items() if not edit]
    if clashes := misfits or obstacles(Path(manifest.root), planned):
        raise Conflict(
            f"Cannot {verb}: {name_some(clashes)} changed in the checkout as well. Nothing was "
            "touched. Undo or move those edits and try again, or work from `changes.diff`.",
            paths=clashes,
        )
    if planned:
        archive.write(manifest._replace(edits=planned), f"{verb}-{time.time_ns()}")
    return planned


def _undone(edit: Edit, current: Version | None) -> Edit | None:
    """The way back, unless the file is neither as the edit left it nor as it found it."""
    back, files = Edit(edit.path, current, edit.before), edit.without_folders()
    return back if back.without_folders().before in (files.before, files.after) else None


def _applied_earlier(
    manifest: Manifest, archive: Archive
) -> tuple[dict[str, Edit], dict[str, Edit]]:
    """Of the latest earlier run on this branch that was applied: its edits, and what they did."""
    for job_id in reversed(manifest.earlier):
        earlier = Archive(archive.folder.parents[1] / job_id / "changes")
        if earlier.exists(_APPLIED):
            archive.copy_blobs(earlier)
            taken, placed = earlier.read().edits, earlier.read(_APPLIED).edits
            return {edit.path: edit for edit in taken}, {edit.path: edit for edit in placed}
    return {}, {}


def _joined(earlier: Mapping[str, Edit], later: list[Edit]) -> list[Edit]:
    """Both applies as one, so that one revert undoes both, wherever nothing came between."""
    joined = {path: edit for path, edit in earlier.items() if edit.after and edit.after.is_folder}
    for edit in later:
        first = earlier.get(edit.path)
        follows = first and first.after == edit.before
        joined[edit.path] = edit._replace(before=first.before) if first and follows else edit
    return [edit for edit in joined.values() if edit.before != edit.after]


def _new_folders(root: Path, edits: list[Edit]) -> list[Edit]:
    parents = {parent for edit in edits if edit.after for parent in Path(edit.path).parents}
    missing = {str(parent) for parent in parents if not (root / parent).exists()}
    return [Edit(path, None, Version(0o40755)) for path in missing - {e.path for e in edits}]
