"""What the subcommands share: the --json flag, and how they print."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable
from typing import TypeAlias

import claude_orchestrator as co
from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.records import as_data
from claude_orchestrator.text import printable

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_command(
    commands: Commands, handler: Callable[[argparse.Namespace], int | None]
) -> argparse.ArgumentParser:
    """Add a command that takes --json. It has the handler's name, and its docstring as help."""
    about = handler.__doc__
    parser = commands.add_parser(handler.__name__, help=about, description=about)
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.set_defaults(handler=handler)
    return parser


def print_json(data: object) -> None:
    print(json.dumps(data, default=as_data))


def print_error(error: OrchestratorError) -> None:
    fields = {"code": error.code, "message": str(error), **error.details}
    print_json({"error": fields, "result": error.result and error.result.to_dict()})


def print_text(text: str) -> None:
    """Print the text exactly to a pipe, and without control characters to a terminal."""
    print(printable(text) if sys.stdout.isatty() else text)


def print_diff(changes: co.Changes) -> None:
    if not sys.stdout.isatty():
        sys.stdout.flush()
        sys.stdout.buffer.write(changes.patch)
        sys.stdout.buffer.flush()
        return
    from rich.console import Console
    from rich.syntax import Syntax

    Console().print(
        Syntax(printable(changes.diff).rstrip("\n"), "diff", theme="ansi_dark", word_wrap=True)
    )
