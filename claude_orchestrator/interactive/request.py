"""One prompt given to a session: its handle, its reply, and the keeper's side of its record."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from claude_orchestrator.checking import check_type
from claude_orchestrator.claude.pending import AskingJob
from claude_orchestrator.claude.stream.events import ToolCall
from claude_orchestrator.errors import (
    InvalidInput,
    JobNotFound,
    OrchestratorError,
    SessionError,
    StoreError,
    WaitTimeout,
)
from claude_orchestrator.interactive.machine.messages import Interrupt
from claude_orchestrator.interactive.spec import (
    RequestRecord,
    RequestStatus,
    SessionSpec,
    SessionState,
)
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.programs import ProgramStopped
from claude_orchestrator.jobs.state import STOPPED, StoredError
from claude_orchestrator.jobs.store import JobFolder, read_record, storing, typed, write_json
from claude_orchestrator.records import as_data
from claude_orchestrator.workspace.applying import holding_checkout
from claude_orchestrator.workspace.changes import Changes
from claude_orchestrator.workspace.opening import protection_of
from claude_orchestrator.workspace.spec import WorkspaceSpec
from claude_orchestrator.workspace.versions import Archive
from claude_orchestrator.workspace.workspace import InPlace, Workspace

_REQUEST_ID = re.compile(r"req_[0-9a-f]{24}")
_CUT_SHORT = ("INTERRUPTED", "CLI_TIMEOUT", "CANCELLED", STOPPED)


@dataclass(frozen=True)
class Reply:
    """What Claude answered in one turn of a session, and what changed meanwhile.

    Attributes:
        text: Claude's last message in the turn. It is empty if the turn was cut short.
        changes: The files that changed during this turn, whoever changed them. Outside git it is
            None, unless `track` was given.
        duration: The seconds from when the prompt was submitted to the end of the turn.
        request_id: The id of the request, for `Request.attach`.
        job_id: The id of the session's job, for `Session.attach`.
        session_id: The id of the conversation, for `resume`.
        restored: The paths under `protect` that were changed in this turn, and have been put back.
        cost_usd: The turn's cost in dollars, with its subagents, or None if the CLI has not said.
        permission_denials: The tool calls that were denied in this turn, including subagents'.
    """

    text: str
    changes: Changes | None
    duration: float = field(repr=False)
    request_id: str = field(repr=False)
    job_id: str = field(repr=False)
    session_id: str = field(repr=False)
    restored: list[str] = field(default_factory=list, repr=False)
    cost_usd: float | None = field(default=None, repr=False)
    permission_denials: list[ToolCall] = field(default_factory=list, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the reply as JSON data. It lists the changed files, but has no diff."""
        return dict(as_data(self))

    def __str__(self) -> str:
        return self.text


class Request(AskingJob):
    """A handle on one prompt that was given to a session, from `Session.submit` or `attach`.

    Attributes:
        request_id: The id with which any process can attach to the request.
    """

    def __init__(self, link: JobLink[SessionState], request_id: str) -> None:
        self._link = link
        self.request_id = request_id.strip() if isinstance(request_id, str) else ""
        self._file = record_file(link.folder, self.request_id)
        if not (_REQUEST_ID.fullmatch(self.request_id) and self._file.exists()):
            raise InvalidInput(
                f"{link.job_id} has no request {request_id!r:.80}. Session.requests() lists them.",
                code="REQUEST_NOT_FOUND",
            )

    @classmethod
    def attach(cls, job_id: str) -> Self:
        """Return the handle of a request in any session. Pass its `request_id` as `job_id`.

        Raises:
            JobNotFound: No session has such a request.
        """
        check_type("job_id", job_id, str)
        request_id = job_id.strip()
        for request in cls._matching(request_id) if _REQUEST_ID.fullmatch(request_id) else ():
            return request
        raise JobNotFound(f"No request_id is {job_id!r:.80}. Request.list() gives the requests.")

    @property
    def job_id(self) -> str:
        """The session's id. To attach to the request itself, use `request_id`."""
        return self._link.job_id

    @property
    def status(self) -> RequestStatus:
        """How far the request has got.

        It is "queued" until the CLI has taken the prompt, then "working", or "waiting" while a
        dialog is open. It ends as "done", "failed" or "interrupted".
        """
        return self._record().status

    @property
    def ended(self) -> bool:
        try:
            return self._record().ended
        except StoreError:
            state = self._link.peek()
            if state is None or state.ended:
                return True
            return state.request != self.request_id or state.activity == "idle"

    @property
    def prompt(self) -> str:
        """The prompt that was submitted."""
        return self._record().prompt

    @property
    def created_at(self) -> datetime:
        """When the prompt was submitted."""
        return datetime.fromtimestamp(self._record().created_at, UTC)

    @property
    def accepted_at(self) -> datetime | None:
        """When the CLI confirmed that it had the prompt, or None if it has not."""
        return moment(self._record().accepted_at)

    @property
    def ended_at(self) -> datetime | None:
        """When the request ended, or None if it has not."""
        return moment(self._record().ended_at)

    @property
    def log_offsets(self) -> tuple[int, int | None]:
        """Where the turn's output starts and ends, as offsets for `Session.read_log`.

        The end is None until the request has ended.
        """
        record = self._record()
        return record.log_start, record.log_end

    @property
    def reply(self) -> Reply | None:
        """What Claude answered and changed, even if the turn failed. It is None until the end."""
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
            restored=list(record.restored),
            cost_usd=record.cost_usd,
            permission_denials=[typed(self._file, ToolCall, call) for call in record.denials],
        )

    @property
    def error(self) -> OrchestratorError | None:
        """The error that `wait` would raise. It is None until the end, and after a success."""
        stored = self._record().error
        return stored.rebuilt(self.reply) if stored else None

    def wait(self, timeout: float | None = None) -> Reply:
        """Wait until the turn has ended, and return its reply if it succeeded.

        Raises:
            WaitTimeout: `timeout` seconds passed first. The turn goes on.
            OrchestratorError: The turn failed or was interrupted. The error's `result` is the
                reply, with its changes.
        """
        self._check_may_block(timeout)
        try:
            self._link.wait_for(lambda: self._record().ended, timeout)
        except WaitTimeout:
            raise WaitTimeout(
                f"{self.request_id} is still {self.status} after a wait of {timeout:g} s. Wait "
                "again, or cancel it."
            ) from None
        if error := self.error:
            raise error
        reply = self.reply
        assert reply is not None
        return reply

    def __await__(self) -> Generator[Any, None, Reply]:
        return super().__await__()

    def cancel(self) -> None:
        """Withdraw the prompt, or interrupt its turn. The session and any other turn go on."""
        if not self.ended:
            self._ask_to_stop()
            self._link.wait_for(lambda: self.ended)

    def _holder(self) -> JobLink[SessionState] | None:
        return None if self.ended or not self._record().accepted_at else self._link

    def _is_at_rest(self) -> bool:
        return not self._link.is_alive() or self.ended

    def _ask_to_stop(self) -> None:
        if self._is_at_rest():
            return
        spec = self._link.folder.read("spec", SessionSpec)
        if not spec.withdraws_requests and self.status == "queued":
            raise SessionError(
                "An earlier version started this session, and cannot withdraw a queued request "
                "alone. Use the session's interrupt(), which also ends the turn that runs."
            )
        self._link.post(Interrupt(request_id=self.request_id))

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

    @classmethod
    def _stored(cls) -> Iterator[Self]:
        return cls._matching("req_*")

    @classmethod
    def _matching(cls, pattern: str) -> Iterator[Self]:
        records = store.home().glob(f"jobs/job_*/requests/{pattern}/request.json")
        for folder in sorted((r.parent for r in records), key=lambda f: f.name, reverse=True):
            with contextlib.suppress(InvalidInput):
                yield cls(JobLink(JobFolder(folder.parents[1]), SessionState), folder.name)


