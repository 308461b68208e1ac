"""Entering a task's follow-ups in its record. They run apart from the batch, in any process."""

from __future__ import annotations

import contextlib

from claude_orchestrator.batch.folder import BatchFolder, TaskRecord, TaskRun
from claude_orchestrator.batch.limits import Charges
from claude_orchestrator.errors import OutputInvalid, StoreError, VerifyFailed
from claude_orchestrator.headless.run import LocalRun
from claude_orchestrator.headless.spec import RunSpec, RunState
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.store import JobFolder


def with_follow_ups(record: TaskRecord) -> TaskRecord:
    """Add those that have ended. It may be called again, whether the record was stored or not."""
    if record.status == "running":
        return record
    current = {run.job_id for run in record.current_runs}
    found = {
        job_id: run.job_id in current
        for run in record.runs
        if run.kind == "own"
        for job_id in JobFolder.of(run.job_id).follow_ups()
    }
    for job_id in sorted(found.keys() - record.job_ids):
        state = JobLink(JobFolder.of(job_id), RunState).peek()
        if state and state.ended:
            run = TaskRun(job_id, -1, None, state.created_at, state.ended_at, state.cost_usd)
            run.kind = "cost only"
            with contextlib.suppress(StoreError):
                if state.repair_of:
                    run.share = JobFolder.of(job_id).read("spec", RunSpec).max_cost_usd
                    _note_branch_of_repair(record, job_id)
                elif found[job_id]:
                    _take_result(record, run)
            record.runs.append(run)
    return record


def charged_so_far(folder: BatchFolder) -> Charges:
    records, held = list(folder.all_records()), dict[str, float]()
    for version in (version for record in records for version in (record, *record.earlier)):
        for job_id in {i for run in version.runs for i in JobFolder.of(run.job_id).follow_ups()}:
            with contextlib.suppress(StoreError):
                JobLink(JobFolder.of(job_id), RunState).state()  # A lost one ends here, and counts.
        with_follow_ups(version)
        held |= {
            run.job_id: run.share for run in version.runs if run.cost_usd is None and run.share
        }
    return Charges(sum(record.charged for record in records), held)


def _note_branch_of_repair(record: TaskRecord, job_id: str) -> None:
    """A repair belongs to the pull request, so the task's result stays as it is."""
    result = LocalRun[object](JobFolder.of(job_id)).result
    if result and result.branch and result.changes:
        record.branches[result.branch] = str(result.changes.root)


def _take_result(record: TaskRecord, run: TaskRun) -> None:
    job = LocalRun[object](JobFolder.of(run.job_id))
    result, error = job.result, job.error
    is_verdict = error is None or isinstance(error, VerifyFailed | OutputInvalid)
    if result is None or not (is_verdict or _tip(job) != _tip(record.current_runs[-1].job())):
        return  # It broke off and changed nothing, so the result before it stands.
    if error:
        record.end("failed", error, final=True)
    elif record.status == "done" or _checks(record.current_runs[0]) <= _checks(run):
        record.end("done", None, final=True)
    record.note_branch(result)
    run.kind, record.paused = "follow-up", record.paused and not record.final


def _tip(job: LocalRun[object] | None) -> object:
    changes = job and job.result and job.result.changes
    return changes.commits[-1:] if changes else []


def _checks(run: TaskRun) -> set[object]:
    """A task that failed is done only once it has passed all that it was held to."""
    spec = JobFolder.of(run.job_id).read("spec", RunSpec)
    checks: set[object] = {(check.command, check.function) for check in spec.checks}
    return checks | ({repr(spec.schema)} if spec.schema else set())
