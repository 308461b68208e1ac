"""A conversation, inside its keeper: it takes turns, each a job of its own, until it is stopped."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import Any, NamedTuple

from claude_orchestrator import errors
from claude_orchestrator.claude.start.placeholders import clear_up_after_bash
from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.headless.attempts import TurnRunner
from claude_orchestrator.headless.driver import carry_out
from claude_orchestrator.headless.memory import Point
from claude_orchestrator.headless.process import Reply, RunKeeper, value_of
from claude_orchestrator.headless.processes import Processes
from claude_orchestrator.headless.spec import (
    ConversationSpec,
    ConversationState,
    MeasureContext,
    Rewind,
    RunSpec,
    RunState,
    Submit,
    reach_of,
    turn_spec,
)
from claude_orchestrator.jobs import programs
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.keeper import Keeper
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.scratch import delete_scratch
from claude_orchestrator.jobs.state import STOPPED
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.workspace.applying import holding_checkout
from claude_orchestrator.workspace.turns import ConversationWorkspace, TurnWorkspace
from claude_orchestrator.workspace.workspace import Workspace

SPEC, STATE = ConversationSpec, ConversationState
ORDERS = (MeasureContext, Rewind, Submit)


def drive(keeper: Keeper[Any, Any]) -> None:
    workspace = ConversationWorkspace(keeper.folder, keeper.spec)
    processes = Processes(keeper, stays_warm=True)
    carry_out(keeper, workspace, processes, ConversationRunner(keeper, workspace, processes))


def recover(folder: JobFolder) -> None:
    """Do the clearing up that the keeper did not live to do."""
    spec, state = folder.read("spec", RunSpec), folder.read_state(ConversationState)
    clear_up_after_bash(spec)
    delete_scratch(spec.scratch)
    cost = state.cost_usd or 0
    if state.active:
        # Its own changes are read from the worktree, so they come first.
        with contextlib.suppress(errors.StoreError):
            cost += JobLink(JobFolder.of(state.active), RunState).state().cost_usd or 0
    workspace = ConversationWorkspace(folder, spec)
    try:
        if state.active:
            workspace.add(state.active)
        workspace.finish()
    finally:
        folder.update_state(branch=workspace.branch, cost_usd=round(cost, 10), active=None)


class _Open(NamedTuple):
    """A turn that has not ended. `checkout` holds that lock, and `job` those of its own job."""

    order: Submit
    keeper: RunKeeper
    runner: TurnRunner
    checkout: contextlib.ExitStack
    job: contextlib.ExitStack


class ConversationRunner:
    """It takes orders from the start, and carries them out once the workspace is ready."""

    def __init__(
        self,
        keeper: Keeper[ConversationSpec, ConversationState],
        workspace: ConversationWorkspace,
        processes: Processes,
    ) -> None:
        self._keeper = keeper
        self._workspace = workspace
        self._processes = processes
        self._open: _Open | None = None
        self._is_in_turn = False
        self._rewinding: Rewind | None = None
        self._measurements: list[MeasureContext] = []
        # Claude's memory after each turn, and under None before the first.
        self._points: dict[str | None, Point] = {}
        # The next turn is likely to have the options of the last.
        self._last_fields: dict[str, Any] = {}

    def take_orders(self) -> None:
        for order in self._keeper.take_orders():
            try:
                if isinstance(order, MeasureContext):
                    self._measurements.append(order)
                    continue
                self._refuse_if_busy()
                if isinstance(order, Submit):
                    self._open_turn(order)
                elif isinstance(order, Rewind):
                    self._rewinding = order
            except OrchestratorError as error:
                self._keeper.answer(order, error=error)
        if self._open and not self._is_in_turn:
            self._open.runner.take_orders()
            if not self._keeper.stop_reason() and (reason := self._open.keeper.stop_reason()):
                self._close_turn(self._open, reason)
        cli = self._processes.current
        while self._measurements and cli and cli.takes_input:
            cli.listen()
            tell = functools.partial(self._tell_context, self._measurements.pop())
            cli.request("get_context_usage", tell)

    def run(self) -> None:
        """It ends by raising, when the conversation is stopped."""
        keeper, processes = self._keeper, self._processes
        keeper.lift_deadline()
        self._points[None] = processes.point_in_memory()
        self._start_ahead()
        if not self._open:
            self._workspace.look_ahead()
        while True:
            if not keeper.wait(self._has_work, keeper.spec.keep_warm):
                processes.end()
                keeper.wait(self._has_work)
            if order := self._rewinding:
                try:
                    keeper.answer(order, self._rewind(order.to))
                except Exception as raised:
                    keeper.answer(order, error=keeper.explain(raised))
                self._rewinding = None
            elif self._open:
                self._take_turn(self._open)
            keeper.check()
            if not self._open:
                self._start_ahead()

    def conclude(self, of_work: OrchestratorError | None) -> OrchestratorError | None:
        keeper = self._keeper
        if self._open:
            reason = of_work and errors.error_from_dict(of_work.to_dict())
            self._close_turn(self._open, reason)
        try:
            self._workspace.finish()
        except Exception as raised:
            # A stop is how a conversation ends, so this must not pass for one.
            error = keeper.explain(raised)
            return errors.GitError(str(error)) if isinstance(error, errors.Cancelled) else error
        finally:
            keeper.remember(branch=self._workspace.branch)
        return None if of_work and of_work.code == STOPPED else of_work

    def _has_work(self) -> object:
        return self._open or self._rewinding or self._measurements

    def _start_ahead(self) -> None:
        self._processes.start_ahead(self._spec_with(self._last_fields))
        cli = self._processes.current
        while self._measurements and not (cli and cli.takes_input):
            self._tell_context(self._measurements.pop(), None)
        self.take_orders()

    def _spec_with(self, fields: dict[str, Any]) -> RunSpec:
        return turn_spec(
            self._keeper.spec, fields, self._processes.spent + self._spent_on_repairs()
        )

    def _refuse_if_busy(self) -> None:
        if self._rewinding:
            raise errors.Busy("The conversation is being rewound. Try again in a moment.")
        if self._open:
            raise errors.Busy(
                f"The conversation is busy with {self._open.order.job_id}. Wait for that turn, "
                "steer it, or cancel it."
            )

    def _open_turn(self, order: Submit) -> None:
        keeper, state = self._keeper, self._keeper.state
        if order.fields.get("compacts"):
            # With these as they are, it needs no process of its own.
            kept = {n: v for n, v in self._last_fields.items() if n not in ("model", "metadata")}
            order = order.replace(fields=kept | order.fields)
        spec = self._spec_with(order.fields)
        if self._is_spent():
            raise self._out_of_budget()
        facts = {"job_id": order.job_id, "metadata": spec.metadata, "turn_of": state.job_id}
        title = f"/compact {spec.prompt}" if spec.compacts else spec.prompt
        first = RunState.first(
            "local", title, state.cwd, session_id=state.session_id, trace=order.trace, **facts
        )
        with contextlib.ExitStack() as checkout, contextlib.ExitStack() as job:
            if order.may_write and not spec.worktree:
                checkout.enter_context(holding_checkout(Path(spec.cwd)))
            inner = keeper.inner(first, spec, Deadline(order.timeout, order.began), job)
            runner = TurnRunner(inner, Workspace(), self._processes)
            self._open = _Open(order, inner, runner, checkout.pop_all(), job.pop_all())
        turns = state.turns if spec.compacts else [*state.turns, order.job_id]
        keeper.note(turns=turns, active=order.job_id)
        keeper.answer(order)

    def _take_turn(self, turn: _Open) -> None:
        order, inner, runner, processes = turn.order, turn.keeper, turn.runner, self._processes
        # `setup` may have ended, and completed these two, since the turn was stored.
        inner.spec, private = self._spec_with(order.fields), self._keeper.private
        inner.private = private if order.images is None else private.replace(images=order.images)
        self._is_in_turn, of_work = True, None
        try:
            with inner.meanwhile(runner.take_orders):
                if not inner.spec.compacts:
                    self._last_fields = order.fields
                    message = self._keeper.spec.commit_message
                    runner.workspace = self._workspace.for_turn(
                        inner.folder, message, inner.spec.prompt
                    )
                processes.take_new_rules()
                runner.workspace.prepare()
                inner.update(status="running")
                runner.run()
        except Exception as raised:
            of_work = inner.explain(raised)
        if runner.turn.tools or inner.spec.checks:
            processes.end_leftovers()
        if of_work:
            clear_up_after_bash(inner.spec, for_good=False)
        if isinstance(runner.workspace, TurnWorkspace):
            runner.workspace.reach = reach_of(inner.spec, runner.turn, may_write=order.may_write)
        self._close_turn(turn, of_work)

    def _close_turn(self, turn: _Open, of_work: OrchestratorError | None) -> None:
        """Whoever sees the turn end must find it counted, and the conversation free."""
        keeper, inner, runner, processes = self._keeper, turn.keeper, turn.runner, self._processes
        self._is_in_turn = True
        with turn.job:
            with turn.checkout, programs.supervised(inner.stop_reason):
                processes.spent += runner.turn.known_cost
                error = runner.conclude(self._as_of_turn(of_work))
            if not inner.spec.compacts:
                self._points[inner.folder.job_id] = processes.point_in_memory()
            self._open, self._is_in_turn = None, False
            keeper.note(
                active=None,
                cost_usd=round((keeper.state.cost_usd or 0) + (runner.turn.cost_usd or 0), 10),
                session_id=processes.memory.session_id,
                branch=self._workspace.branch,
            )
            inner.end(error)

    def _as_of_turn(self, error: OrchestratorError | None) -> OrchestratorError | None:
        if error and error.code == STOPPED:
            return errors.Cancelled(str(error))
        if isinstance(error, errors.BudgetExceeded) and self._is_spent():
            return self._out_of_budget()
        return error

    def _is_spent(self) -> bool:
        total = self._keeper.spec.max_total_cost_usd
        return (
            total is not None
            and round(self._processes.spent + self._spent_on_repairs(), 9) >= total
        )

    def _spent_on_repairs(self) -> float:
        """Those of its pull request are runs of their own, and have the same budget."""
        runs = map(JobFolder.of, self._keeper.folder.follow_ups())
        states = (JobLink(run, RunState).peek() for run in runs)
        return sum(state.cost_usd or 0 for state in states if state and state.repair_of)

    def _out_of_budget(self) -> OrchestratorError:
        total, session_id = self._keeper.spec.max_total_cost_usd, self._keeper.state.session_id
        return errors.BudgetExceeded(
            f"The conversation has spent its max_total_cost_usd of {total:g}. To go on, stop it "
            f"and use Conversation.start(resume={session_id!r})."
        )

    def _rewind(self, to: str | None) -> str | None:
        """Returns the archive of what it has done to the files."""
        keeper, processes, turns = self._keeper, self._processes, self._keeper.state.turns
        if (point := self._points.get(to)) is None:
            was = "has been rewound" if to in keeper.state.rewound else "is not one of them"
            raise errors.InvalidInput(
                f"The conversation can go back to one of its `turns`, and {to!r:.80} {was}."
            )
        count = turns.index(to) + 1 if to else 0
        kept, later, memory = turns[:count], turns[count:], processes.memory
        memory.check(point)
        with programs.patiently(), self._workspace.rewinding(kept, later) as archive:
            processes.end()
            memory.cut(point, archive.folder / "transcript.jsonl")
        processes.answered_in = None
        for turn in later:
            del self._points[turn]
        rewound = [*keeper.state.rewound, *later]
        keeper.note(turns=kept, rewound=rewound, branch=self._workspace.branch)
        return str(archive.folder) if archive.exists() else None

    def _tell_context(self, order: MeasureContext, reply: Reply | None) -> None:
        try:
            if (usage := value_of(reply, "get_context_usage")) is None:
                raise errors.CliFailed(
                    "The CLI ended before it had measured its context. Try again."
                )
        except OrchestratorError as error:
            self._keeper.answer(order, error=error)
        else:
            self._keeper.answer(order, usage)
