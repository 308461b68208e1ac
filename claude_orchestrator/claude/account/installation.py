"""Which CLI and which store this process would use."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from claude_orchestrator.claude.locate import dotted, locate, version_of
from claude_orchestrator.errors import CliUnavailable
from claude_orchestrator.jobs import store


@dataclass(frozen=True)
class Installation:
    """What was found. A CLI that is too old is named all the same.

    Attributes:
        claude: The CLI's path; None if there is none that can be run.
        claude_version: Such as "2.1.248"; None if the CLI does not say.
        store: The folder for jobs, which is made on first use.
    """

    claude: Path | None
    claude_version: str | None
    store: Path


def installation() -> Installation:
    """Find the CLI and the store. A missing CLI is an answer, not an error."""
    try:
        path = locate()
        version = version_of(path)
    except CliUnavailable:
        return Installation(None, None, store.home())
    return Installation(Path(path), dotted(version) if version else None, store.home())
