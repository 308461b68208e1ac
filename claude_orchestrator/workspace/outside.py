"""The work in a worktree that its commit cannot hold: finding it, and keeping it with the job."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from claude_orchestrator.workspace.commits import submodules
from claude_orchestrator.workspace.git import Git, as_lines
from claude_orchestrator.workspace.gitdir import gitdir_in, move_into
from claude_orchestrator.workspace.history import STASHES, log, refs_of
from claude_orchestrator.workspace.stamps import (
    CACHES,
    MODIFIED,
    SIZE,
    is_folder,
    is_repository,
    walk_from,
)

LINKED = "refs/worktrees/"
# What is no ref in the worktree gets one of these names.
_MADE_UP = (STASHES, LINKED)
# A folder with one of these files is a cache too.
_CACHE_FILES = ("CACHEDIR.TAG", "pyvenv.cfg")


def outside_paths(git: Git) -> list[str]:
    """What is ignored, other repositories, and the folders of submodules, filled or not.

    git's index must be up to date with the files.
    """
    flags = ("--porcelain", "-z", "--no-renames", "-uall", "--ignored=matching")
    status = git.fields("status", *flags, "--ignore-submodules=all")
    paths = [line[3:].removesuffix("/") for line in status if line[0] in "!?"]
    return paths + submodules(git)


def marks_of(
    folder: Path, tops: Iterable[str], is_tracked: Callable[[str], bool]
) -> dict[str, str]:
    """For each path at or below `tops`, a text that changes when it does.

    A repository has one for all that is in it. It is empty for a plain folder, for a tracked file,
    and for a cache, which is not looked into.
    """
    stamps, _ = walk_from(folder, tops, (), lambda path: not _is_cache(folder / path))
    folders = [path for path, stamp in stamps.items() if is_folder(stamp)]
    marks = dict.fromkeys(folders, "")
    for path, stamp in stamps.items():
        if not (is_folder(stamp) or path.endswith(".pyc")):
            marks[path] = "" if is_tracked(path) else f"{stamp[SIZE]} {stamp[MODIFIED]}"
    for top in sorted(path for path in folders if is_repository(folder, path)):
        if top in marks:
            inner = {p: marks.pop(p) for p in list(marks) if p.startswith(f"{top}/")}
            # Its config is the job's work, and could name any command for a fetch.
            refs = refs_of(Git(folder / top, GIT_DIR=folder / top / ".git", GIT_ALLOW_PROTOCOL=""))
            state = sorted(item for item in (*inner.items(), *refs.items()) if item[1])
            marks[top] = hashlib.sha256(repr(state).encode()).hexdigest()
    return marks


def changed_paths(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """The files and repositories that are new or changed. A new folder stands for all in it."""
    changed = set()
    for path in (path for path, mark in now.items() if mark and before.get(path) != mark):
        parent = path.rpartition("/")[0]
        while parent in now and parent not in before:
            path, parent = parent, parent.rpartition("/")[0]
        changed.add(path)
    return sorted(changed)


def keep_paths(folder: Path, paths: Collection[str], target: Path) -> None:
    """Move them to `target`. A submodule takes its git directory along, with its commits."""
    for path in paths:
        kept = target / ("_beside" + path[2:] if path.startswith("../") else path)
        if os.path.lexists(folder / path) and not os.path.lexists(kept):
            _absorb_git_directory(folder / path, folder.parents[1])
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(folder / path, kept)


def side_refs(
    git: Git, known: Mapping[str, str], now: Mapping[str, str], committed: Collection[str]
) -> list[str]:
    """The stashes, branches and tags with commits that only the job has.

    Args:
        known: The refs before the work.
        committed: The commits whose work the result's commit holds.
    """
    fetched = [tip for name, tip in now.items() if name.startswith("refs/remotes/")]
    elsewhere = {*known.values(), *fetched}
    named = []
    for name, tip in now.items():
        # What a tag says is not in the result's commit, even if its files are.
        held = elsewhere if name.startswith("refs/tags/") else {*elsewhere, *committed}
        if tip in held or (name == "HEAD" and list(now.values()).count(tip) > 1):
            continue
        if name.startswith(STASHES) or log(git, [tip], held, "--max-count=1"):
            named.append(name)
    return named


def keep_refs(git: Git, refs: Mapping[str, str], known: Iterable[str], bundle: Path) -> None:
    """Write a bundle of them, which `git fetch` reads in the user's repository."""
    made_up = (f"update {name} {tip}" for name, tip in refs.items() if name.startswith(_MADE_UP))
    git.run("update-ref", "--stdin", stdin=as_lines(made_up))
    bundle.parent.mkdir(exist_ok=True)
    names = as_lines([*refs, *(f"^{tip}" for tip in set(known))])
    git.run("bundle", "create", "--quiet", bundle, "--ignore-missing", "--stdin", stdin=names)


def _absorb_git_directory(repository: Path, home: Path) -> None:
    pointer = repository / ".git"
    if repository.is_symlink() or not pointer.is_file():
        return
    named = os.fsdecode(pointer.read_bytes()).removeprefix("gitdir: ").rstrip("\n")
    gitdir = (repository / named).resolve()
    if gitdir.is_relative_to(gitdir_in(home) / "modules") and (gitdir / "objects").is_dir():
        move_into(gitdir, repository)


def _is_cache(path: Path) -> bool:
    return path.name in CACHES or any(os.path.exists(path / name) for name in _CACHE_FILES)
