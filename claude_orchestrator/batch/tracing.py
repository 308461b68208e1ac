"""The span of one call of a batch."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence

from claude_orchestrator.batch.folder import BatchFolder, TaskRecord
from claude_orchestrator.errors import Cancelled, OrchestratorError
from claude_orchestrator.tracing import spans
from claude_orchestrator.tracing.facts import OURS, Ending, Report, Trace


class BatchSpan:
    """`records` gives those of the tasks that the call may run, as they stand. `stop` stops it."""

    def __init__(
        self,
        folder: BatchFolder,
        records: Callable[[], Sequence[TaskRecord]],
        stop: Callable[[], None],
    ) -> None:
        self._job_id = f"batch_{folder.key}"
        self._records = records
        self._stop = stop
        self._has_ended = threading.Event()
        # This stands if the process exits first, which stops the batch.
        self._stopped: str | None = Cancelled.code
        facts = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": folder.name}
        # The name is left out of the span's, since a made-up one differs each time.
        span = spans.begin("invoke_workflow", self._job_id, facts)
        self.trace: Trace | None = span.trace if span else None
        if span:
            span.end_with(lambda: self._report(span))

    def end(self, stopped: OrchestratorError | None) -> None:
        self._stopped = stopped.code if stopped else None
        self._has_ended.set()
        spans.settle(self._job_id)

    def _report(self, span: spans.Span) -> Report:
        span.must_end.wait()
        if not self._has_ended.is_set():
            self._stop()
            self._has_ended.wait(spans.READ_SECONDS - 1)
        records = self._records()
        counts = Counter("reused" if record.reused else record.status for record in records)
        runs = [r for record in records for r in record.runs if r.started_at >= span.start.began_at]
        attributes = {
            **{f"{OURS}tasks.{status}": count for status, count in counts.items()},
            f"{OURS}total_cost_usd": round(sum((run.cost_usd or 0 for run in runs), 0.0), 10),
        }
        unfinished = [record for record in records if not record.has_passed]
        unfinished.sort(key=lambda record: record.status != "failed")
        error = self._stopped or next((r.error.code for r in unfinished if r.error), None)
        return Ending(ended_at=time.time(), error=error, attributes=attributes), ()
