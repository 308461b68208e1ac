"""The options that runs and sessions share: as callers pass them, and how they are parsed."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict, TypeVar

from claude_orchestrator import loops
from claude_orchestrator.checking import (
    StrPath,
    check_text,
    check_variables,
    existing_folder,
    json_text,
    suggest,
)
from claude_orchestrator.claude.options import tools
from claude_orchestrator.claude.options.approving import Approver
from claude_orchestrator.claude.options.flags import harmless_flags
from claude_orchestrator.claude.options.roles import MAX_PROMPT_BYTES, Agent, Role
from claude_orchestrator.claude.options.servers import server_entries
from claude_orchestrator.errors import InvalidInput, PolicyRefused
from claude_orchestrator.jobs.bash import step_command
from claude_orchestrator.options import (
    Option,
    as_tuple,
    check_commands_allowed,
    options_of,
    parsed,
)
from claude_orchestrator.policy import Policy
from claude_orchestrator.records import Record
from claude_orchestrator.sandbox import Sandbox, chosen_sandbox
from claude_orchestrator.text import brief
from claude_orchestrator.workspace.git import workspace_root
from claude_orchestrator.workspace.patterns import check_protectable, pattern_lines

PermissionMode = Literal["dontAsk", "acceptEdits", "plan", "auto", "manual"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]

_MAX_METADATA_BYTES = 64_000
_HARMLESS_PARTS = ("skills", "agents")
_PARTS = (*_HARMLESS_PARTS, "mcp_servers", "hooks", "permissions")


def _word(name: str, word: str) -> str:
    if not (word.strip() and word.isprintable() and len(word) < 2000):
        raise InvalidInput(f"{name}={brief(word)} is not a name. Correct it, or leave it out.")
    return word


def _long_text(name: str, text: str) -> str:
    if text.strip():
        check_text(name, text, MAX_PROMPT_BYTES)
    return text


def _variables(_name: str, env: Mapping[str, str | None]) -> dict[str, str | None]:
    check_variables(env)
    return dict(env)


def _folders(name: str, paths: Sequence[StrPath]) -> tuple[Path, ...]:
    return tuple(existing_folder(name, path) for path in paths)


def _role(_name: str, role: str | Role) -> Role:
    return Role.named(role) if isinstance(role, str) else role


def _metadata(name: str, data: Mapping[str, Any]) -> Any:
    return json.loads(json_text(name, data, _MAX_METADATA_BYTES))


def _parts(name: str, given: bool | Sequence[str]) -> bool | tuple[str, ...]:
    for part in () if isinstance(given, bool) else given:
        if part not in _PARTS:
            raise InvalidInput(f"{name} has no part {brief(part)}. {suggest(part, _PARTS)}")
    return given if isinstance(given, bool) else tuple(given)


def _plugins(name: str, paths: Sequence[StrPath]) -> tuple[Path, ...]:
    plugins = tuple(Path(path).expanduser().resolve() for path in paths)
    for path in plugins:
        if not (path.suffix == ".zip" and path.is_file()):
            existing_folder(name, path)
    return plugins


class ClaudeOptions(TypedDict, total=False):
    """The options that runs and sessions share."""

    cwd: Annotated[StrPath | None, Option(parse=existing_folder)]
    """The folder that Claude works in. The default is the current folder."""

    env: Annotated[
        Mapping[str, str | None] | None, Option(default={}, parse=_variables, runs_commands=True)
    ]
    """Environment variables to add to your own. They reach Claude Code, `setup` and `verify`. A
    value of `None` removes that variable."""

    model: Annotated[str | None, Option(parse=_word)]
    """The model's name or alias, such as `"opus"`. The default is the one in your Claude Code
    settings. If it fails, no other is tried unless you give `fallback_model`."""

    fallback_model: Annotated[str | None, Option(parse=_word)]
    """The model that takes over if `model` fails. To name several, put commas between them."""

    effort: Effort | None
    """How hard the model thinks, from `"low"` to `"max"`. The default is the one in your Claude
    Code settings."""

    system_prompt: Annotated[str | None, Option(parse=_long_text)]
    """Text to use in place of Claude Code's system prompt."""

    append_system_prompt: Annotated[str | None, Option(parse=_long_text)]
    """Text to add to Claude Code's system prompt."""

    project_instructions: Annotated[bool, Option(default=True)]
    """Whether Claude gets your own and the project's `CLAUDE.md` files and rules. By default it
    does."""

    role: Annotated[str | Role | None, Option(parse=_role)]
    """A part for Claude to play, such as `"reviewer"`. A role gives Claude instructions, and limits
    what it may do."""

    resume: Annotated[str | None, Option(parse=_word, inherited=False)]
    """The `session_id` of an earlier conversation to continue."""

    fork: Annotated[bool, Option(default=False, inherited=False)]
    """With `resume`, continue in a copy of that conversation, and leave the original as it is."""

    worktree: Annotated[bool, Option(default=False)]
    """Work in a separate folder, and commit the work to a new branch. Your checkout is left alone.
    With `resume`, the default is to go on where that conversation last worked."""

    base: Annotated[str | None, Option(needs_worktree=True)]
    """The branch, tag or commit that the worktree starts from. The default is your checkout as it
    is, with its uncommitted changes. With `repo`, it must name a branch on GitHub."""

    setup: Annotated[
        str | None, Option(parse=step_command, runs_commands=True, needs_worktree=True)
    ]
    """A bash command that prepares the worktree before Claude starts, such as `"uv sync"`."""

    commit_message: Annotated[str | None, Option(needs_worktree=True)]
    """The message of the commit that holds a worktree's work. The default is the start of the
    prompt."""

    track: Annotated[bool | Sequence[str] | None, Option(default=False, parse=pattern_lines)]
    """Files that git ignores, but whose changes are to be recorded too. Give patterns as in a
    `.gitignore`, or `True` for everything in `cwd`. Both also work outside git. The files are
    copied into the store, and are never committed."""

    permission_mode: PermissionMode | None
    """What Claude may do without asking. `"dontAsk"`, the default, only reads. `"acceptEdits"` also
    edits files in `cwd`. `"plan"` makes a plan first, `"auto"` lets the CLI judge each call, and
    `"manual"` asks, which is the default with `approve`."""

    tools: Annotated[Sequence[str] | None, Option(parse=as_tuple)]
    """Offer Claude only these built-in tools. It narrows what the other options offer, and cannot
    add to it."""

    allowed_tools: Annotated[Sequence[str] | None, Option(default=(), parse=tools.tool_rules)]
    """Rules for the tool calls that need no approval. Each item is one rule, such as `"Edit"` or
    `"Bash(git log:*)"`."""

    disallowed_tools: Annotated[Sequence[str] | None, Option(default=(), parse=tools.denying_rules)]
    """Rules for the tool calls that are always denied. They have the same form as in
    `allowed_tools`."""

    shell: Annotated[bool, Option(default=False, runs_commands=True)]
    """Give Claude the Bash tool. Its commands run with all your rights, unless you also set
    `sandbox`."""

    sandbox: Annotated[bool | Sandbox | None, Option(parse=chosen_sandbox)]
    """Run Bash, `setup` and `verify` in a sandbox. By default it has no network, and can write only
    in `cwd` and a temporary folder. `True` stands for `Sandbox()`."""

    protect: Annotated[Sequence[str] | None, Option(default=(), parse=pattern_lines)]
    """Files that Claude may not change, add or delete. Give patterns as in a `.gitignore`. If a
    command changes one all the same, the file is put back, and the changed version is saved with
    the job."""

    load_settings: Annotated[bool | Sequence[str], Option(default=False, parse=_parts)]
    """Load your own and the repository's Claude Code settings. By default only what restricts or
    informs Claude is loaded. Give `True` for everything, or a list of these parts: `"skills"`,
    `"agents"`, `"mcp_servers"`, `"hooks"` and `"permissions"`."""

    plugins: Annotated[
        Sequence[StrPath] | None, Option(default=(), parse=_plugins, runs_commands=True)
    ]
    """Claude Code plugins to load, each a folder or a `.zip` file. Their hooks will run."""

    add_dirs: Annotated[Sequence[StrPath] | None, Option(default=(), parse=_folders)]
    """More folders in which Claude may do what it may do in `cwd`."""

    mcp_servers: Annotated[
        Mapping[str, Mapping[str, Any]] | None, Option(default={}, parse=server_entries)
    ]
    """MCP servers whose tools Claude may use. Each key is a server's name, and its value is an
    entry as in `.mcp.json`."""

    agents: Annotated[Mapping[str, Agent] | None, Option(default={}, parse=lambda _, a: dict(a))]
    """Subagents that Claude may hand work to, by name."""

    policy: Annotated[Policy | None, Option(decides="nothing")]
    """A limit on what the other options may ask for. A call that asks for more is refused."""

    approve: Annotated[Approver | Literal["wait"] | None, Option(stored="name")]
    """Who decides on the tool calls that need approval. A function is given each `ToolCall`, and
    returns a bool, `Allow` or `Deny`. With `"wait"`, the call stays in the job's `pending` until
    someone answers it."""

    questions: Annotated[bool, Option(default=False)]
    """Let Claude ask questions and present a plan. Both go to `approve` for an answer."""

    metadata: Annotated[
        Mapping[str, Any] | None, Option(default={}, parse=_metadata, decides="nothing")
    ]
    """JSON data of your own to store with the job. Claude does not see it."""

    claude: Annotated[StrPath | None, Option(runs_commands=True, decides="nothing")]
    """The path of the Claude Code program. By default it is looked for in `CLAUDE_BIN`, on `PATH`,
    in its usual folders, and last in this library's extra."""

    claude_args: Annotated[
        Sequence[str] | None, Option(default=(), parse=lambda _, words: harmless_flags(words))
    ]
    """Further flags for the CLI, of these only: `-d`, `--debug`, `--verbose`, `--ide`,
    `--no-chrome`, `--prompt-suggestions`, `--disable-slash-commands` and
    `--exclude-dynamic-system-prompt-sections`."""


