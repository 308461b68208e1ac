"""A checkout as it was when a job began, kept without writing into its `.git`.

Every file is stamped. The bytes of a clean file are left in git until they are needed; any other
file is copied, as is one that git stores in another form (CRLF, LFS).
"""

from __future__ import annotations

import contextlib
import marshal
import os
import stat
import time
from collections.abc import Callable, Container, Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.programs import Background, check_stop
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.versions import Archive, Version

# For a large checkout, marshal is many times quicker than JSON. Every Python reads this version.
_MARSHAL_VERSION = 2
MAX_COPIED_BYTES = 256 * 1024**2
# How far a file's times may trail the clock: a kernel tick, or more where they count seconds.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
# st_mode, st_size, st_ino, st_mtime_ns, st_ctime_ns. A plain tuple, since there are very many.
Stamp = tuple[int, int, int, int, int]
MODE, SIZE, INODE, MODIFIED, CHANGED = range(5)
_KINDS = (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)


class Baseline(NamedTuple):
    """What `compare` needs to find and undo every later change.

    Attributes:
        in_git: The blob that holds each clean file's bytes.
        copied: The version of each other file, in the archive.
        ignored: What git ignored, with its inode and modification time, to know it when moved.
        unseen: Nested repositories and unreadable folders.
    """

    root: str
    head: str | None
    taken_ns: int
    stamps: dict[str, Stamp]
    in_git: dict[str, str]
    copied: dict[str, Version]
    ignored: dict[str, tuple[int, int]]
    unseen: list[str]

    def is_recent(self, stamp: Stamp) -> bool:
        """Whether the file could have been edited again with no change to its stamp."""
        tick = _TICK_NS if stamp[CHANGED] % 10**9 else _COARSE_TICK_NS
        return stamp[CHANGED] >= self.taken_ns - tick

    def save(self, archive: Archive) -> None:
        """Store it, so that the changes can be found even if this process dies."""
        archive.folder.mkdir(exist_ok=True)
        fields = self._asdict()
        fields["copied"] = {path: tuple(version) for path, version in self.copied.items()}
        store.write_atomically(_file(archive), marshal.dumps(fields, _MARSHAL_VERSION))


def touched_ignored(baseline: Baseline) -> list[str]:
    """The ignored files, such as `.env`, that are changed or gone. No folder is looked into."""
    root = Path(baseline.root)
    changed = (path for path, was in baseline.ignored.items() if _identity(root / path) != was)
    return [path for path in changed if not os.path.isdir(root / path)]


def has_baseline(archive: Archive) -> bool:
    return _file(archive).exists()


def load_baseline(archive: Archive) -> Baseline | None:
    if not has_baseline(archive):
        return None
    try:
        fields = marshal.loads(_file(archive).read_bytes())
        fields["copied"] = {path: Version(*version) for path, version in fields["copied"].items()}
        return Baseline(**fields)
    except (OSError, EOFError, ValueError, TypeError, KeyError) as error:
        raise store.damaged(_file(archive), repr(error)) from error


def forget_baseline(archive: Archive) -> None:
    """Once the manifest is final, drop the copies of the files that did not change."""
    _file(archive).unlink(missing_ok=True)
    archive.keep_only(archive.read().edits)


