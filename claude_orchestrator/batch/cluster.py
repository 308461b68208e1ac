"""Running a batch's jobs on a Dask cluster: the caller's side."""

from __future__ import annotations

import dataclasses
import logging
import threading
import time
from pathlib import Path
from typing import Any

from claude_orchestrator.batch import worker
from claude_orchestrator.batch.here import LOOK_SECONDS
from claude_orchestrator.batch.ledger import Ledger, Leg
from claude_orchestrator.batch.legs import Order
from claude_orchestrator.batch.resuming import base_ref
from claude_orchestrator.batch.task import Plan, in_worktree
from claude_orchestrator.errors import InvalidInput, OrchestratorError
from claude_orchestrator.jobs import store
from claude_orchestrator.workspace.bundles import make_bundle, receive_bundle
from claude_orchestrator.workspace.versions import Archive

_log = logging.getLogger("claude_orchestrator")


def plans_for_cluster(plans: list[Plan], client: object) -> list[Plan]:
    """On a worker every task runs in a worktree, and nothing of this machine's disk is there."""
    if not all(hasattr(client, name) for name in ("scatter", "scheduler_info")):
        raise InvalidInput(
            f"cluster must be a dask.distributed.Client, not {client!r:.80}. Install the `dask` "
            "extra, and pass Client(address)."
        )
    fitted = []
    for plan in plans:
        if local := [name for name in ("resume", "add_dirs") if getattr(plan.config, name)]:
            raise InvalidInput(f"`{local[0]}` names something that workers lack. Leave it out.")
        images = [
            image if isinstance(image, bytes) else Path(image).expanduser().read_bytes()
            for image in plan.config.images
        ]
        config = in_worktree(plan.config).replace(images=images)
        fitted.append(dataclasses.replace(plan, config=config))
    return fitted


class Cluster:
    def __init__(self, client: Any, ledger: Ledger) -> None:
        self._client = client
        self._ledger = ledger
        self._bases: dict[tuple[Path, str], Any] = {}
        self._sending = threading.Lock()

    def run(self, order: Order, leg: Leg, cancelled: threading.Event) -> None:
        assert order.worktree is not None
        root, tree = Path(order.worktree.root), order.worktree
        earlier = (
            make_bundle(root, f"refs/heads/{tree.branch}", tree.base)
            if tree.start != tree.base
            else None
        )
        # `key` is the job's id, so that Dask never takes two equal tasks for one.
        base, parcel = self._base(root, tree.base), worker.Parcel(self._ledger.key, order, earlier)
        future = self._client.submit(worker.run_order, parcel, base, key=order.job_id)
        claimed, stop = worker.signals(order.job_id, self._client)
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
            leg.lost, leg.worker = True, "a worker that died"
            return
        leg.worker = returned.worker
        if returned.work:
            receive_bundle(root, returned.work)
        _install(order, returned)

    def close(self) -> None:
        self._bases.clear()
        try:
            self._client.run(worker.clean_up, self._ledger.key)
        except Exception as error:
            _log.warning("The batch's clones could not be removed from the workers: %r", error)

    def _base(self, root: Path, commit: str) -> Any:
        """The bundle, held on the cluster. It is sent again only if every copy has died."""
        with self._sending:
            sent = self._bases.get((root, commit))
            if sent is None or sent.status != "finished":
                parcel = worker.Base(make_bundle(root, base_ref(self._ledger, commit)))
                sent = self._client.scatter([parcel], broadcast=True, hash=False, timeout=60)[0]
                self._bases[root, commit] = sent
            return sent


def _returned(future: Any) -> worker.Returned | None:
    """None if the task's worker, or every worker that held the base, has died."""
    from concurrent.futures import CancelledError

    from distributed import KilledWorker

    try:
        returned: worker.Returned | None = future.result()
    except (KilledWorker, CancelledError):
        return None
    return returned


def _install(order: Order, returned: worker.Returned) -> None:
    """Enter the worker's job in this store, as if it had run for this checkout."""
    assert order.worktree is not None
    draft = store.JobFolder(store.area("drafts") / order.job_id)
    with store.storing(draft.path):
        for name, content in returned.files.items():
            if not (draft.path / name).resolve().is_relative_to(draft.path):
                raise OrchestratorError(f"{returned.worker} sent a file named {name!r}.")
            (draft.path / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (draft.path / name).write_bytes(content)
    draft.update_state(cwd=str(order.config.cwd), worker=returned.worker)
    archive = Archive(draft.path / "changes")
    if archive.exists():
        archive.write(archive.read()._replace(root=order.worktree.root))
    store.publish(draft.path, order.job_id)
