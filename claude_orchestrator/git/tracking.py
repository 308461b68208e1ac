"""The two ways in which a job's changes are followed, behind one interface."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from claude_orchestrator.errors import GitError, OrchestratorError, SetupFailed
from claude_orchestrator.git.baseline import (
    forget_baseline,
    has_baseline,
    load_baseline,
    take_baseline,
)
from claude_orchestrator.git.command import find_root
from claude_orchestrator.git.compare import record_changes
from claude_orchestrator.git.versions import Archive, Manifest
from claude_orchestrator.jobs import locks
from claude_orchestrator.jobs.bash import run_step
from claude_orchestrator.jobs.keeper import Keeper
from claude_orchestrator.jobs.store import JobFolder

# After a keeper's death, a file touched this long after its last sign of life is someone else's.
LAST_WORK_SECONDS = 5


def archive_of(folder: JobFolder) -> Archive:
    return Archive(folder.path / "changes")


def finish_late(folder: JobFolder, ended_at: float) -> None:
    """Record the changes of an ended job whose keeper could not, as on a disk that was full."""
    archive = archive_of(folder)
    if has_baseline(archive):
        with (
            contextlib.suppress(OrchestratorError, OSError),
            locks.holding(f"changes:{folder.job_id}", "Another process is at it.", wait=600),
        ):
            InPlace(archive, folder.path).finish(ended_at)


class InPlace:
    """Follows the checkout that holds `cwd`; outside git it does nothing."""

    def __init__(self, archive: Archive, cwd: Path) -> None:
        self._archive = archive
        self._cwd = cwd
        self._root = find_root(cwd)
        self._baseline = load_baseline(archive)

    def begin(self) -> None:
        if self._root:
            self._baseline = take_baseline(self._root, self._archive)
            inside = self._cwd.relative_to(self._root)
            if self._baseline.ignored.keys() & set(map(str, (inside, *inside.parents))):
                self._baseline.unseen.append(str(inside))
            self._baseline.save(self._archive)

    def checking(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def record(self, until: float | None = None) -> None:
        """Write down the changes so far."""
        if self._baseline:
            record_changes(self._baseline, self._archive, until=until)

    def finish(self, until: float | None = None) -> None:
        """Write down the changes for good. There is never a branch to return."""
        self.record(until)
        if self._baseline:
            forget_baseline(self._archive)
        elif self._root and not self._archive.exists():
            # The job ended before its first snapshot did, so no work had begun.
            self._archive.write(Manifest(str(self._root), [], [], []))


class InWorktree:
    """Follows a planned worktree. What has become of it is stored, in case this process dies."""

    def __init__(self, folder: JobFolder, plan: dict[str, Any], *, reused: bool = False) -> None:
        from claude_orchestrator.git.worktree import Worktree

        self.worktree = Worktree(**(folder.read("worktree") if folder.has("worktree") else plan))
        self._folder = folder
        self._reused = reused

    def prepare(self, keeper: Keeper) -> None:
        """Open the worktree, and run the job's `setup` in it."""
        setup = keeper.spec["setup"]
        with keeper.watchful():
            needs_setup = self.worktree.open(setup)
        Path(keeper.spec["cwd"]).mkdir(parents=True, exist_ok=True)
        if needs_setup and (failure := run_step(keeper, "setup", setup, leave_background=True)):
            raise SetupFailed(f"{failure}\nClaude was not started. Mend `setup` and try again.")
        with keeper.watchful():
            self.worktree.mark_ready(setup)
        self._store()

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        try:
            with self.worktree.checking():
                yield
        finally:
            self._store()

    def record(self) -> None:
        self.worktree.save(archive_of(self._folder), final=False)

    def finish(self, until: float | None = None) -> str | None:
        """Put the work on the branch, and return its name if there is any work.

        Nobody else writes in a worktree, so `until` plays no part.
        """
        try:
            has_work = self.worktree.save(archive_of(self._folder))
        except (OrchestratorError, OSError) as error:
            # Out of the way of the next job that is given this worktree.
            kept = self.worktree.folder.rename(self._folder.path / "unsaved")
            self._folder.keep.touch()
            self.worktree.remove()
            raise GitError(
                f"The work could not be committed: {error} Its files are kept in {kept}.",
                code=getattr(error, "code", None),
            ) from error
        if not self._reused:
            self.worktree.remove()
        return self.worktree.branch if has_work else None

    def damage(self) -> GitError | None:
        """Ask before `finish`."""
        if self.worktree.ready is None or self.worktree.is_intact():
            return None
        return GitError(
            f"The worktree {self.worktree.folder} lost its link to the repository while the job "
            "ran. Your checkout was not touched, and any changed files are on the result's branch.",
            code="WORKTREE_DAMAGED",
        )

    def _store(self) -> None:
        self._folder.write("worktree", self.worktree.to_dict())
