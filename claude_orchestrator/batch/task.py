"""The tasks of a batch, as given and as checked."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

from claude_orchestrator.batch.digests import Digests, digest, digests
from claude_orchestrator.batch.graph import Graph, as_names
from claude_orchestrator.checking import check_type
from claude_orchestrator.claude.locate import find_cli
from claude_orchestrator.claude.options.shared import in_worktree
from claude_orchestrator.errors import InvalidInput, OrchestratorError, PolicyRefused, name_some
from claude_orchestrator.headless.handlers import Checks, Control
from claude_orchestrator.headless.options import RunConfig, RunOptions, run_config
from claude_orchestrator.jobs.bash import step_command
from claude_orchestrator.options import check_options, options_of
from claude_orchestrator.text import brief, one_line
from claude_orchestrator.workspace.git import find_root


class Task:
    """One run in a batch: a prompt, and the options in which it differs from the other tasks.

    An option that is given here replaces the batch's, but `metadata` is added to the batch's.

    Attributes:
        prompt: What Claude is to do.
        name: The task's name, which must be unique in the batch. A later call finds the task's
            earlier work by it. With None, the batch makes a name from the prompt.
        after: The names of the tasks that must be done first. This one starts from their work.
        only_if: A bash command that says whether the task is needed. It runs in the task's folder
            before Claude does. With exit code 0 the task runs, with 1 it is skipped at no cost, and
            with a higher one it fails.
        output: The type of the value that Claude is to give, as for `run`.
        options: The run options that were given as keywords.
    """

    def __init__(
        self,
        prompt: str,
        name: str | None = None,
        *,
        after: str | Sequence[str] | None = (),
        only_if: str | None = None,
        output: Any = None,
        **options: Unpack[RunOptions],
    ) -> None:
        check_type("A task's prompt", prompt, str)
        check_type("A task's name", name, str | None)
        check_type("after", after, str | Sequence[str] | None)
        check_type("only_if", only_if, str | None)
        self.prompt = prompt
        self.name = name
        self.after = [] if after is None else as_names(after)
        self.only_if = only_if
        self.output = output
        self.options = options

    def __repr__(self) -> str:
        return f"Task({one_line(self.prompt, 50)!r}, name={self.name!r})"


@dataclass(frozen=True)
class Plan:
    """A task that is ready to run. `schema` is that of `output`."""

    name: str
    prompt: str
    output: Any
    schema: dict[str, Any] | None
    config: RunConfig
    after: Sequence[str]
    digests: Digests


@dataclass(frozen=True)
class Given:
    """What a handle knows that the store does not: functions, types and secrets.

    Attributes:
        shared: The options for all tasks. None if the batch was loaded.
        output: The type of the output of a task that has no plan here.
    """

    plans: Mapping[str, Plan] = field(default_factory=dict)
    shared: Mapping[str, Any] | None = None
    output: Any = None

    def plan_of(self, name: str, work: str) -> Plan | None:
        """The task's plan, if it is still for the work that has this digest."""
        plan = self.plans.get(name)
        return plan if plan and plan.digests.work == work else None

    def output_of(self, name: str) -> Any:
        return self.plans[name].output if name in self.plans else self.output


def plans_for(
    tasks: Iterable[str | Task], output: Any, shared: RunOptions
) -> tuple[dict[str, Plan], Graph]:
    """Check every task, so that a fault in the last is found before the first is paid for."""
    if isinstance(tasks, str | bytes | dict) or not isinstance(tasks, Iterable):
        raise InvalidInput(f"tasks must be a list of strings or Tasks, not {brief(tasks)}.")
    check_options(shared, RunOptions)
    listed = [task if isinstance(task, Task) else Task(task) for task in tasks]
    named = dict(zip(_names(listed), listed, strict=True))
    graph = Graph({name: task.after for name, task in named.items()})
    plans: dict[str, Plan] = {}
    # For each task, the repositories in which it or one before it has a worktree.
    worked_in: dict[str, set[Path | None]] = {}
    for name in graph.order:
        task, roots = named[name], set().union(*map(worked_in.__getitem__, graph.after[name]))
        try:
            plans[name] = _plan(name, task, output, shared, roots)
        except OrchestratorError as error:
            error.args = (f"Task {list(named).index(name) + 1} ({one_line(name, 60)!r}): {error}",)
            raise
        config = plans[name].config
        worked_in[name] = roots | ({find_root(config.cwd)} if config.worktree else set())
    return {name: plans[name] for name in named}, graph


def _names(tasks: list[Task]) -> list[str]:
    given = Counter(task.name for task in tasks if task.name is not None)
    if repeated := [name for name, count in given.items() if count > 1]:
        raise InvalidInput(f"Several tasks are named {name_some(repeated)}. Make each name unique.")
    names, taken = [], set(given)
    repeats: Counter[str] = Counter()
    for task in tasks:
        name, stem = task.name, _name_for(task.prompt)
        while name is None or (task.name is None and name in taken):
            repeats[stem] += 1
            name = stem if repeats[stem] == 1 else f"{stem} #{repeats[stem]}"
        taken.add(name)
        names.append(name)
    return names


def _name_for(prompt: str) -> str:
    """It depends on no other task, so that adding one to the list renames none."""
    if one_line(prompt) == prompt:
        return prompt
    end = one_line(prompt.rstrip()[-30:]) if len(prompt) > 70 else ""
    return f"{one_line(prompt, 40 if end else 70)}{end} [{digest(prompt)[:6]}]"


def _plan(
    name: str, task: Task, output: Any, shared: RunOptions, worked_in: set[Path | None]
) -> Plan:
    check_options(task.options, RunOptions, "output", "after", "only_if")
    chosen: dict[str, Any] = {**shared, **task.options}
    # The task's own place stands, and the batch's `cwd` may be there only to name the batch.
    if task.options.get("cwd") and not task.options.get("repo"):
        chosen.pop("repo", None)
    elif chosen.get("repo") and not task.options.get("cwd"):
        chosen.pop("cwd", None)
    metadata = {**(shared.get("metadata") or {}), **(task.options.get("metadata") or {})}
    if shared.get("policy") and chosen.get("policy") != shared["policy"]:
        raise PolicyRefused("A task cannot replace the batch's policy. Leave `policy` out.")
    if chosen.get("detach"):
        raise InvalidInput("One task cannot be detached. Give detach=True to the whole batch.")
    declared = options_of(RunOptions)
    needs_worktree = any(value for key, value in chosen.items() if declared[key].needs_worktree)
    implied = {"worktree": True} if needs_worktree else {}
    config = run_config(task.prompt, {**chosen, "metadata": metadata, **implied})
    if config.may_write or (worked_in and find_root(config.cwd) in worked_in):
        if chosen.get("worktree") is False:
            raise InvalidInput(
                "Tasks that may write, and those after them, run in worktrees. Leave out "
                "worktree=False."
            )
        config = in_worktree(config)
    if task.only_if is not None:
        if config.policy:
            config.policy.check_shell("`only_if`")
        config = config.replace(only_if=step_command("only_if", task.only_if))
    find_cli(config.claude)
    Control(config)
    output = output if task.output is None else task.output
    schema = Checks(config, output, lambda *_: None).schema
    made = digests(task.prompt, schema, config)
    return Plan(name, task.prompt, output, schema, config, task.after, made)
