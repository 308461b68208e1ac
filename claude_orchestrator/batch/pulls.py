"""The pull requests of a batch's tasks and merges: finding them, and paying for their repairs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Self

from claude_orchestrator.batch.folder import BatchFolder, TaskRecord
from claude_orchestrator.batch.follow_ups import charged_so_far
from claude_orchestrator.batch.limits import Limits
from claude_orchestrator.errors import Busy, InvalidInput, StoreError, name_some
from claude_orchestrator.headless.sources import key_of
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.publishing import record as pulls
from claude_orchestrator.publishing.pull_request import PullRequest

_TASKS_IN_A_SHARE = 4


class RepairBudget(Limits):
    """What is left of a batch's budget.

    A repair cannot pause for a further share. So only as many run at once as can each be given
    several times what the dearest task cost.
    """

    def __init__(self, folder: BatchFolder) -> None:
        batch, charges = folder.read(), charged_so_far(folder)
        self.lanes = batch.concurrency
        if batch.budget is not None:
            if folder.is_running():
                raise Busy("The running batch has the budget. Wait for it, or leave `repair` out.")
            costs = (run.charged for record in folder.all_records() for run in record.runs)
            share = max(costs, default=0) * _TASKS_IN_A_SHARE or batch.budget
            self.lanes = max(1, min(self.lanes, int((batch.budget - charges.total) / share)))
        super().__init__(batch.budget, charges, self.lanes, self.lanes)

    @classmethod
    def of_task(cls, job_id: str) -> Self | None:
        """That of the batch which ran this job, if one with a budget did."""
        budgeted = (f for f in BatchFolder.newest_first() if f.read().budget is not None)
        return next((cls(folder) for folder in budgeted if _task_of(folder, job_id)), None)


def check_stands_alone(job_id: str) -> None:
    """Raise if the job is that of a task which started from the work of others."""
    found = (_task_of(folder, job_id) for folder in BatchFolder.newest_first())
    if (record := next(filter(None, found), None)) and record.built_on:
        raise not_apart([record.name])


def not_apart(names: Sequence[str]) -> InvalidInput:
    return InvalidInput(
        f"{name_some(names, 3)} came after other tasks, so the work cannot be taken apart. "
        "Publish it as one pull request, with batch.merge(branch).publish()."
    )


def _task_of(folder: BatchFolder, job_id: str) -> TaskRecord | None:
    versions = (v for record in folder.all_records() for v in (record, *record.earlier))
    return next((version for version in versions if job_id in version.job_ids), None)


def keys_of_task(record: TaskRecord) -> list[str]:
    """Those that its pull request may have: first that of its present work, then of earlier."""
    versions = (record, *record.earlier)
    runs = [run for version in versions for run in reversed(version.runs) if run.kind == "own"]
    job_ids = [*filter(None, [record.newest_job]), *(run.job_id for run in runs)]
    return list(dict.fromkeys(key_of(JobFolder.of(job_id)) for job_id in job_ids))


def key_of_merge(folder: BatchFolder, branch: str) -> str:
    return pulls.key_for(folder.key, branch)


def pull_request_of(keys: list[str]) -> PullRequest | None:
    """A record that cannot be read is told of by `publish`."""
    with contextlib.suppress(StoreError):
        key = pulls.known_key(keys)
        return PullRequest(pulls.read_pull(key)) if key else None
    return None
