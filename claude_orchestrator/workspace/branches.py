"""A branch's work as a set of changes, in the form that a checkout gives its files."""

from __future__ import annotations

import tempfile
from pathlib import Path

from claude_orchestrator.workspace.commits import differences
from claude_orchestrator.workspace.compare import commits_between
from claude_orchestrator.workspace.git import Git, nul_joined
from claude_orchestrator.workspace.versions import Archive, Edit, Manifest, Version


def manifest_between(
    root: str, old: str, new: str, archive: Archive, *, with_filtered: bool = True
) -> Manifest:
    """What two commits differ by. The files go into the archive.

    Unless `with_filtered`, no filter is run, and the files that have one are only named.
    """
    git = Git(Path(root))
    changed = differences(git, old, new)
    unread = [] if with_filtered else _filtered(git, list(changed))
    for path in unread:
        del changed[path]
    before = _checked_out(git, old, [p for p, (was, _) in changed.items() if was.is_file], archive)
    after = _checked_out(git, new, [p for p, (_, now) in changed.items() if now.is_file], archive)
    edits = [Edit(path, before.get(path), after.get(path)) for path in sorted(changed)]
    real = [edit for edit in edits if edit.before != edit.after]
    return Manifest(root, real, commits_between(git, old, new), unread)


def _filtered(git: Git, paths: list[str]) -> list[str]:
    said = git.fields("check-attr", "-z", "--stdin", "filter", stdin=nul_joined(paths))
    return [
        path for path, value in zip(said[::3], said[2::3], strict=True) if value != "unspecified"
    ]


def _checked_out(
    git: Git, commit: str, paths: list[str], archive: Archive
) -> dict[str, Version | None]:
    if not paths:
        return {}
    with tempfile.TemporaryDirectory(dir=archive.folder.parent) as scratch:
        git = git.using(GIT_INDEX_FILE=f"{scratch}/index")
        git.run("read-tree", commit)
        prefix = f"--prefix={scratch}/files/"
        git.run("checkout-index", "-z", "--stdin", prefix, stdin=nul_joined(paths))
        return {path: archive.add_path(f"{scratch}/files/{path}") for path in paths}
