"""The records of a cloud job, which creates a session, sends to one, or inspects one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from claude_orchestrator.claude.account.status import CliCall
from claude_orchestrator.jobs.keeper import Keeper
from claude_orchestrator.jobs.state import State
from claude_orchestrator.records import Record


class CloudSpec(Record):
    """What the driver is to do. Sending needs only `argv`.

    Attributes:
        clone: Whether the CLI runs in our clone, and not in the caller's folder.
        remote, repo: The GitHub repository's address, and its "owner/name".
        cache: The folder of the clone cache.
    """

    argv: list[str]
    description: str = ""
    clone: bool = False
    remote: str | None = None
    repo: str = ""
    base_branch: str | None = None
    cache: str = ""
    trust: bool = False
    idle_timeout: float | None = None


@dataclass(frozen=True)
class CacheUse:
    """How the library's local clone of a repository was prepared for a call.

    Attributes:
        cloned: True if the repository had to be cloned, and False if an earlier clone was used.
        duration: The seconds that it took.
    """

    cloned: bool
    duration: float


@dataclass(frozen=True)
class CloudInspection:
    """What a cloud session has pushed so far.

    Neither a branch nor a pull request shows that the session has finished.

    Attributes:
        session_id: The session's id.
        repo: Its repository, as "owner/name".
        base_branch: The branch that was given to `start`, or else the repository's default branch.
        branch: The branch that the session has pushed, or None if it has pushed none.
        pr_number: The number of its pull request, or None if none was found.
        pr_url: The address of its pull request, or None if none was found.
        pr_source: Where the pull request was found: in the CLI's "output", or through "gh".
        pr_error: Why `gh` could not say whether there is a pull request, or None.
        cache_use: How the local clone was prepared for this inspection.
        cli: The call of the CLI that found this out.
    """

    session_id: str
    repo: str
    base_branch: str
    branch: str | None
    pr_number: int | None
    pr_url: str | None
    pr_source: Literal["output", "gh"] | None
    pr_error: str | None
    cache_use: CacheUse = field(repr=False)
    cli: CliCall = field(repr=False)


class CloudState(State):
    """`found` holds the fields of a `CloudInspection` that the keeper has found out."""

    action: Literal["create", "send", "inspect"]
    base_branch: str | None = None
    environment: str | None = None
    cache_use: CacheUse | None = None
    session_id: str | None = None
    session_title: str | None = None
    warnings: Sequence[str] = ()
    found: dict[str, Any] | None = None


CloudKeeper: TypeAlias = Keeper[CloudSpec, CloudState]
