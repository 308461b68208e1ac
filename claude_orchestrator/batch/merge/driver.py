"""A merge, inside its keeper: run the queue, then move the branch."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from claude_orchestrator.batch.graph import Graph
from claude_orchestrator.batch.merge.checks import Checker, MergeKeeper, clear_up_checks, tell
from claude_orchestrator.batch.merge.queue import Queue, Verdict
from claude_orchestrator.batch.merge.spec import MergeSpec, RedoAnswer, RedoOrder
from claude_orchestrator.batch.merges import (
    LISTS,
    Candidate,
    MergeRecord,
    MergeResult,
    store_merge,
)
from claude_orchestrator.errors import GitError, VerifyFailed, name_some
from claude_orchestrator.jobs import programs
from claude_orchestrator.jobs.state import State
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.text import one_line
from claude_orchestrator.workspace import branches
from claude_orchestrator.workspace.ancestry import uncommitted_paths
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.replay import Change, Replayer

SPEC, STATE = MergeSpec, State
# A redo saves its work as it stops, and for that it may wait on a git filter.
_REDO_STOP_SECONDS = 60


def drive(keeper: MergeKeeper) -> None:
    keeper.update(status="running", cost_usd=0.0)
    try:
        _Merge(keeper).run()
    finally:
        if keeper.spec.redo:
            keeper.call_after_stop("stop_redo", _REDO_STOP_SECONDS)
        keeper.children.sweep()
        recover(keeper.folder)


def recover(folder: JobFolder) -> None:
    """Remove all that the merge has used."""
    spec = folder.read("spec", MergeSpec)
    clear_up_checks(folder, spec)
    with programs.patiently():
        Git(Path(spec.root)).attempt("update-ref", "-d", spec.ref)


class _Merge:
    def __init__(self, keeper: MergeKeeper) -> None:
        self._keeper = keeper
        self._spec = spec = keeper.spec
        self._graph = Graph(spec.after)
        changes = [c.change for c in (*spec.earlier, *spec.candidates) if c.change]
        root, bases = Path(spec.root), {change.old for change in changes}
        self._uncommitted = uncommitted_paths(Git(root), bases, spec.onto)
        self._replayer = Replayer(Git(root), spec.ref, changes, self._uncommitted)
        self._checker = Checker(keeper)
        decided = (Verdict(out.candidate, out.fate, out.reason) for out in spec.left_out)
        line_on = self._replayer.on
        self._queue = Queue(spec.onto, self._graph, spec.common, decided, line_on, self._checker)
        self._redone = {candidate.name: candidate for candidate in spec.redone}
        self._redo_problems: dict[str, str] = {}

    def run(self) -> None:
        spec, queue = self._spec, self._queue
        count = sum(bool(candidate.change) for candidate in (*spec.earlier, *spec.candidates))
        tell(self._keeper, f"Tasks to merge onto {spec.onto[:12]}: {count}")
        try:
            queue.add(spec.earlier)
            queue.add(spec.candidates)
            queue.redo(self._versions_of)
            passed = queue.finish()
        except VerifyFailed:
            self._checker.forget()
            raise
        self._keeper.check()
        with programs.patiently():
            self._land(self._record(passed))
        self._checker.forget()

    def _versions_of(self, candidate: Candidate) -> Iterator[Candidate]:
        """What is paid for comes first: the tasks after it may have mended what it broke."""
        name, queue, change = candidate.name, self._queue, candidate.own or candidate.change
        assert change is not None
        own = candidate.replace(change=change, redo=None, own=None)
        if earlier := self._redone.get(name):
            yield own.replace(change=earlier.change, redo=earlier.redo, own=change)
        if self._spec.redo or candidate.own:
            yield own
        if self._spec.redo and queue.verdicts[name].fate != "blocked":
            yield from self._redo(own, change)

    def _redo(self, candidate: Candidate, change: Change) -> Iterator[Candidate]:
        name, queue = candidate.name, self._queue
        verdict, line = queue.verdicts[name], self._replayer.on(queue.tip)
        line.add(change, in_part=True)
        order = RedoOrder(
            name=name,
            change=change,
            tip=queue.tip,
            start=line.tip(),
            files=verdict.files,
            failed_checks=verdict.failed_checks,
            failure=verdict.reason,
        )
        tell(self._keeper, f"Redoing {one_line(name, 60)}: {one_line(verdict.reason, 100)}")
        self._checker.clear_up()
        payload = vars(order) | {"change": vars(change)}
        answer = RedoAnswer(**self._keeper.call_and_wait("redo", payload))
        self._keeper.update(
            cost_usd=round((self._keeper.state.cost_usd or 0) + answer.cost_usd, 10)
        )
        self._redo_problems[name] = answer.problem
        if answer.commit:
            redone = change.replace(old=answer.built_on, new=answer.commit)
            yield candidate.replace(change=redone, redo=answer.job_id, own=change)

    def _reason(self, verdict: Verdict) -> str:
        """The first line is all that a table shows, so a hint goes there."""
        first, newline, rest = verdict.reason.partition("\n")
        if verdict.files:
            first = f"It conflicts with {self._other_side(verdict)} in {name_some(verdict.files)}."
        if paths := self._uncommitted_behind(verdict):
            first = (
                f"{first.rstrip('.:')}. The task began with your uncommitted work in "
                f"{name_some(paths)}, which the branch does not get. If it builds on that, commit "
                "it and merge again."
            )
        notes = [first + newline + rest, self._redo_problems.get(verdict.candidate.name, "")]
        return "\n\n".join(filter(None, notes))

    def _other_side(self, conflict: Verdict) -> str:
        """The tasks that changed the same files. Later ones count only if none is earlier."""
        place, files = self._graph.place, set(conflict.files)
        names = [
            other.name
            for other in self._queue.stack
            if other.change and not files.isdisjoint(self._replayer.sides(other.change))
        ]
        before = [name for name in names if place[name] < place[conflict.candidate.name]]
        return name_some(before or names) if names else "`onto`"

    def _uncommitted_behind(self, verdict: Verdict) -> list[str]:
        """The user's files whose lack may be the cause. A check may depend on any of them."""
        change = verdict.candidate.own or verdict.candidate.change
        if verdict.failed_checks and change and self._uncommitted:
            return sorted(uncommitted_paths(self._replayer.git, [change.old], self._spec.onto))
        return [path for path in verdict.files if path in self._uncommitted]

    def _record(self, passed: list[str]) -> MergeRecord:
        spec, queue, checks = self._spec, self._queue, self._checker.by_id
        verdicts = {name: queue.verdicts[name] for name in self._graph.order}
        lists = {
            field: [name for name, verdict in verdicts.items() if verdict.fate == fate]
            for fate, field in LISTS.items()
        }
        lists["redone"] = [name for name in lists["applied"] if verdicts[name].candidate.redo]
        result = MergeResult(
            branch=spec.branch,
            commit=queue.tip,
            onto=spec.onto,
            flaky=[name for name in verdicts if name in queue.flaky],
            reasons={name: self._reason(v) for name, v in verdicts.items() if v.reason},
            files={name: list(v.files) for name, v in verdicts.items() if v.files},
            flaky_checks=sorted({checks[check].name for check in queue.flaky_checks}),
            checks=list(dict.fromkeys(checks[check].name for check in passed)),
            checks_run=self._checker.count,
            cost_usd=self._keeper.state.cost_usd or 0.0,
            job_id=self._keeper.folder.job_id,
            **lists,
        )
        return MergeRecord(
            result=result,
            stack=queue.stack,
            broken=[verdict.candidate for verdict in verdicts.values() if verdict.fate == "broken"],
            passed=passed,
            common=spec.common,
            runs={name: verdict.candidate.run for name, verdict in verdicts.items()},
        )

    def _land(self, record: MergeRecord) -> None:
        """The record comes first, so that the branch is known as ours whenever this dies."""
        spec, folder, root = self._spec, self._keeper.folder, Path(self._spec.root)
        folder.write("result", record)
        stored = store_merge(Path(spec.batch), folder.job_id, record)
        try:
            if branches.checked_out_in(root, spec.branch):
                raise GitError("it was checked out meanwhile")
            move = (f"refs/heads/{spec.branch}", record.result.commit, spec.was_at or "")
            Git(root).run("update-ref", "-m", "merge of a batch", *move)
        except GitError as error:
            stored.unlink()
            raise GitError(
                f"The checks have passed, but {spec.branch} was not moved: {error}. Merge again, "
                "once it is free or under another name."
            ) from error
