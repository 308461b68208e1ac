"""`run_many` and `Batch`."""

from __future__ import annotations

import contextlib
import copy
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, Unpack, cast

from claude_orchestrator import loops
from claude_orchestrator.batch import resuming
from claude_orchestrator.batch.cluster import Cluster, plans_for_cluster
from claude_orchestrator.batch.folder import BatchFolder, TaskRecord, known_cost
from claude_orchestrator.batch.merging import Merged, merge_done
from claude_orchestrator.batch.outcome import Outcome
from claude_orchestrator.batch.runner import Runner, Settings
from claude_orchestrator.batch.task import Task, plans_for
from claude_orchestrator.batch.this_machine import ThisMachine
from claude_orchestrator.batch.views import batch_view, counts_text, resume_advice, write_report
from claude_orchestrator.checking import (
    StrPath,
    check_type,
    check_wait,
    existing_folder,
)
from claude_orchestrator.errors import (
    Cancelled,
    InvalidInput,
    JobLost,
    JobNotFound,
    OrchestratorError,
    StoreError,
    WaitTimeout,
)
from claude_orchestrator.headless.options import RunOptions
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.deadline import poll
from claude_orchestrator.jobs.job import Job
from claude_orchestrator.options import (
    Option,
    check_options,
    options_of,
    parsed,
    positive,
)
from claude_orchestrator.text import dollars
from claude_orchestrator.workspace.branches import delete_branch, tip_to_discard

BatchStatus = Literal["running", "done", "failed", "cancelled"]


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

    on_outcome: Callable[[Outcome], object] | None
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
    with Batch._start(tasks, options, blocks=True) as batch:
        return batch.wait()


