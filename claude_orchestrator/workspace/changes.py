"""What a job changed, and the ways to undo it or take it over."""

from __future__ import annotations

import os
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from claude_orchestrator.errors import name_some
from claude_orchestrator.jobs.store import storing
from claude_orchestrator.records import as_data
from claude_orchestrator.workspace import applying
from claude_orchestrator.workspace.git import Git, nul_joined
from claude_orchestrator.workspace.versions import Archive, Edit, Version

_FILES_SHOWN = 50


@dataclass(frozen=True)
class FileChange:
    """One file that was changed.

    Attributes:
        path: Its path, relative to `Changes.root`.
        status: What happened to it.
        old_path: Its earlier path if it was renamed, and otherwise None.
    """

    path: str
    status: Literal["added", "modified", "deleted", "renamed"]
    old_path: str | None = None


@dataclass(frozen=True)
class Commit:
    """A git commit that a job made or dropped.

    Attributes:
        sha: Its full id.
        subject: The first line of its message.
    """

    sha: str
    subject: str


class Changes:
    """The files that changed while a job ran, with the means to undo or apply that.

    It comes from comparing the files before and after, so it includes what the shell or anyone else
    changed meanwhile. Files that git ignores are left out, unless `track` names them. The details
    are read from the store when you ask for them.
    """

    def __init__(self, folder: Path) -> None:
        self._archive = Archive(folder)

    @property
    def root(self) -> Path:
        """The top folder of the checkout that `revert` and `apply` act on.

        Outside git, it is the folder that was tracked.
        """
        return Path(self._archive.read().root)

    @property
    def files(self) -> list[FileChange]:
        """The files that changed, in the order of their paths."""
        edits = self._file_edits()
        old_paths = renames(edits, self._archive)
        moved = set(old_paths.values())
        return [_file_change(e, old_paths.get(e.path)) for e in edits if e.path not in moved]

    @property
    def diff(self) -> str:
        """The changes as text, in the form of `git diff`."""
        return patch(self._file_edits(), self._archive).decode(errors="replace")

    @property
    def patch(self) -> bytes:
        """The changes as exact bytes for `git apply`, with binary files included."""
        return patch(self._file_edits(), self._archive, "--binary")

    @property
    def commits(self) -> list[Commit]:
        """The commits that were made during the job, oldest first."""
        return [Commit(*commit) for commit in self._archive.read().commits]

    @property
    def dropped_commits(self) -> list[Commit]:
        """The commits that were taken off a branch or the stash, as by `git reset`.

        `revert` does not put them back. To keep git from deleting one, run `git branch NAME SHA`.
        """
        return [Commit(*commit) for commit in self._archive.read().dropped]

    @property
    def uncovered(self) -> list[str]:
        """What `revert` and `apply` cannot cover, and so leave out.

        Examples are a nested repository, an ignored file that was edited, and a stash that the run
        made in its worktree.
        """
        return self._archive.read().uncovered

    def revert(self) -> None:
        """Undo the changes, by putting back each file's exact bytes and mode.

        Your earlier uncommitted work is kept. Git's history and index are left alone, so a commit
        that Claude made stays. `apply` redoes the changes. For work that was done in a worktree,
        there is something to undo only after `apply`.

        Raises:
            Conflict: One of the files has been edited since. Nothing was changed.
            Busy: A job that may write is running in the checkout.
        """
        applying.revert(self._archive)

    def apply(self) -> None:
        """Merge the changes into your checkout's files, without staging or committing them.

        Use it to take over the work of a worktree, or to redo what `revert` undid.

        Raises:
            Conflict: The same lines have been changed in the checkout. Nothing was changed.
            Busy: A job that may write is running in the checkout.
        """
        applying.apply(self._archive)

    def to_dict(self) -> dict[str, Any]:
        """Return the files, the commits and what is not covered as JSON data, without the diff."""
        names = ("files", "commits", "dropped_commits", "uncovered")
        return {name: as_data(getattr(self, name)) for name in names}

    def __repr__(self) -> str:
        paths = [edit.path for edit in self._file_edits()]
        return f"<Changes: {name_some(paths, 3) or 'none'}>"

    def _repr_html_(self) -> str:
        from claude_orchestrator import markup

        files = self.files
        listed = markup.table((file.status, file.path) for file in files[:_FILES_SHOWN])
        facts = {"files": len(files), "not covered": name_some(self.uncovered) or None}
        facts["dropped commits"] = name_some(c.sha[:12] for c in self.dropped_commits) or None
        return markup.card("Changes", None, facts, listed, markup.diff_block(self.diff))

    def _file_edits(self) -> list[Edit]:
        edits = (edit.without_folders() for edit in self._archive.read().edits)
        return [edit for edit in edits if edit.before != edit.after]


def _file_change(edit: Edit, old_path: str | None) -> FileChange:
    if old_path:
        return FileChange(edit.path, "renamed", old_path)
    if edit.before and edit.after:
        return FileChange(edit.path, "modified")
    return FileChange(edit.path, "added" if edit.after else "deleted")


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
        git.run("init", "--template=", "--object-format=sha1")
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
