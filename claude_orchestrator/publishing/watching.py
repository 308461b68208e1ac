"""Looking at an open pull request, and deciding whether to wait, repair, merge or give up."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence

from claude_orchestrator.errors import GitHubError, name_some
from claude_orchestrator.github.api import Check, Pull, Remark
from claude_orchestrator.github.gh import UNAVAILABLE
from claude_orchestrator.publishing import checks as judging
from claude_orchestrator.publishing.branch import PullBranch
from claude_orchestrator.publishing.publisher import LOST_WORK, Publisher
from claude_orchestrator.publishing.pull_request import as_seen
from claude_orchestrator.publishing.repairing import Faults, Repairs
from claude_orchestrator.publishing.spec import RepairOrder

# All of these are in GitHub's seconds.
_FIRST_PAUSE, _LONGEST_PAUSE, _BACK_OFF = 5, 60, 1.5
# GitHub may report an old head, or not know whether it merges, for this long.
_LAG_SECONDS = 60
_MERGE_TRIES = 5
_HELD_BY_RULES = {
    "blocked": "a rule of the branch is not met, such as a required review or check",
    "unstable": "GitHub says that one of its checks has not passed",
    "behind": "the branch must first be brought up to date with its base",
}
_OTHER_METHOD = re.compile(
    r"(merges?|commits?) (are|is) not allowed|not contain merge commits", re.I
)

# The seconds until the next look, a repair to run first, or None once nothing is left to do.
Next = float | RepairOrder | None


class Watcher:
    """A look raises if the pull request cannot get where it was asked to."""

    def __init__(self, publisher: Publisher, repairs: Repairs) -> None:
        self._publisher = publisher
        self._repairs = repairs
        self._api = publisher.api
        self._appearances = judging.Appearances()
        self._pause = float(_FIRST_PAUSE)
        self._lagging_since: dict[tuple[str, str], float] = {}
        self._methods = publisher.facts.merge_methods
        self._merge_tries = self._setbacks = 0

    def look(self) -> Next:
        self._setbacks = self._api.gh.setbacks
        publisher, pull = self._publisher, self._pull()
        if pull.standing != "open":
            return None
        if pull.head.sha in publisher.replaced:
            if not self._may_lag("head", pull):
                publisher.replaced.remove(pull.head.sha)
            return self._later()
        asked, checks = self._now(), self._api.checks(pull.head.sha)
        quiet = self._appearances.quiet(pull.head.sha, checks, asked, self._now())
        expected = publisher.record.expected_checks
        verdict = judging.verdict(checks, quiet, expected)
        if verdict != publisher.record.checks and verdict != "pending":
            publisher.tell("it has no checks" if verdict == "none" else f"its checks {verdict}")
        publisher.store(checks=verdict, check_states=judging.states_by_name(checks))
        # A conflict keeps workflows from running, so there is no use in waiting for them.
        if pull.mergeable is False:
            return self._on_conflict(pull)
        if any(check.state == "pending" for check in checks):
            # One round is to mend all that fails.
            if verdict != "failed" or self._repairs.left:
                return self._later()
        elif verdict == "pending" or (verdict == "failed" and quiet < judging.QUIET_SECONDS):
            wait = judging.QUIET_SECONDS - quiet
            return wait if wait > 0 else min(judging.NO_CHECK_SECONDS - quiet, self._later())
        return self._on_checks_ended(pull, [check for check in checks if check.state == "failed"])

    def _on_conflict(self, pull: Pull) -> Next:
        publisher = self._publisher
        branch = publisher.fetch()
        is_outdated = branch.head != pull.head.sha or branch.has(branch.base_tip)
        if is_outdated and self._may_lag("conflict", pull):
            return self._later()
        if is_outdated or not self._repairs.left:
            raise self._held("MERGE_CONFLICT", f"it conflicts with {pull.base.ref}")
        start, conflicts = branch.with_base(pull.head.sha)
        if conflicts:
            return self._repair(branch, Faults(start, conflicts, (), self._requests(pull)[1]))
        # git merges it where GitHub does not, as with a merge driver, so Claude is not needed.
        publisher.push(lambda now: start if now.head == pull.head.sha else None)
        return self._afresh()

    def _on_checks_ended(self, pull: Pull, failed: Sequence[Check]) -> Next:
        blocking, unanswered = self._requests(pull)
        of_base: list[str] = []
        if self._repairs.left and (unanswered or any(check.blames_the_code for check in failed)):
            branch = self._publisher.fetch()
            if branch.head != pull.head.sha:
                return self._later()
            on_base = self._states_on_base(branch) if failed else {}
            if any(on_base.get(check.name) == "pending" for check in failed):
                return self._later()
            of_base = [check.name for check in failed if on_base.get(check.name) == "failed"]
            own = [check for check in failed if check.blames_the_code and check.name not in of_base]
            if own or unanswered:
                return self._repair(branch, Faults(pull.head.sha, (), own, unanswered))
        if failed:
            names = dict.fromkeys(f"{check.name} ({check.result})" for check in failed)
            why = f"these checks have not passed: {name_some(names)}"
            if of_base:
                why += f". The base fails {name_some(of_base)} too, so that got no repair"
            raise self._held("CHECKS_FAILED", why, may_repair=not self._repairs.left)
        if blocking:
            why = f"{name_some(dict.fromkeys(r.login for r in blocking))} asked for changes"
            why += "" if unanswered else ", and has yet to approve"
            raise self._held("CHANGES_REQUESTED", why, may_repair=bool(unanswered))
        return self._on_nothing_to_mend(pull)

    def _on_nothing_to_mend(self, seen: Pull) -> Next:
        wants_merge = self._publisher.config.merge
        if wants_merge and self._publisher.has_lost_work():
            raise self._held("MERGE_BLOCKED", LOST_WORK, may_repair=False)
        # What is merged must be as it was just seen, so no long wait may come between.
        if wants_merge and (wait := self._api.gh.seconds_until_write() * self._api.gh.speed) > 2:
            return wait
        # Its state was read before the checks, and depends on them.
        pull = self._pull()
        if (pull.standing, pull.head.sha) != ("open", seen.head.sha) or pull.mergeable is False:
            return 0
        if self._api.gh.setbacks != self._setbacks:
            return 0
        # With "unstable", GitHub knows of a check that has not passed.
        is_unsure = pull.mergeable is None or pull.mergeable_state in ("unknown", "unstable")
        if is_unsure and self._may_lag("mergeable", pull):
            return _FIRST_PAUSE / 2
        return self._merge(pull) if wants_merge else None

    def _merge(self, pull: Pull) -> Next:
        record = self._publisher.record
        if record.checks == "none":
            raise self._held("NO_CHECKS", "no check ran on it", may_repair=False)
        # A repair may have removed the check instead of the fault.
        if missing := sorted(set(record.failed_before).difference(record.check_states or ())):
            unseen = f"{name_some(missing)} failed before, and has not run on its newest commit"
            raise self._held("NO_CHECKS", unseen, may_repair=False)
        # GitHub lets an administrator merge over the rules, so its refusal is not relied on.
        why = _HELD_BY_RULES.get(pull.mergeable_state)
        if pull.mergeable is None or pull.mergeable_state == "unknown":
            why = "GitHub has not said whether it may be merged"
        if why := "it is a draft" if pull.draft else why:
            raise self._held("MERGE_BLOCKED", why, may_repair=False)
        try:
            self._api.merge(pull.number, pull.head.sha, (self._methods or ["merge"])[0])
        except GitHubError as error:
            return self._on_merge_refused(error)
        self._publisher.store(state="merged")
        self._publisher.tell("merged")
        return None

    def _on_merge_refused(self, error: GitHubError) -> Next:
        self._merge_tries += 1
        reason = str(error.details.get("reason"))
        if self._merge_tries < _MERGE_TRIES:
            if error.status == 405 and _OTHER_METHOD.search(reason) and self._methods[1:]:
                del self._methods[0]
                return 0
            has_moved = error.status == 409 or re.search("was modified|not mergeable", reason)
            if has_moved or error.code == UNAVAILABLE:
                return _FIRST_PAUSE
        if error.status in (403, 405, 409, 422):
            raise self._held("MERGE_BLOCKED", f"GitHub says {reason!r}", may_repair=False)
        raise error

    def _requests(self, pull: Pull) -> tuple[list[Remark], list[Remark]]:
        """The requests for changes that count, and those of them that Claude is yet to get."""
        requests = judging.open_requests(self._api.reviews(pull.number))
        blocking = [review for review in requests if self._api.may_write(review) is not False]
        trusted = [review for review in blocking if self._api.may_write(review)]
        return blocking, [review for review in trusted if not self._repairs.is_answered(review)]

    def _states_on_base(self, branch: PullBranch) -> dict[str, str]:
        """The base may have been broken, or mended, since the branch left it."""
        commits = {branch.base_tip, branch.branching_point(str(branch.head)) or branch.base_tip}
        found = [check for commit in commits for check in self._api.checks(commit)]
        return judging.states_by_name(c for c in found if c.state != "failed" or c.blames_the_code)

    def _repair(self, branch: PullBranch, faults: Faults) -> Next:
        self._afresh()
        return self._repairs.begin(branch, faults)

    def _pull(self) -> Pull:
        publisher = self._publisher
        pull = self._api.pull(int(publisher.record.number or 0))
        if pull.standing != "open" or pull.head.sha not in publisher.replaced:
            publisher.save(as_seen(publisher.record, pull))
        return pull

    def _held(self, code: str, why: str, *, may_repair: bool = True) -> GitHubError:
        record, advice = self._publisher.record, "See to that on GitHub"
        if may_repair:
            advice += f", or raise `repair` above {len(record.rounds)}"
        last = [f" The last repair failed: {r.problem}" for r in record.rounds[-1:] if r.problem]
        return GitHubError(
            f"{record.url} is left open: {why}.{''.join(last)} {advice}, and publish again.",
            code=code,
        )

    def _may_lag(self, what: str, pull: Pull) -> bool:
        since = self._lagging_since.setdefault((what, pull.head.sha), self._now())
        return self._now() - since < _LAG_SECONDS

    def _later(self) -> float:
        pause, self._pause = self._pause, min(self._pause * _BACK_OFF, _LONGEST_PAUSE)
        return pause

    def _afresh(self) -> float:
        self._pause = _FIRST_PAUSE
        return self._pause

    def _now(self) -> float:
        return time.monotonic() * self._api.gh.speed
