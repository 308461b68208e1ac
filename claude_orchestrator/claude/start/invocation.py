"""From a config to the CLI's flags, files and environment."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from claude_orchestrator.claude.locate import find_cli
from claude_orchestrator.claude.options.roles import reading_denials
from claude_orchestrator.claude.options.shared import ClaudeConfig
from claude_orchestrator.claude.options.tools import tool_name
from claude_orchestrator.claude.start.settings import user_settings
from claude_orchestrator.claude.start.spec import CliSpec
from claude_orchestrator.jobs import locks
from claude_orchestrator.jobs.state import Private
from claude_orchestrator.workspace import planning
from claude_orchestrator.workspace.spec import WorktreePlan

S = TypeVar("S", bound=CliSpec)

_OUR_VARIABLES = {
    # A failing model is an error, and is not swapped for another.
    "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
    # Subagents and commands finish inside the turn, so the turn's end is the work's end.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
}


@dataclass
class Invocation:
    """How to start the CLI. A feature adds its own parts, then calls `argv`."""

    config: ClaudeConfig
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

    def spec(self, kind: type[S], worktree: WorktreePlan | None, scratch: Path, **own: Any) -> S:
        """A spec with the fields that all kinds share, and those that are the kind's `own`."""
        config = self.config
        return kind.filled_from(
            config,
            cwd=str(planning.folder_in(worktree, config.cwd)),
            worktree=worktree,
            personal_files=[".claude/settings.local.json"] if config.load_settings else [],
            argv=self.argv(scratch),
            scratch=str(scratch),
            appended=config.append_system_prompt,
            project_instructions=config.sends_instructions,
            **own,
        )

    def private(self, worktree: WorktreePlan | None) -> Private:
        return Private(
            env=planning.environment_in(worktree, self.env),
            command_env=planning.environment_in(worktree, _caller_environment(self.config)),
        )


def invocation(config: ClaudeConfig) -> Invocation:
    """The parts that headless and interactive use have in common."""
    env, settings = _environment_and_settings(config)
    flags = [] if config.load_settings else ["--restricted", "--strict-mcp-config"]
    flags.append(f"--permission-mode={config.permission_mode}")
    flags += [f"--model={config.model}"] if config.model else []
    flags += [f"--effort={config.effort}"] if config.effort else []
    flags += [f"--disallowedTools={rule}" for rule in config.disallowed_tools]
    if config.only_reads:
        flags.append(f"--disallowedTools={','.join(reading_denials())}")
    flags += [f"--add-dir={folder}" for folder in config.add_dirs]
    agents = {
        name: {key: value for key, value in asdict(agent).items() if value is not None}
        for name, agent in config.agents.items()
    }
    return Invocation(
        config=config,
        program=find_cli(config.claude),
        env=env,
        flags=flags,
        tools=config.available_tools if config.tools is None else list(config.tools),
        allowed=_allowed_rules(config),
        settings=settings,
        mcp_servers=dict(config.mcp_servers),
        agents=agents,
    )


def _caller_environment(config: ClaudeConfig) -> dict[str, str]:
    """This process's variables with the `env` option applied: what `setup` and `verify` get."""
    return _overlaid(dict(os.environ), config)


def conversation_flags(resume: str | None, fork: bool, new_id: str | None = None) -> list[str]:
    """The flags that choose the conversation. A new one gets `new_id`, or an id made up here."""
    new = f"--session-id={new_id or uuid.uuid4()}"
    if not resume:
        return [new]
    return [f"--resume={resume}", "--fork-session", new] if fork else [f"--resume={resume}"]


def conversation_of(flags: Iterable[str]) -> str:
    """The id of the conversation that a CLI with these flags writes to, or "" if none is named."""
    values = dict(flag.split("=", 1) for flag in flags if "=" in flag)
    return values.get("--session-id") or values.get("--resume", "")


def holding_conversation(session_id: str) -> AbstractContextManager[int]:
    """The CLI lets two processes resume one conversation, and then forgets one's turn."""
    return locks.holding(
        f"conversation:{session_id.lower()}",
        f"Another job is using the conversation {session_id}, and one of the two turns would be "
        "lost. Wait for it, or work on a copy with fork=True.",
    )


def _overlaid(env: dict[str, str], config: ClaudeConfig) -> dict[str, str]:
    return {name: value for name, value in {**env, **config.env}.items() if value is not None}


def _environment_and_settings(config: ClaudeConfig) -> tuple[dict[str, str], dict[str, Any]]:
    env = os.environ | _OUR_VARIABLES
    if not config.project_instructions:
        env["CLAUDE_CODE_DISABLE_CLAUDE_MDS"] = "1"
    if config.only_reads:
        # Otherwise `git status` rewrites the index.
        env["GIT_OPTIONAL_LOCKS"] = "0"
    if config.load_settings:
        return _overlaid(env, config), {}
    variables, settings = user_settings(_caller_environment(config))
    return _overlaid(env | variables, config), settings


def _allowed_rules(config: ClaudeConfig) -> list[str]:
    """Asking for the shell or for a server approves it, unless something else is to judge."""
    rules = list(config.allowed_tools)
    if config.approve or config.permission_mode in ("auto", "plan"):
        return rules
    wholes = [f"mcp__{name}" for name in config.mcp_servers] + (["Bash"] if config.shell else [])
    named = [f"{tool_name(rule)}__" for rule in rules]
    return rules + [tool for tool in wholes if not any(n.startswith(f"{tool}__") for n in named)]
