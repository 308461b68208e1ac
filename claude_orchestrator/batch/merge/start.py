"""Everything that happens in the caller before a merge's keeper takes over."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from claude_orchestrator import loops
from claude_orchestrator.batch.digests import digest
from claude_orchestrator.batch.folder import BatchFolder, TaskRecord
from claude_orchestrator.batch.graph import as_names
from claude_orchestrator.batch.merge.choice import Choice
from claude_orchestrator.batch.merge.redo import Redoer
from claude_orchestrator.batch.merge.settings import Settings
from claude_orchestrator.batch.merge.spec import MergeSpec
from claude_orchestrator.batch.merges import MergeRecord
from claude_orchestrator.batch.task import Given
from claude_orchestrator.checking import check_type
from claude_orchestrator.errors import Busy, InvalidInput, StoreError
from claude_orchestrator.headless.options import Check, RunOptions
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.call_server import Handler
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.launch import launch
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import Private, State
from claude_orchestrator.jobs.traced import traced, with_total_cost
from claude_orchestrator.options import check_options, parsed
from claude_orchestrator.policy import Policy
from claude_orchestrator.tracing.facts import OURS, Ending
from claude_orchestrator.workspace.spec import WorktreePlan


class MergeOptions(TypedDict, total=False):
    """The further options of `Batch.merge`."""

    env: Mapping[str, str | None] | None
    """The variables for checks and redos, in place of the batch's. A loaded batch needs them."""

    timeout: float | None
    """Seconds for each check with its `setup`, and for each redo. The default is the batch's."""

    policy: Policy | None
    """The policy of whoever asks for the merge. Its checks and redos must be within it."""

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
    policy: Policy | None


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
    own = {name: value for name, value in options.items() if name not in ("progress", "policy")}
    checks = parsed({**own, "verify": verify}, RunOptions)["verify"]
    names = None if only is None else as_names(only)
    checks = None if verify is None else checks
    return MergeRequest(branch, onto, checks, redo, names, own, options.get("policy"))


def start_merge(
    folder: BatchFolder,
    records: Mapping[str, TaskRecord],
    given: Given,
    request: MergeRequest,
    *,
    blocks: bool,
) -> store.JobFolder:
    """Raises, with nothing changed, unless the merge may start."""
    branch, onto, verify, redo, only, own, policy = request
    if folder.read().discarded:
        raise InvalidInput(f"The batch {folder.name!r} was discarded. Run it again to merge it.")
    if redo and folder.read().budget is not None and folder.is_running():
        raise Busy("The running batch has the budget. Wait for it, or merge without redo=True.")
    with folder.holding_merge() as lock, store.storing(folder.path):
        _clear_up_lost_merge(folder)
        chosen = Choice(folder, records, branch, onto, only)
        root, previous = chosen.root, chosen.previous
        if policy:
            policy.check_folder(root)
        state = State.first("merge", f"Merge {folder.name} into {branch}", str(root))
        home = str(store.area("worktrees") / state.job_id)
        tree = WorktreePlan(root=str(root), home=home, branch=branch, base="", start="", message="")
        settings = Settings(folder, tree, chosen.with_work, given, own, verify, policy)
        earlier, rest, left_out = chosen.candidates(settings.checks_of, settings.common)
        handlers: dict[str, Handler] = {"environment": settings.environment}
        handlers["verify"], redone = settings.call, []
        if redo:
            plans = {name: settings.plan_for_redo(name) for name in chosen.with_work}
            redoer = Redoer(folder, chosen, plans, settings.checks)
            to_try = (*earlier, *rest, *(out.candidate for out in left_out))
            redone = list(filter(None, (redoer.earlier_redo(c) for c in to_try if c.change)))
            handlers |= {"redo": redoer.redo, "stop_redo": redoer.stop}
        if blocks:
            loops.check_may_block(settings.loop)
        spec = MergeSpec(
            root=str(root),
            batch=str(folder.path),
            ref=folder.ref(state.job_id),
            verdicts=str(folder.path / f"verdicts-{digest(branch)}.jsonl"),
            branch=branch,
            onto=chosen.onto,
            was_at=previous.result.commit if previous else None,
            passed=chosen.passed(settings.common),
            after=chosen.after,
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
        private, loop = Private(env={}), settings.loop
        facts = {"gen_ai.workflow.name": folder.name}
        with traced(f"{OURS}merge", store.JobFolder.of(state.job_id), facts, _describe) as trace:
            state = state.replace(trace=trace)
            return launch(
                state, spec, private, Deadline(None), held=[lock], handlers=handlers, loop=loop
            )


def _describe(job: store.JobFolder) -> Ending:
    attributes = with_total_cost(job).attributes or {}
    if job.has("result"):
        fates = Counter(job.read("result", MergeRecord).result.fates.values())
        attributes |= {f"{OURS}tasks.{fate}": count for fate, count in fates.items()}
    return Ending(attributes=attributes)


def _clear_up_lost_merge(folder: BatchFolder) -> None:
    with contextlib.suppress(FileNotFoundError, StoreError):
        for job_id in store.JOB_ID.findall(folder.latest_merge.read_text("latin-1")):
            JobLink(store.JobFolder.of(job_id), State).state()
