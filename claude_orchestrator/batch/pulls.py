"""Finding the pull requests of a batch's tasks and merges."""

from __future__ import annotations

import contextlib

from claude_orchestrator.batch.folder import BatchFolder, TaskRecord
from claude_orchestrator.errors import StoreError
from claude_orchestrator.headless.sources import key_of
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.publishing import record as pulls
from claude_orchestrator.publishing.pull_request import PullRequest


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
