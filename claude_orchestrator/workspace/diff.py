"""git's view of stored edits: the patch, and which files were renamed."""

from __future__ import annotations

import os
import stat
import tempfile
from pathlib import Path

from claude_orchestrator.jobs.store import storing
from claude_orchestrator.workspace.git import Git, nul_joined
from claude_orchestrator.workspace.versions import Archive, Edit, Version


def patch(edits: list[Edit], archive: Archive, *options: str) -> bytes:
    return _diff(edits, archive, "--patch", *options)


def renames(edits: list[Edit], archive: Archive) -> dict[str, str]:
    """The old path of each new one."""
    added = [edit for edit in edits if not edit.before]
    deleted = [edit for edit in edits if not edit.after]
    if not (added and deleted):
        return {}
    listed = _diff(added + deleted, archive, "--name-status", "--diff-filter=R", "-z")
    fields = os.fsdecode(listed).split("\0")
    return dict(zip(fields[2::3], fields[1::3], strict=True))


def _diff(edits: list[Edit], archive: Archive, *options: str) -> bytes:
    """Compare the two sides in a scratch repository, so that the user's plays no part."""
    if not edits:
        return b""
    for version in {v for edit in edits for v in (edit.before, edit.after) if v}:
        archive.content(version)  # git would take a damaged copy for the file's content.
    with storing(archive.folder), tempfile.TemporaryDirectory() as scratch:
        git = Git(Path(scratch), GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
        git.run("init", "--template=")
        Path(scratch, "blobs").symlink_to(archive.blobs)
        old = _tree(git, {edit.path: edit.before for edit in edits if edit.before})
        new = _tree(git, {edit.path: edit.after for edit in edits if edit.after})
        git.run("config", "core.quotePath", "false")
        return git.run("diff-tree", "-r", "--find-renames", *options, old, new)


def _tree(git: Git, files: dict[str, Version]) -> str:
    names = "".join(f"blobs/{version.digest}\n" for version in files.values()).encode()
    blobs = git.text("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=names).split()
    entries = (
        f"{_git_mode(version)} {blob}\t{path}"
        for (path, version), blob in zip(files.items(), blobs, strict=True)
    )
    git.run("read-tree", "--empty")
    git.run("update-index", "-z", "--index-info", stdin=nul_joined(entries))
    return git.text("write-tree")


def _git_mode(version: Version) -> str:
    if stat.S_ISLNK(version.mode):
        return "120000"
    return "100755" if version.mode & stat.S_IXUSR else "100644"
