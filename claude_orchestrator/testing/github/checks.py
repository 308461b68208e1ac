"""The checks of one repository, and how far each has got on a commit."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from claude_orchestrator.checking import check_type
from claude_orchestrator.testing.github.bare import Bare

Kind = Literal["actions", "app", "status"]
Conclusion = Literal[
    "failure",
    "cancelled",
    "timed_out",
    "action_required",
    "stale",
    "startup_failure",
    "neutral",
    "skipped",
    "error",
]
Progress = Literal["pending", "passed", "failed"]
Verdict = bool | str | Callable[[Path], bool | str | None]


@dataclass(frozen=True)
class Check:
    name: str
    verdict: Verdict
    after: float
    takes: float
    kind: Kind
    conclusion: Conclusion


@dataclass
class Run:
    """One check on one commit. It has no conclusion until it is judged."""

    id: int
    check: Check
    starts: float
    ends: float
    conclusion: str | None = None
    log: str = ""

    @property
    def progress(self) -> Progress:
        if self.conclusion is None:
            return "pending"
        return "passed" if self.conclusion in ("success", "neutral", "skipped") else "failed"


class Checks:
    def __init__(self, bare: Bare, speed: float) -> None:
        self.by_name: dict[str, Check] = {}
        self._bare = bare
        self._speed = speed
        self._first_seen: dict[str, float] = {}
        self._runs: dict[tuple[str, str], Run] = {}
        self._ids = itertools.count(1001)
        self._lock = threading.RLock()

    def see(self, sha: str) -> float:
        """Start the commit's clock, unless it runs already."""
        return self._first_seen.setdefault(sha, time.time())

    def runs(self, sha: str) -> list[Run]:
        """Every run on the commit, whether or not it has appeared."""
        with self._lock:
            return [self._run(sha, check) for check in list(self.by_name.values())]

    def shown(self, sha: str) -> list[Run]:
        return [run for run in self.runs(sha) if run.starts <= time.time()]

    def find(self, run_id: int) -> Run | None:
        with self._lock:
            return next((run for run in self._runs.values() if run.id == run_id), None)

    def _run(self, sha: str, check: Check) -> Run:
        known = self._runs.get((sha, check.name))
        if known and known.conclusion:
            return known
        starts = self.see(sha) + check.after / self._speed
        run_id = known.id if known else next(self._ids)
        run = Run(run_id, check, starts, starts + check.takes / self._speed)
        if run.ends <= time.time():
            verdict = self._verdict(sha, check)
            run.conclusion = "success" if verdict in (True, None) else check.conclusion
            run.log = verdict if isinstance(verdict, str) else ""
        self._runs[sha, check.name] = run
        return run

    def _verdict(self, sha: str, check: Check) -> bool | str | None:
        if not callable(check.verdict):
            return check.verdict
        with self._bare.files_of(sha) as folder:
            verdict = check.verdict(folder)
        check_type(f"The verdict of {check.name!r}", verdict, bool | str | None)
        return verdict
