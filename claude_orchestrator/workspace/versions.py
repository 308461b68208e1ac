"""Exact copies of files, and the record of which version each path had before and after."""

from __future__ import annotations

import hashlib
import io
import os
import shutil
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.state import FORMAT
from claude_orchestrator.records import from_json
from claude_orchestrator.text import brief

_CHUNK_BYTES = 1 << 20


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
    """

    root: str
    edits: list[Edit]
    commits: list[tuple[str, str]]
    uncovered: list[str]
    branch: str | None = None
    earlier: Sequence[str] = ()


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
            # The edits may be very many, so they skip the slower, general check.
            rest = from_json(Manifest, {**data, "edits": [], "commits": []})
            return rest._replace(edits=edits, commits=commits)
        except (KeyError, TypeError, ValueError) as error:
            raise store.damaged(path, repr(error)) from error

    def write(self, manifest: Manifest, name: str = "manifest") -> None:
        self.folder.mkdir(exist_ok=True)
        store.write_json(self.folder / f"{name}.json", {"format": FORMAT, **manifest._asdict()})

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
        return Version(mode, self._add(io.BytesIO(content)))

    def add_path(self, path: str | Path) -> Version | None:
        """Keep a copy of what is at `path`, which is never followed as a link."""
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
            return Version(mode, self._add(source))

    def keep_only(self, edits: Iterable[Edit]) -> None:
        needed = {
            version.digest for edit in edits for version in (edit.before, edit.after) if version
        }
        for blob in self.blobs.glob("*"):
            if blob.name not in needed:
                blob.unlink()

    def copy_blobs(self, other: Archive) -> None:
        if other.blobs.exists():
            shutil.copytree(other.blobs, self.blobs, dirs_exist_ok=True)

    def _add(self, source: IO[bytes]) -> str:
        os.makedirs(self.blobs, exist_ok=True)
        digest, draft = hashlib.sha256(), f"{self.blobs}/.{os.urandom(8).hex()}"
        with store.storing(self.blobs):
            try:
                with open(draft, "wb") as copy:
                    while chunk := source.read(_CHUNK_BYTES):
                        digest.update(chunk)
                        copy.write(chunk)
            except BaseException:
                Path(draft).unlink(missing_ok=True)
                raise
            os.replace(draft, f"{self.blobs}/{digest.hexdigest()}")
        return digest.hexdigest()


def archive_of(folder: store.JobFolder) -> Archive:
    return Archive(folder.path / "changes")


def _version(stored: Any) -> Version | None:
    match stored:
        case None:
            return None
        case [int(mode), str(digest)]:
            return Version(mode, digest)
    raise TypeError(f"{brief(stored)} is no version of a file")
