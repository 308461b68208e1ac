"""The options of a run: as callers pass them, once parsed, and as a follow-up inherits them."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypedDict

from claude_orchestrator import loops
from claude_orchestrator.checking import StrPath, check_text
from claude_orchestrator.claude.options.callbacks import Hooks, each_hook
from claude_orchestrator.claude.options.roles import MAX_PROMPT_BYTES, Agent, Role
from claude_orchestrator.claude.options.shared import (
    ClaudeConfig,
    ClaudeOptions,
    Effort,
    PermissionMode,
    check_detachable,
    claude_config,
    with_mode,
)
from claude_orchestrator.claude.stream.events import Event
from claude_orchestrator.claude.stream.protocol import image_list
from claude_orchestrator.errors import InvalidInput, PolicyRefused
from claude_orchestrator.headless.spec import RunSpec, StoredOptions
from claude_orchestrator.jobs.bash import step_command
from claude_orchestrator.jobs.store import JobFolder, damaged
from claude_orchestrator.options import (
    Option,
    as_tuple,
    check_options,
    from_data,
    hints_of,
    options_of,
    parsed,
    positive,
)
from claude_orchestrator.policy import Policy
from claude_orchestrator.repository import checked_branch
from claude_orchestrator.sandbox import Sandbox

# The argument is the RunResult so far.
Check: TypeAlias = str | Callable[[Any], bool | str | Awaitable[bool | str | None] | None]

_LIMIT = Option(parse=positive, decides="limit")
_PLACE = ("repo", "cwd", "worktree", "base")


def _checks(name: str, verify: Check | Sequence[Check]) -> tuple[Check, ...]:
    listed = [verify] if isinstance(verify, str) or callable(verify) else verify
    return tuple(step_command(name, c) if isinstance(c, str) else c for c in listed)


def _skill(option: str, name: str) -> str:
    if not re.fullmatch(r"/?\w[\w.:-]{0,200}", name := name.strip()):
        raise InvalidInput(
            f"{option}={name!r:.80} is not a skill's name. Give one such as 'review'."
        )
    return name.removeprefix("/")


class RunOptions(ClaudeOptions, total=False):
    """The options of `run`, apart from `output`."""

    # It decides `cwd`, which is what tells one task's work from another's.
    repo: Annotated[str | None, Option(decides="nothing")]
    """A GitHub repository to work in, in place of `cwd`. Give `"owner/name"` or an address. The run
    gets a worktree, which starts from the default branch as it now is on GitHub."""

    images: Annotated[
        Sequence[StrPath | bytes] | None, Option(default=(), parse=image_list, inherited=False)
    ]
    """PNG, JPEG, GIF or WebP images to send with the prompt, as paths or bytes."""

    skill: Annotated[str | None, Option(parse=_skill, inherited=False)]
    """The name of a skill to run, with the prompt as its arguments. Skills are then loaded, even if
    `load_settings` does not name them."""

    timeout: Annotated[float | None, _LIMIT.replace(default=3600)]
    """The seconds after which the run is stopped. The time for git, `setup` and `verify` counts
    too. The default is 3600; give `None` for no limit."""

    idle_timeout: Annotated[float | None, _LIMIT]
    """The seconds of silence from the CLI after which the run is stopped. A long tool call counts
    as silence, but a wait for your own callback does not. By default there is no limit."""

    max_turns: Annotated[int | None, _LIMIT]
    """Stop the run, as a failure, if the model needs more turns than this."""

    max_cost_usd: Annotated[float | None, _LIMIT]
    """Stop the run, as a failure, at this cost in dollars. It is checked after each model call, so
    one call may go past it."""

    on_event: Annotated[
        Callable[[Event], object] | None,
        Option(stored="nothing", decides="nothing"),
    ]
    """A function that is called with each `Event`, in another thread. If it raises, the run
    stops."""

    functions: Annotated[
        Sequence[Callable[..., Any]] | None, Option(default=(), parse=as_tuple, stored="name")
    ]
    """Python functions that Claude may call as tools. Claude sees each one's name, docstring and
    parameters, all of which need type annotations."""

    hooks: Annotated[Hooks | None, Option(default={}, stored="name")]
    """Python functions to call at the CLI's events. Each key is an event, such as `"PreToolUse"`,
    and its value is a function, a `Hook`, or a list of those."""

    verify: Annotated[
        Check | Sequence[Check] | None, Option(default=(), parse=_checks, inherited=False)
    ]
    """The checks that must pass for the run to be done. Give a bash command, a function, or a list
    of those. A command passes with exit code 0. A function is given the result so far, and fails by
    returning `False` or a message."""

    attempts: Annotated[int, _LIMIT.replace(default=1)]
    """How many tries Claude gets to pass `verify` and to give a valid `output`. After a failed try,
    Claude is told what went wrong. The default is 1."""

    detach: Annotated[bool, Option(default=False, inherited=False)]
    """Let the run go on after this process has ended. No option may then be a Python function."""

    progress: Annotated[bool, Option(default=False, stored="nothing", decides="nothing")]
    """Show progress on stderr, or in a notebook's cell."""


