"""The workspace of a conversation: each turn's own changes, those of all, and the way back."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from claude_orchestrator.errors import Conflict, GitError, StoreError
from claude_orchestrator.jobs import programs
from claude_orchestrator.jobs.keeper import AnyKeeper
from claude_orchestrator.jobs.store import JobFolder, storing
from claude_orchestrator.workspace import applying, branches, heads, index
from claude_orchestrator.workspace.baseline import Baseline
from claude_orchestrator.workspace.git import Git, find_root, recorded_root
from claude_orchestrator.workspace.heads import Move, Tip
from claude_orchestrator.workspace.history import log
from claude_orchestrator.workspace.planning import commit_message
from claude_orchestrator.workspace.spec import Reach, WorkspaceSpec
from claude_orchestrator.workspace.surveys import Surveys
from claude_orchestrator.workspace.three_way import merged
from claude_orchestrator.workspace.versions import Archive, Edit, Manifest, archive_of, by_path
from claude_orchestrator.workspace.workspace import InPlace, Workspace

if TYPE_CHECKING:
    from claude_orchestrator.workspace.isolated import Isolated


class TurnWorkspace(InPlace):
    """What one turn changes in the folder where Claude works, which may be a worktree.

    Attributes:
        reach: Set it before `finish`. What lies beyond it is recorded, and never undone.
        head: How it moved the HEAD of that folder, if it did.
        staged: What it changed in git's index.
    """

    def __init__(
        self, folder: JobFolder, spec: WorkspaceSpec, previous: Sequence[Archive] = ()
    ) -> None:
        super().__init__(archive_of(folder), Path(spec.cwd), spec.track, previous)
        self.reach: Reach = "anything"
        self.staged: index.Staged = {}
        self._index = b""
        self.head: Move | None = None
        self.surveys = Surveys(spec)
        self._plan = spec.worktree
        self._first: Tip | None = None

    def prepare(self, keeper: AnyKeeper | None = None) -> None:
        super().prepare()
        if self._root and self._baseline and (refs := self._baseline.refs) is not None:
            self._first = Tip(heads.ref_of_head(self._root), refs.get("HEAD", ""))
            self._index = self.surveys.index

    def record(self) -> None:
        super().record()
        self._move_to_checkout()

    def finish(self, until: float | None = None) -> None:
        try:
            super().finish(None if self._plan else until)
        finally:
            self._baseline = None  # It is large, and the conversation keeps every turn.
        earlier_index, self._index = self._index, b""
        if self._root and self._first and self.reach == "anything":
            with programs.patiently():
                last = Tip(heads.ref_of_head(self._root), self._last_commit)
                self.staged = index.changes_since(self._root, earlier_index)
            self.head = None if last == self._first else Move(self._first, last)
        self._move_to_checkout()

    def _survey(self) -> Baseline:
        return self.surveys.current()

    def _move_to_checkout(self) -> None:
        """As with any work in a worktree, `apply` and `revert` act on the user's checkout."""
        if self._plan and self.archive.exists():
            facts = self.archive.read()._replace(root=self._plan.root, branch=self._plan.branch)
            self.archive.write(facts._replace(commits=[], dropped=()))


class _TurnInPlace(TurnWorkspace):
    def __init__(
        self, folder: JobFolder, spec: WorkspaceSpec, previous: Sequence[Archive], whole: Archive
    ) -> None:
        super().__init__(folder, spec, previous)
        self._whole = whole

    def finish(self, until: float | None = None) -> None:
        super().finish(until)
        if self.reach != "nothing":
            with programs.patiently():
                _add_changes(self._whole, self.archive)


