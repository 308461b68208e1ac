"""A session, inside its keeper: prepare the folder, start the CLI, serve it, and clear up."""

from __future__ import annotations

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from claude_orchestrator.claude.holding import AnswerCall
from claude_orchestrator.claude.screen import dialogs, keys
from claude_orchestrator.claude.screen.status import Status, read_status
from claude_orchestrator.claude.start.bash_sandbox import check_not_switched_off
from claude_orchestrator.claude.start.configuring import configured
from claude_orchestrator.claude.start.placeholders import clear_up_after_bash
from claude_orchestrator.claude.start.settings import config_folder
from claude_orchestrator.claude.start.trust import (
    give_trust,
    lend_trust,
    remember_trust,
    withdraw_trust,
)
from claude_orchestrator.errors import (
    Cancelled,
    CliFailed,
    DeadlineExceeded,
    GitError,
    JobLost,
    NotTrusted,
    OrchestratorError,
    SessionError,
    StoreError,
    TmuxError,
)
from claude_orchestrator.interactive import mod
from claude_orchestrator.interactive.held_calls import HeldDialogs
from claude_orchestrator.interactive.hooks import HookListener, editor_text
from claude_orchestrator.interactive.log import LogWriter, newest_part
from claude_orchestrator.interactive.machine import messages as m
from claude_orchestrator.interactive.machine.machine import Machine
from claude_orchestrator.interactive.machine.operations import UNRESPONSIVE
from claude_orchestrator.interactive.machine.submitting import interrupted
from claude_orchestrator.interactive.request import RequestWriter, record_file, record_files
from claude_orchestrator.interactive.runner import Runner
from claude_orchestrator.interactive.spec import (
    RequestRecord,
    SessionKeeper,
    SessionSpec,
    SessionState,
)
from claude_orchestrator.interactive.spending import Spending
from claude_orchestrator.interactive.terminals import InPane, OnPty
from claude_orchestrator.interactive.tmux.server import Pane
from claude_orchestrator.interactive.turn_record import TurnRecord
from claude_orchestrator.jobs import programs
from claude_orchestrator.jobs.deadline import POLL_SECONDS, Deadline, poll
from claude_orchestrator.jobs.scratch import delete_scratch
from claude_orchestrator.jobs.state import STOPPED, Order
from claude_orchestrator.jobs.store import JobFolder, read_record, storing
from claude_orchestrator.workspace.opening import open_workspace, protection_of
from claude_orchestrator.workspace.workspace import LAST_WORK_SECONDS, Unprotected, Workspace

SPEC, STATE = SessionSpec, SessionState
ORDERS = (m.Ask, m.Compact, m.Interrupt, m.SendKeys, m.ShowScreen, AnswerCall)

# Stopped by its owner, or left by a person.
_ORDERLY = (STOPPED, "SESSION_ENDED")
_LAST_SCREEN_SECONDS = 2
_TRANSCRIPT_SECONDS = 2
# The status file cannot be waited on, so it is read often just after a hook.
_EAGER_SECONDS, _EAGER_POLL_SECONDS = 0.5, 0.004
# A snapshot is left to end if it does so this soon, so that the request has its changes.
_QUICK_SNAPSHOT_SECONDS = 1.0


def drive(keeper: SessionKeeper) -> None:
    runner, worktree = SessionRunner(keeper), keeper.spec.worktree
    if keeper.spec.sandbox:
        os.environ["PATH"] = keeper.spec.sandbox.safe_path(os.environ)
    workspace = _workspace(keeper.folder, keeper.spec)
    # Each request puts back what it changed. This keeps a person's turns off the branch too.
    protection = protection_of(keeper.folder.path, keeper.spec) if worktree else Unprotected()
    try:
        with keeper.meanwhile(runner.step):
            workspace.prepare(keeper)
            protection.begin()
        if worktree:
            lend_trust(worktree, keeper.private.env, accept=bool(keeper.spec.trust))
        runner.serve()
    except Exception as raised:
        ending = keeper.explain(raised)
    if worktree and isinstance(ending, NotTrusted):
        ending.args = (f"Trust this repository, {worktree.root}, for its worktree. {ending}",)
    try:
        _stop(keeper, runner)
    finally:
        runner.end_request(ending)
        if worktree:
            withdraw_trust(worktree.folder, keeper.private.env)
        if keeper.spec.adds_config_root:
            withdraw_trust(keeper.spec.config_root, keeper.private.env)
        try:
            protection.end()
        finally:
            _finish(keeper, workspace)
    if ending.code not in _ORDERLY:
        raise ending


