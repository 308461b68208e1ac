"""Which of our errors a failed turn is. Neither its subtype nor the exit code alone can tell."""

from __future__ import annotations

from typing import Any

from claude_orchestrator import errors
from claude_orchestrator.claude.turn import Tally

SIGN_IN_ADVICE = "Run `claude auth login`, or set ANTHROPIC_API_KEY."
_MESSAGE_CHARACTERS = 2000


def turn_failure(
    tally: Tally, exit_code: int | None, stderr: str
) -> errors.OrchestratorError | None:
    """None if the last turn succeeded."""
    result = tally.last_result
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
    if result.get("terminal_reason") == "api_error" or status or tally.last_api_error:
        cause = result.get("api_error") or tally.last_api_error
        return api_failure(said, cause, status, (tally.rate_limit or {}).get("resetsAt"))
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
        return errors.NotSignedIn(f"{said} {SIGN_IN_ADVICE}", status=status)
    if status in (429, 529) or cause in ("rate_limit", "overloaded"):
        return errors.RateLimited(f"{said} Try again later, or run fewer at once.", status=status)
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


def spawn_failed(error: OSError) -> errors.CliUnavailable:
    return errors.CliUnavailable(
        f"{error.filename} could not be started: {error.strerror}. Run `claude-orchestrator "
        "doctor` to check the installation.",
        code="CLI_SPAWN_FAILED",
    )


def _said(result: dict[str, Any]) -> str:
    listed = result.get("errors")
    parts = [result.get("result"), *(listed if isinstance(listed, list) else [])]
    text = " ".join(str(part) for part in parts if part) or str(result.get("subtype"))
    return text[:_MESSAGE_CHARACTERS].rstrip(". \n") + "."
