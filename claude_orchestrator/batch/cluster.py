"""Running a batch's jobs on a Dask cluster: first the caller's side, then the worker's."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import itertools
import logging
import pickle
import pkgutil
import shutil
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from claude_orchestrator.batch.folder import BatchFolder, TaskRun
from claude_orchestrator.batch.resuming import NextRun
from claude_orchestrator.batch.task import Plan
from claude_orchestrator.batch.this_machine import ThisMachine
from claude_orchestrator.claude.options.shared import in_worktree
from claude_orchestrator.errors import Busy, Cancelled, InvalidInput, OrchestratorError
from claude_orchestrator.headless.spec import ResultRecord
from claude_orchestrator.jobs import locks, store
from claude_orchestrator.jobs.deadline import poll
from claude_orchestrator.jobs.job import LOOK_SECONDS, wait_or_cancel
from claude_orchestrator.tracing import spans
from claude_orchestrator.workspace.branches import land, ref_word
from claude_orchestrator.workspace.bundles import Bundle, make_bundle, mirror_bundle, unpack_bundle
from claude_orchestrator.workspace.commits import manifest_between
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.spec import WorktreePlan
from claude_orchestrator.workspace.versions import archive_of, overlaid

_log = logging.getLogger("claude_orchestrator")


def plans_for_cluster(plans: Mapping[str, Plan], client: object) -> dict[str, Plan]:
    """On a worker every task runs in a worktree, and nothing of this machine's disk is there."""
    if not all(hasattr(client, name) for name in ("scatter", "scheduler_info")):
        raise InvalidInput(
            f"cluster must be a dask.distributed.Client, not {client!r:.80}. Install the `dask` "
            "extra, and pass Client(address)."
        )
    fitted = {}
    for plan in plans.values():
        if local := [
            name for name in ("resume", "add_dirs", "plugins") if getattr(plan.config, name)
        ]:
            raise InvalidInput(f"`{local[0]}` names something that workers lack. Leave it out.")
        if (plan.config.loop and plan.config.loop.is_needed) or plan.config.approve == "wait":
            raise InvalidInput(
                'On a worker, nobody could answer approve="wait" or run an `async def`. Pass '
                "plain functions."
            )
        images = [
            image if isinstance(image, bytes) else Path(image).expanduser().read_bytes()
            for image in plan.config.images
        ]
        config = in_worktree(plan.config).replace(images=images, loop=None)
        fitted[plan.name] = dataclasses.replace(plan, config=config)
    return fitted


class Cluster:
    is_local = False

    def __init__(self, client: Any, folder: BatchFolder) -> None:
        self._client = client
        self._folder = folder
        self._bases: dict[tuple[Path, str], Any] = {}
        self._sending = threading.Lock()

    def run(self, next_run: NextRun, run: TaskRun, cancelled: threading.Event) -> None:
        assert next_run.worktree is not None
        root, tree = Path(next_run.worktree.root), next_run.worktree
        earlier = []
        if tree.base != next_run.origin:
            earlier.append(make_bundle(root, self._folder.ref(tree.base), next_run.origin))
        if tree.start != tree.base:
            earlier.append(make_bundle(root, f"refs/heads/{tree.branch}", tree.base))
        if (base := self._base(root, next_run, cancelled)) is None:
            return
        pickled = PickledRun(self._folder.key, next_run, earlier)
        # `key` is the job's id, so that Dask never takes two equal tasks for one.
        future = self._client.submit(run_on_worker, pickled, base, key=next_run.job_id)
        claimed, stop = signals(next_run.job_id, self._client)
        try:
            while not future.done():
                time.sleep(LOOK_SECONDS)
                if cancelled.is_set():
                    stop.set()
                    if not claimed.is_set():
                        return
            returned = _returned(future)
        finally:
            future.cancel()
            claimed.clear()
        stop.clear()
        if returned is None:
            run.lost, run.worker = True, "a worker that died"
            return
        run.worker = returned.worker
        _install(next_run, returned)

    def close(self) -> None:
        self._bases.clear()
        try:
            self._client.run(clean_up, self._folder.key)
        except Exception as error:
            _log.warning("The batch's clones could not be removed from the workers: %r", error)

    def _base(self, root: Path, next_run: NextRun, cancelled: threading.Event) -> Any:
        """The bundle, held on the cluster. It is sent again only if every copy has died.

        None if the batch is cancelled before there is a worker to hold it.
        """
        with self._sending:
            sent = self._bases.get((root, next_run.origin))
            if sent is None or sent.status != "finished":
                base = Base(make_bundle(root, self._folder.ref(next_run.origin)))
                if not self._await_worker(f"{next_run.job_id}-first", cancelled):
                    return None
                sent = self._client.scatter([base], broadcast=True, hash=False, timeout=60)[0]
                self._bases[root, next_run.origin] = sent
            return sent

    def _await_worker(self, key: str, cancelled: threading.Event) -> bool:
        """An adaptive cluster starts its first worker only for a task, so it gets an empty one."""
        if not (self._client.nthreads() or cancelled.is_set()):
            _log.warning("The cluster has no worker yet. The batch waits for one.")
            future = self._client.submit(bool, key=key)
            poll(lambda: future.done() or cancelled.is_set(), None, step=LOOK_SECONDS)
            future.cancel()
        return not cancelled.is_set()


def _returned(future: Any) -> Returned | None:
    """None if the task's worker, or every worker that held the base, has died."""
    from concurrent.futures import CancelledError

    from distributed import KilledWorker

    try:
        returned: Returned | None = future.result()
    except (KilledWorker, CancelledError):
        return None
    return returned