class Batch(Job):
    """A view of a batch in the store. Iterating gives each task's Outcome, in the order given.

    The `status` and `error` of a handle from `start` are those of its own call, and leaving its
    `with` block cancels that call. Any other handle follows the latest call, and only `cancel`
    stops that.
    """

    def __init__(self, folder: BatchFolder, output_of: Callable[[str], Any]) -> None:
        self._folder = folder
        self._output_of = output_of
        self._runner: Runner | None = None
        self._callback_loops: Sequence[loops.Loop] = ()

    @classmethod
    def start(cls, tasks: Iterable[str | Task], **options: Unpack[BatchOptions]) -> Self:
        """Check every task, start the batch as `run_many` does, and return without waiting."""
        return cls._start(tasks, options, blocks=False)

    @classmethod
    def _start(cls, tasks: Iterable[str | Task], options: BatchOptions, *, blocks: bool) -> Self:
        check_options(options, BatchOptions)
        own = options_of(BatchOptions).keys() - options_of(RunOptions).keys()
        values = parsed({k: v for k, v in options.items() if k in own}, BatchOptions)
        if values["name"] == "":
            raise InvalidInput("The batch's name is empty. Give it one, or leave `name` out.")
        shared = cast(RunOptions, {k: v for k, v in options.items() if k not in {"progress", *own}})
        plans = plans_for(tasks, values["output"], shared)
        if (client := values["cluster"]) is not None:
            plans = plans_for_cluster(plans, client)
        loop = loops.loop_for([values["on_outcome"]])
        in_use = [loop, *(plan.config.loop for plan in plans)]
        if blocks:
            loops.check_may_block(*in_use)
        name = values["name"] or f"batch-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        folder = BatchFolder.named(name, existing_folder("cwd", options.get("cwd")))
        batch = cls(folder, {plan.name: plan.output for plan in plans}.get)
        batch._callback_loops = in_use
        on_outcome = values["on_outcome"] or (lambda _: None)
        settings = Settings(
            concurrency=values["concurrency"],
            budget=values["max_total_cost_usd"],
            wait_for_limit=values["on_usage_limit"] == "wait",
            progress=options.get("progress", True),
            on_end=lambda record: loops.called(
                loop, on_outcome, batch._outcome(copy.deepcopy(record))
            ),
        )
        with contextlib.ExitStack() as resources, store.storing(folder.path):
            resources.enter_context(folder.holding())
            folder.cancel_request.unlink(missing_ok=True)
            resuming.forget_if_discarded(folder)
            bases = resuming.take_bases(folder, plans)
            records = resuming.open_records(folder, plans, values["retry_failed"])
            folder.update(order=[plan.name for plan in plans], ended_at=None, stopped=None)
            if values["name"]:
                folder.keep.touch()
            place = ThisMachine(folder.key) if client is None else Cluster(client, folder)
            pairs = list(zip(plans, records, strict=True))
            batch._runner = Runner(folder, pairs, bases, place, settings)
            batch._runner.start(resources)
        return batch

    @classmethod
    def load(cls, name: str, cwd: StrPath | None = None, *, output: Any = None) -> Self:
        """Read a batch that any process started. It runs nothing. `output` types its values."""
        check_type("name", name, str)
        folder = BatchFolder.named(name, existing_folder("cwd", cwd))
        if not (folder.exists() and folder.read().order is not None):
            raise JobNotFound(
                f"There is no batch {name!r} for {folder.root}. Check the name, and pass the "
                "`cwd` that the batch was started with."
            )
        return cls(folder, lambda _: output)

    @classmethod
    def attach(cls, job_id: str) -> Self:
        """Read a batch as `load` does, given its `job_id`."""
        check_type("job_id", job_id, str)
        folder = BatchFolder.find(job_id.strip().removeprefix("batch_"))
        if folder is None:
            raise JobNotFound(
                f"No batch has the job_id {job_id!r:.80}. Batch.list() gives the batches, and "
                "Batch.load() takes a name."
            )
        return cls(folder, lambda _: None)

    @property
    def name(self) -> str:
        return self._folder.name

    @property
    def job_id(self) -> str:
        """The id for `attach`. It is the same in every call with this name and repository."""
        return f"batch_{self._folder.key}"

    @property
    def running(self) -> bool:
        return self._folder.is_running()

    @property
    def ended(self) -> bool:
        return self._runner.ended.is_set() if self._runner else not self.running

    @property
    def status(self) -> BatchStatus:
        """The batch's status, which is "done" only if every task is done."""
        return self._verdict()[0]

    @property
    def error(self) -> OrchestratorError | None:
        """Why it stopped early, or else the error of a task that is not done.

        Unlike the `wait` of other jobs, a batch's raises only if a callback or the store broke.
        """
        return self._verdict()[1]

    @property
    def stopped_by(self) -> OrchestratorError | None:
        """Why the latest call ended before all its tasks had run."""
        stored = self._folder.read().stopped
        return stored.rebuilt() if stored else None

    @property
    def cost_usd(self) -> float:
        """All that its tasks are known to have cost, in earlier calls too."""
        return known_cost(self._records())

    def wait(self, timeout: float | None = None) -> Self:
        """Return the batch once it has ended. Raises WaitTimeout if `timeout` passes first."""
        check_wait(timeout)
        self._check_may_block(timeout)
        pause = self._runner.ended.wait if self._runner else time.sleep
        if not poll(lambda: self.ended, timeout, pause=pause):
            raise WaitTimeout(f"The batch {self.name!r} is still running. Wait again.")
        if self._runner and self._runner.error:
            raise self._runner.error
        return self

    def cancel(self) -> None:
        """Stop what runs, keep what is done, and return once the processes are gone."""
        self._ask_to_stop()
        poll(
            lambda: self.ended, None, pause=self._runner.ended.wait if self._runner else time.sleep
        )

    def apply(self) -> Merged:
        """Merge the done tasks' branches into the checkout's files. A conflict skips its task."""
        return merge_done(self)

    def discard(self, *, force: bool = False) -> None:
        """Delete the batch's branches and free its name. It stays readable until that is reused.

        Raises:
            GitError: Someone else has committed to one of the branches, and `force` is not set.
                Nothing was deleted.
        """
        check_type("force", force, bool)
        folder = self._folder
        with folder.holding(), store.storing(folder.path):
            folder.read()  # If it is damaged, nothing is deleted.
            records = list(map(resuming.complete_if_abandoned, folder.all_records()))
            tips = {
                (root, branch): tip_to_discard(Path(root), branch, r.job_ids, force=force)
                for r in records
                for branch, root in r.branches.items()
            }
            for record in records:
                for branch, root in record.branches.items():
                    delete_branch(Path(root), branch, tips[root, branch])
                record.branch, record.branches = None, {}
                # Its work is gone, even if the batch's record never comes to say so.
                record.final = record.paused = False
                folder.save(record)
            ThisMachine(folder.key).close()
            resuming.drop_base_refs(folder)
            folder.update(discarded=True)
            folder.keep.unlink(missing_ok=True)

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return a flat row for each task, as `pandas.DataFrame` takes them."""
        return [outcome.to_dict() for outcome in self]

    def report(self, path: StrPath | None = None) -> Path:
        """Write one self-contained HTML page, by default `batch-report.html`. Returns its path."""
        check_type("path", path, StrPath | None)
        target = Path(path or "batch-report.html").expanduser()
        return write_report(target, self.name, self.stopped_by, self._records())

    def __iter__(self) -> Iterator[Outcome]:
        return map(self._outcome, self._records())

    def __len__(self) -> int:
        return len(self._order())

    def __contains__(self, name: object) -> bool:
        return name in self._order()

    def __getitem__(self, key: str | int) -> Outcome:
        """A task by its name, or by its place."""
        order = self._order()
        if isinstance(key, str) and key not in order:
            raise KeyError(key)
        return self._outcome(self._records([key if isinstance(key, str) else order[key]])[0])

    def __exit__(self, _: object, raised: BaseException | None, __: object) -> None:
        if isinstance(raised, KeyboardInterrupt):
            raised.add_note(resume_advice(self.name))
        if self._runner:
            self.cancel()

    async def __aexit__(self, *raised: object) -> None:
        if self._runner:
            await super().__aexit__(*raised)

    def __repr__(self) -> str:
        try:
            records = self._read(self._order())
        except StoreError:
            return f"<Batch {self.name!r}: damaged>"
        lost = ", lost" if self._is_lost(records) else ""
        counts = counts_text(record.status for record in records)
        return f"<Batch {self.name!r}: {counts}{lost}, cost {dollars(known_cost(records))}>"

    def _repr_html_(self) -> str | None:
        try:
            records = self._read(self._order())
        except StoreError:
            return None
        if self._is_lost(records):
            return None  # The notebook then shows `repr`.
        return batch_view(self.name, list(map(self._outcome, records)), known_cost(records))

    @classmethod
    def _stored(cls) -> Iterator[Self]:
        return (cls(folder, lambda _: None) for folder in BatchFolder.newest_first())

    def _ask_to_stop(self) -> None:
        if self._runner:
            self._runner.ask_to_stop()
        elif self.running:
            with store.storing(self._folder.path):
                self._folder.cancel_request.touch()

    def _loops(self) -> Sequence[loops.Loop]:
        return self._callback_loops

    def _order(self) -> list[str]:
        return self._folder.read().order or []

    def _read(self, names: list[str]) -> list[TaskRecord]:
        return list(map(self._folder.record, names))

    def _is_lost(self, records: list[TaskRecord]) -> bool:
        return any(record.status == "running" for record in records) and not self.running

    def _records(self, names: list[str] | None = None) -> list[TaskRecord]:
        names = names or self._order()
        records = self._read(names)
        if any(record.status == "running" for record in records):
            with self._folder.at_rest() as is_at_rest:
                if is_at_rest:
                    return list(map(resuming.complete_if_abandoned, self._read(names)))
        return records

    def _verdict(self) -> tuple[BatchStatus, OrchestratorError | None]:
        if runner := self._runner:
            if not runner.ended.is_set():
                return "running", None
            stopped, records = runner.error or runner.stopped, runner.records
            has_died = False
        else:
            with self._folder.at_rest() as is_at_rest:
                if not is_at_rest:
                    return "running", None
                stopped, records = self.stopped_by, self._records()
                has_died = self._folder.read().ended_at is None
        unfinished = [record for record in records if record.status != "done"]
        if has_died and unfinished:
            advice = resume_advice(self.name)
            return "failed", JobLost(f"The batch's process ended before it did. {advice}")
        if stopped:
            return "cancelled" if isinstance(stopped, Cancelled) else "failed", stopped
        if not unfinished:
            return "done", None
        return "failed", self._outcome(min(unfinished, key=lambda r: r.status != "failed")).error

    def _outcome(self, record: TaskRecord) -> Outcome:
        return Outcome(record, self._output_of(record.name))
