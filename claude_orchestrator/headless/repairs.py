"""Running a pull request's repairs. This is in the caller, which has the run's functions."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from claude_orchestrator import errors, loops
from claude_orchestrator.claude.options.schema import SchemaOfType
from claude_orchestrator.headless.handlers import check_name
from claude_orchestrator.headless.on_behalf import check_within
from claude_orchestrator.headless.options import Check, RunConfig, missing_options, run_config
from claude_orchestrator.headless.sources import Lineage, options_of_job
from claude_orchestrator.headless.spec import ConversationSpec, RunSpec, RunState
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.call_server import Handler
from claude_orchestrator.jobs.job import Job, wait_or_cancel
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.policy import Policy
from claude_orchestrator.publishing.spec import RepairOrder, Source
from claude_orchestrator.records import from_json
from claude_orchestrator.workspace.spec import WorktreePlan

# These belong to the first prompt, or to how the first run began.
_NOT_REPEATED = (
    "skill",
    "images",
    "resume",
    "fork",
    "base",
    "detach",
    "progress",
    "commit_message",
)
_OWN_BUDGET_SPENT = (
    "The work and its repairs have used up its budget. Mend it by hand, or publish a follow-up."
)
_SHARE_SPENT = "It used up its share of the batch's budget. Raise max_total_cost_usd."


class Repairable(NamedTuple):
    """How one pull request's repairs run.

    Attributes:
        session_id: The work's conversation. Without one, Claude is told what was `asked`.
        earlier: The jobs that did the work. A follow-up of one goes on from the latest repair.
        budget: Gives what all its repairs may cost together.
        charged_to: The job among whose follow-ups a batch finds the repairs, and so their cost.
    """

    config: RunConfig
    output: Any
    root: str
    asked: Sequence[str]
    session_id: str | None
    earlier: Sequence[str]
    budget: Callable[[], float | None]
    charged_to: str


class SharedBudget(Protocol):
    def acquire(self) -> float | None: ...

    def release(self, share: float | None, job_id: str, cost: float | None) -> None: ...

    def stop(self, reason: errors.OrchestratorError) -> None: ...


def env_for_repairs(options: Mapping[str, Any]) -> dict[str, Any]:
    """The option `env` of `publish`, if it was given."""
    return {} if options.get("env") is None else {"env": options["env"]}


def repair_config(
    job: JobFolder, config: RunConfig | None, checked: Sequence[JobFolder], env: Mapping[str, Any]
) -> dict[str, Any]:
    """A job's options, with the checks of all that led to it. No guard may lapse.

    Args:
        config: The job's, if this process has it.
        env: The option of that name, if `publish` was given it.
    """
    missing = [] if config else missing_options(job.read("spec", RunSpec).options, env)
    verify: list[Check] = list(config.verify) if config else []
    named = set(map(check_name, verify))
    for check in (check for run in checked for check in run.read("spec", RunSpec).checks):
        if check.command and check.command not in verify:
            verify.append(check.command)
        elif check.function and check.function not in named:
            missing.append(f"the function `{check.function}` in verify")
    if missing:
        raise errors.InvalidInput(
            f"A repair needs options that are never stored: {'; '.join(dict.fromkeys(missing))}. "
            "publish() takes `env`. For any other, publish the result or the batch in the process "
            "that was given it; run_many() reuses what is done. Or leave `repair` out."
        )
    given = config.given if config else options_of_job(job)
    kept = {name: value for name, value in given.items() if name not in _NOT_REPEATED}
    return {**kept, **env, "verify": verify, "worktree": True}


def repairable(
    lineage: Lineage, source: Source, config: RunConfig | None, env: Mapping[str, Any], spent: float
) -> Repairable:
    """`spent` is what counts against the run's own `max_cost_usd`."""
    job, last = lineage.job, lineage.runs[-1]
    # A follow-up does not inherit `verify`, so one with none is held to what was passed before it.
    checked = [run for run in lineage.runs if run.read("spec", RunSpec).checks][-1:]
    config = run_config("repair", repair_config(job, config, checked, env))
    state, own_limit = job.read_state(RunState), config.max_cost_usd

    def budget() -> float | None:
        if state.kind != "conversation":
            return None if own_limit is None else own_limit - spent
        total = job.read("spec", ConversationSpec).max_total_cost_usd
        return None if total is None else total - (job.read_state(RunState).cost_usd or 0)

    # Only a function in `verify` can ask for the output.
    schema = last.read("spec", RunSpec).schema if config.callbacks["verify"] else None
    return Repairable(
        config=config,
        output=schema and SchemaOfType(schema),
        root=source.root,
        asked=[run.read("spec", RunSpec).prompt for run in lineage.runs],
        session_id=None if state.worker else state.session_id,
        earlier=[*lineage.plan.earlier, job.job_id],
        budget=budget,
        charged_to=job.job_id,
    )