class ClaudeConfig(Record):
    """`ClaudeOptions` once parsed, with the defaults and with what one option implies of another.

    Attributes:
        given: The options that the caller chose, in a form that means the same in any folder.
        load_settings: Whether the CLI itself is to load all settings.
        parts: If not, those parts of them that it is given.
        loop: The event loop that runs those of the callbacks that are coroutines.
    """

    given: Mapping[str, Any]
    cwd: Path
    env: Mapping[str, str | None]
    model: str | None
    fallback_model: str | None
    effort: Effort | None
    system_prompt: str | None
    append_system_prompt: str | None
    project_instructions: bool
    role: Role | None
    resume: str | None
    fork: bool
    worktree: bool
    base: str | None
    setup: str | None
    commit_message: str | None
    track: bool | Sequence[str]
    permission_mode: PermissionMode
    tools: Sequence[str] | None
    allowed_tools: Sequence[str]
    disallowed_tools: Sequence[str]
    shell: bool
    sandbox: Sandbox | None
    protect: Sequence[str]
    load_settings: bool
    parts: Sequence[str]
    plugins: Sequence[Path]
    add_dirs: Sequence[Path]
    mcp_servers: Mapping[str, Mapping[str, Any]]
    agents: Mapping[str, Agent]
    policy: Policy | None
    approve: Approver | Literal["wait"] | None
    questions: bool
    metadata: dict[str, Any]
    claude: StrPath | None
    claude_args: Sequence[str]
    loop: loops.Loop = None

    @property
    def repository(self) -> str | None:
        """A run's `repo`. Its `cwd` is then the store's clone of that."""
        return self.given.get("repo")

    @property
    def callbacks(self) -> dict[str, list[Any]]:
        """The functions that run in this process, by option."""
        return {"approve": [self.approve] if callable(self.approve) else []}

    @property
    def only_reads(self) -> bool:
        """Whether the role is one that cannot write."""
        return self.role is not None and not self.role.writes

    @property
    def may_write(self) -> bool:
        """Whether anything lets Claude change files."""
        return bool(
            self.permission_mode in ("acceptEdits", "auto")
            or (self.shell or self.approve or self.plugins or self.loads_more_than_text)
            or set(map(tools.tool_name, self.allowed_tools)) & set(tools.WRITING_TOOLS)
        )

    @property
    def loads_more_than_text(self) -> bool:
        """Whether `load_settings` brings anything that grants or runs something."""
        return self.load_settings or not set(self.parts) <= set(_HARMLESS_PARTS)

    @property
    def is_confined(self) -> bool:
        """Whether the file tools are held to `cwd` and `add_dirs`, whatever the rules allow."""
        return bool(self.sandbox) or not (self.load_settings or "permissions" in self.parts)

    @property
    def requested_tools(self) -> set[str]:
        of_agents = (rule for agent in self.agents.values() for rule in agent.tools or ())
        return set(map(tools.tool_name, (*self.allowed_tools, *of_agents)))

    @property
    def available_tools(self) -> list[str]:
        """The built-in tools that the options call for, which `tools` may narrow."""
        if self.only_reads:
            # In "dontAsk" mode and with no rule for it, the CLI runs only commands that read.
            names = [*tools.READING_TOOLS, "Bash", "Agent"]
        else:
            # Writing tools are offered, so that an attempt to write is seen as a denial.
            names = [*tools.READING_TOOLS, *tools.WRITING_TOOLS, "Agent"]
        names += sorted(tool for tool in self.requested_tools if not tool.startswith("mcp__"))
        names += ["Bash"] if self.shell else []
        names += tools.ASKING_TOOLS if self.questions else ()
        names += ["Skill"] if self.load_settings or self.plugins or "skills" in self.parts else []
        return list(dict.fromkeys(names))


