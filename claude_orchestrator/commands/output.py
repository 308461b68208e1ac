"""What the commands print."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import sys
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeAlias

from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.text import printable

if TYPE_CHECKING:
    from claude_orchestrator.headless.result import RunResult
    from claude_orchestrator.workspace.changes import Changes

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_command(
    commands: Commands, name: str, handler: Callable[[argparse.Namespace], int | None]
) -> argparse.ArgumentParser:
    """A command that takes --json. The handler's docstring is its help."""
    parser = commands.add_parser(name, help=handler.__doc__, description=handler.__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.set_defaults(handler=handler)
    return parser


def print_json(data: object) -> None:
    print(json.dumps(data, default=_plain))


def print_error(error: OrchestratorError) -> None:
    told = {"code": error.code, "message": str(error), **error.details}
    print_json({"error": told, "result": error.result and result_dict(error.result)})


def print_text(text: str) -> None:
    """Exact for a pipe, and unable to steer a terminal."""
    print(printable(text) if sys.stdout.isatty() else text)


def print_diff(changes: Changes) -> None:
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


def result_dict(result: RunResult[Any]) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(result) if field.name[0] != "_"]
    fields = {name: getattr(result, name) for name in names}
    changes = fields.get("changes")
    return {**fields, "changes": changes and changes_dict(changes)}


def changes_dict(changes: Changes) -> dict[str, Any]:
    return {"files": changes.files, "commits": changes.commits, "uncovered": changes.uncovered}


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    return os.fspath(value) if isinstance(value, os.PathLike) else dataclasses.asdict(value)
