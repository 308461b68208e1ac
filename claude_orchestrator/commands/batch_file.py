"""A batch file, as the tasks and the options of `run_many`."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import claude_orchestrator as co
from claude_orchestrator.checking import check_size, check_type, existing_folder, suggest
from claude_orchestrator.commands.items import items_of
from claude_orchestrator.commands.placeholders import filled, has_placeholder
from claude_orchestrator.commands.plain_options import as_options, plain_options, with_added
from claude_orchestrator.commands.reading import read_file
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.options import check_options
from claude_orchestrator.text import brief

# The arguments of a `Task` that are no run options.
_OF_TASK = {"prompt": str, "after": str | Sequence[str], "only_if": str}
_OF_FILE = {**_OF_TASK, "each": str | Sequence[str], "tasks": Sequence[Mapping[str, Any]]}
_MOST_BYTES = 20_000_000


def read_batch(path: str, flags: Mapping[str, Any]) -> tuple[list[co.Task], dict[str, Any]]:
    """Read the tasks and options. `flags` replace the file's values, and add to its lists."""
    text = read_file(path)
    try:
        data = {"name": Path(path).stem, **_parsed(text)}
        _check_keys(data, _OF_FILE, co.BatchOptions)
        return _tasks_and_options(with_added(data, flags), flags)
    except InvalidInput as error:
        error.args = (f"{path}: {error}",)
        raise


def _parsed(text: str) -> dict[str, Any]:
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # In ASCII, so that a curly quote or a no-break space can be seen.
        number = re.search(r"at line (\d+)", str(error))
        line = f": {text.split(chr(10))[int(number[1]) - 1][:100]!a}" if number else ""
        raise InvalidInput(
            f"This is not TOML. {error}{line}. Text goes in straight quotes, and in single ones if "
            "it has a backslash."
        ) from None
    check_size("The file", data, _MOST_BYTES)
    return data


def _check_keys(data: Mapping[str, Any], own: Mapping[str, Any], declared: type) -> None:
    known = {*own, *plain_options(declared)}
    for key in (key for key in data if key not in known):
        if key in {*_OF_FILE, *plain_options(co.BatchOptions)}:
            raise InvalidInput(f"The key {key!r} is the batch's. Move it above the first table.")
        raise InvalidInput(f"Unknown key {brief(key)}. {suggest(key, known)}")
    for key, hint in {**own, "output": Mapping[str, Any]}.items():
        if key in data:
            check_type(key, data[key], hint)
    # Those with a placeholder are checked once it is filled in.
    options = {
        k: v for k, v in data.items() if k not in (*own, "output") and not has_placeholder(v)
    }
    check_options(as_options(options, declared), declared)


def _tasks_and_options(
    data: dict[str, Any], flags: Mapping[str, Any]
) -> tuple[list[co.Task], dict[str, Any]]:
    each, tables = data.pop("each", None), data.pop("tasks", [])
    template = {k: v for k, v in data.items() if k in _OF_TASK or has_placeholder(v)}
    shared = {key: value for key, value in data.items() if key not in template}
    if each is None and ("prompt" in template or not tables):
        raise InvalidInput(
            "There is no task to run. Give the keys prompt and each, or prompt with the flag "
            "--each, or give each task a [[tasks]] table that has its prompt."
        )
    if each is None and "after" in template:
        raise InvalidInput("after is for the tasks of each. Move it into a [[tasks]] table.")
    tasks = [] if each is None else _item_tasks(template, each, shared.get("cwd"))
    for number, table in enumerate(tables, 1):
        try:
            tasks.append(_table_task(table, template, flags))
        except InvalidInput as error:
            error.args = (f"In [[tasks]] number {number}: {error}",)
            raise
    return tasks, as_options(shared, co.BatchOptions)


def _item_tasks(template: dict[str, Any], each: str | list[str], cwd: str | None) -> list[co.Task]:
    if "prompt" not in template:
        raise InvalidInput('each needs a prompt. Add one, such as prompt = "Port {item}".')
    if not has_placeholder(template):
        raise InvalidInput("With each, the tasks would all be alike. Put {item} in the prompt.")
    for key in template.keys() - {*_OF_TASK, *plain_options(co.RunOptions)}:
        raise InvalidInput(f"{key} is the whole batch's, so it cannot hold {{item}} or {{stem}}.")
    items = items_of([each] if isinstance(each, str) else each, existing_folder("cwd", cwd))
    return [
        _task({"name": item, **{key: filled(key, value, item) for key, value in template.items()}})
        for item in items
    ]


def _table_task(
    table: Mapping[str, Any], template: Mapping[str, Any], flags: Mapping[str, Any]
) -> co.Task:
    _check_keys(table, {**_OF_TASK, "name": str}, co.RunOptions)
    if "prompt" not in table:
        raise InvalidInput("The key prompt is missing. Add it.")
    # What the items come after is one of these tasks.
    defaults = {key: value for key, value in template.items() if key not in (*table, "after")}
    for key in (key for key, value in defaults.items() if has_placeholder(value)):
        raise InvalidInput(
            f"This task has no item for the {{item}} or {{stem}} in {key}. Give it its own {key}."
        )
    own = {key: flags[key] for key in table.keys() & flags.keys() - {"name"}}
    for key in (key for key, value in own.items() if has_placeholder(value)):
        raise InvalidInput(f"This task has no item for the {{item}} or {{stem}} in the flag {key}.")
    return _task({**defaults, **with_added(table, own)})


def _task(data: Mapping[str, Any]) -> co.Task:
    return co.Task(**as_options(data, co.RunOptions))
