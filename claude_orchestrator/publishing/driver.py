"""A `publish`, inside its keeper: give each pull request its next step, until none has one."""

from __future__ import annotations

import contextlib
import functools
import time
from pathlib import Path
from typing import Any, TypeAlias

from claude_orchestrator import errors
from claude_orchestrator.github.gh import UNAVAILABLE, Gh
from claude_orchestrator.github.hosts import NOT_SIGNED_IN
from claude_orchestrator.jobs import programs
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.keeper import Keeper
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import State, StoredError
from claude_orchestrator.jobs.store import OUR_EVENT, JobFolder
from claude_orchestrator.publishing import record as records
from claude_orchestrator.publishing.publisher import Publisher
from claude_orchestrator.publishing.record import PullRecord
from claude_orchestrator.publishing.repairing import Repairs
from claude_orchestrator.publishing.spec import PublishRecord, PublishSpec, RepairOrder, Source
from claude_orchestrator.publishing.watching import Next, Watcher
from claude_orchestrator.text import one_line
from claude_orchestrator.tracing.facts import OURS
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.gitdir import OUR_REFS, drop_refs

SPEC, STATE = PublishSpec, State
PublishKeeper: TypeAlias = Keeper[PublishSpec, State]

# A repair saves its work as it stops, and for that it may wait on a git filter.
_REPAIR_STOP_SECONDS = 60
# How long a job whose caller has just died may take to let go of a pull request.
_HANDOVER_SECONDS = 5
# In GitHub's seconds: how long an outage is borne while watching, and the pause between tries.
_OUTAGE_SECONDS, _OUTAGE_PAUSE = 600, 60


def drive(keeper: PublishKeeper) -> None:
    keeper.update(status="running", cost_usd=0.0)
    campaign, stopped = _Campaign(keeper), None
    try:
        campaign.run()
    except Exception as raised:
        stopped = keeper.explain(raised)
    if keeper.spec.config.repair:
        keeper.call_after_stop("stop_repairs", _REPAIR_STOP_SECONDS)
    with programs.patiently():
        error = campaign.conclude(stopped)
    keeper.children.sweep()
    recover(keeper.folder)
    if error:
        raise error


def recover(folder: JobFolder) -> None:
    """Remove the refs that the job has used."""
    with programs.patiently():
        for root in {source.root for source in folder.read("spec", PublishSpec).sources} - {""}:
            with contextlib.suppress(errors.GitError):
                drop_refs(Git(Path(root)), f"{OUR_REFS}{folder.job_id}/")


class _Pull:
    """One pull request within this job.

    Attributes:
        due: When its next step is, on the monotonic clock. None while it waits for a repair.
        is_ours: Whether this job may write its record.
    """

    def __init__(self, keeper: PublishKeeper, source: Source) -> None:
        self._keeper = keeper
        blank = PullRecord(key=source.key, name=source.name)
        self.publisher = Publisher(source, blank, keeper.spec.config, self.tell)
        self.repairs = Repairs(self.publisher)
        self.watcher: Watcher | None = None
        self.due: float | None = 0
        self.is_ours = self.has_ended = False
        self.refusal: errors.OrchestratorError | None = None
        self.outage: Deadline | None = None
        self.spent_before = 0.0
        self.step = keeper.steps.begin("pull_request")

    def tell(self, line: str) -> None:
        record = self.publisher.record
        _tell(self._keeper, f"{one_line(record.name or record.repo or 'Publish', 60)}: {line}")

    def claim(self, patience: Deadline) -> None:
        key, job_id = self.publisher.source.key, self._keeper.folder.job_id
        self._keeper.wait(lambda: not records.read_pull(key).is_being_published, patience.left)
        if earlier := records.read_pull(key).job_id:
            with contextlib.suppress(errors.StoreError):
                JobLink(JobFolder.of(earlier), State).state()  # If it is lost, this clears up.
        with records.claiming():
            record = self.publisher.record = records.read_pull(key)
            if record.is_being_published:
                raise errors.Busy(
                    f"The job {record.job_id} is publishing this work. Wait for it, or cancel it."
                )
            source = self.publisher.source
            name = source.name or record.name
            self.publisher.store(job_id=job_id, name=name, error=None, warnings=source.warnings)
        self.is_ours, self.spent_before = True, record.repairs_cost_usd

    def end(self, error: errors.OrchestratorError | None) -> None:
        self.has_ended, self.due = True, None
        record = self.publisher.record.replace(error=StoredError.of(error))
        if self.is_ours:
            with contextlib.suppress(errors.StoreError):
                self.publisher.save(record)
        self.publisher.record = record
        self.step.end(error, _span_attributes(record))
        if error:
            self.tell(one_line(f"{error.code}: {error}", 400))


