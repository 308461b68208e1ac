"""Which of our errors a failed turn is. Neither its subtype nor the exit code alone can tell."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from claude_orchestrator import errors
from claude_orchestrator.claude.locate import typed_name
from claude_orchestrator.claude.stream.turn import Turn

_MESSAGE_CHARACTERS = 2000


def turn_failure(turn: Turn, exit_code: int | None, stderr: str) -> errors.OrchestratorError | None:
    """None if the last turn succeeded."""
    result = turn.last_result
    if result is None:
        how = f"signal {-exit_code}" if exit_code and exit_code < 0 else f"exit code {exit_code}"
        reason = stderr.strip()[-_MESSAGE_CHARACTERS:] or "It gave no reason."
        return errors.CliFailed(
            f"The CLI ended with {how} before it had answered. {reason}\n"
            "`claude-orchestrator doctor` checks the installation."
        )
    said = _said(result)
    if not result.get("is_error") and result.get("subtype", "success") == "success":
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
    if result.get("startup_failure_reason") == "resume_target_not_found" or "--resume" in said:
        return errors.SessionNotFound(f"{said} Pass the session_id of an earlier result.")
    status = result.get("api_error_status")
    if result.get("terminal_reason") == "api_error" or status or turn.last_api_error:
        cause = result.get("api_error") or turn.last_api_error
        return api_failure(said, cause, status, (turn.rate_limit or {}).get("resetsAt"))
    return errors.CliFailed(f"The CLI's turn failed: {said} The job's events show what it did.")


def api_failure(
    said: str, cause: object, status: object = None, resets_at: float | None = None
) -> errors.ApiError:
    """The error for the API's text, the CLI's word for the cause, and the HTTP status."""
    if cause == "usage_limit_reached":
        advice = "Wait for the reset, then go on with follow_up()."
        return errors.UsageLimit(f"{said} {advice}", status=status, resets_at=resets_at)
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


def failed_server(event: dict[str, Any], wanted: Collection[str]) -> errors.CliFailed | None:
    """The CLI goes on without a server that does not start, and Claude would lack its tools."""
    servers = event.get("mcp_servers") if wanted and event.get("subtype") == "init" else None
    for server in servers if isinstance(servers, list) else ():
        match server:
            case {"name": str(name), "status": "failed" | "needs-auth" as why} if name in wanted:
                return errors.CliFailed(
                    f"The MCP server {name!r} did not start ({why}), so the run was stopped. Check "
                    "its entry in `mcp_servers`, and try its command or address by itself.",
                    code="MCP_SERVER_FAILED",
                )
    return None


def sign_in_advice() -> str:
    return f"Run `{typed_name()} auth login`, or set ANTHROPIC_API_KEY."


def _said(result: dict[str, Any]) -> str:
    listed = result.get("errors")
    parts = [result.get("result"), *(listed if isinstance(listed, list) else [])]
    text = " ".join(str(part) for part in parts if part) or str(result.get("subtype"))
    return text[:_MESSAGE_CHARACTERS].rstrip(". \n") + "."
