"""Declaring an option once, and parsing what a caller passes by that declaration.

An option is a key of a TypedDict. Its type is what callers may pass, its docstring is what editors
and the manual show, and an `Option` in `Annotated` says how it is treated.
"""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from claude_orchestrator.checking import check_positive, check_type, suggest
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.policy import Policy
from claude_orchestrator.records import Record


class Option(Record):
    """How an option is treated.

    Attributes:
        default: Its value when it is left out. An empty one also stands in for None.
        parse: Given the name and a value other than None, it raises InvalidInput or returns the
            form in which the value is used.
        runs_commands: A policy must allow the shell for it.
        needs_worktree: It is refused for work in place.
        inherited: A follow-up keeps it.
        stored: What the store keeps for a follow-up from another process. With "name", that
            follow-up must be given the option again.
        decides: What a change to it means for a task that has ended: it is other "work", or a
            "limit" that matters only after a failure, or "nothing".
    """

    default: Any = None
    parse: Callable[[str, Any], Any] | None = None
    runs_commands: bool = False
    needs_worktree: bool = False
    inherited: bool = True
    stored: Literal["value", "name", "nothing"] = "value"
    decides: Literal["work", "limit", "nothing"] = "work"


def check_options(given: Mapping[str, Any], declared: type, *also: str) -> None:
    """Raise InvalidInput unless every option is a key of the TypedDict, and of its type.

    `also` names the function's own parameters, for which a misspelt option may be meant.
    """
    known = _declarations(declared)
    for name, value in given.items():
        if name not in known:
            raise InvalidInput(f"Unknown option {name!r}. {suggest(name, {*known, *also})}")
        check_type(name, value, known[name][0])


def check_commands_allowed(given: Mapping[str, Any], declared: type, policy: Policy) -> None:
    for name, option in options_of(declared).items():
        if option.runs_commands and given.get(name):
            policy.check_shell(f"`{name}`")


def parsed(given: Mapping[str, Any], declared: type) -> dict[str, Any]:
    """The value of every declared option, given or not. The types must have been checked."""
    values = {}
    for name, option in options_of(declared).items():
        value = given.get(name, option.default)
        if value is None:
            value = None if option.default else option.default
        elif option.parse and name in given:
            value = option.parse(name, value)
        values[name] = value
    return values


@functools.cache
def options_of(declared: type) -> Mapping[str, Option]:
    return {name: option for name, (_, option) in _declarations(declared).items()}


def positive(name: str, value: float) -> float:
    check_positive(name, value)
    return value


def as_tuple(_name: str, items: Any) -> tuple[Any, ...]:
    return tuple(items)


@functools.cache
def _declarations(declared: type) -> dict[str, tuple[Any, Option]]:
    hints = typing.get_type_hints(declared, include_extras=True)
    return {
        name: typing.get_args(hint) if typing.get_origin(hint) is Annotated else (hint, Option())
        for name, hint in hints.items()
    }
