"""Which tasks a merge takes, in what order, and what it keeps of the branch as it is."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from claude_orchestrator.batch.folder import BatchFolder, TaskRecord, graph_of
from claude_orchestrator.batch.follow_ups import with_follow_ups
from claude_orchestrator.batch.graph import Graph, check_names
from claude_orchestrator.batch.merge.spec import LeftOut
from claude_orchestrator.batch.merges import Candidate, MergeRecord, merged_into, merges_of
from claude_orchestrator.batch.work import Work, works_of
from claude_orchestrator.errors import GitError, InvalidInput, name_some
from claude_orchestrator.text import brief
from claude_orchestrator.workspace import branches, planning
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.history import refs_of

# git adds ".lock" to a name while it writes, and a file's name has at most 255 bytes.
_LONGEST_PART, _LONGEST_NAME = 250, 1000
_NOT_AGAIN = "\n\nThat was in an earlier merge. To check it again, name the task in `only`."


class Choice:
    """Making one raises if the branch may not be made or moved, or a name is unknown.

    Attributes:
        previous: The merge that made the branch, if that exists.
        after: The dependencies of each task that is taken.
        with_work: The records of those that have something to add.
    """

    def __init__(
        self,
        folder: BatchFolder,
        records: Mapping[str, TaskRecord],
        branch: str,
        onto: str | None,
        only: Sequence[str] | None,
    ) -> None:
        check_names("`only`", only or (), records)
        names = list(records) if only is None else graph_of(records).with_ancestors(only)
        works, merges = works_of(records[name] for name in names), merges_of(folder.path)
        self.root = _root_of(folder, list(works.values()))
        git = Git(self.root)
        self.previous = _previous_merge(git, branch, merges)
        self.named, self.merges_so_far = only or (), len(merges)
        if self.previous and onto in (branch, f"refs/heads/{branch}"):
            onto = self.previous.result.onto
        self.onto = git.commit_of("HEAD" if onto is None else onto) or ""
        if not self.onto:
            raise GitError(
                f"onto={'HEAD' if onto is None else onto!r:.80} names no commit in {self.root}. "
                "Check the name, fetch it, or make a first commit."
            )
        stack = self.previous.stack if self.previous else []
        # What the branch has stays, even if the batch's latest call did not have the task.
        gone = (old.name for old in stack if old.name not in records)
        records = {**{name: with_follow_ups(folder.record(name)) for name in gone}, **records}
        records |= {old.name: _as_merged(records[old.name], old) for old in stack}
        names = graph_of(records).with_ancestors([*names, *(old.name for old in stack)])
        self._records = {name: records[name] for name in names}
        self.after = graph_of(self._records).after
        works |= works_of(records[name] for name in names if name not in works)
        merged = merged_into(git, self.onto, merges)
        self._works = {name: work for name, work in works.items() if work.tip not in merged}
        self._kept = {o.name: o for o in stack if o.tip not in merged and self._is_as_merged(o)}
        for name in self._kept:
            self.after[name] = [other for other in self.after[name] if records[other].has_passed]
        self.with_work = {
            name: records[name] for name in names if name in self._kept or self._has_change(name)
        }

    def candidates(
        self, checks_of: Callable[[str], list[str]], common: Sequence[str]
    ) -> tuple[list[Candidate], list[Candidate], list[LeftOut]]:
        """Those that the branch has, in its order; the others; and those that are not tried."""
        graph = Graph({name: self.after[name] for name in (*self._kept, *self.after)})
        previous, count = self.previous, 0
        has_passed = {*common, *(c for name in self._kept for c in checks_of(name))}
        # Only then does it cost no check to take those first.
        if previous and previous.result.onto == self.onto and has_passed <= {*self.passed(common)}:
            count = max((graph.place[name] + 1 for name in self._kept), default=0)
        earlier, rest, left_out = list[Candidate](), list[Candidate](), []
        blamed = self._blamed(common)
        for place, name in enumerate(graph.order):
            new, record = self._candidate(name), self._records[name]
            new = new.replace(checks=checks_of(name)) if new.change else new
            if not record.has_passed:
                reason = f"Its status is {record.status!r}."
                left_out.append(LeftOut(candidate=new, fate="unfinished", reason=reason))
            elif name in self._works and not new.change:
                reason = self._works[name].lack
                left_out.append(LeftOut(candidate=new, fate="missing", reason=reason))
            elif previous and blamed.get(name) == (new.tip, list(new.checks)):
                reason = previous.result.reasons[name].removesuffix(_NOT_AGAIN) + _NOT_AGAIN
                left_out.append(LeftOut(candidate=new, fate="broken", reason=reason))
            else:
                (earlier if place < count else rest).append(new)
        return earlier, rest, left_out

    def passed(self, common: Sequence[str]) -> list[str]:
        """The checks that the branch's tip need not pass again."""
        return self.previous.passed if self.previous and self.previous.common == common else []

    def _candidate(self, name: str) -> Candidate:
        record, work = self._records[name], self._works.get(name)
        tip, own = (work.tip, work.change) if work else (None, None)
        if (kept := self._kept.get(name)) and kept.change:
            change = kept.change.replace(message=record.message or kept.change.message)
            return kept.replace(change=change, run=record.newest_job, own=kept.own and own)
        return Candidate(name=name, run=record.newest_job, tip=tip, change=own)

    def _has_change(self, name: str) -> bool:
        return name in self._works and self._works[name].change is not None

    def _is_as_merged(self, old: Candidate) -> bool:
        """To delete a task's branch once it is merged takes nothing away."""
        work, record = self._works.get(old.name), self._records[old.name]
        if work and work.change:
            return work.tip == old.tip
        return record.status == "done" and record.newest_job == old.run

    def _blamed(self, common: Sequence[str]) -> dict[str, tuple[str | None, list[str]]]:
        """A blame stands while all that the branch had is the same, and the checks are."""
        old = self.previous
        if not (
            old
            and (old.result.onto, len(old.stack)) == (self.onto, len(self._kept))
            and old.common == common
        ):
            return {}
        return {c.name: (c.tip, list(c.checks)) for c in old.broken if c.name not in self.named}


