"""What a whole batch will come to, going by the tasks that have ended."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from claude_orchestrator.batch.folder import TaskRecord, known_cost
from claude_orchestrator.batch.graph import Graph
from claude_orchestrator.text import dollars, duration_text


@dataclass(frozen=True, repr=False)
class Forecast:
    """An estimate for a whole batch, which assumes that the other tasks go like the ended ones.

    Attributes:
        cost_usd: The expected total in dollars: what has been spent, plus `task_cost_usd` for each
            task that remains. It is None if the cost of no ended task is known.
        duration: The expected seconds for all tasks, allowing for `concurrency` and `after`.
        pass_rate: The share that passed, from 0 to 1, of the tasks that are done or have failed.
        task_cost_usd: The mean cost of an ended task. One that `only_if` skipped counts as free.
        ended: How many tasks the estimate is based on.
        remaining: How many tasks have yet to end.
    """

    cost_usd: float | None
    duration: float
    pass_rate: float
    task_cost_usd: float | None
    ended: int
    remaining: int

    def __str__(self) -> str:
        return (
            f"{dollars(self.cost_usd)} and {duration_text(self.duration)} for all "
            f"{self.ended + self.remaining} tasks, with {self.pass_rate:.0%} passing "
            f"(going by {self.ended})"
        )

    def __repr__(self) -> str:
        return f"<Forecast: {self}>"


def forecast_of(
    records: Mapping[str, TaskRecord], graph: Graph, concurrency: int
) -> Forecast | None:
    """A task that the account, the budget or a cancel cut short says nothing, and remains."""
    ended = [record for record in records.values() if record.final]
    verdicts = [record.status == "done" for record in ended if record.status != "skipped"]
    if not verdicts:
        return None
    costs = [known_cost([r]) for r in ended if all(run.cost_usd is not None for run in r.runs)]
    each, remaining = fmean(costs) if costs else None, len(records) - len(ended)
    seconds = {record.name: sum(run.seconds for run in record.current_runs) for record in ended}
    usual = fmean(seconds.values())
    ends: dict[str, float] = {}
    for name in graph.order:
        ends[name] = max(map(ends.__getitem__, graph.after[name]), default=0)
        ends[name] += seconds.get(name, usual)
    spent = known_cost(records.values())
    return Forecast(
        cost_usd=None if each is None else round(spent + each * remaining, 10),
        duration=max(usual * len(records) / concurrency, *ends.values()),
        pass_rate=fmean(verdicts),
        task_cost_usd=each,
        ended=len(ended),
        remaining=remaining,
    )
