"""The keeper's side of a request: its record, and the changes that it made."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.jobs.programs import ProgramStopped
from claude_orchestrator.jobs.state import StoredError
from claude_orchestrator.jobs.store import write_json
from claude_orchestrator.session.spec import RequestRecord
from claude_orchestrator.workspace.git import find_root
from claude_orchestrator.workspace.versions import Archive
from claude_orchestrator.workspace.workspace import InPlace, Workspace


class Entry:
    """One request's stored record."""

    def __init__(self, file: Path, record: RequestRecord, cwd: Path) -> None:
        self.request_id = file.parent.name
        self.record = record
        self._file = file
        self._cwd = cwd
        self._workspace: Workspace | None = None
        self._trouble: OrchestratorError | None = None

    def save(self) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        write_json(self._file, self.record)

    def update(self, **facts: Any) -> None:
        if not facts.items() <= vars(self.record).items():
            self.record = self.record.replace(**facts)
            self.save()

    def watch_files(self) -> None:
        """Take the snapshot that the changes are measured from."""
        if root := find_root(self._cwd):
            workspace = InPlace(self._archive(), root, self._cwd)
            try:
                workspace.prepare()
                self._workspace = workspace
            except OrchestratorError as error:
                self._trouble = error

    def record_changes(self, until: float | None = None) -> None:
        """Store what changed since the snapshot, for `close` to publish."""
        try:
            if self._workspace:
                self._workspace.finish(until)
                self.record = self.record.replace(tracked=True)
        except OrchestratorError as error:
            self._trouble = error
        except ProgramStopped as stopped:
            self._trouble = stopped.reason

    def close(self, status: str, error: OrchestratorError | None, **facts: Any) -> None:
        """Store the outcome. It is a failure if the changes could not be stored with it."""
        if self._trouble and not error:
            status, error = "failed", self._trouble
        self.update(status=status, error=StoredError.of(error), ended_at=time.time(), **facts)

    def abandon(self, error: OrchestratorError, until: float) -> None:
        """Close the request of a keeper that died. Files touched after `until` are not its work."""
        if not self.record.ended:
            if self.record.accepted_at and (root := find_root(self._cwd)):
                self._workspace = InPlace(self._archive(), root, self._cwd)
            self.record_changes(until)
            self.close("failed", error)

    def _archive(self) -> Archive:
        return Archive(self._file.with_name("changes"))
