"""What a batch's merges have made, as callers see it and as the store keeps it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Unpack, overload

from claude_orchestrator.errors import StoreError
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.kinds import handle_without_keeper
from claude_orchestrator.publishing.job import PublishJob
from claude_orchestrator.publishing.options import PublishOptions
from claude_orchestrator.publishing.pull_request import PullRequest
from claude_orchestrator.records import Record, as_data
from claude_orchestrator.text import dollars, one_line
from claude_orchestrator.workspace.ancestry import is_ancestor
from claude_orchestrator.workspace.commits import merged_tree
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.replay import Change

Fate = Literal[
    "applied", "redone", "unchanged", "conflict", "broken", "blocked", "missing", "unfinished"
]
# The list of a `MergeResult` that has the tasks with each fate.
LISTS: dict[Fate, str] = {
    "applied": "applied",
    "redone": "redone",
    "unchanged": "unchanged",
    "conflict": "conflicts",
    "broken": "broken",
    "blocked": "blocked",
    "missing": "missing",
    "unfinished": "unfinished",
}
_REASONS_SHOWN = 30
# Only so many of the newest merges are looked for by their content.
_MOST_COMPARED = 5


@dataclass(frozen=True, repr=False)
class MergeResult:
    """The branch that `Batch.merge` made, and what became of each task.

    The lists hold the tasks' names in the order given, with each task's dependencies before it.

    Attributes:
        branch: The branch's name.
        commit: The id of the branch's newest commit, which has passed the checks.
        onto: The id of the commit that the branch starts from.
        applied: The tasks that have a commit on the branch, including those in `redone`.
        conflicts: The tasks that were left out because they conflict with those before them.
        broken: The tasks that were left out because a check fails once they are merged.
        redone: The tasks that Claude did again, with `redo=True`, and that are now on the branch.
        flaky: The tasks at whose commit a check failed once and then passed. They are kept.
        blocked: The tasks that were left out because they come after one that was, or because their
            own check fails on `onto` both with their work and without it.
        unchanged: The tasks that have nothing to add. They changed no file that git tracks, or
            `only_if` skipped them, or the branch has their work already.
        missing: The done tasks whose branch was deleted, or whose record cannot be read.
        unfinished: The tasks that are not done.
        reasons: For each task that was left out, why. If it broke a check, this has the output.
        files: For each task in `conflicts`, the files that conflict.
        flaky_checks: The checks that failed and then passed on the same commit.
        checks: The checks that `commit` has passed. If the list is empty, nothing was checked.
        checks_run: How many times this call ran a check.
        cost_usd: What this call spent on redos, in dollars.
        job_id: The id of the merge, for `MergeJob.attach`.
    """

    branch: str
    commit: str
    onto: str
    applied: list[str]
    conflicts: list[str]
    broken: list[str]
    redone: list[str]
    flaky: list[str]
    blocked: list[str]
    unchanged: list[str]
    missing: list[str]
    unfinished: list[str]
    reasons: dict[str, str]
    files: dict[str, list[str]]
    flaky_checks: list[str]
    checks: list[str]
    checks_run: int
    cost_usd: float
    job_id: str = ""
    _in_process: Any = field(default=None, compare=False)

    @overload
    def publish(
        self, *, wait: Literal[True] = True, **options: Unpack[PublishOptions]
    ) -> PullRequest: ...
    @overload
    def publish(
        self, *, wait: Literal[False], **options: Unpack[PublishOptions]
    ) -> PublishJob[PullRequest]: ...
    def publish(
        self, *, wait: bool = True, **options: Unpack[PublishOptions]
    ) -> PullRequest | PublishJob[PullRequest]:
        """Make one pull request of the whole branch, and return it.

        It works as `RunResult.publish` does, and raises the same errors.
        """
        # A batch is made of its merges, so this module cannot import it.
        published: PullRequest = handle_without_keeper("batch")._publish_merge(self, wait, options)
        return published

    @property
    def fates(self) -> dict[str, Fate]:
        """For each task's name, one word for what became of it, such as "applied" or "conflict"."""
        return {name: fate for fate, attr in LISTS.items() for name in getattr(self, attr)}

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON data."""
        data: dict[str, Any] = as_data(self)
        return data

    def __getstate__(self) -> dict[str, Any]:
        """Callbacks and secrets stay in this process."""
        return {**vars(self), "_in_process": None}

    def __str__(self) -> str:
        counts = [(len(getattr(self, attr)), attr) for attr in (*LISTS.values(), "flaky")]
        told = ", ".join(f"{n} {f.removesuffix('s') if n == 1 else f}" for n, f in counts if n)
        is_unchecked = self.applied and not self.checks
        return f"{self.branch}: {told or 'no task'}{', with no check' if is_unchecked else ''}"

    def __repr__(self) -> str:
        return f"<MergeResult {self}>"

    def _repr_html_(self) -> str:
        from claude_orchestrator import markup

        facts = {
            "tip": self.commit[:12],
            "onto": self.onto[:12],
            "passed": one_line(", ".join(self.checks), 120) or None,
            "flaky": one_line(", ".join(self.flaky_checks), 120) or None,
            "cost of its new redos": dollars(self.cost_usd) if self.cost_usd else None,
        }
        fates, rows = self.fates, []
        done = [(name, why) for name, why in self.reasons.items() if fates[name] != "unfinished"]
        for name, why in done[:_REASONS_SHOWN]:
            first, _, rest = why.partition("\n")
            told = markup.folded(one_line(first, 120), markup.block(rest.strip()))
            rows.append((one_line(name, 60), markup.badge(fates[name]), told or one_line(why, 200)))
        table = markup.table(rows, ("left out", "fate", "why")) if rows else markup.Html()
        more = len(done) - _REASONS_SHOWN
        rest = markup.block(f"{more} more; see reasons" if more > 0 else "")
        return markup.card(f"Merge into {self}", None, facts, table, rest)


class Candidate(Record):
    """A task as a merge takes it.

    Attributes:
        run: Its newest job.
        tip: That of its own branch, even if `change` is a redo's.
        change: None if it has nothing to add.
        redo: If `change` is a redo's, the job that made it.
        own: If `change` is a redo's, the task's own.
        checks: The ids of those that a commit with its work must pass.
    """

    name: str
    run: str | None = None
    tip: str | None = None
    change: Change | None = None
    redo: str | None = None
    own: Change | None = None
    checks: Sequence[str] = ()


class MergeRecord(Record):
    """One merge that has ended.

    Attributes:
        stack: The tasks on the branch, in order. Each `change` is its commit there.
        broken: Those that were blamed.
        passed: The ids of the checks that its tip has passed.
        common: Those of them that were given as `verify`.
        runs: The newest job of each task, so that a fate is not shown for later work.
    """

    result: MergeResult
    stack: list[Candidate]
    broken: list[Candidate]
    passed: list[str]
    common: list[str]
    runs: dict[str, str | None]


def store_merge(batch: Path, job_id: str, record: MergeRecord) -> Path:
    with store.storing(batch):
        (batch / "merges").mkdir(exist_ok=True)
    store.write_json(file := batch / "merges" / f"{job_id}.json", record)
    return file


def merges_of(batch: Path, most: int | None = None) -> list[MergeRecord]:
    """Newest first. Without a damaged one, a merge only checks again, or refuses the branch."""
    found = []
    for file in sorted(batch.glob("merges/job_*.json"), reverse=True)[:most]:
        try:
            found.append(store.read_record(file, MergeRecord))
        except StoreError:
            continue
    return found


def merged_into(git: Git, commit: str, merges: Sequence[MergeRecord]) -> set[str | None]:
    """The tips of the tasks' branches whose work `commit` has by way of one of these merges."""
    tips: set[str | None] = set()
    for number, merge in enumerate({m.result.commit: m for m in merges if m.stack}.values()):
        onto, tip = merge.result.onto, merge.result.commit
        if onto == commit or not git.commit_of(tip):
            continue
        if is_ancestor(git, tip, commit) or (
            number < _MOST_COMPARED and _has_same_work(git, onto, tip, commit)
        ):
            tips |= {candidate.tip for candidate in merge.stack}
    return tips


def _has_same_work(git: Git, onto: str, tip: str, commit: str) -> bool:
    """As after a squash or a rebase."""
    tree = git.text("rev-parse", f"{commit}^{{tree}}")
    return merged_tree(git, onto, commit, tip) == (tree, [])
