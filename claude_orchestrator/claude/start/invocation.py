"""From a config to the CLI's flags, files and environment."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from claude_orchestrator.checking import MAX_ARGUMENT_BYTES, check_text
from claude_orchestrator.claude.locate import find_cli
from claude_orchestrator.claude.options.roles import reading_denials
from claude_orchestrator.claude.options.shared import ClaudeConfig
from claude_orchestrator.claude.options.tools import (
    ASKING_TOOLS,
    has_path,
    is_about_files,
    tool_name,
)
from claude_orchestrator.claude.start.instructions import INSTRUCTION_FILES
from claude_orchestrator.claude.start.settings import (
    LOCAL_SETTINGS,
    no_other_servers,
    project_settings,
    user_settings,
    variables_of,
)
from claude_orchestrator.claude.start.spec import CliSpec, approved_in
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.jobs import locks
from claude_orchestrator.jobs.bubblewrap import check_available
from claude_orchestrator.jobs.state import Private
from claude_orchestrator.workspace import planning
from claude_orchestrator.workspace.sandboxing import sandbox_in
from claude_orchestrator.workspace.spec import WorktreePlan

S = TypeVar("S", bound=CliSpec)

_OUR_VARIABLES = {
    # A failing model is an error, and is not swapped for another.
    "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
    # Subagents and commands finish inside the turn, so the turn's end is the work's end.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
}
HOOKS_OFF = ("CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE")
_FILES_OF_PARTS = {
    "skills": [".claude/skills", ".claude/commands"],
    "agents": [".claude/agents"],
    "mcp_servers": [".mcp.json"],
    "hooks": [".claude/settings.json", ".claude/hooks"],
    "permissions": [".claude/settings.json"],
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
    agents: dict[str, Any]

    def argv(self, scratch: Path) -> list[str]:
        """The command line. What may be long or secret goes into files in `scratch`."""
        config = self.config
        # Always --flag=value, so that no value can be read as a flag.
        argv = [self.program, *self.flags, f"--tools={','.join(dict.fromkeys(self.tools))}"]
        argv += [f"--allowedTools={rule}" for rule in self.allowed if not is_about_files(rule)]
        agents = json.dumps(self.agents, ensure_ascii=False) if self.agents else ""
        if agents and "--print" not in self.flags:
            # On a terminal, the CLI takes no file for them.
            check_text("text of `agents`", agents, MAX_ARGUMENT_BYTES)
            argv, agents = [*argv, f"--agents={agents}"], ""
        for flag, text in (
            ("agents", agents),
            ("system-prompt-file", config.system_prompt),
            ("append-system-prompt-file", config.append_system_prompt),
        ):
            if text:
                (scratch / flag).write_text(text, encoding="utf-8", errors="replace")
                argv.append(f"--{flag}={scratch / flag}")
        # `configured` adds to these two, and names them.
        (scratch / "settings.json").write_text(json.dumps(self.settings))
        (scratch / "mcp-config.json").write_text(json.dumps(self.mcp_servers))
        return argv

    def spec(self, kind: type[S], worktree: WorktreePlan | None, scratch: Path, **own: Any) -> S:
        """A spec with the fields that all kinds share, and those that are the kind's `own`."""
        config, sandbox = self.config, None
        if config.sandbox:
            sandbox = sandbox_in(config.sandbox, config.cwd, self.env, worktree, config.add_dirs)
            secrets = [str(scratch / name) for name in ("settings.json", "mcp-config.json")]
            sandbox = sandbox.replace(hidden=[*sandbox.hidden, *secrets])
        personal = list(INSTRUCTION_FILES) if config.project_instructions else []
        for part, names in _FILES_OF_PARTS.items():
            personal += names if config.load_settings or part in config.parts else []
        return kind.filled_from(
            config,
            cwd=str(planning.folder_in(worktree, config.cwd)),
            worktree=worktree,
            personal_files=personal,
            local_files=[LOCAL_SETTINGS] if config.loads_more_than_text else [],
            sandbox=sandbox,
            argv=self.argv(scratch),
            scratch=str(scratch),
            is_confined=config.is_confined,
            file_rules=list(filter(is_about_files, self.allowed)),
            add_dirs=list(map(str, config.add_dirs)),
            plugins=list(map(str, config.plugins)),
            tools=self.tools,
            approved_by_asking=_approved_by_asking(config),
            holds_calls=config.approve == "wait",
            policy=config.policy.to_dict() if config.policy else None,
            **own,
        )

    def folders(self, worktree: WorktreePlan | None) -> list[Path] | None:
        """The folders that the file tools are held to, or None if they are not confined."""
        config = self.config
        working = [planning.folder_in(worktree, config.cwd), *config.add_dirs]
        return working if config.is_confined else None

    def private(self, worktree: WorktreePlan | None) -> Private:
        return Private(
            env=planning.environment_in(worktree, self.env),
            command_env=planning.environment_in(worktree, caller_environment(self.config)),
        )


