"""The command's entry point: parse, dispatch, and turn errors into messages and exit codes."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Sequence

from claude_orchestrator import __version__
from claude_orchestrator.commands import (
    answering,
    batch,
    changes,
    demo,
    doctor,
    jobs,
    rules,
    run,
    tmux,
    watch,
)
from claude_orchestrator.commands.advice import PROGRAM
from claude_orchestrator.commands.output import error_text, print_error, tell
from claude_orchestrator.commands.parser import Parser, add_command
from claude_orchestrator.commands.results import Signalled
from claude_orchestrator.errors import InvalidInput, OrchestratorError


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 for success, 1 for a failure, 2 for bad input and 130 after Ctrl-C."""
    parser = Parser(PROGRAM, description="Hand work to Claude Code, and stay in control of it.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    demo.register(commands)
    add_command(commands, doctor.doctor)
    for module in (run, batch, watch, jobs, answering, changes, tmux, rules):
        module.register(commands)
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        return int(args.handler(args) or 0)
    except OrchestratorError as error:
        if getattr(args, "json", False):
            print_error(error)
        else:
            tell(error_text(error))
        return 2 if isinstance(error, InvalidInput) else 1
    except KeyboardInterrupt as interrupt:
        with contextlib.suppress(OSError):  # The terminal may have gone.
            tell("Interrupted.")
        return 128 + int(interrupt.args[0]) if isinstance(interrupt, Signalled) else 130
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
