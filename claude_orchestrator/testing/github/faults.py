"""What a test has arranged to happen to calls of the API."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass

from claude_orchestrator.checking import check_type
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.testing.github.arguments import check_form
from claude_orchestrator.testing.github.server import Response

Matcher = Callable[[str, str], bool]
# Given the means to handle the call, it returns the answer, or None to hang up.
Effect = Callable[[Callable[[], Response | None]], Response | None]


def matching(method: str, pattern: str) -> Matcher:
    """Match calls whose path has the pattern, with or without its query."""
    check_form("method", method, "(?i)GET|POST|PUT|PATCH|DELETE", "POST")
    check_type("pattern", pattern, str)
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise InvalidInput(f"pattern {pattern!r:.80} is no regular expression: {error}.") from None
    return lambda verb, target: (
        verb == method.upper() and bool(search(target) or search(target.partition("?")[0]))
    )


@dataclass
class Rule:
    """Lets `after` matching calls by, and then applies to `times` of them, or to all for None."""

    matches: Matcher
    effect: Effect
    times: int | None = 1
    after: int = 0


class Rules:
    """A call uses up one rule at most: the oldest that is due."""

    def __init__(self) -> None:
        self._rules: list[Rule] = []
        self._lock = threading.Lock()

    def add(self, rule: Rule) -> None:
        with self._lock:
            self._rules.append(rule)

    def apply(
        self, method: str, target: str, handle: Callable[[], Response | None]
    ) -> Response | None:
        with self._lock:
            matched = [rule for rule in self._rules if rule.matches(method, target)]
            due = next((rule for rule in matched if not rule.after and rule.times != 0), None)
            for rule in matched:
                rule.after = max(rule.after - 1, 0)
            if due and due.times:
                due.times -= 1
        return due.effect(handle) if due else handle()
