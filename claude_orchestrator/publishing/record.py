"""What the store knows of one pull request, over all the calls that have published it."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

from claude_orchestrator.jobs import locks, store
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import FORMAT, State, StoredError
from claude_orchestrator.records import Record
from claude_orchestrator.workspace.replay import Change

PullState = Literal["open", "merged", "closed"]
Checks = Literal["pending", "passed", "failed", "none"]
RoundEnd = Literal["running", "pushed", "unchanged", "failed"]


class Round(Record):
    """One repair.

    Attributes:
        start: The commit that its run starts from: `head`, with `merged` merged in.
        merged: The base's tip, if the repair is of a conflict with it in `conflicts`.
        remarks: The reviews and comments that Claude was given.
        assumed_usd: If its cost is unknown, all that it was allowed. The budget counts that.
        commit: What it made, once it has ended well.
        pushed_as: The commit that has this on the pull request's branch.
    """

    job_id: str
    reasons: Sequence[str]
    head: str
    start: str
    merged: str | None
    conflicts: Sequence[str]
    remarks: Sequence[str]
    end: RoundEnd = "running"
    problem: str | None = None
    cost_usd: float = 0
    assumed_usd: float = 0
    commit: str | None = None
    pushed_as: str | None = None


class Push(Record):
    """A push that may have got through. If the branch has `tip`, the record gets these fields."""

    tip: str
    changes: Sequence[Change]
    commits: Sequence[str]
    origins: Sequence[str]


class PullRecord(Record):
    """A pull request, or the attempt at one.

    Attributes:
        key: The name of its file.
        name: That of its task, if it has one.
        job_id: The latest call of `publish`. While that runs, nothing else writes the record.
        head, head_seen_at: Its newest commit, and when we first saw that.
        expected_checks, failed_before: The checks of its earlier commits, and those that failed.
        tip: The newest commit that we pushed.
        changes, commits: The work that its branch has, less repairs, and the commits that hold it.
        origins: Those of that work's `Source`.
        default_body: A digest of the body that we last made for it.
        described: The changes and the rounds that this body tells of.
        session_id: The conversation of its latest repair.
    """

    format: int = FORMAT
    key: str
    name: str | None = None
    job_id: str = ""
    host: str = ""
    repo: str | None = None
    branch: str | None = None
    base: str | None = None
    number: int | None = None
    url: str | None = None
    title: str | None = None
    state: PullState | None = None
    draft: bool = False
    head: str | None = None
    head_seen_at: float = 0
    checks: Checks = "none"
    check_states: dict[str, str] | None = None
    expected_checks: Sequence[str] = ()
    failed_before: Sequence[str] = ()
    tip: str | None = None
    changes: Sequence[Change] = ()
    commits: Sequence[str] = ()
    origins: Sequence[str] = ()
    push: Push | None = None
    rounds: Sequence[Round] = ()
    labels: Sequence[str] = ()
    reviewers: Sequence[str] = ()
    default_body: str | None = None
    described: Sequence[str] = ()
    session_id: str | None = None
    warnings: Sequence[str] = ()
    error: StoredError | None = None

    def with_head(self, commit: str) -> PullRecord:
        """What is known of checks is of one commit alone."""
        if commit == self.head:
            return self
        states = self.check_states or {}
        failed = (name for name, state in states.items() if state == "failed")
        return self.replace(
            head=commit,
            head_seen_at=time.time(),
            checks="pending",
            check_states=None,
            expected_checks=sorted({*self.expected_checks, *states}),
            failed_before=sorted({*self.failed_before, *failed}),
        )

    @property
    def repairs_cost_usd(self) -> float:
        return round(sum(round_.cost_usd for round_ in self.rounds), 10)

    @property
    def is_being_published(self) -> bool:
        return bool(self.job_id) and JobLink(store.JobFolder.of(self.job_id), State).is_alive()


def key_for(*words: str) -> str:
    return hashlib.sha256("\0".join(words).encode(errors="backslashreplace")).hexdigest()[:24]


def known_key(keys: Iterable[str]) -> str | None:
    """That of the first record which there is. A key may stand for another."""
    return next((_file(key).resolve().stem for key in keys if _file(key).exists()), None)


def add_alias(alias: str, key: str) -> None:
    if alias != key and not _file(alias).is_symlink():
        with store.storing(store.area("pulls")):
            _file(alias).symlink_to(_file(key).name)


def read_pull(key: str) -> PullRecord:
    if not (path := _file(key)).exists():
        return PullRecord(key=key)
    return store.typed(path, PullRecord, store.read_versioned(path))


def write_pull(record: PullRecord) -> None:
    store.area("pulls")
    store.write_json(_file(record.key), record)


def claiming() -> AbstractContextManager[object]:
    """Hold this to change a record that no running job has."""
    return locks.locking(locks.lock_path("pulls"), wait=None)


def _file(key: str) -> Path:
    return store.home() / "pulls" / f"{key}.json"
