"""Requests to GitHub's REST API through `gh api`, one at a time and within GitHub's limits."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from claude_orchestrator.errors import GitHubError, OrchestratorError
from claude_orchestrator.github import limits
from claude_orchestrator.github.hosts import NOT_SIGNED_IN, find_gh
from claude_orchestrator.jobs import locks, programs, store
from claude_orchestrator.jobs.deadline import Deadline, poll
from claude_orchestrator.text import one_line
from claude_orchestrator.tokens import without_secrets

UNAVAILABLE = "GITHUB_UNAVAILABLE"
_EXIT_SIGNED_OUT = 4
_CALL_SECONDS = 60
_PER_PAGE = 100
_PAUSES_AFTER_FAULTS = (1, 4, 15)
# To press on against a limit risks a ban.
_MOST_REFUSALS = 10
# These would colour the answer, or print requests beside it.
_WITHHELD = ("CLICOLOR_FORCE", "GH_FORCE_TTY", "GH_DEBUG", "DEBUG")
_VARIABLES = {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "NO_COLOR": "1"}
_RAW_OUTPUT = "--allow-escape-sequences"


class Answer(NamedTuple):
    """`status` is 0 if there was no answer, and `body` is then what gh said."""

    status: int
    headers: dict[str, str]
    body: bytes

    @property
    def data(self) -> Any:
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(self.body)
        return None

    @property
    def reason(self) -> str:
        """Why GitHub refused. That of a 422 is only in its `errors`."""
        match data := self.data:
            case {"message": message, "errors": list(errors)}:
                told = (e.get("message", e) if isinstance(e, dict) else e for e in errors)
                said = f"{message}: {'; '.join(map(str, told))}"
            case _:
                said = data.get("message", "") if isinstance(data, dict) else ""
        return one_line(
            without_secrets(str(said or self.body[:4000].decode(errors="replace"))), 500
        )


def read_answer(output: bytes, complaint: bytes) -> Answer:
    """From what `gh api --include` printed."""
    head, *rest = re.split(rb"\r?\n\r?\n", output, maxsplit=1)
    first, *lines = head.decode("latin-1").splitlines() or [""]
    if (status := re.match(r"HTTP/\S+ (\d{3})", first)) is None:
        return Answer(0, {}, complaint or output)
    pairs = (line.partition(":") for line in lines)
    headers = {name.lower(): value.strip() for name, _, value in pairs}
    return Answer(int(status[1]), headers, b"".join(rest))


class Gh:
    """One host. It waits out rate limits and tries again after faults, for `patience` seconds.

    Attributes:
        speed: How many of GitHub's seconds pass in one of ours. Only `ScriptedGitHub` sets it.
        setbacks: How often a request has met a rate limit or a fault.
    """

    def __init__(
        self, host: str, patience: float | None, tell: Callable[[str], object] = lambda _: None
    ) -> None:
        self.host = host
        self.speed = 1.0
        self.setbacks = 0
        self._program = find_gh()
        self._patience = patience
        self._tell = tell
        self._rest = Deadline(0)
        self._known: dict[str, Answer] = {}
        self._writes = f"writes:{host}"

    def get(self, path: str) -> Answer:
        """An answer that has not changed costs nothing of the hourly limit."""
        known = self._known.get(path)
        flags = [f"--header=If-None-Match: {known.headers['etag']}"] if known else []
        answer = self._request("GET", path, flags)
        if known and answer.status == 304:
            return known._replace(headers=known.headers | answer.headers)
        # A full page stays the same when another comes after it.
        is_full = isinstance(data := answer.data, list) and len(data) >= _PER_PAGE
        if "etag" in answer.headers and not is_full:
            self._known[path] = answer
        return answer

    def pages(self, path: str) -> Iterator[Answer]:
        """Only the query of a link is followed, so the token goes to no other host."""
        path, _, query = path.partition("?")
        query = f"{query}&per_page={_PER_PAGE}&page=1".lstrip("&")
        while query:
            page = self.get(f"{path}?{query}")
            yield page
            link = re.search(r'\?([^<>]*)>;\s*rel="next"', page.headers.get("link", ""))
            query = link[1] if link else ""

    def download(self, path: str) -> bytes:
        return self._request("GET", path, self._flags_for_logs).body

    def write(self, method: str, path: str, data: object, *, once: bool = False) -> Answer:
        """Unless `once`, it may be sent again, so it must do no harm twice."""
        return self._request(method, path, ["--input=-"], json.dumps(data).encode(), once=once)

    def seconds_until_write(self) -> float:
        now = time.time()
        ages = [max(now - moment, 0) * self.speed for moment in self._write_times()]
        return max(limits.wait_before_write(ages) / self.speed, self._rest.left or 0)

    def _request(
        self, method: str, path: str, flags: list[str], stdin: bytes = b"", *, once: bool = False
    ) -> Answer:
        patience, faults, refusals = Deadline(self._patience), iter(_PAUSES_AFTER_FAULTS), 0
        while True:
            _sleep(self._rest.left or 0)
            if stdin:
                self._await_turn_to_write()
            answer = self._call(method, path, flags, stdin)
            self._rest = Deadline(limits.SECONDS_BETWEEN_READS / self.speed)
            if 200 <= answer.status < 300 or answer.status == 304:
                return answer
            wait = limits.named_wait(answer.headers, time.time())
            if limits.is_rate_limit(answer.status, answer.headers, answer.reason):
                refusals += 1
                wait = limits.unnamed_wait(refusals) / self.speed if wait is None else wait
                self._tell(f"GitHub's rate limit is reached. Waiting {wait:.0f} s")
            elif 0 < answer.status < 500:
                raise self._refusal(method, path, answer)
            elif (pause := next(faults, None)) is None:
                raise self._refusal(method, path, answer, UNAVAILABLE)
            else:
                wait = max(wait or 0, pause / self.speed)
            wait = max(wait, 1 / self.speed)
            self._rest, self.setbacks = Deadline(wait), self.setbacks + 1
            if once or refusals == _MOST_REFUSALS or patience.within(wait) < wait:
                raise self._refusal(method, path, answer, UNAVAILABLE)

    def _call(self, method: str, path: str, flags: list[str], stdin: bytes) -> Answer:
        argv = ["api", "--include", f"--hostname={self.host}", f"--method={method}", *flags, path]
        try:
            done = self._run(argv, stdin)
        except subprocess.TimeoutExpired:
            return Answer(0, {}, f"gh gave no answer in {_CALL_SECONDS} s".encode())
        answer = read_answer(done.stdout, done.stderr)
        if done.returncode == _EXIT_SIGNED_OUT or answer.status == 401:
            raise GitHubError(
                f"`gh` is not signed in to {self.host}, or its token was refused. Run `gh auth "
                f"login --hostname {self.host}`, or set GH_TOKEN.",
                code=NOT_SIGNED_IN,
            )
        with contextlib.suppress(KeyError, ValueError):
            self.speed = max(1.0, float(answer.headers["x-scripted-speed"]))
        is_cut_short = done.returncode and 200 <= answer.status < 300
        return Answer(0, {}, done.stderr) if is_cut_short else answer

    def _run(self, arguments: list[str], stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        env = {name: value for name, value in os.environ.items() if name not in _WITHHELD}
        argv = [self._program, *arguments]
        try:
            return programs.run_program(
                argv, env=env | _VARIABLES, stdin=stdin, timeout=_CALL_SECONDS
            )
        except OSError as error:
            raise GitHubError(f"`gh` could not be started: {error}. Install it again.") from error

    @functools.cached_property
    def _flags_for_logs(self) -> list[str]:
        """A newer gh refuses text with colour codes without this flag, which an older one lacks."""
        return [_RAW_OUTPUT] if _RAW_OUTPUT.encode() in self._run(["api", "--help"]).stdout else []

    def _await_turn_to_write(self) -> None:
        """The limits are the user's, so all processes that use this store share them."""
        while True:
            with locks.locking(locks.lock_path(self._writes), wait=None):
                if not (wait := self.seconds_until_write()):
                    now = time.time()
                    recent = [t for t in self._write_times() if now - limits.HOUR < t <= now]
                    text = " ".join(map(str, [*recent, now]))
                    return store.write_atomically(self._times_file, text.encode())
            if wait * self.speed > 10:
                self._tell(f"Waiting {wait:.0f} s, to keep within GitHub's limit on writes")
            _sleep(wait)

    @property
    def _times_file(self) -> Path:
        return locks.lock_path(self._writes).with_suffix(".times")

    def _write_times(self) -> list[float]:
        with contextlib.suppress(OSError, ValueError):
            return [t for t in map(float, self._times_file.read_text().split()) if t <= time.time()]
        return []

    def _refusal(
        self, method: str, path: str, answer: Answer, code: str | None = None
    ) -> OrchestratorError:
        how = f"HTTP {answer.status}" if answer.status else "no answer"
        advice = " Try again later." if code else ""
        return GitHubError(
            f"{method} {path.partition('?')[0]} on {self.host} got {how}: {answer.reason}{advice}",
            code=code,
            status=answer.status or None,
            reason=answer.reason,
        )


def _sleep(seconds: float) -> None:
    """A stop of the job ends it."""
    poll(programs.check_stop, seconds)
