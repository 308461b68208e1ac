"""An operation is one order on its way through states. Those here submit nothing of their own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Generic, TypeAlias, TypeVar

from claude_orchestrator.claude.locate import typed_name
from claude_orchestrator.claude.screen import dialogs, keys
from claude_orchestrator.errors import DeadlineExceeded, OrchestratorError, SessionError
from claude_orchestrator.interactive.machine import timing
from claude_orchestrator.interactive.machine.cli import Cli
from claude_orchestrator.interactive.machine.messages import AwaitReady, Interrupt, SendKeys
from claude_orchestrator.jobs.state import Order

# A state runs at each tick. It returns the next state, or None to stay. To raise is to finish.
State: TypeAlias = Callable[[], "State | None"]
OrderT = TypeVar("OrderT", bound=Order, covariant=True)

UNRESPONSIVE = "CLI_UNRESPONSIVE"
_MOST_ESCAPES = 4


class Operation(Generic[OrderT]):
    """Goes from `start` to `done`, after which `value` or `error` is its outcome."""

    def __init__(self, cli: Cli, order: OrderT) -> None:
        self.order = order
        self.state: State = self.start
        self.value: object = None
        self.error: OrchestratorError | None = None
        self._cli = cli
        self._entered = math.inf
        self._escapes = 0

    def advance(self) -> bool:
        """Go through as many states as the facts allow. Returns whether it is done."""
        self._entered = min(self._entered, self._cli.now)
        try:
            while following := self.state():
                self.state, self._entered = following, self._cli.now
        except OrchestratorError as error:
            self.state, self.error = self.done, error
        return self.state == self.done

    def start(self) -> State | None:
        raise NotImplementedError

    def escaping(self) -> State | None:
        """End the turn or close the dialog. When the CLI is idle, Escape would open a menu."""
        cli = self._cli
        if cli.activity() == "idle":
            return self.stopped
        if cli.lasted("idle") >= 0 or (self._escapes and self._waited < timing.APPEAR):
            return None
        # Ctrl-C does the same while a turn runs, but two in quick succession would end the CLI.
        uses_ctrl_c = "escape" in cli.rebound and cli.open_dialog() is None
        if uses_ctrl_c and not cli.may_clear():
            return None
        if self._escapes < _MOST_ESCAPES:
            self._escapes += 1
            if cli.turn:
                cli.turn.escaped = True
            if uses_ctrl_c:
                cli.cleared_at = cli.now
            cli.write(keys.CLEAR if uses_ctrl_c else keys.ESCAPE)
            return self.escaping
        if cli.look():
            raise SessionError(
                "The CLI did not respond to Escape, so the session was stopped. Start another "
                f"with `resume`. {cli.shown()}",
                code=UNRESPONSIVE,
            )
        return None

    def stopped(self) -> State | None:
        return self.done

    def done(self) -> None:
        return None

    @property
    def _waited(self) -> float:
        """The seconds spent in this state."""
        return self._cli.now - self._entered


class Interrupting(Operation[Interrupt]):
    def start(self) -> State:
        return self.escaping


class Starting(Operation[AwaitReady]):
    """Waits for the input box. It accepts the trust dialog if told to, and no other."""

    def __init__(self, cli: Cli, order: AwaitReady) -> None:
        super().__init__(cli, order)
        self._trust_keys = dialogs.TrustKeys(trust=order.trust)
        self._screen, self._changed = "", cli.now

    def start(self) -> State | None:
        cli, timeout = self._cli, self.order.timeout
        if not cli.look():
            return None
        if cli.box is not None and cli.status:
            return self.done
        if cli.screen != self._screen:
            self._screen, self._changed = cli.screen, cli.now
        is_still = cli.now - self._changed >= dialogs.STILL_SECONDS
        dialog = dialogs.find_dialog(cli.screen) if is_still else None
        if dialog and (key := self._trust_keys.next(dialog, cli.now)):
            cli.write(key)
        elif timeout and self._waited >= timeout:
            raise DeadlineExceeded(
                f"The CLI was not ready for a prompt after {timeout:g} s. Run `{typed_name()}` in "
                f"that folder to see why, or allow it longer. {cli.shown()}"
            )
        return None


class Typing(Operation[SendKeys]):
    """Lets the CLI take raw keys in, so that what comes next sees their effect."""

    def has_typed_all(self) -> bool:
        return self.state == (self.entered if self.order.enter else self.echoing)

    def start(self) -> State | None:
        cli = self._cli
        if not cli.look():
            return None
        self._screen, self._box = cli.screen, cli.box
        self._is_text = cli.box is not None and bool(keys.visible_text(self.order.keys))
        self._is_prompt = keys.begins_turn((cli.box or "") + self.order.keys)
        if not self.order.keys:
            return self.typed
        cli.write(self.order.keys.encode())
        return self.echoing

    def echoing(self) -> State | None:
        """Text must show in the box, or the next prompt would not know to set it aside."""
        cli = self._cli
        if not cli.look():
            return None
        if self._is_text:
            is_over = cli.box != self._box or self._waited >= timing.REDRAW
        else:
            is_over = cli.screen != self._screen or self._waited >= timing.ECHO
        return self.typed if is_over else None

    def typed(self) -> State:
        if not self.order.enter:
            return self.done
        self._activity = self._cli.activity()
        self._cli.write(self.order.enter.encode())
        return self.entered

    def entered(self) -> State | None:
        """A prompt should begin a turn, and wait_idle() must not return before it has."""
        begins_turn = self._is_prompt and self._activity == "idle"
        patience = timing.AFTER_PROMPT if begins_turn else timing.AFTER_ENTER
        is_over = self._cli.activity() != self._activity or self._waited >= patience
        return self.done if is_over else None
