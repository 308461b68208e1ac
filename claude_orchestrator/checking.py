"""Checks of callers' arguments against the types that declare them."""

from __future__ import annotations

import functools
import json
import os
import sys
import types
import typing
from collections import abc
from pathlib import Path
from typing import Any, Literal, TypeAlias

from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.text import brief

StrPath: TypeAlias = str | os.PathLike[str]

# Linux takes at most 131,072 bytes in one variable or argument.
_MAX_VARIABLE_BYTES = 131_071
MAX_ARGUMENT_BYTES = 130_000
_MAX_VARIABLES_BYTES = 1_000_000
_MAX_COMMAND_BYTES = 100_000
# Deeper data would meet Python's limit on recursion somewhere on its way to the store.
_MAX_DEPTH = 200
_MAX_ITEMS = 100_000
_NOUNS = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    type(None): "None",
    os.PathLike: "a path",
    abc.Callable: "a function",
}


def check_type(name: str, value: object, hint: Any) -> None:
    if isinstance(value, list | tuple | dict) and len(value) > _MAX_ITEMS:
        raise InvalidInput(f"{name} is over the limit of {_MAX_ITEMS:,} items. Make it smaller.")
    if not fits(value, hint):
        raise InvalidInput(f"{name} must be {describe(hint)}, not {brief(value)}.")


def check_positive(name: str, value: float | None) -> None:
    """For limits and timeouts, where None means that there is none."""
    check_type(name, value, float | None)
    if value is not None and not 0 < value <= sys.float_info.max:
        raise InvalidInput(
            f"{name} must be above zero, not {brief(value)}. For no limit, pass None."
        )


def check_limit(limit: int | None) -> None:
    """For the length of a list that is asked for."""
    check_type("limit", limit, int | None)
    check_positive("limit", limit)
    if limit and limit > sys.maxsize:
        raise InvalidInput("limit is too large. For no limit, pass None.")


def check_wait(timeout: float | None) -> None:
    """For waits, where zero means only a look."""
    check_type("timeout", timeout, float | None)
    if timeout is not None and not timeout >= 0:
        raise InvalidInput(f"timeout must be zero or more, not {timeout}. None waits for ever.")


def check_text(name: str, value: object, most_bytes: int) -> None:
    """For prompts and messages: text that is not blank and not too long."""
    if not isinstance(value, str):
        raise InvalidInput(f"The {name} must be a string, not {type(value).__name__}.")
    if not value.strip():
        raise InvalidInput(f"The {name} is empty. Say what should be done.")
    size = len(value.encode(errors="replace"))
    if size > most_bytes:
        raise InvalidInput(
            f"The {name} is {size:,} bytes, and the limit is {most_bytes:,}. "
            "Put the bulk in a file, and name the file instead."
        )


def check_size(name: str, data: object, most_bytes: int) -> None:
    """For JSON data: refuse what is too deep or surely too large, before any slow step sees it."""
    level, room = [data], most_bytes
    for _ in range(_MAX_DEPTH + 1):
        inner: list[object] = []
        for item in level:
            if isinstance(item, str | list | tuple | dict | abc.Mapping):
                room -= len(item)
                if room < 0:
                    raise _too_large(name, most_bytes)
                if not isinstance(item, str):
                    inner += item if isinstance(item, list | tuple) else [*item, *item.values()]
        if not (level := inner):
            return
    raise InvalidInput(f"{name} is nested over {_MAX_DEPTH} deep, or holds itself. Flatten it.")


def json_text(name: str, data: abc.Mapping[str, Any], most_bytes: int) -> str:
    """The data as JSON. Raises InvalidInput if it is none, or is too large or deep."""
    check_size(name, data, most_bytes)
    try:
        text = json.dumps(dict(data), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"{name} must be JSON data: {error}.") from None
    if len(text) > most_bytes:
        raise _too_large(name, most_bytes)
    return text


