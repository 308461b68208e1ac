"""How the subcommands print."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence

import claude_orchestrator as co
from claude_orchestrator.commands.advice import in_shell_terms
from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.records import as_data
from claude_orchestrator.text import printable


def print_json(data: object) -> None:
    print(json.dumps(data, default=as_data))


def print_error(error: OrchestratorError) -> None:
    print_json({"error": error_data(error), "result": result_data(error.result)})


def error_data(error: OrchestratorError | None) -> dict[str, object] | None:
    if error is None:
        return None
    return {"code": error.code, "message": error_message(error), **error.details}


def result_data(result: object) -> object:
    return result.to_dict() if hasattr(result, "to_dict") else result


def tell(line: str) -> None:
    """Print a line for people, on stderr."""
    print(printable(line), file=sys.stderr)


def error_text(error: OrchestratorError) -> str:
    return f"{error.code}: {error_message(error)}"


def error_message(error: OrchestratorError) -> str:
    """In the command's terms, with the id of the run that its advice is about."""
    if type(error.result).__name__ == "RunResult":
        return in_shell_terms(str(error), error.result.job_id)
    return in_shell_terms(str(error))


def print_text(text: str) -> None:
    """Print the text exactly to a pipe, and without control characters to a terminal."""
    print(printable(text) if sys.stdout.isatty() else text)


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """The rows with their columns aligned. Each cell must be one printable line."""
    from rich.cells import cell_len, set_cell_size

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    cells = (zip(row, widths, strict=True) for row in rows)
    return ["  ".join(set_cell_size(*cell) for cell in row if cell[1]).rstrip() for row in cells]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    for line in table_lines(rows):
        print(line)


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