class _TurnInWorktree(TurnWorkspace):
    """It ends as a commit on the branch.

    Attributes:
        began_with: The worktree's state before it.
        landing: How it moved the branch, if it did.
    """

    def __init__(
        self,
        folder: JobFolder,
        spec: WorkspaceSpec,
        previous: Sequence[Archive],
        whole: Isolated,
        message: str,
    ) -> None:
        super().__init__(folder, spec, previous)
        self.began_with = whole.state
        self.landing: Move | None = None
        self._whole = whole
        self._message = message

    def checking(self) -> contextlib.AbstractContextManager[None]:
        return self._whole.checking()

    def finish(self, until: float | None = None) -> None:
        super().finish()
        whole, manifest = self._whole, self.archive.read()
        if manifest.edits or manifest.uncovered or self.head:
            with programs.patiently():
                manifest = self._saved(manifest)
        self.branch, state = whole.branch, whole.state
        self.archive.write(manifest._replace(branch=state.branch, has_foreign=state.has_foreign))
        whole.check_intact()

    def _saved(self, manifest: Manifest) -> Manifest:
        whole, root = self._whole, Path(self.began_with.root)
        was = branches.branch_tip(root, self.began_with.branch) or ""
        try:
            commit, litter = whole.save_turn(self._message)
        except GitError as error:
            error.args = (
                f"The turn's work could not be committed: {error} It is still in the worktree, "
                "and is saved with the next turn's, or when the conversation stops.",
            )
            raise
        if commit:
            ref, is_same = (
                f"refs/heads/{whole.state.branch}",
                whole.state.branch == self.began_with.branch,
            )
            self.landing = Move(Tip(ref, was if is_same else ""), Tip(ref, commit))
            manifest = manifest._replace(commits=log(Git(root), [commit], [], "--max-count=1"))
        return manifest._replace(edits=[e for e in manifest.edits if e.path not in litter])


class ConversationWorkspace(Workspace):
    """In place, its changes are the sum of the turns', without what was edited between them."""

    def __init__(self, folder: JobFolder, spec: WorkspaceSpec) -> None:
        self._folder = folder
        self._spec = spec
        self._archive = archive_of(folder)
        self._turns: dict[str, TurnWorkspace] = {}
        self._surveys = Surveys(spec)
        self._isolated: Isolated | None = None
        if spec.worktree:
            from claude_orchestrator.workspace.isolated import Isolated

            self._isolated = Isolated(folder, spec)

    @property
    def branch(self) -> str | None:  # type: ignore[override]
        return self._isolated.branch if self._isolated else None

    def prepare(self, keeper: AnyKeeper | None = None) -> None:
        if self._isolated:
            self._isolated.prepare(keeper)
            self._isolated.record_saved([])
        else:
            self._add_up(())

    def finish(self, until: float | None = None) -> None:
        if self._isolated:
            self._isolated.finish()

    def look_ahead(self) -> None:
        """Do part of the first turn's snapshot. If git fails, that turn will say why."""
        with contextlib.suppress(GitError, OSError):
            self._surveys.current()

    def for_turn(self, folder: JobFolder, message: str | None, prompt: str) -> TurnWorkspace:
        if self._isolated:
            self._isolated.check_intact()
        previous = [turn.archive for turn in list(self._turns.values())[-1:]]
        turn = self._turns[folder.job_id] = (
            _TurnInWorktree(
                folder, self._spec, previous, self._isolated, commit_message(message, prompt)
            )
            if self._isolated
            else _TurnInPlace(folder, self._spec, previous, self._archive)
        )
        turn.surveys = self._surveys
        return turn

    def add(self, job_id: str) -> None:
        """For work in place, add the changes of this turn to the conversation's."""
        if not self._isolated:
            _add_changes(self._archive, archive_of(JobFolder.of(job_id)))

    @contextlib.contextmanager
    def rewinding(self, kept: Sequence[str], later: Sequence[str]) -> Iterator[Archive]:
        """Undo the later turns for the block, and for good unless it raises.

        It gives the archive of what has been done to the files.
        """
        if self._isolated:
            self._isolated.check_intact()
        turns = [self._turns[job_id] for job_id in later if job_id in self._turns]
        writing = [turn for turn in turns if turn.reach != "nothing"]
        for turn in (turn for turn in writing if not turn.archive.exists()):
            raise GitError(
                f"Cannot rewind: {turn.archive.folder.parent.name} has no record of changes. One "
                "is kept in a git repository, or with track=True, until the job is pruned. Nothing "
                "was touched.",
                code="NO_CHANGES_RECORDED",
            )
        root, record = self._root, Archive(self._folder.path / "rewinds" / str(time.time_ns()))
        moves = [turn.head for turn in turns if turn.head]
        if root and writing and find_root(root):
            heads.check_at_rest(root)
        head = heads.head_move(root, moves) if root and moves else None
        committed = [turn for turn in turns if isinstance(turn, _TurnInWorktree)]
        landings = _landings(committed)
        with storing(record.folder):
            record.folder.mkdir(parents=True)
        with contextlib.ExitStack() as files, contextlib.ExitStack() as undo:
            if root:
                archives = [turn.archive for turn in reversed(writing)]
                files.enter_context(applying.reverting(root, archives, record))
                index.take_back(root, [turn.staged for turn in reversed(writing)], undo)
            if root and head:
                heads.take_head_back(root, head, undo)
            for landing in landings:
                heads.take_branch_back(Path(committed[0].began_with.root), landing, undo)
            yield record
            undo.pop_all()
        for job_id in later:
            self._turns.pop(job_id, None)
        # All is back. The next turn, or the stop, writes these again.
        with contextlib.suppress(GitError, StoreError, OSError):
            if self._isolated and committed:
                self._isolated.return_to(committed[0].began_with)
            self._add_up(kept)

    def _add_up(self, job_ids: Sequence[str]) -> None:
        if not self._isolated and (root := self._root):
            self._archive.write(Manifest(str(root), [], [], []))
            for job_id in job_ids:
                if job_id in self._turns and self._turns[job_id].reach != "nothing":
                    self.add(job_id)

    @property
    def _root(self) -> Path | None:
        cwd = Path(self._spec.cwd)
        return recorded_root(cwd, self._spec.track)


