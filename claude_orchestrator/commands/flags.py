"""A flag for each option that is plain data, made from the option's declaration."""

from __future__ import annotations

import argparse
import contextlib
import json
import typing
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from claude_orchestrator.commands.advice import NO_LIMIT, flag_of, in_shell_terms, with_flags
from claude_orchestrator.commands.parser import Parser
from claude_orchestrator.commands.plain_options import plain_options
from claude_orchestrator.commands.reading import read_file
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.options import docstrings
from claude_orchestrator.text import brief

_ABOUT = (
    "Repeat a flag to give a list. A TABLE is KEY=VALUE, a JSON object, or @ and the name of a "
    f"JSON file. A limit may be '{NO_LIMIT}'."
)
_SWITCH: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
# Where an option is a switch or else a value, the value has flags of its own.
_VALUE_FLAGS = {
    "load_settings": {"part": ("PART", "Load only this part of the settings, such as skills.")},
    "sandbox": {
        "writable": ("FOLDER", "Use a sandbox, and let it write there too."),
        "hidden": ("PATH", "Use a sandbox, and hide this from it and from the file tools."),
        "domains": ("HOST", "Use a sandbox, and let its Bash reach this host."),
    },
}
_OUTPUT_HELP = "A JSON Schema that the answer must fit. The answer is then printed as JSON."


def add_flags(parser: Parser, *declared: type) -> None:
    """Add the flags of the first class. The others are its bases, which have some docstrings."""
    group, plain = parser.add_argument_group("further options", _ABOUT), plain_options(declared[0])
    actions = {}
    for name, kinds in plain.items():
        flags = [flag_of(name), *(["--output-schema"] if name == "output" else [])]
        actions[name] = group.add_argument(*flags, default=None, **_form(name, kinds))
        for flag, (metavar, text) in _VALUE_FLAGS.get(name, {}).items():
            group.add_argument(f"--{flag}", action="append", metavar=metavar, help=text)

    def add_help() -> None:
        texts = {name: text for each in declared for name, text in docstrings(each).items()}
        texts["output"] = _OUTPUT_HELP
        for name, action in actions.items():
            action.help = with_flags(in_shell_terms(texts[name]), plain).replace("%", "%%")

    parser.late_help = add_help


def given_flags(args: argparse.Namespace, declared: type) -> dict[str, Any]:
    """What the flags say, as the data that a batch file would hold."""
    data = {}
    for name, kinds in plain_options(declared).items():
        if (value := getattr(args, name)) is not None:
            is_table = _form(name, kinds).get("metavar") == "TABLE"
            data[name] = _table(name, value) if is_table else value
    for name in data.keys() & {"allowed_tools", "disallowed_tools", "tools"}:
        data[name] = [rule for given in data[name] for rule in _rules(given)]
    if True in data.get("track", ()):
        data["track"] = True
    if getattr(args, "part", None):
        if args.load_settings:
            raise InvalidInput("--load-settings loads every part. Leave out it or --part.")
        data["load_settings"] = args.part
    if limits := {n: value for n in _VALUE_FLAGS["sandbox"] if (value := getattr(args, n, None))}:
        data["sandbox"] = limits
    return data


@contextlib.contextmanager
def advice_in_flags(args: argparse.Namespace) -> Iterator[None]:
    """Have a refusal by the library name the command's flags, in place of Python's options."""
    try:
        yield
    except InvalidInput as error:
        error.args = (with_flags(in_shell_terms(str(error)), vars(args)),)
        raise


def _form(name: str, kinds: Sequence[Any]) -> dict[str, Any]:
    """The arguments of `add_argument` for an option of these types."""
    origins = [typing.get_origin(kind) or kind for kind in kinds]
    if origins == [bool] or name in _VALUE_FLAGS:
        return _SWITCH
    if Sequence in origins:
        alone = {"nargs": "?", "const": True} if bool in origins else {}
        return {"action": "append", "metavar": "ITEM", **alone}
    if int in origins or float in origins:
        return {"type": number, "metavar": "NUMBER"}
    if Literal in origins:
        return {"metavar": "|".join(typing.get_args(kinds[0]))}
    return {"metavar": "TEXT"} if str in origins else {"action": "append", "metavar": "TABLE"}


def number(text: str) -> float | str:
    """Parse a number or "none". argparse quotes this function's name when it refuses a value."""
    if text.strip().lower() == NO_LIMIT:
        return NO_LIMIT
    return int(text) if text.strip().isdecimal() else float(text)


def _table(name: str, values: Sequence[str]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for value in values:
        key, is_pair, item = value.partition("=")
        if is_pair and not value.lstrip().startswith(("{", "@")):
            table[key] = item
            continue
        try:
            data = json.loads(read_file(value[1:]) if value.startswith("@") else value)
        except (ValueError, RecursionError) as error:
            data = error
        if not isinstance(data, dict):
            cause = f" ({data})" if isinstance(data, Exception) else ""
            raise InvalidInput(
                f"{flag_of(name)} takes KEY=VALUE, a JSON object, or @ and the name of a JSON "
                f"file. {brief(value)} gives no JSON object{cause}."
            )
        table |= data
    return table


def _rules(given: str) -> list[str]:
    """Split "Read,Edit" as the CLI does. A rule with brackets may hold commas of its own."""
    return [given] if "(" in given else given.replace(",", " ").split()