C = TypeVar("C", bound=ClaudeConfig)


def claude_config(given: Mapping[str, Any], declared: type, kind: type[C]) -> C:
    """Parse options whose types have been checked. Raises unless the work may start."""
    if policy := given.get("policy"):
        # First, so that no other error tells what exists outside the roots.
        own = [] if given.get("repo") else [given.get("cwd") or "."]
        for folder in (*own, *(given.get("add_dirs") or ())):
            policy.check_folder(folder)
        check_commands_allowed(given, declared, policy)
    given = {**given, "cwd": given.get("cwd") or "."}
    values = parsed(given, declared)
    fixed = ["cwd", *(name for name in ("add_dirs", "plugins") if values[name])]
    if policy:
        values["sandbox"] = policy.sandbox_for(given.get("sandbox"))
    values["load_settings"], values["parts"] = _what_is_loaded(values)
    if role := values["role"]:
        values["append_system_prompt"] = _with_role(role, values["append_system_prompt"])
        values["worktree"] = _worktree_with_role(role, given.get("worktree"))
        fixed += ["role", "append_system_prompt", *(["worktree"] if role.writes else [])]
    values["permission_mode"] = values["permission_mode"] or _default_mode(values["approve"], role)
    config = kind(given={**given, **{name: values[name] for name in fixed}}, **values)
    if policy:
        _check_policy(config, policy)
    _check_place(config, declared)
    check_protectable(config.protect, workspace_root(config.cwd), config.cwd)
    _check_role(config)
    _check_tools(config)
    return config.replace(loop=loops.loop_for(itertools.chain(*config.callbacks.values())))


