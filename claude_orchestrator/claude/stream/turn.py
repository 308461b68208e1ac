"""Folding the CLI's events into a result. Nothing here does I/O or reads a clock."""

from __future__ import annotations

from typing import Any

from claude_orchestrator.jobs.store import OUR_EVENT

_TOKENS = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_creation_input_tokens": "cacheCreationInputTokens",
    "cache_read_input_tokens": "cacheReadInputTokens",
}


class Turn:
    """All that has come of one prompt, over its attempts. It takes any JSON object, however odd.

    Attributes:
        last_result: The CLI's verdict on the newest attempt; None while that is under way.
        background: Tasks that the CLI is still running, which will bring a further verdict.
    """

    def __init__(self, *, resumed: bool = False) -> None:
        self.text = ""
        self.session_id: str | None = None
        self.model: str | None = None
        self.attempts = 0
        self.num_turns = 0
        self.usage = dict.fromkeys(_TOKENS, 0)
        self.denials: list[dict[str, Any]] = []
        self.rate_limit: dict[str, Any] | None = None
        self.last_result: dict[str, Any] | None = None
        self.last_api_error: str | None = None
        self.background: set[str] = set()
        self._resumed = resumed
        self._spent: float | None = 0.0

    @property
    def cost_usd(self) -> float | None:
        """None unless the CLI has reported on every attempt."""
        unreported = self.attempts and self.last_result is None
        return None if unreported or self._spent is None else round(self._spent, 10)

    @property
    def is_answered(self) -> bool:
        return self.last_result is not None and not self.background

    def add(self, event: dict[str, Any]) -> None:
        match event:
            case {"type": kind, "subtype": "attempt"} if kind == OUR_EVENT:
                self.attempts += 1
                self.last_result = self.last_api_error = None
            case {"type": "system", "subtype": "init", "session_id": str(session_id)}:
                self.session_id, self.last_result = session_id, None
                self.model = _string(event.get("model")) or self.model
            case {"type": "system", "subtype": "task_started", "task_id": str(task)}:
                self.background.add(task)
            case {"type": "system", "subtype": "task_notification", "task_id": str(task)}:
                self.background.discard(task)
            case {"type": "assistant", "error": str(error)}:
                self.last_api_error = error
            case {"type": "assistant", "message": dict(message)}:
                if not event.get("parent_tool_use_id") and message.get("model") != "<synthetic>":
                    self.text = text_of(message.get("content")) or self.text
                    self.model = _string(message.get("model")) or self.model
            case {"type": "rate_limit_event", "rate_limit_info": {"status": str()} as info}:
                self.rate_limit = {**info, "resetsAt": _number(info.get("resetsAt"))}
            case {"type": "result"}:
                self._add_result(event)

    def _add_result(self, result: dict[str, Any]) -> None:
        self.last_result = result
        if not result.get("is_error") and isinstance(result.get("result"), str):
            self.text = result["result"]
        # A failed start names a conversation that never came to be.
        if self.session_id or not result.get("is_error"):
            self.session_id = _string(result.get("session_id")) or self.session_id
        self.num_turns += int(_number(result.get("num_turns")) or 0)
        self.denials += _objects(result.get("permission_denials"))
        by_model = _usage_by_model(result)
        for ours, theirs in _TOKENS.items():
            counts = [u.get(theirs) for u in by_model or []] if by_model is not None else []
            if by_model is None and isinstance(result.get("usage"), dict):
                counts = [result["usage"].get(ours)]
            self.usage[ours] += sum(int(_number(count) or 0) for count in counts)
        if (cost := cost_of(result)) is not None:
            self._spent = None if self._spent is None else self._spent + cost
        else:
            # The total covers the whole conversation, so it is ours only if we began that.
            self._spent = None if self._resumed else _number(result.get("total_cost_usd"))


def cost_of(result: dict[str, Any]) -> float | None:
    """What the one turn cost, subagents included."""
    by_model = _usage_by_model(result)
    if by_model is None:
        return 0.0 if result.get("total_cost_usd") == 0 else None
    costs = [_number(usage.get("costUSD")) for usage in by_model]
    return None if None in costs else sum(filter(None, costs), 0.0)


def blocks_of(content: Any, kind: str) -> list[dict[str, Any]]:
    return [block for block in _objects(content) if block.get("type") == kind]


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(_string(block.get("text")) or "" for block in blocks_of(content, "text"))


def _usage_by_model(result: dict[str, Any]) -> list[dict[str, Any]] | None:
    by_model = result.get("model_usage_since_last_result")
    return _objects(list(by_model.values())) if isinstance(by_model, dict) else None


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _string(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def _number(value: Any) -> float | None:
    return value if isinstance(value, int | float) and 0 <= value < 1e11 else None