def _too_large(name: str, most_bytes: int) -> InvalidInput:
    return InvalidInput(f"{name} is over the limit of {most_bytes:,} bytes. Make it smaller.")


def check_command(name: str, command: str) -> None:
    """For a line that bash is given as one argument."""
    check_text(name, command, _MAX_COMMAND_BYTES)
    if "\0" in command:
        raise InvalidInput(f"The {name} holds a NUL, which bash cannot be given. Remove it.")
    try:
        os.fsencode(command)
    except UnicodeEncodeError as error:
        raise InvalidInput(f"The {name} is not valid text: {error}. Remove that part.") from None


def check_variables(env: abc.Mapping[str, str | None] | None) -> None:
    """For an `env` option, where None removes a variable."""
    check_type("env", env, abc.Mapping[str, str | None] | None)
    total = 0
    for name, value in (env or {}).items():
        if not name or "=" in name or "\0" in name + (value or ""):
            raise InvalidInput(
                f"env holds {name!r:.80}. A name needs no '=', and nothing may hold NUL."
            )
        try:
            size = len(os.fsencode(f"{name}={value}"))
        except UnicodeEncodeError:
            raise InvalidInput(f"env's {name!r:.80} is not valid text. Correct it.") from None
        if size > _MAX_VARIABLE_BYTES:
            raise InvalidInput(
                f"env's {name!r:.80} is {size:,} bytes, and the limit is {_MAX_VARIABLE_BYTES:,}. "
                "Put it in a file."
            )
        total += size
    if total > _MAX_VARIABLES_BYTES:
        raise InvalidInput(
            f"env is {total:,} bytes in all, and the limit is {_MAX_VARIABLES_BYTES:,}. "
            "Put the bulk in files."
        )


def existing_folder(name: str, path: StrPath | None) -> Path:
    """The folder with `~` and links resolved; the current one for None."""
    check_type(name, path, StrPath | None)
    try:
        folder = Path(path or ".").expanduser().resolve()
        if folder.is_dir():
            return folder
    except (OSError, ValueError, RuntimeError) as error:
        raise InvalidInput(f"{name} {path!r:.200} cannot be used: {error}.") from None
    raise InvalidInput(f"{name} {str(folder)!r} is not a folder. Create it, or name another.")


def is_below(path: StrPath, folders: abc.Iterable[StrPath]) -> bool:
    """Whether the path is one of the folders, or lies in one. No link is resolved."""
    return any(map(Path(path).is_relative_to, folders))


def suggest(word: str, known: abc.Iterable[str]) -> str:
    """The sentence that follows "Unknown x"."""
    import difflib

    choices = sorted(known)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Use one of: {', '.join(choices)}."


@functools.cache
def choices_of(hint: Any) -> tuple[Any, ...]:
    """The members of a union, or else the type itself."""
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def fits(value: Any, hint: Any) -> bool:
    if type(value) is hint:
        return True
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (Any, object):
        return True
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, choice) for choice in arguments)
    if origin is Literal:
        return any(type(value) is type(choice) and value == choice for choice in arguments)
    if origin in (int, float):
        return isinstance(value, int | origin) and not isinstance(value, bool)
    if not isinstance(value, origin):
        return False
    if origin in (abc.Sequence, abc.Collection, list):
        is_text = isinstance(value, str | bytes)
        return not is_text and all(fits(item, arguments[0]) for item in value)
    if origin in (abc.Mapping, dict):
        return all(fits(k, arguments[0]) and fits(v, arguments[1]) for k, v in value.items())
    return True


def describe(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(map(describe, arguments)))
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin in (abc.Sequence, abc.Collection, list):
        return f"a list (each item {describe(arguments[0])})"
    if origin in (abc.Mapping, dict):
        values = "" if arguments[1] is Any else f", each value {describe(arguments[1])}"
        return f"a dict (each key {describe(arguments[0])}{values})"
    return _NOUNS.get(origin) or f"of type {origin.__name__}"
