"""A checkout as it was when a job began, kept without writing into its `.git`.

Every file is stamped. The bytes of a clean file are left in git until they are needed; any other
file is copied, as is one that git stores in another form (CRLF, LFS).
"""

from __future__ import annotations

import contextlib
import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from claude_orchestrator.git.command import Git
from claude_orchestrator.git.versions import Archive, Version
from claude_orchestrator.git.walk import CHANGED, MODE, SIZE, Stamp, is_repository, walk
from claude_orchestrator.jobs import store

MAX_COPIED_BYTES = 256 * 1024**2
# How far a file's times may trail the clock: a kernel tick, or more where they count seconds.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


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
        store.write_json(_file(archive), {"format": store.FORMAT, **self._asdict()})


def has_baseline(archive: Archive) -> bool:
    return _file(archive).exists()


def load_baseline(archive: Archive) -> Baseline | None:
    if not has_baseline(archive):
        return None
    data = store.read_versioned(_file(archive))
    del data["format"]
    data["stamps"] = {path: tuple(stamp) for path, stamp in data["stamps"].items()}
    data["copied"] = {path: Version(*version) for path, version in data["copied"].items()}
    data["ignored"] = {path: tuple(identity) for path, identity in data["ignored"].items()}
    return Baseline(**data)


def forget_baseline(archive: Archive) -> None:
    """Once the manifest is final, drop the copies of the files that did not change."""
    _file(archive).unlink(missing_ok=True)
    archive.keep_only(archive.read().edits)


def take_baseline(root: Path, archive: Archive) -> Baseline:
    git, taken_ns = Git(root), time.time_ns()
    with ThreadPoolExecutor(1) as pool:
        listing = pool.submit(_plain_blobs, git)
        head, dirty, ignored = _status(git)
        if store.home().is_relative_to(root):
            ignored.add(str(store.home().relative_to(root)))
        nested: list[str] = []

        def enter(folder: str) -> bool:
            if is_repository(root, folder):
                nested.append(folder)
            return folder not in nested[-1:]

        stamps, unreadable = walk(root, [""], ignored, enter)
        blobs = listing.result()
    identities = {path: _identity(root / path) for path in ignored}
    baseline = Baseline(str(root), head, taken_ns, stamps, {}, {}, identities, nested + unreadable)
    for path, stamp in stamps.items():
        blob, size = blobs.get(path, ("", -1))
        # Ignore files are always copied, because new files are judged by the rules of the start.
        suspect = path in dirty or path.endswith(".gitignore") or baseline.is_recent(stamp)
        if stat.S_ISDIR(stamp[MODE]):
            continue
        if size == stamp[SIZE] and not suspect:
            baseline.in_git[path] = blob
        elif stamp[SIZE] <= MAX_COPIED_BYTES:
            with contextlib.suppress(PermissionError):
                if version := archive.add_path(f"{root}/{path}"):
                    baseline.copied[path] = version
    return baseline


def _file(archive: Archive) -> Path:
    return archive.folder / "baseline.json"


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


def _plain_blobs(git: Git) -> dict[str, tuple[str, int]]:
    """Blob and size by path, less files that have a filter or that git was told not to check."""
    blobs = {}
    for line in git.fields("ls-files", "-z", "--stage", "-v", "--", ":(attr:!filter)"):
        facts, _, path = line.partition("\t")
        if facts.startswith("H 1") and not facts.startswith("H 16"):
            blobs[path] = facts[9:-2]
    names = "".join(f"{blob}\n" for blob in blobs.values()).encode()
    sizes = git.run("cat-file", "--buffer", "--batch-check=%(objectsize)", stdin=names).splitlines()
    return {
        path: (blob, int(size))
        for (path, blob), size in zip(blobs.items(), sizes, strict=True)
        if size.isdigit()
    }
