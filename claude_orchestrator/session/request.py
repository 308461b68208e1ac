"""One prompt given to a session, and its reply."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from claude_orchestrator.errors import (
    InvalidInput,
    OrchestratorError,
    StoreError,
    WaitTimeout,
)
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.store import JobFolder, read_record
from claude_orchestrator.session.spec import RequestRecord, RequestStatus, SessionState
from claude_orchestrator.workspace.changes import Changes

_REQUEST_ID = re.compile(r"req_[0-9a-f]{24}")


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

    def __init__(self, link: JobLink[SessionState], request_id: str) -> None:
        self._link = link
        self.request_id = request_id.strip() if isinstance(request_id, str) else ""
        self._file = record_file(link.folder, self.request_id)
        if not (_REQUEST_ID.fullmatch(self.request_id) and self._file.exists()):
            raise InvalidInput(
                f"{link.job_id} has no request {request_id!r:.80}. Session.requests() lists them.",
                code="REQUEST_NOT_FOUND",
            )

    @property
    def job_id(self) -> str:
        return self._link.job_id

    @property
    def status(self) -> RequestStatus:
        """It is "queued" until the CLI has taken the prompt, and "waiting" at a dialog."""
        return self._record().status

    @property
    def prompt(self) -> str:
        return self._record().prompt

    @property
    def created_at(self) -> datetime:
        return datetime.fromtimestamp(self._record().created_at, UTC)

    @property
    def accepted_at(self) -> datetime | None:
        """When the CLI confirmed that it had the prompt."""
        return moment(self._record().accepted_at)

    @property
    def ended_at(self) -> datetime | None:
        return moment(self._record().ended_at)

    @property
    def log_offsets(self) -> tuple[int, int | None]:
        """Where its output starts and ends in the session's log."""
        record = self._record()
        return record.log_start, record.log_end

    @property
    def reply(self) -> Reply | None:
        """None until the request has ended, whether it succeeded or not."""
        record = self._record()
        if record.ended_at is None:
            return None
        return Reply(
            text=record.text,
            changes=Changes(self._file.with_name("changes")) if record.tracked else None,
            duration=record.ended_at - record.created_at,
            request_id=self.request_id,
            job_id=self.job_id,
            session_id=record.session_id,
        )

    @property
    def error(self) -> OrchestratorError | None:
        """What `wait` would raise. None until the request has ended, and if it succeeded."""
        stored = self._record().error
        return stored.rebuilt(self.reply) if stored else None

    def wait(self, timeout: float | None = None) -> Reply:
        """The reply, once the turn has ended as "done".

        Raises:
            WaitTimeout: `timeout` passed. The turn goes on.
            OrchestratorError: It failed or was interrupted; `.result` has its changes.
        """
        try:
            self._link.wait_for(lambda: self._record().ended, timeout)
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
        try:
            record = read_record(self._file, RequestRecord)
        except StoreError:
            return f"<Request {self.request_id}: damaged>"
        status = record.status if record.ended or self._link.peek() else "lost"
        return f"<Request {self.request_id}: {status}, {record.prompt[:50]!r}>"

    def _record(self) -> RequestRecord:
        record = read_record(self._file, RequestRecord)
        if record.ended or self._link.is_alive():
            return record
        self._link.state()  # Closes the request if its keeper died.
        return read_record(self._file, RequestRecord)


def record_file(folder: JobFolder, request_id: str) -> Path:
    return folder.path / "requests" / request_id / "request.json"


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
