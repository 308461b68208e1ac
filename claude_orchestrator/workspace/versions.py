"""Exact copies of files, and the record of which version each path had before and after."""

from __future__ import annotations

import contextlib
import filecmp
import hashlib
import io
import os
import re
import stat
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.state import FORMAT
from claude_orchestrator.records import from_json
from claude_orchestrator.text import brief

MAX_COPIED_BYTES = 256 * 1024**2
_CHUNK_BYTES = 1 << 20
_SMALL_BYTES, _MOST_SMALL = 32 * 1024, 500
_DIGEST = re.compile(r"(?:[0-9a-f]{64})?")
_NO_PATH_BELOW = re.compile(rb"\A(?:/|\Z)|\0|(?<![^/])\.\.(?![^/])")


class Version(NamedTuple):
    """A file, link or folder: its `st_mode`, and the digest of its bytes or target."""

    mode: int
    digest: str = ""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


class Edit(NamedTuple):
    """What became of one path. None stands for "nothing was there"."""

    path: str
    before: Version | None
    after: Version | None

    def without_folders(self) -> Edit:
        before, after = (None if v and v.is_folder else v for v in (self.before, self.after))
        return Edit(self.path, before, after)


class Manifest(NamedTuple):
    """A set of changes.

    Attributes:
        branch: Set if they were made in a worktree, and not in `root`.
        earlier: The jobs whose work on that branch is included.
        has_foreign: Whether `commits` has one that none of our jobs made.
        tracked: The edited paths whose `after` is in no commit, as are those that `track` covers.
        dropped: The id and subject of each commit that was taken off a branch or the stash.
        owners: The user and group of each path before, where they are not this process's.
        moved_in: The paths whose new file is older than the job, and was nowhere that we copied.
        last_turn: If they are the sum of a conversation's turns, the latest that was added.
    """

    root: str
    edits: list[Edit]
    commits: list[tuple[str, str]]
    uncovered: list[str]
    branch: str | None = None
    earlier: Sequence[str] = ()
    has_foreign: bool = False
    tracked: Sequence[str] = ()
    dropped: Sequence[Sequence[str]] = ()
    owners: Mapping[str, Sequence[int]] = MappingProxyType({})
    moved_in: Sequence[str] = ()
    last_turn: str | None = None


