"""`run_many` and `Batch`."""

from __future__ import annotations

import contextlib
import copy
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self, Unpack, cast

from claude_orchestrator.batch import resuming
from claude_orchestrator.batch.cluster import Cluster, plans_for_cluster
from claude_orchestrator.batch.here import Here
from claude_orchestrator.batch.ledger import Entry, Ledger
from claude_orchestrator.batch.merging import Merged, merge_done
from claude_orchestrator.batch.outcome import Outcome
from claude_orchestrator.batch.progress import counts_text, known_cost, resume_advice
from claude_orchestrator.batch.runner import Runner, Settings
from claude_orchestrator.batch.task import Task, plans_for
from claude_orchestrator.checking import (
    StrPath,
    check_type,
    check_wait,
    existing_folder,
)
from claude_orchestrator.claude.options.callbacks import synchronous
from claude_orchestrator.errors import (
    Busy,
    InvalidInput,
    JobNotFound,
    OrchestratorError,
    StoreError,
    WaitTimeout,
)
from claude_orchestrator.headless.options import RunOptions
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.deadline import poll
from claude_orchestrator.options import Option, check_options, options_of, parsed, positive
from claude_orchestrator.text import dollars
from claude_orchestrator.workspace.commits import delete_branch


class BatchOptions(RunOptions, total=False):
    """A batch's own options, and the run options that its tasks share."""

    name: str | None
    """The name by which a later call goes on with the batch. It belongs to the repository that
    holds `cwd`, and one process at a time runs it. By default one is made up."""

    concurrency: Annotated[int, Option(default=4, parse=positive)]
    """How many tasks run at once. The default is 4."""

    max_total_cost_usd: Annotated[float | None, Option(parse=positive)]
    """The budget for all tasks, over all calls with this name."""

    on_usage_limit: Annotated[Literal["stop", "wait"], Option(default="stop")]
    """`"stop"`, the default, or `"wait"`: sleep until the limit lifts, and go on."""

    retry_failed: Annotated[bool, Option(default=False)]
    """Also run the tasks that failed in an earlier call."""

    on_outcome: Annotated[Callable[[Outcome], object] | None, Option(parse=synchronous)]
    """A function that is given each outcome, reused ones too, one at a time, in a thread. If it
    raises, the batch stops."""

    cluster: Any
    """A `dask.distributed.Client` on whose workers the tasks run."""

    output: Any
    """The type of each task's `output`, as for `run`."""


def run_many(tasks: Iterable[str | Task], **options: Unpack[BatchOptions]) -> Batch:
    """Run the tasks, some at a time, and wait. One task's failure never raises.

    Ctrl-C cancels what runs and keeps what is done; the same call with the same `name` goes on.
    """
    with Batch.start(tasks, **options) as batch:
        return batch.wait()


