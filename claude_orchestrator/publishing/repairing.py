"""A pull request's repairs, in the keeper: what Claude is told, and pushing what it makes."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from claude_orchestrator import errors
from claude_orchestrator.github.api import Check, Remark
from claude_orchestrator.jobs.bash import VERIFY_BROKEN
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import State, new_job_id
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.publishing import wording
from claude_orchestrator.publishing.branch import PullBranch
from claude_orchestrator.publishing.privacy import UNPUSHED_WORK
from claude_orchestrator.publishing.publisher import Publisher
from claude_orchestrator.publishing.record import Round
from claude_orchestrator.publishing.spec import RepairOrder
from claude_orchestrator.records import Record
from claude_orchestrator.text import one_line
from claude_orchestrator.tokens import without_secrets
from claude_orchestrator.workspace.branches import ref_word
from claude_orchestrator.workspace.worktree import WorktreeState

_MOST_LOGS = 10
_OF_THE_WORK = (errors.VerifyFailed, errors.OutputInvalid, errors.TurnLimit)
# With one of these, Claude may have been asked even though no cost is known.
_AFTER_ASKING = (*_OF_THE_WORK, errors.Cancelled, errors.DeadlineExceeded, errors.JobLost)
# What a run's error advises is for whoever holds that run.
_ADVICE = re.compile(r"\s*(That was attempt \d+ of|To go on, use follow_up).*\Z", re.DOTALL)


class Faults(NamedTuple):
    """What a repair is to mend. `start` is the head, with the base merged in if they conflict."""

    start: str
    conflicts: Sequence[str] = ()
    checks: Sequence[Check] = ()
    requests: Sequence[Remark] = ()


class _RunState(State):
    session_id: str | None = None


class _RunSpec(Record):
    max_cost_usd: float | None = None


class Repairs:
    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._has_lost_conversation = False

    @property
    def left(self) -> int:
        return max(self._publisher.config.repair - len(self._publisher.record.rounds), 0)

    @property
    def is_unfinished(self) -> bool:
        return any(round_.end == "running" for round_ in self._publisher.record.rounds[-1:])

    def is_answered(self, remark: Remark) -> bool:
        rounds = self._publisher.record.rounds
        return any(_id(remark) in r.remarks for r in rounds if r.end in ("pushed", "unchanged"))

    def begin(self, branch: PullBranch, faults: Faults) -> RepairOrder:
        """The round is stored before its run starts, so it counts whenever this process dies."""
        publisher, record = self._publisher, self._publisher.record
        remarks = self._remarks() if faults.requests else []
        reasons = [f"a conflict with {record.base}"] if faults.conflicts else []
        reasons += dict.fromkeys(f"the check {one_line(c.name, 60)}" for c in faults.checks)
        reasons += dict.fromkeys(f"the review by {r.login}" for r in faults.requests)
        round_ = Round(
            job_id=new_job_id(),
            reasons=reasons,
            head=str(branch.head),
            start=faults.start,
            merged=branch.base_tip if faults.conflicts else None,
            conflicts=faults.conflicts,
            remarks=[_id(remark) for remark in (*faults.requests, *remarks)],
        )
        prompt = wording.repair_prompt(str(record.url), self._reports(faults, remarks))
        publisher.store(rounds=[*record.rounds, round_])
        publisher.tell(f"repair {len(record.rounds) + 1}, of {one_line(', '.join(reasons), 200)}")
        return RepairOrder(
            key=record.key,
            job_id=round_.job_id,
            url=str(record.url),
            prompt=prompt,
            message=_message(round_),
            base=branch.branching_point(faults.start) or faults.start,
            start=faults.start,
            branch=f"claude-repair/{ref_word(publisher.source.title, round_.job_id)}",
            session_id=record.session_id,
            is_new_conversation=self._has_lost_conversation,
            spent=record.repairs_cost_usd + sum(earlier.assumed_usd for earlier in record.rounds),
        )

    def finish(self, refusal: errors.OrchestratorError | None = None) -> None:
        """Push what the newest round made, once its run has ended. Raises if none may follow.

        Args:
            refusal: What the caller says kept the run from starting, or stopped it.
        """
        stored = self.collect()
        error = refusal or stored
        if isinstance(error, errors.SessionNotFound) and not self._has_lost_conversation:
            self._has_lost_conversation = True
        elif self.is_unfinished:
            self._publisher.push(self._commit_on)
            if self.is_unfinished:
                # From now on a follow-up of the work goes on from this run.
                JobFolder.of(self._publisher.record.rounds[-1].job_id).update_state(is_pushed=True)
                self._change(end="pushed")
            self._publisher.tell(f"repair {len(self._publisher.record.rounds)} {self._told()}")
        elif refusal and not _is_worth_another_round(refusal):
            refusal.args = (f"The repair failed. {_without_advice(refusal)}",)
            raise refusal

    def collect(self) -> errors.OrchestratorError | None:
        """Enter how the newest round's run ended. It stays unfinished if it has work to push."""
        publisher = self._publisher
        *earlier, round_ = publisher.record.rounds
        link = JobLink(JobFolder.of(round_.job_id), _RunState)
        if not link.folder.path.exists():
            publisher.store(rounds=earlier)
            return None
        try:
            link.cancel()
            state, error = link.state(), link.error()
            tip = None if error else link.folder.read("worktree", WorktreeState).tip
            allowed = link.folder.read("spec", _RunSpec).max_cost_usd or 0
        except errors.StoreError as damage:
            self._fail(str(damage))
            return damage
        is_free = state.cost_usd == 0 and not isinstance(error, _AFTER_ASKING)
        if error and (is_free or isinstance(error, errors.SessionNotFound)):
            # Claude was never asked, so this was no round.
            publisher.store(rounds=earlier)
            return error
        publisher.store(session_id=state.session_id or publisher.record.session_id)
        self._has_lost_conversation = False
        assumed = allowed if state.cost_usd is None else 0
        self._change(cost_usd=state.cost_usd or 0, assumed_usd=assumed, commit=tip)
        if error:
            self._fail(f"{error.code}: {_without_advice(error)}")
            publisher.tell(f"repair {len(earlier) + 1} {self._told()}")
        return error

    def _commit_on(self, branch: PullBranch) -> str | None:
        round_ = self._publisher.record.rounds[-1]
        commit, made = str(round_.commit), None
        if left := branch.unresolved(round_.start, commit, round_.conflicts):
            self._fail(f"It left the conflict in {errors.name_some(left)}.")
        elif commit == round_.head:
            self._change(end="unchanged")
        else:
            try:
                made = branch.with_repair(round_.head, commit, round_.merged, _message(round_))
            except errors.GitError as error:
                if error.code == UNPUSHED_WORK:
                    self._fail(str(error))
                raise
            self._change(pushed_as=round_.pushed_as if made == branch.head else made)
            if made is None:
                self._fail("It conflicts with a commit that was pushed since.")
        return made

    def _remarks(self) -> list[Remark]:
        """What people with write access have said, and Claude has not been told."""
        api, number = self._publisher.api, int(self._publisher.record.number or 0)
        reviews = [r for r in api.reviews(number) if r.state in ("CHANGES_REQUESTED", "COMMENTED")]
        return [
            remark
            for remark in (*reviews, *api.comments(number))
            if remark.body.strip() and not self.is_answered(remark) and api.may_write(remark)
        ]

    def _reports(self, faults: Faults, remarks: Sequence[Remark]) -> list[tuple[str, str]]:
        publisher, reports = self._publisher, []
        if faults.conflicts:
            heading = (
                "The base branch has been merged in, and these files conflict. Edit each so that "
                "it keeps the intent of both sides and has no conflict markers:"
            )
            reports.append((heading, "\n".join(faults.conflicts)))
        for remark in remarks:
            place = f"{remark.path}{f', line {remark.line}' if remark.line else ''}"
            text = f"In {place}:\n{remark.body}" if remark.path else remark.body
            asks = "asks for changes" if remark.state == "CHANGES_REQUESTED" else "comments"
            reports.append((f"The reviewer {one_line(remark.login, 40)} {asks}:", text))
        for number, check in enumerate(faults.checks):
            log = publisher.api.log(check) if number < _MOST_LOGS else b"Its log is left out."
            text = f"{one_line(check.name, 200)}\n\n{wording.log_excerpt(log)}"
            reports.append(("This check fails:", text))
        for round_ in publisher.record.rounds[-1:]:
            if round_.problem:
                reports.append(
                    ("Your last repair was not pushed, because of this:", round_.problem)
                )
        return reports

    def _change(self, **facts: Any) -> None:
        *earlier, round_ = self._publisher.record.rounds
        self._publisher.store(rounds=[*earlier, round_.replace(**facts)])

    def _fail(self, problem: str) -> None:
        self._change(end="failed", problem=one_line(without_secrets(problem), 1000))

    def _told(self) -> str:
        round_ = self._publisher.record.rounds[-1]
        told = {"pushed": "is pushed", "unchanged": "changed nothing"}
        return told.get(round_.end, f"failed: {round_.problem}")

    def give_up(self, why: str) -> None:
        """End the newest round without a push."""
        self.collect()
        if self.is_unfinished:
            self._fail(why)

    def note_stop(self) -> None:
        """Enter what a run has cost that was stopped with this job."""
        with contextlib.suppress(errors.OrchestratorError):
            if self.is_unfinished:
                self.collect()


def _is_worth_another_round(error: errors.OrchestratorError) -> bool:
    return isinstance(error, _OF_THE_WORK) and error.code != VERIFY_BROKEN


def _without_advice(error: errors.OrchestratorError) -> str:
    return _ADVICE.sub("", str(error))


def _id(remark: Remark) -> str:
    """Each of GitHub's three lists has ids of its own."""
    return f"{'review' if remark.state else 'line' if remark.path else 'comment'} {remark.id}"


def _message(round_: Round) -> str:
    return wording.inert(one_line(f"Resolve {', '.join(round_.reasons)}", 72))
