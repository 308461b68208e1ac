"""Everything that happens in the caller before a merge's keeper takes over."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from claude_orchestrator import loops
from claude_orchestrator.batch.digests import digest
from claude_orchestrator.batch.folder import BatchFolder, TaskRecord, graph_of
from claude_orchestrator.batch.graph import Graph, check_names
from claude_orchestrator.batch.merge.redo import Redoer
from claude_orchestrator.batch.merge.settings import Settings
from claude_orchestrator.batch.merge.spec import LeftOut, MergeSpec
from claude_orchestrator.batch.merges import Candidate, MergeRecord, merged_into, merges_of
from claude_orchestrator.batch.task import Given
from claude_orchestrator.batch.work import Work, works_of
from claude_orchestrator.checking import check_type
from claude_orchestrator.errors import Busy, GitError, InvalidInput, StoreError, name_some
from claude_orchestrator.headless.options import Check, RunOptions
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.call_server import Handler
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.launch import launch
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import Private, State
from claude_orchestrator.options import check_options, parsed
from claude_orchestrator.text import brief
from claude_orchestrator.workspace import branches, planning
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.history import refs_of
from claude_orchestrator.workspace.spec import WorktreePlan

# git adds ".lock" to a name while it writes, and a file's name has at most 255 bytes.
_LONGEST_PART, _LONGEST_NAME = 250, 1000


class MergeOptions(TypedDict, total=False):
    """The further options of `Batch.merge`."""

    env: Mapping[str, str | None] | None
    """The variables for checks and redos, in place of the batch's. A loaded batch needs them."""

    timeout: float | None
    """Seconds for each check with its `setup`, and for each redo. The default is the batch's."""

    progress: bool
    """Show progress, as by default."""


class MergeRequest(NamedTuple):
    """The arguments, with their types checked. `own` are the run options among them."""

    branch: str
    onto: str | None
    verify: Sequence[Check] | None
    redo: bool
    only: Sequence[str] | None
    own: Mapping[str, Any]


def merge_request(
    branch: str,
    onto: str | None,
    verify: Check | Sequence[Check] | None,
    redo: bool,
    only: str | Sequence[str] | None,
    options: MergeOptions,
) -> MergeRequest:
    check_options(options, MergeOptions, "onto", "verify", "redo", "only", "wait")
    check_type("branch", branch, str)
    check_type("onto", onto, str | None)
    check_type("redo", redo, bool)
    check_type("only", only, str | Sequence[str] | None)
    check_options({"verify": verify}, RunOptions)
    own = {name: value for name, value in options.items() if name != "progress"}
    checks = parsed({**own, "verify": verify}, RunOptions)["verify"]
    names = [only] if isinstance(only, str) else only
    return MergeRequest(branch, onto, None if verify is None else checks, redo, names, own)


