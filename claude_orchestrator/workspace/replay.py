"""Putting changes on top of a commit, one new commit for each, with no checkout."""

from __future__ import annotations

import functools
import hashlib
import os
import tempfile
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from claude_orchestrator.records import Record
from claude_orchestrator.workspace import commits
from claude_orchestrator.workspace.commits import ABSENT, Entry
from claude_orchestrator.workspace.git import Git, as_lines, quoted

_Sides = dict[str, tuple[Entry, Entry]]

_SHA1_DIGITS = 40
_MOST_UNWRITTEN_BYTES = 32 * 1024**2


class Change(Record):
    """What leads from the commit `old` to the commit `new`."""

    old: str
    new: str
    message: str


class Added(NamedTuple):
    """What became of a change: whether it got a commit, and if it conflicts, where."""

    has_commit: bool
    conflicts: Sequence[str] = ()


class Replayer:
    """It reads each change once, however often it is replayed.

    Attributes:
        ref: It keeps the new commits from gc.
        private: The files whose content must not come along under another name.
    """

    def __init__(
        self, git: Git, ref: str, changes: Iterable[Change], private: Container[str] = ()
    ) -> None:
        self.private = private
        self.git = git
        self.ref = ref
        self.people = [commits.identity(self.git, role) for role in ("AUTHOR", "COMMITTER")]
        self._sides: dict[tuple[str, str], _Sides] = {}
        self._times: dict[str, int] = {}
        self._read(list(changes))

    def on(self, commit: str) -> Replay:
        return Replay(self, commit)

    def sides(self, change: Change) -> _Sides:
        if (change.old, change.new) not in self._sides:
            self._read([change])
        return self._sides[change.old, change.new]

    def paths(self) -> set[str]:
        """All that the changes touch."""
        return {path for sides in self._sides.values() for path in sides}

    def time_of(self, commit: str) -> int:
        if commit not in self._times:
            self._read_times([commit])
        return self._times[commit]

    def _read(self, changes: list[Change]) -> None:
        if pairs := [(change.old, change.new) for change in changes]:
            self._sides |= zip(pairs, commits.many_differences(self.git, pairs), strict=True)
            self._read_times([change.new for change in changes])

    def _read_times(self, ids: list[str]) -> None:
        said = self.git.text("rev-list", "--no-walk", "--timestamp", "--stdin", stdin=as_lines(ids))
        self._times |= {commit: int(time) for time, commit in map(str.split, said.splitlines())}


