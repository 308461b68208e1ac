"""A checkout as it was when a job began, kept without writing into its `.git`.

Every file is stamped. The bytes of a clean file are left in git until they are needed; any other
file is copied, as is one that git stores in another form (CRLF, LFS).
"""

from __future__ import annotations

import contextlib
import itertools
import marshal
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from types import MappingProxyType
from typing import Any, NamedTuple

from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.programs import Background, check_stop
from claude_orchestrator.workspace.git import Git, SnapshotGit, as_lines, find_root, nul_joined
from claude_orchestrator.workspace.history import refs_of
from claude_orchestrator.workspace.patterns import Patterns, check_tracked_size, store_in
from claude_orchestrator.workspace.stamps import (
    CACHES,
    CHANGED,
    NO_LISTINGS,
    SIZE,
    Listings,
    Stamp,
    is_folder,
    is_repository,
    read_ahead,
    walk,
)
from claude_orchestrator.workspace.versions import MAX_COPIED_BYTES, Archive, Version

# For a large checkout, marshal is many times quicker than JSON. Any Python 3.11+ reads this.
_MARSHAL_VERSION = 4
# How far a file's times may trail the clock: a kernel tick, or more where they count seconds.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_MOST_LISTED = 2000
# With one of these attributes, a file's bytes may differ from git's although its size does not.
_UNCONVERTED = ":(attr:!filter !working-tree-encoding !ident)"


class Baseline(NamedTuple):
    """What `compare` needs to find and undo every later change.

    Attributes:
        refs: What HEAD and each ref pointed at. None for a folder that is not in git.
        in_git: The blob that holds each clean file's bytes.
        copied: The version of each other file. Its bytes are in `small`, or else in the archive.
        ignored: What git ignored, with its inode and modification time.
        unseen: Nested repositories and unreadable folders.
        in_ignored: The first files in the ignored folders, to know one that is moved out.
        small: Bytes by their digest. Most never change, and a file for each is slow to make.
        listings: What `read_ahead` found. They only save time, and are not stored.
    """

    root: str
    refs: dict[str, str] | None
    taken_ns: int
    stamps: dict[str, Stamp]
    in_git: dict[str, str]
    copied: dict[str, Version]
    ignored: dict[str, tuple[int, int]]
    unseen: list[str]
    cwd: str
    track: bool | Sequence[str]
    in_ignored: Sequence[str] = ()
    small: Mapping[str, bytes] = MappingProxyType({})
    listings: Listings = NO_LISTINGS

    @property
    def patterns(self) -> Patterns:
        return Patterns(self.track, Path(self.root), Path(self.cwd))

    def is_recent(self, stamp: Stamp) -> bool:
        """Whether the file could have been edited again with no change to its stamp."""
        tick = _TICK_NS if stamp[CHANGED] % 10**9 else _COARSE_TICK_NS
        return stamp[CHANGED] >= self.taken_ns - tick

    def is_earlier(self, file_time_ns: int) -> bool:
        return file_time_ns + (0 if file_time_ns % 10**9 else _COARSE_TICK_NS) < self.taken_ns

    def had_folder(self, path: str) -> bool:
        return path in self.stamps and is_folder(self.stamps[path])

    def not_in_git(self) -> list[str]:
        return list(itertools.filterfalse(self.in_git.__contains__, self.stamps))

    def archived(self, path: str, archive: Archive) -> Version:
        """The version of a file that was copied, once its bytes are in the archive."""
        version = self.copied[path]
        if version.digest in self.small:
            archive.add_bytes(version.mode, self.small[version.digest])
        return version

    def walk_again(self) -> tuple[dict[str, Stamp], list[str]]:
        """Stamp what is now in the folders that were looked into. Also gives the unreadable."""
        root, unseen = Path(self.root), set(self.unseen)
        ahead = read_ahead(root, list(self.listings), len(self.stamps), self.listings)
        return walk(
            root, [""], self.ignored, lambda f: self.had_folder(f) and f not in unseen, ahead
        )

    def save(self, archive: Archive) -> None:
        """Store it, so that the changes can be found even if this process dies."""
        archive.folder.mkdir(exist_ok=True)
        fields = self._asdict()
        del fields["listings"]
        fields["small"] = dict(self.small)
        fields["copied"] = {path: tuple(version) for path, version in self.copied.items()}
        store.write_atomically(_file(archive), marshal.dumps(fields, _MARSHAL_VERSION))


