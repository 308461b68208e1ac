"""The commits that tasks start from: the batch's base, plus the work of those they come after."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from claude_orchestrator.batch.folder import Base, BatchFolder, TaskRecord
from claude_orchestrator.batch.graph import Graph
from claude_orchestrator.batch.merges import merged_into, merges_of
from claude_orchestrator.batch.task import Plan
from claude_orchestrator.batch.work import works_of
from claude_orchestrator.claude.start.place import earlier_job, fetched_base, root_of
from claude_orchestrator.errors import Conflict, GitError, name_some
from claude_orchestrator.headless.options import RunConfig
from claude_orchestrator.jobs import programs
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.workspace import branches, commits, gitdir
from claude_orchestrator.workspace.ancestry import is_ancestor
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.replay import Change, Replayer


class Start(NamedTuple):
    """`commit` is `base`, or a descendant of it with the work that the task comes after."""

    root: Path
    base: str
    commit: str


def take_bases(folder: BatchFolder, plans: Mapping[str, Plan], *, afresh: bool) -> dict[str, Start]:
    """The base of each task that runs in a worktree. It is fixed on first use.

    That of a `repo` is left empty for `Starts`, so that a failure to fetch fails only its tasks.
    """
    stored = folder.read().bases if folder.exists() else []
    known = {} if afresh else {(Path(base.root), base.base): base for base in stored}
    roots: dict[object, Path] = {}
    bases = {}
    for plan in (plan for plan in plans.values() if plan.config.worktree):
        config = plan.config
        with programs.before_start(Deadline(config.timeout)):
            if (place := (config.cwd, id(config.policy))) not in roots:
                roots[place] = root_of(config, is_required=True)
            key = (root := roots[place], _name_of_base(config))
            if key not in known:
                resumed = None if config.base else _resumed_work(config)
                if resumed or not config.repo:
                    commit = commits.starting_commit(root, config.base or resumed)
                    known[key] = Base(root=str(root), base=key[1], commit=commit)
        commit = known[key].commit if key in known else ""
        bases[plan.name] = Start(root, commit, commit)
    for base in known.values():
        if not Git(Path(base.root)).commit_of(base.commit):
            raise GitError(
                f"The commit that the batch {folder.name!r} started from is no longer in "
                f"{base.root}. Pass rebase=True, or free the name with Batch.load().discard()."
            )
        _hold(folder, Git(Path(base.root)), base.commit)
    folder.update(bases=list(known.values()))
    return bases


def drop_refs(folder: BatchFolder) -> None:
    """They are listed by git, since a record that was made afresh lacks the earlier ones."""
    for root in {base.root for base in folder.read().bases}:
        gitdir.drop_refs(Git(Path(root)), folder.ref(""))


class Starts:
    """Makes each task's start from an earlier start, so a long chain is not replayed each time."""

    def __init__(self, folder: BatchFolder, graph: Graph, bases: Mapping[str, Start]) -> None:
        self._folder = folder
        self._graph = graph
        self._bases = bases
        # By a base, and the bits of the tasks whose work is on top of it.
        self._built = {(base, 0): base.commit for base in bases.values()}
        self._merged: dict[Start, set[str | None]] = {}
        self._building = threading.Lock()
        self._fetching = {base.root: threading.Lock() for base in bases.values()}
        self._fetched_bases: dict[tuple[Path, str], Start] = {}

    def of(
        self, plan: Plan, records: Mapping[str, TaskRecord], must_stop: Callable[[], object]
    ) -> Start | None:
        """None for a task with no worktree. Raises if the work before it cannot be combined."""
        name, graph, base = plan.name, self._graph, self._bases.get(plan.name)
        if base is None:
            return None
        base = base if base.commit else self._fetched(base.root, plan.config, must_stop)
        with self._building:
            if (base, wanted := graph.ancestors[name]) not in self._built:
                known = (graph.ancestors[other] for other in graph.after[name])
                has = max((b for b in known if (base, b) in self._built), default=0)
                before = [records[other] for other in graph.names_in(wanted & ~has)]
                commit = self._with_work(base, self._built[base, has], before)
                _hold(self._folder, Git(base.root), commit)
                self._built[base, wanted] = commit
            return base._replace(commit=self._built[base, wanted])

    def _fetched(self, root: Path, config: RunConfig, must_stop: Callable[[], object]) -> Start:
        with self._fetching[root]:
            if (key := (root, _name_of_base(config))) not in self._fetched_bases:
                commit = fetched_base(config, Deadline(config.timeout), must_stop)
                _hold(self._folder, Git(root), commit)
                with self._building:
                    base = Base(root=str(root), base=key[1], commit=commit)
                    self._folder.update(bases=[*self._folder.read().bases, base])
                    start = self._fetched_bases[key] = Start(root, commit, commit)
                    self._built[start, 0] = commit
            return self._fetched_bases[key]

    def _with_work(self, base: Start, commit: str, records: list[TaskRecord]) -> str:
        changes = self._changes(base, records)
        for name, change in list(changes.items()):
            if change.old != commit:
                break
            commit = changes.pop(name).new
        if not changes:
            return commit
        replay = Replayer(Git(base.root), self._folder.ref("start"), changes.values()).on(commit)
        for name, change in changes.items():
            conflicts = replay.add(change).conflicts
            if conflicts and not is_ancestor(Git(base.root), change.new, base.commit):
                raise Conflict(
                    f"The task cannot start: the work of {name!r:.80}, which it comes after, "
                    f"conflicts with what is before it in {name_some(conflicts)}. Put {name!r:.80} "
                    "after the task that it conflicts with, or mend it with follow_up().",
                    paths=list(conflicts),
                )
        return replay.tip()

    def _changes(self, base: Start, records: list[TaskRecord]) -> dict[str, Change]:
        git, works = Git(base.root), works_of(records)
        if base not in self._merged:
            self._merged[base] = merged_into(git, base.commit, merges_of(self._folder.path))
        changes = {}
        for name, work in works.items():
            if work.root != base.root or work.tip in self._merged[base]:
                continue
            if work.change:
                changes[name] = work.change
            elif not (work.tip and is_ancestor(git, work.tip, base.commit)):
                raise GitError(
                    f"The task cannot start without the work of {name!r:.80}. {work.lack} If the "
                    "checkout has that work, take the task out of `after`, and pass rebase=True."
                )
        return changes


def _name_of_base(config: RunConfig) -> str:
    # No ref has a space in its name.
    return config.base or (f"resume {config.resume}" if config.resume else "")


def _hold(folder: BatchFolder, git: Git, commit: str) -> None:
    """Nothing else may refer to the commit, and gc would take it."""
    git.run("update-ref", folder.ref(commit), commit)


def _resumed_work(config: RunConfig) -> str | None:
    """The commit with the files of the conversation that a task resumes, if it has a branch."""
    _, earlier = earlier_job(config)
    return branches.branch_tip(Path(earlier.root), earlier.branch) if earlier else None
