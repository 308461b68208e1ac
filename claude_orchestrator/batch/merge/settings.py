"""The checks of a merge, and the options that they and its redos run with."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from claude_orchestrator import loops
from claude_orchestrator.batch.digests import Digests, bound_values, digest
from claude_orchestrator.batch.folder import CHECK_OPTIONS, BatchFolder, TaskRecord
from claude_orchestrator.batch.merge.spec import MergeCheck, Setting
from claude_orchestrator.batch.outcome import Outcome
from claude_orchestrator.batch.task import Given, Plan
from claude_orchestrator.claude.options.schema import SchemaOfType
from claude_orchestrator.claude.start.invocation import caller_environment
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.headless.handlers import check_name, verdict_of
from claude_orchestrator.headless.on_behalf import check_within
from claude_orchestrator.headless.options import (
    Check,
    RunConfig,
    missing_options,
    run_config,
    stored_values,
)
from claude_orchestrator.headless.result import RunResult
from claude_orchestrator.headless.spec import RunSpec, StoredOptions
from claude_orchestrator.jobs.bubblewrap import check_available
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.policy import Policy
from claude_orchestrator.workspace import planning
from claude_orchestrator.workspace.changes import Changes
from claude_orchestrator.workspace.imports import check_redirectable
from claude_orchestrator.workspace.sandboxing import sandbox_in
from claude_orchestrator.workspace.spec import WorktreePlan

_WAS_READ = "_was_read"


class _Watched(RunResult[Any]):
    """A function that reads only `cwd` would say the same for each task, and is called once."""

    def __getattribute__(self, name: str) -> Any:
        if name != "cwd" and name in RunResult.__dataclass_fields__:
            vars(self)[_WAS_READ] = True
        return super().__getattribute__(name)


class Settings:
    """A task's options are those that this process gave it, or else those in the store.

    Args:
        records: Those of the tasks that have work to merge.
        own: The options that were given to `merge` itself.
        policy: That of whoever asks for the merge.

    Attributes:
        checks: Each check as it was given, by its id.
        common: The ids of those in an explicit `verify`.
    """

    def __init__(
        self,
        folder: BatchFolder,
        worktree: WorktreePlan,
        records: Mapping[str, TaskRecord],
        given: Given,
        own: Mapping[str, Any],
        verify: Sequence[Check] | None,
        policy: Policy | None,
    ) -> None:
        self.checks: dict[str, Check] = {}
        self.specs: list[MergeCheck] = []
        self.settings: list[Setting] = []
        self._loops: list[loops.Loop] = []
        self._folder = folder
        self._worktree = worktree
        self._records = records
        self._given = given
        self._own = own
        self._verify = verify
        self._policy = policy
        self._numbers: dict[str, int] = {}
        self._ids: dict[tuple[int, str, object], str] = {}
        self._environments: list[dict[str, str]] = []
        if not records and any(map(callable, verify or ())):
            raise InvalidInput("No task has work to merge, so a function has no result to check.")
        self.common = self._add(verify, self._options_of_batch()) if verify else []

    @property
    def loop(self) -> loops.Loop:
        """The event loop that runs those of the functions that are coroutines."""
        return max(filter(None, self._loops), key=lambda loop: loop.is_needed, default=None)

    def checks_of(self, name: str) -> list[str]:
        """The ids of the task's own checks, unless `verify` stands in for them."""
        if self._verify is not None or not (checks := self._own_checks(name)):
            return []
        return self._add(checks, self._options_of(name, CHECK_OPTIONS))

    def plan_for_redo(self, name: str) -> Plan:
        record, plan = self._records[name], self._plan(name)
        own = self._own_checks(name)
        verify = [*own, *(check for check in self._verify or () if check not in own)]
        dropped = {"skill": None, "resume": None, "fork": False, "base": None, "worktree": True}
        config = self._config(record.prompt, self._options_of(name) | dropped | {"verify": verify})
        self._loops.append(config.loop)
        if plan:
            return dataclasses.replace(plan, config=config)
        schema = self._spec(name).schema
        output = SchemaOfType(schema) if schema else None
        return Plan(name, record.prompt, output, schema, config, (), Digests("", ""))

    def environment(self, number: int) -> dict[str, str]:
        return self._environments[number]

    def call(self, asked: dict[str, Any]) -> str | None:
        """A function gets the result of a task, as if that had ended in the merged files."""
        check, cwd = self.checks[asked["check"]], Path(asked["cwd"])
        for task in asked["tasks"] or [next(iter(self._records))]:
            own = Outcome(self._records[task], self._given.output_of(task)).result
            assert callable(check) and own is not None
            changes = Changes(Path(asked["changes"])) if asked["changes"] else own.changes
            result = _Watched(**vars(dataclasses.replace(own, cwd=cwd, changes=changes)))
            if (verdict := verdict_of(check, result, self.loop)) or not vars(result).get(_WAS_READ):
                break
        return verdict

    def _add(self, checks: Sequence[Check], options: dict[str, Any]) -> list[str]:
        options = _chosen(options)
        if (key := digest(options)) not in self._numbers:
            self._numbers[key] = len(self.settings)
            self._add_setting(self._config("check", options | {"worktree": True}))
        number, ids = self._numbers[key], []
        for check in checks:
            known = (number, digest([check, bound_values(check)]), getattr(check, "__code__", None))
            if known not in self._ids:
                self._ids[known] = self._add_check(check, options, number)
            ids.append(self._ids[known])
        return ids

    def _add_check(self, check: Check, options: dict[str, Any], number: int) -> str:
        # It raises for what the policy forbids, and finds the event loop.
        config = self._config("check", options | {"worktree": True, "verify": check})
        self._loops.append(config.loop)
        if isinstance(check, str):
            check_redirectable(check, Path(self._worktree.root), self._environments[number])
        # The id is stored. So it gets enough of the values in `env` to tell a change, and no more.
        env = digest(options.get("env"))[:4]
        id_ = digest([check, bound_values(check), options | {"env": env}])
        while id_ in self.checks:
            id_ = digest(id_)
        self.checks[id_], name = check, check_name(check)
        self.specs.append(
            MergeCheck(id=id_, name=name, is_function=callable(check), setting=number)
        )
        return id_

    def _config(self, prompt: str, options: dict[str, Any]) -> RunConfig:
        if self._policy:
            check_within(self._policy, options)
        return run_config(prompt, options)

    def _add_setting(self, config: RunConfig) -> None:
        tree, env, sandbox = self._worktree, caller_environment(config), None
        if config.sandbox:
            check_available(env, socat=False)
            sandbox = sandbox_in(config.sandbox, config.cwd, env, tree, config.add_dirs)
        cwd = str(planning.folder_in(tree, config.cwd))
        self.settings.append(Setting.filled_from(config, cwd=cwd, worktree=tree, sandbox=sandbox))
        self._environments.append(planning.environment_in(tree, env))

    def _options_of_batch(self) -> dict[str, Any]:
        """An option that the batch lacks comes from the first task with it, as a sandbox must."""
        options: dict[str, Any] = {}
        for name in reversed(list(self._records)):
            of_task = self._options_of(name, CHECK_OPTIONS, needs_all=False)
            options |= _chosen(of_task)
        shared, stored = self._given.shared, self._folder.read().options
        if shared is None:
            first = (self._spec(name).options for name in self._records)
            stored, file = stored or next(first, None), self._folder.path / "batch.json"
            shared = self._loaded(stored, file, CHECK_OPTIONS) if stored else {}
        options |= _chosen({k: v for k, v in shared.items() if k in CHECK_OPTIONS})
        if not Path(options.get("cwd", "/")).is_relative_to(self._worktree.root):
            options["cwd"] = self._worktree.root
        return options | dict(self._own)

    def _options_of(
        self, name: str, wanted: Sequence[str] | None = None, *, needs_all: bool = True
    ) -> dict[str, Any]:
        if plan := self._plan(name):
            options = dict(plan.config.given)
        else:
            stored, file = self._spec(name).options, self._job(name).path / "spec.json"
            options = self._loaded(stored, file, wanted if needs_all else ())
        return {k: v for k, v in options.items() if not wanted or k in wanted} | dict(self._own)

    def _loaded(
        self, stored: StoredOptions, file: Path, needed: Sequence[str] | None
    ) -> dict[str, Any]:
        missing = missing_options(stored, self._own)
        if missing := [m for m in missing if needed is None or m.split()[0] in needed]:
            raise InvalidInput(
                f"The batch had options that are never stored: {'; '.join(missing)}. merge() "
                "takes `env`. For any other, call run_many() again, which reuses what is done, "
                "and merge the batch that it returns."
            )
        return stored_values(file, stored)

    def _own_checks(self, name: str) -> list[Check]:
        if plan := self._plan(name):
            return list(plan.config.verify)
        checks = self._spec(name).checks
        for function in (c.function for c in checks if c.function and self._verify is None):
            raise InvalidInput(
                f"The task {name!r:.80} is checked by the function `{function}`, and functions "
                "are never stored. Pass it to merge() as `verify`, with any other checks."
            )
        return [check.command for check in checks if check.command]

    def _plan(self, name: str) -> Plan | None:
        return self._given.plan_of(name, self._records[name].work)

    def _job(self, name: str) -> JobFolder:
        return JobFolder.of(self._records[name].current_runs[0].job_id)

    def _spec(self, name: str) -> RunSpec:
        return self._job(name).read("spec", RunSpec)


def _chosen(options: Mapping[str, Any]) -> dict[str, Any]:
    """An empty value is as good as none, but `timeout=None` lifts the usual limit."""
    return {name: value for name, value in options.items() if value or name == "timeout"}
