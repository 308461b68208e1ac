"""Who is signed in, and how much of the plan is used."""

from __future__ import annotations

from datetime import datetime

from pydantic import Field

from claude_orchestrator import OrchestratorError, auth_status, plan_usage
from claude_orchestrator_mcp.call import Call
from claude_orchestrator_mcp.errors import with_facts
from claude_orchestrator_mcp.tool import Arguments, Output, tool
from claude_orchestrator_mcp.tools.fields import Cli, NoArguments, cli_fields


class Auth(Output):
    logged_in: bool = Field(serialization_alias="loggedIn")
    auth_method: str | None = Field(serialization_alias="authMethod")
    api_provider: str | None = Field(serialization_alias="apiProvider")
    email: str | None
    org_name: str | None = Field(serialization_alias="orgName")
    subscription_type: str | None = Field(serialization_alias="subscriptionType")
    cli: Cli


class GetUsage(Arguments):
    refresh: bool = False
    """Ask afresh, even if the last reading is less than a minute old."""


class Window(Output):
    kind: str
    """Such as "session", "weekly_all" or "weekly_scoped"."""
    group: str | None
    percent: float
    """How much is used, from 0 to 100."""
    resets_at: datetime | None
    severity: str | None
    is_active: bool
    scope: str | None


class ExtraUsage(Output):
    is_enabled: bool
    monthly_limit: float | None
    used_credits: float | None
    utilization: float | None
    currency: str | None


class Usage(Output):
    checked_at: datetime
    cached: bool
    parsed: bool
    """False if the CLI reported no limits, as with an API key."""
    windows: list[Window]
    extra_usage: ExtraUsage | None
    stop_percent: int | None
    """The server refuses new work once the session or weekly window is this full."""
    blocked_by: Window | None
    """The window for which new work is refused now."""
    args: list[str]
    cli: Cli


@tool("Check Claude Code's sign-in", read_only=True)
def claude_auth_status(args: NoArguments, call: Call) -> Auth:
    """Say whether Claude Code on this machine is signed in, and as whom. Use it before the first
    job, or after CLI_NOT_SIGNED_IN. It changes nothing and calls no model.

    If loggedIn is false, ask the user to run `claude auth login`, and call it again. Cloud
    sessions need the authMethod "claude.ai".
    """
    try:
        return Auth.model_validate(auth_status())
    except OrchestratorError as error:
        raise with_facts(error, **cli_fields(error.result)) from None


@tool("Read the plan's usage", read_only=True, open_world=True)
def claude_usage(args: GetUsage, call: Call) -> Usage:
    """Read how much of the Claude subscription's usage windows is spent, and when each resets.
    Use it before a large piece of work, or after USAGE_LIMIT_NEAR. It changes nothing and calls
    no model.

    While blocked_by is set, the server refuses new work: call again after its resets_at.
    """
    usage, stop = plan_usage(refresh=args.refresh), call.policy.usage_stop_percent
    fields = {
        "parsed": usage.available,
        "stop_percent": stop,
        "blocked_by": usage.blocked_by(stop),
        "args": usage.cli.argv[1:],
    }
    return Usage.model_validate(vars(usage) | fields)
