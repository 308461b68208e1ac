"""Putting versions of files into a folder in which someone may be saving files at the same time."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.workspace.stamps import blocker
from claude_orchestrator.workspace.versions import Archive, Edit, Version

# One name does for all, since the checkout's lock allows one writer. So a later one can find it.
_DRAFT = ".claude-orchestrator-draft"
_OPEN_TO_US = 0o700

Owners = Mapping[str, Sequence[int]]


class SavedMeanwhile(Exception):
    """Someone else wrote the path that is its argument. Their version is in place."""


def version_at(root: Path, path: str, archive: Archive) -> Version | None:
    """What is at `path` now, saved in the archive. Nothing is looked for behind a link."""
    return None if blocker(root, path) else archive.add_path(root / path)


def remove_drafts(root: Path, paths: Iterable[str]) -> None:
    """Clear up after a process that was killed while it wrote one of `paths`."""
    for draft in {os.path.join(os.path.dirname(path), _DRAFT) for path in paths}:
        if os.path.lexists(root / draft) and not blocker(root, draft):
            (root / draft).unlink()


def obstacles(root: Path, edits: list[Edit]) -> list[str]:
    """Files that the edits do not name, and that stand where they need a folder or no folder."""
    named = {edit.path for edit in edits}
    found = set()
    for path, before, after in edits:
        if after and (file := blocker(root, path)) and file not in named:
            found.add(file)
        elif after and not after.is_folder and before and before.is_folder:
            inside = (p for p in (root / path).rglob("*") if p.is_symlink() or not p.is_dir())
            found |= {str(p.relative_to(root)) for p in inside} - named
    return sorted(found)


def rewrite(root: Path, edits: list[Edit], archive: Archive, owners: Owners) -> None:
    """Make each path hold its `after`. If that fails, as much as can be is as it was.

    Raises:
        SavedMeanwhile: A path no longer held its `before`.
    """
    for edit in edits:
        if edit.after and not edit.after.is_folder:
            archive.content(edit.after)  # A damaged copy is found before anything is touched.
    begun = []
    try:
        for step in _steps(root, edits):
            begun.append(step)
            _take_step(root, step, archive, owners.get(step.path))
    except BaseException:
        for path, before, after in reversed(begun):
            with contextlib.suppress(SavedMeanwhile, OSError, OrchestratorError):
                _take_step(root, Edit(path, after, before), archive, None)
        raise


def _steps(root: Path, edits: list[Edit]) -> Iterator[Edit]:
    """The edits in an order that works. No step turns a file into a folder, or the reverse."""
    ordered = sorted(edits, key=lambda edit: edit.path)
    # A folder's mode may forbid writing in it, so it gets that mode last.
    opened = {p: Version(v.mode | _OPEN_TO_US) for p, _, v in ordered if v and v.is_folder}
    kept = {path for path, old, new in ordered if old and new and old.is_folder == new.is_folder}
    yield from (Edit(p, old, opened[p]) for p, old, _ in ordered if p in kept and p in opened)
    for path, before, after in reversed(ordered):
        if before and before.is_folder and after and path not in kept:
            for inner, _, _ in list(os.walk(root / path, topdown=False))[:-1]:
                yield Edit(os.path.relpath(inner, root), Version(os.lstat(inner).st_mode), None)
        if before and path not in kept:
            yield Edit(path, before, None)
    for path, before, after in ordered:
        if after and not (path in kept and path in opened):
            yield Edit(path, before if path in kept else None, opened.get(path, after))
    yield from (Edit(p, opened[p], v) for p, _, v in reversed(ordered) if opened.get(p, v) != v)


def _take_step(root: Path, step: Edit, archive: Archive, owner: Sequence[int] | None) -> None:
    path, before, after = step
    target = root / path
    if blocker(root, path):
        raise SavedMeanwhile(path)
    if after and after.is_folder:
        if os.path.lexists(target) and not stat.S_ISDIR(target.lstat().st_mode):
            raise SavedMeanwhile(path)
        target.mkdir(parents=True, exist_ok=True)
        _set_owner(target, owner)
        target.chmod(stat.S_IMODE(after.mode))
    elif before and before.is_folder:
        # A folder that still holds something, such as ignored files, stays.
        with contextlib.suppress(OSError):
            target.rmdir()
    elif before:
        _replace(target, step, archive, owner)
    elif after:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _drafted(target, after, archive, owner) as draft:
            try:
                os.link(draft, target, follow_symlinks=False)  # A rename would overwrite.
            except OSError:
                if os.path.lexists(target):
                    raise SavedMeanwhile(path) from None
                os.replace(draft, target)


def _replace(target: Path, step: Edit, archive: Archive, owner: Sequence[int] | None) -> None:
    """The old file stays open, so that a save which comes between the look and the swap is seen."""
    path, before, after = step
    with contextlib.ExitStack() as stack:
        try:
            status = target.lstat()
            old = stack.enter_context(open(target, "rb")) if stat.S_ISREG(status.st_mode) else None
        except FileNotFoundError:
            raise SavedMeanwhile(path) from None
        was_owner = (status.st_uid, status.st_gid)
        draft = after and stack.enter_context(_drafted(target, after, archive, owner or was_owner))
        if archive.add_path(target) != before or target.lstat().st_ino != status.st_ino:
            raise SavedMeanwhile(path)
        os.replace(draft, target) if draft else target.unlink()
        if old and (saved := archive.add_file(status.st_mode, old)) != before:
            _take_step(target.parent, Edit(target.name, after, saved), archive, was_owner)
            raise SavedMeanwhile(path)


@contextlib.contextmanager
def _drafted(
    target: Path, version: Version, archive: Archive, owner: Sequence[int] | None
) -> Iterator[Path]:
    draft = target.with_name(_DRAFT)
    try:
        if stat.S_ISLNK(version.mode):
            os.symlink(archive.content(version), draft)
            _set_owner(draft, owner)
        else:
            draft.touch(mode=0o600, exist_ok=False)
            draft.write_bytes(archive.content(version))
            _set_owner(draft, owner)
            draft.chmod(stat.S_IMODE(version.mode))
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _set_owner(path: Path, owner: Sequence[int] | None) -> None:
    # Only root can give a file away, and some disks have no owners.
    with contextlib.suppress(OSError):
        if owner:
            os.lchown(path, *owner)
