"""What has changed: in a checkout since its baseline, or between two commits."""

from __future__ import annotations

import io
import os
import stat
import tempfile
from collections.abc import Collection
from pathlib import Path

from claude_orchestrator.workspace.baseline import (
    CHANGED,
    INODE,
    MODE,
    MODIFIED,
    SIZE,
    Baseline,
    Stamp,
    is_repository,
    touched_ignored,
    walk,
)
from claude_orchestrator.workspace.commits import differences
from claude_orchestrator.workspace.git import Git, nul_joined
from claude_orchestrator.workspace.versions import Archive, Edit, Manifest, Version


def record_changes(baseline: Baseline, archive: Archive, *, until: float | None = None) -> None:
    """Write the archive's manifest. Files touched after the time `until` count as uncovered."""
    root = Path(baseline.root)
    stamps, uncovered = _stamps_now(baseline, archive)
    hidden = tuple(f"{folder}/" for folder in uncovered)
    touched = [
        path
        for path, stamp in baseline.stamps.items()
        if (stamps.get(path) != stamp or (path in baseline.copied and baseline.is_recent(stamp)))
        and not path.startswith(hidden)
    ]
    earlier = _earlier_versions(baseline, archive, touched)
    edits = []
    for path in sorted([*touched, *(stamps.keys() - baseline.stamps.keys())]):
        stamp = stamps.get(path)
        is_file = stamp is not None and not stat.S_ISDIR(stamp[MODE])
        too_late = is_file and stamp and until is not None and stamp[CHANGED] > until * 1e9
        if too_late or (path in baseline.stamps and path not in earlier):
            uncovered.add(path)
            continue
        try:
            edit = Edit(path, earlier.get(path), stamp and archive.add_path(root / path))
        except PermissionError:
            uncovered.add(path)
            continue
        if edit.before != edit.after:
            edits.append(edit)
    uncovered.update(touched_ignored(baseline))
    commits = _commits_between(Git(root), baseline.head, "HEAD") if root.is_dir() else []
    archive.write(Manifest(baseline.root, edits, commits, sorted(uncovered)))


def _commits_between(git: Git, start: str | None, end: str) -> list[tuple[str, str]]:
    """Id and subject of each commit, oldest first. There are none while `end` does not exist."""
    span = f"{start}..{end}" if start else end
    listed = git.attempt("rev-list", "--reverse", "--format=%s", span, "--").stdout
    lines = listed.decode(errors="replace").split("\n")
    return [(a.removeprefix("commit "), b) for a, b in zip(lines[::2], lines[1::2], strict=False)]


def _stamps_now(baseline: Baseline, archive: Archive) -> tuple[dict[str, Stamp], set[str]]:
    root, before = Path(baseline.root), baseline.stamps
    uncovered = set(baseline.unseen)
    moved_ignored = set(baseline.ignored.values())

    def is_known(folder: str) -> bool:
        return folder in before and stat.S_ISDIR(before[folder][MODE]) and folder not in uncovered

    def sift(stamps: dict[str, Stamp]) -> list[str]:
        """Drop the new paths that are none of our business, and return the new folders left."""
        new = {path: stamps[path] for path in stamps.keys() - before.keys()}
        for path in _ignored_at_start(baseline, archive, new):
            del stamps[path], new[path]
        for path, stamp in new.items():
            is_nested = stat.S_ISDIR(stamp[MODE]) and is_repository(root, path)
            if is_nested or (stamp[INODE], stamp[MODIFIED]) in moved_ignored:
                uncovered.add(path)
                del stamps[path]
        folders = (path for path, stamp in stamps.items() if stat.S_ISDIR(stamp[MODE]))
        return [path for path in folders if path not in uncovered and not is_known(path)]

    # New folders are entered only once they are known not to be ignored, as node_modules is.
    stamps, unreadable = walk(root, [""], baseline.ignored, is_known)
    inner, also_unreadable = walk(root, sift(stamps), (), lambda f: not is_repository(root, f))
    sift(inner)
    return stamps | inner, uncovered | {*unreadable, *also_unreadable}


