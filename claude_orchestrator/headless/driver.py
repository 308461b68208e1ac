"""A headless job, inside its keeper: prepare the workspace, do the work, and clear up.

A run's work is one turn. A conversation's is to take turns until it is stopped: see `serving.py`.
"""

from __future__ import annotations

import os
from typing import Protocol

from claude_orchestrator.claude.holding import AnswerCall
from claude_orchestrator.claude.start.placeholders import clear_up_after_bash
from claude_orchestrator.claude.start.trust import lend_trust, withdraw_trust
from claude_orchestrator.claude.stream.turn import Turn
from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.headless.attempts import TurnRunner, result_record
from claude_orchestrator.headless.process import RunKeeper
from claude_orchestrator.headless.processes import Processes
from claude_orchestrator.headless.spec import ResultRecord, RunSpec, RunState, Steer
from claude_orchestrator.jobs import tree
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.scratch import delete_scratch
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.workspace.opening import open_workspace, protection_of
from claude_orchestrator.workspace.workspace import LAST_WORK_SECONDS, Workspace

SPEC, STATE = RunSpec, RunState
ORDERS = (AnswerCall, Steer)


class Work(Protocol):
    def take_orders(self) -> None: ...

    def run(self) -> None: ...

    def conclude(self, of_work: OrchestratorError | None) -> OrchestratorError | None:
        """Once no process is left. Returns why the job has failed, if it has."""


def drive(keeper: RunKeeper) -> None:
    workspace = open_workspace(keeper.folder, keeper.spec)
    processes = Processes(keeper, stays_warm=False)
    carry_out(keeper, workspace, processes, TurnRunner(keeper, workspace, processes))


def carry_out(keeper: RunKeeper, workspace: Workspace, processes: Processes, work: Work) -> None:
    spec, of_work, trusted = keeper.spec, None, None
    if spec.sandbox:
        os.environ["PATH"] = spec.sandbox.safe_path(os.environ)
    try:
        with keeper.meanwhile(work.take_orders):
            workspace.prepare(keeper)
            # In place, the caller has completed the command line, so as to start the CLI early.
            if spec.worktree:
                from claude_orchestrator.claude.start.configuring import configured

                keeper.spec, env = configured(spec, keeper.private.env)
                keeper.private = keeper.private.replace(env=env)
            if trusted := spec.worktree if spec.load_settings else None:
                lend_trust(trusted, keeper.private.env, accept=False)
            processes.spare_what_setup_left()
            keeper.update(status="running")
            work.run()
    except Exception as raised:
        of_work = keeper.explain(raised)
    processes.end()
    keeper.children.sweep()
    clear_up_after_bash(keeper.spec)
    delete_scratch(spec.scratch)
    if trusted:
        withdraw_trust(trusted.folder, keeper.private.env)
    if error := work.conclude(of_work):
        raise error


def recover(folder: JobFolder) -> None:
    """Make the result that the keeper did not live to write."""
    spec, state = folder.read("spec", RunSpec), folder.read_state(RunState)
    # A conversation outlives a turn whose end it could not store.
    if not (state.turn_of and JobLink(JobFolder.of(state.turn_of), RunState).is_alive()):
        if state.turn_of:
            tree.end_marked(state.turn_of)
        clear_up_after_bash(spec)
        delete_scratch(spec.scratch)
    if folder.has("result"):
        folder.update_state(cost_usd=folder.read("result", ResultRecord).cost_usd)
        return
    turn, workspace = Turn(resumed=spec.resumed), Workspace()
    for _, event in JobLink(folder, RunState).events(follow=False):
        turn.add(event)
    if state.holds_prompt:
        turn.note_unbegun()
    last_event = folder.events.stat().st_mtime
    try:
        if state.turn_of:
            from claude_orchestrator.workspace.turns import TurnWorkspace

            workspace = TurnWorkspace(folder, spec)
        else:
            workspace = open_workspace(folder, spec)
        until = last_event + LAST_WORK_SECONDS
        try:
            turn.restored.update(protection_of(folder.path, spec).recover(until))
        finally:
            workspace.finish(until)
    finally:
        record = result_record(spec, turn, max(0, last_event - state.created_at))
        folder.write("result", record.replace(branch=workspace.branch))
        folder.update_state(cost_usd=turn.cost_usd)