class Replay:
    """A line of commits that grows. The same changes on the same commit give the same ids.

    git's own merge reads the whole tree. So a change does without it if its files are untouched,
    or merge line by line. Such changes are queued, and one git process commits them all.
    """

    def __init__(self, replayer: Replayer, start: str) -> None:
        self._replayer = replayer
        self._git = replayer.git
        self._tip = start
        self._time = replayer.time_of(start)
        self._made: list[str] = []
        self._queued: list[bytes] = []
        self._unwritten: dict[str, bytes] = {}
        self._files: dict[str, Entry] = {}
        for line in self._git.fields("ls-tree", "-r", "-z", "--full-tree", start):
            facts, _, path = line.partition("\t")
            mode, _, blob = facts.split()
            self._files[path] = Entry(mode, blob)
        # It never shrinks, which at worst costs a merge that was not needed.
        self._folders = {folder for path in self._files for folder in _folders_of(path)}

    def add(self, change: Change, *, in_part: bool = False) -> Added:
        """A conflict adds nothing, or with `in_part` all but the files that conflict."""
        sides = self._replayer.sides(change)
        if conflicts := self._perhaps_moved(sides):
            return Added(False, conflicts)
        touched = [path for path, pair in sides.items() if not self._needs_no_merge(path, *pair)]
        by_line = {path: self._merged_lines(path, *sides[path]) for path in touched}
        if all(by_line.values()):
            sides = sides | {path: (self._files[path], new) for path, new in by_line.items() if new}
        else:
            tip = self.tip()
            tree, conflicts = commits.merged_tree(self._git, change.old, tip, change.new)
            if conflicts and not in_part:
                return Added(False, conflicts)
            sides = commits.differences(self._git, tip, tree)
        entries = {path: new for path, (_, new) in sides.items() if self._files.get(path) != new}
        if entries:
            self._queue(change, entries)
        if sum(map(len, self._unwritten.values())) > _MOST_UNWRITTEN_BYTES:
            self.tip()
        return Added(bool(entries), conflicts)

    def commits(self) -> list[str]:
        """One for each change that got one."""
        self.tip()
        return self._made

    def tip(self) -> str:
        if self._queued:
            script = f"reset {self._replayer.ref}\nfrom {self._tip}\n".encode()
            git = self._git.using("core.ignoreCase=false")
            blobs = [b"blob\ndata %d\n%b\n" % (len(t), t) for t in self._unwritten.values()]
            script = b"".join([*blobs, script, *self._queued])
            self._made += git.text("fast-import", "--quiet", "--force", stdin=script).split()
            self._tip, self._queued, self._unwritten = self._made[-1], [], {}
        return self._tip

    def _perhaps_moved(self, sides: _Sides) -> list[str]:
        """The private files that the change deletes, and may have added under another name.

        If they are gone here too, git finds no conflict unless it sees the rename.
        """
        gone = [p for p, (_, new) in sides.items() if new.mode == ABSENT and p not in self._files]
        adds = any(old.mode == ABSENT for old, _ in sides.values())
        return [path for path in gone if adds and path in self._replayer.private]

    def _needs_no_merge(self, path: str, old: Entry, new: Entry) -> bool:
        if now := self._files.get(path):
            return now in (old, new)
        in_the_way = path in self._folders or any(f in self._files for f in _folders_of(path))
        return old.mode == ABSENT and not in_the_way

    def _merged_lines(self, path: str, old: Entry, new: Entry) -> Entry | None:
        """None if it takes more than that: on a conflict, or if a file's name or kind changes."""
        ours = self._files.get(path)
        if not (ours and ours.mode == old.mode == new.mode and ours.mode.startswith("100")):
            return None
        if path not in self._plain_paths:
            return None
        versions = [entry.blob for entry in (ours, old, new)]
        stored = [blob for blob in versions if blob not in self._unwritten]
        contents = dict(zip(stored, self._git.contents(stored), strict=True))
        with tempfile.TemporaryDirectory() as scratch:
            files = [Path(scratch, name) for name in ("ours", "old", "new")]
            for file, blob in zip(files, versions, strict=True):
                if (content := self._unwritten.get(blob, contents.get(blob))) is None:
                    return None
                file.write_bytes(content)
            done = self._git.attempt("merge-file", "--stdout", *files)
        if done.returncode:
            return None
        text, algorithm = done.stdout, "sha1" if len(ours.blob) == _SHA1_DIGITS else "sha256"
        blob = hashlib.new(algorithm, b"blob %d\0%b" % (len(text), text)).hexdigest()
        self._unwritten[blob] = text
        return ours._replace(blob=blob)

    @functools.cached_property
    def _plain_paths(self) -> set[str]:
        """Those that have no merge driver, and that no change can give one."""
        paths = self._replayer.paths()
        if any(os.path.basename(path) == ".gitattributes" for path in paths):
            return set()
        return paths.difference(commits.with_merge_driver(self._git, self._tip, paths))

    def _queue(self, change: Change, entries: Mapping[str, Entry]) -> None:
        self._time = max(self._time, self._replayer.time_of(change.new))
        author, committer = (f"{n} <{e}> {self._time} +0000" for n, e in self._replayer.people)
        message = commits.message_bytes(change.message)
        head = [f"commit {self._replayer.ref}", "mark :1", f"author {author}"]
        head += [f"committer {committer}", f"data {len(message)}"]
        removed, written = [], []
        for path, entry in entries.items():
            if entry.mode == ABSENT:
                del self._files[path]
                removed.append(f"D {quoted(path)}")
            else:
                self._files[path] = entry
                self._folders.update(_folders_of(path))
                written.append(f"M {entry.mode} {entry.blob} {quoted(path)}")
        tail = as_lines(["", *removed, *written, "", "get-mark :1"])
        self._queued.append(as_lines(head) + message + tail)


def _folders_of(path: str) -> Iterator[str]:
    while path := os.path.dirname(path):
        yield path
