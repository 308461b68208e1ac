"""The options that a follow-up takes over from the run before it, in this process or another."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from claude_orchestrator.claude.options.roles import Agent, Role
from claude_orchestrator.errors import InvalidInput, PolicyRefused
from claude_orchestrator.headless.options import RunOptions
from claude_orchestrator.headless.spec import RunSpec, StoredOptions
from claude_orchestrator.jobs.store import JobFolder, damaged
from claude_orchestrator.options import check_options, options_of
from claude_orchestrator.policy import Policy

_PLACE = ("cwd", "worktree", "base")


def inherited(earlier: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a follow-up."""
    check_options(given, RunOptions, "output")
    if earlier.get("policy") and given.get("policy", earlier["policy"]) != earlier["policy"]:
        raise PolicyRefused("A follow-up cannot replace the policy. Leave `policy` out.")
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
    missing = [name for name in stored.withheld if name not in given]
    if "env" not in given and not os.environ.keys() >= set(stored.variables):
        missing.append(f"env (it set {', '.join(stored.variables)})")
    if missing:
        raise InvalidInput(
            f"The earlier run had options that are never stored: {'; '.join(missing)}. Pass each "
            "to follow_up() again, or pass it as None to go on without it."
        )
    values = dict(stored.values)
    try:
        if values.get("policy"):
            values["policy"] = Policy(**values["policy"])
        if isinstance(values.get("role"), dict):
            values["role"] = Role(**values["role"])
        if values.get("agents"):
            values["agents"] = {name: Agent(**fields) for name, fields in values["agents"].items()}
    except (TypeError, AttributeError) as error:
        raise damaged(folder.path / "spec.json", str(error)) from error
    return values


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


def _kept(options: Mapping[str, Any]) -> dict[str, Any]:
    declared = options_of(RunOptions)
    return {name: v for name, v in options.items() if name in declared and declared[name].inherited}
