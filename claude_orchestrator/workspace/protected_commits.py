"""Putting protected paths back in git's index and HEAD, from which a check may take its files."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from claude_orchestrator.records import Record
from claude_orchestrator.workspace import commits
from claude_orchestrator.workspace.git import Git, nul_joined
from claude_orchestrator.workspace.history import refs_of

_MESSAGE = "Put the protected files back"

Covers = Callable[[str], bool]


class GitEntries(Record):
    """The mode and blob of each protected path, and the commits that refs pointed at."""

    index: dict[str, str]
    head: dict[str, str]
    tips: list[str]


def entries_of(git: Git, covers: Covers) -> GitEntries:
    tips = sorted(set(refs_of(git).values()))
    return GitEntries(index=_in_index(git, covers), head=_in_head(git, covers), tips=tips)


def restore(git: Git, start: GitEntries, covers: Covers) -> list[str]:
    """Returns the paths that a commit had changed. That commit stays, and another undoes it."""
    if staged := _way_back(_in_index(git, covers), start.index):
        lines = sorted(f"{entry.mode} {entry.blob}\t{path}" for path, entry in staged.items())
        git.run("update-index", "-z", "--replace", "--index-info", stdin=nul_joined(lines))
    head = git.commit_of("HEAD")
    # A branch that was there before, and that the job only switched to, is not ours to add to.
    if head is None or head in start.tips:
        return []
    if committed := _way_back(_in_head(git, covers), start.head):
        tree = commits.tree_with(git, head, committed, Path(tempfile.gettempdir()))
        undoing = commits.commit_tree(git, tree, [head], _MESSAGE)
        git.run("update-ref", "-m", _MESSAGE, "HEAD", undoing, head)
    return list(committed)


def _way_back(now: Mapping[str, str], was: Mapping[str, str]) -> dict[str, commits.Entry]:
    gone = {path: f"0 {'0' * len(entry.split()[1])}" for path, entry in now.items()}
    wanted = {**gone, **was}.items()
    return {path: commits.Entry(*entry.split()) for path, entry in wanted if now.get(path) != entry}


def _in_index(git: Git, covers: Covers) -> dict[str, str]:
    lines = (line.split("\t", 1) for line in git.fields("ls-files", "-z", "--stage"))
    return {path: facts[:-2] for facts, path in lines if covers(path)}


def _in_head(git: Git, covers: Covers) -> dict[str, str]:
    listed = git.fields("ls-tree", "-r", "-z", "HEAD") if git.commit_of("HEAD") else []
    lines = (line.split("\t", 1) for line in listed)
    return {path: " ".join(facts.split()[::2]) for facts, path in lines if covers(path)}
