"""The tasks of a batch, as given and as checked."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Unpack

from claude_orchestrator.checking import check_type
from claude_orchestrator.claude.locate import find_cli
from claude_orchestrator.claude.options.callbacks import Hook
from claude_orchestrator.claude.options.shared import in_worktree
from claude_orchestrator.claude.stream.protocol import image_block
from claude_orchestrator.errors import InvalidInput, OrchestratorError, PolicyRefused, name_some
from claude_orchestrator.headless.handlers import Checks, Control
from claude_orchestrator.headless.options import RunConfig, RunOptions, as_json, run_config
from claude_orchestrator.options import check_options, options_of
from claude_orchestrator.text import brief, one_line


class Task:
    """One run in a batch. Its options override the batch's, and its metadata adds to the batch's.

    Args:
        name: Any text that is unique in the batch. By default, the prompt, shortened.
    """

    def __init__(
        self,
        prompt: str,
        name: str | None = None,
        *,
        output: Any = None,
        **options: Unpack[RunOptions],
    ) -> None:
        check_type("A task's prompt", prompt, str)
        check_type("A task's name", name, str | None)
        self.prompt = prompt
        self.name = name
        self.output = output
        self.options = options

    def __repr__(self) -> str:
        return f"Task({one_line(self.prompt, 50)!r}, name={self.name!r})"


@dataclass(frozen=True)
class Plan:
    """A task that is ready to run.

    Attributes:
        work: A digest of all that decides what Claude is asked to do.
        limits: A digest of the limits, which matter only to a task that failed.
    """

    name: str
    prompt: str
    output: Any
    config: RunConfig
    work: str
    limits: str


def plans_for(tasks: Iterable[str | Task], output: Any, shared: RunOptions) -> list[Plan]:
    """Check every task, so that a fault in the last is found before the first is paid for."""
    if isinstance(tasks, str | bytes | dict) or not isinstance(tasks, Iterable):
        raise InvalidInput(f"tasks must be a list of strings or Tasks, not {brief(tasks)}.")
    check_options(shared, RunOptions)
    listed = [task if isinstance(task, Task) else Task(task) for task in tasks]
    plans = []
    for number, (name, task) in enumerate(zip(_names(listed), listed, strict=True), 1):
        try:
            plans.append(_plan(name, task, output if task.output is None else task.output, shared))
        except OrchestratorError as error:
            error.args = (f"Task {number} ({one_line(name, 60)!r}): {error}",)
            raise
    return plans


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
    return f"{one_line(prompt, 40 if end else 70)}{end} [{_digest(prompt)[:6]}]"


def _plan(name: str, task: Task, output: Any, shared: RunOptions) -> Plan:
    check_options(task.options, RunOptions, "output")
    chosen: dict[str, Any] = {**shared, **task.options}
    metadata = {**(shared.get("metadata") or {}), **(task.options.get("metadata") or {})}
    if shared.get("policy") and chosen.get("policy") != shared["policy"]:
        raise PolicyRefused("A task cannot replace the batch's policy. Leave `policy` out.")
    if chosen.get("detach"):
        raise InvalidInput("A batch cannot be detached. Run it in tmux, and resume it by its name.")
    declared = options_of(RunOptions)
    needs_worktree = any(value for key, value in chosen.items() if declared[key].needs_worktree)
    implied = {"worktree": True} if needs_worktree else {}
    config = run_config(task.prompt, {**chosen, "metadata": metadata, **implied})
    if config.may_write:
        if chosen.get("worktree") is False:
            raise InvalidInput("Tasks that may write run in worktrees. Leave out worktree=False.")
        config = in_worktree(config)
    find_cli(config.claude)
    Control(config)
    schema = Checks(config, output, lambda *_: None).schema
    work = _digest([task.prompt, schema, _work_of(config)])
    limits = _digest([config.given.get(k) for k in declared if declared[k].decides == "limit"])
    return Plan(name, task.prompt, output, config, work, limits)


def _work_of(config: RunConfig) -> dict[str, Any]:
    """Stored batches hold the digest of this, so a task's must stay the same in every version."""
    declared = options_of(RunOptions)
    work = {k: v for k, v in config.given.items() if declared[k].decides == "work"}
    work = {k: v for k, v in work.items() if (v is False if declared[k].default is True else v)}
    # Tokens are renewed between calls, and must not be stored even as a digest.
    return {**work, "env": sorted(config.env), "images": list(map(image_block, config.images))}


def _digest(value: Any) -> str:
    text = json.dumps(as_json(value), sort_keys=True, default=_identity)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _identity(function: Any) -> Any:
    """What stays the same about a function from one process to the next: its name and source."""
    if isinstance(function, Hook):
        return [function.function, function.matcher]
    if isinstance(function, functools.partial):
        given = (*function.args, *function.keywords.values())
        return [function.func, [value for value in given if isinstance(value, str | int | float)]]
    name = getattr(function, "__name__", type(function).__name__)
    # A lambda's source is its whole line, which holds other arguments too.
    with contextlib.suppress(OSError, TypeError, SyntaxError, ValueError):
        words = [v for v in inspect.getclosurevars(function).nonlocals.values() if type(v) is str]
        if name != "<lambda>":
            return [name, words, inspect.getsource(function)]
        constants = [c for c in function.__code__.co_consts if isinstance(c, str | int | float)]
        return [words, constants, function.__code__.co_names]
    return name
