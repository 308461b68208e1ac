"""Merging stored changes into a checkout as it is now, or undoing them, all or nothing."""

from __future__ import annotations

import contextlib
import os
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from claude_orchestrator.errors import Conflict, GitError, name_some
from claude_orchestrator.jobs import locks
from claude_orchestrator.workspace.git import Git, find_root
from claude_orchestrator.workspace.versions import Archive, Edit, Manifest, Version

_APPLIED = "applied"
_EXECUTABLE = 0o111


def holding_checkout(folder: Path) -> contextlib.AbstractContextManager[int]:
    """The lock that anything which may write in a checkout holds meanwhile."""
    root = find_root(folder) or folder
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
        fitted = {e.path: _undone(e, _version_at(root, e.path, archive)) for e in manifest.edits}
        _rewrite(root, _plan("revert", manifest, fitted, archive), archive)


def apply(archive: Archive) -> None:
    manifest = archive.read()
    with _writing_in(manifest, "apply") as root:
        taken, placed = _applied_earlier(manifest, archive)
        wanted = {edit.path: edit for edit in manifest.edits}
        # A follow-up may have undone what an earlier run did.
        wanted |= {p: Edit(p, e.before, e.before) for p, e in taken.items() if p not in wanted}
        fitted = {}
        for path, edit in wanted.items():
            current, bases = _version_at(root, path, archive), [edit.before]
            if path in taken:
                untouched_since = path in placed and placed[path].after == current
                bases.insert(0 if untouched_since else 1, taken[path].after)
            merges = (merged(edit._replace(before=base), current, archive) for base in bases)
            fitted[path] = next(filter(None, merges), None)
        planned = _plan("apply", manifest, fitted, archive)
        if planned or not archive.exists(_APPLIED):
            whole = _joined(placed, [*filter(None, fitted.values()), *_new_folders(root, planned)])
            archive.write(manifest._replace(edits=whole), _APPLIED)
        _rewrite(root, planned, archive)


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
    if clashes := misfits or _obstacles(Path(manifest.root), planned):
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


def merged(edit: Edit, current: Version | None, archive: Archive) -> Edit | None:
    """The edit as it applies to what the path holds now, or None if the two conflict."""
    path, base, theirs = edit
    if current in (base, theirs):
        return Edit(path, current, theirs)
    if current and current.is_folder:
        # Whether the folder can make way is for `_obstacles` to say.
        if theirs is None or theirs.is_folder:
            return Edit(path, current, current)
        return Edit(path, current, theirs) if base is None else None
    if current is None or not all(stat.S_ISREG(v.mode) for v in (base, current, theirs) if v):
        return None
    ours = archive.content(current)
    first = base and archive.content(base)
    old, new = (v and _with_line_ends_of(ours, first, archive.content(v)) for v in (base, theirs))
    if theirs is None or new is None:
        return Edit(path, current, None) if ours == old else None
    mode = _merged_mode(base or current, current, theirs)
    if ours in (old, new) or old == new:
        return Edit(path, current, archive.add_bytes(mode, new if ours == old else ours))
    if old is None:
        return None
    files = [archive.blob(archive.add_bytes(mode, content)) for content in (ours, old, new)]
    done = Git(archive.folder).attempt("merge-file", "--stdout", *files)
    return None if done.returncode else Edit(path, current, archive.add_bytes(mode, done.stdout))


def _with_line_ends_of(model: bytes, base: bytes | None, content: bytes) -> bytes:
    """A checkout may hold CRLF where a fresh worktree of the same commit holds LF, or the reverse.

    If the two agree, a change of line ends is part of the work, and stays.
    """
    wanted = _line_end(model)
    if not wanted or b"\0" in content or (base is not None and _line_end(base) == wanted):
        return content
    return content.replace(b"\r\n", b"\n").replace(b"\n", wanted) if _line_end(content) else content


def _line_end(content: bytes) -> bytes | None:
    """None if there is none, or there are both."""
    crlf, all_ends = content.count(b"\r\n"), content.count(b"\n")
    return None if not all_ends or 0 < crlf < all_ends else b"\r\n" if crlf else b"\n"


def _merged_mode(base: Version, ours: Version, theirs: Version) -> int:
    """Keep the checkout's permissions, apart from a change to being executable."""
    if bool(base.mode & _EXECUTABLE) == bool(theirs.mode & _EXECUTABLE):
        return ours.mode
    if theirs.mode & _EXECUTABLE:
        return ours.mode | (ours.mode & 0o444) >> 2
    return ours.mode & ~_EXECUTABLE


def _version_at(root: Path, path: str, archive: Archive) -> Version | None:
    """What is at `path` now, saved in the archive. Nothing is looked for behind a link."""
    return None if _blocker(root, path) else archive.add_path(root / path)


def _obstacles(root: Path, edits: list[Edit]) -> list[str]:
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


def _rewrite(root: Path, edits: list[Edit], archive: Archive) -> None:
    """Make each path hold its `after`. Its `before` must be what it holds now."""
    for edit in edits:
        if edit.after and not edit.after.is_folder:
            archive.content(edit.after)  # A damaged copy is found before anything is touched.
    try:
        _place(root, edits, archive)
    except BaseException:
        undone = (Edit(path, _version_at(root, path, archive), before) for path, before, _ in edits)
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