def recover(folder: JobFolder) -> None:
    """Do the clearing up that the keeper did not live to do."""
    spec, state = folder.read("spec", SessionSpec), folder.read_state(SessionState)
    clear_up_after_bash(spec)
    delete_scratch(spec.scratch)
    if spec.pane:
        with contextlib.suppress(programs.ProgramStopped):
            Pane.at(spec.pane).close()
    _, last_output = newest_part(folder.path / "output") or (0, state.created_at)
    lost = JobLost(f"The session's keeper died. To go on, use resume={state.session_id!r}.")
    for path in record_files(folder):
        # A damaged request says so itself, and must not cost the session its work.
        with contextlib.suppress(StoreError):
            request = RequestWriter(path, read_record(path, RequestRecord), spec)
            request.abandon(lost, last_output + LAST_WORK_SECONDS)
    workspace = _workspace(folder, spec)
    try:
        protection_of(folder.path, spec).recover(last_output)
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


def _stop(keeper: SessionKeeper, runner: SessionRunner) -> None:
    """The CLI is ended even if tmux is stuck. If tmux stays so, the dead pane is left."""
    try:
        with contextlib.suppress(programs.ProgramStopped, TmuxError), programs.patiently():
            if terminal := runner.terminal:
                try:
                    _keep_last_screen(keeper, terminal)
                finally:
                    terminal.stop()
                keeper.remember(exit_code=terminal.exit_code())
            if keeper.spec.pane:
                Pane.at(keeper.spec.pane).close()
    finally:
        keeper.children.sweep()
        runner.count_cost()
        clear_up_after_bash(keeper.spec)
        delete_scratch(keeper.spec.scratch)


def _keep_last_screen(keeper: SessionKeeper, terminal: OnPty | InPane) -> None:
    """The CLI works on meanwhile, so a stuck tmux is hardly waited for."""
    limit = Deadline(_LAST_SCREEN_SECONDS)
    late = TmuxError("tmux did not show the last screen.")
    with programs.supervised(lambda: late if limit.passed else None):
        keeper.remember(screen=terminal.screen())


