"""From the options that a caller passes to a config: what they imply, and what they rule out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from claude_orchestrator.checking import suggest
from claude_orchestrator.claude.options import tools
from claude_orchestrator.claude.options.roles import Role
from claude_orchestrator.claude.options.shared import ClaudeConfig, PermissionMode
from claude_orchestrator.errors import InvalidInput, PolicyRefused
from claude_orchestrator.options import check_commands_allowed, options_of, parsed
from claude_orchestrator.policy import Policy

C = TypeVar("C", bound=ClaudeConfig)


def claude_config(given: Mapping[str, Any], declared: type, kind: type[C]) -> C:
    """Parse options whose types have been checked. Raises unless the work may start."""
    if policy := given.get("policy"):
        # First, so that no other error tells what exists outside the roots.
        for folder in (given.get("cwd") or ".", *(given.get("add_dirs") or ())):
            policy.check_folder(folder)
        check_commands_allowed(given, declared, policy)
    given = {**given, "cwd": given.get("cwd") or "."}
    values = parsed(given, declared)
    fixed = ["cwd", *(["add_dirs"] if values["add_dirs"] else [])]
    if role := values["role"]:
        values["append_system_prompt"] = _with_role(role, values["append_system_prompt"])
        values["worktree"] = _worktree_with_role(role, given.get("worktree"))
        fixed += ["role", "append_system_prompt", "worktree"]
    values["permission_mode"] = values["permission_mode"] or _default_mode(values["approve"], role)
    config = kind(given={**given, **{name: values[name] for name in fixed}}, **values)
    if policy:
        _check_policy(config, policy)
    _check_place(config, declared)
    _check_role(config)
    _check_tools(config)
    return config


def _with_role(role: Role, appended: str | None) -> str | None:
    """The role's instructions, then the caller's. A follow-up's already start with the role's."""
    if (appended or "").startswith(role.system_prompt):
        return appended
    return f"{role.system_prompt}\n\n{appended or ''}".rstrip()


def _worktree_with_role(role: Role, asked: bool | None) -> bool:
    if role.writes and asked is False:
        raise InvalidInput(
            f"The {role.name} role works in a worktree of its own. Leave out worktree=False, or "
            "use permission_mode='acceptEdits' in place of the role."
        )
    return bool(role.writes or asked)


def _default_mode(approve: object, role: Role | None) -> PermissionMode:
    if approve:
        return "manual"
    return "acceptEdits" if role and role.writes else "dontAsk"


def _check_policy(config: ClaudeConfig, policy: Policy) -> None:
    for rule in filter(tools.may_leave_cwd, config.allowed_tools):
        raise PolicyRefused(f"The rule {rule!r} may reach past the roots. Use `add_dirs`.")
    if "Bash" in config.requested_tools or config.permission_mode == "auto":
        policy.check_shell("Bash, or the 'auto' mode,")
    for name, server in config.mcp_servers.items():
        if server.keys() - {"type", "url", "headers"}:
            policy.check_shell(f"The MCP server {name!r}")


def _check_place(config: ClaudeConfig, declared: type) -> None:
    for name, option in options_of(declared).items():
        if option.needs_worktree and getattr(config, name) is not None and not config.worktree:
            raise InvalidInput(f"`{name}` is about a worktree. Add worktree=True, or leave it out.")
    if config.fork and not config.resume:
        raise InvalidInput("`fork` copies a conversation. Name one with `resume`.")


def _check_role(config: ClaudeConfig) -> None:
    if config.role is None or config.role.writes:
        return
    ways = [f"`{name}`" for name in ("shell", "load_settings", "approve") if getattr(config, name)]
    ways += sorted(config.requested_tools & {*tools.WRITING_TOOLS, "Bash", "Skill"})
    if config.permission_mode != "dontAsk":
        ways.append(f"permission_mode={config.permission_mode!r}")
    if ways:
        raise InvalidInput(
            f"The {config.role.name} role cannot write, and {ways[0]} could let it. Leave out one "
            "of the two. The role can read files, history and diffs as it is."
        )


def _check_tools(config: ClaudeConfig) -> None:
    available = config.available_tools
    for tool in config.tools or ():
        if tool not in available:
            raise InvalidInput(
                f"`tools` can only narrow what the other options offer, and {tool!r:.80} is not "
                f"among that. {suggest(tool, available)}"
            )
    tools.check_known(config.requested_tools, set(map(tools.tool_name, config.disallowed_tools)))
    if not config.shell:
        if "Bash" in config.requested_tools:
            raise InvalidInput("Bash was asked for, and it needs shell=True as well.")
        if config.permission_mode == "auto":
            raise InvalidInput("The 'auto' mode runs commands, so it needs shell=True as well.")
    if config.approve and config.permission_mode == "dontAsk":
        raise InvalidInput("In 'dontAsk' mode `approve` is never asked. Leave out one of the two.")
