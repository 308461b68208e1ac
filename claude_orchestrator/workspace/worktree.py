"""A worktree of our own, outside the checkout, whose work ends as one commit."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from claude_orchestrator.errors import GitError
from claude_orchestrator.jobs import programs, store
from claude_orchestrator.workspace import ancestry, commits, gitdir, outside
from claude_orchestrator.workspace.branches import ref_word, usable_name
from claude_orchestrator.workspace.copying import copy_from_main, copy_ignored
from claude_orchestrator.workspace.git import Git, nul_joined
from claude_orchestrator.workspace.history import refs_of
from claude_orchestrator.workspace.home import Notes, admin_of, notes_in, remove_worktree
from claude_orchestrator.workspace.patterns import Patterns
from claude_orchestrator.workspace.spec import WorkspaceSpec, WorktreePlan
from claude_orchestrator.workspace.stamps import is_folder, is_within, walk
from claude_orchestrator.workspace.versions import MAX_COPIED_BYTES

# The workers mostly wait for the disk, so they help even on two cores.
_IN_PARALLEL = "checkout.workers=8"


class WorktreeState(WorktreePlan):
    """The plan, and what has become of it.

    Attributes:
        ready: The tree after setup. What differs from it is the work.
        ready_ns: When that was.
        sidelined: The marks of what no commit could hold then. It stays out even if the work stops
            ignoring it.
        litter: The blob of each file that a check created, which is not part of the work.
        saved: In a conversation, the commit of the turns so far, which the next one builds on.
        tip: The commit of the finished work. Once there is one, the files are not read again.
        uncovered: What that commit cannot hold.
        is_saved: Whether the branch and the changes have all the work.
    """

    ready: str | None = None
    ready_ns: int = 0
    sidelined: dict[str, str]
    litter: dict[str, str]
    saved: str | None = None
    tip: str | None = None
    uncovered: Sequence[str] = ()
    is_saved: bool = False

    @property
    def parent(self) -> str:
        return self.saved or self.start


class Worktree:
    """Its life is `open`, setup, `mark_ready`, the work, `commit` and `remove`.

    Our own git commands name its git directory outright, so a damaged `.git` file cannot send them
    to the user's checkout.

    Args:
        scratch: Where its index files go, if not in its home, whose own are the keeper's.
    """

    def __init__(
        self, state: WorktreeState, spec: WorkspaceSpec, scratch: Path | None = None
    ) -> None:
        self.state = state
        self.folder = state.folder
        self.track = Patterns(spec.track, self.folder, Path(spec.cwd))
        self._spec = spec
        self._root = Path(state.root)
        self._home = Path(state.home)
        self._index = (scratch or self._home) / "index"
        self._notes = notes_in(self._home)
        self._is_untouched = False

    @property
    def gitdir(self) -> Path:
        return Path(self._notes.admin or gitdir.gitdir_in(self._home))

    @property
    def git(self) -> Git:
        """git on its files with an index of our own, whatever the job does to the real one."""
        git = Git(self.folder, GIT_DIR=self.gitdir, GIT_WORK_TREE=self.folder)
        return git.using(GIT_INDEX_FILE=self._index)

    def open(self) -> bool:
        """Make the folder hold `start`. Returns whether `setup` has yet to run in it."""
        with contextlib.suppress(GitError):
            if self.is_intact() and self._reset():
                return False
        self.remove()
        self.state = self.state.replace(sidelined={})
        gitdir.create(self._root, self.folder, self.gitdir, self.state.start)
        self._note(admin=str(self.gitdir))
        if self._spec.sandbox:
            # The keys are hidden, and the job's commits end as one of ours.
            self.git.run("config", "--replace-all", "commit.gpgSign", "false")
        self._start_branch(refs_of(self.git))
        self.git.using(_IN_PARALLEL).run("read-tree", "--reset", "-u", "HEAD")
        shutil.copy2(self._index, self.gitdir / "index")
        cwd = self._root / Path(self._spec.cwd).relative_to(self.folder)
        track, personal = Patterns(self._spec.track, self._root, cwd), self._spec.personal_files
        has_copies = copy_ignored(self._root, self.folder, track, personal)
        has_copies |= copy_from_main(self._root, self.folder, self._spec.local_files)
        self._is_untouched = not (has_copies or self._spec.setup)
        return self._spec.setup is not None

    def mark_ready(self, *, was_edited: bool) -> None:
        has_submodules = (self.folder / ".gitmodules").exists()
        submodules = commits.submodules(self.git) if has_submodules else []
        # Reading a fresh checkout again would take nearly as long as making it.
        if is_untouched := self._is_untouched and not was_edited:
            ready = self.git.text("rev-parse", f"{self.state.start}^{{tree}}")
            marks = dict.fromkeys(submodules, "")
        else:
            ready, marks = self._files_as_tree(), self._marks()
        self.state = self.state.replace(ready=ready, ready_ns=time.time_ns(), sidelined=marks)
        if self._notes.ready is None:
            shutil.copy2(self._index, self._home / "ready-index")
            self._note(
                made_from=self._made_from(),
                ready=ready,
                bare=[] if is_untouched else self._bare_folders(),
                beside=os.listdir(self.folder.parent),
                submodules=submodules,
                sidelined=marks,
                refs=self._other_refs(),
                fingerprint=gitdir.fingerprint(self.gitdir),
            )

    def forbid_reuse(self) -> None:
        self._note(made_from=())

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """Files that appear during the block, such as a test run's caches, are not the work."""
        before, marks = self._files_as_tree(), self._marks()
        try:
            yield
        finally:
            litter, left_out = dict(self.state.litter), dict(self.state.sidelined)
            with programs.patiently():
                changed = commits.differences(self.git, before, self._files_as_tree())
                marks_now = self._marks()
            for path, (old, new) in changed.items():
                if not old.is_file or litter.get(path) == old.blob:
                    litter[path] = new.blob
            for path, mark in marks_now.items():
                if marks.get(path) == left_out.get(path):
                    left_out[path] = mark
            self.state = self.state.replace(litter=litter, sidelined=left_out)

    def commit(self) -> str:
        """A commit of the work so far, on top of the state's `parent`, or that if none is new."""
        state, git = self.state, self.git
        assert state.ready is not None
        tree, merged = self._files_as_tree(), []
        if self._notes.refs is not None:
            merged = ancestry.merged_commits(
                git, self.gitdir, state.start, self._notes.refs.values()
            )
            merged = ancestry.with_whole_history(git, self.gitdir, Git(self._root), merged)
        under = state.under_base or ancestry.commit_under_uncommitted(git, state.base)
        self.state = state.replace(under_base=under)
        changed = commits.differences(git, state.ready, tree)
        # These files have been put back, but the job may have taken one out of its index.
        protected = Patterns(self._spec.protect, self.folder, Path(self._spec.cwd))
        work = {
            path: new
            for path, (old, new) in changed.items()
            if (old.is_file or state.litter.get(path) != new.blob)
            and not self._is_as_checked_out(path, old, new)
            and not protected.covers(path, folder=commits.SUBMODULE in (old.mode, new.mode))
        }
        first = git.text("rev-parse", f"{state.start}^{{tree}}")
        if state.ready != first or len(work) < len(changed):
            tree = commits.tree_with(git, state.start, work, self._index.parent)
        if state.saved:
            first = git.text("rev-parse", f"{state.saved}^{{tree}}")
            merged = [c for c in merged if not ancestry.is_ancestor(git, c, state.saved)]
        if tree == first and not merged:
            return state.parent
        parents = [state.parent, *merged]
        return commits.commit_tree(git, tree, parents, state.message, Git(self._root))

    def outside_paths(self) -> list[str]:
        """The tops of what no commit holds, as of the latest `commit` or `mark_ready`."""
        return outside.outside_paths(self.git)

    def uncovered_paths(self) -> list[str]:
        """What has changed among those, and is not tracked either."""
        beside = sorted(set(os.listdir(self.folder.parent)) - set(self._notes.beside))
        changed = outside.changed_paths(self.state.sidelined, self._marks())
        return changed + [f"../{name}" for name in beside if name != self.folder.name]

    def side_refs(self) -> dict[str, str]:
        """The refs with work that `commit` leaves out."""
        known = self._notes.refs
        if known is None or self.state.ready is None or not self.gitdir.is_dir():
            return {}
        git = Git(self.gitdir, GIT_DIR=self.gitdir)
        now, start = refs_of(git), self.state.start
        for linked in self.gitdir.glob("worktrees/*"):
            head = git.commit_of(f"worktrees/{linked.name}/HEAD")
            if head and head not in now.values():
                now[f"{outside.LINKED}{ref_word(linked.name, linked.name)}"] = head
        committed = [now.get("HEAD", start)] if self.folder.is_dir() else []
        names = outside.side_refs(git, {**known, "start": start}, now, committed)
        return {name: now[name] for name in names}

    def keep_refs(self, refs: Mapping[str, str], bundle: Path) -> None:
        git = Git(self.gitdir, GIT_DIR=self.gitdir)
        outside.keep_refs(git, refs, (self._notes.refs or {}).values(), bundle)

    def is_intact(self) -> bool:
        admin = self._notes.admin
        return admin is not None and admin_of(self.folder) == admin and os.path.isdir(admin)

    def move_to(self, target: Path) -> None:
        """Move the files, and with them the job's own commits and stashes."""
        takes_history = self.is_intact() and not self._notes.common
        self.folder.rename(target)
        if takes_history:
            gitdir.move_into(self.gitdir, target)

    def remove(self) -> None:
        remove_worktree(self._home, self._root)
        self._notes = Notes()

    def _note(self, **facts: object) -> None:
        self._notes = self._notes.replace(**facts)
        store.write_json(self._home / "notes.json", self._notes)

    def _made_from(self) -> list[object]:
        tracked = [self.track.lines, self._spec.cwd] if self.track.lines else []
        spec, sandbox = self._spec, self._spec.sandbox
        given = [*spec.personal_files, *spec.local_files]
        # What setup made with no sandbox may hold what one hides.
        limits = sandbox and [sandbox.writable, sandbox.hidden]
        return [self.state.start, spec.setup, tracked, given, limits]

    def _start_branch(self, refs: Collection[str]) -> None:
        self.state = self.state.replace(branch=usable_name(self.state.branch, refs))
        ref = f"refs/heads/{self.state.branch}"
        self.git.run("update-ref", ref, self.state.start)
        self.git.run("symbolic-ref", "HEAD", ref)
        self._note(branch=ref)

    def _other_refs(self) -> dict[str, str]:
        refs = refs_of(self.git)
        return {name: tip for name, tip in refs.items() if name not in ("HEAD", self._notes.branch)}

    def _reset(self) -> bool:
        """Bring a used folder back to how setup left it. Returns False if that cannot be done."""
        notes = self._notes
        if not (
            notes.made_from == self._made_from()
            and notes.fingerprint == gitdir.fingerprint(self.gitdir)
            and notes.refs == self._other_refs()
        ):
            return False
        sidelined = notes.sidelined or {}
        self.state = self.state.replace(sidelined=sidelined)
        self._files_as_tree()
        git = self.git
        git.run("read-tree", "--reset", "-u", str(notes.ready))
        git.run("clean", "-fdq")
        for path in notes.bare:
            (self.folder / path).mkdir(parents=True, exist_ok=True)
        marks = self._marks()
        git.run("update-ref", "-d", notes.branch)
        shutil.rmtree(self.gitdir / "logs", ignore_errors=True)
        self._start_branch(notes.refs or ())
        git.run("reset", "--quiet")
        shutil.copy2(self._index, self.gitdir / "index")
        return bool(sidelined.items() <= marks.items())

    def _files_as_tree(self) -> str:
        """What `git add --all` would stage. It is left in an index of our own."""
        try:
            return self._staged_from(self.gitdir / "index")
        except (GitError, FileNotFoundError):
            # The job may have broken its index, or staged a blob that the user's gc then took.
            if not (self._home / "ready-index").exists():
                raise
            return self._staged_from(self._home / "ready-index")

    def _staged_from(self, index: Path) -> str:
        # One job at a time uses this index, so a lock on it was left by a killed git.
        self._index.with_suffix(".lock").unlink(missing_ok=True)
        shutil.copy2(index, self._index)
        # A submodule that the job turns into a plain folder is part of the work.
        git, left_out = self.git, self.state.sidelined.keys() - set(self._notes.submodules)
        commits.reveal_edits(git, assumed_too=True)
        if left_out or self.track.lines:
            self._unstage_private_files(git, left_out)
        return commits.tree_of_files(git, lambda path: is_within(path, left_out))

    def _unstage_private_files(self, git: Git, left_out: Collection[str]) -> None:
        """Those that `track` covers, and those that were only staged by ceasing to ignore them."""
        listing = ("diff-index", "--cached", "-z", "--name-only", "--diff-filter=A")
        added = git.fields(*listing, "--ignore-submodules=all", self.state.start)
        if not added:
            return
        forced = set(git.fields("ls-files", "-z", "--cached", "--ignored", "--exclude-standard"))
        private = [path for path in added if path in forced and self.track.covers(path)]
        private += [p for p in added if p not in forced and is_within(p, left_out)]
        git.run("update-index", "--force-remove", "-z", "--stdin", stdin=nul_joined(private))

    def _is_as_checked_out(self, path: str, old: commits.Entry, new: commits.Entry) -> bool:
        """Whether it only looks edited, as a file does that was committed without its filter."""
        file = self.folder / path
        if not (old.mode == new.mode and old.mode.startswith("100") and os.path.isfile(file)):
            return False
        if file.lstat().st_ctime_ns > self.state.ready_ns:
            return False
        checked_out = self.git.run("cat-file", "--filters", f"--path={path}", old.blob)
        return checked_out == file.read_bytes()

    def _is_tracked(self, path: str) -> bool:
        return self.track.covers(path) and os.lstat(self.folder / path).st_size <= MAX_COPIED_BYTES

    def _marks(self) -> dict[str, str]:
        return outside.marks_of(self.folder, self.outside_paths(), self._is_tracked)

    def _bare_folders(self) -> list[str]:
        git, sidelined = self.git, self.state.sidelined
        listed = git.fields("ls-files", "-z", "--others", "--directory", "--exclude-standard")
        tops = [path[:-1] for path in listed if path.endswith("/") and path[:-1] not in sidelined]
        stamps, _ = walk(self.folder, tops, sidelined, lambda _: True)
        return tops + [path for path, stamp in stamps.items() if is_folder(stamp)]