def _landings(turns: Sequence[_TurnInWorktree]) -> list[Move]:
    """What these turns have done to each branch. Raises unless that can be undone."""
    by_ref: dict[str, list[Move]] = {}
    for move in filter(None, (turn.landing for turn in turns)):
        by_ref.setdefault(move.after.ref, []).append(move)
    found = []
    for ref, moves in by_ref.items():
        root, branch = Path(turns[0].began_with.root), ref.removeprefix("refs/heads/")
        if branches.checked_out_in(root, branch):
            raise Conflict(
                f"Cannot rewind: {branch} is checked out. Nothing was touched. Switch to another "
                "branch, so that it can move."
            )
        found.append(heads.joined(moves, Tip(ref, branches.branch_tip(root, branch) or "")))
    return found


def _add_changes(whole: Archive, turn: Archive) -> None:
    """What someone else did to a file between two turns is no part of the sum."""
    if not (whole.exists() and turn.exists()):
        return
    new = turn.read()
    if not (new.edits or new.commits or new.dropped or new.uncovered):
        return
    old, job_id = whole.read(), turn.folder.parent.name
    if old.last_turn == job_id:
        return  # The keeper added it, and died before the turn had ended.
    whole.borrow(turn, new.edits)
    edits, uncovered = by_path(old.edits), {*old.uncovered, *new.uncovered}
    for edit in new.edits:
        if first := edits.get(edit.path):
            without_first = merged(Edit(edit.path, first.after, first.before), edit.before, whole)
            if without_first:
                edit = edit._replace(before=without_first.after)
            else:
                uncovered.add(edit.path)
        edits[edit.path] = edit
    made, gone = dict(old.commits), {sha for sha, _ in new.dropped}
    whole.write(
        old._replace(
            edits=[
                edits[path] for path in sorted(edits) if edits[path].before != edits[path].after
            ],
            commits=[commit for commit in old.commits if commit[0] not in gone] + new.commits,
            dropped=[*old.dropped, *(commit for commit in new.dropped if commit[0] not in made)],
            uncovered=sorted(uncovered),
            owners={**new.owners, **old.owners},
            moved_in=sorted({*old.moved_in, *new.moved_in}),
            last_turn=job_id,
        )
    )