class SessionRunner(Runner):
    """It takes orders from the start, while there is no `terminal` yet."""

    def __init__(self, keeper: SessionKeeper) -> None:
        spec = keeper.spec
        machine = Machine(
            time.monotonic(), has_hooks=True, has_person=bool(spec.pane), approves=spec.approves
        )
        super().__init__(machine, config_folder(keeper.private.env))
        self.terminal: OnPty | InPane | None = None
        self._keeper = keeper
        self._log = LogWriter(keeper.folder.path / "output")
        self._arrived: deque[m.Event] = deque()
        self._scratch = Path(spec.scratch)
        self._hooks = HookListener(self._scratch, keeper.children, self._on_hook)
        self._editor_text: Path | None = None
        self._request: RequestWriter | None = None
        self._turn: TurnRecord | None = None
        self._spending = Spending()
        self._held = HeldDialogs(keeper, self._hooks)
        self._eager = Deadline(0)

    def serve(self) -> None:
        """Start the CLI, and carry out orders until the session ends, which it does by raising."""
        keeper = self._keeper
        spec, env = configured(keeper.spec, keeper.private.env)
        keeper.spec, keeper.private, argv = spec, keeper.private.replace(env=env), spec.argv
        if spec.in_sandbox:
            check_not_switched_off(spec, env)
        if spec.adds_config_root:
            # The CLI asks about each added folder, and this one is our own.
            give_trust(spec.config_root, env)
        mod.install_mod(self._scratch)
        self.tell(m.AwaitReady(trust=bool(spec.trust), timeout=spec.start_timeout))
        exit_code = self._serve_cli([*argv, mod.mod_flag(self._scratch)])
        if not self.status and mod.is_forbidden(self._screen()):
            exit_code = self._serve_cli(argv)
        self.tell(m.Exited())
        raise self._ending(exit_code)

    def count_cost(self) -> None:
        """Take in what our mod has told."""
        for reading in mod.take_readings(self._scratch):
            if self._spending.session is None:
                self._arrived.append(m.ModLoaded())
            self._spending.add(reading)
        if self._spending.session != self._keeper.state.cost_usd:
            self._keeper.note(cost_usd=self._spending.session)

    def end_request(self, error: OrchestratorError | None) -> None:
        """End the open request, if any. Call it once its turn has ended, or the CLI is gone."""
        request, turn = self._request, self._turn
        self._request = self._turn = None
        if request is None:
            return
        if turn:
            self._held.drop()
            turn.read()
            request.record = request.record.replace(
                denials=turn.denials, cost_usd=self._spending.turn
            )
        request.record_changes()
        # Whoever sees the request end must find the session free.
        self._publish()
        request.close(error, log_end=self._log.size, session_id=self._keeper.state.session_id)

    def step(self) -> None:
        super().step()
        self._publish()

    def _serve_cli(self, argv: list[str]) -> int:
        """Returns its exit code."""
        keeper = self._keeper
        keeper.check()
        place = InPane if keeper.spec.pane else OnPty
        terminal = self.terminal = place(keeper, argv, self._on_output)
        keeper.note(pid=terminal.pid, argv=argv)
        while True:
            exit_code = terminal.exit_code()
            self.step()
            if exit_code is not None:
                return exit_code
            if not self._arrived:
                keeper.serve(POLL_SECONDS if self._eager.passed else _EAGER_POLL_SECONDS)

    def _arrivals(self) -> Iterator[m.Event]:
        keeper = self._keeper
        if self.terminal:
            keeper.children.pump(0)
            # Nothing may be typed or let through once the session has been told to stop.
            if reason := keeper.stop_reason():
                raise reason
            self.count_cost()
        if self._editor_text and not self._editor_text.exists():
            self._editor_text = None
            yield m.EditorRan()
        self._held.see(self.status)
        for order in keeper.take_orders():
            try:
                if isinstance(order, AnswerCall):
                    self._held.answer(order)
                    continue
                if isinstance(order, m.ShowScreen):
                    keeper.answer(order, self._screen())
                    continue
                if isinstance(order, m.Ask):
                    self._open_request(order)
            except OrchestratorError as error:
                keeper.answer(order, error=error)
            else:
                yield order
        while self._arrived:
            yield self._arrived.popleft()

    def _perform(self, action: m.Action) -> None:
        match action:
            case m.AnswerHook(name, output):
                self._hooks.answer(name, output)
            case m.AskCaller(name, call):
                self._ask_about(name, call)
            case m.LoadByEditor(text):
                self._editor_text = editor_text(self._scratch)
                with storing(self._editor_text):
                    self._editor_text.write_bytes(f"{text} ".encode())
                self._write(keys.EDIT)
            case m.LeaveForMod(text):
                with storing(file := mod.swapped_text(self._scratch)):
                    file.write_bytes(text.encode())
            case m.TakeSnapshot(until):
                self._take_snapshot(until)
            case m.Accepted(prompt_id) if self._request:
                self._turn = TurnRecord(self._config, self._keeper.state.session_id, prompt_id)
                self.count_cost()
                self._spending.watch_next_turn()
                self._request.update(status="working", accepted_at=time.time())
            case m.PassKeys(order):
                try:
                    self._write((order.keys + order.enter).encode())
                except OrchestratorError as error:
                    self._keeper.answer(order, error=error)
                else:
                    self._keeper.answer(order)
            case m.Finish(order, value, error):
                self._finish(order, value, error)
            case _:
                super()._perform(action)

    def _ask_about(self, name: str, call: m.Payload) -> None:
        def decide(decision: m.Payload) -> None:
            self._arrived.append(m.Decided(name, decision))

        if self._keeper.spec.holds_calls:
            self._held.hold(name, call, decide)
        else:
            self._keeper.call("approve", call, decide)

    def _finish(self, order: Order, value: object, error: OrchestratorError | None) -> None:
        if error and (isinstance(order, m.AwaitReady) or error.code == UNRESPONSIVE):
            raise error
        if isinstance(order, m.AwaitReady):
            spec, activity = self._keeper.spec, self._machine.activity
            if spec.trust and not (spec.worktree or spec.load_settings):
                remember_trust(Path(spec.cwd), self._keeper.private.env)
            self._keeper.update(status="running", ready_at=time.time(), activity=activity)
        elif isinstance(order, m.Ask):
            if self._editor_text:
                self._editor_text.unlink(missing_ok=True)
            mod.swapped_text(self._scratch).unlink(missing_ok=True)
            self._await_record(None if error else str(value or ""))
            self.end_request(error)
        else:
            self._publish()
            self._keeper.answer(order, value, error)

    def _open_request(self, order: m.Ask) -> None:
        keeper = self._keeper
        self._machine.refuse_if_busy()
        record = RequestRecord(
            status="queued",
            prompt=order.prompt,
            created_at=time.time(),
            log_start=self._log.size,
            session_id=keeper.state.session_id,
        )
        file = record_file(keeper.folder, order.request_id)
        request = RequestWriter(file, record, keeper.spec)
        request.open(may_write=keeper.spec.may_write)
        self._request = request
        is_waiting = self._machine.activity == "waiting"
        keeper.note(request=order.request_id, activity="waiting" if is_waiting else "working")
        keeper.answer(order)

    def _await_record(self, reported: str | None) -> None:
        """A hook tells only the last piece of an answer. All else comes a little later."""
        turn, request = self._turn, self._request
        if not (turn and request):
            return
        # An interrupted turn has no last entry, but is known to be over only after a wait.
        has_last_entry = reported is not None or self._keeper.state.last_hook == "StopFailure"

        def is_all_there() -> bool:
            turn.read()
            self.count_cost()
            is_written = turn.has_ended and turn.answer.ends_with(reported or "")
            return (is_written or not has_last_entry) and not self._spending.is_turn_open

        poll(is_all_there, _TRANSCRIPT_SECONDS, step=_EAGER_POLL_SECONDS)
        if reported is not None:
            turn.answer.settle(reported)
            request.record = request.record.replace(text=turn.answer.text)

    def _take_snapshot(self, until: float) -> None:
        keeper, quick = self._keeper, Deadline(_QUICK_SNAPSHOT_SECONDS)

        def stop_reason() -> OrchestratorError | None:
            if (reason := keeper.stop_reason()) or not quick.passed:
                return reason
            if time.monotonic() >= until:
                return DeadlineExceeded("The request's timeout passed while git was at work.")
            meant = {order.request_id for order in keeper.waiting_orders(m.Interrupt)}
            return interrupted() if meant & {None, keeper.state.request} else None

        assert self._request
        with programs.supervised(stop_reason):
            self._request.watch_files()

    def _publish(self) -> None:
        activity, request = self._machine.activity, self._request
        if activity != self._keeper.state.activity:
            self._keeper.note(activity=activity)
        if request and request.record.accepted_at:
            request.update(status="waiting" if activity == "waiting" else "working")

    def _on_hook(self, hook: m.Hook) -> None:
        keeper, payload = self._keeper, hook.payload
        self._arrived.append(hook)
        self._held.hear(payload)
        self._eager = Deadline(_EAGER_SECONDS)
        keeper.emit({"type": "hook", **payload})
        event = payload.get("hook_event_name")
        session_id = payload.get("session_id") or keeper.state.session_id
        keeper.note(last_hook=event and str(event), session_id=str(session_id))

    def _on_output(self, data: bytes) -> None:
        try:
            self._log.add(data)
        except StoreError as error:
            self._keeper.halt(error)

    def _ending(self, code: int) -> OrchestratorError:
        resume = f"To go on, use resume={self._keeper.state.session_id!r}."
        if code == 0 and self.status:
            return SessionError(f"The CLI has exited. {resume}", code="SESSION_ENDED")
        how = f"signal {-code}" if code < 0 else f"exit code {code}"
        advice = resume if self.status else "It was not yet ready."
        return CliFailed(f"The CLI ended with {how}. {advice} {dialogs.shown(self._screen())}")

    def _read_status(self) -> Status | None:
        born = self._keeper.state.created_at
        return read_status(self._config, self.terminal.pid, born=born) if self.terminal else None

    def _screen(self) -> str:
        return self.terminal.screen() if self.terminal else ""

    def _write(self, data: bytes) -> None:
        assert self.terminal
        self.terminal.write(data)
