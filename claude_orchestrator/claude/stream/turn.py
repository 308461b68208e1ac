"""Folding the CLI's events into a result, or into one of our errors."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from claude_orchestrator import errors
from claude_orchestrator.claude.locate import typed_name
from claude_orchestrator.claude.stream.answer import Answer, blocks_of, text_of
from claude_orchestrator.claude.stream.transcript import had_too_little
from claude_orchestrator.jobs.store import OUR_EVENT

_TOKENS = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_creation_input_tokens": "cacheCreationInputTokens",
    "cache_read_input_tokens": "cacheReadInputTokens",
}
_MESSAGE_CHARACTERS = 2000
_OUTPUT_LIMIT = "max_output_tokens"
_NO_SESSION = re.compile(r"--resume|No conversation found")


class Turn:
    """All that has come of one prompt, over its attempts. It takes any JSON object, however odd.

    Attributes:
        last_result: The CLI's verdict on the newest attempt; None while that is under way.
        background: Tasks that the CLI is still running, which will bring a further verdict.
        unanswered: The messages from `steer` that no verdict has covered, by their ids.
        dealt_with: The ids of the messages that the CLI has taken off its queue for good.
        notice: What the CLI last said in the model's place, as for a command.
        tools: The names of those that have been called.
        running_calls: The ids of the calls that have no result yet, but for subagents'.
        mode: The permission mode that the CLI last named. An approved plan changes it.
    """

    def __init__(self, *, resumed: bool = False) -> None:
        self.answer = Answer()
        self.restored: set[str] = set()
        self.key_source: str | None = None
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
        self.unanswered: dict[str, str] = {}
        self.mode: str | None = None
        self.dealt_with: set[str] = set()
        self.tools: set[str] = set()
        self.running_calls: set[str] = set()
        self.notice = ""
        self.has_compacted = False
        self._resumed = resumed
        self._spent: float | None = 0.0
        self._is_unbegun = False

    @property
    def text(self) -> str:
        return self.answer.text

    @property
    def cost_usd(self) -> float | None:
        """None unless the CLI has reported on every attempt that it began."""
        unreported = self.attempts and self.last_result is None and not self._is_unbegun
        return None if unreported or self._spent is None else round(self._spent, 10)

    @property
    def known_cost(self) -> float:
        """What the CLI has reported, which may be less than was spent."""
        return self._spent or 0.0

    @property
    def is_answered(self) -> bool:
        return self.last_result is not None and not self.background

    def note_unbegun(self) -> None:
        """The CLI has ended before it began the newest attempt, which therefore cost nothing."""
        self._is_unbegun = True

    def add(self, event: dict[str, Any]) -> None:
        self.answer.add(event)
        match event:
            case {"type": kind, "subtype": "attempt" | "go_on" as step} if kind == OUR_EVENT:
                self.attempts += step == "attempt"
                self.last_result = self.last_api_error = None
                self._is_unbegun = False
            case {"type": kind, "subtype": "restored", "paths": list(paths)} if kind == OUR_EVENT:
                self.restored.update(map(str, paths))
            case {"type": kind, "subtype": "steer", "id": str(name)} if kind == OUR_EVENT:
                self.unanswered[name] = str(event.get("text"))
            case {"type": "system", "subtype": "status", "permissionMode": str(mode)}:
                self.mode = mode
            case {"type": "system", "subtype": "compact_boundary"}:
                self.has_compacted = True
            case {"type": "system", "subtype": "init", "session_id": str(session_id)}:
                self.session_id, self.last_result = session_id, None
                self.model = _string(event.get("model")) or self.model
                self.key_source = _string(event.get("apiKeySource"))
            case {"type": "system", "subtype": "task_started", "task_id": str(task)}:
                self.background.add(task)
            case {"type": "system", "subtype": "task_notification", "task_id": str(task)}:
                self.background.discard(task)
            case {"type": "assistant", "error": str(error)}:
                self.last_api_error = error
            case {"type": "assistant", "message": {"model": "<synthetic>"} as message}:
                self.notice = text_of(message.get("content"))
            case {"type": "assistant", "message": dict(message)}:
                calls = blocks_of(message.get("content"), "tool_use")
                self.tools.update(str(call.get("name")) for call in calls)
                if not event.get("parent_tool_use_id"):
                    self.running_calls.update(str(call.get("id")) for call in calls)
                    self.model = _string(message.get("model")) or self.model
            case {"type": "user", "message": {"content": content}}:
                results = blocks_of(content, "tool_result")
                self.running_calls -= {str(result.get("tool_use_id")) for result in results}
            case {"type": "command_lifecycle", "state": "completed", "command_uuid": str(name)}:
                self.dealt_with.add(name)
            case {"type": "rate_limit_event", "rate_limit_info": {"status": str()} as info}:
                self.rate_limit = {**info, "resetsAt": _number(info.get("resetsAt"))}
            case {"type": "result"}:
                self._add_result(event)

    def _add_result(self, result: dict[str, Any]) -> None:
        self.last_result = result
        if not result.get("is_error") and isinstance(ids := result.get("user_message_uuids"), list):
            self.unanswered = {n: text for n, text in self.unanswered.items() if n not in ids}
        if not result.get("is_error") and isinstance(result.get("result"), str):
            self.answer.settle(result["result"])
        # A failed start names a conversation that never came to be.
        if self.session_id or not result.get("is_error"):
            self.session_id = _string(result.get("session_id")) or self.session_id
        self.num_turns += int(_number(result.get("num_turns")) or 0)
        self.denials += map(_denial, _objects(result.get("permission_denials")))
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


def _usage_by_model(result: dict[str, Any]) -> list[dict[str, Any]] | None:
    by_model = result.get("model_usage_since_last_result")
    return _objects(list(by_model.values())) if isinstance(by_model, dict) else None


def _denial(said: dict[str, Any]) -> dict[str, Any]:
    given = said.get("tool_input")
    return {
        "tool_name": _string(said.get("tool_name")) or "",
        "tool_input": given if isinstance(given, dict) else {},
        "tool_use_id": _string(said.get("tool_use_id")),
    }


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _string(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def _number(value: Any) -> float | None:
    return value if type(value) in (int, float) and 0 <= value < 1e11 else None


def turn_failure(turn: Turn, exit_code: int | None, stderr: str) -> errors.OrchestratorError | None:
    """None if the last turn succeeded."""
    result = turn.last_result
    if result is None and "when an enterprise MCP config is present" in stderr:
        return errors.CliFailed(
            "Your organization's managed-mcp.json allows only its own MCP servers. Leave out "
            '`functions`, `mcp_servers`, and "mcp_servers" in `load_settings`.',
            code="MCP_SERVER_FAILED",
        )
    if result is None:
        how = f"signal {-exit_code}" if exit_code and exit_code < 0 else f"exit code {exit_code}"
        reason = stderr.strip()[-_MESSAGE_CHARACTERS:] or "It gave no reason."
        return errors.CliFailed(
            f"The CLI ended with {how} before it had answered. {reason}\n"
            "`claude-orchestrator doctor` checks the installation."
        )
    said = _said(result)
    if not result.get("is_error") and result.get("subtype", "success") == "success":
        if result.get("stop_reason") in ("max_tokens", "pause_turn"):
            return api_failure("The answer is unfinished.", _OUTPUT_LIMIT)
        if turn.dealt_with & turn.unanswered.keys():
            return errors.PolicyRefused(
                "A hook kept a message from the model. Change the message or the hook.",
                code="PROMPT_BLOCKED",
            )
        if result.get("num_turns") != 0:
            return None
        return errors.PolicyRefused(
            f"The prompt never reached the model: {said} Change the prompt or the hook.",
            code="PROMPT_BLOCKED",
        )
    if result.get("subtype") == "error_max_turns":
        return errors.TurnLimit(f"{said} Raise `max_turns`, or go on with follow_up().")
    if result.get("subtype") == "error_max_budget_usd":
        return errors.BudgetExceeded(f"{said} Raise `max_cost_usd`, or go on with follow_up().")
    if result.get("subtype") == "error_max_structured_output_retries":
        return errors.OutputInvalid(f"{said} Simplify the type, or explain it in the prompt.")
    status = result.get("api_error_status")
    if result.get("terminal_reason") == "api_error" or status or turn.last_api_error:
        cause = result.get("api_error") or turn.last_api_error
        return api_failure(said, cause, status, (turn.rate_limit or {}).get("resetsAt"))
    at_start = result.get("startup_failure_reason")
    if at_start == "sandbox_required_unavailable":
        return errors.SandboxUnavailable(f"{said} `claude-orchestrator doctor` checks it.")
    if at_start == "resume_target_not_found" or (
        turn.session_id is None and _NO_SESSION.search(said)
    ):
        return errors.SessionNotFound(f"{said} Pass the session_id of an earlier result.")
    return errors.CliFailed(f"The CLI's turn failed: {said} The job's events show what it did.")


def compaction_failure(
    turn: Turn, exit_code: int | None, stderr: str
) -> errors.OrchestratorError | None:
    """None if the CLI has compacted, or had too little to compact."""
    failure = turn_failure(turn, exit_code, stderr)
    if failure and failure.code != "PROMPT_BLOCKED":
        return failure
    if turn.has_compacted or had_too_little(turn.notice + turn.text):
        return None
    said = _said({**(turn.last_result or {}), "result": turn.notice or turn.text})
    return errors.CliFailed(f"The CLI did not compact: {said} Try again.", code="COMPACT_FAILED")


def api_failure(
    said: str,
    cause: object,
    status: object = None,
    resets_at: float | None = None,
    *,
    after_reset: str = "go on with follow_up()",
) -> errors.ApiError:
    """The error for the API's text, the CLI's word for the cause, and the HTTP status."""
    status = status if type(status) is int else None
    if cause == "usage_limit_reached":
        advice = f"Wait for the reset, then {after_reset}."
        return errors.UsageLimit(f"{said} {advice}", status=status, resets_at=resets_at)
    if cause == _OUTPUT_LIMIT:
        advice = (
            "The reply reached the model's output limit. Ask for less at a time, or for a file."
        )
        return errors.ApiError(f"{said} {advice}", status=status)
    if cause == "billing_error" or status == 402:
        return errors.BillingError(f"{said} Add credit to the account.", status=status)
    if status == 403:
        return errors.ApiError(f"{said} Check what the account may use.", status=status)
    if status == 401 or cause in ("no_credential", "authentication_failed"):
        return errors.NotSignedIn(f"{said} {sign_in_advice()}", status=status)
    if status in (429, 529) or cause in ("rate_limit", "overloaded"):
        return errors.RateLimited(f"{said} Try again later, or run fewer at once.", status=status)
    if cause == "prompt_too_long" or said.startswith("Prompt is too long"):
        advice = "It does not fit the model's context. Put the bulk in a file, and name the file."
        return errors.ApiError(f"{said} {advice}", status=status)
    if status in (400, 404, 413):
        return errors.ApiError(f"{said} Check the model's name and the prompt.", status=status)
    return errors.ApiError(f"{said} Check the connection, and try again.", status=status)


def hopeless_retry(event: dict[str, Any]) -> errors.ApiError | None:
    """The CLI retries a rejected key for three minutes. One retry is enough to renew a token."""
    match event:
        case {"subtype": "api_retry", "error_status": 401, "attempt": int(n)} if n > 1:
            return api_failure(
                f"The API rejects the credentials (401 {event.get('error')}).", None, 401
            )
    return None


def failed_start(event: dict[str, Any], servers: Collection[str]) -> errors.CliFailed | None:
    """The CLI goes on without a server or a plugin that it was given."""
    if (event.get("type"), event.get("subtype")) != ("system", "init"):
        return None
    statuses = {str(s.get("name")): s.get("status") for s in _objects(event.get("mcp_servers"))}
    skipped = {
        str(s.get("name")): s.get("message") for s in _objects(event.get("mcp_server_errors"))
    }
    for name in servers:
        why = statuses.get(name) or skipped.get(name) or "the CLI passed over it"
        if name not in statuses or why in ("failed", "needs-auth", "disabled"):
            return errors.CliFailed(
                f"The MCP server {name!r} did not start ({why}), so the run was stopped. Check "
                "its entry, and try its command or address by itself.",
                code="MCP_SERVER_FAILED",
            )
    for error in _objects(event.get("plugin_errors")):
        if "inline" in str(error.get("plugin")):
            return errors.CliFailed(
                f"A plugin did not load, so the run was stopped: {error.get('message')} Check it "
                "with `claude plugin validate`.",
                code="PLUGIN_FAILED",
            )
    return None


def check_sandbox_is_on(settings: dict[str, Any]) -> None:
    """For the CLI's answer about its settings. An organization's outrank ours."""
    match settings:
        case {"effective": {"sandbox": {"enabled": False}}}:
            raise errors.SandboxUnavailable(
                "Your organization's managed settings switch the CLI's sandbox off. Ask whoever "
                "keeps them, or run without a shell."
            )


def sign_in_advice() -> str:
    return f"Run `{typed_name()} auth login`, or set ANTHROPIC_API_KEY."


def _said(result: dict[str, Any]) -> str:
    listed = result.get("errors")
    parts = [result.get("result"), *(listed if isinstance(listed, list) else [])]
    text = " ".join(str(part) for part in parts if part) or str(result.get("subtype"))
    return text[:_MESSAGE_CHARACTERS].rstrip(". \n") + "."
