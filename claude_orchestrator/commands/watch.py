"""`claude-orchestrator watch`."""

from __future__ import annotations

import argparse
import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from claude_orchestrator.checking import existing_folder
from claude_orchestrator.commands.advice import PROGRAM
from claude_orchestrator.commands.answering import asked
from claude_orchestrator.commands.finding import SHORT_ID, place_of
from claude_orchestrator.commands.output import print_json, table_lines
from claude_orchestrator.commands.parser import Commands, add_command
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.text import dollars, one_line

if TYPE_CHECKING:
    from claude_orchestrator.commands.overview import Overview, Row

_PAUSE_SECONDS = 0.5
# A narrower screen has room for only the end of each id, which the commands take too.
_WIDE = 130
_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))
_HEADER = ("JOB", "TITLE", "STATUS", "COST", "LAST ACTIVITY")


def register(commands: Commands) -> None:
    parser = add_command(commands, watch)
    parser.add_argument("--cwd", help="a folder in the repository (default: this one)")
    parser.add_argument("--all", action="store_true", help="the jobs of every repository")
    parser.add_argument("--once", action="store_true", help="print the table once, as into a pipe")
    parser.add_argument("--limit", type=int, default=20, help="how many ended jobs (default: 20)")


def watch(args: argparse.Namespace) -> None:
    """Show the repository's jobs and batches in a live table, until Ctrl-C. It stops none."""
    from claude_orchestrator.commands.overview import Overview

    if args.limit < 0:
        raise InvalidInput(f"--limit must be zero or more, not {args.limit}.")
    place = None if args.all else place_of(existing_folder("cwd", args.cwd))
    with contextlib.closing(Overview(place)) as overview:
        if args.json:
            print_json(_limited(overview.rows(), args.limit))
        elif args.once or not sys.stdout.isatty():
            print("\n".join(lines_of(_limited(overview.rows(), args.limit), _WIDE, time.time())))
        else:
            _show_live(overview, args.limit)


def lines_of(rows: Sequence[Row], width: int, now: float) -> list[str]:
    """The table. It is for the screen to cut the ends of lines that are too long."""
    if not rows:
        return ["There are no jobs here yet. --all shows those of every repository."]
    cells = [_HEADER, *(line for row in rows for line in _cells(row, "", width, now))]
    aligned = iter(table_lines([line for line in cells if not isinstance(line, str)]))
    return [line if isinstance(line, str) else next(aligned) for line in cells]


def _cells(row: Row, indent: str, width: int, now: float) -> Iterator[tuple[str, ...] | str]:
    short = "batch" if row.kind == "batch" else row.job_id[-SHORT_ID:]
    job = row.job_id if width >= _WIDE else short
    seconds = max(now - row.active_at, 0)
    size, unit = next((each for each in _UNITS if seconds >= each[0]), _UNITS[-1])
    ago = f"{seconds // size:.0f} {unit} ago" if row.active_at else ""
    yield (
        job,
        indent + one_line(row.title, max(width // 4, 12) - len(indent)),
        row.status,
        "" if row.cost_usd is None else dollars(row.cost_usd, is_partial=row.is_cost_partial),
        ": ".join(filter(None, (ago, row.activity))),
    )
    for call in row.pending:
        yield f"  Waits for an answer: {asked(call)}"
    if row.pending:
        yield f"  Next: {PROGRAM} answer {job}"
    for part in row.parts:
        yield from _cells(part, "  ", width, now)


def _limited(rows: Sequence[Row], most_ended: int) -> Sequence[Row]:
    return rows[: sum(not row.ended for row in rows) + most_ended]


def _show_live(overview: Overview, most_ended: int) -> None:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console()
    with Live(console=console, auto_refresh=False, screen=True) as live:
        while True:
            (width, height), began = console.size, time.monotonic()
            lines = lines_of(_limited(overview.rows(), most_ended), width, time.time())
            if len(lines) > height:
                lines[height - 1 :] = [f"… and {len(lines) - height + 1} more lines"]
            text = Text("\n".join(lines), no_wrap=True, overflow="ellipsis")
            text.highlight_regex(r"\AJOB .*", "bold")
            text.highlight_regex(r"(?m)^  Waits for an answer: .*", "yellow")
            live.update(text, refresh=True)
            # A large batch takes long to read, and its tasks need the processor more.
            time.sleep(max(_PAUSE_SECONDS, 4 * (time.monotonic() - began)))
