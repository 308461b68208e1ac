"""Which of a task's stored results stands for it as it is now given."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass

from claude_orchestrator.batch import digests
from claude_orchestrator.batch.folder import BatchFolder, TaskRecord
from claude_orchestrator.batch.follow_ups import with_follow_ups
from claude_orchestrator.batch.graph import Graph
from claude_orchestrator.batch.resuming import complete_if_abandoned
from claude_orchestrator.batch.task import Plan
from claude_orchestrator.errors import StoreError
from claude_orchestrator.jobs.store import DAMAGED
from claude_orchestrator.workspace.planning import commit_message


@dataclass(frozen=True)
class Selection:
    """What a call asks for.

    Attributes:
        names: The tasks that it may run.
        is_by_name: Whether `only` chose them. The others then stay as they are.
    """

    names: frozenset[str]
    is_by_name: bool = False
    retry_failed: bool = False
    rebase: bool = False


def open_records(
    folder: BatchFolder, plans: Mapping[str, Plan], graph: Graph, selection: Selection
) -> dict[str, TaskRecord]:
    """Each task's record, stored: as it was if it can be reused, and otherwise pending."""
    records = settled_records(lambda name: _stored(folder, name), plans, graph, selection)
    for name in graph.order:
        folder.save(records[name])
    return records


def settled_records(
    read: Callable[[str], TaskRecord | None],
    plans: Mapping[str, Plan],
    graph: Graph,
    selection: Selection,
) -> dict[str, TaskRecord]:
    records: dict[str, TaskRecord] = {}
    were_unneeded: set[str] = set()
    for name in graph.order:
        record, plan = read(name), plans[name]
        was_unneeded = record and record.skipped_because == "only_if"
        if record and selection.is_by_name and name not in selection.names:
            record.reused, record.after = record.final, list(plan.after)
        else:
            # To ask `only_if` again is no cause to unsettle a task that this call will not reach.
            start = built_on(graph, records, name, () if name in selection.names else were_unneeded)
            stored, record = record, settled(record, plan, start, selection)
            if was_unneeded and record is stored:
                were_unneeded.add(name)
        records[name] = record
    return {name: records[name] for name in plans}


def built_on(
    graph: Graph, records: Mapping[str, TaskRecord], name: str, unneeded: Container[str] = ()
) -> str | None:
    """A digest of the work that the task starts from. None until all of that exists."""
    if not all(records[other].has_passed or other in unneeded for other in graph.after[name]):
        return None
    nearest = (records[other] for other in graph.nearest(name))
    # A follow-up adds to a try, and does not make its dependants' work void.
    tries = {r.current_runs[0].job_id if r.status == "done" else r.built_on or "" for r in nearest}
    return digests.digest(sorted(tries - {""})) if any(tries) else ""


def settled(
    stored: TaskRecord | None, plan: Plan, start: str | None, selection: Selection
) -> TaskRecord:
    """The version of the record that fits the plan and `start`, with the others inside it."""
    versions = [stored, *stored.earlier] if stored else []
    fitting = (v for v in versions if start is not None and v.built_on == start and _fits(v, plan))
    record = next(fitting, None) or TaskRecord(plan.name, plan.prompt, "", "", {}, built_on=start)
    record.reused = record.final and _stands(record, plan, selection)
    if not record.reused:
        record.end("pending", None)
    branches = {branch: root for version in versions for branch, root in version.branches.items()}
    for version in versions:
        version.earlier, version.branches = [], {}
    record.earlier = [v for v in versions if v is not record and (v.runs or v.superseded_usd)]
    record.branches, record.metadata = branches, plan.config.metadata
    (record.work, record.limits), record.digests = plan.digests, digests.VERSION
    record.after, record.only_if = list(plan.after), plan.config.only_if
    record.message = commit_message(plan.config.commit_message, plan.prompt)
    return record


def what_changed(stored: TaskRecord, plan: Plan) -> str | None:
    """Why a task that had ended by itself would run again, unless that was simply asked for."""
    if not stored.final:
        return None
    if not _fits(stored, plan):
        return (
            "its options have changed" if stored.prompt == plan.prompt else "its prompt has changed"
        )
    if stored.status == "done":
        return "the work of the tasks before it changes"
    if stored.status == "skipped":
        return None if stored.only_if == plan.config.only_if else "its only_if has changed"
    return None if stored.limits == _digests_for(stored, plan).limits else "its limits have changed"


def forget_if_discarded(folder: BatchFolder) -> None:
    """A damaged record of the batch is made afresh, since those of its tasks stand without it."""
    try:
        if folder.exists() and folder.read().discarded:
            shutil.rmtree(folder.path)
    except StoreError as error:
        if error.code != DAMAGED:
            raise
        folder.set_aside()


def readable_records(folder: BatchFolder, names: Iterable[str]) -> dict[str, TaskRecord]:
    """The records that the next call would find. It writes none, and the batch may be running."""
    with contextlib.suppress(StoreError):
        if not folder.exists() or folder.read().discarded:
            return {}
    with folder.at_rest() as is_at_rest:
        records = [folder.record(name) for name in names if folder.has_record(name)]
        records = list(map(complete_if_abandoned, records)) if is_at_rest else records
    return {record.name: _with_follow_ups(record) for record in records if not record.is_damaged}


def _stored(folder: BatchFolder, name: str) -> TaskRecord | None:
    if not folder.has_record(name):
        return None
    if (record := folder.record(name)).is_damaged:
        folder.set_aside(name)
        return None
    return _with_follow_ups(complete_if_abandoned(record))


def _with_follow_ups(record: TaskRecord) -> TaskRecord:
    for version in (record, *record.earlier):
        with_follow_ups(version)
    return record


def _digests_for(record: TaskRecord, plan: Plan) -> digests.Digests:
    if record.digests == digests.VERSION:
        return plan.digests
    return digests.first_digests(plan.prompt, plan.schema, plan.config)


def _fits(record: TaskRecord, plan: Plan) -> bool:
    return record.work == _digests_for(record, plan).work


def _stands(record: TaskRecord, plan: Plan, selection: Selection) -> bool:
    """Whether a task that has ended by itself need not run again."""
    is_selected = plan.name in selection.names
    if record.status == "done":
        return True
    if is_selected and (selection.retry_failed or selection.is_by_name):
        return False
    if record.status == "skipped":
        return record.only_if == plan.config.only_if and not (is_selected and selection.rebase)
    return record.limits == _digests_for(record, plan).limits
