"""From checked options to the CLI's flags, files and environment."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from claude_orchestrator.claude.locate import find_cli
from claude_orchestrator.claude.options import (
    ClaudeOptions,
    added_folders,
    available_tools,
    only_reads,
    permission_mode,
    tool_name,
)
from claude_orchestrator.claude.roles import reading_denials
from claude_orchestrator.claude.settings import user_settings
from claude_orchestrator.git.command import REDIRECTING_VARIABLES

_OUR_VARIABLES = {
    # A failing model is an error, and is not swapped for another.
    "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
    # Subagents and commands finish inside the turn, so the turn's end is the work's end.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
}


@dataclass
class Invocation:
    """How to start the CLI. A feature adds its own parts, then calls `argv`."""

    program: str
    env: dict[str, str]
    flags: list[str]
    tools: list[str]
    allowed: list[str]
    settings: dict[str, Any]
    mcp_servers: dict[str, Any]
    agents: dict[str, Any] = field(default_factory=dict)

    def argv(self, scratch: Path) -> list[str]:
        """The command line. What may be long or secret goes into files in `scratch`."""
        # Always --flag=value, so that no value can be read as a flag.
        argv = [self.program, *self.flags, f"--tools={','.join(dict.fromkeys(self.tools))}"]
        argv += [f"--allowedTools={rule}" for rule in self.allowed]
        servers = self.mcp_servers and {"mcpServers": self.mcp_servers}
        for flag, data in (
            ("settings", self.settings),
            ("mcp-config", servers),
            ("agents", self.agents),
        ):
            if data:
                path = scratch / f"{flag}.json"
                path.write_text(json.dumps(data))
                argv.append(f"--{flag}={path}")
        return argv


def invocation(options: ClaudeOptions) -> Invocation:
    """The parts that headless and interactive use have in common."""
    env, settings = _environment_and_settings(options)
    flags = [] if options.get("load_settings") else ["--restricted", "--strict-mcp-config"]
    flags.append(f"--permission-mode={permission_mode(options)}")
    flags += [f"--{name}={value}" for name in ("model", "effort") if (value := options.get(name))]
    flags += [f"--disallowedTools={rule}" for rule in options.get("disallowed_tools") or ()]
    if only_reads(options):
        flags.append(f"--disallowedTools={','.join(reading_denials())}")
    flags += [f"--add-dir={folder}" for folder in added_folders(options)]
    agents = {
        name: {key: value for key, value in asdict(agent).items() if value is not None}
        for name, agent in (options.get("agents") or {}).items()
    }
    return Invocation(
        program=find_cli(options.get("claude")),
        env=env,
        flags=flags,
        tools=_offered_tools(options),
        allowed=_allowed_rules(options),
        settings=settings,
        mcp_servers={name: dict(s) for name, s in (options.get("mcp_servers") or {}).items()},
        agents=agents,
    )


def caller_environment(options: ClaudeOptions) -> dict[str, str]:
    """This process's variables with the `env` option applied: what `setup` and `verify` get."""
    return _overlaid(dict(os.environ), options)


def in_worktree(env: dict[str, str], home: str) -> dict[str, str]:
    """The environment with no way left for git to stray from the worktree to another repository."""
    kept = {name: value for name, value in env.items() if name not in REDIRECTING_VARIABLES}
    return {**kept, "GIT_CEILING_DIRECTORIES": home}


def _overlaid(env: dict[str, str], options: ClaudeOptions) -> dict[str, str]:
    merged = {**env, **(options.get("env") or {})}
    return {name: value for name, value in merged.items() if value is not None}


def _environment_and_settings(options: ClaudeOptions) -> tuple[dict[str, str], dict[str, Any]]:
    env = os.environ | _OUR_VARIABLES
    if not options.get("project_instructions", True):
        env["CLAUDE_CODE_DISABLE_CLAUDE_MDS"] = "1"
    if only_reads(options):
        # Otherwise `git status` rewrites the index.
        env["GIT_OPTIONAL_LOCKS"] = "0"
    if options.get("load_settings"):
        return _overlaid(env, options), {}
    variables, settings = user_settings(caller_environment(options))
    return _overlaid(env | variables, options), settings


def _offered_tools(options: ClaudeOptions) -> list[str]:
    narrowed = options.get("tools")
    return available_tools(options) if narrowed is None else list(narrowed)


def _allowed_rules(options: ClaudeOptions) -> list[str]:
    """Asking for the shell or for a server approves it, unless something else is to judge."""
    rules = list(options.get("allowed_tools") or ())
    if options.get("approve") or permission_mode(options) in ("auto", "plan"):
        return rules
    wholes = [f"mcp__{name}" for name in options.get("mcp_servers") or ()]
    wholes += ["Bash"] if options.get("shell") else []
    named = [f"{tool_name(rule)}__" for rule in rules]
    return rules + [tool for tool in wholes if not any(n.startswith(f"{tool}__") for n in named)]