def touched_ignored(baseline: Baseline) -> list[str]:
    """The ignored files, such as `.env`, that are changed or gone. No folder is looked into."""
    root = Path(baseline.root)
    changed = (path for path, was in baseline.ignored.items() if identity(root / path) != was)
    return [p for p in changed if p not in baseline.stamps and not os.path.isdir(root / p)]


def has_baseline(archive: Archive) -> bool:
    return _file(archive).exists()


def load_baseline(archive: Archive) -> Baseline | None:
    if not has_baseline(archive):
        return None
    try:
        fields = marshal.loads(_file(archive).read_bytes())
        fields["copied"] = {path: Version(*version) for path, version in fields["copied"].items()}
        return Baseline(**_upgraded(fields) if "head" in fields else fields)
    except (OSError, EOFError, ValueError, TypeError, KeyError) as error:
        raise store.damaged(_file(archive), repr(error)) from error


def forget_baseline(archive: Archive) -> None:
    """Once the manifest is final, drop the copies of the files that did not change."""
    _file(archive).unlink(missing_ok=True)
    archive.keep_only(archive.read().edits)


def survey(cwd: Path, track: bool | Sequence[str]) -> Baseline:
    """What git says of the checkout that holds `cwd`: a baseline with no copies yet."""
    root, taken_ns = find_root(cwd), time.time_ns()
    baseline = Baseline(str(root or cwd), None, taken_ns, {}, {}, {}, {}, [], str(cwd), track)
    return _with_checkout(baseline) if root else baseline


def take_baseline(surveyed: Baseline, archive: Archive) -> Baseline:
    """Add what `track` covers, and copy the files whose bytes git does not hold."""
    baseline = surveyed._replace(stamps=dict(surveyed.stamps), copied={}, unseen=[*surveyed.unseen])
    tracked, unreadable = baseline.patterns.stamps(
        [""] if baseline.refs is None else [*baseline.ignored, *baseline.unseen]
    )
    check_tracked_size(tracked)
    stamps, small = baseline.stamps, dict[str, bytes]()
    stamps |= tracked
    baseline.unseen.extend(unreadable)
    for path in baseline.not_in_git():
        if not is_folder(stamps[path]) and stamps[path][SIZE] <= MAX_COPIED_BYTES:
            check_stop()
            with contextlib.suppress(PermissionError):
                if version := archive.add_path(f"{baseline.root}/{path}", small):
                    baseline.copied[path] = version
    return baseline._replace(small=small)


def ignored_paths(git: Git) -> set[str]:
    """The files and folders that a rule names. No such folder is looked into."""
    return _status(git)[1]


def matching_ignore_rules(git: Git, paths: Sequence[str]) -> list[str]:
    """Those of the paths that an ignore rule covers, whether git tracks them or not."""
    if not paths:
        return []
    # "./" keeps a name that starts with ":" from being read as pathspec magic.
    asked = nul_joined(f"./{path}" for path in paths)
    said = git.fields("check-ignore", "--no-index", "--stdin", "-z", stdin=asked, ok=(0, 1))
    return [path[2:] for path in said]


