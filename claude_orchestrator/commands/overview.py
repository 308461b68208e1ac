"""What `watch` shows: a row for each job and batch, read from the store as they go on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from claude_orchestrator.batch.batch import Batch
from claude_orchestrator.batch.folder import BatchFolder, is_cost_partial, known_cost
from claude_orchestrator.batch.progress import counts_text
from claude_orchestrator.claude.stream.events import ToolCall, TurnEnded, typed_event
from claude_orchestrator.commands.finding import place_of
from claude_orchestrator.commands.output import error_text
from claude_orchestrator.display.lines import describe
from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.job import Job
from claude_orchestrator.jobs.link import EventReader, JobLink
from claude_orchestrator.jobs.state import State
from claude_orchestrator.text import one_line

_LASTING = ("conversation", "session")


@dataclass
class Row:
    """One job or batch.

    Attributes:
        cost_usd: For a job that goes on, what the CLI has reported so far.
        active_at: When it last did anything, in Unix seconds. `activity` says what.
        parts: A batch's running tasks, or a conversation's running turn.
        is_cost_partial: Whether a batch's cost lacks that of a run which has ended.
    """

    job_id: str
    kind: str
    title: str
    status: str
    ended: bool
    cost_usd: float | None
    active_at: float
    activity: str
    pending: list[ToolCall] = field(default_factory=list)
    parts: list[Row] = field(default_factory=list)
    is_cost_partial: bool = False

    @property
    def waits(self) -> bool:
        return bool(self.pending) or any(part.waits for part in self.parts)


class Overview:
    """Reads the rows. It remembers the jobs that have ended, and reads only the others again."""

    def __init__(self, place: Path | None) -> None:
        self._place = place
        self._settled: dict[str, Row | None] = {}
        self._followers: dict[str, _Follower] = {}
        self._batches: dict[str, tuple[float, Row, dict[str, str]]] = {}

    def rows(self) -> list[Row]:
        """First what waits for an answer, then what goes on, then what has ended, newest first."""
        batches = list(self._batch_rows())
        tasks = {job: (row, name) for row, names in batches for job, name in names.items()}
        rows, turns = {row.job_id: row for row, _ in batches}, []
        for folder in store.newest_first():
            batch, name = tasks.get(folder.job_id, (None, ""))
            if (row := self._job_row(folder, is_task=bool(batch))) is None:
                continue
            if batch and not (row.ended or batch.ended):
                row.title = name
                batch.parts.append(row)
                batch.active_at = max(batch.active_at, row.active_at)
            elif not (batch and row.ended):
                rows[row.job_id] = row
                if follower := self._followers.get(row.job_id):
                    turns.append((follower.turn_of, row))
        for chat, turn in ((rows[of], turn) for of, turn in turns if of in rows):
            chat.parts, chat.active_at = [rows.pop(turn.job_id)], turn.active_at
        for row in rows.values():
            row.parts.sort(key=lambda part: (not part.waits, part.job_id))
        return sorted(rows.values(), key=_order)

    def close(self) -> None:
        while self._followers:
            self._followers.popitem()[1].close()

    def _job_row(self, folder: store.JobFolder, *, is_task: bool) -> Row | None:
        """None if the job is elsewhere, or is a turn that has ended."""
        job_id, link = folder.job_id, JobLink(folder, State)
        if job_id in self._settled:
            return self._settled[job_id]
        try:
            stored = folder.read_state(State)
            if not (is_task or self._place in (None, place_of(Path(stored.cwd)))):
                # It may yet prove to be a task of a batch here, in another repository.
                return self._settled.setdefault(job_id, None) if stored.ended else None
            if not (state := link.state()).ended:
                return self._live_row(link, state)
            self._settled[job_id] = None if state.turn_of else _ended_row(state)
            if not is_task:
                self._batches.clear()  # It may have been a task's follow-up.
        except (OrchestratorError, OSError) as error:
            # Unless it was pruned meanwhile, it is damaged, and its place may be unknown.
            if (self._place is None or job_id in self._followers) and folder.path.exists():
                told = one_line(str(error), 200)
                self._settled[job_id] = Row(job_id, "unknown", "", "failed", True, None, 0, told)
        if follower := self._followers.pop(job_id, None):
            follower.close()
        return self._settled.get(job_id)

    def _live_row(self, link: JobLink[State], state: State) -> Row:
        if link.job_id not in self._followers:
            self._followers[link.job_id] = _Follower(link.folder, state)
        follower = self._followers[link.job_id]
        follower.catch_up()
        job: Any = Job.attach(link.job_id)
        # A conversation's calls are shown with its turn.
        pending = [] if state.kind == "conversation" else getattr(job, "pending", [])
        return Row(
            job_id=link.job_id,
            kind=state.kind,
            title=state.title,
            status="waiting" if pending else job.status,
            ended=False,
            cost_usd=follower.cost_usd if state.cost_usd is None else state.cost_usd,
            active_at=link.folder.events.stat().st_mtime,
            activity=follower.activity,
            pending=pending,
        )

    def _batch_rows(self) -> Iterator[tuple[Row, dict[str, str]]]:
        """Yield each batch's row, and the names of its tasks by the ids of their jobs."""
        for batch in Batch.list(cwd=self._place):
            with contextlib.suppress(OrchestratorError, OSError):
                changed_at, known = _changed_at(batch._folder), self._batches.get(batch.job_id)
                if known is None or known[0] != changed_at or known[1].ended != batch.ended:
                    known = self._batches[batch.job_id] = (changed_at, *_read(batch, changed_at))
                known[1].parts = []
                yield known[1:]


