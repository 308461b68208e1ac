"""The records of a session: what was asked, and how it and its requests stand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from claude_orchestrator.claude.screen.status import Activity
from claude_orchestrator.claude.start.spec import CliSpec
from claude_orchestrator.jobs.keeper import Keeper
from claude_orchestrator.jobs.state import State, StoredError
from claude_orchestrator.records import Record

RequestStatus = Literal["queued", "working", "waiting", "done", "failed", "interrupted"]


class SessionSpec(CliSpec):
    """What the driver of a session is to do.

    A field that has the name of a session option gets that option's value.

    Attributes:
        role: The role's name.
        prompts_only: Whether the policy rules out raw keys, since they could run a command.
        approves: Whether the caller has an `approve`.
        pane: In tmux: the server's socket, the pane's id and the server's pid.
        withdraws_requests: False for earlier keepers, which ignore `Interrupt.request_id`.
    """

    name: str | None
    role: str | None
    resume: str | None
    trust: bool | None
    rows: int
    columns: int
    start_timeout: float | None
    prompts_only: bool
    may_write: bool
    approves: bool
    pane: list[str | int | None] | None = None
    tmux_session: str | None = None
    withdraws_requests: bool = False


class SessionState(State):
    """`request` is the id of the newest request, and `screen` what was shown at the end."""

    session_id: str
    activity: Activity | None = None
    request: str | None = None
    last_hook: str | None = None
    ready_at: float | None = None
    pid: int | None = None
    argv: list[str] | None = None
    exit_code: int | None = None
    screen: str = ""
    branch: str | None = None
    pending: Sequence[dict[str, Any]] = ()


class RequestRecord(Record):
    """`tracked` says whether its changes were stored. The offsets are those of the log."""

    status: RequestStatus
    prompt: str
    session_id: str
    created_at: float
    log_start: int
    accepted_at: float | None = None
    ended_at: float | None = None
    log_end: int | None = None
    text: str = ""
    tracked: bool = False
    restored: Sequence[str] = ()
    cost_usd: float | None = None
    denials: Sequence[dict[str, Any]] = ()
    error: StoredError | None = None

    @property
    def ended(self) -> bool:
        return self.status in ("done", "failed", "interrupted")


SessionKeeper: TypeAlias = Keeper[SessionSpec, SessionState]
