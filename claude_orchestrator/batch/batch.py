"""`run_many` and `Batch`."""

from __future__ import annotations

import builtins
import contextlib
import copy
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self, Unpack, overload

from claude_orchestrator import loops
from claude_orchestrator.batch import resuming
from claude_orchestrator.batch.applying import Merged, apply_done
from claude_orchestrator.batch.bases import drop_refs
from claude_orchestrator.batch.cluster import Cluster
from claude_orchestrator.batch.detached import start_detached
from claude_orchestrator.batch.folder import (
    BatchFolder,
    TaskRecord,
    cost_text,
    graph_of,
    known_cost,
)
from claude_orchestrator.batch.follow_ups import with_follow_ups
from claude_orchestrator.batch.forecast import Forecast, forecast_of
from claude_orchestrator.batch.merge.job import MergeJob
from claude_orchestrator.batch.merge.spec import MergeSpec
from claude_orchestrator.batch.merge.start import MergeOptions, merge_request, start_merge
from claude_orchestrator.batch.merges import MergeRecord, MergeResult, merges_of
from claude_orchestrator.batch.outcome import Outcome
from claude_orchestrator.batch.progress import counts_text, resume_advice
from claude_orchestrator.batch.publishing import Publishing
from claude_orchestrator.batch.pulls import (
    RepairBudget,
    check_stands_alone,
    key_of_merge,
    pull_request_of,
)
from claude_orchestrator.batch.redos import redos_of
from claude_orchestrator.batch.runner import Runner
from claude_orchestrator.batch.start import BatchOptions, checked_request, open_call
from claude_orchestrator.batch.summary import Summary, batch_view, write_report
from claude_orchestrator.batch.task import Given, Task
from claude_orchestrator.batch.this_machine import ThisMachine
from claude_orchestrator.checking import (
    StrPath,
    check_limit,
    check_type,
    check_wait,
    existing_folder,
)
from claude_orchestrator.errors import (
    Cancelled,
    JobLost,
    JobNotFound,
    OrchestratorError,
    StoreError,
    WaitTimeout,
)
from claude_orchestrator.headless.options import Check
from claude_orchestrator.headless.run import LocalRun
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.deadline import poll
from claude_orchestrator.jobs.job import Job, JobInfo
from claude_orchestrator.policy import Policy
from claude_orchestrator.publishing.job import PublishJob
from claude_orchestrator.publishing.options import PublishOptions
from claude_orchestrator.publishing.pull_request import PullRequest
from claude_orchestrator.workspace.branches import delete_branch, tip_to_discard

BatchStatus = Literal["running", "done", "failed", "cancelled"]


def run_many(tasks: Iterable[str | Task], **options: Unpack[BatchOptions]) -> Batch:
    """Run many tasks, several at a time, and return the batch when they have ended.

    Each task that may write gets a worktree and a branch of its own. A task that fails raises
    nothing, so look at each `Outcome`, or at the batch's `status`. Ctrl-C cancels the running tasks
    and keeps the finished ones. A later call with the same `name` goes on from there.

    Args:
        tasks: Each is a `Task`, or just a prompt.

    Raises:
        InvalidInput: An option or a task is wrong. All are checked before any is started.
        Busy: A batch with this name is running already.
    """
    with Batch._start(tasks, options, blocks=True) as batch:
        return batch.wait()


