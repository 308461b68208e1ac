"""What a worktree holds that no commit can: ignored files and other repositories."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Collection, Mapping
from pathlib import Path

from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.walk import MODE, is_repository, walk

# Tools make these again by themselves. A folder with a CACHEDIR.TAG says the same of itself.
_CACHES = ("__pycache__", "node_modules", ".venv")


def survey(git: Git) -> dict[str, str]:
    """Each such path, with a mark that changes when it does. Ignored folders are not entered.

    git's index must be up to date with the files.
    """
    flags = ("--porcelain", "-z", "--no-renames", "-uall", "--ignored=matching")
    status = git.fields("status", *flags, "--ignore-submodules=all")
    paths = [line[3:].removesuffix("/") for line in status if line[0] in "!?"]
    staged = git.fields("ls-files", "-z", "--stage")
    modules = (line.partition("\t")[2] for line in staged if line.startswith("160000"))
    paths += [path for path in modules if is_repository(git.folder, path)]
    return {path: _mark(git.folder / path) for path in paths}


def changed_since(marks: Mapping[str, str], git: Git) -> list[str]:
    """The paths that are new or have changed since a survey, less caches."""
    changed = (path for path, mark in survey(git).items() if marks.get(path) != mark)
    return sorted(path for path in changed if not _is_cache(git.folder / path))


def move_out(folder: Path, paths: Collection[str], target: Path) -> None:
    for path in paths:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder / path, target / path)


def bare_folders(git: Git, sidelined: Collection[str]) -> list[str]:
    """Folders that hold no file of git's, so that a reset would remove them."""
    listed = git.fields("ls-files", "-z", "--others", "--directory", "--exclude-standard")
    tops = [path[:-1] for path in listed if path.endswith("/") and path[:-1] not in sidelined]
    stamps, _ = walk(git.folder, tops, sidelined, lambda _: True)
    return tops + [path for path, stamp in stamps.items() if stat.S_ISDIR(stamp[MODE])]


def _mark(path: Path) -> str:
    status = path.lstat()
    if not stat.S_ISDIR(status.st_mode):
        return f"{status.st_size} {status.st_mtime_ns}"
    if not os.path.lexists(path / ".git"):
        return ""
    said = Git(path).attempt("status", "--porcelain=v2", "--branch", "--no-ahead-behind").stdout
    return said.decode(errors="replace")


def _is_cache(path: Path) -> bool:
    return path.name in _CACHES or path.suffix == ".pyc" or os.path.exists(path / "CACHEDIR.TAG")
