"""`run_many` and `Batch`."""

from __future__ import annotations

import contextlib
import copy
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, Self, Unpack, cast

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
    check_options,
    check_positive,
    check_type,
    check_wait,
    existing_folder,
)
from claude_orchestrator.claude.callbacks import check_synchronous
from claude_orchestrator.errors import (
    Busy,
    InvalidInput,
    JobNotFound,
    OrchestratorError,
    WaitTimeout,
    error_from_dict,
)
from claude_orchestrator.git.commits import delete_branch
from claude_orchestrator.jobs import locks, store
from claude_orchestrator.local.options import RunOptions
from claude_orchestrator.text import dollars


class BatchOptions(RunOptions, total=False):
    """A batch's own options, and the run options that its tasks share. See docs/batches.md."""

    name: str | None
    concurrency: int
    max_total_cost_usd: float | None
    on_usage_limit: Literal["stop", "wait"]
    retry_failed: bool
    on_outcome: Callable[[Outcome], object] | None
    cluster: Any
    output: Any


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
        _check(options)
        own = ("progress", *(BatchOptions.__optional_keys__ - RunOptions.__optional_keys__))
        shared = cast(RunOptions, {k: v for k, v in options.items() if k not in own})
        plans = plans_for(tasks, options.get("output"), shared)
        if (client := options.get("cluster")) is not None:
            plans = plans_for_cluster(plans, client)
        name = (
            options.get("name") or f"batch-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        )
        ledger = Ledger(name, existing_folder("cwd", options.get("cwd")))
        batch = cls(ledger, {plan.name: plan.output for plan in plans}.get)
        on_outcome = options.get("on_outcome") or (lambda _: None)
        settings = Settings(
            concurrency=options.get("concurrency", 4),
            budget=options.get("max_total_cost_usd"),
            wait_for_limit=options.get("on_usage_limit") == "wait",
            progress=options.get("progress", True),
            on_end=lambda entry: on_outcome(batch._outcome(copy.deepcopy(entry))),
        )
        with contextlib.ExitStack() as resources, store.storing(ledger.folder):
            resources.enter_context(ledger.holding())
            ledger.cancel_request.unlink(missing_ok=True)
            resuming.forget_if_discarded(ledger)
            bases = resuming.take_bases(ledger, plans)
            entries = resuming.open_entries(ledger, plans, options.get("retry_failed", False))
            ledger.update(order=[plan.name for plan in plans], ended_at=None, stopped=None)
            if options.get("name"):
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
        if not (ledger.exists() and "order" in ledger.read()):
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
        record = self._ledger.read().get("stopped")
        return error_from_dict(record) if record else None

    @property
    def cost_usd(self) -> float:
        """All that its tasks are known to have cost, in earlier calls too."""
        return known_cost(self._entries())

    def wait(self, timeout: float | None = None) -> Self:
        """Return the batch once it has ended. Raises WaitTimeout if `timeout` passes first."""
        check_wait(timeout)
        give_up = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not self._runner.ended.is_set() if self._runner else self.running:
            if time.monotonic() >= give_up:
                raise WaitTimeout(f"The batch {self.name!r} is still running. Wait again.")
            (self._runner.ended.wait if self._runner else time.sleep)(locks.POLL_SECONDS)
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
            for entry in map(resuming.settle, ledger.all_entries()):
                for branch, root in entry.branches.items():
                    delete_branch(Path(root), branch)
                entry.branch, entry.branches = None, {}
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
        return write_report(Path(path or "batch-report.html").expanduser(), self, self._entries())

    def __iter__(self) -> Iterator[Outcome]:
        return map(self._outcome, self._entries())

    def __len__(self) -> int:
        return len(self._ledger.read()["order"])

    def __contains__(self, name: object) -> bool:
        return name in self._ledger.read()["order"]

    def __getitem__(self, key: str | int) -> Outcome:
        """A task by its name, or by its place."""
        order = self._ledger.read()["order"]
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
        entries = self._entries()
        counts = counts_text(entry.status for entry in entries)
        return f"<Batch {self.name!r}: {counts}, cost {dollars(known_cost(entries))}>"

    def _repr_html_(self) -> str:
        from claude_orchestrator.batch.views import batch_view

        return batch_view(self)

    def _entries(self, names: list[str] | None = None) -> list[Entry]:
        found = filter(None, map(self._ledger.entry, names or self._ledger.read()["order"]))
        entries = list(found)
        if any(entry.status == "running" for entry in entries):
            # With the lock in hand, nobody can be running those tasks any more.
            with contextlib.suppress(Busy), self._ledger.holding(wait=0):
                fresh = filter(None, (self._ledger.entry(entry.name) for entry in entries))
                return list(map(resuming.settle, fresh))
        return entries

    def _outcome(self, entry: Entry) -> Outcome:
        return Outcome(entry, self._output_of(entry.name))


def _check(options: BatchOptions) -> None:
    check_options(options, BatchOptions)
    check_positive("concurrency", options.get("concurrency"))
    check_positive("max_total_cost_usd", options.get("max_total_cost_usd"))
    check_synchronous("on_outcome", options.get("on_outcome"))
    if options.get("name") == "":
        raise InvalidInput("The batch's name is empty. Give it one, or leave `name` out.")