class Batch(Job):
    """Many tasks that are run together, and the ways to merge, publish or discard their work.

    Get one from `run_many`, `start` or `load`. Iterating gives each task's `Outcome`, in the order
    in which the tasks were given. `batch[name]` or `batch[index]` gives one, and `len(batch)`
    counts them.

    A named batch can be run by several calls, one after another. The `status` and `error` of a
    handle from `start` describe its own call, and leaving its `with` block cancels that call. A
    handle from `load`, `attach` or `list` describes the latest call, and leaving its block cancels
    nothing. One from `start(detach=True)` describes the latest call, and does cancel it.
    """

    def __init__(self, folder: BatchFolder, given: Given) -> None:
        self._folder = folder
        self._given = given
        self._runner: Runner | None = None
        self._callback_loops: Sequence[loops.Loop] = ()

    @classmethod
    def start(cls, tasks: Iterable[str | Task], **options: Unpack[BatchOptions]) -> Self:
        """Start a batch as `run_many` does, and return its handle without waiting."""
        return cls._start(tasks, options, blocks=False)

    @classmethod
    def _start(cls, tasks: Iterable[str | Task], options: BatchOptions, *, blocks: bool) -> Self:
        request = checked_request(tasks, options)
        folder, given, _, values = request
        batch, on_outcome = cls(folder, given), values["on_outcome"]
        loop = loops.loop_for([on_outcome])
        batch._callback_loops = [loop, *(plan.config.loop for plan in given.plans.values())]
        if blocks:
            loops.check_may_block(*batch._callback_loops)

        def on_end(record: TaskRecord) -> None:
            if on_outcome:
                loops.called(
                    loop, on_outcome, Outcome(copy.deepcopy(record), given.output_of(record.name))
                )

        with contextlib.ExitStack() as resources, store.storing(folder.path):
            lock = resources.enter_context(folder.holding())
            call, client = open_call(request), values["cluster"]
            if values["detach"]:
                start_detached(call, lock)
            else:
                place = ThisMachine(folder.key) if client is None else Cluster(client, folder)
                batch._runner = Runner(call, place, on_end)
                batch._runner.start(resources)
        return batch

    @classmethod
    def load(cls, name: str, cwd: StrPath | None = None, *, output: Any = None) -> Self:
        """Return the handle of the batch with this name, running or not. Nothing is started.

        Args:
            name: The batch's name.
            cwd: A folder of the repository that it belongs to. The default is the current one.
            output: The type to convert the tasks' stored outputs to. Without it you get JSON data.

        Raises:
            JobNotFound: The repository has no batch with this name.
        """
        check_type("name", name, str)
        folder = BatchFolder.named(name, existing_folder("cwd", cwd))
        if not (folder.exists() and folder.read().order is not None):
            raise JobNotFound(
                f"There is no batch {name!r} for {folder.root}. Check the name, and pass the "
                "`cwd` that the batch was started with."
            )
        return cls(folder, Given(output=output))

    @classmethod
    def attach(cls, job_id: str) -> Self:
        """Return the handle of the batch with this `job_id`. To find one by name, use `load`.

        Raises:
            JobNotFound: The store holds no such batch.
        """
        check_type("job_id", job_id, str)
        folder = BatchFolder.find(job_id.strip().removeprefix("batch_"))
        if folder is None:
            raise JobNotFound(
                f"No batch has the job_id {job_id!r:.80}. Batch.list() gives the batches, and "
                "Batch.load() takes a name."
            )
        return cls(folder, Given())

    @classmethod
    def list(cls, limit: int | None = None, *, cwd: StrPath | None = None) -> builtins.list[Self]:
        """Return the stored batches, newest first. With `cwd`, only those of its repository."""
        check_limit(limit)
        root = None if cwd is None else BatchFolder.named("", existing_folder("cwd", cwd)).root
        return [batch for batch in cls._stored() if root in (None, batch._folder.root)][:limit]

    @property
    def name(self) -> str:
        """The name that the batch was given, or the one that was made up for it."""
        return self._folder.name

    @property
    def job_id(self) -> str:
        """The id for `attach`. It is the same in every call with this name and repository."""
        return f"batch_{self._folder.key}"

    @property
    def running(self) -> bool:
        """Whether this or another process is running the batch now."""
        return self._folder.is_running()

    @property
    def ended(self) -> bool:
        return self._runner.ended.is_set() if self._runner else not self.running

    @property
    def status(self) -> BatchStatus:
        """How the call that runs the batch stands.

        It is "done" only if every task that the call was to run is done, or was skipped by its
        `only_if`.
        """
        return self._verdict()[0]

    @property
    def error(self) -> OrchestratorError | None:
        """Why the batch stopped early, or else the error of a task that is not done.

        It is None while the batch runs, and if it is "done". `wait` does not raise this error.
        """
        return self._verdict()[1]

    @property
    def stopped_by(self) -> OrchestratorError | None:
        """The error that stopped the latest call before all its tasks had run, or None.

        It may be a spent budget, a usage limit, `max_failures` or a cancel, for example.
        """
        stored = self._folder.read().stopped
        return stored.rebuilt() if stored else None

    @property
    def cost_usd(self) -> float:
        """The known cost of the tasks in dollars.

        It includes earlier calls, follow-ups, a merge's redos and the repairs of pull requests.
        """
        return self._cost(self._records())

    @property
    def active_runs(self) -> dict[str, LocalRun[Any]]:
        """The handle of each task that is running on this machine now, by the task's name.

        Use it to steer, answer or cancel a single task.
        """
        running = (r for r in map(self._folder.record, self._order()) if r.status == "running")
        jobs = {record.name: record.runs[-1].job() for record in running if record.runs}
        return {name: job for name, job in jobs.items() if job and not job.ended}

    @property
    def info(self) -> JobInfo:
        """A summary of the batch. Its kind is "batch", and its title is the batch's name."""
        (status, error), stored, records = self._verdict(), self._folder.read(), self._records()
        written = (self._folder.path / "batch.json").stat().st_mtime
        began = min((run.started_at for record in records for run in record.runs), default=written)
        ended = None if status == "running" else stored.ended_at or written
        return JobInfo(
            job_id=self.job_id,
            kind="batch",
            status=status,
            title=self.name,
            cwd=str((stored.options and stored.options.values.get("cwd")) or stored.root),
            created_at=datetime.fromtimestamp(began, UTC),
            ended_at=datetime.fromtimestamp(ended, UTC) if ended else None,
            error_code=error.code if error else None,
            cost_usd=self._cost(records),
            metadata={},
        )

    @property
    def forecast(self) -> Forecast | None:
        """An estimate of the whole batch's cost, time and pass rate.

        It is None until one task is done or has failed.
        """
        return self._forecast(self._records())

    def wait(self, timeout: float | None = None) -> Self:
        """Wait until the batch has ended, and return it, even if tasks have failed.

        Apart from a timeout, it raises only if one of your callbacks or the store broke.

        Raises:
            WaitTimeout: `timeout` seconds passed first. The batch goes on.
        """
        check_wait(timeout)
        self._check_may_block(timeout)
        pause = self._runner.ended.wait if self._runner else time.sleep
        if not poll(lambda: self.ended, timeout, pause=pause):
            raise WaitTimeout(f"The batch {self.name!r} is still running. Wait again.")
        if self._runner and self._runner.error:
            raise self._runner.error
        return self

    def cancel(self) -> None:
        """Stop the running tasks, and return when their processes are gone. Done ones are kept."""
        self._ask_to_stop()
        poll(
            lambda: self.ended, None, pause=self._runner.ended.wait if self._runner else time.sleep
        )

    def apply(self) -> Merged:
        """Merge the work of the done tasks into your checkout's files, and say what was merged.

        Nothing is checked or committed, so `merge` is usually the better choice. A task that
        conflicts is left out whole, and raises nothing.
        """
        records = {record.name: record for record in self._records()}
        return apply_done(self._outcomes(records[name] for name in graph_of(records).order))

    @overload
    def merge(
        self,
        branch: str,
        onto: str | None = None,
        verify: Check | Sequence[Check] | None = None,
        redo: bool = False,
        only: str | Sequence[str] | None = None,
        *,
        wait: Literal[True] = True,
        **options: Unpack[MergeOptions],
    ) -> MergeResult: ...
    @overload
    def merge(
        self,
        branch: str,
        onto: str | None = None,
        verify: Check | Sequence[Check] | None = None,
        redo: bool = False,
        only: str | Sequence[str] | None = None,
        *,
        wait: Literal[False],
        **options: Unpack[MergeOptions],
    ) -> MergeJob: ...
    def merge(
        self,
        branch: str,
        onto: str | None = None,
        verify: Check | Sequence[Check] | None = None,
        redo: bool = False,
        only: str | Sequence[str] | None = None,
        *,
        wait: bool = True,
        **options: Unpack[MergeOptions],
    ) -> MergeResult | MergeJob:
        """Combine the work of the done tasks on one branch that passes your checks.

        Each task becomes one commit. A task that conflicts with the others, or breaks a check
        beside them, is left out and named in the result. Your checkout is not touched.

        A later call with the same `branch` adds the tasks that have been done since. After Ctrl-C,
        it repeats no check that had ended.

        Args:
            branch: The name of a new branch, or of one that this batch's `merge` made.
            onto: The commit that the branch starts from. The default is HEAD.
            verify: The checks that the branch must pass. The default is those of the tasks on it,
                and an empty list checks nothing.
            redo: Send each task that conflicts or breaks a check back to Claude, once.
            only: Add just the tasks with these names, and those that they come after.
            wait: With False, return a `MergeJob` at once, whose `wait` gives the result.

        Keyword Args:
            env (Mapping[str, str | None]): Environment variables for checks and redos, in place of
                the batch's. Their values are never stored, so a loaded batch needs them again.
            timeout (float | None): The seconds for each check with its `setup`, and for each redo.
                The default is the batch's.
            policy (Policy): A limit on what the checks and redos may do.
            progress (bool): Whether to show progress. By default it is shown.

        Raises:
            InvalidInput: An argument is wrong, such as a name that no branch can have.
            GitError: The branch is checked out, or is not as this batch's merge left it.
            VerifyFailed: A check already fails on `onto`, so no task can be blamed for it.
        """
        check_type("wait", wait, bool)
        request = merge_request(branch, onto, verify, redo, only, options)
        records = {record.name: record for record in self._records()}
        job = MergeJob(start_merge(self._folder, records, self._given, request, blocks=wait))
        job._in_process = (self._given, request.verify or ())
        if options.get("progress", True):
            job._show_progress()
        if not wait:
            return job
        with job:
            return job.wait()

    @overload
    def publish(
        self, *, wait: Literal[True] = True, **options: Unpack[PublishOptions]
    ) -> builtins.list[PullRequest]: ...
    @overload
    def publish(
        self, *, wait: Literal[False], **options: Unpack[PublishOptions]
    ) -> PublishJob[builtins.list[PullRequest]]: ...
    def publish(
        self, *, wait: bool = True, **options: Unpack[PublishOptions]
    ) -> builtins.list[PullRequest] | PublishJob[builtins.list[PullRequest]]:
        """Make a pull request for each done task, and return the list of them.

        Each is handled as by `RunResult.publish`, and all are watched together. If one fails, or
        `timeout` passes, nothing is raised: look at each pull request's `error`. Call it again to
        go on, as after Ctrl-C. For one pull request with all the work, use
        `batch.merge(branch).publish()`.

        Args:
            wait: With False, return a `PublishJob` at once, whose `wait` gives the list.

        Raises:
            InvalidInput: An argument is wrong, or no task is done. Or a task has `after`, in which
                case the batch must be merged first.
            GitHubError: `gh` is missing, or is not signed in.
        """
        publishing = Publishing(self._folder, self._given, wait, options)
        pulls: builtins.list[PullRequest] = publishing.of_tasks(self._records())
        return pulls

    def discard(self, *, force: bool = False, policy: Policy | None = None) -> builtins.list[str]:
        """Delete the tasks' branches, and free the batch's name for a fresh start.

        Branches that `merge` made stay. You can still read the batch until its name is used again.

        Args:
            force: Delete a branch even if someone else has committed to it.
            policy: If it is given, each branch's repository must lie in its roots.

        Returns:
            The names of the deleted branches, with those of tasks that only an earlier call had.

        Raises:
            GitError: Someone else has committed to one of the branches, and `force` is not set.
                Nothing was deleted.
            Busy: The batch, or a merge of it, is running.
        """
        check_type("force", force, bool)
        check_type("policy", policy, Policy | None)
        folder = self._folder
        with folder.holding(), folder.holding_merge(), store.storing(folder.path):
            folder.read()  # If it is damaged, nothing is deleted.
            records = list(map(_completed, folder.all_records()))
            if policy:
                for root in {root for record in records for root in record.branches.values()}:
                    policy.check_folder(root)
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
                record.earlier = []
                folder.save(record)
            ThisMachine(folder.key).close()
            drop_refs(folder)
            folder.update(discarded=True)
            folder.keep.unlink(missing_ok=True)
        return sorted(branch for (_, branch), tip in tips.items() if tip)

    def to_dicts(self) -> builtins.list[dict[str, Any]]:
        """Return a flat row for each task, as `pandas.DataFrame` takes them."""
        records = self._records()
        forecast = self._forecast(records)
        return [outcome._row(forecast) for outcome in self._outcomes(records)]

    def report(self, path: StrPath | None = None) -> Path:
        """Write the batch's report as one HTML file, and return the file's path.

        It shows the totals, and the cost, diff, checks and transcript of each task, with its redos
        and repairs. The default path is `batch-report.html`.
        """
        check_type("path", path, StrPath | None)
        target = Path(path or "batch-report.html").expanduser()
        return write_report(target, self._summary(self._records()))

    def __iter__(self) -> Iterator[Outcome]:
        return iter(self._outcomes(self._records()))

    def __len__(self) -> int:
        return len(self._order())

    def __contains__(self, name: object) -> bool:
        return name in self._order()

    def __getitem__(self, key: str | int) -> Outcome:
        """A task by its name, or by its place."""
        order = self._order()
        if isinstance(key, str) and key not in order:
            raise KeyError(key)
        return self._outcomes(self._records([key if isinstance(key, str) else order[key]]))[0]

    def __exit__(self, _: object, raised: BaseException | None, __: object) -> None:
        if isinstance(raised, KeyboardInterrupt):
            raised.add_note(resume_advice(self.name))
        if self._given.shared is not None:
            self.cancel()

    async def __aexit__(self, *raised: object) -> None:
        if self._given.shared is not None:
            await super().__aexit__(*raised)

    def __repr__(self) -> str:
        try:
            records = self._read(self._order())
        except StoreError:
            return f"<Batch {self.name!r}: damaged>"
        lost = ", lost" if self._is_lost(records) else ""
        counts = counts_text(record.status for record in records)
        return f"<Batch {self.name!r}: {counts}{lost}, cost {self._cost_text(records)}>"

    def _repr_html_(self) -> str | None:
        try:
            records = self._read(self._order())
            # The notebook then shows `repr`.
            return None if self._is_lost(records) else batch_view(self._summary(records))
        except StoreError:
            return None

    @classmethod
    def _stored(cls) -> Iterator[Self]:
        return (cls(folder, Given()) for folder in BatchFolder.newest_first())

    @staticmethod
    def _budget_of_task(job_id: str) -> RepairBudget | None:
        return RepairBudget.of_task(job_id)

    @staticmethod
    def _check_stands_alone(job_id: str) -> None:
        check_stands_alone(job_id)

    @classmethod
    def _publish_merge(cls, merged: MergeResult, wait: bool, options: PublishOptions) -> Any:
        spec = store.JobFolder.find(merged.job_id).read("spec", MergeSpec)
        given, verify = merged._in_process or (Given(), ())
        batch = cls(cls.attach(Path(spec.batch).name)._folder, given)
        checks = [*(check.name for check in spec.checks if not check.is_function), *verify]
        publishing = Publishing(batch._folder, given, wait, options)
        return publishing.of_merge(merged, batch._read(merged.applied), Path(spec.root), checks)

    def _ask_to_stop(self) -> None:
        if self._runner:
            self._runner.ask_to_stop()
        elif self.running:
            with store.storing(self._folder.path):
                self._folder.cancel_request.touch()

    def _loops(self) -> Sequence[loops.Loop]:
        return self._callback_loops

    def _pending_ids(self) -> set[str | None]:
        with contextlib.suppress(StoreError):
            return {call for run in self.active_runs.values() for call in run._pending_ids()}
        return set()

    def _order(self) -> builtins.list[str]:
        return self._folder.read().order or []

    def _read(self, names: Sequence[str]) -> builtins.list[TaskRecord]:
        return [with_follow_ups(self._folder.record(name)) for name in names]

    def _is_lost(self, records: Sequence[TaskRecord]) -> bool:
        return any(record.status == "running" for record in records) and not self.running

    def _records(self, names: Sequence[str] | None = None) -> builtins.list[TaskRecord]:
        names = names or self._order()
        records = self._read(names)
        if any(record.status == "running" for record in records):
            with self._folder.at_rest() as is_at_rest:
                if is_at_rest:
                    return list(map(_completed, self._read(names)))
        return records

    def _verdict(self) -> tuple[BatchStatus, OrchestratorError | None]:
        if runner := self._runner:
            if not runner.ended.is_set():
                return "running", None
            stopped = runner.error or runner.stopped
            records = [with_follow_ups(copy.deepcopy(record)) for record in runner.selected]
            has_died = False
        else:
            with self._folder.at_rest() as is_at_rest:
                if not is_at_rest:
                    return "running", None
                stored, stopped = self._folder.read(), self.stopped_by
                records = [] if stored.selected == [] else self._records(stored.selected)
                has_died = stored.ended_at is None
        unfinished = [record for record in records if not record.has_passed]
        if has_died and unfinished:
            advice = resume_advice(self.name)
            return "failed", JobLost(f"The batch's process ended before it did. {advice}")
        if stopped:
            return "cancelled" if isinstance(stopped, Cancelled) else "failed", stopped
        if not unfinished:
            return "done", None
        first = min(unfinished, key=lambda record: record.status != "failed")
        return "failed", Outcome(first, self._given.output_of(first.name)).error

    def _outcomes(self, records: Iterable[TaskRecord]) -> builtins.list[Outcome]:
        merge = self._latest_merge()
        fates = merge.result.fates if merge else {}
        outcomes = [Outcome(record, self._given.output_of(record.name)) for record in records]
        of_merge = self._pull_request_of(merge)
        for outcome in outcomes:
            # A fate is that of the work which was merged, and not of any since.
            if merge and merge.runs.get(outcome.name, "") == outcome._record.newest_job:
                outcome.merge = fates.get(outcome.name)
                outcome.merge_reason = merge.result.reasons.get(outcome.name)
                outcome._of_merge = of_merge if outcome.merge in ("applied", "redone") else None
        return outcomes

    def _latest_merge(self) -> MergeRecord | None:
        return next(iter(merges_of(self._folder.path, 1)), None)

    def _pull_request_of(self, merge: MergeRecord | None) -> PullRequest | None:
        return pull_request_of([key_of_merge(self._folder, merge.result.branch)] if merge else [])

    def _forecast(self, records: Iterable[TaskRecord]) -> Forecast | None:
        named = {record.name: record for record in records}
        return forecast_of(named, graph_of(named), self._folder.read().concurrency)

    def _cost(self, records: Iterable[TaskRecord]) -> float:
        return known_cost(self._with_redos(records))

    def _cost_text(self, records: Iterable[TaskRecord]) -> str:
        return cost_text(self._with_redos(records))

    def _with_redos(self, records: Iterable[TaskRecord]) -> builtins.list[TaskRecord]:
        tasks = list(records)
        return tasks + redos_of(self._folder, tasks)

    def _summary(self, records: Sequence[TaskRecord]) -> Summary:
        merge = self._latest_merge()
        return Summary(
            name=self.name,
            outcomes=self._outcomes(records),
            graph=graph_of({record.name: record for record in records}),
            redos=redos_of(self._folder, records),
            stopped=self.stopped_by,
            forecast=self._forecast(records),
            merge=merge.result if merge else None,
            merged_redos={c.redo for c in merge.stack if c.redo} if merge else set(),
            merge_pull=self._pull_request_of(merge),
        )


def _completed(record: TaskRecord) -> TaskRecord:
    return with_follow_ups(resuming.complete_if_abandoned(record))
