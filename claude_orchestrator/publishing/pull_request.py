"""`PullRequest`: what `publish` gives."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.publishing import record as records
from claude_orchestrator.publishing.record import Checks, PullRecord, PullState, RoundEnd
from claude_orchestrator.records import as_data
from claude_orchestrator.text import dollars, one_line

if TYPE_CHECKING:
    from claude_orchestrator.github.api import Pull

_REFRESH_PATIENCE_SECONDS = 60
_FIELDS = (
    *("name", "repo", "number", "url", "title", "branch", "base", "commit", "state", "draft"),
    *("checks", "check_states", "repairs", "rounds", "cost_usd", "warnings"),
)


@dataclass(frozen=True)
class RepairRound:
    """One time that Claude was asked to repair a pull request.

    Attributes:
        job_id: The id of the repair's run, for `LocalRun.attach`.
        reasons: What Claude was asked to repair, such as "the check tests".
        status: "running", or how it ended: "pushed", "unchanged" if Claude changed nothing, or
            "failed".
        problem: Why it failed, or None.
        cost_usd: Its cost in dollars.
    """

    job_id: str
    reasons: list[str]
    status: RoundEnd
    problem: str | None
    cost_usd: float


class PullRequest:
    """A pull request on GitHub, as it was when it was last seen. `refresh` looks again.

    For a batch you also get one for a task whose pull request could not be opened. Its `url` is
    then None, and its `error` says why.

    Attributes:
        url: Its address on GitHub.
        number: Its number in the repository.
        title: Its title.
        name: The name of its task, if it belongs to a batch.
        repo: Its repository, as "owner/name".
        branch: The branch on GitHub that holds the work.
        base: The branch that it is to be merged into.
        commit: The id of the newest commit on `branch`.
        state: "open", "merged" or "closed", or None if it was never opened.
        draft: Whether it is a draft.
        checks: How the checks of `commit` stand together: "pending", "passed" or "failed", or
            "none" if it has no checks.
        check_states: A dict of how each of those checks stands, by the check's name.
        repairs: How many repairs it has had, over all calls of `publish`.
        rounds: A list with a `RepairRound` for each of those repairs.
        cost_usd: What the repairs have cost, in dollars. The work itself is not included.
        warnings: A list of messages about what was left out of it.
        error: The error that says why the latest `publish` did not get as far as was asked, or None
            if it did.
    """

    def __init__(self, record: PullRecord) -> None:
        self._take(record)

    def refresh(self) -> Self:
        """Update the state and the checks from GitHub, and return this same object.

        Raises:
            GitHubError: GitHub could not be reached, or refused the call.
        """
        from claude_orchestrator.github.api import Api
        from claude_orchestrator.github.gh import Gh
        from claude_orchestrator.publishing.checks import states_by_name, verdict

        stored = records.read_pull(self._record.key)
        record = stored if stored.job_id else self._record
        if record.number:
            api = Api(Gh(record.host, _REFRESH_PATIENCE_SECONDS), str(record.repo))
            record = as_seen(record, api.pull(record.number))
            checks = api.checks(str(record.head))
            ages = [
                time.time() - record.head_seen_at,
                *(c.age for c in checks if c.age is not None),
            ]
            found = verdict(checks, min(ages) * api.gh.speed, record.expected_checks)
            states = states_by_name(checks)
            if (record.checks, record.check_states) != ("passed", states):
                record = record.replace(checks=found, check_states=states)
            if record.state == "merged" and stored.state != "merged":
                record = record.replace(error=None)
            with records.claiming():
                if records.read_pull(record.key) == stored and not stored.is_being_published:
                    records.write_pull(record)
        self._take(record)
        return self

    def to_dict(self) -> dict[str, Any]:
        """Return the pull request as JSON data."""
        return {name: as_data(getattr(self, name)) for name in (*_FIELDS, "error")}

    def __str__(self) -> str:
        if self.url is None:
            return f"not opened{f' ({self.error.code})' if self.error else ''}"
        repairs = f", repairs {self.repairs}" if self.repairs else ""
        cause = f" ({self.error.code})" if self.error else ""
        return f"{self.repo}#{self.number}: {self.state}, checks {self.checks}{repairs}{cause}"

    def __repr__(self) -> str:
        return f"<PullRequest {self}>"

    def _repr_html_(self) -> str:
        from claude_orchestrator import markup

        facts = {
            "at": self.url and markup.link(self.url, f"{self.repo}#{self.number}"),
            "into": self.url and self.base,
            "checks": self.url and markup.badge(self.checks),
            "draft": "yes" if self.draft else None,
            "repairs cost": dollars(self.cost_usd) if self.repairs else None,
        }
        checks = [(one_line(n, 100), markup.badge(s)) for n, s in self.check_states.items()]
        rounds = [
            (n, ", ".join(r.reasons), markup.badge(r.status), dollars(r.cost_usd), r.problem or "")
            for n, r in enumerate(self.rounds, 1)
        ]
        parts = [markup.table(checks, ("check", "state"))] if checks else []
        parts += [markup.table(rounds, ("repair", "of", "end", "cost", ""))] if rounds else []
        parts += [markup.block(text) for text in (*self.warnings, str(self.error or ""))]
        return markup.card(self.title or "Pull request", self.state or "not opened", facts, *parts)

    def _take(self, record: PullRecord) -> None:
        self._record = record
        self.name = record.name
        self.repo = record.repo
        self.number = record.number
        self.url = record.url
        self.title = record.title
        self.branch = record.branch if record.head else None
        self.base = record.base
        self.commit = record.head
        self.state: PullState | None = record.state
        self.draft = record.draft
        self.checks: Checks = record.checks
        self.check_states = dict(record.check_states or {})
        self.repairs = len(record.rounds)
        self.rounds = [
            RepairRound(r.job_id, list(r.reasons), r.end, r.problem, r.cost_usd)
            for r in record.rounds
        ]
        self.cost_usd = record.repairs_cost_usd
        self.warnings = list(record.warnings)
        self.error: OrchestratorError | None = record.error.rebuilt() if record.error else None


def as_seen(record: PullRecord, pull: Pull) -> PullRecord:
    """The record with what GitHub says."""
    record = record.with_head(pull.head.sha)
    facts = {"number": pull.number, "url": pull.html_url, "title": pull.title}
    base = pull.base.ref or record.base
    return record.replace(**facts, base=base, state=pull.standing, draft=bool(pull.draft))