def _with_checkout(baseline: Baseline) -> Baseline:
    root = Path(baseline.root)
    git = SnapshotGit(root)
    status, refs = Background(lambda: _status(git)), Background(lambda: refs_of(git))
    blobs = _plain_blobs(git)
    sizes = Background(lambda: _sizes(git, blobs.values()))
    nested: list[str] = []

    def is_ours(folder: str) -> bool:
        if is_repository(root, folder):
            nested.append(folder)
        return folder not in nested[-1:]

    # Folders with tracked files can be walked before git has said what it ignores.
    tracked = {"", *(path.rpartition("/")[0] for path in blobs)}
    tracked |= {str(parent) for folder in tracked for parent in PurePosixPath(folder).parents}
    others: list[str] = []

    def is_tracked(folder: str) -> bool:
        if folder not in tracked:
            others.append(folder)
        return folder in tracked and is_ours(folder)

    listings = read_ahead(root, sorted(tracked - {"."}), len(blobs))
    stamps, unreadable = walk(root, [""], (), is_tracked, listings)
    dirty, ignored = status.result()
    ignored.update(store_in(root))
    for path in ignored:
        stamps.pop(path, None)
    # A folder may have failed only for an entry that turns out to be ignored.
    waiting = [*unreadable, *(f for f in others if f in stamps and is_ours(f))]
    rest, unreadable = walk(root, waiting, ignored, is_ours)
    stamps |= rest

    identities = {path: identity(root / path) for path in ignored}
    unseen = nested + unreadable
    inside = Path(baseline.cwd).relative_to(root)
    if ignored & set(map(str, (inside, *inside.parents))):
        unseen.append(str(inside))
    # Ignore files are always copied, because new files are judged by the rules of the start.
    dirty.update(path for path in blobs if path.endswith(".gitignore"))
    for (path, blob), size in zip(blobs.items(), sizes.result(), strict=True):
        stamp = stamps.get(path)
        if stamp and stamp[SIZE] == size and path not in dirty and not baseline.is_recent(stamp):
            baseline.in_git[path] = blob
    baseline = baseline._replace(in_ignored=first_files(root, ignored), listings=listings)
    return baseline._replace(refs=refs.result(), stamps=stamps, ignored=identities, unseen=unseen)


def first_files(root: Path, tops: Iterable[str]) -> list[str]:
    """Breadth first, and without the caches, since ignored folders may hold millions."""
    found = sorted({*tops} - {*store_in(root)})
    for path in found:
        if os.path.basename(path) not in CACHES and not os.path.islink(f"{root}/{path}"):
            with contextlib.suppress(OSError), os.scandir(f"{root}/{path}") as entries:
                found += [f"{path}/{e.name}" for e in itertools.islice(entries, _MOST_LISTED)]
        if len(found) >= _MOST_LISTED:
            break
    return found


def _upgraded(fields: dict[str, Any]) -> dict[str, Any]:
    """The baseline of a job that an earlier release started."""
    head, owner = fields.pop("head"), (os.geteuid(), os.getegid())
    stamps = {path: (*stamp, *owner) for path, stamp in fields["stamps"].items()}
    refs = {"HEAD": head} if head else {}
    return {**fields, "stamps": stamps, "refs": refs, "cwd": fields["root"], "track": False}


def _file(archive: Archive) -> Path:
    return archive.folder / "baseline"


def identity(path: Path) -> tuple[int, int]:
    try:
        status = os.lstat(path)
    except OSError:
        return (0, 0)
    return (status.st_ino, status.st_mtime_ns)


def _status(git: Git) -> tuple[set[str], set[str]]:
    """The tracked paths that differ from HEAD, and the ignored paths."""
    dirty, ignored = set(), set()
    flags = "--porcelain -z --no-renames -uall --ignored=matching --ignore-submodules=all"
    for line in git.fields("status", *flags.split()):
        if line[0] == "!":
            ignored.add(line[3:].removesuffix("/"))
        elif line[0] != "?":
            dirty.add(line[3:])
    return dirty, ignored


def _plain_blobs(git: Git) -> dict[str, str]:
    """The blob of each path, less files that git may convert or was told not to check."""
    lines = git.fields("ls-files", "-z", "--stage", "-v", "--", _UNCONVERTED)
    plain = (line.partition("\t") for line in lines if line.startswith(("H 10", "H 12")))
    return {path: facts[9:-2] for facts, _, path in plain}


def _sizes(git: Git, blobs: Iterable[str]) -> list[int | None]:
    said = git.run("cat-file", "--buffer", "--batch-check=%(objectsize)", stdin=as_lines(blobs))
    return [int(size) if size.isdigit() else None for size in said.splitlines()]
