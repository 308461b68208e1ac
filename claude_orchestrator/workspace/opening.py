"""Choosing the kind of workspace that a job's spec calls for."""

from __future__ import annotations

from pathlib import Path

from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.workspace.spec import WorkspaceSpec
from claude_orchestrator.workspace.versions import archive_of, archives_of
from claude_orchestrator.workspace.workspace import InPlace, Unprotected, Workspace


def open_workspace(folder: JobFolder, spec: WorkspaceSpec) -> Workspace:
    """The job's workspace as it stands, in its keeper or after that has died."""
    if spec.worktree:
        # Work in place does not pay for this import.
        from claude_orchestrator.workspace.isolated import Isolated

        return Isolated(folder, spec)
    previous = archives_of([spec.follows] if spec.follows else [])
    return InPlace(archive_of(folder), Path(spec.cwd), spec.track, previous)


def protection_of(home: Path, spec: WorkspaceSpec) -> Unprotected:
    """What keeps `protect` for the job or request whose folder is `home`."""
    if not spec.protect:
        return Unprotected()
    from claude_orchestrator.workspace.protection import Protection

    return Protection(home, Path(spec.cwd), spec.protect, is_shared=spec.worktree is None)