def record_file(folder: JobFolder, request_id: str) -> Path:
    return folder.path / "requests" / request_id / "request.json"


def record_files(folder: JobFolder) -> list[Path]:
    """Those of all the session's requests, oldest first."""
    return sorted(folder.path.glob("requests/*/request.json"))


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


class RequestWriter:
    """Keeps one request's stored record."""

    def __init__(self, file: Path, record: RequestRecord, spec: WorkspaceSpec) -> None:
        self.record = record
        self._file = file
        self._cwd = Path(spec.cwd)
        self._track = spec.track
        self._sandbox = spec.sandbox
        self._protection = protection_of(file.parent, spec)
        self._workspace: Workspace | None = None
        self._trouble: OrchestratorError | None = None
        self._checkout = contextlib.ExitStack()

    def open(self, *, may_write: bool) -> None:
        """Store the record. The checkout is held for the turn only, to allow a revert after it."""
        with contextlib.ExitStack() as stack, storing(self._file):
            if may_write:
                stack.enter_context(holding_checkout(self._cwd))
            self._file.parent.mkdir(parents=True, exist_ok=True)
            write_json(self._file, self.record)
            self._checkout = stack.pop_all()

    def update(self, **facts: Any) -> None:
        if not facts.items() <= vars(self.record).items():
            self.record = self.record.replace(**facts)
            write_json(self._file, self.record)

    def watch_files(self) -> None:
        """Take the snapshot that the changes are measured from."""
        workspace = self._in_place()
        # A turn may go ahead with no record of its changes, but not with no protection.
        self._protection.begin()
        try:
            workspace.prepare()
            self._workspace = workspace
        except OrchestratorError as error:
            self._trouble = error

    def record_changes(self, until: float | None = None) -> None:
        """Store what changed since the snapshot, for `close` to publish."""
        try:
            if self._sandbox:
                self._sandbox.set_aside_absent()
            try:
                protection = self._protection
                restored = protection.end() if until is None else protection.recover(until)
                self.record = self.record.replace(restored=restored)
            finally:
                if self._workspace:
                    self._workspace.finish(until)
                    self.record = self.record.replace(tracked=_archive_beside(self._file).exists())
        except OrchestratorError as error:
            self._trouble = error
        except ProgramStopped as stopped:
            self._trouble = stopped.reason
        finally:
            self._checkout.close()

    def close(self, error: OrchestratorError | None, **facts: Any) -> None:
        """Store the outcome. It is a failure if the changes could not be stored with it."""
        status = (
            "interrupted" if error and error.code in _CUT_SHORT else "failed" if error else "done"
        )
        if self._trouble and not error:
            status, error = "failed", self._trouble
        self.update(status=status, error=StoredError.of(error), ended_at=time.time(), **facts)

    def abandon(self, error: OrchestratorError, until: float) -> None:
        """Close the request of a keeper that died. Files touched after `until` are not its work."""
        if not self.record.ended:
            if self.record.accepted_at:
                self._workspace = self._in_place()
            self.record_changes(until)
            self.close(error)

    def _in_place(self) -> InPlace:
        earlier = [f for f in record_files(JobFolder(self._file.parents[2])) if f < self._file]
        previous = list(map(_archive_beside, earlier[-1:]))
        return InPlace(_archive_beside(self._file), self._cwd, self._track, previous)


def _archive_beside(record: Path) -> Archive:
    return Archive(record.with_name("changes"))
