"""What the file system says of files, without reading them."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import operator
import os
import stat
import struct
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from types import MappingProxyType
from typing import Any

from claude_orchestrator.jobs import cores

# A plain tuple, since there are very many. The times are in nanoseconds.
Stamp = tuple[int, int, int, int, int, int, int]
MODE, SIZE, INODE, MODIFIED, CHANGED, USER, GROUP = range(7)
_stamp_of = operator.attrgetter(
    "st_mode", "st_size", "st_ino", "st_mtime_ns", "st_ctime_ns", "st_uid", "st_gid"
)
# The stamps of what one folder holds, and the paths of the folders among that.
Listing = tuple[dict[str, Stamp], list[str]]
Listings = Mapping[str, Listing]
NO_LISTINGS: Listings = MappingProxyType({})
# Tools make these folders again by themselves.
CACHES = ("__pycache__", "node_modules", ".venv")
# With fewer, a further process costs more time than it saves.
_FILES_PER_PROCESS = 4000
# From Linux's statx(2).
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, _BTIME_OFFSET = -100, 0x100, 0x800, 80


def is_folder(stamp: Stamp) -> bool:
    return stat.S_ISDIR(stamp[MODE])


def walk(
    root: Path,
    starts: Iterable[str],
    skipped: Collection[str],
    enter: Callable[[str], bool],
    ahead: Listings = NO_LISTINGS,
) -> tuple[dict[str, Stamp], list[str]]:
    """Stamp the files, links and folders in `starts` ("" is the root), and in those to `enter`.

    Args:
        ahead: What `read_ahead` has just found.

    Returns:
        The stamps by relative path, and the folders that could not be read.
    """
    stamps: dict[str, Stamp] = {}
    unreadable, waiting = [], list(starts)
    while waiting:
        folder = waiting.pop()
        try:
            found, folders = ahead.get(folder) or _listing(root, folder, skipped)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            unreadable.append(folder)
            continue
        stamps |= found
        waiting += [path for path in folders if path not in skipped and enter(path)]
    for path in skipped:
        stamps.pop(path, None)
    return stamps, unreadable


def read_ahead(
    root: Path, folders: Sequence[str], files: int, earlier: Listings = NO_LISTINGS
) -> Listings:
    """Read on several cores the folders that a walk is likely to enter, if they have many files."""

    def read(share: Sequence[str]) -> dict[str, Listing | None]:
        listings = {}
        for folder in share:
            with contextlib.suppress(OSError):
                listing = _listing(root, folder)
                # To send a listing from one process to another takes a third as long as to read it.
                listings[folder] = None if listing == earlier.get(folder) else listing
        return listings

    shares = cores.shared_out(read, folders, files // _FILES_PER_PROCESS)
    return {folder: new or earlier[folder] for share in shares for folder, new in share.items()}


def differing(before: Mapping[str, Stamp], now: Mapping[str, Stamp]) -> list[str]:
    """The paths that are new, changed or gone."""
    paths = list(itertools.compress(now, map(operator.ne, map(before.get, now), now.values())))
    # Counting tells whether any is gone, which is quicker than a search.
    gone = len(before) + sum(path not in before for path in paths) - len(now)
    return [*paths, *(before.keys() - now.keys() if gone else ())]


def stamps_outside_caches(root: Path) -> dict[str, Stamp]:
    return walk(root, [""], (), lambda folder: os.path.basename(folder) not in CACHES)[0]


def walk_from(
    root: Path, tops: Iterable[str], skipped: Collection[str], enter: Callable[[str], bool]
) -> tuple[dict[str, Stamp], list[str]]:
    """As `walk`, but `tops` may be files, and are stamped too. No link is followed."""
    tops = set(tops)
    stamps: dict[str, Stamp] = {}
    for path in tops - {""}:
        if path not in skipped and not blocker(root, path) and os.path.lexists(root / path):
            stamps |= _listing(root, "", names=[path])[0]
    folders = [path for path, stamp in stamps.items() if is_folder(stamp) and enter(path)]
    below, unreadable = walk(root, [*folders, *(tops & {""})], skipped, enter)
    return stamps | below, unreadable


def blocker(root: Path, path: str) -> str | None:
    """The file or link that stands where `path` needs a folder."""
    for parent in reversed(PurePosixPath(path).parents[:-1]):
        try:
            if not stat.S_ISDIR(os.lstat(root / parent).st_mode):
                return str(parent)
        except (FileNotFoundError, PermissionError):
            break
    return None


def is_within(path: str, tops: Container[str]) -> bool:
    """Whether `path` is one of `tops`, or lies below one."""
    while path and path not in tops:
        path = path.rpartition("/")[0]
    return bool(path)


def is_repository(root: Path, folder: str) -> bool:
    return os.path.lexists(f"{root}/{folder}/.git")


def changed_ns(root: Path, path: str) -> int:
    """When it last changed. For one that is gone, only the folder that held it can tell."""
    present = next(filter(os.path.lexists, (root / path, *(root / path).parents)))
    return present.lstat().st_ctime_ns


def birth_ns(path: Path) -> int | None:
    """When the file was created, which a move or an edit does not change. Some disks do not say."""
    if statx := _statx():
        facts = ctypes.create_string_buffer(256)
        failed = statx(_AT_FDCWD, bytes(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, facts)
        if failed or not struct.unpack_from("I", facts)[0] & _STATX_BTIME:
            return None
        seconds, rest = struct.unpack_from("qI", facts, _BTIME_OFFSET)
        return int(seconds * 10**9 + rest) or None
    return int(getattr(os.lstat(path), "st_birthtime", 0) * 1e9) or None


@functools.cache
def _statx() -> Any:
    return getattr(ctypes.CDLL(None), "statx", None)


def _listing(
    root: Path, folder: str, skipped: Container[str] = (), names: list[str] | None = None
) -> Listing:
    """It may hold paths that are `skipped`, but does not fail for one, such as a dead mount."""
    stamps, folders, prefix = {}, [], f"{folder}/" if folder else ""
    descriptor = os.open(f"{root}/{folder}", os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in names or os.listdir(descriptor):
            if name == ".git":
                continue
            try:
                stamp = _stamp_of(os.lstat(name, dir_fd=descriptor))
            except OSError as error:
                if isinstance(error, FileNotFoundError) or prefix + name in skipped:
                    continue
                raise
            if stat.S_ISREG(mode := stamp[MODE]) or stat.S_ISLNK(mode):
                stamps[prefix + name] = stamp
            elif stat.S_ISDIR(mode):
                stamps[prefix + name] = stamp
                folders.append(prefix + name)
    finally:
        os.close(descriptor)
    return stamps, folders
