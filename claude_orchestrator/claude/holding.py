"""`approve="wait"` in the keeper: the tool calls that are held until someone answers them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.jobs.keeper import AnyKeeper
from claude_orchestrator.jobs.state import Order
from claude_orchestrator.jobs.store import OUR_EVENT

Reply = Callable[[dict[str, Any]], object]


class AnswerCall(Order):
    do: str = "answer"
    call_id: str
    decision: dict[str, Any]


class HeldCalls:
    """The calls that wait. The job's state lists each in `pending`, as a `ToolCall`'s fields."""

    def __init__(self, keeper: AnyKeeper) -> None:
        self._keeper = keeper
        self._held: dict[str, tuple[dict[str, Any], Reply]] = {}

    @property
    def ids(self) -> list[str]:
        return list(self._held)

    def hold(self, call: dict[str, Any], reply: Reply) -> None:
        # Most keepers hold no call, and do not pay for these imports.
        from claude_orchestrator.claude.options.approving import outside_denial
        from claude_orchestrator.claude.stream.events import ToolCall

        spec = self._keeper.spec
        folders = list(map(Path, (spec.cwd, *spec.add_dirs))) if spec.is_confined else None
        if denial := outside_denial(ToolCall(**call), folders):
            reply(denial)
            return
        self._held[call["id"]] = call, reply
        self._publish(subtype="pending", call=call)

    def answer(self, order: AnswerCall) -> None:
        if order.call_id not in self._held:
            self._keeper.answer(order, error=not_pending(order.call_id))
            return
        _, reply = self._held.pop(order.call_id)
        is_allowed = order.decision.get("behavior") == "allow"
        self._publish(subtype="answered", call_id=order.call_id, allowed=is_allowed)
        reply(order.decision)
        self._keeper.answer(order)

    def drop(self, ids: Iterable[str]) -> None:
        """Forget these calls, for which the CLI no longer waits."""
        if [self._held.pop(call_id) for call_id in ids if call_id in self._held]:
            self._publish()

    def _publish(self, **event: Any) -> None:
        """The state comes first, so that it agrees with the event for whoever sees that."""
        self._keeper.note(pending=[call for call, _ in self._held.values()])
        if event:
            self._keeper.emit({"type": OUR_EVENT, **event})


def not_pending(call_id: str) -> InvalidInput:
    return InvalidInput(
        f"No call with the id {call_id!r:.80} waits for an answer. Someone else has answered it, "
        "or its turn has ended. `pending` lists those that wait.",
        code="CALL_NOT_PENDING",
    )
