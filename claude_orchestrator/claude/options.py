"""The options that every way of running Claude shares, and the checks on them."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

from claude_orchestrator.checking import (
    StrPath,
    check_command,
    check_text,
    check_type,
    check_variables,
    existing_folder,
    suggest,
)
from claude_orchestrator.claude.callbacks import Allow, Deny
from claude_orchestrator.claude.events import ToolCall
from claude_orchestrator.claude.roles import Role
from claude_orchestrator.errors import InvalidInput, PolicyRefused
from claude_orchestrator.jobs.bash_probe import check_syntax, find_bash
from claude_orchestrator.policy import Policy

PermissionMode = Literal["dontAsk", "acceptEdits", "plan", "auto", "manual"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]

READING_TOOLS = ("Read", "Glob", "Grep")
WRITING_TOOLS = ("Edit", "Write", "NotebookEdit")
NETWORK_TOOLS = ("WebFetch", "WebSearch")
KNOWN_TOOLS = (*READING_TOOLS, *WRITING_TOOLS, *NETWORK_TOOLS, "Agent", "Task", "Bash", "Skill")
MAX_PROMPT_BYTES = 10_000_000
MAX_METADATA_BYTES = 64_000
# The CLI starts a new rule at a comma or a space after any closing bracket.
_TOOL_RULE = re.compile(r"[\w*-]+(\((?!.*\).*[,\s])[^\0]*\))?", re.DOTALL)
_LEAVES_CWD = re.compile(r"\(\s*(//|~)|\.\.")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
# A batch's tasks share their commands, and each check starts a bash.
_check_syntax_once = functools.lru_cache(maxsize=16)(check_syntax)


@dataclass(frozen=True)
class Agent:
    """A subagent that Claude may hand work to. It can do no more than the run may."""

    description: str
    prompt: str
    tools: Sequence[str] | None = None
    model: str | None = None

    def __post_init__(self) -> None:
        check_text("agent's description", self.description, MAX_PROMPT_BYTES)
        check_text("agent's prompt", self.prompt, MAX_PROMPT_BYTES)
        check_type("An agent's tools", self.tools, Sequence[str] | None)
        check_type("An agent's model", self.model, str | None)


class ClaudeOptions(TypedDict, total=False):
    """docs/runs.md describes each."""

    cwd: StrPath | None
    env: Mapping[str, str | None] | None
    model: str | None
    effort: Effort | None
    append_system_prompt: str | None
    project_instructions: bool
    role: str | Role | None
    resume: str | None
    fork: bool
    worktree: bool
    base: str | None
    setup: str | None
    commit_message: str | None
    permission_mode: PermissionMode | None
    tools: Sequence[str] | None
    allowed_tools: Sequence[str] | None
    disallowed_tools: Sequence[str] | None
    shell: bool
    load_settings: bool
    add_dirs: Sequence[StrPath] | None
    mcp_servers: Mapping[str, Mapping[str, Any]] | None
    agents: Mapping[str, Agent] | None
    policy: Policy | None
    approve: Callable[[ToolCall], bool | Allow | Deny] | None
    metadata: Mapping[str, Any] | None
    claude: StrPath | None


def check_claude_options(options: ClaudeOptions) -> Path:
    """Check what types cannot, the policy included. Returns the folder to work in."""
    if policy := options.get("policy"):
        _check_policy(options, policy)
    cwd = existing_folder("cwd", options.get("cwd"))
    added_folders(options)
    for name in ("model", "resume"):
        word = options.get(name)
        if isinstance(word, str) and not (word.strip() and word.isprintable() and len(word) < 2000):
            raise InvalidInput(f"{name}={word!r:.80} is not a name. Correct it, or leave it out.")
    if (options.get("append_system_prompt") or "").strip():
        check_text("append_system_prompt", options["append_system_prompt"], MAX_PROMPT_BYTES)
    check_variables(options.get("env"))
    _check_place(options)
    _check_role(options)
    _check_tools(options)
    _check_servers(options.get("mcp_servers") or {})
    if len(_json("metadata", options.get("metadata") or {})) > MAX_METADATA_BYTES:
        raise InvalidInput(
            f"metadata is over {MAX_METADATA_BYTES:,} bytes. Keep the bulk in a file."
        )
    return cwd


def check_step(name: str, command: str, options: ClaudeOptions) -> None:
    """For a bash command that runs before or after Claude."""
    if policy := options.get("policy"):
        policy.check_shell(f"`{name}`")
    check_command(f"`{name}` command", command)
    _check_syntax_once(f"`{name}` command", command, find_bash())


def added_folders(options: ClaudeOptions) -> list[str]:
    return [str(existing_folder("add_dirs", path)) for path in options.get("add_dirs") or ()]


def role_of(options: ClaudeOptions) -> Role | None:
    role = options.get("role")
    return Role.named(role) if isinstance(role, str) else role


def only_reads(options: ClaudeOptions) -> bool:
    """Whether the role is one that cannot write."""
    role = role_of(options)
    return role is not None and not role.writes


def appended_prompt(options: ClaudeOptions) -> str | None:
    """The role's instructions, then the caller's. A follow-up's already start with the role's."""
    role, appended = role_of(options), options.get("append_system_prompt")
    if role is None or (appended or "").startswith(role.system_prompt):
        return appended
    return f"{role.system_prompt}\n\n{appended or ''}".rstrip()


def wants_worktree(options: ClaudeOptions) -> bool:
    """The `worktree` option, which a role that writes implies."""
    role, asked = role_of(options), options.get("worktree")
    if role is None or not role.writes:
        return bool(asked)
    if asked is False:
        raise InvalidInput(
            f"The {role.name} role works in a worktree of its own. Leave out worktree=False, or "
            "use permission_mode='acceptEdits' in place of the role."
        )
    return True


def permission_mode(options: ClaudeOptions) -> PermissionMode:
    if chosen := options.get("permission_mode"):
        return chosen
    if options.get("approve"):
        return "manual"
    role = role_of(options)
    return "acceptEdits" if role and role.writes else "dontAsk"


def available_tools(options: ClaudeOptions) -> list[str]:
    """The built-in tools that the options call for, which `tools` may narrow."""
    if only_reads(options):
        # In "dontAsk" mode and with no rule for it, the CLI runs only commands that read.
        tools = [*READING_TOOLS, "Bash", "Agent"]
    else:
        # Writing tools are offered, so that an attempt to write is seen as a denial.
        tools = [*READING_TOOLS, *WRITING_TOOLS, "Agent"]
    tools += sorted(tool for tool in requested_tools(options) if not tool.startswith("mcp__"))
    tools += ["Bash"] if options.get("shell") else []
    tools += ["Skill"] if options.get("load_settings") else []
    return list(dict.fromkeys(tools))


def tool_name(rule: str) -> str:
    """The tool that a rule such as `Bash(git log:*)` is about."""
    return rule.partition("(")[0]


def requested_tools(options: ClaudeOptions) -> set[str]:
    rules = list(options.get("allowed_tools") or ())
    for agent in (options.get("agents") or {}).values():
        rules += agent.tools or ()
    return set(map(tool_name, rules))


def may_write(options: ClaudeOptions) -> bool:
    """Whether anything lets Claude change files."""
    return bool(
        permission_mode(options) in ("acceptEdits", "auto")
        or any(options.get(name) for name in ("shell", "approve", "load_settings"))
        or set(map(tool_name, options.get("allowed_tools") or ())) & set(WRITING_TOOLS)
    )


def _check_policy(options: ClaudeOptions, policy: Policy) -> None:
    for folder in (options.get("cwd") or ".", *(options.get("add_dirs") or ())):
        policy.check_folder(folder)
    for rule in options.get("allowed_tools") or ():
        if tool_name(rule) in (*READING_TOOLS, *WRITING_TOOLS) and _LEAVES_CWD.search(rule):
            raise PolicyRefused(f"The rule {rule!r} may reach past the roots. Use `add_dirs`.")
    for name in ("shell", "load_settings", "claude", "env"):
        if options.get(name):
            policy.check_shell(f"`{name}`")
    if "Bash" in requested_tools(options) or options.get("permission_mode") == "auto":
        policy.check_shell("Bash, or the 'auto' mode,")
    for name, server in (options.get("mcp_servers") or {}).items():
        if server.keys() - {"type", "url", "headers"}:
            policy.check_shell(f"The MCP server {name!r}")


def _check_place(options: ClaudeOptions) -> None:
    for name in ("base", "setup", "commit_message"):
        if options.get(name) is not None and not wants_worktree(options):
            raise InvalidInput(f"`{name}` is about a worktree. Add worktree=True, or leave it out.")
    if options.get("fork") and not options.get("resume"):
        raise InvalidInput("`fork` copies a conversation. Name one with `resume`.")
    if (setup := options.get("setup")) is not None:
        check_step("setup", setup, options)


def _check_role(options: ClaudeOptions) -> None:
    role = role_of(options)
    if role is None or role.writes:
        return
    ways = [f"`{name}`" for name in ("shell", "load_settings", "approve") if options.get(name)]
    ways += sorted(requested_tools(options) & {*WRITING_TOOLS, "Bash", "Skill"})
    if options.get("permission_mode") not in (None, "dontAsk"):
        ways.append(f"permission_mode={options['permission_mode']!r}")
    if ways:
        raise InvalidInput(
            f"The {role.name} role cannot write, and {ways[0]} could let it. Leave out one of the "
            "two. The role can read files, history and diffs as it is."
        )


def _check_tools(options: ClaudeOptions) -> None:
    available = available_tools(options)
    for tool in options.get("tools") or ():
        if tool not in available:
            raise InvalidInput(
                f"`tools` can only narrow what the other options offer, and {tool!r:.80} is not "
                f"among that. {suggest(tool, available)}"
            )
    for rule in (*(options.get("allowed_tools") or ()), *(options.get("disallowed_tools") or ())):
        if not _TOOL_RULE.fullmatch(rule):
            raise InvalidInput(
                f"{rule!r} is not a tool rule. Give one to a list item, such as 'Edit' or "
                "'Bash(git log:*)'."
            )
    denied = set(map(tool_name, options.get("disallowed_tools") or ()))
    for tool in sorted((requested_tools(options) | denied) - set(KNOWN_TOOLS)):
        advice = suggest(tool.capitalize(), KNOWN_TOOLS)
        # Any tool may be denied, but a misspelt denial would leave the tool in place.
        harmless = tool not in requested_tools(options) and not advice.startswith("Did")
        if not (tool.startswith("mcp__") or harmless):
            raise InvalidInput(f"Unknown tool {tool!r}. {advice}")
    if not options.get("shell"):
        if "Bash" in requested_tools(options):
            raise InvalidInput("Bash was asked for, and it needs shell=True as well.")
        if options.get("permission_mode") == "auto":
            raise InvalidInput("The 'auto' mode runs commands, so it needs shell=True as well.")
    if options.get("approve") and options.get("permission_mode") == "dontAsk":
        raise InvalidInput("In 'dontAsk' mode `approve` is never asked. Leave out one of the two.")


def _check_servers(servers: Mapping[str, Mapping[str, Any]]) -> None:
    for name, server in servers.items():
        if not (_PLAIN_NAME.fullmatch(name) and ("command" in server or "url" in server)):
            raise InvalidInput(
                f"mcp_servers[{name!r}] needs a name of letters, digits, '_' and '-', and a "
                "'command' or a 'url', as in .mcp.json."
            )
        _json(f"mcp_servers[{name!r}]", server)


def _json(name: str, data: Mapping[str, Any]) -> str:
    try:
        return json.dumps(dict(data), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"{name} must be JSON data: {error}.") from None
