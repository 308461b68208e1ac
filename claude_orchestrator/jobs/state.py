"""The records that every job has: its state, and what its caller hands to its keeper."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import Any, Self

from claude_orchestrator.errors import OrchestratorError, error_from_dict
from claude_orchestrator.jobs.kinds import Kind
from claude_orchestrator.records import Record
from claude_orchestrator.text import one_line
from claude_orchestrator.tracing.facts import Trace

FORMAT = 1
ENDED = ("done", "failed", "cancelled")
# The code of the stop that the order `Stop` asks for, which a driver may take for "done".
STOPPED = "SESSION_STOPPED"


class StoredError(Record):
    """One of our errors, in the form of its `to_dict`."""

    type: str
    code: str
    message: str
    details: dict[str, Any]

    @classmethod
    def of(cls, error: OrchestratorError | None) -> Self | None:
        return cls(**error.to_dict()) if error else None

    def rebuilt(self, result: Any = None) -> OrchestratorError:
        return error_from_dict(vars(self), result)


class State(Record):
    """What a job says of itself. Each kind adds fields of its own. Times are in Unix seconds.

    Attributes:
        title: What job lists show.
        cwd: The folder that the job was started for; never a worktree.
        turn_of: The job in whose keeper it runs, if it has none of its own.
        trace: Its span, if it is traced.
    """

    format: int
    job_id: str
    kind: str
    status: str
    title: str
    cwd: str
    created_at: float
    ended_at: float | None = None
    error: StoredError | None = None
    cost_usd: float | None = None
    metadata: dict[str, Any] | None = None
    turn_of: str | None = None
    trace: Trace | None = None

    @classmethod
    def first(cls, kind: Kind, title: str, cwd: str, **facts: Any) -> Self:
        """The state of a job that is about to start."""
        facts = {"job_id": new_job_id(), "status": "starting", "created_at": time.time(), **facts}
        return cls(format=FORMAT, kind=kind, title=one_line(title, 120), cwd=cwd, **facts)

    @property
    def ended(self) -> bool:
        return self.status in ENDED


class Order(Record):
    """A message from any process to a keeper, which may be of an earlier release.

    Attributes:
        do: The name of its kind, which each subclass fixes.
        answer: The file that the sender waits for, if it does.
    """

    do: str
    answer: str | None = None


class Stop(Order):
    do: str = "stop"


class Private(Record):
    """What a driver needs and the store must not hold.

    Attributes:
        env: The environment of the job's own program.
        command_env: The environment of its bash steps.
        stdin: Text for the program to read.
        images: Content blocks to send with a prompt.
    """

    env: dict[str, str]
    command_env: dict[str, str] | None = None
    stdin: str = ""
    images: Sequence[dict[str, Any]] = ()


class Handover(Record):
    """What a keeper is told as it starts.

    Attributes:
        control: The descriptor of the job's control pipe.
        held: The descriptors of the locks on what the job uses, such as its checkout.
        caller: The pid of the process that the job must not outlive; None if it is detached.
        timeout, began: The job's `Deadline`.
    """

    kind: str
    folder: str
    control: int
    held: Sequence[int]
    caller: int | None
    timeout: float | None
    began: float
    private: Private


def new_job_id() -> str:
    """The time in microseconds, then chance, so that ids sort by age."""
    return f"job_{time.time_ns() // 1000:014x}{os.urandom(5).hex()}"
