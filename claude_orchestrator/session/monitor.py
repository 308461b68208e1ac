"""What the keeper knows of its CLI. It answers the hooks, and keeps the job's state current."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from claude_orchestrator.claude.screen.console import Console
from claude_orchestrator.claude.screen.status import SURELY_SETTLED_SECONDS, Activity, read_status
from claude_orchestrator.claude.start.settings import config_folder
from claude_orchestrator.claude.stream.transcript import Transcript
from claude_orchestrator.errors import CliFailed, OrchestratorError, SessionError
from claude_orchestrator.jobs.deadline import poll
from claude_orchestrator.session.hooks import Answer, HookListener, Payload
from claude_orchestrator.session.spec import SessionKeeper
from claude_orchestrator.session.terminals import InPane, OnPty
from claude_orchestrator.session.turns import Delivery, Turn

# The status file cannot be waited on, so it is read often just after something has happened.
_EAGER_SECONDS, _EAGER_POLL_SECONDS = 0.5, 0.004
_NOBODY_TO_ASK = {"behavior": "deny", "message": "Nobody is here to allow this, so it is denied."}


class Monitor:
    """Follows one CLI from its start to its end.

    Attributes:
        turn: The turn that runs, whoever began it.
        delivery: Set it before typing a prompt; the prompt's hook settles it.
        compaction: Set it to a list to collect the hooks of a compaction.
        on_tick: Called each time that a wait looks at the CLI.
    """

    def __init__(self, keeper: SessionKeeper, terminal: OnPty | InPane) -> None:
        self.terminal = terminal
        self.turn: Turn | None = None
        self.delivery: Delivery | None = None
        self.compaction: list[Payload] | None = None
        self.on_tick: Callable[[], None] = lambda: None
        self.last_hook_at = 0.0
        self._keeper = keeper
        self._eager_until = 0.0
        self._has_queue = False
        self._config, born = config_folder(keeper.private.env), keeper.state.created_at
        self.console = Console(
            terminal, lambda: read_status(self._config, terminal.pid, born=born), self.wait
        )
        HookListener(Path(keeper.spec.scratch), keeper.children, self._on_hook)

    def activity(self) -> Activity:
        status = self.console.status()
        if self.turn and self.turn.is_over(status) and not self._is_coming_back(self.turn):
            self.turn = None
        if status and status.activity == "waiting":
            return "waiting"
        patience = SURELY_SETTLED_SECONDS if self._has_queue else 0
        if self.turn or self.console.lasted("idle") < patience:
            return "working"
        self._has_queue = False
        return "idle"

    def wait(self, until: Callable[[], object], timeout: float | None = None) -> bool:
        """Serve the CLI until `until()` is true. Returns False if `timeout` passes first.

        Raises:
            OrchestratorError: The CLI has ended, or the session must stop.
        """

        def is_over() -> bool:
            self._keeper.check()
            self.on_tick()
            if until():
                return True
            if self.terminal.has_ended():
                raise self._ending()
            return False

        def pause(seconds: float) -> None:
            is_eager = time.monotonic() < self._eager_until
            self._keeper.serve(min(seconds, _EAGER_POLL_SECONDS) if is_eager else seconds)

        return poll(is_over, timeout, pause=pause)

    def transcript(self) -> Transcript:
        return Transcript(self._config, self._keeper.state.session_id)

    def halt(self, reason: OrchestratorError) -> OrchestratorError:
        """End the whole session."""
        self._keeper.halt(reason)
        return reason

    def _is_coming_back(self, turn: Turn) -> bool:
        """A prompt that is interrupted before any reply returns to the box, up to 0.6 s late."""
        if turn.end or turn.superseded or self.console.lasted("idle") > SURELY_SETTLED_SECONDS:
            return False
        return not (turn.has_reply() or self.console.box())

    def _ending(self) -> OrchestratorError:
        code = self.terminal.exit_code or 0
        resume = f"resume={self._keeper.state.session_id!r}"
        if code == 0 and self.console.status():
            return SessionError(
                f"The CLI has exited. To go on, use {resume}.", code="SESSION_ENDED"
            )
        how = f"signal {-code}" if code < 0 else f"exit code {code}"
        advice = f"To go on, use {resume}." if self.console.status() else "It was not yet ready."
        return CliFailed(f"The CLI ended with {how}. {advice} {self.console.shown()}")

    def _on_hook(self, payload: Payload, answer: Answer) -> None:
        event = payload.get("hook_event_name")
        self.last_hook_at = time.time()
        self._eager_until = time.monotonic() + _EAGER_SECONDS
        if event == "UserPromptSubmit":
            answer(self._on_prompt(payload))
        elif event == "PermissionRequest":
            self._on_permission(payload, answer)
        elif self.compaction is not None and not self.turn:
            self.compaction.append(payload)
        elif event in ("Stop", "StopFailure") and self.turn and "agent_id" not in payload:
            self.turn.take_end(payload)
        self._keeper.emit({"type": "hook", **payload})
        session_id = payload.get("session_id") or self._keeper.state.session_id
        self._keeper.note(last_hook=event and str(event), session_id=str(session_id))

    def _on_prompt(self, payload: Payload) -> Payload:
        if self.turn and not self.turn.goes_on_with(payload):
            self.turn.superseded, self.turn = True, None
        self._has_queue |= self.turn is not None
        delivery, received = self.delivery, str(payload.get("prompt"))
        if delivery and not delivery.is_settled() and delivery.resembles(received):
            delivery.refusal = delivery.judge(received, other_turn_runs=self.turn is not None)
            if delivery.refusal:
                return {"decision": "block", "reason": str(delivery.refusal)}
            delivery.turn = self.turn = Turn(payload.get("prompt_id"), self.transcript())
        self.turn = self.turn or Turn(payload.get("prompt_id"), self.transcript())
        return {}

    def _on_permission(self, payload: Payload, answer: Answer) -> None:
        def decide(decision: dict[str, Any]) -> None:
            output = {"hookEventName": "PermissionRequest", "decision": decision}
            self.last_hook_at = time.time()
            answer({"hookSpecificOutput": output})

        if self._keeper.spec.approves:
            call = {"name": payload.get("tool_name"), "input": payload.get("tool_input") or {}}
            self._keeper.call("approve", call, decide)
        elif self._keeper.spec.pane:
            answer({})
        else:
            decide(_NOBODY_TO_ASK)
