"""What counts as the same task. Stored batches hold these digests, so none may ever change."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from claude_orchestrator.claude.options.callbacks import Hook
from claude_orchestrator.claude.stream.protocol import image_block
from claude_orchestrator.headless.options import RunConfig, RunOptions, as_json
from claude_orchestrator.options import options_of
from claude_orchestrator.sandbox import chosen_sandbox

# The way in which `digests` works. A record with 1 has those of `first_digests`.
VERSION = 2


class Digests(NamedTuple):
    """`work` is of all that can alter Claude's work. `limits` matter only after a failure."""

    work: str
    limits: str


def _without_secrets(servers: Mapping[str, Mapping[str, Any]]) -> object:
    return {
        name: {k: sorted(v) if k in ("env", "headers") else v for k, v in entry.items()}
        for name, entry in servers.items()
    }


# The part of an option's value that counts. Tokens are renewed, and are not stored even as digests.
_COUNTED: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("tools", "allowed_tools", "disallowed_tools", "add_dirs"), sorted),
    "env": sorted,
    "mcp_servers": _without_secrets,
    "images": lambda images: list(map(image_block, images)),
    "claude_args": lambda flags: sorted(
        f for f in flags if not f.startswith(("--debug", "--verb"))
    ),
    "commit_message": lambda _: None,
}


def digests(prompt: str, schema: object, config: RunConfig) -> Digests:
    """An option that has its default is left out, so that a new option changes no digest."""
    values = {
        **vars(config),
        "load_settings": config.load_settings or list(config.parts) or False,
        # That which a policy adds does not count.
        "sandbox": chosen_sandbox("sandbox", config.given.get("sandbox") or False),
    }
    counted: dict[str, dict[str, Any]] = {"work": {}, "limit": {}, "nothing": {}}
    for name, option in options_of(RunOptions).items():
        part = _COUNTED.get(name)
        value, usual = (
            part(v) if part and v is not None else v for v in (values[name], option.default)
        )
        # An empty value is as good as none, but no tools are not the usual ones.
        if (value or None) != (usual or None) or (name == "tools" and value is not None):
            counted[option.decides][name] = float(values[name] or 0) if _is_limit(name) else value
    return Digests(digest([prompt, schema, counted["work"]]), digest(counted["limit"]))


def first_digests(prompt: str, schema: object, config: RunConfig) -> Digests:
    """Those of the records that name no version."""
    declared = options_of(RunOptions)
    work = {k: v for k, v in config.given.items() if declared[k].decides == "work"}
    work = {k: v for k, v in work.items() if (v is False if declared[k].default is True else v)}
    work |= {"env": sorted(config.env), "images": list(map(image_block, config.images))}
    limits = [config.given.get(name) for name in declared if _is_limit(name)]
    return Digests(digest([prompt, schema, work]), digest(limits))


def digest(value: Any) -> str:
    text = json.dumps(as_json(value), sort_keys=True, default=_identity)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def bound_values(function: object) -> str:
    """What a function carries besides its code. It may differ where the function does the same."""
    if isinstance(function, functools.partial):
        return repr([function.args, function.keywords, bound_values(function.func)])
    if inspect.isfunction(function):
        with contextlib.suppress(ValueError):  # A variable has no value yet.
            closed_over = [cell.cell_contents for cell in function.__closure__ or ()]
            return repr([function.__defaults__, function.__kwdefaults__, closed_over])
    return repr(function)


def _is_limit(option: str) -> bool:
    return options_of(RunOptions)[option].decides == "limit"


def _identity(function: Any) -> Any:
    """What stays the same about a function from one process to the next: its name and source."""
    if isinstance(function, Hook):
        return [function.function, function.matcher]
    if isinstance(function, functools.partial):
        given = (*function.args, *function.keywords.values())
        return [function.func, [value for value in given if isinstance(value, str | int | float)]]
    name = getattr(function, "__name__", type(function).__name__)
    # A lambda's source is its whole line, which holds other arguments too.
    with contextlib.suppress(OSError, TypeError, SyntaxError, ValueError):
        words = [v for v in inspect.getclosurevars(function).nonlocals.values() if type(v) is str]
        if name != "<lambda>":
            return [name, words, inspect.getsource(function)]
        constants = [c for c in function.__code__.co_consts if isinstance(c, str | int | float)]
        return [words, constants, function.__code__.co_names]
    return name
