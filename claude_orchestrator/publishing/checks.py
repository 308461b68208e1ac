"""What a commit's checks and a pull request's reviews come to. It does no I/O."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from claude_orchestrator.github.api import Check, Remark
from claude_orchestrator.publishing.record import Checks

# Checks appear one by one after a push, and the first may take half a minute.
QUIET_SECONDS, NO_CHECK_SECONDS = 10, 60
_WORST_FIRST = ("failed", "pending", "passed")


def quiet_needed(checks: Sequence[Check], expected: Iterable[str]) -> float:
    """A check that an earlier commit had is waited for as long as a first one is."""
    has_all = checks and {check.name for check in checks}.issuperset(expected)
    return QUIET_SECONDS if has_all else NO_CHECK_SECONDS


def verdict(checks: Sequence[Check], quiet: float, expected: Iterable[str] = ()) -> Checks:
    """`quiet` is the time since a check appeared or ended, or with none, since the commit did."""
    states = {check.state for check in checks}
    if "failed" in states:
        return "failed"
    if "pending" in states or quiet < quiet_needed(checks, expected):
        return "pending"
    return "passed" if states else "none"


def states_by_name(checks: Iterable[Check]) -> dict[str, str]:
    """Of several with one name, the worst stands."""
    ranked = sorted(checks, key=lambda check: (check.name, -_WORST_FIRST.index(check.state)))
    return {check.name: check.state for check in ranked}


class Appearances:
    """When the latest commit's checks last changed: one may start only when another has ended.

    Times are in GitHub's seconds.
    """

    def __init__(self) -> None:
        self._commit = ""
        self._ids: set[tuple[str, str]] = set()
        self._newest = 0.0

    def quiet(self, commit: str, checks: Iterable[Check], asked: float, answered: float) -> float:
        """For how long they are known not to have changed, given one more look."""
        ids = {(check.id, str(check.state)) for check in checks}
        if commit != self._commit:
            self._commit, self._ids, self._newest = commit, ids, answered
        elif ids - self._ids:
            self._ids, self._newest = self._ids | ids, answered
        return max(asked - self._newest, 0)


def open_requests(reviews: Iterable[Remark]) -> list[Remark]:
    """A request for changes lasts until its author approves, or it is dismissed."""
    latest: dict[str, list[Remark]] = {}
    for review in reviews:
        if review.state == "CHANGES_REQUESTED":
            latest.setdefault(review.login, []).append(review)
        elif review.state in ("APPROVED", "DISMISSED"):
            latest.pop(review.login, None)
    return [review for requests in latest.values() for review in requests]
