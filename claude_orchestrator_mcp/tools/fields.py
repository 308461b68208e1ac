"""Argument types and pieces of output that several tools share."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, Field, StringConstraints

from claude_orchestrator import CliCall, ToolCall
from claude_orchestrator_mcp.tool import REPLY_CHARACTERS, Arguments, Output

T = TypeVar("T")

TAIL_CHARACTERS = 4000
RESULT_CHARACTERS = 100_000
PREVIEW_CHARACTERS = 500
# How the ids of jobs, batches and requests begin. Any other reference is to a cloud session.
ID_PREFIXES = ("job_", "batch_", "req_")


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("give some text, not only white space")
    return text


def _absolute(path: str) -> str:
    expanded = os.path.expanduser(path) if path.isprintable() else path
    if not os.path.isabs(expanded) or set(path) & set("\0\r\n"):
        raise ValueError("give an absolute path, on one line")
    return expanded


def matching(pattern: str) -> StringConstraints:
    return StringConstraints(strip_whitespace=True, pattern=pattern)


Text = Annotated[str, Field(min_length=1, max_length=100_000), AfterValidator(_not_blank)]
Folder = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_absolute)]
Seconds = Annotated[int, Field(ge=1, le=86_400)]
Offset = Annotated[int, Field(ge=0, le=2**53 - 1)]
JobId = Annotated[str, matching(r"^(job|batch|req)_[0-9a-f]{24}$")]
Name = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_not_blank)]
Names = Annotated[list[Name], Field(max_length=500)]
Dollars = Annotated[float, Field(gt=0, le=10_000)]
Uuid = Annotated[str, matching(r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$")]
Model = Annotated[str, matching(r"^[A-Za-z0-9][A-Za-z0-9._:/@-]{0,199}(\[[A-Za-z0-9]{1,16}\])?$")]
Effort = Literal["low", "medium", "high", "xhigh", "max"]
RoleName = Literal[
    "explorer", "reviewer", "security_reviewer", "critic", "architect", "implementer"
]


class NoArguments(Arguments):
    pass


class InFolder(Arguments):
    cwd: Folder
    """The absolute path of the project's folder, within the server's roots."""


class OfSession(Arguments):
    cwd: Folder
    """The folder that the session was started for."""
    interactive_id: JobId
    """From claude_interactive_start or claude_interactive_list."""


class WithOutput(OfSession):
    strip_ansi: bool = True
    """Take the terminal's escape sequences out of its output."""


class Cli(Output):
    """How the CLI ended, and the end of what it printed."""

    exit_code: int | None
    stdout: str
    stderr: str


class Failure(Output):
    code: str
    message: str
    recovery: str


def denied_tools(calls: Iterable[ToolCall]) -> list[str]:
    return [call.name for call in itertools.islice(calls, 100)]


def cli_fields(made: CliCall | None) -> dict[str, Any]:
    """The `args` and `cli` of a reply."""
    return {
        "args": arguments_of(made.argv) if made else [],
        "cli": Cli.model_validate(made) if made else None,
    }


def arguments_of(argv: list[str]) -> list[str]:
    return [word[:TAIL_CHARACTERS] for word in argv[1:]]


def page(text: str, offset: int, size: int) -> tuple[str, int | None]:
    """Return a part of the text, and where the next part starts, if there is one."""
    while not fits_a_reply(text[offset : offset + size]):
        size //= 2
    end = offset + size
    return text[offset:end], end if end < len(text) else None


def fits_a_reply(value: object) -> bool:
    """Whether it leaves room for the other fields. JSON makes six characters of some."""
    units = len(json.dumps(value, ensure_ascii=False).encode("utf-16-le", "replace")) // 2
    return units <= REPLY_CHARACTERS * 0.7


def page_of_items(items: Iterable[T], offset: int, size: int) -> tuple[list[T], int | None]:
    """Do what `page` does for a list, and read only as many items as that needs."""
    end = offset + size
    found = list(itertools.islice(items, offset, end + 1))
    return found[:size], end if len(found) > size else None


def milliseconds(start: datetime, end: datetime | None = None) -> int:
    return max(0, round(((end or datetime.now(UTC)) - start).total_seconds() * 1000))
