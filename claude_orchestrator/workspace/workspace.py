"""Where a job works, what it changed there, and how that is kept."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from claude_orchestrator.errors import GitError, OrchestratorError, SetupFailed
from claude_orchestrator.jobs import locks, programs
from claude_orchestrator.jobs.bash import run_step
from claude_orchestrator.jobs.keeper import AnyKeeper
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.workspace.baseline import (
    forget_baseline,
    has_baseline,
    load_baseline,
    take_baseline,
)
from claude_orchestrator.workspace.compare import record_changes
from claude_orchestrator.workspace.git import find_root
from claude_orchestrator.workspace.spec import WorkspaceSpec
from claude_orchestrator.workspace.versions import Archive, Manifest, archive_of

# After a keeper's death, a file touched this long after its last sign of life is someone else's.
LAST_WORK_SECONDS = 5


class Workspace:
    """What a driver asks of any workspace. By itself it is a plain folder, which keeps no record.

    Attributes:
        branch: After `finish`, the branch that holds the work, if there is one.
    """

    branch: str | None = None

    def prepare(self, keeper: AnyKeeper) -> None:
        """Make it ready for the work, and note what the changes are measured from."""

    def checking(self) -> contextlib.AbstractContextManager[None]:
        """For a block that checks the work, and whose own files are no part of it."""
        return contextlib.nullcontext()

    def record(self) -> None:
        """Write down the changes so far."""

    def finish(self, until: float | None = None) -> None:
        """Keep the work and write down the changes for good, even if the job has been stopped.

        Files that were touched after the time `until` may be someone else's work.
        """


def open_workspace(folder: JobFolder, spec: WorkspaceSpec) -> Workspace:
    """The job's workspace as it stands, in its keeper or after that has died."""
    if spec.worktree:
        return Isolated(folder, spec)
    archive, cwd = archive_of(folder), Path(spec.cwd)
    root = find_root(cwd)
    return InPlace(archive, root, cwd) if root or has_baseline(archive) else Workspace()


def finish_late(folder: JobFolder, ended_at: float | None) -> None:
    """Record the changes of an ended job whose keeper could not, as on a disk that was full."""
    archive = archive_of(folder)
    if has_baseline(archive):
        with (
            contextlib.suppress(OrchestratorError, OSError),
            locks.holding(f"changes:{folder.job_id}", "Another process is at it.", wait=600),
            programs.after_keeper(),
        ):
            InPlace(archive, None, folder.path).finish(ended_at)


class InPlace(Workspace):
    """The user's own checkout. `root` is None if that is no longer a repository."""

    def __init__(self, archive: Archive, root: Path | None, cwd: Path) -> None:
        self._archive = archive
        self._root = root
        self._cwd = cwd
        self._baseline = load_baseline(archive)

    def prepare(self, keeper: AnyKeeper | None = None) -> None:
        assert self._root is not None
        self._baseline = take_baseline(self._root, self._archive)
        inside = self._cwd.relative_to(self._root)
        if self._baseline.ignored.keys() & set(map(str, (inside, *inside.parents))):
            self._baseline.unseen.append(str(inside))
        self._baseline.save(self._archive)

    def record(self) -> None:
        if self._baseline:
            record_changes(self._baseline, self._archive)

    def finish(self, until: float | None = None) -> None:
        if self._baseline:
            with programs.patiently():
                record_changes(self._baseline, self._archive, until=until)
            forget_baseline(self._archive)
        elif self._root and not self._archive.exists():
            # The job ended before its first snapshot did, so no work had begun.
            self._archive.write(Manifest(str(self._root), [], [], []))


class Isolated(Workspace):
    """A worktree in the store. What has become of it is stored, in case this process dies."""

    def __init__(self, folder: JobFolder, spec: WorkspaceSpec) -> None:
        # Work in place does not pay for this import.
        from claude_orchestrator.workspace.worktree import Worktree, WorktreeState

        assert spec.worktree is not None
        state = WorktreeState(**vars(spec.worktree), ready=None, sidelined={}, litter={})
        if folder.has("worktree"):
            state = folder.read("worktree", WorktreeState)
        self._worktree = Worktree(state)
        self._archive = archive_of(folder)
        self._folder = folder
        self._spec = spec

    def prepare(self, keeper: AnyKeeper) -> None:
        spec = self._spec
        # The caller waits for this record, so that what it edits next is not in the worktree.
        with programs.on_stall(self._store):
            self._worktree.fix_base()
        self._store()
        needs_setup = self._worktree.open(spec.setup)
        Path(spec.cwd).mkdir(parents=True, exist_ok=True)
        if needs_setup and spec.setup:
            failure = run_step(keeper, "setup", spec.setup, spec.cwd, leave_background=True)
            if failure:
                raise SetupFailed(f"{failure}\nClaude was not started. Mend `setup` and try again.")
        self._worktree.mark_ready(spec.setup)
        self._store()

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        try:
            with self._worktree.checking():
                yield
        finally:
            self._store()

    def record(self) -> None:
        self._worktree.record(self._archive, *self._worktree.commit())

    def finish(self, until: float | None = None) -> None:
        """Nobody else writes in a worktree, so `until` plays no part."""
        worktree = self._worktree
        is_damaged = worktree.state.ready is not None and not worktree.is_intact()
        with programs.patiently():
            try:
                shortfall = self._save()
            except (OrchestratorError, OSError, programs.ProgramStopped) as error:
                raise self._set_aside(error) from error
            # One that was never made ready may hold the locks of a git that was killed.
            if not self._spec.reuse_worktree or worktree.state.ready is None:
                worktree.remove()
        if shortfall:
            raise shortfall
        if is_damaged:
            raise GitError(
                f"The worktree {worktree.folder} lost its link to the repository while the job "
                "ran. Your checkout was not touched, and any changed files are on the result's "
                "branch.",
                code="WORKTREE_DAMAGED",
            )

    def _save(self) -> OrchestratorError | None:
        """Returns what to raise if the branch has the work and `changes` lacks some of it."""
        worktree = self._worktree
        tip, uncovered = worktree.commit()
        self.branch = worktree.publish(self._archive, tip, uncovered)
        try:
            worktree.record(self._archive, tip, uncovered)
        except programs.ProgramStopped as stopped:
            worktree.record(self._archive, tip, uncovered, with_filtered=False)
            return stopped.explained(
                f"A git filter was stuck. The work is whole on the branch {self.branch}, but "
                "`changes` names the files that have a filter only as `uncovered`."
            )
        return None

    def _set_aside(self, error: Exception) -> OrchestratorError:
        """Keep the files out of the way of the next job that is given this worktree."""
        if not self._worktree.folder.exists() or (self.branch and not self._folder.path.exists()):
            self._worktree.remove()
            return GitError(f"The work could not be recorded, since its folder is gone: {error}")
        # These are the only copy, so they are kept even if the job's folder has been deleted.
        self._folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        kept = self._worktree.folder.rename(self._folder.unsaved)
        self._folder.keep.touch()
        self._worktree.remove()
        if isinstance(error, programs.ProgramStopped):
            return error.explained(
                f"git or a filter was stuck, so the work is not committed. It is kept in {kept}."
            )
        return GitError(
            f"The work could not be committed: {error} Its files are kept in {kept}.",
            code=getattr(error, "code", None),
        )

    def _store(self) -> None:
        self._folder.write("worktree", self._worktree.state)
