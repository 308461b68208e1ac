"""Working through a batch: a thread for each lane, one that reports, and one for `on_outcome`."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from claude_orchestrator import errors
from claude_orchestrator.batch import resuming, reuse
from claude_orchestrator.batch.bases import Start, Starts, drop_refs
from claude_orchestrator.batch.folder import (
    DEPENDENCY_FAILED,
    BatchFolder,
    Status,
    TaskRecord,
    TaskRun,
)
from claude_orchestrator.batch.follow_ups import charged_so_far
from claude_orchestrator.batch.graph import Graph, Schedule
from claude_orchestrator.batch.limits import Limits
from claude_orchestrator.batch.progress import REDRAW_SECONDS, BatchProgress
from claude_orchestrator.batch.start_queue import StartQueue
from claude_orchestrator.batch.task import Plan
from claude_orchestrator.batch.this_machine import Place
from claude_orchestrator.batch.tracing import BatchSpan
from claude_orchestrator.claude.stream.events import CommandEnded
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.bash import VERIFY_BROKEN
from claude_orchestrator.jobs.state import StoredError, new_job_id
from claude_orchestrator.text import one_line
from claude_orchestrator.tracing import spans

MAX_WORKER_DEATHS = 2
_CANCELLED = "The batch was cancelled."


@dataclass(frozen=True)
class Call:
    """One call of a batch, checked and with its records open: all that a `Runner` needs."""

    folder: BatchFolder
    plans: dict[str, Plan]
    graph: Graph
    records: dict[str, TaskRecord]
    bases: dict[str, Start]
    selection: reuse.Selection
    concurrency: int
    budget: float | None
    max_failures: int | None
    wait_for_limit: bool
    progress: bool


class Runner:
    """From `start` on it holds the batch's lock, and releases it when all has ended.

    Attributes:
        error: What the batch's `wait` must raise: a broken callback, or a store that failed.
        stopped: Why it ended before all its tasks had run.
    """

    def __init__(self, call: Call, place: Place, on_end: Callable[[TaskRecord], object]) -> None:
        self.error: errors.OrchestratorError | None = None
        self.stopped: errors.OrchestratorError | None = None
        self.ended = threading.Event()
        self._call = call
        self._folder = call.folder
        self._records = call.records
        self._place = place
        self._on_end = on_end
        self._starts = Starts(call.folder, call.graph, call.bases)
        self._reused = [record for record in call.records.values() if record.reused]
        to_run = call.selection.names - {record.name for record in self._reused}
        passed = {name for name, record in call.records.items() if record.has_passed}
        self._schedule = Schedule(call.graph, to_run, passed)
        self._scheduling = threading.Condition()
        self._lanes = min(call.concurrency, len(to_run))
        self._limits = Limits(call.budget, charged_so_far(call.folder), len(to_run), self._lanes)
        self._start_queue = StartQueue()
        self._checks_run: set[str] = set()
        self._cancelled = threading.Event()
        self._finished: queue.SimpleQueue[TaskRecord | None] = queue.SimpleQueue()
        self._for_callback: queue.SimpleQueue[TaskRecord | None] = queue.SimpleQueue()
        self._callback_thread = threading.Thread(target=self._call_back, daemon=True)

    @property
    def selected(self) -> list[TaskRecord]:
        """The records of the tasks that the call may run."""
        return [r for name, r in self._records.items() if name in self._call.selection.names]

    def start(self, resources: contextlib.ExitStack) -> None:
        name, to_run = self._folder.name, self._schedule.left
        progress = BatchProgress(name, self._records, to_run, self._call.progress)
        self._span = BatchSpan(self._folder, lambda: self.selected, self.ask_to_stop)
        self._callback_thread.start()
        threading.Thread(
            target=self._report, args=[progress, resources.pop_all()], daemon=True
        ).start()

    def ask_to_stop(self) -> None:
        """`ended` is set once all has ended, however long `on_outcome` takes."""
        self._halt(errors.Cancelled(_CANCELLED))

    def _halt(self, reason: errors.OrchestratorError) -> None:
        self._limits.stop(reason)
        self._cancelled.set()

    def _report(self, progress: BatchProgress, resources: contextlib.ExitStack) -> None:
        try:
            with resources:
                for record in self._reused:
                    self._for_callback.put(record)
                for lane in range(self._lanes):
                    threading.Thread(target=self._work, args=[lane], daemon=True).start()
                self._report_until_lanes_end(progress)
                self._place.close()
                if not all(record.final for record in self.selected):
                    self.stopped = self._limits.stopped
                is_over = all(record.final for record in self._records.values())
                if is_over and not self._folder.keep.exists():
                    drop_refs(self._folder)
                self._folder.update(ended_at=time.time(), stopped=StoredError.of(self.stopped))
        except Exception as error:
            self._fail(error)
        finally:
            self._for_callback.put(None)
            self._callback_thread.join(REDRAW_SECONDS)
            while self._callback_thread.is_alive() and not self._cancelled.is_set():
                self._callback_thread.join(REDRAW_SECONDS)
            with contextlib.suppress(Exception):
                progress.close(self.stopped)
            self._span.end(self.error or self.stopped)
            self.ended.set()

    def _report_until_lanes_end(self, progress: BatchProgress) -> None:
        working = self._lanes
        while working:
            if self._folder.cancel_request.exists():
                self.ask_to_stop()
            progress.show(self._limits.paused_until)
            with contextlib.suppress(queue.Empty):
                if record := self._finished.get(timeout=REDRAW_SECONDS):
                    progress.ended(record)
                    self._for_callback.put(record)
                else:
                    working -= 1

    def _call_back(self) -> None:
        try:
            while record := self._for_callback.get():
                with spans.under(self._span.trace):
                    self._on_end(record)
        except BaseException as cause:
            message = f"on_outcome raised {cause!r}, so the batch was stopped. Mend it."
            self._fail(cause, errors.CallbackFailed(message))

    def _fail(self, cause: BaseException, error: errors.OrchestratorError | None = None) -> None:
        error = error or _explained(cause)
        if error is not cause:
            error.__cause__ = cause
        self.error = self.error or error
        self._halt(error)

    def _work(self, lane: int) -> None:
        try:
            while (name := self._take()) is not None:
                try:
                    with spans.under(self._span.trace):
                        self._run_task(name, lane)
                    self._limits.task_ended()
                    self._folder.save(self._records[name])
                    self._finished.put(self._records[name])
                except Exception as error:
                    self._fail(error)
                finally:
                    self._end(self._records[name])
        finally:
            self._finished.put(None)

    def _take(self) -> str | None:
        with self._scheduling:
            while (name := self._schedule.take()) is None and self._schedule.left:
                self._scheduling.wait()
            return name

    def _end(self, record: TaskRecord) -> None:
        with self._scheduling:
            status = "reused" if record.reused else record.status
            self._schedule.end(record.name, status, has_passed=record.has_passed)
            if self._schedule.failures_in_a_row == self._call.max_failures:
                self._limits.stop(_too_many_failures(self._schedule.failures_in_a_row, record))
            self._scheduling.notify_all()

    def _run_task(self, name: str, lane: int) -> None:
        call, record = self._call, self._records[name]
        if (blocker := self._schedule.blocker.get(name)) is not None:
            cause = self._records[blocker]
            if self._limits.stopped and cause.status != "failed":
                return self._cut_short(record, self._limits.stopped)
            return record.end("skipped", _dependency_failed(cause))
        if record.built_on is None:
            built_on = reuse.built_on(call.graph, self._records, name)
            record = reuse.settled(record, call.plans[name], built_on, call.selection)
            self._records[name] = record
        if record.reused:
            return None
        try:
            plan, must_stop = call.plans[name], self._cancelled.is_set
            start = (
                None if self._limits.stopped else self._starts.of(plan, self._records, must_stop)
            )
        except errors.Cancelled as reason:
            return self._cut_short(record, self._limits.stopped or reason)
        except errors.OrchestratorError as error:
            return record.end("failed", error)
        return self._run_until_ended(plan, record, start, lane)

    def _run_until_ended(
        self, plan: Plan, record: TaskRecord, start: Start | None, lane: int
    ) -> None:
        deaths = 0
        while True:
            with self._turn_to_start(plan) as job_id:
                try:
                    share = self._limits.acquire()
                except errors.OrchestratorError as reason:
                    return self._cut_short(record, reason)
                run = TaskRun(job_id, lane, share, time.time())
                try:
                    error = run_once(self._folder, plan, record, run, start, self._run_job)
                finally:
                    self._limits.release(share, run.job_id, run.cost_usd)
            deaths += run.lost
            if isinstance(error, errors.UsageLimit) and self._call.wait_for_limit:
                self._limits.pause_for(error)
            elif error and (resuming.stops_the_batch(error) or self._never_ran(error)):
                self._limits.stop(error)
                return resuming.conclude(record, error)
            elif deaths > MAX_WORKER_DEATHS or not (record.paused or run.lost):
                return resuming.conclude(record, error)

    def _turn_to_start(self, plan: Plan) -> contextlib.AbstractContextManager[str]:
        # A command that comes before the CLI may take long, and need no core.
        if self._place.is_local and not (plan.config.setup or plan.config.only_if):
            return self._start_queue.turn(lambda: self._limits.stopped)
        return contextlib.nullcontext(new_job_id())

    def _run_job(self, next_run: resuming.NextRun, run: TaskRun) -> None:
        self._place.run(next_run, run, self._cancelled)

    def _cut_short(self, record: TaskRecord, reason: errors.OrchestratorError) -> None:
        status: Status = "failed" if record.status == "running" or record.paused else "skipped"
        record.end("cancelled" if self._cancelled.is_set() else status, reason)

    def _never_ran(self, error: errors.OrchestratorError) -> bool:
        """Whether it is of a check that cannot run, and has run in no task: most likely a typo."""
        if error.code != VERIFY_BROKEN or (check := error.details["check"]) in self._checks_run:
            return False
        for run in [run for record in self._records.values() for run in list(record.runs)]:
            with contextlib.suppress(errors.OrchestratorError):
                for event in job.events(follow=False) if (job := run.job()) else ():
                    if (
                        isinstance(event, CommandEnded)
                        and event.purpose == "verify"
                        and not event.raw.get("broken")
                    ):
                        self._checks_run.add(event.name)
            if check in self._checks_run:
                return False
        return True


def run_once(
    folder: BatchFolder,
    plan: Plan,
    record: TaskRecord,
    run: TaskRun,
    start: Start | None,
    run_job: Callable[[resuming.NextRun, TaskRun], None],
) -> errors.OrchestratorError | None:
    """Give the task one more job, enter what that did in its record, and return its error."""
    resuming.begin_try(record)
    own_limit = resuming.own_budget_left(plan, record) <= (run.share or float("inf"))
    # Stored before the job starts, so that a batch that dies knows what it has paid for.
    record.runs.append(run)
    record.status = "running"
    folder.save(record)
    raised = None
    try:
        run_job(resuming.plan_next_run(folder, plan, record, start), run)
    except Exception as cause:
        raised = _explained(cause)
    stored = record.close_run()
    error = raised or stored
    if error and error.code == store.DAMAGED and not run.cost_usd:
        resuming.note_unreadable(folder, record, start)
    if run.lost:
        return errors.JobLost("The task's worker died. See the cluster's logs, and call again.")
    record.paused = resuming.is_pause(record, error, own_limit)
    return error


def _dependency_failed(cause: TaskRecord) -> errors.OrchestratorError:
    how = "has failed" if cause.status == "failed" else "is not done"
    return errors.OrchestratorError(
        f"It comes after {cause.name!r:.80}, which {how}. Get that done, and call again.",
        code=DEPENDENCY_FAILED,
    )


def _too_many_failures(count: int, last: TaskRecord) -> errors.OrchestratorError:
    why = f" The last, {last.name!r:.80}: {one_line(last.error.message, 200)}" if last.error else ""
    return errors.OrchestratorError(
        f"The batch reached max_failures={count}.{why} Mend the cause, or raise `max_failures`.",
        code="TOO_MANY_FAILURES",
    )


def _explained(error: BaseException) -> errors.OrchestratorError:
    if isinstance(error, errors.OrchestratorError):
        return error
    if isinstance(error, OSError):
        return store.store_error(error, store.home())
    return errors.OrchestratorError(f"The task could not be run: {error!r}")
