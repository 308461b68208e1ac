"""One prompt given to a session, and its reply."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from claude_orchestrator.checking import check_wait
from claude_orchestrator.errors import InvalidInput, OrchestratorError, WaitTimeout, error_from_dict
from claude_orchestrator.git.changes import Changes
from claude_orchestrator.jobs.job import Job
from claude_orchestrator.jobs.store import JobFolder, read_json

RequestStatus = Literal["queued", "working", "waiting", "done", "failed", "interrupted"]

OVER = ("done", "failed", "interrupted")
_REQUEST_ID = re.compile(r"req_[0-9a-f]{24}")
_EAGER_SECONDS, _EAGER_POLL_SECONDS = 1.0, 0.003


@dataclass(frozen=True)
class Reply:
    """What Claude answered, and what changed meanwhile.

    Attributes:
        text: The turn's last message, exactly. Empty if the turn was cut short.
        changes: What changed during this turn, by anyone. None outside git.
        duration: Seconds from the submission to the turn's end.
    """

    text: str
    changes: Changes | None
    duration: float = field(repr=False)
    request_id: str = field(repr=False)
    job_id: str = field(repr=False)
    session_id: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


class Request:
    """A handle on one prompt, from `Session.submit` or `Session.request`, in any process."""

    def __init__(self, job: Job, request_id: str) -> None:
        self._job = job
        self.request_id = request_id.strip() if isinstance(request_id, str) else ""
        self._file = record_file(job.folder, self.request_id)
        if not (_REQUEST_ID.fullmatch(self.request_id) and self._file.exists()):
            raise InvalidInput(
                f"{job.job_id} has no request {request_id!r:.80}. Session.requests() lists them.",
                code="REQUEST_NOT_FOUND",
            )

    @property
    def job_id(self) -> str:
        return self._job.job_id

    @property
    def status(self) -> RequestStatus:
        """It is "queued" until the CLI has taken the prompt, and "waiting" at a dialog."""
        status: RequestStatus = self._record()["status"]
        return status

    @property
    def prompt(self) -> str:
        return str(self._record()["prompt"])

    @property
    def created_at(self) -> datetime:
        return datetime.fromtimestamp(self._record()["created_at"], UTC)

    @property
    def accepted_at(self) -> datetime | None:
        """When the CLI confirmed that it had the prompt."""
        return moment(self._record().get("accepted_at"))

    @property
    def ended_at(self) -> datetime | None:
        return moment(self._record().get("ended_at"))

    @property
    def log_offsets(self) -> tuple[int, int | None]:
        """Where its output starts and ends in the session's log."""
        record = self._record()
        return record["log_start"], record.get("log_end")

    @property
    def reply(self) -> Reply | None:
        """None until the request has ended, whether it succeeded or not."""
        record = self._record()
        if record["status"] not in OVER:
            return None
        return Reply(
            text=record.get("text", ""),
            changes=Changes(self._file.with_name("changes")) if record.get("tracked") else None,
            duration=record["ended_at"] - record["created_at"],
            request_id=self.request_id,
            job_id=self.job_id,
            session_id=record["session_id"],
        )

    @property
    def error(self) -> OrchestratorError | None:
        """What `wait` would raise. None until the request has ended, and if it succeeded."""
        stored = self._record().get("error")
        return error_from_dict(stored, self.reply) if stored else None

    def wait(self, timeout: float | None = None) -> Reply:
        """The reply, once the turn has ended as "done".

        Raises:
            WaitTimeout: `timeout` passed. The turn goes on.
            OrchestratorError: It failed or was interrupted; `.result` has its changes.
        """
        try:
            wait_for(self._job, lambda: self.status in OVER, timeout)
        except WaitTimeout:
            raise WaitTimeout(
                f"{self.request_id} is still {self.status} after a wait of {timeout:g} s. Wait "
                "again, or interrupt the session."
            ) from None
        if error := self.error:
            raise error
        reply = self.reply
        assert reply is not None
        return reply

    def __repr__(self) -> str:
        return f"<Request {self.request_id}: {self.status}, {self.prompt[:50]!r}>"

    def _record(self) -> dict[str, Any]:
        record = read_json(self._file)
        if record["status"] in OVER or self._job.is_alive():
            return record
        self._job.state()  # Closes the request if its keeper died.
        return read_json(self._file)


def record_file(folder: JobFolder, request_id: str) -> Path:
    return folder.path / "requests" / request_id / "request.json"


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def wait_for(job: Job, until: Callable[[], object], timeout: float | None) -> bool:
    """`Job.wait_for`, looking often at first, when most answers come."""
    check_wait(timeout)
    began = time.monotonic()
    job.wait_for(
        lambda: until() or time.monotonic() - began > _EAGER_SECONDS, timeout, _EAGER_POLL_SECONDS
    )
    return job.wait_for(until, timeout and max(0, timeout - (time.monotonic() - began)))
