"""Declaring an option once, and parsing what a caller passes by that declaration.

An option is a key of a TypedDict. Its type is what callers may pass, its docstring is what editors
and the manual show, and an `Option` in `Annotated` says how it is treated.
"""

from __future__ import annotations

import functools
import itertools
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from claude_orchestrator.checking import check_positive, check_type, choices_of, suggest
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.policy import Policy
from claude_orchestrator.records import Record
from claude_orchestrator.text import brief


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


def hints_of(declared: type) -> dict[str, Any]:
    return {name: hint for name, (hint, _) in _declarations(declared).items()}


def docstrings(declared: type) -> dict[str, str]:
    """What the source says of each key that the class itself declares, as one line."""
    import ast
    import inspect

    (definition,) = ast.parse(inspect.getsource(declared)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(key.target): " ".join(ast.literal_eval(after.value).split())
        for key, after in itertools.pairwise(definition.body)
        if isinstance(key, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def from_data(name: str, value: Any, hint: Any) -> Any:
    """An option's value with each dict that stands for a dataclass, such as a `Sandbox`, as one.

    Raises:
        TypeError: Such a dict has an unknown key, or lacks one.
    """
    for choice in choices_of(hint) if isinstance(value, dict) else ():
        if typing.get_origin(choice) is Mapping:
            inner = typing.get_args(choice)[1]
            return {key: from_data(f"{name}.{key}", item, inner) for key, item in value.items()}
        if isinstance(choice, type) and hasattr(choice, "__dataclass_fields__"):
            return _as_dataclass(name, value, choice)
    return value


def _as_dataclass(name: str, data: dict[str, Any], kind: type) -> Any:
    import inspect

    fields, hints = inspect.signature(kind).parameters, typing.get_type_hints(kind)
    for key in (key for key in data if key not in fields):
        raise TypeError(f"{name} has the unknown key {brief(key)}. {suggest(key, fields)}")
    for key in (key for key, f in fields.items() if f.default is f.empty and key not in data):
        raise TypeError(f"{name} lacks the key {key!r}. Add it.")
    return kind(**{key: from_data(f"{name}.{key}", data[key], hints[key]) for key in data})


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
