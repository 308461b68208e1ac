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
from claude_orchestrator.batch import legs, resuming
from claude_orchestrator.batch.gate import Gate
from claude_orchestrator.batch.here import Place
from claude_orchestrator.batch.ledger import Entry, Ledger, Leg, Status
from claude_orchestrator.batch.progress import BatchProgress
from claude_orchestrator.batch.task import Plan
from claude_orchestrator.jobs import store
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
    on_end: Callable[[Entry], object]


class Runner:
    """From `start` on it holds the batch's lock, and releases it when all has ended.

    Attributes:
        error: What the batch's `wait` must raise: a broken callback, or a store that failed.
    """

    def __init__(
        self,
        ledger: Ledger,
        tasks: list[tuple[Plan, Entry]],
        bases: dict[str, tuple[Path, str]],
        place: Place,
        settings: Settings,
    ) -> None:
        self.error: errors.OrchestratorError | None = None
        self.ended = threading.Event()
        self._ledger = ledger
        self._bases = bases
        self._place = place
        self._settings = settings
        self._waiting = deque(task for task in tasks if not task[1].reused)
        self._lanes = min(settings.concurrency, len(self._waiting))
        self._entries = [entry for _, entry in tasks]
        spent = sum(entry.charged for entry in ledger.all_entries())
        self._gate = Gate(settings.budget, spent, len(self._waiting), self._lanes)
        self._cancelled = threading.Event()
        self._finished: queue.SimpleQueue[Entry | None] = queue.SimpleQueue()
        self._untold: queue.SimpleQueue[Entry | None] = queue.SimpleQueue()
        self._teller = threading.Thread(target=self._tell, daemon=True)

    def start(self, resources: contextlib.ExitStack) -> None:
        progress = BatchProgress(self._ledger.name, self._entries, self._settings.progress)
        self._teller.start()
        threading.Thread(
            target=self._report, args=[progress, resources.pop_all()], daemon=True
        ).start()

    def cancel(self) -> None:
        """Returns once all has ended, however long `on_outcome` takes."""
        self._halt(errors.Cancelled(_CANCELLED))
        self.ended.wait()

    def _halt(self, reason: errors.OrchestratorError) -> None:
        self._gate.stop(reason)
        self._cancelled.set()

    def _report(self, progress: BatchProgress, resources: contextlib.ExitStack) -> None:
        stopped = None
        try:
            with resources:
                for entry in self._entries:
                    if entry.reused:
                        self._untold.put(entry)
                for lane in range(self._lanes):
                    threading.Thread(target=self._work, args=[lane], daemon=True).start()
                self._report_until_lanes_end(progress)
                self._place.close()
                if not all(entry.final for entry in self._entries):
                    stopped = self._gate.stopped
                elif not self._ledger.keep.exists():
                    resuming.drop_base_refs(self._ledger)
                self._ledger.update(ended_at=time.time(), stopped=StoredError.of(stopped))
        except Exception as error:
            self._break_down(error)
        finally:
            self._untold.put(None)
            self._teller.join(_REDRAW_SECONDS)
            while self._teller.is_alive() and not self._cancelled.is_set():
                self._teller.join(_REDRAW_SECONDS)
            with contextlib.suppress(Exception):
                progress.close(stopped)
            self.ended.set()

    def _report_until_lanes_end(self, progress: BatchProgress) -> None:
        working = self._lanes
        while working:
            if self._ledger.cancel_request.exists():
                self._halt(errors.Cancelled(_CANCELLED))
            progress.show(self._gate.closed_until)
            with contextlib.suppress(queue.Empty):
                if entry := self._finished.get(timeout=_REDRAW_SECONDS):
                    progress.ended(entry)
                    self._untold.put(entry)
                else:
                    working -= 1

    def _tell(self) -> None:
        try:
            while entry := self._untold.get():
                self._settings.on_end(entry)
        except BaseException as cause:
            message = f"on_outcome raised {cause!r}, so the batch was stopped. Mend it."
            self._break_down(cause, errors.CallbackFailed(message))

    def _break_down(
        self, cause: BaseException, error: errors.OrchestratorError | None = None
    ) -> None:
        error = error or _explained(cause)
        if error is not cause:
            error.__cause__ = cause
        self.error = self.error or error
        self._halt(error)

    def _work(self, lane: int) -> None:
        try:
            while task := self._take():
                self._run_task(*task, lane)
                self._gate.task_ended()
                self._ledger.save(task[1])
                self._finished.put(task[1])
        except Exception as error:
            self._break_down(error)
        finally:
            self._finished.put(None)

    def _take(self) -> tuple[Plan, Entry] | None:
        try:
            return self._waiting.popleft()
        except IndexError:
            return None

    def _run_task(self, plan: Plan, entry: Entry, lane: int) -> None:
        deaths = 0
        while True:
            try:
                share = self._gate.enter()
            except errors.OrchestratorError as reason:
                has_begun = entry.status == "running" or entry.paused
                cut_short: Status = "failed" if has_begun else "skipped"
                entry.end("cancelled" if self._cancelled.is_set() else cut_short, reason)
                return None
            error = self._run_leg(plan, entry, lane, share)
            deaths += entry.legs[-1].lost
            if isinstance(error, errors.UsageLimit) and self._settings.wait_for_limit:
                self._gate.close_for(error)
            elif error and resuming.stops_the_batch(error):
                self._gate.stop(error)
                return resuming.conclude(entry, error)
            elif deaths > MAX_WORKER_DEATHS or not (entry.paused or entry.legs[-1].lost):
                return resuming.conclude(entry, error)

    def _run_leg(
        self, plan: Plan, entry: Entry, lane: int, share: float | None
    ) -> errors.OrchestratorError | None:
        leg = Leg(new_job_id(), lane, share, time.time())
        try:
            legs.begin_try(entry)
            own_limit = legs.own_budget_left(plan, entry) <= (share or float("inf"))
            # Stored before the job starts, so that a batch that dies knows what it has paid for.
            entry.legs.append(leg)
            entry.status = "running"
            self._ledger.save(entry)
            raised = self._run_job(plan, entry, leg)
            stored = entry.close_leg()
            error = raised or stored
            if error and error.code == store.DAMAGED and not leg.cost_usd:
                legs.enter_unreadable(self._ledger, entry, self._bases.get(plan.name))
        finally:
            self._gate.leave(share, leg.charged)
        if leg.lost:
            return errors.JobLost("The task's worker died. See the cluster's logs, and call again.")
        entry.paused = resuming.is_pause(entry, error, own_limit)
        return error

    def _run_job(self, plan: Plan, entry: Entry, leg: Leg) -> errors.OrchestratorError | None:
        try:
            order = legs.next_order(self._ledger, plan, entry, self._bases.get(plan.name))
            self._place.run(order, leg, self._cancelled)
        except Exception as error:
            return _explained(error)
        return None


def _explained(error: BaseException) -> errors.OrchestratorError:
    if isinstance(error, errors.OrchestratorError):
        return error
    if isinstance(error, OSError):
        return store.store_error(error, store.home())
    return errors.OrchestratorError(f"The task could not be run: {error!r}")
