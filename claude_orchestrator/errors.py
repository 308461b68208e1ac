"""Every error that the library raises. docs/errors.md says what to do about each."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any


class OrchestratorError(Exception):
    """The base class of every error that the library raises.

    Attributes:
        code: A stable name for the cause, such as "CLI_TIMEOUT". One class may have several.
        result: What the job did and spent before it failed, such as a `RunResult`. It is None if
            nothing was started.
        details: A dict of further facts, as JSON data.
    """

    code = "INTERNAL_ERROR"

    def __init__(
        self, message: str, *, code: str | None = None, result: Any = None, **details: Any
    ) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.result = result
        self.details = details

    def to_dict(self) -> dict[str, Any]:
        """Return the error as JSON data, without its result."""
        kind = type(self).__name__
        return {"type": kind, "code": self.code, "message": str(self), "details": self.details}


class InvalidInput(OrchestratorError):
    """An argument is wrong. Nothing was started."""

    code = "INVALID_ARGUMENT"


class PolicyRefused(OrchestratorError):
    """A `Policy` does not allow the call."""

    code = "REPO_NOT_ALLOWED"


class CommandNotAllowed(PolicyRefused):
    """A `ShellRunner`'s allow-list does not cover all of a command line. None of it was run."""

    code = "COMMAND_NOT_ALLOWED"


class Busy(OrchestratorError):
    """Another job is using the checkout, the conversation, the session or the batch's name."""

    code = "BUSY"


class NotRunning(OrchestratorError):
    """The run or the conversation has ended, or is ending, and takes no further message."""

    code = "NOT_RUNNING"


class CliUnavailable(OrchestratorError):
    """The CLI is missing, too old, or cannot be started."""

    code = "CLI_NOT_FOUND"


class CliFailed(OrchestratorError):
    """The CLI ended without an answer, or gave one that cannot be read."""

    code = "CLI_EXIT_NONZERO"


class NotTrusted(OrchestratorError):
    """The CLI asks whether the folder is trusted, and `trust=True` was not given."""

    code = "WORKSPACE_NOT_TRUSTED"


class SessionNotFound(OrchestratorError):
    """The conversation that was to be continued does not exist on this machine or account."""

    code = "SESSION_NOT_FOUND"


class ApiError(OrchestratorError):
    """The model's API refused a request, or could not be reached."""

    code = "API_ERROR"

    @property
    def status(self) -> int | None:
        """The HTTP status, or None if the API did not answer."""
        return self.details.get("status")


class NotSignedIn(ApiError):
    """Nobody is signed in, or the API rejected the credentials."""

    code = "CLI_NOT_SIGNED_IN"


class BillingError(ApiError):
    """The account has no credit."""

    code = "BILLING_ERROR"


class RateLimited(ApiError):
    """The API is throttling or overloaded; the same call may work a little later."""

    code = "RATE_LIMITED"


class UsageLimit(ApiError):
    """The subscription's usage limit is reached, or the policy's `usage_stop_percent` is."""

    code = "USAGE_LIMIT"

    @property
    def resets_at(self) -> datetime | None:
        """When the limit starts afresh, or None if the CLI did not say."""
        seconds = self.details.get("resets_at")
        return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


class BudgetExceeded(OrchestratorError):
    """The work reached `max_cost_usd` or `max_total_cost_usd`, and was stopped."""

    code = "BUDGET_EXCEEDED"


class TurnLimit(OrchestratorError):
    """The run reached `max_turns`, and was stopped."""

    code = "MAX_TURNS"


class DeadlineExceeded(OrchestratorError):
    """`timeout` or `idle_timeout` passed, and the work was stopped."""

    code = "CLI_TIMEOUT"


class Cancelled(OrchestratorError):
    """The work was cancelled or interrupted, or the process that started it ended."""

    code = "CANCELLED"


class WaitTimeout(OrchestratorError, TimeoutError):
    """The `timeout` of a wait passed. The work itself goes on, so you can wait again."""

    code = "WAIT_TIMEOUT"


class SetupFailed(OrchestratorError):
    """The `setup` command or a task's `only_if` failed, so Claude was not started."""

    code = "SETUP_FAILED"


class VerifyFailed(OrchestratorError):
    """A check of `verify` still failed after the last attempt.

    If the code is VERIFY_BROKEN, the check could not run at all, because its program is missing.
    """

    code = "VERIFY_FAILED"


class OutputInvalid(OrchestratorError):
    """Claude gave no value of the type that `output` asked for."""

    code = "OUTPUT_INVALID"


class CallbackFailed(OrchestratorError):
    """One of your callbacks, such as `on_event`, raised an error, so the work was stopped."""

    code = "CALLBACK_FAILED"


class CommandFailed(OrchestratorError):
    """A shell command that was run with `check=True` exited with a code other than 0."""

    code = "COMMAND_FAILED"


class SandboxUnavailable(OrchestratorError):
    """A sandbox was asked for, and this machine cannot provide it."""

    code = "SANDBOX_UNAVAILABLE"


class CloudError(OrchestratorError):
    """The cloud service refused a call, or its answer cannot be used."""

    code = "CLOUD_ERROR"


class GitHubError(OrchestratorError):
    """`gh` is missing or signed out, GitHub refused a call, or a pull request is held up."""

    code = "GITHUB_ERROR"

    @property
    def status(self) -> int | None:
        """The HTTP status if GitHub refused a call, and otherwise None."""
        return self.details.get("status")


class SessionError(OrchestratorError):
    """An interactive CLI has ended, or is not in a state in which it can take the call."""

    code = "SESSION_ERROR"


class TmuxError(OrchestratorError):
    """tmux is missing, or the session or pane is not there or does not run Claude."""

    code = "TMUX_ERROR"


class GitError(OrchestratorError):
    """git is missing, or a repository is not in a state that the call can work with."""

    code = "REPO_PREPARE_FAILED"


class Conflict(OrchestratorError):
    """Two sets of changes clash, so nothing was changed.

    `revert`, `apply` and `rewind` raise it when they would overwrite other work. `publish` raises
    it when the work builds on changes that GitHub does not have.
    """

    code = "CONFLICT"

    @property
    def paths(self) -> list[str]:
        """The files that clash, relative to the repository's root."""
        return list(self.details.get("paths", ()))


class JobNotFound(OrchestratorError):
    """The store holds no such job."""

    code = "JOB_NOT_FOUND"


class JobLost(OrchestratorError):
    """The process that supervised the job died, as by `kill -9`, before the job had ended."""

    code = "JOB_LOST"


class StoreError(OrchestratorError):
    """The job store cannot be written or read."""

    code = "STORE_ERROR"


def error_from_dict(record: dict[str, Any], result: Any = None) -> OrchestratorError:
    """Rebuild what `to_dict` stored."""
    kind = globals().get(record["type"])
    if not (isinstance(kind, type) and issubclass(kind, OrchestratorError)):
        kind = OrchestratorError
    error = kind(record["message"], code=record["code"], result=result)
    error.details = dict(record["details"])
    return error


def name_some(names: Iterable[object], most: int = 10) -> str:
    """Names for a message, cut short when there are many."""
    listed = list(names)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(map(repr, listed[:most])) + rest