class ConversationOptions(RunOptions, total=False):
    """The options of `Conversation.start`: these, and all of `RunOptions`."""

    max_total_cost_usd: Annotated[float | None, _LIMIT]
    """The budget in dollars for all turns together. It is checked after each model call, so one
    call may go past it."""

    keep_warm: Annotated[float | None, _LIMIT]
    """The seconds for which an idle CLI is kept running. After that, the next turn starts a new CLI
    and resumes the conversation. The default is 600 with `detach=True`, and otherwise `None` for no
    limit."""


class TurnOptions(TypedDict, total=False):
    """The options that one turn of a conversation may set, apart from `output`.

    Each means what it does in `RunOptions`, and holds for that turn only. One that is left out has
    the value that was given to `Conversation.start`.
    """

    verify: Check | Sequence[Check] | None
    """The checks that must pass for the turn to be done."""

    attempts: int
    """How many tries Claude gets to pass `verify` and to give a valid `output`."""

    model: str | None
    """The model's name or alias."""

    effort: Effort | None
    """How hard the model thinks."""

    permission_mode: PermissionMode | None
    """What Claude may do without asking."""

    images: Sequence[StrPath | bytes] | None
    """Images to send with the prompt, as paths or bytes."""

    timeout: float | None
    """The seconds after which the turn is stopped. The conversation stays usable."""

    max_turns: int | None
    """The most turns that the model may take to answer this prompt."""

    max_cost_usd: float | None
    """The cost in dollars at which the turn is stopped."""

    metadata: Mapping[str, Any] | None
    """JSON data of your own to store with the turn's job."""


class RunConfig(ClaudeConfig):
    """`RunOptions` once parsed. `only_if` is that of a batch's task."""

    repo: str | None
    images: Sequence[StrPath | bytes]
    skill: str | None
    timeout: float | None
    idle_timeout: float | None
    max_turns: int | None
    max_cost_usd: float | None
    on_event: Callable[[Event], object] | None
    functions: Sequence[Callable[..., Any]]
    hooks: Hooks
    verify: Sequence[Check]
    attempts: int
    detach: bool
    progress: bool
    only_if: str | None = None

    @property
    def callbacks(self) -> dict[str, list[Any]]:
        return {
            "on_event": [self.on_event] if self.on_event else [],
            **super().callbacks,
            "functions": list(self.functions),
            "hooks": [hook.function for _, hook in each_hook(self.hooks)],
            "verify": list(filter(callable, self.verify)),
        }


def run_config(prompt: str, given: Mapping[str, Any]) -> RunConfig:
    """Parse the options. Raises unless a run with this prompt may start."""
    check_options(given, RunOptions, "output")
    check_text("prompt", prompt, MAX_PROMPT_BYTES)
    given = given if given.get("repo") is None else _in_repository(given)
    return _checked(claude_config(given, RunOptions, RunConfig))


def _in_repository(given: Mapping[str, Any]) -> dict[str, Any]:
    from claude_orchestrator.github.hosts import default_host, named_repository
    from claude_orchestrator.workspace.store_clones import root_for

    repository = named_repository(given["repo"])
    if policy := given.get("policy"):
        policy._check_repository(repository, default_host())
    root = root_for(repository)
    if Path(given.get("cwd") or root) != root:
        raise InvalidInput("`repo` and `cwd` both say where to work. Leave out one of the two.")
    if given.get("worktree") is False:
        raise InvalidInput("With `repo` there is no checkout to work in. Leave out worktree=False.")
    base = checked_branch(given.get("base"), "With `repo`, base")
    return {**given, "repo": repository.url, "cwd": root, "worktree": True, "base": base}


