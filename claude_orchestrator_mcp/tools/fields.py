"""Argument types and pieces of output that several tools share."""

from __future__ import annotations

import os
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StringConstraints

from claude_orchestrator import CliCall, JobInfo, PolicyRefused
from claude_orchestrator_mcp.call import Call
from claude_orchestrator_mcp.tool import Arguments, Output

TAIL_CHARACTERS = 4000
RESULT_CHARACTERS = 100_000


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
JobId = Annotated[str, matching(r"^job_[0-9a-f]{24}$")]
Uuid = Annotated[str, matching(r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$")]
Model = Annotated[str, matching(r"^[A-Za-z0-9][A-Za-z0-9._:/@-]{0,199}(\[[A-Za-z0-9]{1,16}\])?$")]
Effort = Literal["low", "medium", "high", "xhigh", "max"]


class NoArguments(Arguments):
    pass


class Cli(Output):
    """How the CLI ended, and the end of what it printed."""

    exit_code: int | None
    stdout: str
    stderr: str


class Failure(Output):
    code: str
    message: str
    recovery: str


def cli_fields(made: CliCall | None) -> dict[str, Any]:
    """The `args` and `cli` of a reply."""
    return {
        "args": arguments_of(made.argv) if made else [],
        "cli": Cli.model_validate(made) if made else None,
    }


def arguments_of(argv: list[str]) -> list[str]:
    return [word[:TAIL_CHARACTERS] for word in argv[1:]]


def page(text: str, offset: int, size: int) -> tuple[str, int | None]:
    """A part of the text, and where the next part starts, if there is one."""
    end = offset + size
    return text[offset:end], end if end < len(text) else None


def milliseconds(start: datetime, end: datetime | None = None) -> int:
    return max(0, round(((end or datetime.now(UTC)) - start).total_seconds() * 1000))


def elapsed_ms(info: JobInfo) -> int:
    return milliseconds(info.created_at, info.ended_at)


def allowed_folder(call: Call, path: str) -> str:
    """The folder with its links resolved, if local work may use it."""
    call.policy.check_folder(path)
    if not os.path.isdir(path):
        raise PolicyRefused(f"{path!r} is not a folder. Name one that exists.")
    return os.path.realpath(path)
