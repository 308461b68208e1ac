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

# The ids of checks, each with the tasks whose own it is.
Checks = Mapping[str, Sequence[str]]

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
    def __call__(self, commit: str, checks: Checks, *, again: bool) -> Failure | None:
        """Run them in order, since one may need another. Equal calls must give equal answers."""


class Verdict(NamedTuple):
    """What became of a task. `commit` is the one on which it is checked, if it is."""

    candidate: Candidate
    fate: Fate
    reason: str = ""
    commit: str = ""
    files: Sequence[str] = ()
    failed_checks: Sequence[str] = ()


class Queue:
    """Its `tip` has always passed the checks of the tasks in it, unless it is still `onto`.

    Args:
        common: The checks that every commit must pass, besides those of its tasks.
        decided: The verdicts on the tasks that are not to be tried.

    Attributes:
        stack: The tasks that have a commit, in order. Each `change` is that commit.
        flaky: The tasks at whose commit a check failed, and then passed.
        flaky_checks: Those checks.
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
        self.flaky_checks: set[str] = set()
        self._onto = onto
        self._graph = graph
        self._common = common
        self._checked: list[Verdict] = []
        self._holders: dict[str, set[str]] = {}
        self._passed_again: set[tuple[str, ...]] = set()
        self._of_onto: VerifyFailed | None = None
        self._line_on = line_on
        self._check = check

    def add(self, candidates: Sequence[Candidate]) -> None:
        """Check all at once, and on a failure bisect to the first at fault. Dependencies go first.

        Raises:
            VerifyFailed: A check that is not one task's alone fails on `onto` too.
        """
        for candidate in candidates:
            for check in candidate.checks:
                self._holders.setdefault(check, set()).add(candidate.name)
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
            if self._of_onto:
                raise self._of_onto
        return list(self._checks_of([]))

    def _stacked(
        self, tip: str, candidates: Iterable[Candidate], known: Mapping[str, Verdict]
    ) -> list[Verdict]:
        """What would become of each if no check failed."""
        line, new = self._line_on(tip), dict[str, Verdict]()
        for candidate in candidates:
            before = (new.get(n) or known.get(n) for n in self._graph.after[candidate.name])
            if absent := [v.candidate.name for v in before if v and v.fate not in _IS_IN]:
                why = f"It comes after {name_some(absent)}, which the branch lacks."
                new[candidate.name] = Verdict(candidate, "blocked", why)
                continue
            has_commit, files = line.add(candidate.change) if candidate.change else Added(False)
            fate: Fate = "conflict" if files else "applied" if has_commit else "unchanged"
            why = f"It conflicts in {name_some(files)}." if files else ""
            new[candidate.name] = Verdict(candidate, fate, why, files=files)
        commits = iter(line.commits())
        for name, verdict in new.items():
            tip = next(commits) if verdict.fate == "applied" else tip
            # If another task has made the same change, this one's checks still count.
            if verdict.fate == "applied" or (verdict.fate in _IS_IN and verdict.candidate.checks):
                new[name] = verdict._replace(commit=tip)
        return list(new.values())

    def _first_failing(self, verdicts: list[Verdict]) -> int:
        """A place whose commit fails while the one before passes, or else the list's length."""

        def fails(place: int) -> bool:
            commit, checks = verdicts[place].commit, self._checks_of(verdicts[: place + 1])
            is_known_flaky = (commit, *checks) in self._passed_again
            return not is_known_flaky and bool(self._check(commit, checks, again=False))

        places = [place for place, verdict in enumerate(verdicts) if verdict.commit]
        if not (places and fails(places[-1])):
            return len(verdicts)
        self._require_onto()
        return places[bisect.bisect_left(places, True, hi=len(places) - 1, key=fails)]

    def _judged(self, suspect: Verdict) -> Verdict:
        """For the task that comes next, at whose commit a check has failed."""
        candidate, checks = suspect.candidate, self._checks_of([suspect])
        if not (failure := self._failure(suspect.commit, checks)):
            self.flaky.add(candidate.name)
            return suspect
        # Any other check has passed on the commit before.
        if failure.check not in self._checks_of([]) and (alone := self._failure_alone(candidate)):
            self._of_onto = _onto_fails(alone, f", and with only {candidate.name!r:.80} added")
            if len(self._holders.get(alone.check, ())) > 1:
                raise self._of_onto
            why = "Its own check fails on `onto`, with its work and without, so it is not blamed."
            return Verdict(
                candidate, "blocked", f"{why}\n{alone.message}", failed_checks=[alone.check]
            )
        owners = (v.candidate for v in (*self._checked, suspect))
        failed = next((c.checks for c in owners if failure.check in c.checks), self._common)
        return Verdict(candidate, "broken", failure.message, failed_checks=failed)

    def _failure_alone(self, candidate: Candidate) -> Failure | None:
        """A task's own check may need its work, and so fail on `onto` by design."""
        checks = {check: [candidate.name] for check in candidate.checks}
        if not (of_onto := self._failure(self._onto, checks)):
            return None
        before = set(self._graph.with_ancestors([candidate.name]))
        own = [verdict.candidate for verdict in self._checked if verdict.candidate.name in before]
        commit = self._stacked(self._onto, [*own, candidate], {})[-1].commit
        return self._failure(commit, checks) if commit else of_onto

    def _accept(self, verdicts: Iterable[Verdict]) -> None:
        for verdict in verdicts:
            self.verdicts[verdict.candidate.name] = verdict
            self._checked += [verdict] if verdict.commit else []
            if verdict.fate == "applied" and (change := verdict.candidate.change):
                change = change.replace(old=self.tip, new=verdict.commit)
                self.stack.append(verdict.candidate.replace(change=change))
                self.tip = verdict.commit

    def _require_onto(self) -> None:
        if failure := self._failure(self._onto, {check: [] for check in self._common}):
            raise _onto_fails(failure)

    def _checks_of(self, verdicts: Iterable[Verdict]) -> Checks:
        """Those of the tip with these on top."""
        checks: dict[str, list[str]] = {check: [] for check in self._common}
        for verdict in (*self._checked, *verdicts):
            for check in verdict.candidate.checks if verdict.commit else ():
                checks.setdefault(check, []).append(verdict.candidate.name)
        return checks

    def _failure(self, commit: str, checks: Checks) -> Failure | None:
        """One that comes twice."""
        if not (first := self._check(commit, checks, again=False)):
            return None
        if not (second := self._check(commit, checks, again=True)):
            self._passed_again.add((commit, *checks))
            self.flaky_checks.add(first.check)
        return second


def _onto_fails(failure: Failure, further: str = "") -> VerifyFailed:
    if failure.code == VERIFY_BROKEN:
        return VerifyFailed(failure.message, code=VERIFY_BROKEN)
    return VerifyFailed(
        f"A check fails on `onto` alone{further}, so no task is blamed, and the branch is as it "
        "was. Uncommitted work is not part of `onto`. Make the check pass there, or name another "
        f"`onto` or `verify`.\n\n{failure.message}",
        code="ONTO_FAILS",
    )
