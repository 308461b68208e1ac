"""The ignored files of a worktree: those that it is given, and those that `track` covers."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from claude_orchestrator.errors import GitError
from claude_orchestrator.jobs.programs import check_stop
from claude_orchestrator.workspace import rewriting
from claude_orchestrator.workspace.baseline import ignored_paths
from claude_orchestrator.workspace.git import Git, is_bare, main_checkout
from claude_orchestrator.workspace.patterns import Patterns, check_tracked_size, lines_in
from claude_orchestrator.workspace.stamps import SIZE, blocker, is_folder, walk_from
from claude_orchestrator.workspace.versions import MAX_COPIED_BYTES, Archive, Edit, latest_archive


def copy_ignored(root: Path, folder: Path, track: Patterns, personal: Sequence[str]) -> bool:
    """Bring along what `.worktreeinclude` lists, what `track` covers, and the `personal` files.

    Returns whether there is any.
    """
    lines = lines_in(root / ".worktreeinclude")
    if not (lines or track.lines or personal) or is_bare(root):
        return False
    ignored = ignored_paths(Git(root))
    stamps = track.stamps(ignored)[0]
    check_tracked_size(stamps)
    stamps |= Patterns(lines, root, root).stamps(ignored)[0]
    stamps |= walk_from(root, _personal_among(ignored, personal), (), lambda _: True)[0]
    for path, stamp in sorted(stamps.items()):
        check_stop()
        source, target = root / path, folder / path
        if blocker(folder, path) or os.path.lexists(target):
            continue
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if not is_folder(stamp):
                shutil.copy2(source, target, follow_symlinks=False)
            # A `.git` that is no folder would lead back to a repository of the user's.
            elif os.path.isdir(source / ".git") and not os.path.islink(source / ".git"):
                shutil.copytree(source / ".git", target / ".git", symlinks=True)
            else:
                target.mkdir()
        except FileNotFoundError:
            continue
        except PermissionError as error:
            raise GitError(
                f"{source} cannot be copied into the worktree: {error.strerror}. Make it readable, "
                "or leave it out of .worktreeinclude and `track`."
            ) from error
    return bool(stamps)


def _personal_among(ignored: Iterable[str], personal: Sequence[str]) -> Iterator[str]:
    """An ignored path may be one of them, lie in one, or be the folder that holds one."""
    for path in ignored:
        for end in personal:
            folder, _, name = end.rpartition("/")
            if f"/{end}/" in f"/{path}/":
                yield path
            elif folder and f"/{path}".endswith(f"/{folder}"):
                yield f"{path}/{name}"


def earlier_edits(earlier: Sequence[str], archive: Archive) -> list[Edit]:
    """The edits to tracked files that the branch's earlier jobs made."""
    if not (other := latest_archive(earlier)):
        return []
    manifest = other.read()
    tracked = set(manifest.tracked)
    edits = [edit for edit in manifest.edits if edit.path in tracked]
    archive.borrow(other, edits)
    return edits


def carry_over(folder: Path, earlier: Sequence[str], archive: Archive) -> list[Edit]:
    """Make those edits in the worktree, and return them."""
    edits = earlier_edits(earlier, archive)
    fitted = [Edit(p, rewriting.version_at(folder, p, archive), after) for p, _, after in edits]
    rewriting.rewrite(folder, [e for e in fitted if e.before != e.after], archive, {})
    return edits


def tracked_edits(
    folder: Path, track: Patterns, tops: Iterable[str], known: Iterable[Edit], archive: Archive
) -> list[Edit]:
    """Each tracked file as it is now, with the `before` that it has among the `known` edits."""
    before = {edit.path: edit.before for edit in known}
    stamps = track.stamps(tops)[0]
    too_large = {path for path, stamp in stamps.items() if stamp[SIZE] > MAX_COPIED_BYTES}
    edits = []
    for path in sorted((stamps.keys() | before.keys()) - too_large):
        check_stop()
        with contextlib.suppress(PermissionError):
            now = rewriting.version_at(folder, path, archive)
            edits.append(Edit(path, before.get(path), now).without_folders())
    return [edit for edit in edits if edit.before or edit.after]


def copy_from_main(root: Path, folder: Path, paths: Sequence[str]) -> bool:
    """Bring along those of these files that the checkout, or else the main one, has."""
    copied = False
    for path in paths:
        source = next(filter(os.path.isfile, (root / path, main_checkout(root) / path)), None)
        if source and not (blocker(folder, path) or os.path.lexists(folder / path)):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, folder / path)
            copied = True
    return copied
