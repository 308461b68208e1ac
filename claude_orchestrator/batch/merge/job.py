"""`MergeJob`: the handle on a merge."""

from __future__ import annotations

import dataclasses
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from claude_orchestrator.batch.merge.spec import MergeSpec
from claude_orchestrator.batch.merges import MergeRecord, MergeResult
from claude_orchestrator.batch.task import Given
from claude_orchestrator.display.progress import JobWithProgress
from claude_orchestrator.headless.options import Check
from claude_orchestrator.jobs import locks, store
from claude_orchestrator.workspace.changes import Changes
from claude_orchestrator.workspace.commits import manifest_between
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.spec import WorktreePlan
from claude_orchestrator.workspace.versions import archive_of


class MergeJob(JobWithProgress):
    """A handle on a merge, from `Batch.merge(wait=False)`, `attach` or `list`.

    Its `status` is "starting", "running", "done", "failed" or "cancelled". The branch is changed
    only at the very end, so cancelling leaves it as it was. The next merge then reuses the results
    of the checks that had ended.
    """

    _KIND = "merge"
    # What `publish` needs and the store lacks. Only the handle from `merge` has it.
    _in_process: tuple[Given, Sequence[Check]] | None = None

    @property
    def result(self) -> MergeResult | None:
        """What the merge made. It is None unless the merge is "done"."""
        if self.status != "done":
            return None
        stored = self._link.folder.read("result", MergeRecord).result
        return dataclasses.replace(stored, _in_process=self._in_process)

    @property
    def changes(self) -> Changes | None:
        """Everything that the branch adds to `onto`. It is None unless the merge is "done"."""
        if (merged := self.result) is None:
            return None
        folder, archive = self._link.folder, archive_of(self._link.folder)
        # Few callers ask, so the files are copied only now.
        with locks.holding(f"changes:{self.job_id}", "Another process is at it.", wait=600):
            if not archive.exists():
                root, branch, onto = folder.read("spec", MergeSpec).root, merged.branch, merged.onto
                plan = WorktreePlan(
                    root=root, home="", branch=branch, base=onto, start=onto, message=""
                )
                with store.storing(archive.folder):
                    found = manifest_between(Git(Path(root)), plan, merged.commit, archive)
                    # No run made these commits, so `discard` must not take them for a run's.
                    archive.write(found._replace(branch=branch, has_foreign=True))
        return Changes(archive.folder)

    def wait(self, timeout: float | None = None) -> MergeResult:
        """Wait until the merge has ended, and return what it made.

        Raises:
            WaitTimeout: `timeout` passed. The merge goes on.
            OrchestratorError: The merge failed or was cancelled, and the branch is as it was.
        """
        self._wait_for_end(timeout)
        if error := self.error:
            raise error
        result = self.result
        assert result is not None
        return result

    def __await__(self) -> Generator[Any, None, MergeResult]:
        return super().__await__()

    def _outcome_text(self) -> str:
        return str(self.result or f"{self._link.state().title}: {self.status}")
