"""A worktree of our own, outside the checkout, whose work ends as one commit on a branch."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from claude_orchestrator.git import commits, sidelined
from claude_orchestrator.git.branches import manifest_between
from claude_orchestrator.git.command import Git, nul_joined
from claude_orchestrator.git.versions import Archive
from claude_orchestrator.jobs import locks, store


@dataclass
class Worktree:
    """The plan for a worktree and what has become of it, as JSON data for a job's folder.

    Its life is `open`, the setup command, `mark_ready`, the work, `save` and `remove`. HEAD stays
    detached, so the branch is never held. Saving names the repository outright, so a damaged
    `.git` file cannot send it to the user's checkout.

    Attributes:
        root: The user's checkout.
        home: A folder in the store that holds the worktree and our notes on it.
        base: The commit that `changes` is measured from.
        start: The commit that this job starts from: `base`, or the branch's tip in a follow-up.
        earlier: The jobs that worked on the branch before this one.
        ready: The tree after setup. What differs from it is the work.
        sidelined: What no commit could hold then. It stays out even if the work stops ignoring it.
        litter: The blob of each file that a check created, which is not part of the work.
    """

    root: str
    home: str
    branch: str
    base: str
    start: str
    message: str
    earlier: list[str] = field(default_factory=list)
    ready: str | None = None
    sidelined: dict[str, str] = field(default_factory=dict)
    litter: dict[str, str] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return Path(self.home, "files", Path(self.root).name)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def holding(self) -> contextlib.AbstractContextManager[int]:
        """The lock that the job which works on the branch holds."""
        return locks.holding(
            f"branch:{self.root}:{self.branch}",
            f"Another job is working on {self.branch}. Wait for it, or cancel it.",
        )

    def open(self, setup: str | None) -> bool:
        """Make the folder hold `start`. Returns whether `setup` has yet to run in it."""
        if self.is_intact() and self._reset(setup):
            return False
        self._create()
        Git(self.folder).run("reset", "--quiet", "--hard")
        shutil.copy2(Path(self._notes()["admin"], "index"), self._index)
        self._copy_included_files()
        return setup is not None

    def mark_ready(self, setup: str | None) -> None:
        self.ready = self._files_as_tree()
        self.sidelined = sidelined.survey(self._shadow())
        if "ready" not in self._notes():
            bare = sidelined.bare_folders(self._shadow(), self.sidelined)
            self._note(made_from=[self.start, setup], ready=self.ready, bare=bare)
            self._note(sidelined=self.sidelined)

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """Files that appear during the block, such as a test run's caches, are not the work."""
        git = self._shadow()
        before, marks = self._files_as_tree(), sidelined.survey(git)
        try:
            yield
        finally:
            for path, (old, new) in commits.differences(git, before, self._files_as_tree()).items():
                if not old.is_file or self.litter.get(path) == old.blob:
                    self.litter[path] = new.blob
            for path, mark in sidelined.survey(git).items():
                if marks.get(path) == self.sidelined.get(path):
                    self.sidelined[path] = mark

    def save(self, archive: Archive, *, final: bool = True) -> bool:
        """Commit the work and record it as changes. Returns whether the branch holds any.

        Unless `final`, the branch is not moved and the folder is left as it is.
        """
        tip, uncovered = self.start, []
        if self.ready is not None and self.folder.is_dir():
            tip = self._commit(self.ready)
            uncovered = sidelined.changed_since(self.sidelined, self._shadow())
        if final and tip != self.base:
            Git(Path(self.root)).run("update-ref", f"refs/heads/{self.branch}", tip)
        if final:
            sidelined.move_out(self.folder, uncovered, archive.folder / "uncovered")
        manifest = manifest_between(self.root, self.base, tip, archive)
        archive.write(
            manifest._replace(uncovered=uncovered, branch=self.branch, earlier=self.earlier)
        )
        return tip != self.base

    def is_intact(self) -> bool:
        admin = self._notes().get("admin")
        return admin is not None and _admin_of(self.folder) == admin and os.path.isdir(admin)

    def remove(self) -> None:
        remove_worktree(Path(self.home))

    @property
    def _index(self) -> Path:
        return Path(self.home, "index")

    def _notes(self) -> dict[str, Any]:
        return _notes_in(Path(self.home))

    def _note(self, **facts: Any) -> None:
        store.write_json(Path(self.home, "notes.json"), {**self._notes(), **facts})

    def _reset(self, setup: str | None) -> bool:
        """Bring a used folder back to how setup left it. Returns False if that cannot be done."""
        notes, git = self._notes(), self._shadow()
        if notes.get("made_from") != [self.start, setup]:
            return False
        commits.tree_of_files(git, notes["sidelined"])
        git.run("read-tree", "--reset", "-u", notes["ready"])
        git.run("clean", "-fdq")
        for path in notes["bare"]:
            (self.folder / path).mkdir(parents=True, exist_ok=True)
        Git(self.folder).run("update-ref", "--no-deref", "HEAD", self.start)
        Git(self.folder).run("reset", "--quiet")
        return bool(notes["sidelined"].items() <= sidelined.survey(git).items())

    def _create(self) -> None:
        self.remove()
        self.folder.parent.mkdir(parents=True)
        git = Git(Path(self.root))
        common = Path(self.root, git.text("rev-parse", "--git-common-dir")).resolve()
        self._note(common=str(common))
        with _holding_list(str(common)):
            git.run("worktree", "add", "--detach", "--no-checkout", self.folder, self.start)
            self._note(admin=_admin_of(self.folder))

    def _shadow(self) -> Git:
        """git on the worktree's files with an index of our own, whatever was done to its own."""
        place = {"GIT_DIR": self._notes()["common"], "GIT_WORK_TREE": self.folder}
        return Git(self.folder, GIT_INDEX_FILE=self._index, **place)

    def _files_as_tree(self, also: list[str] | None = None) -> str:
        # One job at a time uses this index, so a lock on it was left by a killed git.
        self._index.with_suffix(".lock").unlink(missing_ok=True)
        return commits.tree_of_files(self._shadow(), self.sidelined, also or [])

    def _commit(self, ready: str) -> str:
        forced = []
        if self.is_intact():
            listing = ("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
            forced = Git(self.folder).fields(*listing)
        git = self._shadow()
        changed = commits.differences(git, ready, self._files_as_tree(forced))
        work = {
            path: new
            for path, (old, new) in changed.items()
            if old.is_file or self.litter.get(path) != new.blob
        }
        entries = sorted(f"{new.mode} {new.blob}\t{path}" for path, new in work.items())
        with tempfile.TemporaryDirectory(dir=self.home) as scratch:
            git = git.using(GIT_INDEX_FILE=f"{scratch}/index")
            git.run("read-tree", self.start)
            git.run("update-index", "-z", "--replace", "--index-info", stdin=nul_joined(entries))
            tree = git.text("write-tree")
        if tree == git.text("rev-parse", f"{self.start}^{{tree}}"):
            return self.start
        return commits.commit_tree(git, tree, self.start, self.message)

    def _copy_included_files(self) -> None:
        """Bring along the ignored files that `.worktreeinclude` lists."""
        root = Path(self.root)
        if not (root / ".worktreeinclude").is_file():
            return
        git = Git(root)
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-from=.worktreeinclude")
        listed = nul_joined(f"./{path}" for path in git.fields(*listing) if not path.endswith("/"))
        for path in git.fields("check-ignore", "-z", "--stdin", stdin=listed, ok=(0, 1)):
            target = self.folder / path
            if target.parent.resolve().is_relative_to(self.folder) and not os.path.lexists(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(root / path, target, follow_symlinks=False)


def remove_worktree(home: Path) -> None:
    """Delete a worktree and git's record of it, and no other worktree's record."""
    notes = _notes_in(home)
    if "common" in notes:
        with _holding_list(notes["common"]):
            for pointer in Path(notes["common"]).glob("worktrees/*/gitdir"):
                if (pointer.parent / pointer.read_text().strip()).resolve().is_relative_to(home):
                    shutil.rmtree(pointer.parent, ignore_errors=True)
    shutil.rmtree(home, ignore_errors=True)
    if home.exists():
        # Some tools make their caches read-only.
        for folder, subfolders, _ in os.walk(home):
            for path in (Path(folder, name) for name in subfolders):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(home, ignore_errors=True)


def _holding_list(common: str) -> contextlib.AbstractContextManager[int]:
    """git fails on a worktree record that another git is still writing."""
    return locks.holding(
        f"worktrees:{common}", f"git is stuck on a worktree of {common}.", wait=120
    )


def _notes_in(home: Path) -> dict[str, Any]:
    return store.read_json(home / "notes.json") if (home / "notes.json").exists() else {}


def _admin_of(folder: Path) -> str | None:
    try:
        pointer = os.fsdecode((folder / ".git").read_bytes())
    except OSError:
        return None
    return os.path.normpath(folder / pointer.removeprefix("gitdir: ").removesuffix("\n"))
