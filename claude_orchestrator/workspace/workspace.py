"""Where a job works, what it changed there, and how that is kept."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.jobs import locks, programs
from claude_orchestrator.jobs.keeper import AnyKeeper
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.workspace.baseline import (
    Baseline,
    forget_baseline,
    has_baseline,
    load_baseline,
    survey,
    take_baseline,
)
from claude_orchestrator.workspace.compare import record_changes
from claude_orchestrator.workspace.git import recorded_root
from claude_orchestrator.workspace.versions import Archive, Manifest, archive_of

# After a keeper's death, a file touched this long after its last sign of life is someone else's.
LAST_WORK_SECONDS = 5


class Workspace:
    """What a driver asks of any workspace. By itself it keeps no record.

    Attributes:
        branch: After `finish`, the branch that holds the work, if there is one.
    """

    branch: str | None = None

    def prepare(self, keeper: AnyKeeper | None = None) -> None:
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


class Unprotected:
    """What a driver asks of `protect`. Each method but the first returns what it has put back."""

    def begin(self) -> None:
        """Copy the protected files."""

    def restore(self, *, after_check: bool = False) -> list[str]:
        """Save what differs, and put it back. A check may leave ignored files, as its output."""
        return []

    def end(self) -> list[str]:
        """Restore for the last time, even if the job has been stopped, and drop the copies."""
        return []

    def recover(self, until: float) -> list[str]:
        """`end` for a keeper that died. What was touched after `until` may be someone else's."""
        return []


def finish_late(folder: JobFolder, ended_at: float | None) -> None:
    """Record the changes of an ended job whose keeper could not, as on a disk that was full."""
    archive = archive_of(folder)
    if has_baseline(archive):
        with (
            contextlib.suppress(OrchestratorError, OSError),
            locks.holding(f"changes:{folder.job_id}", "Another process is at it.", wait=600),
            programs.after_keeper(),
        ):
            if has_baseline(archive):
                InPlace(archive, folder.path).finish(ended_at)


class InPlace(Workspace):
    """The user's own checkout or folder. Outside git, only what `track` covers is recorded.

    Args:
        previous: The archives with which this one may have contents in common.
    """

    def __init__(
        self,
        archive: Archive,
        cwd: Path,
        track: bool | Sequence[str] = False,
        previous: Sequence[Archive] = (),
    ) -> None:
        self.archive = archive
        self._cwd = cwd
        self._track = track
        self._previous = previous
        self._root = recorded_root(cwd, track)
        self._baseline = load_baseline(archive)
        self._last_commit = ""

    def prepare(self, keeper: AnyKeeper | None = None) -> None:
        if self._root:
            self._baseline = take_baseline(self._survey(), self.archive)
            self._baseline.save(self.archive)

    def record(self) -> None:
        if self._baseline:
            record_changes(self._baseline, self.archive)

    def finish(self, until: float | None = None) -> None:
        if self._baseline:
            with programs.patiently():
                self._last_commit = record_changes(self._baseline, self.archive, until=until)
            forget_baseline(self.archive)
            self.archive.share_with(self._previous)
        elif self._root and not self.archive.exists():
            # The job ended before its first snapshot did, so no work had begun.
            self.archive.write(Manifest(str(self._root), [], [], []))
            self.archive.keep_only([])

    def _survey(self) -> Baseline:
        return survey(self._cwd, self._track)
