"""What a commit's checks and a pull request's reviews come to. It does no I/O."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from claude_orchestrator.github.api import Check, Remark
from claude_orchestrator.publishing.record import Checks

# Checks appear one by one after a push, and the first may take half a minute.
QUIET_SECONDS, NO_CHECK_SECONDS = 10, 60
_WORST_FIRST = ("failed", "pending", "passed")


def verdict(checks: Sequence[Check], quiet: float) -> Checks:
    """`quiet` is the time since the newest check appeared, or with none, since the commit did."""
    states = {check.state for check in checks}
    if not states:
        return "none" if quiet >= NO_CHECK_SECONDS else "pending"
    if "failed" in states:
        return "failed"
    return "passed" if states == {"passed"} and quiet >= QUIET_SECONDS else "pending"


def states_by_name(checks: Iterable[Check]) -> dict[str, str]:
    """Of several with one name, the worst stands."""
    ranked = sorted(checks, key=lambda check: (check.name, -_WORST_FIRST.index(check.state)))
    return {check.name: check.state for check in ranked}


class Appearances:
    """When the checks of the latest commit were first seen. Times are in GitHub's seconds."""

    def __init__(self) -> None:
        self._commit = ""
        self._ids: set[str] = set()
        self._newest = 0.0

    def quiet(self, commit: str, checks: Iterable[Check], asked: float, answered: float) -> float:
        """For how long no new one is known to have appeared, given one more look."""
        ids = {check.id for check in checks}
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
