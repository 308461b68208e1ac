"""Listing a checkout's files with the facts that any edit must change."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Container, Iterable
from pathlib import Path

# st_mode, st_size, st_ino, st_mtime_ns, st_ctime_ns. A plain tuple, since there are very many.
Stamp = tuple[int, int, int, int, int]
MODE, SIZE, INODE, MODIFIED, CHANGED = range(5)
_KINDS = (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)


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
