"""What the keeper of a `publish` is told, what it asks its caller for, and what it leaves."""

from __future__ import annotations

from collections.abc import Sequence

from claude_orchestrator.jobs.state import StoredError
from claude_orchestrator.publishing.options import PublishConfig
from claude_orchestrator.publishing.record import PullRecord
from claude_orchestrator.records import Record
from claude_orchestrator.workspace.replay import Change

NOTHING_TO_PUBLISH = "NOTHING_TO_PUBLISH"


class Source(Record):
    """The work for one pull request.

    Attributes:
        key: That of its `PullRecord`.
        error: Why it cannot be published, if the caller has found that out.
        began_on: The commit that the work was done on. It may hold the user's unpushed work.
        also_began_on: For a merged branch, the commits that its tasks were done on.
        changes: The work, one for each commit.
        is_whole: Whether what was published before and is not in `changes` has been undone.
        rewound: Otherwise, the commits that have been.
        origins: The job that began it, or for a merged branch, that of each task.
        had_shell, started_at: Whether Claude could run git, and from when.
        base: The branch that the work was asked to start from.
        asked, said: The prompts, and Claude's last reply.
        checks: Those of `verify` that it has passed.
        is_cost_partial: Whether `cost_usd` lacks a run whose cost is unknown.
    """

    key: str
    name: str | None = None
    error: StoredError | None = None
    root: str = ""
    began_on: str = ""
    also_began_on: Sequence[str] = ()
    changes: Sequence[Change] = ()
    is_whole: bool = False
    rewound: Sequence[str] = ()
    origins: Sequence[str] = ()
    had_shell: bool = False
    started_at: float = 0
    base: str | None = None
    title: str = ""
    asked: Sequence[str] = ()
    said: str = ""
    checks: Sequence[str] = ()
    cost_usd: float | None = None
    is_cost_partial: bool = False
    warnings: Sequence[str] = ()


class PublishSpec(Record):
    """What the driver is to do. `concurrency` is how many repairs may run at once."""

    config: PublishConfig
    sources: list[Source]
    is_batch: bool
    concurrency: int


class RepairOrder(Record):
    """Run `prompt` as the job `job_id`, on the commit `start`, for the pull request `key`.

    Attributes:
        base: The newest commit of the base branch that `start` has.
        branch: The local branch for the run's work.
        session_id: The conversation of the latest repair.
        spent: What the earlier repairs have cost, or were allowed if that is unknown.
    """

    key: str
    job_id: str
    url: str
    prompt: str
    message: str
    base: str
    start: str
    branch: str
    session_id: str | None
    is_new_conversation: bool
    spent: float


class PublishRecord(Record):
    """The pull requests as a job left them. `raises` says whether `wait` raises its error."""

    pulls: list[PullRecord]
    raises: bool