class Archive:
    """A folder that holds a manifest and the contents that it names."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.blobs = folder / "blobs"

    def exists(self, name: str = "manifest") -> bool:
        return (self.folder / f"{name}.json").exists()

    def read(self, name: str = "manifest") -> Manifest:
        path = self.folder / f"{name}.json"
        data = store.read_versioned(path)
        try:
            edits = [Edit(where, _version(old), _version(new)) for where, old, new in data["edits"]]
            commits = [(sha, subject) for sha, subject in data["commits"]]
            texts = (*(edit.path for edit in edits), *(word for pair in commits for word in pair))
            if not all(isinstance(text, str) for text in texts):
                raise TypeError("a path or a commit is no text")
            for edit in edits:
                if _NO_PATH_BELOW.search(os.fsencode(edit.path)):
                    raise ValueError(f"{brief(edit.path)} is no path below the root")
            # The edits may be very many, so they skip the slower, general check.
            rest = from_json(Manifest, {**data, "edits": [], "commits": []})
            if any(len(pair) != 2 for pair in (*rest.dropped, *rest.owners.values())):
                raise TypeError("a dropped commit or an owner is no pair")
            return rest._replace(edits=edits, commits=commits)
        except (KeyError, TypeError, ValueError) as error:
            raise store.damaged(path, repr(error)) from error

    def write(self, manifest: Manifest, name: str = "manifest") -> None:
        self.folder.mkdir(exist_ok=True)
        fields = manifest._replace(owners=dict(manifest.owners))._asdict()
        store.write_json(self.folder / f"{name}.json", {"format": FORMAT, **fields})

    def forget(self, name: str) -> None:
        (self.folder / f"{name}.json").unlink(missing_ok=True)

    def blob(self, version: Version) -> Path:
        return self.blobs / version.digest

    def content(self, version: Version) -> bytes:
        path = self.blob(version)
        try:
            content = path.read_bytes()
        except (OSError, ValueError) as error:
            raise store.damaged(path, str(error)) from error
        if hashlib.sha256(content).hexdigest() != version.digest:
            raise store.damaged(path, "its bytes are not those that were saved")
        return content

    def add_bytes(self, mode: int, content: bytes) -> Version:
        return self.add_file(mode, io.BytesIO(content))

    def add_path(self, path: str | Path, small: dict[str, bytes] | None = None) -> Version | None:
        """Keep a copy of what is at `path`, which is never followed as a link.

        Args:
            small: While it has room, a small file's bytes go there instead, by their digest.
        """
        try:
            mode = os.lstat(path).st_mode
            if stat.S_ISLNK(mode):
                return self.add_bytes(stat.S_IFLNK, os.fsencode(os.readlink(path)))
            if not stat.S_ISREG(mode):
                return Version(mode)
            source = open(path, "rb")  # noqa: SIM115 - closed just below
        except (FileNotFoundError, NotADirectoryError):
            return None
        with source:
            if small is not None and len(small) < _MOST_SMALL:
                if len(content := source.read(_SMALL_BYTES + 1)) <= _SMALL_BYTES:
                    small[digest := hashlib.sha256(content).hexdigest()] = content
                    return Version(mode, digest)
                source.seek(0)
            return self.add_file(mode, source)

    def keep_only(self, edits: Iterable[Edit]) -> None:
        needed = {
            version.digest for edit in edits for version in (edit.before, edit.after) if version
        }
        for blob in self.blobs.glob("*"):
            if blob.name not in needed:
                blob.unlink()

    def borrow(self, other: Archive, edits: Iterable[Edit]) -> None:
        """Take over the other archive's contents for these edits."""
        for version in {v for edit in edits for v in (edit.before, edit.after) if v and v.digest}:
            self.add_bytes(version.mode, other.content(version))
        self.share_with([other])

    def share_with(self, others: Sequence[Archive]) -> None:
        """Turn each content that one of the others has too into a hard link to theirs."""
        for blob in list(self.blobs.glob("[!.]*")) if others else ():
            theirs = (other.blobs / blob.name for other in others)
            # It only saves room, so a disk that has no links is no error.
            with contextlib.suppress(OSError):
                same = next(filter(Path.exists, theirs), blob)
                if not same.samefile(blob) and filecmp.cmp(same, blob, shallow=False):
                    os.link(same, draft := self._draft())
                    os.replace(draft, blob)

    def add_file(self, mode: int, source: io.BufferedIOBase) -> Version:
        """Nothing is written if the content is here already, so that works on a full disk too."""
        version = Version(mode, _digest(source))
        with contextlib.suppress(FileNotFoundError), open(self.blob(version), "rb") as known:
            if _digest(known) == version.digest:
                return version
        source.seek(0)
        # The file may have changed since, so the copy is named by its own digest.
        digest, draft = hashlib.sha256(), self._draft()
        with store.storing(self.blobs):
            os.makedirs(self.blobs, exist_ok=True)
            try:
                with open(draft, "wb") as copy:
                    while chunk := source.read(_CHUNK_BYTES):
                        digest.update(chunk)
                        copy.write(chunk)
            except BaseException:
                Path(draft).unlink(missing_ok=True)
                raise
            os.replace(draft, f"{self.blobs}/{digest.hexdigest()}")
        return Version(mode, digest.hexdigest())

    def _draft(self) -> str:
        return f"{self.blobs}/.{os.urandom(8).hex()}"


def by_path(edits: Iterable[Edit]) -> dict[str, Edit]:
    return {edit.path: edit for edit in edits}


def overlaid(edits: Iterable[Edit], others: Iterable[Edit]) -> list[Edit]:
    """In order of path. Where both have an edit, that of `others` counts."""
    both = by_path(edits) | by_path(others)
    return [both[path] for path in sorted(both)]


def archive_of(folder: store.JobFolder) -> Archive:
    return Archive(folder.path / "changes")


def archives_of(job_ids: Sequence[str]) -> list[Archive]:
    """Those of jobs that are given oldest first, in the reverse order. Some may not exist."""
    return [archive_of(store.JobFolder.of(job_id)) for job_id in reversed(job_ids)]


def latest_archive(job_ids: Sequence[str]) -> Archive | None:
    """That of the last of these jobs that has one."""
    return next(filter(Archive.exists, archives_of(job_ids)), None)


def _digest(source: io.BufferedIOBase) -> str:
    digest = hashlib.sha256()
    while chunk := source.read(_CHUNK_BYTES):
        digest.update(chunk)
    return digest.hexdigest()


def _version(stored: Any) -> Version | None:
    match stored:
        case None:
            return None
        case [int(mode), str(digest)] if 0 <= mode <= 0o177777 and _DIGEST.fullmatch(digest):
            return Version(mode, digest)
    raise TypeError(f"{brief(stored)} is no version of a file")