def with_mode(config: C, mode: PermissionMode) -> C:
    """The config for a turn in another mode. Raises if its other options rule that out."""
    config = config.replace(permission_mode=mode)
    if config.policy:
        _check_policy(config, config.policy)
    _check_role(config)
    _check_tools(config)
    return config


def check_detachable(config: ClaudeConfig) -> None:
    for name in (name for name, functions in config.callbacks.items() if functions):
        other = 'approve="wait"' if name == "approve" else "job.events()"
        raise InvalidInput(
            f"detach=True cannot be used with a callable in `{name}`, which runs in this "
            f"process. Leave out one of the two; {other} works in any process."
        )


def in_worktree(config: C) -> C:
    return config.replace(worktree=True, given={**config.given, "worktree": True})


def _what_is_loaded(values: Mapping[str, Any]) -> tuple[bool, list[str]]:
    asked = values["load_settings"]
    if asked is True:
        # The CLI would merge each file's sandbox into ours, and so a project could widen it.
        return (False, list(_PARTS)) if values["sandbox"] else (True, [])
    wanted = [*(asked or ()), *(["skills"] if values.get("skill") else [])]
    return False, [part for part in _PARTS if part in wanted]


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
    if config.protect and not config.repository:
        # Files are put back wherever in the repository its patterns match.
        policy.check_folder(workspace_root(config.cwd))
    if config.loads_more_than_text:
        policy.check_shell("`load_settings`, but for its parts 'skills' and 'agents',")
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
    ways = [f"`{name}`" for name in ("shell", "plugins", "approve") if getattr(config, name)]
    ways += ["`load_settings`"] if config.loads_more_than_text else []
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
    if config.questions and not config.approve:
        raise InvalidInput(
            'With questions=True someone must answer. Add approve="wait", or a function.'
        )
    if config.approve and config.permission_mode == "dontAsk":
        raise InvalidInput("In 'dontAsk' mode `approve` is never asked. Leave out one of the two.")
