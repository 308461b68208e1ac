"""The keeper's side of a request: its record, and the changes that it made."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.git.command import find_root
from claude_orchestrator.git.tracking import InPlace
from claude_orchestrator.git.versions import Archive
from claude_orchestrator.jobs.store import JobFolder, read_json, write_json
from claude_orchestrator.session.request import OVER, record_file


class Entry:
    """One request's stored record."""

    def __init__(self, folder: JobFolder, request_id: str, cwd: Path) -> None:
        self.request_id = request_id
        self._file = record_file(folder, request_id)
        self._cwd = cwd
        self._tracker: InPlace | None = None
        self._trouble: OrchestratorError | None = None
        self.record: dict[str, Any] = read_json(self._file) if self._file.exists() else {}

    def update(self, **facts: Any) -> None:
        if not facts.items() <= self.record.items():
            self.record |= facts
            self._file.parent.mkdir(parents=True, exist_ok=True)
            write_json(self._file, self.record)

    def watch_files(self) -> None:
        """Take the snapshot that the changes are measured from."""
        if find_root(self._cwd):
            tracker = InPlace(self._archive(), self._cwd)
            try:
                tracker.begin()
                self._tracker = tracker
            except OrchestratorError as error:
                self._trouble = error

    def record_changes(self, until: float | None = None) -> None:
        """Store what changed since the snapshot, for `close` to publish."""
        try:
            if self._tracker:
                self._tracker.finish(until)
                self.record["tracked"] = True
        except OrchestratorError as error:
            self._trouble = error

    def close(self, status: str, error: OrchestratorError | None, **facts: Any) -> None:
        """Store the outcome. It is a failure if the changes could not be stored with it."""
        if self._trouble and not error:
            status, error = "failed", self._trouble
        self.update(status=status, error=error and error.to_dict(), ended_at=time.time(), **facts)

    def abandon(self, error: OrchestratorError, until: float) -> None:
        """Close the request of a keeper that died. Files touched after `until` are not its work."""
        if self.record["status"] not in OVER:
            if self.record.get("accepted_at") and find_root(self._cwd):
                self._tracker = InPlace(self._archive(), self._cwd)
            self.record_changes(until)
            self.close("failed", error)

    def _archive(self) -> Archive:
        return Archive(self._file.with_name("changes"))
