"""A batch's options, and all that happens between a call with them and its first task."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, cast

from claude_orchestrator.batch import reuse
from claude_orchestrator.batch.bases import take_bases
from claude_orchestrator.batch.cluster import plans_for_cluster
from claude_orchestrator.batch.detached import pickled
from claude_orchestrator.batch.folder import CHECK_OPTIONS, BatchFolder
from claude_orchestrator.batch.graph import Graph, as_names, check_names
from claude_orchestrator.batch.outcome import Outcome
from claude_orchestrator.batch.runner import Call
from claude_orchestrator.batch.task import Given, Plan, Task, plans_for
from claude_orchestrator.checking import existing_folder
from claude_orchestrator.claude.options.schema import SchemaOfType
from claude_orchestrator.claude.options.shared import check_detachable
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.headless.options import RunOptions, for_store
from claude_orchestrator.options import Option, check_options, options_of, parsed, positive
from claude_orchestrator.workspace.commits import starting_commit
from claude_orchestrator.workspace.git import find_root


class BatchOptions(RunOptions, total=False):
    """The options of `run_many`: these, and all of `RunOptions`, which apply to every task."""

    name: str | None
    """The batch's name. A later call with the same name, in the same repository, goes on where this
    one stopped. Only one process at a time can run it. By default a name is made up."""

    concurrency: Annotated[int, Option(default=4, parse=positive)]
    """How many tasks run at once. The default is 4. If they are more than the machine's cores,
    their starts are a moment apart."""

    max_total_cost_usd: Annotated[float | None, Option(parse=positive)]
    """The budget in dollars for all tasks together. What earlier calls with this name spent counts
    too. Each running task may go past it by one model call."""

    on_usage_limit: Annotated[Literal["stop", "wait"], Option(default="stop")]
    """What to do when your plan's usage limit is reached. `"stop"`, the default, ends the batch.
    `"wait"` sleeps until the limit lifts, and then goes on."""

    retry_failed: Annotated[bool, Option(default=False)]
    """Run the tasks that failed in an earlier call again. By default they stay failed."""

    limit: Annotated[int | None, Option(parse=positive)]
    """Run only this many tasks from the start of the list, as a trial. The rest stay
    `"pending"`."""

    only: Annotated[str | Sequence[str] | None, Option(parse=lambda _, n: as_names(n))]
    """Run just the tasks with these names. They are run even if they failed before, and the others
    are left as they are."""

    max_failures: Annotated[int | None, Option(parse=positive)]
    """Start no further task once this many have failed in a row."""

    rebase: Annotated[bool, Option(default=False)]
    """Take a new starting point for the tasks that still have to run. It is the checkout, or
    `base`, as it is now. By default all tasks start from where the first call did."""

    on_outcome: Callable[[Outcome], object] | None
    """A function that is called with each task's `Outcome` as the task ends. It gets the reused
    ones too, one at a time, in another thread. If it raises, the batch stops."""

    cluster: Any
    """A `dask.distributed.Client` on whose workers the tasks run."""

    output: Any
    """The type of the value that each task is to give, as for `run`."""


class Request(NamedTuple):
    """A call that has been checked. `values` are those of the batch's own options."""

    folder: BatchFolder
    given: Given
    graph: Graph
    values: dict[str, Any]


def checked_request(tasks: Iterable[str | Task], options: BatchOptions) -> Request:
    """It changes nothing."""
    check_options(options, BatchOptions)
    own = (options_of(BatchOptions).keys() - options_of(RunOptions).keys()) | {"detach", "progress"}
    chosen = {"progress": True, **{k: v for k, v in options.items() if k in own}}
    values = parsed(chosen, BatchOptions)
    if values["name"] == "":
        raise InvalidInput("The batch's name is empty. Give it one, or leave `name` out.")
    shared = {k: v for k, v in options.items() if k not in own}
    plans, graph = plans_for(tasks, values["output"], cast(RunOptions, shared))
    check_names("`only`", values["only"] or (), plans)
    if values["detach"]:
        _check_detachable(values, plans)
    if values["cluster"] is not None:
        plans = plans_for_cluster(plans, values["cluster"])
    name = values["name"] or f"batch-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    cwd = existing_folder("cwd", options.get("cwd"))
    # Each task has it in its plan, without any password.
    shared.pop("repo", None)
    shared |= {
        "cwd": cwd,
        "add_dirs": [existing_folder("add_dirs", p) for p in options.get("add_dirs") or ()],
    }
    return Request(BatchFolder.named(name, cwd), Given(plans, shared), graph, values)


def open_call(request: Request) -> Call:
    """Store what is to run. The batch's lock must be held."""
    folder, given, graph, values = request
    selection = _selection(request)
    names = [name for name in graph.order if name in selection.names]
    folder.cancel_request.unlink(missing_ok=True)
    reuse.forget_if_discarded(folder)
    bases = take_bases(folder, given.plans, afresh=values["rebase"])
    records = reuse.open_records(folder, given.plans, graph, selection)
    folder.update(
        order=list(given.plans),
        selected=None if len(names) == len(records) else names,
        ended_at=None,
        stopped=None,
        concurrency=values["concurrency"],
        budget=values["max_total_cost_usd"],
        options=for_store({k: v for k, v in (given.shared or {}).items() if k in CHECK_OPTIONS}),
    )
    if values["name"]:
        folder.keep.touch()
    return Call(
        folder=folder,
        plans={n: _without_type(p) if values["detach"] else p for n, p in given.plans.items()},
        graph=graph,
        records=records,
        bases=bases,
        selection=selection,
        concurrency=values["concurrency"],
        budget=values["max_total_cost_usd"],
        max_failures=values["max_failures"],
        wait_for_limit=values["on_usage_limit"] == "wait",
        progress=values["progress"] or values["detach"],
    )


def preview(request: Request) -> dict[str, tuple[str, str | None]]:
    """For each task, "run" if the call would run it, or else the status that it would keep.

    With that comes the reason, if the task had ended and its result no longer stands.
    """
    folder, given, graph, _ = request
    selection, stored = _selection(request), reuse.readable_records(folder, given.plans)
    for cwd, base in {
        (p.config.cwd, p.config.base) for p in given.plans.values() if not p.config.repo
    }:
        if base and (root := find_root(cwd)):
            starting_commit(root, base)
    changed = {name: reuse.what_changed(stored[name], given.plans[name]) for name in stored}
    records = reuse.settled_records(stored.get, given.plans, graph, selection)
    return {
        name: (
            "run" if name in selection.names and not record.reused else record.status,
            None if record.reused else changed.get(name),
        )
        for name, record in records.items()
    }


def _selection(request: Request) -> reuse.Selection:
    values = request.values
    only = None if values["only"] is None else set(values["only"])
    names = [name for name in request.graph.order if only is None or name in only]
    chosen = frozenset(names[: values["limit"]])
    return reuse.Selection(chosen, only is not None, values["retry_failed"], values["rebase"])


def _check_detachable(values: Mapping[str, Any], plans: Mapping[str, Plan]) -> None:
    for name in (name for name in ("on_outcome", "cluster") if values[name] is not None):
        raise InvalidInput(
            f"detach=True cannot be used with `{name}`, which lives in this process. Leave out "
            "one of the two."
        )
    for plan in plans.values():
        check_detachable(plan.config)
        pickled(_without_type(plan))


def _without_type(plan: Plan) -> Plan:
    """Another process cannot import a type that a script or a notebook defines."""
    if plan.schema is None or isinstance(plan.output, Mapping):
        return plan
    return dataclasses.replace(plan, output=SchemaOfType(plan.schema))
