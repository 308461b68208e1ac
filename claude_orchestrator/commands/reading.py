"""Reading the text that a command is given, on stdin or in a file."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import BinaryIO

from claude_orchestrator.commands.output import tell
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.text import decoded


def read_stdin(what: str, *, errors: str = "strict") -> str:
    """`what` begins a sentence, as in "The prompt"."""
    if sys.stdin is None:
        return ""
    if sys.stdin.isatty():
        tell(f"{what} is read from the terminal. End it with Ctrl-D.")
    return _read(sys.stdin.buffer, what, errors)


def read_file(path: str) -> str:
    try:
        with open(Path(path).expanduser(), "rb") as file:
            return _read(file, path, "strict")
    except (OSError, RuntimeError) as error:
        raise InvalidInput(f"{path} cannot be read: {error}. Check the path.") from None


def _read(stream: BinaryIO, what: str, errors: str) -> str:
    from claude_orchestrator.claude.options.roles import MAX_PROMPT_BYTES

    content = stream.read(MAX_PROMPT_BYTES + 1)
    if len(content) > MAX_PROMPT_BYTES:
        raise InvalidInput(
            f"{what} is over the limit of {MAX_PROMPT_BYTES:,} bytes. Put the bulk in a file of "
            "its own, and name that file in the prompt."
        )
    try:
        return decoded(content, errors)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{what} is not UTF-8 text (line {line}). Save it as UTF-8.") from None