class Batch:
    """A view of a batch in the store. Iterating gives each task's Outcome, in the order given.

    Leaving its `with` block cancels what still runs.
    """

    def __init__(self, ledger: Ledger, output_of: Callable[[str], Any]) -> None:
        self._ledger = ledger
        self._output_of = output_of
        self._runner: Runner | None = None

    @classmethod
    def start(cls, tasks: Iterable[str | Task], **options: Unpack[BatchOptions]) -> Self:
        """`run_many` without the wait. Every task is checked before the first one starts."""
        check_options(options, BatchOptions)
        own = options_of(BatchOptions).keys() - options_of(RunOptions).keys()
        values = parsed({k: v for k, v in options.items() if k in own}, BatchOptions)
        if values["name"] == "":
            raise InvalidInput("The batch's name is empty. Give it one, or leave `name` out.")
        shared = cast(RunOptions, {k: v for k, v in options.items() if k not in {"progress", *own}})
        plans = plans_for(tasks, values["output"], shared)
        if (client := values["cluster"]) is not None:
            plans = plans_for_cluster(plans, client)
        name = values["name"] or f"batch-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        ledger = Ledger(name, existing_folder("cwd", options.get("cwd")))
        batch = cls(ledger, {plan.name: plan.output for plan in plans}.get)
        on_outcome = values["on_outcome"] or (lambda _: None)
        settings = Settings(
            concurrency=values["concurrency"],
            budget=values["max_total_cost_usd"],
            wait_for_limit=values["on_usage_limit"] == "wait",
            progress=options.get("progress", True),
            on_end=lambda entry: on_outcome(batch._outcome(copy.deepcopy(entry))),
        )
        with contextlib.ExitStack() as resources, store.storing(ledger.folder):
            resources.enter_context(ledger.holding())
            ledger.cancel_request.unlink(missing_ok=True)
            resuming.forget_if_discarded(ledger)
            bases = resuming.take_bases(ledger, plans)
            entries = resuming.open_entries(ledger, plans, values["retry_failed"])
            ledger.update(order=[plan.name for plan in plans], ended_at=None, stopped=None)
            if values["name"]:
                ledger.keep.touch()
            place = Here(ledger.key) if client is None else Cluster(client, ledger)
            pairs = list(zip(plans, entries, strict=True))
            batch._runner = Runner(ledger, pairs, bases, place, settings)
            batch._runner.start(resources)
        return batch

    @classmethod
    def load(cls, name: str, cwd: StrPath | None = None, *, output: Any = None) -> Self:
        """Read a batch that any process started. It runs nothing. `output` types its values."""
        check_type("name", name, str)
        ledger = Ledger(name, existing_folder("cwd", cwd))
        if not (ledger.exists() and ledger.read().order is not None):
            raise JobNotFound(
                f"There is no batch {name!r} for {ledger.root}. Check the name, and pass the "
                "`cwd` that the batch was started with."
            )
        return cls(ledger, lambda _: output)

    @property
    def name(self) -> str:
        return self._ledger.name

    @property
    def running(self) -> bool:
        return self._ledger.is_running()

    @property
    def stopped_by(self) -> OrchestratorError | None:
        """Why the latest call ended before all its tasks had run."""
        stored = self._ledger.read().stopped
        return stored.rebuilt() if stored else None

    @property
    def cost_usd(self) -> float:
        """All that its tasks are known to have cost, in earlier calls too."""
        return known_cost(self._entries())

    def wait(self, timeout: float | None = None) -> Self:
        """Return the batch once it has ended. Raises WaitTimeout if `timeout` passes first."""
        check_wait(timeout)
        if self._runner:
            ended = poll(self._runner.ended.is_set, timeout, pause=self._runner.ended.wait)
        else:
            ended = poll(lambda: not self.running, timeout)
        if not ended:
            raise WaitTimeout(f"The batch {self.name!r} is still running. Wait again.")
        if self._runner and self._runner.error:
            raise self._runner.error
        return self

    def cancel(self) -> None:
        """Stop what runs, keep what is done, and return once the processes are gone."""
        if self._runner:
            self._runner.cancel()
        elif self.running:
            with store.storing(self._ledger.folder):
                self._ledger.cancel_request.touch()
            self.wait()

    def apply(self) -> Merged:
        """Merge the done tasks' branches into the checkout's files. A conflict skips its task."""
        return merge_done(self)

    def discard(self) -> None:
        """Delete the batch's branches and free its name. It stays readable until that is reused."""
        ledger = self._ledger
        with ledger.holding(), store.storing(ledger.folder):
            ledger.read()  # If it is damaged, nothing is deleted.
            for entry in map(resuming.settle, ledger.all_entries()):
                for branch, root in entry.branches.items():
                    delete_branch(Path(root), branch)
                entry.branch, entry.branches = None, {}
                # Its work is gone, even if the batch's record never comes to say so.
                entry.final = entry.paused = False
                ledger.save(entry)
            Here(ledger.key).close()
            resuming.drop_base_refs(ledger)
            ledger.update(discarded=True)
            ledger.keep.unlink(missing_ok=True)

    def to_dicts(self) -> list[dict[str, Any]]:
        """A flat row for each task, as `pandas.DataFrame` takes them."""
        return [outcome.to_dict() for outcome in self]

    def report(self, path: StrPath | None = None) -> Path:
        """Write one self-contained HTML page, by default `batch-report.html`. Returns its path."""
        from claude_orchestrator.batch.views import write_report

        check_type("path", path, StrPath | None)
        target = Path(path or "batch-report.html").expanduser()
        return write_report(target, self.name, self.stopped_by, self._entries())

    def __iter__(self) -> Iterator[Outcome]:
        return map(self._outcome, self._entries())

    def __len__(self) -> int:
        return len(self._order())

    def __contains__(self, name: object) -> bool:
        return name in self._order()

    def __getitem__(self, key: str | int) -> Outcome:
        """A task by its name, or by its place."""
        order = self._order()
        if isinstance(key, str) and key not in order:
            raise KeyError(key)
        return self._outcome(self._entries([key if isinstance(key, str) else order[key]])[0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, raised: BaseException | None, __: object) -> None:
        if isinstance(raised, KeyboardInterrupt):
            raised.add_note(resume_advice(self.name))
        if self._runner:
            self._runner.cancel()

    def __repr__(self) -> str:
        try:
            entries = self._stored(self._order())
        except StoreError:
            return f"<Batch {self.name!r}: damaged>"
        lost = ", lost" if self._is_lost(entries) else ""
        counts = counts_text(entry.status for entry in entries)
        return f"<Batch {self.name!r}: {counts}{lost}, cost {dollars(known_cost(entries))}>"

    def _repr_html_(self) -> str | None:
        from claude_orchestrator.batch.views import batch_view

        try:
            entries = self._stored(self._order())
        except StoreError:
            return None
        if self._is_lost(entries):
            return None  # The notebook then shows `repr`.
        return batch_view(self.name, list(map(self._outcome, entries)), known_cost(entries))

    def _order(self) -> list[str]:
        return self._ledger.read().order or []

    def _stored(self, names: list[str]) -> list[Entry]:
        return list(map(self._ledger.entry, names))

    def _is_lost(self, entries: list[Entry]) -> bool:
        return any(entry.status == "running" for entry in entries) and not self.running

    def _entries(self, names: list[str] | None = None) -> list[Entry]:
        names = names or self._order()
        entries = self._stored(names)
        if any(entry.status == "running" for entry in entries):
            # With the lock in hand, nobody can be running those tasks any more.
            with contextlib.suppress(Busy), self._ledger.holding(wait=0):
                return list(map(resuming.settle, self._stored(names)))
        return entries

    def _outcome(self, entry: Entry) -> Outcome:
        return Outcome(entry, self._output_of(entry.name))