def take_baseline(root: Path, archive: Archive) -> Baseline:
    git, taken_ns = Git(root), time.time_ns()
    status = Background(lambda: _status(git))
    blobs = _plain_blobs(git)
    sizes = Background(lambda: _sizes(git, blobs.values()))
    nested: list[str] = []

    def is_ours(folder: str) -> bool:
        if is_repository(root, folder):
            nested.append(folder)
        return folder not in nested[-1:]

    # Folders with tracked files can be walked before git has said what it ignores.
    tracked = {path.rpartition("/")[0] for path in blobs}
    tracked |= {str(parent) for folder in tracked for parent in PurePosixPath(folder).parents}
    others: list[str] = []

    def is_tracked(folder: str) -> bool:
        if folder not in tracked:
            others.append(folder)
        return folder in tracked and is_ours(folder)

    stamps, unreadable = walk(root, [""], (), is_tracked)
    head, dirty, ignored = status.result()
    if store.home().is_relative_to(root):
        ignored.add(str(store.home().relative_to(root)))
    for path in ignored:
        stamps.pop(path, None)
    rest, also_unreadable = walk(
        root, [f for f in others if f in stamps and is_ours(f)], ignored, is_ours
    )
    stamps |= rest

    identities = {path: _identity(root / path) for path in ignored}
    unseen = nested + unreadable + also_unreadable
    baseline = Baseline(str(root), head, taken_ns, stamps, {}, {}, identities, unseen)
    # Ignore files are always copied, because new files are judged by the rules of the start.
    dirty.update(path for path in blobs if path.endswith(".gitignore"))
    for (path, blob), size in zip(blobs.items(), sizes.result(), strict=True):
        stamp = stamps.get(path)
        if stamp and stamp[SIZE] == size and path not in dirty and not baseline.is_recent(stamp):
            baseline.in_git[path] = blob
    for path in stamps.keys() - baseline.in_git.keys():
        if not stat.S_ISDIR(stamps[path][MODE]) and stamps[path][SIZE] <= MAX_COPIED_BYTES:
            check_stop()
            with contextlib.suppress(PermissionError):
                if version := archive.add_path(f"{root}/{path}"):
                    baseline.copied[path] = version
    return baseline


def _file(archive: Archive) -> Path:
    return archive.folder / "baseline"


def _identity(path: Path) -> tuple[int, int]:
    try:
        status = os.lstat(path)
    except OSError:
        return (0, 0)
    return (status.st_ino, status.st_mtime_ns)


def _status(git: Git) -> tuple[str | None, set[str], set[str]]:
    """HEAD, the tracked paths that differ from it, and the ignored paths."""
    head, dirty, ignored = None, set(), set()
    flags = "--porcelain=v2 -z --branch --no-ahead-behind --no-renames -uall --ignored=matching"
    for line in git.fields("status", *flags.split(), "--ignore-submodules=all"):
        if line.startswith("# branch.oid ") and not line.endswith("(initial)"):
            head = line.split()[2]
        elif line[0] in "1u":
            dirty.add(line.split(" ", 8 if line[0] == "1" else 10)[-1])
        elif line[0] == "!":
            ignored.add(line[2:].removesuffix("/"))
    return head, dirty, ignored


def _plain_blobs(git: Git) -> dict[str, str]:
    """The blob of each path, less files that have a filter or that git was told not to check."""
    lines = git.fields("ls-files", "-z", "--stage", "-v", "--", ":(attr:!filter)")
    plain = (line.partition("\t") for line in lines if line.startswith(("H 10", "H 12")))
    return {path: facts[9:-2] for facts, _, path in plain}


def _sizes(git: Git, blobs: Iterable[str]) -> list[int | None]:
    names = "".join(f"{blob}\n" for blob in blobs).encode()
    said = git.run("cat-file", "--buffer", "--batch-check=%(objectsize)", stdin=names)
    return [int(size) if size.isdigit() else None for size in said.splitlines()]


def walk(
    root: Path, starts: Iterable[str], skipped: Container[str], enter: Callable[[str], bool]
) -> tuple[dict[str, Stamp], list[str]]:
    """Stamp the files, links and folders in `starts` ("" is the root), and in those to `enter`.

    Returns:
        The stamps by relative path, and the folders that could not be read.
    """
    stamps: dict[str, Stamp] = {}
    unreadable, waiting = [], list(starts)
    while waiting:
        folder = waiting.pop()
        try:
            found = _stamps_in(f"{root}/{folder}", f"{folder}/" if folder else "", skipped)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            unreadable.append(folder)
            continue
        stamps |= found
        waiting += [path for path, s in found.items() if stat.S_ISDIR(s[MODE]) and enter(path)]
    return stamps, unreadable


def is_repository(root: Path, folder: str) -> bool:
    return os.path.lexists(f"{root}/{folder}/.git")


def _stamps_in(folder: str, prefix: str, skipped: Container[str]) -> dict[str, Stamp]:
    stamps = {}
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in os.listdir(descriptor):
            path = prefix + name
            if name == ".git" or path in skipped:
                continue
            try:
                s = os.lstat(name, dir_fd=descriptor)
            except FileNotFoundError:
                continue
            if stat.S_IFMT(s.st_mode) in _KINDS:
                stamps[path] = (s.st_mode, s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns)
    finally:
        os.close(descriptor)
    return stamps
