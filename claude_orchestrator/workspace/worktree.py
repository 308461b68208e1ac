"""A worktree of our own, outside the checkout, whose work ends as one commit on a branch."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from claude_orchestrator.errors import GitError, StoreError
from claude_orchestrator.jobs import locks, programs, store
from claude_orchestrator.workspace import commits
from claude_orchestrator.workspace.baseline import MODE, is_repository, walk
from claude_orchestrator.workspace.compare import manifest_between
from claude_orchestrator.workspace.git import Git, nul_joined
from claude_orchestrator.workspace.spec import WorktreePlan
from claude_orchestrator.workspace.versions import Archive, Manifest

# Tools make these again by themselves. A folder with a CACHEDIR.TAG says the same of itself.
_CACHES = ("__pycache__", "node_modules", ".venv")


class WorktreeState(WorktreePlan):
    """The plan, and what has become of it.

    Attributes:
        ready: The tree after setup. What differs from it is the work.
        sidelined: What no commit could hold then. It stays out even if the work stops ignoring it.
        litter: The blob of each file that a check created, which is not part of the work.
    """

    ready: str | None
    sidelined: dict[str, str]
    litter: dict[str, str]


class Worktree:
    """Its life is `fix_base`, `open`, setup, `mark_ready`, the work, `commit` and `publish`.

    HEAD stays detached, so the branch is never held. Saving names the repository outright, so a
    damaged `.git` file cannot send it to the user's checkout.
    """

    def __init__(self, state: WorktreeState) -> None:
        self.state = state
        self.folder = state.folder
        self._root = Path(state.root)
        self._home = Path(state.home)
        self._index = self._home / "index"

    def fix_base(self) -> None:
        """Make a commit of the checkout as it is, unless the plan names one to start from."""
        if not self.state.base:
            commit = commits.starting_commit(self._root, None)
            self.state = self.state.replace(base=commit, start=commit)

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
        ready = self._files_as_tree()
        marks = _outside_git(self._shadow())
        self.state = self.state.replace(ready=ready, sidelined=marks)
        if "ready" not in self._notes():
            bare = _bare_folders(self._shadow(), marks)
            self._note(made_from=[self.state.start, setup], ready=ready, bare=bare, sidelined=marks)

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """Files that appear during the block, such as a test run's caches, are not the work."""
        git = self._shadow()
        before, marks = self._files_as_tree(), _outside_git(git)
        try:
            yield
        finally:
            litter, left_out = dict(self.state.litter), dict(self.state.sidelined)
            with programs.patiently():
                changed = commits.differences(git, before, self._files_as_tree())
                marks_now = _outside_git(git)
            for path, (old, new) in changed.items():
                if not old.is_file or litter.get(path) == old.blob:
                    litter[path] = new.blob
            for path, mark in marks_now.items():
                if marks.get(path) == left_out.get(path):
                    left_out[path] = mark
            self.state = self.state.replace(litter=litter, sidelined=left_out)

    def commit(self) -> tuple[str, list[str]]:
        """A commit of the work so far, and the changed paths that no commit can hold."""
        if self.state.ready is None or not self.folder.is_dir():
            return self.state.start, []
        tip = self._commit(self.state.ready)
        return tip, _changed_outside_git(self.state.sidelined, self._shadow())

    def publish(self, archive: Archive, tip: str, uncovered: list[str]) -> str | None:
        """Move the branch, and keep what it cannot hold. Returns its name if it has any work."""
        branch = None if tip == self.state.base else self.state.branch
        if branch:
            Git(self._root).run("update-ref", f"refs/heads/{branch}", tip)
        _move_out(self.folder, uncovered, archive.folder / "uncovered")
        return branch

    def record(
        self, archive: Archive, tip: str, uncovered: list[str], *, with_filtered: bool = True
    ) -> None:
        """Write down the work up to `tip` as changes."""
        state = self.state
        manifest = Manifest(state.root, [], [], [])
        if tip != state.base:
            manifest = manifest_between(
                state.root, state.base, tip, archive, with_filtered=with_filtered
            )
        uncovered = sorted([*uncovered, *manifest.uncovered])
        archive.write(
            manifest._replace(uncovered=uncovered, branch=state.branch, earlier=state.earlier)
        )

    def is_intact(self) -> bool:
        admin = self._notes().get("admin")
        return admin is not None and _admin_of(self.folder) == admin and os.path.isdir(admin)

    def remove(self) -> None:
        common = None
        with contextlib.suppress(GitError):
            common = self._common
        remove_worktree(self._home, common)

    @functools.cached_property
    def _common(self) -> str:
        """The repository's git directory."""
        if noted := self._notes().get("common"):
            return str(noted)
        said = Git(self._root).text("rev-parse", "--git-common-dir")
        return str(Path(self._root, said).resolve())

    def _notes(self) -> dict[str, Any]:
        return _notes_in(self._home)

    def _note(self, **facts: Any) -> None:
        store.write_json(self._home / "notes.json", {**self._notes(), **facts})

    def _reset(self, setup: str | None) -> bool:
        """Bring a used folder back to how setup left it. Returns False if that cannot be done."""
        notes, git = self._notes(), self._shadow()
        if notes.get("made_from") != [self.state.start, setup]:
            return False
        commits.tree_of_files(git, notes["sidelined"])
        git.run("read-tree", "--reset", "-u", notes["ready"])
        git.run("clean", "-fdq")
        for path in notes["bare"]:
            (self.folder / path).mkdir(parents=True, exist_ok=True)
        Git(self.folder).run("update-ref", "--no-deref", "HEAD", self.state.start)
        Git(self.folder).run("reset", "--quiet")
        return bool(notes["sidelined"].items() <= _outside_git(git).items())

    def _create(self) -> None:
        self.remove()
        self.folder.parent.mkdir(parents=True)
        git = Git(self._root)
        self._note(common=self._common)
        with _holding_list(self._common):
            git.run("worktree", "add", "--detach", "--no-checkout", self.folder, self.state.start)
            self._note(admin=_admin_of(self.folder))

    def _shadow(self) -> Git:
        """git on the worktree's files with an index of our own, whatever was done to its own."""
        git = Git(self.folder, GIT_DIR=self._common, GIT_WORK_TREE=self.folder)
        return git.using(GIT_INDEX_FILE=self._index)

    def _files_as_tree(self, also: list[str] | None = None) -> str:
        # One job at a time uses this index, so a lock on it was left by a killed git.
        self._index.with_suffix(".lock").unlink(missing_ok=True)
        return commits.tree_of_files(self._shadow(), self.state.sidelined, also or [])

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
            if old.is_file or self.state.litter.get(path) != new.blob
        }
        entries = sorted(f"{new.mode} {new.blob}\t{path}" for path, new in work.items())
        with tempfile.TemporaryDirectory(dir=self._home) as scratch:
            git = git.using(GIT_INDEX_FILE=f"{scratch}/index")
            git.run("read-tree", self.state.start)
            git.run("update-index", "-z", "--replace", "--index-info", stdin=nul_joined(entries))
            tree = git.text("write-tree")
        if tree == git.text("rev-parse", f"{self.state.start}^{{tree}}"):
            return self.state.start
        return commits.commit_tree(git, tree, self.state.start, self.state.message)

    def _copy_included_files(self) -> None:
        """Bring along the ignored files that `.worktreeinclude` lists."""
        root = self._root
        if not (root / ".worktreeinclude").is_file():
            return
        git = Git(root)
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-from=.worktreeinclude")
        listed = nul_joined(f"./{path}" for path in git.fields(*listing) if not path.endswith("/"))
        for path in git.fields("check-ignore", "-z", "--stdin", stdin=listed, ok=(0, 1)):
            programs.check_stop()
            target = self.folder / path
            if target.parent.resolve().is_relative_to(self.folder) and not os.path.lexists(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(root / path, target, follow_symlinks=False)


def remove_worktree(home: Path, common: str | None = None) -> None:
    """Delete a worktree and git's record of it, and no other worktree's record.

    `common` is the repository's git directory, in case our notes have been deleted.
    """
    if common := _notes_in(home).get("common", common):
        with _holding_list(common):
            for pointer in Path(common).glob("worktrees/*/gitdir"):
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
    """Without notes that can be read, a worktree is not used again."""
    try:
        return store.read_json(home / "notes.json")
    except StoreError:
        return {}


def _admin_of(folder: Path) -> str | None:
    try:
        pointer = os.fsdecode((folder / ".git").read_bytes())
    except OSError:
        return None
    return os.path.normpath(folder / pointer.removeprefix("gitdir: ").removesuffix("\n"))


def _outside_git(git: Git) -> dict[str, str]:
    """What no commit can hold, each with a mark that changes when it does.

    These are ignored files and other repositories. Ignored folders are not entered. git's index
    must be up to date with the files.
    """
    flags = ("--porcelain", "-z", "--no-renames", "-uall", "--ignored=matching")
    status = git.fields("status", *flags, "--ignore-submodules=all")
    paths = [line[3:].removesuffix("/") for line in status if line[0] in "!?"]
    staged = git.fields("ls-files", "-z", "--stage")
    modules = (line.partition("\t")[2] for line in staged if line.startswith("160000"))
    paths += [path for path in modules if is_repository(git.folder, path)]
    return {path: _mark(git.folder / path) for path in paths}


def _changed_outside_git(marks: Mapping[str, str], git: Git) -> list[str]:
    """The paths that are new or have changed since `marks` were taken, less caches."""
    changed = (path for path, mark in _outside_git(git).items() if marks.get(path) != mark)
    return sorted(path for path in changed if not _is_cache(git.folder / path))


def _move_out(folder: Path, paths: Collection[str], target: Path) -> None:
    for path in paths:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder / path, target / path)


def _bare_folders(git: Git, sidelined: Collection[str]) -> list[str]:
    """Folders that hold no file of git's, so that a reset would remove them."""
    listed = git.fields("ls-files", "-z", "--others", "--directory", "--exclude-standard")
    tops = [path[:-1] for path in listed if path.endswith("/") and path[:-1] not in sidelined]
    stamps, _ = walk(git.folder, tops, sidelined, lambda _: True)
    return tops + [path for path, stamp in stamps.items() if stat.S_ISDIR(stamp[MODE])]


def _mark(path: Path) -> str:
    status = path.lstat()
    if not stat.S_ISDIR(status.st_mode):
        return f"{status.st_size} {status.st_mtime_ns}"
    if not os.path.lexists(path / ".git"):
        return ""
    said = Git(path).attempt("status", "--porcelain=v2", "--branch", "--no-ahead-behind").stdout
    return said.decode(errors="replace")


def _is_cache(path: Path) -> bool:
    return path.name in _CACHES or path.suffix == ".pyc" or os.path.exists(path / "CACHEDIR.TAG")