def _install(next_run: NextRun, returned: Returned) -> None:
    """Enter the worker's job in this store, as if it had run for this checkout."""
    assert next_run.worktree is not None
    draft = store.JobFolder(store.area("drafts") / next_run.job_id)
    with store.storing(draft.path):
        for name, content in returned.files.items():
            if not (draft.path / name).resolve().is_relative_to(draft.path):
                raise OrchestratorError(f"{returned.worker} sent a file named {name!r}.")
            (draft.path / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (draft.path / name).write_bytes(content)
    draft.update_state(cwd=str(next_run.config.cwd), worker=returned.worker)
    archive = archive_of(draft)
    if archive.exists():
        archive.write(archive.read()._replace(root=next_run.worktree.root))
    if returned.work:
        _land(next_run.worktree, returned.work, draft)
    store.publish(draft.path, next_run.job_id)


def _land(plan: WorktreePlan, work: Bundle, job: store.JobFolder) -> None:
    """Put the work on its branch here. The job's records follow if that is not as on the worker."""
    root, archive = Path(plan.root), archive_of(job)
    tip = unpack_bundle(root, work)
    landed, commit = land(plan, tip)
    if (landed, commit) != (plan, tip):
        job.write("result", job.read("result", ResultRecord).replace(branch=landed.branch))
        first, now = archive.read(), manifest_between(Git(root), plan, commit, archive)
        edits = overlaid(now.edits, [edit for edit in first.edits if edit.path in first.tracked])
        first = first._replace(branch=landed.branch, has_foreign=landed.has_foreign)
        archive.write(first._replace(edits=edits, commits=now.commits))


class PickledRun:
    """A plain class, since Dask would look inside a tuple or a dataclass for tasks to run."""

    def __init__(self, key: str, next_run: NextRun, earlier_work: list[Bundle]) -> None:
        self.key = key
        self.earlier_work = earlier_work
        self.parent_span = spans.current()
        # As bytes, so that the scheduler does not pickle it again in its own way.
        self._next_run = _pickled(next_run)

    def next_run(self) -> NextRun:
        next_run: NextRun = pickle.loads(self._next_run)
        return next_run


def _pickled(next_run: NextRun) -> bytes:
    """A script's dataclass is sent by value, and a copy of MISSING would pass for a default."""
    import cloudpickle  # type: ignore[import-untyped]

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            if value is dataclasses.MISSING:
                return pkgutil.resolve_name, ("dataclasses:MISSING",)
            return super().reducer_override(value)

    file = io.BytesIO()
    Pickler(file).dump(next_run)
    return file.getvalue()


class Base:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle


@dataclass(frozen=True)
class Returned:
    """A job's folder, and its branch if it has one."""

    worker: str
    files: dict[str, bytes]
    work: Bundle | None


def signals(job_id: str, client: Any = None) -> tuple[Any, Any]:
    """Two flags on the scheduler: a worker has claimed the job, and the job is to stop."""
    import distributed

    event: Any = distributed.Event
    return event(f"{job_id}-claimed", client), event(f"{job_id}-stop", client)


def run_on_worker(pickled: PickledRun, base: Base) -> Returned | None:
    """Run the job. Returns None, at no cost, if Dask is repeating a dead worker's task."""
    from distributed import get_worker

    worker, next_run = get_worker(), pickled.next_run()
    job_id = next_run.job_id
    claimed, stop = signals(job_id)
    if claimed.is_set():
        return None
    claimed.set()

    def must_stop() -> bool:
        # Dask marks a running task as cancelled when its client has gone, and lets it run on.
        task = worker.state.tasks.get(job_id)
        return task is None or task.state == "cancelled" or bool(stop.is_set())

    next_run = _localised(next_run, pickled, base.bundle)
    assert next_run.worktree is not None
    if must_stop():
        raise Cancelled("The batch was cancelled.")
    with contextlib.ExitStack() as stack, spans.under(pickled.parent_span):
        job = ThisMachine(_key_here(pickled.key)).start(next_run, _free_lane(pickled.key, stack))
        wait_or_cancel(job, must_stop)
    branch = job.result and job.result.branch
    tree = next_run.worktree
    work = make_bundle(Path(tree.root), f"refs/heads/{branch}", tree.base) if branch else None
    folder = store.JobFolder.find(job_id).path
    files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    shutil.rmtree(folder)
    return Returned(str(worker.address), files, work)


def clean_up(key: str) -> None:
    with _holding_clones(key):
        ThisMachine(_key_here(key)).close()
        shutil.rmtree(store.area("cluster") / key, ignore_errors=True)


def _key_here(key: str) -> str:
    """A worker may share its store with the caller."""
    return f"worker-{key}"


def _holding_clones(key: str) -> contextlib.AbstractContextManager[int]:
    return locks.holding(f"cluster:{key}", "Another task is stuck unpacking the base.", wait=3600)


def _free_lane(key: str, stack: contextlib.ExitStack) -> int:
    for lane in itertools.count():
        with contextlib.suppress(Busy):
            stack.enter_context(locks.holding(f"lane:{key}:{lane}", "taken"))
            break
    return lane


def _localised(next_run: NextRun, pickled: PickledRun, base: Bundle) -> NextRun:
    """The same run, in this worker's own clone, which is made on first use."""
    tree = next_run.worktree
    assert tree is not None
    root = store.area("cluster") / pickled.key / ref_word("", tree.root) / Path(tree.root).name
    with _holding_clones(pickled.key):
        if not ((root / ".git").exists() and Git(root).commit_of(base.ref)):
            mirror_bundle(root, base)
        for bundle in pickled.earlier_work:
            mirror_bundle(root, bundle)
    config = next_run.config.replace(cwd=root / next_run.config.cwd.relative_to(tree.root))
    return dataclasses.replace(next_run, config=config, worktree=tree.replace(root=str(root)))
