"""`publish` for a batch: a pull request for each done task, or one for a merged branch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from claude_orchestrator.batch.folder import BatchFolder, TaskRecord
from claude_orchestrator.batch.merges import MergeResult
from claude_orchestrator.batch.pulls import RepairBudget, key_of_merge, keys_of_task, not_apart
from claude_orchestrator.batch.redos import redos_of
from claude_orchestrator.batch.task import Given
from claude_orchestrator.checking import check_type
from claude_orchestrator.errors import InvalidInput, OrchestratorError, StoreError, name_some
from claude_orchestrator.github.hosts import origin_of
from claude_orchestrator.headless.handlers import check_name
from claude_orchestrator.headless.options import Check, RunConfig, run_config
from claude_orchestrator.headless.repairs import (
    Repairable,
    Repairer,
    env_for_repairs,
    repair_config,
    repairable,
)
from claude_orchestrator.headless.run import start_run
from claude_orchestrator.headless.sources import (
    Lineage,
    changes_of,
    check_policy,
    options_of_job,
    title_for,
)
from claude_orchestrator.headless.spec import RunState
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import StoredError
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.publishing import record as pulls
from claude_orchestrator.publishing.job import start_publishing
from claude_orchestrator.publishing.options import PublishOptions, publish_config
from claude_orchestrator.publishing.spec import NOTHING_TO_PUBLISH, PublishSpec, Source
from claude_orchestrator.publishing.wording import shortened
from claude_orchestrator.text import one_line
from claude_orchestrator.tokens import without_secrets
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.history import log

# A repair of a merged branch is held to these of every task. The tasks must agree on the others.
_JOINED = ("protect", "disallowed_tools")
_GUARDS = (
    *(
        "policy",
        "shell",
        "sandbox",
        "permission_mode",
        "tools",
        "allowed_tools",
        "approve",
        "hooks",
    ),
    *("role", "load_settings", "plugins", "add_dirs", "env", "mcp_servers", "functions", "agents"),
)


class Publishing:
    """One call. Making one checks its arguments."""

    def __init__(
        self, folder: BatchFolder, given: Given, wait: bool, options: PublishOptions
    ) -> None:
        check_type("wait", wait, bool)
        self._config = publish_config(options)
        self._folder = folder
        self._given = given
        self._wait = wait
        self._policy = options.get("policy")
        self._progress = options.get("progress") is not False
        self._env = env_for_repairs(options)
        self._repairables: dict[str, Repairable] = {}
        self._budget = RepairBudget(folder) if self._config.repair else None

    def of_tasks(self, records: Sequence[TaskRecord]) -> Any:
        if self._folder.read().discarded:
            raise InvalidInput(f"The batch {self._folder.name!r} was discarded. Run it again.")
        if dependants := [record.name for record in records if record.after]:
            raise not_apart(dependants)
        done = [record for record in records if record.status == "done"]
        check_policy(self._options(done), self._policy)
        if not (done or all(record.has_passed for record in records)):
            raise InvalidInput(
                f"No task of {self._folder.name!r} is done, so there is nothing to publish. See "
                "why, and run the batch again.",
                code=NOTHING_TO_PUBLISH,
            )
        return self._start([self._source_of(record) for record in done], is_batch=True)

    def of_merge(
        self,
        merged: MergeResult,
        records: Sequence[TaskRecord],
        root: Path,
        checks: Iterable[Check],
    ) -> Any:
        """`records` are those of the tasks on the branch. `checks` are those that it was given."""
        options, git = self._options(records), Git(root)
        check_policy(options, self._policy)
        commits = [c for c, _ in log(git, [merged.commit], [merged.onto], "--first-parent")]
        if not (commits and git.commit_of(f"refs/heads/{merged.branch}")):
            why = "was deleted" if merged.applied else "has no task's work"
            raise InvalidInput(
                f"{merged.branch} {why}, so there is nothing to publish.", code=NOTHING_TO_PUBLISH
            )
        origin_of(root)
        chosen = [str(given["commit_message"]) for given in options if given.get("commit_message")]
        left_out = [f"{one_line(name, 60)}: {merged.fates[name]}" for name in merged.reasons]
        costs = _costs_of([*records, *redos_of(self._folder, records)])
        source = Source(
            key=key_of_merge(self._folder, merged.branch),
            root=str(root),
            began_on=merged.onto,
            also_began_on=[b.commit for b in self._folder.read().bases if Path(b.root) == root],
            changes=changes_of(git, commits, chosen),
            is_whole=True,
            origins=[record.current_runs[0].job_id for record in records],
            had_shell=any(given.get("shell") for given in options),
            started_at=min(run.started_at for record in records for run in record.current_runs),
            base=next((str(given["base"]) for given in options if given.get("base")), None),
            title=title_for(self._folder.name if self._folder.keep.exists() else merged.branch),
            asked=list(dict.fromkeys(shortened(record.prompt) for record in records)),
            said=shortened("\n".join(["Tasks that were left out:", *left_out])) if left_out else "",
            checks=list(map(without_secrets, merged.checks)),
            cost_usd=sum(filter(None, costs)),
            is_cost_partial=None in costs,
        )
        if self._config.repair:
            self._repairables[source.key] = self._for_merge(merged, records, root, checks)
        return self._start([source], is_batch=False)

    def _start(self, sources: list[Source], *, is_batch: bool) -> Any:
        folder, budget = self._folder, self._budget
        repairer, lanes = (
            Repairer(self._repairables, start_run, budget, self._policy),
            budget.lanes if budget else 1,
        )
        return start_publishing(
            PublishSpec(config=self._config, sources=sources, is_batch=is_batch, concurrency=lanes),
            f"Publish {folder.name}",
            str(folder.root),
            repairer.handlers,
            repairer.loop,
            progress=self._progress,
            wait=self._wait,
        )

    def _source_of(self, record: TaskRecord) -> Source:
        # Work that was done afresh takes over the record of the work before it.
        keys = keys_of_task(record)
        pulls.add_alias(keys[0], key := pulls.known_key(keys) or keys[0])
        try:
            lineage = Lineage(JobFolder.find(str(record.newest_job)))
            source = lineage.source(key).replace(name=record.name)
        except OrchestratorError as error:
            return Source(key=key, name=record.name, error=StoredError.of(error))
        costs = _costs_of([record])
        source = source.replace(cost_usd=sum(filter(None, costs)), is_cost_partial=None in costs)
        if self._config.repair:
            spent = sum(run.cost_usd or 0 for run in record.current_runs)
            config = self._config_of(record)
            self._repairables[key] = repairable(lineage, source, config, self._env, spent)
        return source

    def _for_merge(
        self,
        merged: MergeResult,
        records: Sequence[TaskRecord],
        root: Path,
        checks: Iterable[Check],
    ) -> Repairable:
        """No task's conversation has all the work, so it gets a new one."""
        each = []
        for record in records:
            job = JobFolder.of(record.current_runs[0].job_id)
            each.append(repair_config(job, self._config_of(record), [], self._env))
        known = {check_name(c): c for c in (*(c for o in each for c in o["verify"]), *checks)}
        if missing := [name for name in merged.checks if name not in known]:
            raise InvalidInput(
                f"A repair must pass {name_some(missing)}, and functions are never stored. Merge "
                "again in this process, and publish what that returns. Or leave `repair` out."
            )
        for name in (
            n for n in _GUARDS if any((o.get(n) or None) != (each[0].get(n) or None) for o in each)
        ):
            raise InvalidInput(
                f"The tasks differ in `{name}`, so no one repair can keep the guards of all. Leave "
                "`repair` out, or merge only tasks that agree."
            )
        options: dict[str, Any] = {
            name: list(dict.fromkeys(x for o in each for x in o.get(name) or ()))
            for name in _JOINED
        }
        options |= {"verify": [known[name] for name in merged.checks]}
        if len({str(o["cwd"]) for o in each}) > 1:
            options["cwd"] = root
        config = run_config("repair", each[0] | options)
        asked = list(dict.fromkeys(record.prompt for record in records))
        # The first task's record then counts the repairs in the batch's cost and budget.
        first = records[0].current_runs[0].job_id
        return Repairable(config, None, str(root), asked, None, (), lambda: None, first)

    def _config_of(self, record: TaskRecord) -> RunConfig | None:
        plan = self._given.plan_of(record.name, record.work)
        return plan.config if plan else None

    def _options(self, records: Iterable[TaskRecord]) -> list[Mapping[str, Any]]:
        """As this process has them, or else as they were stored."""
        found: list[Mapping[str, Any]] = []
        for record in records:
            if config := self._config_of(record):
                found.append(config.given)
                continue
            with contextlib.suppress(StoreError):
                found.append(options_of_job(JobFolder.of(str(record.newest_job))))
        return found


def _costs_of(records: Iterable[TaskRecord]) -> list[float | None]:
    """Of every try, as the batch's views count. A pull request tells of its repairs apart."""
    runs = (run for record in records for run in record.runs)
    return [
        run.cost_usd for run in runs if not (run.kind == "cost only" and _is_repair(run.job_id))
    ]


def _is_repair(job_id: str) -> bool:
    state = JobLink(JobFolder.of(job_id), RunState).peek()
    return bool(state and state.repair_of)
