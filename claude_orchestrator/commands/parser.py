"""How a subcommand is declared."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any, TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[Parser]"
Handler: TypeAlias = Callable[[argparse.Namespace], int | None]

JOB_HELP = "a job's id or the end of it, or 'last' for this repository's newest run"


class Parser(argparse.ArgumentParser):
    """A parser that adds `late_flags` only once its command is chosen, to spare their imports."""

    late_flags: Callable[[Parser], None] | None = None
    # Their help comes from parsing source files, which only --help should pay for.
    late_help: Callable[[], None] | None = None
    # Before Python 3.12, a flag ends the words that may be left out, unless this is set.
    has_optional_words = False

    def parse_known_args(self, *args: Any, **kwargs: Any) -> Any:
        if add := self.late_flags:
            self.late_flags = None
            add(self)
            # All flags would fill a screen, and bury the message after a mistake.
            words = (action.dest for action in self._actions if not action.option_strings)
            self.usage = " ".join(["%(prog)s [options]", *words])
        if self.has_optional_words:
            self.has_optional_words = False
            return self.parse_known_intermixed_args(*args, **kwargs)
        return super().parse_known_args(*args, **kwargs)

    def format_help(self) -> str:
        if self.late_help:
            self.late_help()
        return super().format_help()


def add_command(
    commands: Commands,
    handler: Handler,
    late_flags: Callable[[Parser], None] | None = None,
    *,
    name: str | None = None,
) -> Parser:
    """Add a command that takes --json. It has the handler's name, and its docstring as help."""
    about = handler.__doc__
    name = name or handler.__name__.replace("_", "-")
    parser = commands.add_parser(name, help=about, description=about)
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.set_defaults(handler=handler)
    parser.late_flags = late_flags
    return parser
