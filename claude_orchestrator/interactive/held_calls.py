"""A session's `pending` calls. Each has a dialog too, which a person may answer first."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import NamedTuple

from claude_orchestrator.claude.holding import AnswerCall, HeldCalls
from claude_orchestrator.claude.screen.status import Status
from claude_orchestrator.interactive.hooks import AFTER_TOOL, HookListener
from claude_orchestrator.interactive.machine import timing
from claude_orchestrator.interactive.machine.messages import Payload
from claude_orchestrator.interactive.spec import SessionKeeper

Decide = Callable[[Payload], None]


class _Dialog(NamedTuple):
    hook: str
    call: Payload
    held_at: float
    decide: Decide


class HeldDialogs:
    """A person's "No" ends the hook that waits. Their "Yes" does not, and shows in other ways."""

    def __init__(self, keeper: SessionKeeper, hooks: HookListener) -> None:
        self._held = HeldCalls(keeper)
        self._hooks = hooks
        self._dialogs: dict[str, _Dialog] = {}

    def hold(self, hook: str, call: Payload, decide: Decide) -> None:
        # The hook is not told the call's own id.
        call_id = f"call_{os.urandom(12).hex()}"
        self._dialogs[call_id] = _Dialog(hook, call, time.time(), decide)
        self._held.hold({**call, "id": call_id}, decide)

    def answer(self, order: AnswerCall) -> None:
        self._held.answer(order)

    def see(self, status: Status | None) -> None:
        def is_closed(dialog: _Dialog) -> bool:
            if status and status.activity != "waiting" and status.since > dialog.held_at:
                return time.time() - status.since > timing.SURELY_SETTLED
            return False

        self.drop(lambda dialog: is_closed(dialog) or not self._hooks.is_waiting(dialog.hook))

    def hear(self, hook: Payload) -> None:
        def has_run(dialog: _Dialog) -> bool:
            has_input = dialog.call["input"].items() <= hook["tool_input"].items()
            return bool(has_input and dialog.call["name"] == hook.get("tool_name"))

        if hook.get("hook_event_name") in AFTER_TOOL and isinstance(hook.get("tool_input"), dict):
            self.drop(has_run)

    def drop(self, is_over: Callable[[_Dialog], bool] = lambda _: True) -> None:
        self._dialogs = {call_id: self._dialogs[call_id] for call_id in self._held.ids}
        for call_id, dialog in self._dialogs.items():
            if is_over(dialog):
                self._held.drop([call_id])
                dialog.decide({"behavior": "deny", "message": "Nobody has answered this."})