class Repairer:
    """It serves the keeper's calls, each in a thread of its own.

    Args:
        start_run: It is passed in, since the module that has it imports this one.
        shared: A batch's budget.
        policy: That of whoever asks for the repairs. Making one raises unless they are within it.
    """

    def __init__(
        self,
        repairables: Mapping[str, Repairable],
        start_run: Callable[..., Job],
        shared: SharedBudget | None,
        policy: Policy | None,
    ) -> None:
        if policy:
            for work in repairables.values():
                check_within(policy, work.config.given)
        self._repairables = repairables
        self._start_run = start_run
        self._shared = shared
        self._must_stop = False
        self._running = 0
        self._changed = threading.Condition()

    @property
    def handlers(self) -> dict[str, Handler]:
        return {"repair": self._repair, "stop_repairs": self._stop}

    @property
    def loop(self) -> loops.Loop:
        """The event loop that runs those of the functions that are coroutines."""
        found = filter(None, (work.config.loop for work in self._repairables.values()))
        return max(found, key=lambda loop: loop.is_needed, default=None)

    def _repair(self, payload: dict[str, Any]) -> dict[str, Any] | None:
        """Returns the error, if the run did not start or did not end well."""
        order = from_json(RepairOrder, payload)
        with self._changed:
            self._running += 1
        try:
            with self._share_for(order) as share:
                error = None if self._is_stopped() else self._run(order, share)
        except errors.OrchestratorError as raised:
            error = raised
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()
        return error.to_dict() if error else None

    def _stop(self, _: object) -> None:
        """Return once no repair runs."""
        self._must_stop = True
        if self._shared:
            self._shared.stop(errors.Cancelled("The publishing has stopped."))
        with self._changed:
            self._changed.wait_for(lambda: not self._running)

    def _is_stopped(self) -> bool:
        return self._must_stop or loops.is_withdrawn.get()()

    @contextlib.contextmanager
    def _share_for(self, order: RepairOrder) -> Iterator[float | None]:
        share = self._shared.acquire() if self._shared else None
        try:
            yield share
        finally:
            if self._shared:
                cost: float | None = 0
                with contextlib.suppress(errors.StoreError):
                    cost = JobFolder.of(order.job_id).read_state(RunState).cost_usd
                self._shared.release(share, order.job_id, cost)

    def _run(self, order: RepairOrder, share: float | None) -> errors.OrchestratorError | None:
        work = self._repairables[order.key]
        left = None if (budget := work.budget()) is None else budget - order.spent
        if left is not None and left <= 1e-9:
            raise errors.BudgetExceeded(_OWN_BUDGET_SPENT)
        limits = [limit for limit in (left, share, work.config.max_cost_usd) if limit]
        session_id = None if order.is_new_conversation else order.session_id or work.session_id
        config = work.config.replace(resume=session_id, max_cost_usd=min(limits, default=None))
        JobFolder.of(work.charged_to).add_follow_up(order.job_id)
        try:
            job = self._start(order, work, config)
        except errors.Busy:
            # The conversation is in use, as it is until a `Conversation` is stopped.
            job = self._start(order, work, config.replace(fork=True))
        wait_or_cancel(job, self._is_stopped)
        if isinstance(job.error, errors.BudgetExceeded):
            is_batchs = share == config.max_cost_usd
            return errors.BudgetExceeded(_SHARE_SPENT if is_batchs else _OWN_BUDGET_SPENT)
        return job.error

    def _start(self, order: RepairOrder, work: Repairable, config: RunConfig) -> Job:
        plan = WorktreePlan(
            root=work.root,
            home=str(store.area("worktrees") / order.job_id),
            branch=order.branch,
            base=order.base,
            start=order.start,
            message=order.message,
            earlier=work.earlier,
        )
        task = "\n\n".join(["The task was:", *work.asked])[:1_000_000]
        prompt = order.prompt if config.resume else f"{order.prompt}\n\n{task}"
        return self._start_run(
            prompt, work.output, config, job_id=order.job_id, worktree=plan, repair_of=order.url
        )
