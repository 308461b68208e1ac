"""Running a batch's jobs on a Dask cluster: the worker's side."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import itertools
import pickle
import pkgutil
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from claude_orchestrator.batch.here import Here, see_through
from claude_orchestrator.batch.legs import Order
from claude_orchestrator.errors import Busy, Cancelled
from claude_orchestrator.jobs import locks, store
from claude_orchestrator.workspace.bundles import Bundle, make_bundle, receive_bundle
from claude_orchestrator.workspace.commits import ref_word
from claude_orchestrator.workspace.git import Git


class Parcel:
    """A plain class, since Dask would look inside a tuple or a dataclass for tasks to run."""

    def __init__(self, key: str, order: Order, earlier_work: Bundle | None) -> None:
        self.key = key
        self.earlier_work = earlier_work
        # As bytes, so that the scheduler does not pickle it again in its own way.
        self._order = _pickled(order)

    def order(self) -> Order:
        order: Order = pickle.loads(self._order)
        return order


def _pickled(order: Order) -> bytes:
    """A script's dataclass is sent by value, and a copy of MISSING would pass for a default."""
    import cloudpickle  # type: ignore[import-untyped]

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            if value is dataclasses.MISSING:
                return pkgutil.resolve_name, ("dataclasses:MISSING",)
            return super().reducer_override(value)

    file = io.BytesIO()
    Pickler(file).dump(order)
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


def run_order(parcel: Parcel, base: Base) -> Returned | None:
    """Run the job. Returns None, at no cost, if Dask is repeating a dead worker's task."""
    from distributed import get_worker

    worker, order = get_worker(), parcel.order()
    job_id = order.job_id
    claimed, stop = signals(job_id)
    if claimed.is_set():
        return None
    claimed.set()

    def must_stop() -> bool:
        # Dask marks a running task as cancelled when its client has gone, and lets it run on.
        task = worker.state.tasks.get(job_id)
        return task is None or task.state == "cancelled" or bool(stop.is_set())

    order = _localised(order, parcel, base.bundle)
    assert order.worktree is not None
    if must_stop():
        raise Cancelled("The batch was cancelled.")
    with contextlib.ExitStack() as stack:
        job = Here(_key_here(parcel.key)).start(order, _free_lane(parcel.key, stack))
        see_through(job, must_stop)
    branch = job.result and job.result.branch
    tree = order.worktree
    work = make_bundle(Path(tree.root), f"refs/heads/{branch}", tree.base) if branch else None
    folder = store.JobFolder.find(job_id).path
    files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    shutil.rmtree(folder)
    return Returned(str(worker.address), files, work)


def clean_up(key: str) -> None:
    with _holding_clones(key):
        Here(_key_here(key)).close()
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


def _localised(order: Order, parcel: Parcel, base: Bundle) -> Order:
    """The order for this worker's own clone, which is made on first use."""
    tree = order.worktree
    assert tree is not None
    root = store.area("cluster") / parcel.key / ref_word("", tree.root) / Path(tree.root).name
    with _holding_clones(parcel.key):
        if not ((root / ".git").exists() and Git(root).commit_of(base.ref)):
            receive_bundle(root, base)
        if parcel.earlier_work:
            receive_bundle(root, parcel.earlier_work)
    config = order.config.replace(cwd=root / order.config.cwd.relative_to(tree.root))
    return dataclasses.replace(order, config=config, worktree=tree.replace(root=str(root)))