def turn_config(earlier: RunConfig, given: Mapping[str, Any]) -> RunConfig:
    """A conversation's config with one turn's options. Raises unless that turn may start."""
    for name in (
        given.keys() & options_of(ConversationOptions).keys() - options_of(TurnOptions).keys()
    ):
        raise InvalidInput(
            f"`{name}` cannot change between turns. Give it to Conversation.start(). A turn may "
            f"set output, {', '.join(options_of(TurnOptions))}."
        )
    check_options(given, TurnOptions, "output")
    # For these three, None means nothing of its own.
    kept = {n for n in ("model", "effort", "permission_mode") if given.get(n) is None}
    values = {n: v for n, v in parsed(given, RunOptions).items() if n in given.keys() - kept}
    config = earlier.replace(**values)
    config = _checked(with_mode(config, config.permission_mode))
    if config.loop:
        config.loop.renew()
    if "verify" in given and not (config.loop and config.loop.is_needed):
        return config.replace(loop=loops.loop_for(config.verify) or config.loop)
    return config


def _checked(config: RunConfig) -> RunConfig:
    if config.policy:
        if any(isinstance(check, str) for check in config.verify):
            config.policy.check_shell("`verify`")
        for image in config.images:
            if not isinstance(image, bytes):
                config.policy.check_folder(image)
    if config.detach:
        check_detachable(config)
    return config


def inherited(earlier: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a follow-up."""
    check_options(given, RunOptions, "output")
    if earlier.get("policy") and given.get("policy", earlier["policy"]) != earlier["policy"]:
        raise PolicyRefused("A follow-up cannot replace the policy. Leave `policy` out.")
    if given.get("fork") and given.get("worktree") is False:
        of_worktree = [name for name, o in options_of(RunOptions).items() if o.needs_worktree]
        earlier = {**earlier, **dict.fromkeys(of_worktree), "worktree": False}
    for name in ("resume", *(_PLACE if earlier.get("worktree") else ())):
        if name in given and given[name] != earlier.get(name):
            raise InvalidInput(f"A follow-up goes on where the run left off. Leave `{name}` out.")
    role = given.get("role", earlier.get("role"))
    if (Role.named(role) if isinstance(role, str) else role) != earlier.get("role"):
        raise InvalidInput(
            "A follow-up keeps the role. To go on in another, use run(resume=..., role=...)."
        )
    return {**_kept(earlier), **given}


def for_store(given: Mapping[str, Any]) -> StoredOptions:
    """What a follow-up from another process needs. Callables and secrets are only named."""
    declared, kept = options_of(RunOptions), _kept(given)
    values = {name: value for name, value in kept.items() if declared[name].stored == "value"}
    withheld = [name for name in declared if declared[name].stored == "name" and kept.get(name)]
    if kept.get("approve") == "wait":
        values["approve"] = "wait"
        withheld.remove("approve")
    env = given.get("env") or {}
    values["env"] = {name: None for name, value in env.items() if value is None}
    if any(s.keys() & {"env", "headers"} for s in (given.get("mcp_servers") or {}).values()):
        del values["mcp_servers"]
        withheld.append("mcp_servers")
    variables = [name for name, value in env.items() if value is not None]
    return StoredOptions(values=as_json(values), withheld=withheld, variables=variables)


def from_store(folder: JobFolder, given: Mapping[str, Any]) -> dict[str, Any]:
    """The stored options. What was withheld must be among those `given`, or a guard would lapse."""
    stored = folder.read("spec", RunSpec).options
    if missing := missing_options(stored, given):
        raise InvalidInput(
            f"The earlier run had options that are never stored: {'; '.join(missing)}. Pass each "
            "to follow_up() again, or pass it as None to go on without it."
        )
    return stored_values(folder.path / "spec.json", stored)


def missing_options(stored: StoredOptions, given: Container[str]) -> list[str]:
    """For a message: those that were withheld from the store, and are not given again."""
    missing = [name for name in stored.withheld if name not in given]
    if "env" not in given and not os.environ.keys() >= set(stored.variables):
        missing.append(f"env (it set {', '.join(stored.variables)})")
    return missing


def stored_values(file: Path, stored: StoredOptions) -> dict[str, Any]:
    hints = hints_of(RunOptions)
    try:
        return {n: from_data(n, value, hints.get(n)) for n, value in stored.values.items()}
    except TypeError as error:
        raise damaged(file, str(error)) from error


def as_json(value: Any) -> Any:
    """Option values as JSON data. Callables and bytes are left as they are."""
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [as_json(item) for item in value]
    if isinstance(value, Policy | Agent | Role | Sandbox):
        return as_json(asdict(value))
    return value


def _kept(options: Mapping[str, Any]) -> dict[str, Any]:
    declared = options_of(RunOptions)
    return {name: v for name, v in options.items() if name in declared and declared[name].inherited}
