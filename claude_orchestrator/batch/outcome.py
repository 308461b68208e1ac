"""How one task of a batch stands."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from claude_orchestrator.batch.folder import Status, TaskRecord, cost_text, known_cost
from claude_orchestrator.batch.forecast import Forecast
from claude_orchestrator.batch.merges import Fate
from claude_orchestrator.batch.pulls import keys_of_task, pull_request_of
from claude_orchestrator.batch.resuming import failed_attempts, results_of
from claude_orchestrator.errors import OrchestratorError, StoreError
from claude_orchestrator.headless.result import RunResult, Usage, denied_tools
from claude_orchestrator.publishing.pull_request import PullRequest
from claude_orchestrator.text import one_line

# An experiment's own labels for these are what its author wants to group by.
_REPLACEABLE_COLUMNS = (
    *("prompt", "model", "after", "skipped_because", "cause", "forecast_usd"),
    *("merge", "merge_reason", "pull_request", "pull_state", "pull_checks", "pull_failed_checks"),
    *("pull_repairs", "pull_error"),
)
_VARYING = re.compile(r"job_[0-9a-f]{24}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<=\s)/\S+")


class Outcome:
    """How one task of a batch stands. Iterate over a `Batch` to get these.

    It does not follow a task that is still running, so ask the batch again for a newer one.

    Attributes:
        name: The task's name.
        prompt: The task's prompt.
        metadata: The task's `metadata`, together with the batch's.
        status: Where the task stands. If it failed or was skipped, `error` says why.
        branch: The name of the branch that holds its work, or None if there is none.
        cost_usd: The cost of all its runs in dollars. It is None before the task has run, and if
            the cost of one run is not known.
        reused: True if it had ended in an earlier call, so that the latest did not run it.
        job_ids: The id of every job that it has had, for `LocalRun.attach`.
        worker_deaths: How many times a Dask worker died while running it.
        after: The names of the tasks that must be done before it.
        skipped_because: Why it was skipped, or None. It is "only_if" if the task was not needed,
            "after" if a task before it is not done, and "stopped" if the batch stopped first.
        merge: What the batch's latest merge did with it, such as "applied" or "conflict". It is
            None if there was no merge, or the task has newer work than that merge saw.
        merge_reason: Why that merge left it out, or None.
    """

    def __init__(self, record: TaskRecord, output: Any = None) -> None:
        self.name = record.name
        self.prompt = record.prompt
        self.metadata = record.metadata
        self.status: Status = record.status
        self.branch = record.branch
        self.reused = record.reused
        known = record.runs and all(run.cost_usd is not None for run in record.runs)
        self.cost_usd = known_cost([record]) if known else None
        self.job_ids = record.job_ids
        self.worker_deaths = sum(run.lost for run in record.runs)
        self.after = record.after
        self.skipped_because = record.skipped_because
        self.merge: Fate | None = None
        self.merge_reason: str | None = None
        self._record = record
        self._output = output
        self._of_merge: PullRequest | None = None

    @functools.cached_property
    def pull_request(self) -> PullRequest | None:
        """The task's pull request as it was last seen, or None if it has not been published.

        If its work was published as part of a merged branch, this is that branch's pull request.
        """
        return pull_request_of(keys_of_task(self._record)) or self._of_merge

    @property
    def result(self) -> RunResult[Any] | None:
        """What the task's run did. It is None while pending or running, and for a skipped task.

        If a budget or a usage limit split the task into several runs, the figures are their sums.
        After a follow-up, it is the follow-up's result, with the latest `output` that any run gave.
        """
        if self.status in ("pending", "running", "skipped"):
            return None
        results = results_of(self._record, self._output)
        if len(results) < 2:
            return results[0] if results else None
        if self._record.current_runs[-1].kind == "follow-up":
            return dataclasses.replace(results[-1], output=_latest_output(results))
        costs = [result.cost_usd for result in results]
        tokens = zip(*(dataclasses.astuple(result.usage) for result in results), strict=True)
        return dataclasses.replace(
            results[-1],
            cost_usd=None if None in costs else sum(filter(None, costs)),
            usage=Usage(*map(sum, tokens)),
            num_turns=sum(result.num_turns for result in results),
            duration=sum(result.duration for result in results),
            attempts=failed_attempts(results) + 1,
            permission_denials=[call for result in results for call in result.permission_denials],
            restored=sorted({path for result in results for path in result.restored}),
        )

    @property
    def error(self) -> OrchestratorError | None:
        """Why the task failed, was skipped or was cancelled, and otherwise None.

        A done task has an error only if its stored result cannot be read.
        """
        return readable(self)[1]

    @property
    def cause(self) -> str | None:
        """One line that says why the task failed, or None if it did not.

        Paths and ids are left out, so tasks that failed alike have the same line and can be
        grouped.
        """
        error = self._record.error
        if self.status != "failed" or error is None:
            return None
        line = _VARYING.sub("…", one_line(error.message.partition("\n")[0], 400)).rstrip(":")
        if command := re.match(r"`([^\s`]+)([^`]*)`", line):
            # A check often names its own task's file.
            words = ["…" if w == self.name or {*"./"} & {*w} else w for w in command[2].split()]
            line = f"`{' '.join([command[1], *words])}`{line[command.end() :]}"
        return f"{error.code}: {one_line(line, 160)}"

    def to_dict(self) -> dict[str, Any]:
        """Return one flat row, with a column for each key of the metadata and of the output."""
        return self._row(None)

    def _row(self, forecast: Forecast | None) -> dict[str, Any]:
        result, error = readable(self)
        figures = ("text", "model", "duration", "num_turns", "attempts", "job_id", "session_id")
        tokens = (field.name for field in dataclasses.fields(Usage))
        row = {
            "name": self.name,
            "status": self.status,
            "prompt": self.prompt,
            "cost_usd": self.cost_usd,
            **{name: result and getattr(result, name) for name in figures},
            **{name: result and getattr(result.usage, name) for name in tokens},
            "files_changed": _count_files(result),
            "denied": result and (denied_tools(result) or None),
            "branch": self.branch,
            "reused": self.reused,
            "error_code": error and error.code,
            "error": error and str(error),
            "worker_deaths": self.worker_deaths,
            **dict(_flat("after", self.after or None)),
            "skipped_because": self.skipped_because,
            "cause": self.cause,
            "forecast_usd": forecast.task_cost_usd if forecast and not self._record.final else None,
            "merge": self.merge,
            "merge_reason": self.merge_reason,
            **_pull_request_columns(self.pull_request),
        }
        if result and result.output is not None:
            row |= _flat("output", _latest_output(results_of(self._record)))
        for column, value in _flat("", self.metadata):
            taken = column in row and column not in _REPLACEABLE_COLUMNS
            row[f"metadata.{column}" if taken else column] = value
        return row

    def __repr__(self) -> str:
        cause = f" ({self._record.error.code})" if self._record.error else ""
        return (
            f"<Outcome {self.name[:50]!r}: {self.status}{cause}, cost {cost_text([self._record])}>"
        )


def cost_cell(outcome: Outcome) -> str:
    """For a table. It is empty until one of the task's runs has ended."""
    record = outcome._record
    return cost_text([record]) if any(run.ended_at for run in record.runs) else ""


