"""Reading the redos that merges have made of a batch's tasks. `merge/redo.py` runs them."""

from __future__ import annotations

from collections.abc import Iterable

from claude_orchestrator.batch.digests import digest
from claude_orchestrator.batch.folder import BatchFolder, TaskRecord
from claude_orchestrator.batch.resuming import complete_if_abandoned


def work_of(name: str, job_id: str) -> str:
    """The `work` of a redo that does again what this job of the task did."""
    return digest([name, job_id])


def redos_of(folder: BatchFolder, tasks: Iterable[TaskRecord]) -> list[TaskRecord]:
    """Those of these versions of the tasks. A redo whose merge has died is shown as it ended."""
    redos = list(folder.all_records(only_redos=True))
    if any(redo.status == "running" for redo in redos):
        with folder.at_rest("merge") as is_at_rest:
            if is_at_rest:
                redos = list(map(complete_if_abandoned, folder.all_records(only_redos=True)))
    names = {redo.redo_of for redo in redos}
    works = {work_of(t.name, job_id) for t in tasks if t.name in names for job_id in t.job_ids}
    return [redo for redo in redos if redo.work in works]
