"""What the file system says of files, without reading them."""

from __future__ import annotations

import ctypes
import functools
import os
import stat
import struct
from collections.abc import Callable, Container, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

# A plain tuple, since there are very many. The times are in nanoseconds.
Stamp = tuple[int, int, int, int, int, int, int]
MODE, SIZE, INODE, MODIFIED, CHANGED, USER, GROUP = range(7)
# Tools make these folders again by themselves.
CACHES = ("__pycache__", "node_modules", ".venv")
_KINDS = (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)
# From Linux's statx(2).
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, _BTIME_OFFSET = -100, 0x100, 0x800, 80


def is_folder(stamp: Stamp) -> bool:
    return stat.S_ISDIR(stamp[MODE])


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


def stamps_outside_caches(root: Path) -> dict[str, Stamp]:
    return walk(root, [""], (), lambda folder: os.path.basename(folder) not in CACHES)[0]


def walk_from(
    root: Path, tops: Iterable[str], skipped: Container[str], enter: Callable[[str], bool]
) -> tuple[dict[str, Stamp], list[str]]:
    """As `walk`, but `tops` may be files, and are stamped too. No link is followed."""
    tops = set(tops)
    stamps: dict[str, Stamp] = {}
    for path in tops - {""}:
        if path not in skipped and not blocker(root, path) and os.path.lexists(root / path):
            stamps |= _stamps_in(root, "", (), [path])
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


def _stamps_in(
    folder: str | Path, prefix: str, skipped: Container[str], names: list[str] | None = None
) -> dict[str, Stamp]:
    stamps = {}
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in names or os.listdir(descriptor):
            path = prefix + name
            if name == ".git" or path in skipped:
                continue
            try:
                s = os.lstat(name, dir_fd=descriptor)
            except FileNotFoundError:
                continue
            if stat.S_IFMT(s.st_mode) in _KINDS:
                stamps[path] = (
                    s.st_mode, s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns, s.st_uid, s.st_gid
                )  # fmt: skip
    finally:
        os.close(descriptor)
    return stamps
