"""Deciding which tasks go onto the branch. Git, the checks and Claude are passed in."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from claude_orchestrator.batch.graph import Graph
from claude_orchestrator.batch.merges import Candidate, Fate
from claude_orchestrator.errors import VerifyFailed, name_some
from claude_orchestrator.jobs.bash import VERIFY_BROKEN
from claude_orchestrator.records import Record
from claude_orchestrator.workspace.replay import Added, Change

_IS_IN = ("applied", "unchanged")


class Failure(Record):
    """Why the check with the id `check` did not pass."""

    check: str
    code: str
    message: str


class Line(Protocol):
    """Commits that are made one on top of the other."""

    def add(self, change: Change) -> Added: ...
    def commits(self) -> list[str]: ...


class Check(Protocol):
    def __call__(self, commit: str, check: str, task: str | None, *, again: bool) -> Failure | None:
        """Equal calls must give equal answers. `task` is the first that has the check."""


class Verdict(NamedTuple):
    """What became of a task. `commit` is the one that it has, or would have had."""

    candidate: Candidate
    fate: Fate
    reason: str = ""
    commit: str = ""
    files: Sequence[str] = ()
    failed_check: str | None = None


class Queue:
    """Its `tip` has always passed the checks of the tasks in it, unless it is still `onto`.

    Args:
        common: The checks that every commit must pass, besides those of its tasks.
        decided: The verdicts on the tasks that are not to be tried.

    Attributes:
        stack: The tasks that have a commit, in order. Each `change` is that commit.
        flaky: The tasks at whose commit a check failed, and then passed.
        flaky_checks: Each such check, with the commit.
    """

    def __init__(
        self,
        onto: str,
        graph: Graph,
        common: Sequence[str],
        decided: Iterable[Verdict],
        line_on: Callable[[str], Line],
        check: Check,
    ) -> None:
        self.tip = onto
        self.stack: list[Candidate] = []
        self.verdicts = {verdict.candidate.name: verdict for verdict in decided}
        self.flaky: set[str] = set()
        self.flaky_checks: set[tuple[str, str]] = set()
        self._onto = onto
        self._graph = graph
        self._common: dict[str, str | None] = dict.fromkeys(common)
        self._line_on = line_on
        self._check = check

    def add(self, candidates: Sequence[Candidate]) -> None:
        """Check all at once, and on a failure bisect to the first at fault. Dependencies go first.

        Raises:
            VerifyFailed: The check fails without the tasks too.
        """
        while candidates:
            verdicts = self._stacked(self.tip, candidates, self.verdicts)
            first = self._first_failing(verdicts)
            self._accept(verdicts[:first])
            if first < len(verdicts):
                self._accept([self._judged(verdicts[first])])
            candidates = candidates[first + 1 :]

    def redo(self, versions_of: Callable[[Candidate], Iterable[Candidate]]) -> None:
        """Try the versions of each task that is at fault on top of the rest, until one goes in."""
        for name in self._graph.order:
            if self.verdicts[name].fate not in ("conflict", "broken"):
                continue
            for version in versions_of(self.verdicts[name].candidate):
                self.add([version])
                if self.verdicts[name].fate in _IS_IN:
                    ordered = map(self.verdicts.__getitem__, self._graph.order)
                    self.add([v.candidate for v in ordered if v.fate == "blocked"])
                    break

    def finish(self) -> list[str]:
        """Returns the checks that the tip has passed."""
        if not self.stack:
            self._require_onto()
        return list(self._checks_of([]))

    def _stacked(
        self, start: str, candidates: Iterable[Candidate], known: Mapping[str, Verdict]
    ) -> list[Verdict]:
        """What would become of each if no check failed."""
        line, new = self._line_on(start), dict[str, Verdict]()
        for candidate in candidates:
            before = (new.get(n) or known.get(n) for n in self._graph.after[candidate.name])
            if absent := [v.candidate.name for v in before if v and v.fate not in _IS_IN]:
                why = f"It comes after {name_some(absent)}, which the branch lacks."
                new[candidate.name] = Verdict(candidate, "blocked", why)
                continue
            has_commit, files = line.add(candidate.change) if candidate.change else Added(False)
            fate: Fate = "conflict" if files else "applied" if has_commit else "unchanged"
            why = f"It conflicts with what is before it in {name_some(files)}." if files else ""
            new[candidate.name] = Verdict(candidate, fate, why, files=files)
        commits = iter(line.commits())
        return [
            v._replace(commit=next(commits)) if v.fate == "applied" else v for v in new.values()
        ]

    def _first_failing(self, verdicts: list[Verdict]) -> int:
        """A place whose commit fails while the one before passes, or else the list's length."""

        def fails(place: int) -> bool:
            checks = self._checks_of(verdicts[: place + 1])
            return bool(self._failure(verdicts[place].commit, checks, twice=False))

        places = [place for place, verdict in enumerate(verdicts) if verdict.commit]
        if not (places and fails(places[-1])):
            return len(verdicts)
        self._require_onto()
        return places[bisect.bisect_left(places, True, hi=len(places) - 1, key=fails)]

    def _judged(self, suspect: Verdict) -> Verdict:
        """For the task that comes next, at whose commit a check has failed."""
        name = suspect.candidate.name
        if not (failure := self._failure(suspect.commit, self._checks_of([suspect]), twice=True)):
            self.flaky.add(name)
            return suspect
        check = {failure.check: name}
        of_onto = self._failure(self._onto, check, twice=True)
        # A task's own check may need its work, and so fail on `onto` by design.
        if of_onto and failure.check not in self._checks_of([]):
            before = set(self._graph.with_ancestors([name]))
            own = [self.verdicts[c.name].candidate for c in self.stack if c.name in before]
            own.append(suspect.candidate)
            alone = self._stacked(self._onto, own, {})[-1].commit
            if not alone or self._failure(alone, check, twice=True):
                raise _onto_fails(of_onto, f", and with the work of {name!r:.80} added")
        return Verdict(suspect.candidate, "broken", failure.message, failed_check=failure.check)

    def _accept(self, verdicts: Iterable[Verdict]) -> None:
        for verdict in verdicts:
            self.verdicts[verdict.candidate.name] = verdict
            if verdict.commit and (change := verdict.candidate.change):
                change = change.replace(old=self.tip, new=verdict.commit)
                self.stack.append(verdict.candidate.replace(change=change))
                self.tip = verdict.commit

    def _require_onto(self) -> None:
        if failure := self._failure(self._onto, self._common, twice=True):
            raise _onto_fails(failure)

    def _checks_of(self, verdicts: Iterable[Verdict]) -> dict[str, str | None]:
        """Those of the tip with these on top."""
        checks = dict(self._common)
        for candidate in (*self.stack, *(v.candidate for v in verdicts if v.commit)):
            for check in candidate.checks:
                checks.setdefault(check, candidate.name)
        return checks

    def _failure(
        self, commit: str, checks: Mapping[str, str | None], *, twice: bool
    ) -> Failure | None:
        for check, task in checks.items():
            failure = self._check(commit, check, task, again=False)
            if failure and twice and not (failure := self._check(commit, check, task, again=True)):
                self.flaky_checks.add((check, commit))
            if failure and (check, commit) not in self.flaky_checks:
                return failure
        return None


def _onto_fails(failure: Failure, further: str = "") -> VerifyFailed:
    if failure.code == VERIFY_BROKEN:
        return VerifyFailed(failure.message, code=VERIFY_BROKEN)
    return VerifyFailed(
        f"A check fails on `onto` alone{further}, so no task is blamed, and the branch is as it "
        "was. Uncommitted work is not part of `onto`. Make the check pass there, or name another "
        f"`onto` or `verify`.\n\n{failure.message}",
        code="ONTO_FAILS",
    )
