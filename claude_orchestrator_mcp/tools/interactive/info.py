"""What the interactive tools can do on this server."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Literal

from claude_orchestrator import (
    CliUnavailable,
    Installation,
    OrchestratorError,
    Role,
    __version__,
    auth_status,
    installation,
    list_jobs,
)
from claude_orchestrator_mcp.call import DEFAULT_WAIT_SECONDS, Call
from claude_orchestrator_mcp.tool import Output, tool
from claude_orchestrator_mcp.tools.access import is_visible
from claude_orchestrator_mcp.tools.fields import NoArguments
from claude_orchestrator_mcp.tools.interactive.view import role_facts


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
            role.name: RoleInfo(purpose=role.instructions.split(". ")[0], **role_facts(role.name))
            for role in roles
        },
        policy=Limits(
            read_only_roles=[role.name for role in roles if not role.writes],
            implementation_roles=[role.name for role in roles if role.writes],
            roots=list(map(str, policy.roots)),
            shell_allowed=policy.shell,
            trusts_folders=policy.trust,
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
    fields = {
        "checked_at": datetime.now(UTC),
        "ready": status.logged_in,
        "issue": None if status.logged_in else "not_logged_in",
        "remediation": None if status.logged_in else "Ask the user to run `claude auth login`.",
    }
    auth = SignIn.model_validate(vars(status) | fields)
    return Claude(**cli, available=True, error=None, auth=auth)
