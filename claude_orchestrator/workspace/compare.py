"""What has changed in a folder since its baseline."""

from __future__ import annotations

import functools
import os
import stat
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

from claude_orchestrator.jobs.programs import Background
from claude_orchestrator.workspace.baseline import Baseline, matching_ignore_rules, touched_ignored
from claude_orchestrator.workspace.git import SnapshotGit
from claude_orchestrator.workspace.history import made_and_dropped, refs_of
from claude_orchestrator.workspace.stamps import (
    INODE,
    MODE,
    MODIFIED,
    SIZE,
    USER,
    Stamp,
    birth_ns,
    changed_ns,
    differing,
    is_folder,
    is_repository,
    is_within,
    walk,
)
from claude_orchestrator.workspace.versions import Archive, Edit, Manifest, Version


def record_changes(baseline: Baseline, archive: Archive, *, until: float | None = None) -> str:
    """Write the archive's manifest, and return the commit of HEAD, or "" if it has none.

    Files touched after the time `until` count as uncovered.
    """
    root, before = Path(baseline.root), baseline.stamps
    is_moved_in = _moved_in_test(baseline)
    # git is asked meanwhile, since every run waits for this.
    git, is_in_git = SnapshotGit(root), baseline.refs is not None and os.path.lexists(root / ".git")
    listing = Background(lambda: refs_of(git) if is_in_git else {})
    stamps, changed, uncovered, unreadable = _stamps_now(baseline, archive, is_moved_in)
    changed.update(path for path in baseline.copied if baseline.is_recent(before[path]))
    if "" in unreadable:
        # With the top folder unread, every file looks deleted.
        changed, uncovered, unreadable = set(), {"."}, set()
    touched = [
        path
        for path in changed
        if path in before and not is_within(path.rpartition("/")[0], unreadable)
    ]
    earlier = _earlier_versions(baseline, archive, touched)
    edits, moved_in = [], []
    for path in sorted([*touched, *(path for path in changed if path not in before)]):
        stamp, was = stamps.get(path), earlier.get(path)
        if path in before and was is None:
            uncovered.add(path)
            continue
        try:
            edit = Edit(path, was, stamp and archive.add_path(root / path))
        except PermissionError:
            edit, stamp = Edit(path, was, None), None
            unreadable.add(path)
        if edit.before == edit.after:
            continue
        files = edit.without_folders()
        is_late = until is not None and changed_ns(root, path) > until * 1e9
        is_older = bool(stamp and files.after and is_moved_in(path, stamp))
        if not (is_late or path in unreadable or (is_older and not was)):
            edits.append(edit)
            moved_in += [path] if is_older else []
        elif files.before or files.after or path in unreadable:
            uncovered.add(path)
            if files.before and path in baseline.copied:
                _keep_earlier(archive, path, files.before)
    uncovered.update(touched_ignored(baseline), unreadable)
    manifest = Manifest(baseline.root, edits, [], sorted(uncovered), moved_in=moved_in)
    refs = listing.result()
    if is_in_git:
        made, dropped = made_and_dropped(git, baseline.refs or {}, refs, until)
        manifest = manifest._replace(commits=made, dropped=dropped)
    ours = (os.geteuid(), os.getegid())
    owners = {edit.path: before[edit.path][USER:] for edit in edits if edit.before}
    archive.write(manifest._replace(owners={p: o for p, o in owners.items() if o != ours}))
    return refs.get("HEAD", "")


def _keep_earlier(archive: Archive, path: str, version: Version) -> None:
    """Save it under `before/`, since no revert will bring it back and git may not have it."""
    kept = archive.folder / "before" / path
    kept.parent.mkdir(parents=True, exist_ok=True)
    kept.write_bytes(archive.content(version))


def _moved_in_test(baseline: Baseline) -> Callable[[str, Stamp], bool]:
    """Tells what is older than the job, and came from a place whose files we have not kept."""
    root = Path(baseline.root)

    @functools.cache
    def kept_inodes() -> set[int]:
        kept = baseline.in_git.keys() | baseline.copied.keys()
        return {s[INODE] for path, s in baseline.stamps.items() if path in kept or is_folder(s)}

    @functools.cache
    def has_other_disk() -> bool:
        places = filter(os.path.exists, (root / path for path in ("", *baseline.ignored)))
        return len({os.stat(place).st_dev for place in places}) > 1

    @functools.cache
    def vanished_names() -> set[str]:
        uncopied = (path for path in baseline.in_ignored if path not in baseline.stamps)
        gone = {os.path.basename(p) for p in uncopied if not os.path.lexists(f"{root}/{p}")}
        # A build folder that was cleared held many an `__init__.py`.
        return gone and gone - set(map(os.path.basename, baseline.stamps))

    def is_moved_in(path: str, stamp: Stamp) -> bool:
        # Many editors, and a copy whose original is then deleted, make a new file.
        is_new_file = path not in baseline.stamps and not is_folder(stamp)
        if is_new_file and os.path.basename(path) in vanished_names():
            return True
        born = birth_ns(root / path)
        # A move from another disk makes a new file, which keeps only the time of its last edit.
        if born is None or (stamp[MODIFIED] < born and has_other_disk()):
            born = stamp[MODIFIED]
        if not baseline.is_earlier(born) or stamp[INODE] in kept_inodes():
            return False
        return is_folder(stamp) or os.lstat(root / path).st_nlink == 1

    return is_moved_in


