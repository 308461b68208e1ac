"""The repositories in the store that hold the work of runs with `repo=`.

The clone cache may be deleted, and cloud sessions reset it. So each run's branch is in a second
repository, which has no files checked out and shares the cache's objects by hard links.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from claude_orchestrator.jobs import locks, store
from claude_orchestrator.repository import Repository
from claude_orchestrator.workspace.git import Git, as_lines

_AREA = "clones"
_SHARED_REFS = ("refs/remotes/origin/", "refs/tags/")


def root_for(repository: Repository) -> Path:
    """It is empty until `update` has filled it."""
    root = store.area(_AREA) / repository.identity
    if not (root / ".git/objects/pack").exists():
        with locks.locking(locks.lock_path(f"clone:{root}"), wait=None), store.storing(root):
            root.mkdir(parents=True, exist_ok=True)
            Git(root).run("init", "--quiet", "--template=", "--object-format=sha1")
    return root


def is_store_clone(root: Path) -> bool:
    return root.is_relative_to(store.home() / _AREA)


def update(root: Path, cached: Path, default_branch: str) -> None:
    """Give it all that the cache's clone has fetched. Hold that clone's lock."""
    git, theirs = Git(root), Git(cached)
    files = [*cached.glob(".git/objects/??/*"), *cached.glob(".git/objects/pack/pack-*")]
    # git takes a pack for whole once its index is there.
    for file in sorted(files, key=lambda file: file.suffix == ".idx"):
        if not (target := root / file.relative_to(cached)).exists():
            target.parent.mkdir(exist_ok=True)
            try:
                os.link(file, target)
            except OSError:
                os.replace(shutil.copy(file, target.with_name(f"tmp_{target.name}")), target)
    # Only this function writes these, so a lock on one was left by a git that was killed.
    for pattern in ("config.lock", "HEAD.lock", *(f"{refs}**/*.lock" for refs in _SHARED_REFS)):
        for path in (root / ".git").glob(pattern):
            path.unlink(missing_ok=True)
    for setting in theirs.fields("config", "-z", "--local", "--get-regexp", r"^remote\.origin\."):
        git.run("config", "--replace-all", *setting.split("\n", 1))
    listing = ("for-each-ref", "--format=%(refname) %(objectname)", *_SHARED_REFS)
    had, wanted = (
        dict(map(str.split, filter(None, g.text(*listing).split("\n")))) for g in (git, theirs)
    )
    wanted[f"refs/heads/{default_branch}"] = wanted[f"refs/remotes/origin/{default_branch}"]
    # In two steps, since "release" would be in the way of "release/1".
    git.run("update-ref", "--stdin", stdin=as_lines(f"delete {r}" for r in had if r not in wanted))
    moves = (f"update {ref} {tip}" for ref, tip in wanted.items() if had.get(ref) != tip)
    git.run("update-ref", "--stdin", stdin=as_lines(moves))
    git.run("symbolic-ref", "HEAD", f"refs/heads/{default_branch}")
