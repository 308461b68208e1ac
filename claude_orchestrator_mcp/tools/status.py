"""Reporting who is signed in, how much of the plan is used, and what this server offers."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from claude_orchestrator import (
    CliUnavailable,
    Installation,
    OrchestratorError,
    Role,
    __version__,
    auth_status,
    installation,
    list_jobs,
    plan_usage,
)
from claude_orchestrator_mcp.errors import with_details
from claude_orchestrator_mcp.tool import DEFAULT_WAIT_SECONDS, Arguments, Call, Output, tool
from claude_orchestrator_mcp.tools.access import is_visible
from claude_orchestrator_mcp.tools.fields import Cli, NoArguments, cli_fields
from claude_orchestrator_mcp.tools.interactive.views import role_fields


class GetUsage(Arguments):
    refresh: bool = False
    """Ask afresh, even if the last reading is less than a minute old."""


class Auth(Output):
    logged_in: bool = Field(serialization_alias="loggedIn")
    auth_method: str | None = Field(serialization_alias="authMethod")
    api_provider: str | None = Field(serialization_alias="apiProvider")
    email: str | None
    org_name: str | None = Field(serialization_alias="orgName")
    subscription_type: str | None = Field(serialization_alias="subscriptionType")
    cli: Cli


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


class SignIn(Output):
    checked_at: datetime
    ready: bool
    logged_in: bool
    auth_method: str | None
    api_provider: str | None
    subscription_type: str | None
    issue: Literal["not_logged_in"] | None
    remediation: str | None


class Claude(Output):
    binary: str | None
    available: bool
    version: str | None
    error: str | None
    auth: SignIn | None


class RoleInfo(Output):
    mode: Literal["read_only", "implementation"]
    purpose: str
    mutates_files: bool
    requires_worktree: bool


class Limits(Output):
    read_only_roles: list[str]
    implementation_roles: list[str]
    roots: list[str]
    shell_allowed: bool
    trusts_folders: bool
    sandboxed: bool
    publish_allowed: bool


class Info(Output):
    version: str
    state_dir: str
    """Where jobs and sessions are stored."""
    request_timeout_ms: int
    """How long a call waits when it gives no `timeout_ms`."""
    session_timeout_ms: int
    """A session is stopped when it is this old."""
    roles: dict[str, RoleInfo]
    policy: Limits
    tools: list[str]
    active_interactive_sessions: int
    claude: Claude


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
        raise with_details(error, **cli_fields(error.result)) from None


@tool("Read the plan's usage", read_only=True, open_world=True)
def claude_usage(args: GetUsage, call: Call) -> Usage:
    """Read how much of the Claude subscription's usage windows is spent, and when each resets.
    Use it before a large piece of work, or after USAGE_LIMIT_NEAR. It changes nothing and calls
    no model.

    While blocked_by is set, the server refuses new work: call again after its resets_at.
    """
    usage, stop = plan_usage(refresh=args.refresh), call.policy.usage_stop_percent
    blocked_by, argv = usage.blocked_by(stop), usage.cli.argv
    return Usage.of(
        usage, parsed=usage.available, stop_percent=stop, blocked_by=blocked_by, args=argv[1:]
    )


@tool("Describe the interactive tools", read_only=True)
def codex_claude_subagent_info(args: NoArguments, call: Call) -> Info:
    """Say whether Claude Code is installed and signed in, and which roles, folders and limits
    this server has. Use it before the first session, or when one fails to start. It changes
    nothing and calls no model.

    If claude.auth.ready is true, call claude_interactive_start.
    """
    # Imported here, since that table holds this tool.
    from claude_orchestrator_mcp.tools import served

    roles, policy, found = Role.built_in(), call.policy, installation()
    live = [i for i in list_jobs(kind="session") if not i.ended_at and is_visible(call, i)]
    return Info(
        version=__version__,
        state_dir=str(found.store),
        request_timeout_ms=DEFAULT_WAIT_SECONDS * 1000,
        session_timeout_ms=round(call.settings.session_lifetime * 1000),
        roles={
            role.name: RoleInfo(purpose=role.instructions.split(". ")[0], **role_fields(role.name))
            for role in roles
        },
        policy=Limits(
            read_only_roles=[role.name for role in roles if not role.writes],
            implementation_roles=[role.name for role in roles if role.writes],
            roots=list(map(str, policy.roots)),
            shell_allowed=policy.shell,
            trusts_folders=policy.trust,
            sandboxed=bool(policy.sandbox),
            publish_allowed=policy.publish,
        ),
        tools=list(served(call.settings.toolsets)),
        active_interactive_sessions=len(live),
        claude=_claude(found),
    )


def _claude(found: Installation) -> Claude:
    cli = {"binary": str(found.claude) if found.claude else None, "version": found.claude_version}
    try:
        status = auth_status()
    except OrchestratorError as error:
        available = not isinstance(error, CliUnavailable)
        return Claude(**cli, available=available, error=str(error), auth=None)
    auth = SignIn.of(
        status,
        checked_at=datetime.now(UTC),
        ready=status.logged_in,
        issue=None if status.logged_in else "not_logged_in",
        remediation=None if status.logged_in else "Ask the user to run `claude auth login`.",
    )
    return Claude(**cli, available=True, error=None, auth=auth)