def _stamps_now(
    baseline: Baseline, archive: Archive, is_moved_in: Callable[[str, Stamp], bool]
) -> tuple[dict[str, Stamp], set[str], set[str], set[str]]:
    """The stamps, the paths that differ, what is not looked into, and the unreadable folders."""
    root, before = Path(baseline.root), baseline.stamps
    if baseline.refs is None:
        stamps, unreadable = baseline.patterns.stamps([""])
        return stamps, {*differing(before, stamps)}, set(), {*unreadable, *baseline.unseen}
    unseen, ignored = set(baseline.unseen), set(baseline.ignored)

    def sift(stamps: dict[str, Stamp], changed: Collection[str]) -> list[str]:
        """Drop the new paths that are none of our business, and return the new folders left."""
        new = {path: stamps[path] for path in changed if path not in before}
        for path in _ignored_at_start(baseline, archive, new):
            ignored.add(path)
            del stamps[path], new[path]
        for path, stamp in new.items():
            if is_folder(stamp) and (is_repository(root, path) or is_moved_in(path, stamp)):
                unseen.add(path)
                del stamps[path]
        folders = (path for path in changed if path in stamps and is_folder(stamps[path]))
        return [path for path in folders if path not in unseen and not baseline.had_folder(path)]

    # New folders are entered only once they are known not to be ignored, as node_modules is.
    stamps, unreadable = baseline.walk_again()
    changed = differing(before, stamps)
    inner, also_unreadable = walk(
        root, sift(stamps, changed), (), lambda folder: not is_repository(root, folder)
    )
    sift(inner, list(inner))
    tracked, closed = baseline.patterns.stamps(ignored | unseen)
    # A repository that the job made stays named, since its history is not covered.
    unseen -= tracked.keys() & before.keys()
    stamps |= inner | tracked
    differs = {p for p in (*changed, *inner, *tracked) if before.get(p) != stamps.get(p)}
    return stamps, differs, unseen, {*unreadable, *also_unreadable, *closed}


def _ignored_at_start(baseline: Baseline, archive: Archive, new: dict[str, Stamp]) -> list[str]:
    """Ask git, in a stand-in tree that holds only the ignore files of the start."""
    if not new:
        return []
    with tempfile.TemporaryDirectory(dir=archive.folder.parent) as shadow:
        for path, version in baseline.copied.items():
            if os.path.basename(path) == ".gitignore" and stat.S_ISREG(version.mode):
                os.makedirs(os.path.dirname(f"{shadow}/{path}"), exist_ok=True)
                Path(shadow, path).write_bytes(archive.content(baseline.archived(path, archive)))
        for path, stamp in new.items():
            if is_folder(stamp):
                os.makedirs(f"{shadow}/{path}", exist_ok=True)
        git = SnapshotGit(Path(shadow), GIT_DIR=f"{baseline.root}/.git", GIT_WORK_TREE=shadow)
        if git.attempt("rev-parse", "--git-dir").returncode:
            # The job deleted the repository; an empty one still applies the ignore files.
            git = git.using(GIT_DIR=f"{shadow}/.git")
            git.run("init", "--template=")
        return matching_ignore_rules(git, list(new))


def _earlier_versions(
    baseline: Baseline, archive: Archive, paths: Collection[str]
) -> dict[str, Version]:
    """What the paths held at the start. One whose bytes cannot be had is left out."""
    versions = {path: baseline.archived(path, archive) for path in paths if path in baseline.copied}
    modes = {path: baseline.stamps[path][MODE] for path in paths}
    versions |= {path: Version(mode) for path, mode in modes.items() if stat.S_ISDIR(mode)}
    wanted = [path for path in paths if path in baseline.in_git]
    if not wanted or not os.path.isdir(baseline.root):
        return versions
    contents = SnapshotGit(Path(baseline.root)).contents([baseline.in_git[p] for p in wanted])
    for path, content in zip(wanted, contents, strict=True):
        if content is not None and len(content) == baseline.stamps[path][SIZE]:
            mode = stat.S_IFLNK if stat.S_ISLNK(modes[path]) else modes[path]
            versions[path] = archive.add_bytes(mode, content)
    return versions