def readable(outcome: Outcome) -> tuple[RunResult[Any] | None, OrchestratorError | None]:
    """The result and the error, for a summary that one task's damaged run must not spoil."""
    stored = outcome._record.error
    try:
        result = outcome.result
        if result and result.changes:
            result.changes.commits  # noqa: B018 - reading it finds a damaged manifest
    except StoreError as damage:
        return None, damage
    return result, stored.rebuilt(result) if stored else None


def _pull_request_columns(pull: PullRequest | None) -> dict[str, Any]:
    states = pull.check_states if pull else {}
    return {
        "pull_request": pull and pull.url,
        "pull_state": pull and pull.state,
        "pull_checks": pull and pull.url and pull.checks,
        "pull_failed_checks": ", ".join(n for n in states if states[n] == "failed") or None,
        "pull_repairs": pull and pull.repairs,
        "pull_error": pull and pull.error and f"{pull.error.code}: {pull.error}",
    }


def _latest_output(results: list[RunResult[Any]]) -> Any:
    return next((result.output for result in reversed(results) if result.output is not None), None)


def _count_files(result: RunResult[Any] | None) -> int | None:
    with contextlib.suppress(StoreError):
        return len(result.changes.files) if result and result.changes else None
    return None


def _flat(column: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _flat(f"{column}.{key}" if column else key, item)
    else:
        yield column, json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
