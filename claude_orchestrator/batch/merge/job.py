"""`MergeJob`: the handle on a merge."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Generator
from typing import Any, Self

from claude_orchestrator.batch.merges import MergeRecord, MergeResult
from claude_orchestrator.display.progress import Display, Frame, open_display
from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.job import KeeperJob
from claude_orchestrator.text import duration_text, one_line


class MergeJob(KeeperJob):
    """A handle on a merge, from `Batch.merge(wait=False)`, `attach` or `list`.

    Its `status` is "starting", "running", "done", "failed" or "cancelled". The branch moves only
    at the very end, and the verdicts of the checks so far are kept for the next merge.
    """

    _KIND = "merge"
    _shower: threading.Thread | None = None

    @property
    def result(self) -> MergeResult | None:
        """What the merge made. None unless it is done."""
        is_done = self.status == "done"
        return self._link.folder.read("result", MergeRecord).result if is_done else None

    def wait(self, timeout: float | None = None) -> MergeResult:
        """Wait until the merge has ended, and return what it made.

        Raises:
            WaitTimeout: `timeout` passed. The merge goes on.
            OrchestratorError: The merge failed or was cancelled, and the branch is as it was.
        """
        try:
            super().wait(timeout)
        finally:
            if self._shower and self._is_at_rest():
                self._shower.join()
        return self._link.folder.read("result", MergeRecord).result

    def __await__(self) -> Generator[Any, None, MergeResult]:
        return super().__await__()

    def _show_progress(self) -> Self:
        self._shower = threading.Thread(target=self._show, args=[open_display(True)], daemon=True)
        self._shower.start()
        return self

    def _show(self, display: Display) -> None:
        clock, outcome = Deadline(None), "stopped"
        with contextlib.suppress(OrchestratorError):
            title = self._link.state().title
            for _, event in self._link.events():
                if event.get("subtype") == "merge":
                    display.log(event["line"])
                    display.show(Frame(f"{title}: {duration_text(clock.elapsed)}"))
            outcome = str(self.result or f"{title}: {self.status}")
        display.close(Frame(f"{one_line(outcome, 200)} · {duration_text(clock.elapsed)}"))
