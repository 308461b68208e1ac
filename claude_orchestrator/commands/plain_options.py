"""The options that are plain data, which flags and batch files can therefore set."""

from __future__ import annotations

import functools
import os
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from claude_orchestrator.checking import choices_of
from claude_orchestrator.commands.advice import NO_LIMIT
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.options import from_data, hints_of

# The lists that narrow or that have an order, so that to add to one would change its meaning.
_REPLACED = ("each", "only", "tools", "args")


@functools.cache
def plain_options(declared: type) -> dict[str, list[Any]]:
    """For each such option, those of its types that are plain data."""
    hints = hints_of(declared)
    if "cwd" in hints:
        # Every call that starts a run takes it beside the options. As data it is a JSON Schema.
        hints["output"] = Mapping[str, Any]
    kinds = {name: list(filter(_is_plain, choices_of(hint))) for name, hint in hints.items()}
    return {name: plain for name, plain in kinds.items() if plain}


def as_options(data: Mapping[str, Any], declared: type) -> dict[str, Any]:
    """The values as the library takes them. Their types are for the library to check."""
    hints, plain, options = hints_of(declared), plain_options(declared), {}
    for name, value in data.items():
        is_no_limit = value == NO_LIMIT and {int, float} & {*plain.get(name, ())}
        try:
            options[name] = None if is_no_limit else from_data(name, value, hints.get(name))
        except TypeError as error:
            raise InvalidInput(str(error)) from None
    return options


def with_added(data: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """A flag replaces a value, but adds to a list or a table, so that it takes no guard away."""
    return {**data, **{key: _added(key, data.get(key), flags[key]) for key in flags}}


def _added(key: str, earlier: Any, flag: Any) -> Any:
    if isinstance(earlier, dict) and (isinstance(flag, dict) or (key == "sandbox" and flag)):
        return with_added(earlier, {} if flag is True else flag)
    if isinstance(flag, list) and key not in _REPLACED:
        listed = [earlier] if isinstance(earlier, str) else earlier or []
        return (
            [*listed, *(f for f in flag if f not in listed)] if isinstance(listed, list) else listed
        )
    return flag


def _is_plain(hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (Sequence, Mapping):
        return arguments[-1] is Any or any(map(_is_plain, choices_of(arguments[-1])))
    if hasattr(hint, "__dataclass_fields__"):
        fields = typing.get_type_hints(hint)
        return all(any(map(_is_plain, choices_of(fields[n]))) for n in hint.__dataclass_fields__)
    return origin in (str, int, float, bool, Literal, os.PathLike)
