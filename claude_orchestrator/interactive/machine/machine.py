"""The machine itself: it takes events, runs one operation at a time, and returns actions."""

from __future__ import annotations

from collections import deque

from claude_orchestrator.claude.screen.status import Activity
from claude_orchestrator.claude.stream.transcript import is_reply
from claude_orchestrator.errors import Busy, OrchestratorError, SessionError
from claude_orchestrator.interactive.machine import messages as m
from claude_orchestrator.interactive.machine.cli import Cli, Turn
from claude_orchestrator.interactive.machine.operations import (
    Interrupting,
    Operation,
    Starting,
    Typing,
)
from claude_orchestrator.interactive.machine.prompts import Asking, Compacting
from claude_orchestrator.interactive.machine.submitting import (
    IdleOperation,
    Resting,
    Submitting,
    interrupted,
)
from claude_orchestrator.jobs.state import Order

_NOBODY_TO_ASK = {"behavior": "deny", "message": "Nobody is here to allow this, so it is denied."}


class Machine:
    """Decides everything that is done to one interactive CLI.

    Keys are chosen only at a `Tick` or a `ScreenSeen`. Each order gets exactly one `Finish` or
    `PassKeys`, and each hook that the CLI waits for gets one `AnswerHook`.

    Args:
        is_ready: Whether the CLI is past its start-up. If not, orders wait for an `AwaitReady`.
        approves: Whether the caller decides on permissions.
    """

    def __init__(
        self,
        now: float,
        *,
        has_hooks: bool,
        has_person: bool,
        is_ready: bool = False,
        approves: bool = False,
    ) -> None:
        self._cli = Cli(now, has_hooks=has_hooks, has_person=has_person)
        self._is_ready = is_ready
        self._approves = approves
        self._queue: deque[Operation[Order]] = deque()
        self._held_keys: list[tuple[m.SendKeys, float | None]] = []

    @property
    def activity(self) -> Activity:
        """It is "working" from the arrival of a prompt, before the CLI has it."""
        activity = self._cli.activity() if self._is_ready else "idle"
        return "working" if self._idle_operation and activity == "idle" else activity

    def refuse_if_busy(self) -> None:
        """Raise if an `IdleOrder` would be refused."""
        if operation := self._idle_operation:
            doing = operation.order.request_id if isinstance(operation, Asking) else "a compaction"
            raise Busy(f"The session is busy with {doing}. Wait for it, or call interrupt().")

    def handle(self, now: float, event: m.Event) -> list[m.Action]:
        """Take one event, and return what to do about it. `now` never goes back."""
        cli = self._cli
        cli.now, cli.actions = now, []
        cli.is_screen_fresh = cli.wants_screen = False
        operation = self._idle_operation
        if operation and isinstance(event, m.Tick | m.ScreenSeen | m.Hook):
            operation.check_time()
        match event:
            case m.Tick():
                self._advance()
                if cli.wants_screen:
                    cli.actions.append(m.Look())
            case m.ScreenSeen(text):
                cli.see(text)
                self._advance()
            case m.StatusSeen():
                cli.status = event
            case m.EntrySeen(entry, made):
                if cli.turn and made >= cli.turn.began:
                    cli.turn.has_reply |= is_reply(entry)
                if isinstance(operation, Submitting):
                    operation.read(event)
            case m.KeysRebound(rebound):
                cli.rebound = rebound
            case m.Hook():
                self._take_hook(event)
            case m.Decided(name, decision):
                cli.undecided -= 1
                self._decide(name, decision)
            case m.EditorRan() if isinstance(operation, Asking):
                operation.has_editor_run = True
            case m.ModLoaded():
                cli.has_mod = True
            case m.Failed(m.TakeSnapshot(), error) if operation:
                operation.give_up(error)
            case m.Failed(_, error) if self._queue:
                self._finish(self._queue[0], error)
            case m.Exited() if self._queue:
                # Keys may be meant to end the CLI. All else fails with the session.
                first = self._queue[0]
                if isinstance(first, Typing) and first.has_typed_all():
                    self._finish(first, None)
            case Order():
                try:
                    self._take_order(event)
                except OrchestratorError as error:
                    cli.actions.append(m.Finish(event, error=error))
        return cli.actions

    @property
    def _idle_operation(self) -> IdleOperation[m.IdleOrder] | None:
        return next((one for one in self._queue if isinstance(one, IdleOperation)), None)

    def _advance(self) -> None:
        cli = self._cli
        cli.follow_turn()
        if cli.takes_keys():
            self._release_keys()
        operation = self._idle_operation
        if operation and operation.stop_reason and operation.state == operation.start:
            self._finish(operation, operation.stop_reason)
        while self._queue and (self._is_ready or isinstance(self._queue[0], Starting)):
            first = self._queue[0]
            if not first.advance():
                return
            self._is_ready |= isinstance(first, Starting) and not first.error
            self._finish(first, first.error)
            # Acting on the outcome may take a while.
            cli.is_screen_fresh = False

    def _finish(self, operation: Operation[Order], error: OrchestratorError | None) -> None:
        self._queue.remove(operation)
        self._cli.actions.append(m.Finish(operation.order, operation.value, error))

    def _take_order(self, order: Order) -> None:
        cli = self._cli
        if isinstance(order, m.IdleOrder):
            self.refuse_if_busy()
        match order:
            case m.AwaitReady():
                self._queue.appendleft(Starting(cli, order))
            case m.Ask():
                self._queue.append(Asking(cli, order))
            case m.Compact():
                self._queue.append(Compacting(cli, order))
            case m.AwaitRest():
                self._queue.append(Resting(cli, order))
            case m.Interrupt(request_id=None):
                self._interrupt(order)
            case m.Interrupt():
                asking = self._idle_operation
                if isinstance(asking, Asking) and asking.order.request_id == order.request_id:
                    asking.give_up(interrupted())
                cli.actions.append(m.Finish(order))
            case m.SendKeys() if self._is_ready:
                self._held_keys.append((order, cli.open_dialog()))
            case m.SendKeys():
                raise SessionError(
                    "The CLI is not ready for keys yet. Call wait_idle() first.", code="NOT_READY"
                )

    def _interrupt(self, order: m.Interrupt) -> None:
        if operation := self._idle_operation:
            operation.give_up(interrupted())
        if self._is_ready:
            self._queue.append(Interrupting(self._cli, order))
            return
        if operation:
            self._finish(operation, operation.stop_reason)
        self._cli.actions.append(m.Finish(order))

    def _release_keys(self) -> None:
        cli, held, self._held_keys = self._cli, self._held_keys, []
        for order, dialog in held:
            if dialog not in (None, cli.open_dialog()):
                error = SessionError(
                    "The dialog closed before it took keys, so nothing was typed. Look at the "
                    "screen before you send them again.",
                    code="DIALOG_CLOSED",
                )
                cli.actions.append(m.Finish(order, error=error))
            elif self._idle_operation:
                # They may be the answer to a dialog that the turn is waiting at.
                cli.act(m.PassKeys(order))
            else:
                self._queue.append(Typing(cli, order))

    def _take_hook(self, hook: m.Hook) -> None:
        cli, payload, operation = self._cli, hook.payload, self._idle_operation
        event, cli.last_hook = payload.get("hook_event_name"), cli.now
        if event == "UserPromptSubmit":
            refusal = self._take_prompt(payload)
            output = {"decision": "block", "reason": str(refusal)} if refusal else {}
            cli.actions.append(m.AnswerHook(hook.name, output))
        elif event == "PermissionRequest":
            self._take_permission(hook)
        elif not cli.turn and isinstance(operation, Compacting):
            operation.hear(payload)
        elif event in ("Stop", "StopFailure") and cli.turn and "agent_id" not in payload:
            cli.turn.take_end(payload)

    def _take_prompt(self, payload: m.Payload) -> OrchestratorError | None:
        """Returns why the prompt must be held back."""
        cli, operation, received = self._cli, self._idle_operation, str(payload.get("prompt"))
        if cli.turn and not cli.turn.goes_on_with(payload):
            cli.turn.superseded, cli.turn = True, None
        cli.has_queue |= cli.turn is not None
        turn = Turn(payload.get("prompt_id"), cli.now)
        if isinstance(operation, Asking) and operation.awaits(received):
            return operation.judge(received, turn)
        cli.turn = cli.turn or turn
        return None

    def _take_permission(self, hook: m.Hook) -> None:
        cli, payload = self._cli, hook.payload
        if self._approves:
            cli.undecided += 1
            call = {"name": payload.get("tool_name"), "input": payload.get("tool_input") or {}}
            cli.actions.append(m.AskCaller(hook.name, call))
        elif cli.has_person:
            cli.actions.append(m.AnswerHook(hook.name, {}))
        else:
            self._decide(hook.name, _NOBODY_TO_ASK)

    def _decide(self, name: str, decision: m.Payload) -> None:
        output = {"hookEventName": "PermissionRequest", "decision": decision}
        self._cli.last_hook = self._cli.now
        self._cli.actions.append(m.AnswerHook(name, {"hookSpecificOutput": output}))
