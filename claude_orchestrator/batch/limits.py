"""Deciding when a batch's next run may start, and with how much of the budget."""

from __future__ import annotations

import threading
import time
from typing import NamedTuple

from claude_orchestrator.errors import BudgetExceeded, OrchestratorError, UsageLimit, name_some
from claude_orchestrator.text import dollars

_NO_MONEY = 1e-9
_LONGEST_RETRY_SECONDS = 300


class Charges(NamedTuple):
    """All that counts against a budget. Of that, `held` is for the jobs of unknown cost."""

    total: float
    held: dict[str, float]


class Limits:
    """The budget and the usage limit, which all of a batch's threads share.

    The CLI tells its cost only at the end of a turn, but it can be given a limit. So each run
    gets a share of what is left; one that uses up its share pauses and asks for another. The
    total can then be overshot only as a share can: by one model call for each running task.

    Attributes:
        stopped: Why nothing more may start.
        paused_until: The time at which a usage limit lifts.
    """

    def __init__(self, budget: float | None, charges: Charges, tasks: int, lanes: int) -> None:
        self.stopped: OrchestratorError | None = None
        self.paused_until = 0.0
        self._budget = budget
        self._spent = charges.total
        self._held = dict(charges.held)
        self._unfinished = tasks
        self._lanes = lanes
        self._shares: list[float] = []
        self._retry_seconds = 1.0
        self._changed = threading.Condition()

    def acquire(self) -> float | None:
        """Wait until a run may start, and return its share; None if there is no budget.

        Raises:
            OrchestratorError: The batch has stopped.
        """
        with self._changed:
            while not self.stopped:
                if time.time() < self.paused_until:
                    # In short steps, since a wait does not count the time that a machine sleeps.
                    self._changed.wait(min(self.paused_until - time.time(), 30))
                elif self._budget is None:
                    return None
                elif share := self._free_share(self._budget):
                    self._shares.append(share)
                    return share
                elif self._shares:
                    self._changed.wait()
                else:
                    self.stop(self._budget_spent())
            raise self.stopped.with_traceback(None)

    def release(self, share: float | None, job_id: str, cost: float | None) -> None:
        """An unknown cost may have been the whole share."""
        with self._changed:
            if cost is None and share:
                cost = self._held[job_id] = share
            self._spent += cost or 0
            if share is not None:
                self._shares.remove(share)
            self._changed.notify_all()

    def task_ended(self) -> None:
        with self._changed:
            self._unfinished -= 1

    def stop(self, reason: OrchestratorError) -> None:
        with self._changed:
            self.stopped = self.stopped or reason
            self._changed.notify_all()

    def pause_for(self, limit: UsageLimit) -> None:
        """Hold all runs until the reset. If that time has passed or is unknown, back off."""
        with self._changed:
            reset = limit.resets_at.timestamp() if limit.resets_at else 0
            if time.time() >= self.paused_until:
                doubled = min(self._retry_seconds * 2, _LONGEST_RETRY_SECONDS)
                self._retry_seconds = 1 if reset > time.time() else doubled
            self.paused_until = max(self.paused_until, reset, time.time() + self._retry_seconds)

    def _free_share(self, budget: float) -> float:
        left = budget - self._spent
        fair = left / max(1, min(self._lanes, self._unfinished))
        share = min(fair, left - sum(self._shares))
        # A tiny share would buy one model call and a pause. More comes free when a run ends.
        return share if share > _NO_MONEY and share >= fair / 2 else 0

    def _budget_spent(self) -> BudgetExceeded:
        budget, held = dollars(self._budget), sum(self._held.values())
        if not held:
            return BudgetExceeded(
                f"The batch has used {dollars(self._spent)} of its {budget}. Raise "
                "max_total_cost_usd."
            )
        return BudgetExceeded(
            f"Of the batch's {budget}, {dollars(max(self._spent - held, 0))} is spent, and "
            f"{dollars(held)} is held for {name_some(self._held, 2)}, whose cost is unknown. Raise "
            f"max_total_cost_usd by {dollars(held)} to make up for that."
        )