def start_merge(
    folder: BatchFolder,
    records: Mapping[str, TaskRecord],
    given: Given,
    request: MergeRequest,
    *,
    blocks: bool,
) -> store.JobFolder:
    """Raises, with nothing changed, unless the merge may start."""
    branch, onto, verify, redo, only, own = request
    check_names("`only`", only or (), records)
    if folder.read().discarded:
        raise InvalidInput(f"The batch {folder.name!r} was discarded. Run it again to merge it.")
    if redo and folder.read().budget is not None and folder.is_running():
        raise Busy("The running batch has the budget. Wait for it, or merge without redo=True.")
    with folder.holding_merge() as lock, store.storing(folder.path):
        _clear_up_lost_merge(folder)
        graph, merges = graph_of(records), merges_of(folder.path)
        names = graph.order if only is None else graph.with_ancestors(only)
        works = works_of(records.values())
        git = Git(_root_of(folder, [works[name] for name in names if name in works]))
        previous = _previous_merge(git, branch, merges)
        start = git.commit_of("HEAD" if onto is None else onto)
        if start is None:
            raise GitError(
                f"onto={onto or 'HEAD'!r:.80} names no commit in {git.folder}. Check the name, "
                "fetch it, or make a first commit."
            )
        kept = [c.name for c in previous.stack if c.name in records] if previous else []
        records = {name: records[name] for name in graph.with_ancestors([*names, *kept])}
        merged = merged_into(git, start, merges)
        works = {n: w for n, w in works.items() if n in records and w.tip not in merged}

        state = State.first("merge", f"Merge {folder.name} into {branch}", str(git.folder))
        home = str(store.area("worktrees") / state.job_id)
        tree = WorktreePlan(
            root=str(git.folder), home=home, branch=branch, base="", start="", message=""
        )
        to_merge = {name: records[name] for name in records if name in works and works[name].change}
        settings = Settings(folder, tree, to_merge, given, own, verify)
        if not to_merge and any(map(callable, verify or ())):
            raise InvalidInput("No task has work to merge, so a function has no result to check.")
        candidates, left_out = _candidates(records, works, settings)
        handlers: dict[str, Handler] = {
            "environment": settings.environment,
            "verify": settings.call,
        }
        redone = []
        if redo:
            plans = {name: settings.plan_for_redo(name) for name in to_merge}
            redoer = Redoer(folder, git.folder, records, plans, settings.checks)
            redone = list(filter(None, (redoer.earlier_redo(candidates[n]) for n in to_merge)))
            handlers |= {"redo": redoer.redo, "stop_redo": redoer.stop}
        if blocks:
            loops.check_may_block(*settings.loops)

        after = graph_of(records).after
        earlier, rest = list[Candidate](), list(candidates.values())
        if previous:
            earlier, rest = _after_previous(previous, candidates, after)
            if previous.result.onto != start:
                earlier, rest = [], earlier + rest
            elif set(settings.common) <= set(previous.passed):
                blamed = _still_blamed(previous, rest, only or ())
                rest = [candidate for candidate in rest if candidate.name not in blamed]
                left_out += blamed.values()
        spec = MergeSpec(
            root=str(git.folder),
            batch=str(folder.path),
            ref=folder.ref(state.job_id),
            verdicts=str(folder.path / f"verdicts-{digest(branch)}.jsonl"),
            branch=branch,
            onto=start,
            was_at=previous.result.commit if previous else None,
            passed=previous.passed if previous else [],
            after=after,
            earlier=earlier,
            candidates=rest,
            left_out=left_out,
            settings=settings.settings,
            checks=settings.specs,
            common=settings.common,
            redo=redo,
            redone=redone,
        )
        store.write_atomically(folder.latest_merge, state.job_id.encode())
        loop = max(filter(None, settings.loops), key=lambda loop: loop.is_needed, default=None)
        private = Private(env={})
        return launch(
            state, spec, private, Deadline(None), held=[lock], handlers=handlers, loop=loop
        )


def _clear_up_lost_merge(folder: BatchFolder) -> None:
    with contextlib.suppress(FileNotFoundError, StoreError):
        for job_id in store.JOB_ID.findall(folder.latest_merge.read_text("latin-1")):
            JobLink(store.JobFolder.of(job_id), State).state()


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


def _candidates(
    records: Mapping[str, TaskRecord], works: Mapping[str, Work], settings: Settings
) -> tuple[dict[str, Candidate], list[LeftOut]]:
    candidates, left_out = {}, []
    for name, record in records.items():
        work, candidate = works.get(name), Candidate(name=name, run=record.newest_job)
        if not record.has_passed:
            reason = f"Its status is {record.status!r}."
            left_out.append(LeftOut(candidate=candidate, fate="unfinished", reason=reason))
        elif work and not work.change:
            left_out.append(LeftOut(candidate=candidate, fate="missing", reason=work.lack))
        elif work:
            checks = settings.checks_of(name)
            candidates[name] = candidate.replace(tip=work.tip, change=work.change, checks=checks)
        else:
            candidates[name] = candidate
    return candidates, left_out


def _after_previous(
    previous: MergeRecord, candidates: dict[str, Candidate], after: dict[str, list[str]]
) -> tuple[list[Candidate], list[Candidate]]:
    """The tasks that the branch has, in its order and as they are there, and then the rest."""
    same = [c for c in previous.stack if c.name in candidates and c.tip == candidates[c.name].tip]
    for kept in (kept for kept in same if kept.is_redone and kept.change):
        candidates[kept.name] = kept.replace(checks=candidates[kept.name].checks)
    graph = Graph({name: after[name] for name in (*(kept.name for kept in same), *after)})
    count = max((graph.place[kept.name] + 1 for kept in same), default=0)
    first, rest = graph.order[:count], graph.order[count:]
    return [candidates[n] for n in first if n in candidates], [
        candidates[n] for n in rest if n in candidates
    ]


def _still_blamed(
    previous: MergeRecord, candidates: list[Candidate], named: Sequence[str]
) -> dict[str, LeftOut]:
    """A task that broke a check is not tried again until it changes, or `only` names it."""
    blamed = {old.name: (old.tip, list(old.checks)) for old in previous.broken}
    return {
        c.name: LeftOut(candidate=c, fate="broken", reason=previous.result.reasons[c.name])
        for c in candidates
        if blamed.get(c.name) == (c.tip, list(c.checks)) and c.name not in named
    }
