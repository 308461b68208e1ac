"""A session, inside its keeper: prepare the folder, start the CLI, serve it, and clear up."""

from __future__ import annotations

import time
from pathlib import Path

from claude_orchestrator.claude.instructions import system_prompt_flags
from claude_orchestrator.errors import JobLost, StoreError
from claude_orchestrator.git.tracking import LAST_WORK_SECONDS, InWorktree
from claude_orchestrator.jobs.keeper import Keeper
from claude_orchestrator.jobs.scratch import delete_scratch
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.session.desk import STOPPED, Desk
from claude_orchestrator.session.ledger import Entry
from claude_orchestrator.session.log import LogWriter, newest_part
from claude_orchestrator.session.monitor import Monitor
from claude_orchestrator.session.terminals import InPane, OnPty, pane_of

# Stopped by its owner, or left by a person.
_ORDERLY = (STOPPED, "SESSION_ENDED")


def drive(keeper: Keeper) -> None:
    spec = keeper.spec
    log = LogWriter(keeper.folder.path / "output")
    desk = Desk(keeper, log)
    worktree = InWorktree(keeper.folder, spec["worktree"]) if spec["worktree"] else None
    try:
        if worktree:
            worktree.prepare(keeper)
        monitor = desk.monitor = _start(keeper, log)
        monitor.console.await_ready(trust=bool(spec["trust"]), timeout=spec["start_timeout"])
        keeper.update(status="running", ready_at=time.time())
        desk.serve(monitor)
    except Exception as raised:
        ending = keeper.explain(raised)
    try:
        _stop(keeper, desk.monitor)
    finally:
        desk.close(ending)
        if worktree:
            damage = worktree.damage()
            keeper.state["branch"] = worktree.finish()
            ending = damage or ending
    if ending.code not in _ORDERLY:
        raise ending


def recover(folder: JobFolder) -> None:
    """Do the clearing up that the keeper did not live to do."""
    spec, state = folder.read("spec"), folder.read_state()
    delete_scratch(spec["scratch"])
    if spec["pane"]:
        pane_of(spec).close()
    _, last_output = newest_part(folder.path / "output") or (0, state["created_at"])
    lost = JobLost(f"The session's keeper died. To go on, use resume={state['session_id']!r}.")
    for record in folder.path.glob("requests/*/request.json"):
        entry = Entry(folder, record.parent.name, Path(spec["cwd"]))
        entry.abandon(lost, last_output + LAST_WORK_SECONDS)
    if spec["worktree"]:
        folder.write("state", {**state, "branch": InWorktree(folder, spec["worktree"]).finish()})


def _start(keeper: Keeper, log: LogWriter) -> Monitor:
    def on_output(data: bytes) -> None:
        try:
            log.add(data)
        except StoreError as error:
            keeper.halt(error)

    spec = keeper.spec
    project = Path(spec["cwd"]) if spec["project_instructions"] else None
    system = system_prompt_flags(Path(spec["scratch"], "system.md"), spec["appended"], project)
    argv = spec["argv"] + system
    keeper.check()
    terminal = (InPane if spec["pane"] else OnPty)(keeper, argv, on_output)
    keeper.note(pid=terminal.pid, argv=argv)
    return Monitor(keeper, terminal)


def _stop(keeper: Keeper, monitor: Monitor | None) -> None:
    try:
        if monitor:
            keeper.state["screen"] = monitor.terminal.screen()
            monitor.terminal.stop()
            keeper.state["exit_code"] = monitor.terminal.exit_code
    finally:
        if keeper.spec["pane"]:
            pane_of(keeper.spec).close()
        keeper.children.sweep()
        delete_scratch(keeper.spec["scratch"])
