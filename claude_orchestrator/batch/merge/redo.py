"""Sending a task back to Claude for a merge. This runs in the caller, which has its functions."""

from __future__ import annotations

import dataclasses
import threading
import time
from collections.abc import Mapping
from typing import Any

from claude_orchestrator import errors, loops
from claude_orchestrator.batch import resuming
from claude_orchestrator.batch.bases import Start
from claude_orchestrator.batch.digests import digest, digests
from claude_orchestrator.batch.folder import BatchFolder, TaskRecord, TaskRun, known_cost
from claude_orchestrator.batch.follow_ups import charged_so_far
from claude_orchestrator.batch.limits import Limits
from claude_orchestrator.batch.merge.choice import Choice
from claude_orchestrator.batch.merge.spec import RedoAnswer, RedoOrder
from claude_orchestrator.batch.merges import Candidate
from claude_orchestrator.batch.redos import work_of
from claude_orchestrator.batch.runner import run_once
from claude_orchestrator.batch.task import Plan
from claude_orchestrator.batch.work import works_of
from claude_orchestrator.headless.options import Check
from claude_orchestrator.headless.run import start_run
from claude_orchestrator.headless.spec import RunState
from claude_orchestrator.jobs.job import wait_or_cancel
from claude_orchestrator.jobs.state import new_job_id
from claude_orchestrator.jobs.store import JobFolder, area
from claude_orchestrator.records import from_json
from claude_orchestrator.workspace.git import Git

_MOST_DIFF_CHARACTERS = 200_000
_ON_TOP = (
    "Your work on this task is being merged with that of other tasks. The working folder is a new "
    "one, and holds their work and yours. Keep theirs.\n\n"
)
_CONFLICT = (
    "Your changes to these files conflict with theirs, so there the files have only theirs: "
    "{files}. Read them, and make your changes again on top. Do not bring back lines that your "
    "diff shows only as context."
)
_BROKEN = "With your changes added, a check fails that passed before. Make it pass.\n\n{failure}"