class _Campaign:
    def __init__(self, keeper: PublishKeeper) -> None:
        self._keeper = keeper
        self._spec = keeper.spec
        self._pulls = [_Pull(keeper, source) for source in keeper.spec.sources]
        self._waiting: list[tuple[_Pull, RepairOrder]] = []
        self._repairing = 0
        self._gh_for = functools.cache(
            lambda host: Gh(host, None, lambda line: _tell(keeper, line))
        )

    def run(self) -> None:
        patience = Deadline(_HANDOVER_SECONDS)
        for pull in self._pulls:
            try:
                pull.claim(patience)
            except (errors.Busy, errors.StoreError) as error:
                pull.end(error)
        while not all(pull.has_ended for pull in self._pulls):
            self._keeper.wait(self._next_due)
            self._keeper.check()
            if due := self._next_due():
                self._advance(due)

    def conclude(self, stopped: errors.OrchestratorError | None) -> errors.OrchestratorError | None:
        """Store the result, and return why the job has failed, if it has."""
        if isinstance(stopped, errors.DeadlineExceeded | errors.Cancelled):
            stopped.args = (f"{stopped} Publish again to go on.",)
        for pull in (pull for pull in self._pulls if not pull.has_ended):
            if pull.is_ours:
                pull.repairs.note_stop()
            pull.end(stopped)
        pulls = [pull.publisher.record for pull in self._pulls]
        spent = (
            p.publisher.record.repairs_cost_usd - p.spent_before for p in self._pulls if p.is_ours
        )
        self._keeper.remember(cost_usd=round(sum(spent), 10))
        if self._spec.is_batch:
            raises = bool(stopped) and not isinstance(stopped, errors.DeadlineExceeded)
        else:
            raises = bool(stopped) or self._pulls[0].watcher is None
        self._keeper.folder.write("result", PublishRecord(pulls=pulls, raises=raises))
        return stopped or next((pull.error.rebuilt() for pull in pulls if pull.error), None)

    def _next_due(self) -> _Pull | None:
        self._start_repairs()
        first = min(self._pulls, key=lambda pull: float("inf") if pull.due is None else pull.due)
        return first if first.due is not None and first.due <= time.monotonic() else None

    def _advance(self, pull: _Pull) -> None:
        try:
            next_, pull.outage = self._step(pull), None
        except errors.OrchestratorError as error:
            if error.code in (NOT_SIGNED_IN, "GH_NOT_FOUND") and len(self._hosts()) < 2:
                raise
            if reason := self._keeper.stop_reason():
                raise reason from error
            if not (pull.watcher and error.code == UNAVAILABLE):
                return pull.end(error)
            pull.outage = pull.outage or Deadline(_OUTAGE_SECONDS / pull.publisher.api.gh.speed)
            if pull.outage.passed:
                return pull.end(error)
            next_ = _OUTAGE_PAUSE
        if next_ is None:
            return pull.end(self._final_error(pull.publisher))
        if isinstance(next_, RepairOrder):
            pull.due = None
            return self._waiting.append((pull, next_))
        pull.due = time.monotonic() + next_ / pull.publisher.api.gh.speed
        return None

    def _step(self, pull: _Pull) -> Next:
        publisher, config = pull.publisher, self._spec.config
        if stored := publisher.source.error:
            raise stored.rebuilt()
        if pull.watcher is None:
            refs = f"{OUR_REFS}{self._keeper.folder.job_id}/{publisher.source.key}/"
            publisher.publish(self._gh_for, refs)
            pull.watcher = Watcher(publisher, pull.repairs)
            return 0 if config.repair or config.merge else None
        if pull.repairs.is_unfinished:
            # A push would bring back the branch of a pull request that has been closed.
            seen = publisher.api.pull(int(publisher.record.number or 0))
            if seen.standing == "open":
                refusal, pull.refusal = pull.refusal, None
                pull.repairs.finish(refusal)
                publisher.description.update(seen, None)
                return 0
            pull.repairs.give_up("The pull request was closed meanwhile.")
        return pull.watcher.look()

    def _final_error(self, publisher: Publisher) -> errors.OrchestratorError | None:
        record = publisher.record
        if record.state != "open" and (any(publisher.unpublished()) or publisher.has_lost_work()):
            lack = (
                "and the newer work was not published in it. For a new pull request, publish a "
                "follow-up with fork=True, or merge the batch into another branch"
            )
        elif record.state == "closed" and self._spec.config.merge:
            lack = "and was not merged. Reopen it on GitHub to go on with it"
        else:
            return publisher.description.error
        return errors.GitHubError(f"{record.url} is {record.state}, {lack}.", code="PULL_CLOSED")

    def _hosts(self) -> set[str]:
        return {pull.publisher.record.host for pull in self._pulls} - {""}

    def _start_repairs(self) -> None:
        while self._waiting and self._repairing < self._spec.concurrency:
            pull, order = self._waiting.pop(0)
            self._repairing += 1
            on_reply = functools.partial(self._repaired, pull)
            with self._keeper.steps.within(pull.step):
                self._keeper.call("repair", vars(order), on_reply)

    def _repaired(self, pull: _Pull, refusal: dict[str, Any] | None) -> None:
        self._repairing -= 1
        pull.refusal = errors.error_from_dict(refusal) if refusal else None
        pull.due = 0


def _span_attributes(record: PullRecord) -> dict[str, Any]:
    """Its name, title and branch are made from prompts, so they are left out."""
    return {
        "vcs.change.id": record.number and str(record.number),
        "vcs.change.state": record.state,
        "vcs.ref.head.revision": record.head,
        f"{OURS}url": record.url,
        f"{OURS}repairs": len(record.rounds),
    }


def _tell(keeper: PublishKeeper, line: str) -> None:
    keeper.emit({"type": OUR_EVENT, "subtype": "publish", "line": line})
