"""The options of a headless run: declared, checked, stored and inherited."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias, cast

from claude_orchestrator.checking import StrPath, check_options, check_positive, check_text
from claude_orchestrator.claude import options as shared
from claude_orchestrator.claude.callbacks import Hooks, check_synchronous
from claude_orchestrator.claude.events import Event
from claude_orchestrator.claude.images import MAX_IMAGES
from claude_orchestrator.claude.options import Agent, ClaudeOptions
from claude_orchestrator.claude.roles import Role
from claude_orchestrator.errors import InvalidInput, PolicyRefused
from claude_orchestrator.policy import Policy

# The argument is the RunResult so far.
Check: TypeAlias = str | Callable[[Any], bool | str | None]

DEFAULT_TIMEOUT = 3600
_CALLBACKS = ("on_event", "approve", "functions", "hooks")
_NOT_INHERITED = ("resume", "fork", "detach", "verify", "images")
_PLACE = ("cwd", "worktree", "base")


class RunOptions(ClaudeOptions, total=False):
    """Every option of `run` but `output`. docs/runs.md describes each."""

    images: Sequence[StrPath | bytes] | None
    timeout: float | None
    idle_timeout: float | None
    max_turns: int | None
    max_cost_usd: float | None
    on_event: Callable[[Event], object] | None
    functions: Sequence[Callable[..., Any]] | None
    hooks: Hooks | None
    verify: Check | Sequence[Check] | None
    attempts: int
    detach: bool
    progress: bool


def checked(prompt: str, given: RunOptions) -> RunOptions:
    """The options with their folders made absolute. Raises unless the run may start."""
    check_options(given, RunOptions, "output")
    check_text("prompt", prompt, shared.MAX_PROMPT_BYTES)
    options = given.copy()
    options["cwd"] = shared.check_claude_options(given)
    if given.get("add_dirs"):
        options["add_dirs"] = shared.added_folders(given)
    if role := shared.role_of(given):
        options["role"] = role
        options["append_system_prompt"] = shared.appended_prompt(given)
        options["worktree"] = shared.wants_worktree(given)
    for name in ("timeout", "idle_timeout", "max_turns", "max_cost_usd", "attempts"):
        check_positive(name, cast("float | None", options.get(name)))
    _check_detach(options)
    for check in checks_of(options):
        if isinstance(check, str):
            shared.check_step("verify", check, options)
    for function in (options.get("on_event"), options.get("approve"), *checks_of(options)):
        check_synchronous(f"The callback {getattr(function, '__name__', '')}", function)
    if len(images := options.get("images") or ()) > MAX_IMAGES:
        raise InvalidInput(f"There are {len(images)} images, and the limit is {MAX_IMAGES}.")
    if policy := options.get("policy"):
        for image in images:
            if not isinstance(image, bytes):
                policy.check_folder(image)
    return options


def cwd_of(options: RunOptions) -> Path:
    return Path(options.get("cwd") or ".")


def checks_of(options: RunOptions) -> list[Check]:
    verify = options.get("verify")
    if verify is None:
        return []
    return [verify] if isinstance(verify, str) or callable(verify) else list(verify)


def for_store(options: RunOptions) -> dict[str, Any]:
    """JSON data for a follow-up from another process. Callables and secrets are only named."""
    left_out = (*_NOT_INHERITED, *_CALLBACKS, "progress")
    values = {name: value for name, value in options.items() if name not in left_out}
    withheld = [name for name in _CALLBACKS if options.get(name) and name != "on_event"]
    env = options.get("env") or {}
    values["env"] = {name: None for name, value in env.items() if value is None}
    if any(s.keys() & {"env", "headers"} for s in (options.get("mcp_servers") or {}).values()):
        del values["mcp_servers"]
        withheld.append("mcp_servers")
    variables = [name for name, value in env.items() if value is not None]
    return {"values": as_json(values), "withheld": withheld, "variables": variables}


def from_store(stored: Mapping[str, Any], given: RunOptions) -> RunOptions:
    """The stored options. What was withheld must be among those `given`, or a guard would lapse."""
    missing = [name for name in stored["withheld"] if name not in given]
    if "env" not in given and not os.environ.keys() >= set(stored["variables"]):
        missing.append(f"env (it set {', '.join(stored['variables'])})")
    if missing:
        raise InvalidInput(
            f"The earlier run had options that are never stored: {'; '.join(missing)}. Pass each "
            "to follow_up() again, or pass it as None to go on without it."
        )
    values = dict(stored["values"])
    if values.get("policy"):
        values["policy"] = Policy(**values["policy"])
    if isinstance(values.get("role"), dict):
        values["role"] = Role(**values["role"])
    if values.get("agents"):
        values["agents"] = {name: Agent(**fields) for name, fields in values["agents"].items()}
    return cast(RunOptions, values)


def inherited(earlier: RunOptions, given: RunOptions) -> RunOptions:
    """The options of a follow-up."""
    check_options(given, RunOptions, "output")
    if earlier.get("policy") and given.get("policy", earlier["policy"]) != earlier["policy"]:
        raise PolicyRefused("A follow-up cannot replace the policy. Leave `policy` out.")
    for name in ("resume", *(_PLACE if earlier.get("worktree") else ())):
        if name in given and given.get(name) != earlier.get(name):
            raise InvalidInput(f"A follow-up goes on where the run left off. Leave `{name}` out.")
    if "role" in given and shared.role_of(given) != shared.role_of(earlier):
        raise InvalidInput(
            "A follow-up keeps the role. To go on in another, use run(resume=..., role=...)."
        )
    kept = {name: value for name, value in earlier.items() if name not in _NOT_INHERITED}
    return cast(RunOptions, {**kept, **given})


def as_json(value: Any) -> Any:
    """Option values as JSON data. Callables and bytes are left as they are."""
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [as_json(item) for item in value]
    if isinstance(value, Policy | Agent | Role):
        return as_json(asdict(value))
    return value


def _check_detach(options: RunOptions) -> None:
    if options.get("detach"):
        callables = [name for name in _CALLBACKS if options.get(name)]
        callables += ["verify"] if any(map(callable, checks_of(options))) else []
        if callables:
            raise InvalidInput(
                f"detach=True cannot be used with a callable in `{callables[0]}`, which runs in "
                "this process. Leave out one of the two; job.events() works in any process."
            )