def _as_merged(record: TaskRecord, old: Candidate) -> TaskRecord:
    """A task that is no longer done keeps its commit, so this is its record as it was then."""
    for version in () if record.has_passed else (record, *record.earlier):
        if old.run in version.job_ids:
            last = version.job_ids.index(old.run)
            runs, first = version.runs[: last + 1], min(version.first_run, last)
            then = dataclasses.replace(version, runs=runs, first_run=first, after=record.after)
            return dataclasses.replace(then, status="done", error=None, branch=None)
    return record


def _root_of(folder: BatchFolder, works: list[Work]) -> Path:
    roots = sorted({work.root for work in works})
    if len(roots) > 1:
        raise InvalidInput(
            f"The tasks worked in several repositories: {name_some(map(str, roots))}. Merge those "
            "of each with `only`."
        )
    return roots[0] if roots else planning.checked_root(folder.root, None, is_required=True)


def _previous_merge(git: Git, branch: str, merges: list[MergeRecord]) -> MergeRecord | None:
    """The merge that made the branch, if that exists. Raises unless it may be made or moved."""
    ref = f"refs/heads/{branch}"
    if not (
        branch.isprintable()
        and len(branch) <= _LONGEST_NAME
        and all(len(os.fsencode(part)) <= _LONGEST_PART for part in branch.split("/"))
        and branch not in ("HEAD", "@")
        and not branch.startswith(("-", "refs/"))
        and not git.attempt("check-ref-format", ref).returncode
    ):
        raise InvalidInput(f"{brief(branch)} cannot be a branch's name. Use one like 'port-all'.")
    refs = refs_of(git)
    for other in (r for r in refs if r.startswith(f"{ref}/") or ref.startswith(f"{r}/")):
        raise InvalidInput(
            f"git cannot have a branch {branch} beside {other.removeprefix('refs/heads/')}. Use "
            "another name."
        )
    is_head = git.attempt("symbolic-ref", "HEAD").stdout == os.fsencode(f"{ref}\n")
    if is_head or (ref in refs and branches.checked_out_in(git.folder, branch)):
        raise GitError(f"{branch} is checked out. Switch to another branch, or use another name.")
    ours = (m for m in merges if (m.result.branch, m.result.commit) == (branch, refs.get(ref)))
    if (previous := next(ours, None)) is None and ref in refs:
        raise GitError(
            f"The branch {branch} exists, and is not as a merge of this batch left it. Nothing "
            f"was changed. Use another name; with onto={branch!r} the new branch builds on it.",
            code="BRANCH_HAS_OTHER_WORK",
        )
    return previous
