"""Changing a checkout's files from one set of versions to another, all or nothing."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from claude_orchestrator.workspace.versions import Archive, Edit, Version


def version_at(root: Path, path: str, archive: Archive) -> Version | None:
    """What is at `path` now, saved in the archive. Nothing is looked for behind a link."""
    return None if _blocker(root, path) else archive.add_path(root / path)


def obstacles(root: Path, edits: list[Edit]) -> list[str]:
    """Files that the edits do not name, and that stand where they need a folder or no folder."""
    named = {edit.path for edit in edits}
    found = set()
    for path, before, after in edits:
        if after and (blocker := _blocker(root, path)) and blocker not in named:
            found.add(blocker)
        elif after and not after.is_folder and before and before.is_folder:
            inside = (p for p in (root / path).rglob("*") if p.is_symlink() or not p.is_dir())
            found |= {str(p.relative_to(root)) for p in inside} - named
    return sorted(found)


def rewrite(root: Path, edits: list[Edit], archive: Archive) -> None:
    """Make each path hold its `after`. Its `before` must be what it holds now."""
    for edit in edits:
        if edit.after and not edit.after.is_folder:
            archive.content(edit.after)  # A damaged copy is found before anything is touched.
    try:
        _place(root, edits, archive)
    except BaseException:
        undone = (Edit(path, version_at(root, path, archive), before) for path, before, _ in edits)
        _place(root, [edit for edit in undone if edit.before != edit.after], archive)
        raise


def _blocker(root: Path, path: str) -> str | None:
    for parent in reversed(PurePosixPath(path).parents[:-1]):
        try:
            if not stat.S_ISDIR(os.lstat(root / parent).st_mode):
                return str(parent)
        except FileNotFoundError:
            break
    return None


def _place(root: Path, edits: Iterable[Edit], archive: Archive) -> None:
    ordered = sorted(edits, key=lambda edit: edit.path)
    for path, before, after in reversed(ordered):
        if before and before.is_folder and not (after and after.is_folder):
            # A folder that still holds something, such as ignored files, stays.
            for folder, _, _ in os.walk(root / path, topdown=False) if after else [(path, 0, 0)]:
                with contextlib.suppress(OSError):
                    (root / folder).rmdir()
        elif before and not before.is_folder and (after is None or after.is_folder):
            (root / path).unlink()
    for path, _, after in ordered:
        if after and after.is_folder:
            (root / path).mkdir(parents=True, exist_ok=True)
        elif after:
            _write(root / path, after, archive.content(after))
    # Last, since a folder's mode may forbid writing in it.
    for path, _, after in reversed(ordered):
        if after and after.is_folder:
            (root / path).chmod(stat.S_IMODE(after.mode))


def _write(target: Path, version: Version, content: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".claude-orchestrator-{os.urandom(6).hex()}")
    try:
        if stat.S_ISLNK(version.mode):
            os.symlink(content, draft)
        else:
            draft.touch(mode=0o600, exist_ok=False)
            draft.write_bytes(content)
            draft.chmod(stat.S_IMODE(version.mode))
        draft.replace(target)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