class Redoer:
    """Each redo is stored as a task is, so it counts in the budget and is never paid for twice.

    Args:
        plans: For each task that may be redone. Its `verify` is all that a redo must pass.
        checks: The merge's checks, by id.
    """

    def __init__(
        self,
        folder: BatchFolder,
        chosen: Choice,
        plans: Mapping[str, Plan],
        checks: Mapping[str, Check],
    ) -> None:
        self._folder = folder
        self._root = chosen.root
        self._onto = chosen.onto
        self._records = chosen.with_work
        # A merge that is cut short does not count, so the next finds its redo.
        self._asked_again = dict.fromkeys(chosen.named, chosen.merges_so_far)
        self._plans = plans
        self._checks = checks
        self._redos = _completed_redos(folder)
        self._limits = Limits(folder.read().budget, charged_so_far(folder), 1, 1)
        self._must_stop = threading.Event()
        self._working = threading.Lock()

    def earlier_redo(self, candidate: Candidate) -> Candidate | None:
        """The newest that was made of the task's present work, on whatever commit."""
        own = (r for r in self._redos.values() if r.work == self._work_of(candidate.name))
        for record in sorted(own, key=lambda record: record.job_ids, reverse=True):
            if candidate.change and (commit := _commit_of(record)):
                change = candidate.change.replace(old=record.built_on, new=commit)
                return candidate.replace(change=change, redo=record.newest_job)
        return None

    def redo(self, payload: dict[str, Any]) -> dict[str, Any]:
        order = from_json(RedoOrder, payload)
        record = self._record_for(order)
        spent = known_cost([record])
        with self._working:
            if not (record.final and _is_whole(record)):
                self._run(order, record)
        commit, cost = _commit_of(record), known_cost([record]) - spent
        how = "did no better" if commit else "changed nothing"
        how = f"failed: {record.error.message}" if record.error else f"{how}."
        advice = "name the task in `only`" if record.final else "merge with redo=True once more"
        problem = f"Its redo {how}\n\nTo try that again, {advice}."
        built_on = record.built_on or order.tip
        answer = RedoAnswer(
            job_id=record.newest_job,
            commit=commit,
            built_on=built_on,
            problem=problem,
            cost_usd=cost,
        )
        return vars(answer)

    def stop(self, _: object) -> None:
        """Return once no redo runs."""
        self._must_stop.set()
        with self._working:
            pass

    def _record_for(self, order: RedoOrder) -> TaskRecord:
        """The same work, `onto` and limits get one redo, and one more each time it is asked for."""
        work, config = self._work_of(order.name), self._plans[order.name].config
        terms = digest([self._onto, digests("", None, config).limits])
        key = digest([work, terms, self._asked_again.get(order.name)])
        same = [r for r in self._redos.values() if (r.work, r.limits) == (work, terms)]
        if same and order.name not in self._asked_again:
            return max(same, key=lambda record: record.job_ids[-1:])
        blank = TaskRecord(key, "", work, terms, {}, built_on=order.tip, redo_of=order.name)
        return self._redos.setdefault(key, blank)

    def _work_of(self, name: str) -> str:
        return work_of(name, self._records[name].current_runs[-1].job_id)

    def _run(self, order: RedoOrder, record: TaskRecord) -> None:
        newest = JobFolder.of(self._records[order.name].current_runs[-1].job_id)
        state = newest.read_state(RunState)
        record.paused &= record.built_on == order.tip
        record.built_on = order.tip
        error = self._run_in(None if state.worker else state.session_id, order, record)
        if isinstance(error, errors.SessionNotFound):
            error = self._run_in(None, order, record)
        resuming.conclude(record, error)
        record.final &= not isinstance(error, errors.ApiError | errors.CliFailed)
        if error and resuming.stops_the_batch(error):
            self._limits.stop(error)
        self._folder.save(record)

    def _run_in(
        self, session_id: str | None, order: RedoOrder, record: TaskRecord
    ) -> errors.OrchestratorError | None:
        """In a copy of that conversation, so that the task's own stays as it is, or a new one."""
        plan = self._plans[order.name]
        failed = [self._checks[check] for check in order.failed_checks]
        config = plan.config.replace(
            verify=[*plan.config.verify, *(c for c in failed if c not in plan.config.verify)],
            resume=session_id,
            fork=bool(session_id),
            images=() if session_id else plan.config.images,
        )
        record.prompt = self._prompt(order, is_new=not session_id)
        plan = dataclasses.replace(plan, prompt=record.prompt, config=config)
        start = Start(self._root, order.start, order.start)
        while True:
            try:
                share = self._limits.acquire()
            except errors.OrchestratorError as reason:
                record.paused = True
                return reason
            run = TaskRun(new_job_id(), 0, share, time.time())
            try:
                error = run_once(self._folder, plan, record, run, start, self._run_job)
            finally:
                self._limits.release(share, run.job_id, run.cost_usd)
            # If it has used up its share, the batch's budget is what to tell of.
            if not (record.paused and isinstance(error, errors.BudgetExceeded)):
                return error

    def _run_job(self, next_run: resuming.NextRun, run: TaskRun) -> None:
        def must_stop() -> bool:
            return self._must_stop.is_set() or loops.is_withdrawn.get()()

        assert next_run.worktree is not None
        # In a batch's lane, the worktree would stay if this process died.
        worktree = next_run.worktree.replace(home=str(area("worktrees") / run.job_id))
        if not must_stop():
            prompt, output, config = next_run.prompt, next_run.output, next_run.config
            job = start_run(prompt, output, config, job_id=run.job_id, worktree=worktree)
            wait_or_cancel(job, must_stop)

    def _prompt(self, order: RedoOrder, *, is_new: bool) -> str:
        fault = _CONFLICT if order.files else _BROKEN
        parts = [_ON_TOP + fault.format(files=", ".join(order.files), failure=order.failure)]
        if is_new:
            parts.append(f"The task was:\n\n{self._records[order.name].prompt}")
        if is_new or order.files:
            showing = ("diff-tree", "-r", "--patch", "--find-renames")
            diff = Git(self._root).run(*showing, order.change.old, order.change.new)
            shown = diff.decode(errors="replace")
            cut = "\n[The rest is left out.]" if len(shown) > _MOST_DIFF_CHARACTERS else ""
            parts.append(f"Your changes were:\n\n{shown[:_MOST_DIFF_CHARACTERS]}{cut}")
        return "\n\n".join(parts)


def _completed_redos(folder: BatchFolder) -> dict[str, TaskRecord]:
    records = {record.name: record for record in folder.all_records(only_redos=True)}
    for record in records.values():
        if record.status == "running":
            folder.save(resuming.complete_if_abandoned(record))
    return records


def _commit_of(record: TaskRecord) -> str | None:
    work = works_of([record]).get(record.name)
    return work.change.new if work and work.change else None


def _is_whole(record: TaskRecord) -> bool:
    """A redo whose branch has been deleted is made again."""
    return record.status != "done" or not record.branch or bool(_commit_of(record))