def invocation(config: ClaudeConfig) -> Invocation:
    """The parts that headless and interactive use have in common."""
    env, settings = _environment(config), {}
    if config.load_settings:
        # A settings file's variables beat those of the process, and ours beat a file's.
        settings["env"] = {name: env.get(name, "0") for name in HOOKS_OFF} | _outranking(config)
    if "hooks" in config.parts or config.plugins:
        check_hooks_run(config)
    tools = config.available_tools if config.tools is None else list(config.tools)
    tools += [name for name in ASKING_TOOLS if config.questions and name not in tools]
    # A file that is broken is told of before a worktree is made.
    for file in project_settings(config.cwd):
        for kind in ("ask", "deny"):
            file.rules(kind, tools)
    if config.sandbox:
        check_available(env, socat=config.shell)
    flags = list(config.claude_args)
    flags += [] if config.load_settings else no_other_servers()
    flags.append(f"--permission-mode={config.permission_mode}")
    flags += [f"--model={config.model}"] if config.model else []
    flags += [f"--fallback-model={config.fallback_model}"] if config.fallback_model else []
    flags += [f"--effort={config.effort}"] if config.effort else []
    flags += [f"--disallowedTools={rule}" for rule in config.disallowed_tools if not has_path(rule)]
    if config.only_reads:
        flags.append(f"--disallowedTools={','.join(reading_denials())}")
    # This flag also loads a folder's agents, with their hooks, so otherwise a setting names them.
    flags += [f"--add-dir={folder}" for folder in config.add_dirs if config.load_settings]
    flags += [f"--plugin-dir={path}" for path in config.plugins]
    agents = {
        name: {key: value for key, value in asdict(agent).items() if value is not None}
        for name, agent in config.agents.items()
    }
    return Invocation(
        config=config,
        program=find_cli(config.claude),
        env=env,
        flags=flags,
        tools=tools,
        allowed=[
            *config.allowed_tools,
            *approved_in(config.permission_mode, _approved_by_asking(config)),
        ],
        settings=settings,
        mcp_servers=dict(config.mcp_servers),
        agents=agents,
    )


def caller_environment(config: ClaudeConfig) -> dict[str, str]:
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
    env = {name: value for name, value in {**env, **config.env}.items() if value is not None}
    if folder := env.get("CLAUDE_CONFIG_DIR"):
        # The CLI would make a folder named "~", and would look for a relative one in a worktree.
        if folder.partition("/")[0] in ("~", "$HOME", "${HOME}") and env.get("HOME"):
            folder = f"{env['HOME']}/{folder.partition('/')[2]}"
        env["CLAUDE_CONFIG_DIR"] = os.path.join(config.cwd, os.path.expanduser(folder))
    return env


def _environment(config: ClaudeConfig) -> dict[str, str]:
    env = os.environ | _OUR_VARIABLES
    if not config.project_instructions:
        env["CLAUDE_CODE_DISABLE_CLAUDE_MDS"] = "1"
    if config.only_reads:
        # Otherwise `git status` rewrites the index.
        env["GIT_OPTIONAL_LOCKS"] = "0"
    of_user = variables_of(user_settings(caller_environment(config)))
    env |= {} if config.load_settings else of_user
    dropped = [*HOOKS_OFF, *(["CLAUDE_CODE_NO_MODEL_FALLBACK"] if config.fallback_model else [])]
    env = _overlaid({name: value for name, value in env.items() if name not in dropped}, config)
    return env | _outranking(config)


def _outranking(config: ClaudeConfig) -> dict[str, str]:
    """The variables that would beat an option, each with the option's value."""
    return {"CLAUDE_CODE_EFFORT_LEVEL": config.effort} if config.effort else {}


def check_hooks_run(config: ClaudeConfig) -> None:
    for name in HOOKS_OFF:
        if (config.env.get(name) or "0").lower() not in ("0", "false", "no", "off"):
            raise InvalidInput(f"With {name} in `env`, the CLI runs no hook. Leave it out.")


def _approved_by_asking(config: ClaudeConfig) -> list[str]:
    """Asking for the shell or for a server approves it, unless `approve` is to judge."""
    wholes = [f"mcp__{name}" for name in config.mcp_servers] + (["Bash"] if config.shell else [])
    named = [f"{tool_name(rule)}__" for rule in config.allowed_tools]
    unnamed = [tool for tool in wholes if not any(n.startswith(f"{tool}__") for n in named)]
    return [] if config.approve else unnamed
