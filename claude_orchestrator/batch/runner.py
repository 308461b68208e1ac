"""Working through a batch: a thread for each lane, one that reports, and one for `on_outcome`."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from claude_orchestrator import errors
from claude_orchestrator.batch import resuming
from claude_orchestrator.batch.folder import BatchFolder, Status, TaskRecord, TaskRun
from claude_orchestrator.batch.limits import Limits
from claude_orchestrator.batch.task import Plan
from claude_orchestrator.batch.this_machine import Place
from claude_orchestrator.batch.views import BatchProgress
from claude_orchestrator.claude.stream.events import CommandEnded
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.bash import VERIFY_BROKEN
from claude_orchestrator.jobs.state import StoredError, new_job_id

MAX_WORKER_DEATHS = 2
_REDRAW_SECONDS = 0.25
_CANCELLED = "The batch was cancelled."


@dataclass(frozen=True)
class Settings:
    concurrency: int
    budget: float | None
    wait_for_limit: bool
    progress: bool
    on_end: Callable[[TaskRecord], object]


class Runner:
    """From `start` on it holds the batch's lock, and releases it when all has ended.

    Attributes:
        error: What the batch's `wait` must raise: a broken callback, or a store that failed.
        stopped: Why it ended before all its tasks had run.
    """

    def __init__(
        self,
        folder: BatchFolder,
        tasks: list[tuple[Plan, TaskRecord]],
        bases: dict[str, tuple[Path, str]],
        place: Place,
        settings: Settings,
    ) -> None:
        self.error: errors.OrchestratorError | None = None
        self.stopped: errors.OrchestratorError | None = None
        self.ended = threading.Event()
        self._folder = folder
        self._bases = bases
        self._place = place
        self._settings = settings
        self._waiting = deque(task for task in tasks if not task[1].reused)
        self._lanes = min(settings.concurrency, len(self._waiting))
        self.records = [record for _, record in tasks]
        spent = sum(record.charged for record in folder.all_records())
        self._limits = Limits(settings.budget, spent, len(self._waiting), self._lanes)
        self._checks_run: set[str] = set()
        self._cancelled = threading.Event()
        self._finished: queue.SimpleQueue[TaskRecord | None] = queue.SimpleQueue()
        self._for_callback: queue.SimpleQueue[TaskRecord | None] = queue.SimpleQueue()
        self._callback_thread = threading.Thread(target=self._call_back, daemon=True)

    def start(self, resources: contextlib.ExitStack) -> None:
        progress = BatchProgress(self._folder.name, self.records, self._settings.progress)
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
                for record in self.records:
                    if record.reused:
                        self._for_callback.put(record)
                for lane in range(self._lanes):
                    threading.Thread(target=self._work, args=[lane], daemon=True).start()
                self._report_until_lanes_end(progress)
                self._place.close()
                if not all(record.final for record in self.records):
                    self.stopped = self._limits.stopped
                elif not self._folder.keep.exists():
                    resuming.drop_base_refs(self._folder)
                self._folder.update(ended_at=time.time(), stopped=StoredError.of(self.stopped))
        except Exception as error:
            self._fail(error)
        finally:
            self._for_callback.put(None)
            self._callback_thread.join(_REDRAW_SECONDS)
            while self._callback_thread.is_alive() and not self._cancelled.is_set():
                self._callback_thread.join(_REDRAW_SECONDS)
            with contextlib.suppress(Exception):
                progress.close(self.stopped)
            self.ended.set()

    def _report_until_lanes_end(self, progress: BatchProgress) -> None:
        working = self._lanes
        while working:
            if self._folder.cancel_request.exists():
                self._halt(errors.Cancelled(_CANCELLED))
            progress.show(self._limits.paused_until)
            with contextlib.suppress(queue.Empty):
                if record := self._finished.get(timeout=_REDRAW_SECONDS):
                    progress.ended(record)
                    self._for_callback.put(record)
                else:
                    working -= 1

    def _call_back(self) -> None:
        try:
            while record := self._for_callback.get():
                self._settings.on_end(record)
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
            while task := self._take():
                self._run_task(*task, lane)
                self._limits.task_ended()
                self._folder.save(task[1])
                self._finished.put(task[1])
        except Exception as error:
            self._fail(error)
        finally:
            self._finished.put(None)

    def _take(self) -> tuple[Plan, TaskRecord] | None:
        try:
            return self._waiting.popleft()
        except IndexError:
            return None

    def _run_task(self, plan: Plan, record: TaskRecord, lane: int) -> None:
        deaths = 0
        while True:
            try:
                share = self._limits.acquire()
            except errors.OrchestratorError as reason:
                has_begun = record.status == "running" or record.paused
                cut_short: Status = "failed" if has_begun else "skipped"
                record.end("cancelled" if self._cancelled.is_set() else cut_short, reason)
                return None
            error = self._run_once(plan, record, lane, share)
            deaths += record.runs[-1].lost
            if isinstance(error, errors.UsageLimit) and self._settings.wait_for_limit:
                self._limits.pause_for(error)
            elif error and (resuming.stops_the_batch(error) or self._never_ran(error)):
                self._limits.stop(error)
                return resuming.conclude(record, error)
            elif deaths > MAX_WORKER_DEATHS or not (record.paused or record.runs[-1].lost):
                return resuming.conclude(record, error)

    def _never_ran(self, error: errors.OrchestratorError) -> bool:
        """Whether it is of a check that cannot run, and has run in no task: most likely a typo."""
        if error.code != VERIFY_BROKEN or (check := error.details["check"]) in self._checks_run:
            return False
        for run in [run for record in self.records for run in list(record.runs)]:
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

    def _run_once(
        self, plan: Plan, record: TaskRecord, lane: int, share: float | None
    ) -> errors.OrchestratorError | None:
        run = TaskRun(new_job_id(), lane, share, time.time())
        try:
            resuming.begin_try(record)
            own_limit = resuming.own_budget_left(plan, record) <= (share or float("inf"))
            # Stored before the job starts, so that a batch that dies knows what it has paid for.
            record.runs.append(run)
            record.status = "running"
            self._folder.save(record)
            raised = self._run_job(plan, record, run)
            stored = record.close_run()
            error = raised or stored
            if error and error.code == store.DAMAGED and not run.cost_usd:
                resuming.note_unreadable(self._folder, record, self._bases.get(plan.name))
        finally:
            self._limits.release(share, run.charged)
        if run.lost:
            return errors.JobLost("The task's worker died. See the cluster's logs, and call again.")
        record.paused = resuming.is_pause(record, error, own_limit)
        return error

    def _run_job(
        self, plan: Plan, record: TaskRecord, run: TaskRun
    ) -> errors.OrchestratorError | None:
        try:
            next_run = resuming.plan_next_run(
                self._folder, plan, record, self._bases.get(plan.name)
            )
            self._place.run(next_run, run, self._cancelled)
        except Exception as error:
            return _explained(error)
        return None


def _explained(error: BaseException) -> errors.OrchestratorError:
    if isinstance(error, errors.OrchestratorError):
        return error
    if isinstance(error, OSError):
        return store.store_error(error, store.home())
    return errors.OrchestratorError(f"The task could not be run: {error!r}")
