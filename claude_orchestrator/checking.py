"""Checks of callers' arguments against the types that declare them."""

from __future__ import annotations

import functools
import math
import os
import types
import typing
from collections import abc
from pathlib import Path
from typing import Any, Literal, TypeAlias

from claude_orchestrator.errors import InvalidInput

StrPath: TypeAlias = str | os.PathLike[str]

# Linux takes at most 131,072 bytes in one variable or argument.
_MAX_VARIABLE_BYTES = 131_071
_MAX_VARIABLES_BYTES = 1_000_000
_MAX_COMMAND_BYTES = 100_000
_NOUNS = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    type(None): "None",
    os.PathLike: "a path",
    abc.Callable: "a function",
}


def check_options(options: abc.Mapping[str, Any], declared: type, *also: str) -> None:
    """Raise InvalidInput unless every option is a key of the TypedDict, and of its type.

    `also` names the function's own parameters, for which a misspelt option may be meant.
    """
    hints = _hints(declared)
    for name, value in options.items():
        if name not in hints:
            raise InvalidInput(f"Unknown option {name!r}. {suggest(name, {*hints, *also})}")
        check_type(name, value, hints[name])


def check_type(name: str, value: object, hint: Any) -> None:
    if not _fits(value, hint):
        raise InvalidInput(f"{name} must be {_describe(hint)}, not {value!r:.80}.")


def check_positive(name: str, value: float | None) -> None:
    """For limits and timeouts, where None means that there is none."""
    check_type(name, value, float | None)
    if value is not None and not (math.isfinite(value) and value > 0):
        raise InvalidInput(f"{name} must be above zero, not {value}. For no limit, pass None.")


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


def suggest(word: str, known: abc.Iterable[str]) -> str:
    """The sentence that follows "Unknown x"."""
    import difflib

    choices = sorted(known)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Use one of: {', '.join(choices)}."


@functools.cache
def _hints(declared: type) -> dict[str, Any]:
    return typing.get_type_hints(declared)


def _fits(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (Any, object):
        return True
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, choice) for choice in arguments)
    if origin is Literal:
        return any(type(value) is type(choice) and value == choice for choice in arguments)
    if origin in (int, float):
        return isinstance(value, int | origin) and not isinstance(value, bool)
    if not isinstance(value, origin):
        return False
    if origin in (abc.Sequence, abc.Collection):
        is_text = isinstance(value, str | bytes)
        return not is_text and all(_fits(item, arguments[0]) for item in value)
    if origin is abc.Mapping:
        return all(_fits(k, arguments[0]) and _fits(v, arguments[1]) for k, v in value.items())
    return True


def _describe(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(map(_describe, arguments)))
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin in (abc.Sequence, abc.Collection):
        return f"a list (each item {_describe(arguments[0])})"
    if origin is abc.Mapping:
        values = "" if arguments[1] is Any else f", each value {_describe(arguments[1])}"
        return f"a dict (each key {_describe(arguments[0])}{values})"
    return _NOUNS.get(origin) or f"of type {origin.__name__}"