def _ignored_at_start(baseline: Baseline, archive: Archive, new: dict[str, Stamp]) -> list[str]:
    """Ask git, in a stand-in tree that holds only the ignore files of the start."""
    if not new:
        return []
    with tempfile.TemporaryDirectory(dir=archive.folder.parent) as shadow:
        for path, version in baseline.copied.items():
            if os.path.basename(path) == ".gitignore" and stat.S_ISREG(version.mode):
                os.makedirs(os.path.dirname(f"{shadow}/{path}"), exist_ok=True)
                Path(shadow, path).write_bytes(archive.content(version))
        for path, stamp in new.items():
            if stat.S_ISDIR(stamp[MODE]):
                os.makedirs(f"{shadow}/{path}", exist_ok=True)
        git = Git(Path(shadow), GIT_DIR=f"{baseline.root}/.git", GIT_WORK_TREE=shadow)
        # "./" keeps a name that starts with ":" from being read as pathspec magic.
        paths = nul_joined(f"./{path}" for path in new)
        asking = ("check-ignore", "--no-index", "--stdin", "-z")
        if git.attempt("rev-parse", "--git-dir").returncode:
            # The job deleted the repository; an empty one still applies the ignore files.
            git = git.using(GIT_DIR=f"{shadow}/.git")
            git.run("init", "--template=")
        return [path[2:] for path in git.fields(*asking, stdin=paths, ok=(0, 1))]


def _earlier_versions(
    baseline: Baseline, archive: Archive, paths: Collection[str]
) -> dict[str, Version]:
    """What the paths held at the start. One whose bytes cannot be had is left out."""
    versions = {path: baseline.copied[path] for path in paths if path in baseline.copied}
    modes = {path: baseline.stamps[path][MODE] for path in paths}
    versions |= {path: Version(mode) for path, mode in modes.items() if stat.S_ISDIR(mode)}
    wanted = [path for path in paths if path in baseline.in_git]
    if not wanted or not os.path.isdir(baseline.root):
        return versions
    names = "".join(f"{baseline.in_git[path]}\n" for path in wanted).encode()
    git = Git(Path(baseline.root))
    answers = io.BytesIO(git.attempt("cat-file", "--batch=%(objectsize)", stdin=names).stdout)
    for path in wanted:
        size = answers.readline().strip()
        if size.isdigit():
            content = answers.read(int(size) + 1)[:-1]
            if len(content) == baseline.stamps[path][SIZE]:
                mode = stat.S_IFLNK if stat.S_ISLNK(modes[path]) else modes[path]
                versions[path] = archive.add_bytes(mode, content)
    return versions


def manifest_between(
    root: str, old: str, new: str, archive: Archive, *, with_filtered: bool = True
) -> Manifest:
    """What two commits differ by. The files go into the archive.

    Unless `with_filtered`, no filter is run, and the files that have one are only named.
    """
    git = Git(Path(root))
    changed = differences(git, old, new)
    unread = [] if with_filtered else _filtered(git, list(changed))
    for path in unread:
        del changed[path]
    before = _checked_out(git, old, [p for p, (was, _) in changed.items() if was.is_file], archive)
    after = _checked_out(git, new, [p for p, (_, now) in changed.items() if now.is_file], archive)
    edits = [Edit(path, before.get(path), after.get(path)) for path in sorted(changed)]
    real = [edit for edit in edits if edit.before != edit.after]
    return Manifest(root, real, _commits_between(git, old, new), unread)


def _filtered(git: Git, paths: list[str]) -> list[str]:
    said = git.fields("check-attr", "-z", "--stdin", "filter", stdin=nul_joined(paths))
    return [
        path for path, value in zip(said[::3], said[2::3], strict=True) if value != "unspecified"
    ]


def _checked_out(
    git: Git, commit: str, paths: list[str], archive: Archive
) -> dict[str, Version | None]:
    if not paths:
        return {}
    with tempfile.TemporaryDirectory(dir=archive.folder.parent) as scratch:
        git = git.using(GIT_INDEX_FILE=f"{scratch}/index")
        git.run("read-tree", commit)
        prefix = f"--prefix={scratch}/files/"
        git.run("checkout-index", "-z", "--stdin", prefix, stdin=nul_joined(paths))
        return {path: archive.add_path(f"{scratch}/files/{path}") for path in paths}