class _Follower:
    """Reads the events of a job that goes on, each once."""

    def __init__(self, folder: store.JobFolder, state: State) -> None:
        self.turn_of = state.turn_of or ""
        self.activity = ""
        self.cost_usd: float | None = None
        self._reader = EventReader(folder, 0)

    def catch_up(self) -> None:
        for seq, raw in iter(self._reader.next, None):
            event = typed_event(seq, raw)
            if isinstance(event, TurnEnded) and event.cost_usd is not None:
                self.cost_usd = (self.cost_usd or 0) + event.cost_usd
            # A merge and a publish say what they do in "line".
            if line := describe(event) or raw.get("line"):
                self.activity = one_line(str(line).strip().rpartition("\n")[2], 200)

    def close(self) -> None:
        self._reader.close()


def _ended_row(state: State) -> Row:
    is_stopped = state.kind in _LASTING and state.status != "failed"
    return Row(
        job_id=state.job_id,
        kind=state.kind,
        title=state.title,
        status="stopped" if is_stopped else state.status,
        ended=True,
        cost_usd=state.cost_usd,
        active_at=state.ended_at or state.created_at,
        activity=one_line(error_text(state.error.rebuilt()), 200) if state.error else "",
    )


def _changed_at(folder: BatchFolder) -> float:
    """A record is replaced and not rewritten, which touches the folder that holds it."""
    return max((folder.path / name).stat().st_mtime for name in ("batch.json", "tasks"))


def _read(batch: Batch, changed_at: float) -> tuple[Row, dict[str, str]]:
    status, outcomes = batch.status, list(batch)
    records = batch._with_redos(outcome._record for outcome in outcomes)
    row = Row(
        job_id=batch.job_id,
        kind="batch",
        title=batch.name,
        status=status,
        ended=status != "running",
        cost_usd=known_cost(records),
        active_at=changed_at,
        activity=counts_text(outcome.status for outcome in outcomes),
        is_cost_partial=is_cost_partial(records),
    )
    return row, {job_id: outcome.name for outcome in outcomes for job_id in outcome.job_ids}


def _order(row: Row) -> tuple[bool, bool, float]:
    """Rows that go on keep their order, so that they do not jump about."""
    return not row.waits, row.ended, -row.active_at if row.ended else 0
