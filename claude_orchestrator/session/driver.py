"""A session, inside its keeper: prepare the folder, start the CLI, serve it, and clear up."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from claude_orchestrator.errors import Cancelled, GitError, JobLost, StoreError
from claude_orchestrator.jobs.scratch import delete_scratch
from claude_orchestrator.jobs.state import STOPPED
from claude_orchestrator.jobs.store import JobFolder, read_record
from claude_orchestrator.session.desk import Desk
from claude_orchestrator.session.ledger import Entry
from claude_orchestrator.session.log import LogWriter, newest_part
from claude_orchestrator.session.monitor import Monitor
from claude_orchestrator.session.spec import RequestRecord, SessionKeeper, SessionSpec, SessionState
from claude_orchestrator.session.terminals import InPane, OnPty, pane_of
from claude_orchestrator.workspace.workspace import LAST_WORK_SECONDS, Workspace, open_workspace

SPEC, STATE = SessionSpec, SessionState

# Stopped by its owner, or left by a person.
_ORDERLY = (STOPPED, "SESSION_ENDED")


def drive(keeper: SessionKeeper) -> None:
    spec = keeper.spec
    log = LogWriter(keeper.folder.path / "output")
    desk = Desk(keeper, log)
    workspace = _workspace(keeper.folder, spec)
    try:
        workspace.prepare(keeper)
        monitor = desk.monitor = _start(keeper, log)
        monitor.console.await_ready(trust=bool(spec.trust), timeout=spec.start_timeout)
        keeper.update(status="running", ready_at=time.time())
        desk.serve(monitor)
    except Exception as raised:
        ending = keeper.explain(raised)
    try:
        _stop(keeper, desk.monitor)
    finally:
        desk.close(ending)
        _finish(keeper, workspace)
    if ending.code not in _ORDERLY:
        raise ending


def recover(folder: JobFolder) -> None:
    """Do the clearing up that the keeper did not live to do."""
    spec, state = folder.read("spec", SessionSpec), folder.read_state(SessionState)
    delete_scratch(spec.scratch)
    if spec.pane:
        pane_of(spec).close()
    _, last_output = newest_part(folder.path / "output") or (0, state.created_at)
    lost = JobLost(f"The session's keeper died. To go on, use resume={state.session_id!r}.")
    for path in folder.path.glob("requests/*/request.json"):
        # A damaged request says so itself, and must not cost the session its work.
        with contextlib.suppress(StoreError):
            entry = Entry(path, read_record(path, RequestRecord), Path(spec.cwd))
            entry.abandon(lost, last_output + LAST_WORK_SECONDS)
    workspace = _workspace(folder, spec)
    try:
        workspace.finish()
    finally:
        folder.update_state(branch=workspace.branch)


def _workspace(folder: JobFolder, spec: SessionSpec) -> Workspace:
    """In place, each request records its own changes, and the session as a whole records none."""
    return open_workspace(folder, spec) if spec.worktree else Workspace()


def _finish(keeper: SessionKeeper, workspace: Workspace) -> None:
    try:
        workspace.finish()
    except Cancelled as cut_short:
        # A stop is how a session ends, so this must not pass for one.
        raise GitError(str(cut_short)) from None
    finally:
        keeper.remember(branch=workspace.branch)


def _start(keeper: SessionKeeper, log: LogWriter) -> Monitor:
    def on_output(data: bytes) -> None:
        try:
            log.add(data)
        except StoreError as error:
            keeper.halt(error)

    spec = keeper.spec
    argv = spec.whole_argv()
    keeper.check()
    terminal = (InPane if spec.pane else OnPty)(keeper, argv, on_output)
    keeper.note(pid=terminal.pid, argv=argv)
    return Monitor(keeper, terminal)


def _stop(keeper: SessionKeeper, monitor: Monitor | None) -> None:
    try:
        if monitor:
            keeper.remember(screen=monitor.terminal.screen())
            monitor.terminal.stop()
            keeper.remember(exit_code=monitor.terminal.exit_code)
    finally:
        if keeper.spec.pane:
            pane_of(keeper.spec).close()
        keeper.children.sweep()
        delete_scratch(keeper.spec.scratch)
