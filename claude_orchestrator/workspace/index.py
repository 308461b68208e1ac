"""What a turn of a conversation changed in git's index, and taking that back."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from claude_orchestrator.errors import GitError
from claude_orchestrator.workspace.commits import NOT_SPARSE
from claude_orchestrator.workspace.git import Git, nul_joined

# A path's tag, mode, blob and stage, as `git ls-files` gives them. A conflict has several.
Entries: TypeAlias = tuple[str, ...]
# Each changed path's entries, before and after.
Staged: TypeAlias = Mapping[str, tuple[Entries, Entries]]


def content_of(root: Path) -> bytes:
    """The index's bytes. Most turns leave them alone, and then it need not be listed."""
    with contextlib.suppress(OSError, GitError):
        is_plain = (root / ".git").is_dir()
        path = ".git/index" if is_plain else Git(root).text("rev-parse", "--git-path", "index")
        return (root / path).read_bytes()
    return b""


def changes_since(root: Path, earlier: bytes) -> Staged:
    """Empty if the turn has left git unable to say."""
    if content_of(root) == earlier:
        return {}
    with contextlib.suppress(GitError), tempfile.TemporaryDirectory() as scratch:
        if earlier:
            Path(scratch, "index").write_bytes(earlier)
        before, after = _listed(Git(root, GIT_INDEX_FILE=f"{scratch}/index")), _listed(Git(root))
        pairs = {p: (before.get(p, ()), after.get(p, ())) for p in before.keys() | after.keys()}
        return {path: (old, new) for path, (old, new) in pairs.items() if old != new}
    return {}


def take_back(root: Path, changes: Sequence[Staged], undo: contextlib.ExitStack) -> None:
    """Undo these, which are given newest first. What someone has staged since then stays."""
    if not any(changes):
        return
    git = Git(root, NOT_SPARSE)
    now, wanted = _listed(git), dict[str, Entries]()
    for staged in changes:
        for path, (before, after) in staged.items():
            if wanted.get(path, now.get(path, ())) == after:
                wanted[path] = before
    _write(git, wanted)
    undo.callback(_write, git, {path: now.get(path, ()) for path in wanted})


def _listed(git: Git) -> dict[str, Entries]:
    found: dict[str, Entries] = {}
    for line in git.using(NOT_SPARSE).fields("ls-files", "-z", "-t", "--stage"):
        entry, _, path = line.partition("\t")
        found[path] = (*found.get(path, ()), entry)
    return found


def _write(git: Git, entries: Mapping[str, Entries]) -> None:
    nothing = "0" * len(git.text("hash-object", "--stdin"))
    lines = [f"0 {nothing}\t{path}" for path in entries]
    lines += [f"{entry[2:]}\t{path}" for path, listed in entries.items() for entry in listed]
    git.run("update-index", "-z", "--replace", "--index-info", stdin=nul_joined(lines))
    if sparse := [path for path, listed in entries.items() if listed and listed[0][0] == "S"]:
        git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=nul_joined(sparse))
