"""Putting protected paths back in git's index and HEAD, from which a check may take its files."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping

from claude_orchestrator.records import Record
from claude_orchestrator.workspace import commits
from claude_orchestrator.workspace.git import Git, as_lines
from claude_orchestrator.workspace.history import refs_of

_MESSAGE = "Put the protected files back"

Covers = Callable[[str], bool]


class GitEntries(Record):
    """The mode and blob of each protected path in the index, and where the refs pointed."""

    index: dict[str, str]
    tips: list[str]


def entries_of(git: Git, covers: Covers) -> GitEntries:
    return GitEntries(index=_in_index(git, covers), tips=sorted(set(refs_of(git).values())))


def restore(git: Git, start: GitEntries, covers: Covers) -> list[str]:
    """Call it once the files are back. Returns the paths that the job's commits had changed.

    Those commits stay, and another undoes them.
    """
    if staged := _way_back(git, _in_index(git, covers), start.index):
        commits.stage(git, staged)
    if (head := git.commit_of("HEAD")) is None:
        return []
    listing = ("rev-list", "--first-parent", "--ignore-missing", "--stdin")
    made = git.text(*listing, stdin=as_lines([head, *(f"^{tip}" for tip in start.tips)])).split()
    if not made:
        return []
    before = _in_commit(git, git.commit_of(f"{made[-1]}^"), covers)
    if committed := _way_back(git, _in_commit(git, head, covers), before):
        tree = commits.tree_with(git, head, committed, None)
        undoing = commits.commit_tree(git, tree, [head], _MESSAGE)
        git.run("update-ref", "-m", _MESSAGE, "HEAD", undoing, head)
    return list(committed)


def _way_back(git: Git, now: Mapping[str, str], was: Mapping[str, str]) -> dict[str, commits.Entry]:
    """The entries that lead back to `was`, less those of files staged as the user left them."""
    gone = {path: f"0 {'0' * len(entry.split()[1])}" for path, entry in now.items()}
    return {
        path: commits.Entry(*entry.split())
        for path, entry in {**gone, **was}.items()
        if now.get(path) != entry and not _is_as_on_disk(git, path, now.get(path))
    }


def _is_as_on_disk(git: Git, path: str, entry: str | None) -> bool:
    """Whether git would make this entry of a plain file there, or both are missing."""
    file = git.folder / path
    if entry is None:
        return not os.path.lexists(file)
    if file.is_symlink() or not file.is_file():
        return False
    mode = "100755" if file.stat().st_mode & 0o100 else "100644"
    return entry == f"{mode} {git.text('hash-object', '--', path)}"


def _in_index(git: Git, covers: Covers) -> dict[str, str]:
    lines = (line.split("\t", 1) for line in git.fields("ls-files", "-z", "--stage"))
    return {path: facts[:-2] for facts, path in lines if covers(path)}


def _in_commit(git: Git, commit: str | None, covers: Covers) -> dict[str, str]:
    listed = git.fields("ls-tree", "-r", "-z", commit) if commit else []
    lines = (line.split("\t", 1) for line in listed)
    return {path: " ".join(facts.split()[::2]) for facts, path in lines if covers(path)}
