"""What can be read of a session, from any process, while it runs and afterwards."""

from __future__ import annotations

from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from claude_orchestrator.checking import check_positive, check_type
from claude_orchestrator.errors import InvalidInput, OrchestratorError
from claude_orchestrator.jobs.job import Job
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.store import damaged
from claude_orchestrator.session import log
from claude_orchestrator.session.log import LogPiece
from claude_orchestrator.session.request import Request, moment
from claude_orchestrator.session.spec import SessionSpec, SessionState
from claude_orchestrator.text import one_line
from claude_orchestrator.workspace.changes import Changes
from claude_orchestrator.workspace.versions import archive_of

SessionStatus = Literal["starting", "idle", "working", "waiting", "stopped", "failed"]

_TAIL_BYTES_PER_LINE = 2000
_REQUESTS_SHOWN = 5


class SessionView(Job):
    """The half of `Session` that only reads the job's folder."""

    _KIND, _STATE = "session", SessionState
    _link: JobLink[SessionState]

    @property
    def status(self) -> SessionStatus:
        """It is "waiting" while a dialog is open."""
        return _status(self._link.state())

    @property
    def session_id(self) -> str:
        """The conversation, for `resume`. It changes if a person types /clear."""
        return self._link.state().session_id

    @property
    def name(self) -> str | None:
        return self._spec.name

    @property
    def role(self) -> str | None:
        """The role's name."""
        return self._spec.role

    @property
    def resumed(self) -> bool:
        return bool(self._spec.resume)

    @property
    def cwd(self) -> Path:
        """Where Claude works: in the worktree, if there is one."""
        return Path(self._spec.cwd)

    @property
    def origin(self) -> Path:
        """The folder that the session was started for; never a worktree."""
        return Path(self._link.state().cwd)

    @property
    def branch(self) -> str | None:
        """Where a worktree's work goes when the session ends; then None if there was none."""
        state, plan = self._link.state(), self._spec.worktree
        return state.branch if state.ended else plan.branch if plan else None

    @property
    def changes(self) -> Changes | None:
        """All the work on `branch`, once the session has ended."""
        ended = self._link.state().ended
        return Changes(archive_of(self._link.folder).folder) if ended and self.branch else None

    @property
    def tmux_session(self) -> str | None:
        """The name to give `tmux attach -t`."""
        return self._spec.tmux_session

    @property
    def metadata(self) -> dict[str, Any]:
        return self._link.state().metadata or {}

    @property
    def pid(self) -> int | None:
        """The CLI's, once it has been started."""
        return self._link.state().pid

    @property
    def argv(self) -> list[str]:
        return list(self._link.state().argv or self._spec.argv)

    @property
    def exit_code(self) -> int | None:
        """The CLI's, once it has ended; minus the signal's number if one ended it."""
        return self._link.state().exit_code

    @property
    def error(self) -> OrchestratorError | None:
        """Why the session ended, unless `stop()` or a person's /exit ended it."""
        return self._link.error()

    @property
    def last_hook(self) -> str | None:
        """The name of the CLI's latest hook event, such as "Stop"."""
        return self._link.state().last_hook

    @property
    def created_at(self) -> datetime:
        return datetime.fromtimestamp(self._link.state().created_at, UTC)

    @property
    def ready_at(self) -> datetime | None:
        return moment(self._link.state().ready_at)

    @property
    def last_output_at(self) -> datetime | None:
        newest = log.newest_part(self.log_folder)
        return moment(newest[1] if newest else None)

    @property
    def ended_at(self) -> datetime | None:
        return moment(self._link.state().ended_at)

    @property
    def last_request(self) -> Request | None:
        """The newest request, whether it has ended or not."""
        request_id = self._link.state().request
        try:
            return self.request(request_id) if request_id else None
        except InvalidInput:
            path = self._link.folder.path / "state.json"
            raise damaged(path, "the request that it names is missing") from None

    @property
    def active_request(self) -> Request | None:
        request = self.last_request
        return request if request and request.ended_at is None else None

    @property
    def log_folder(self) -> Path:
        return self._link.folder.path / "output"

    @property
    def log_size(self) -> int:
        """How many bytes the CLI has written to its terminal, kept or not."""
        return (log.newest_part(self.log_folder) or (0, 0))[0]

    def request(self, request_id: str) -> Request:
        """The handle of a request that any process submitted."""
        return Request(self._link, request_id)

    def requests(self) -> list[Request]:
        """Every request, oldest first."""
        records = sorted(self._link.folder.path.glob("requests/*/request.json"))
        return [self.request(record.parent.name) for record in records]

    def read_log(self, offset: int = 0, max_bytes: int = 200_000, *, raw: bool = False) -> LogPiece:
        """The terminal's output from `offset`, which counts from the end if it is negative.

        Escape sequences are taken out, unless `raw`.
        """
        check_type("offset", offset, int)
        check_type("max_bytes", max_bytes, int)
        if max_bytes < 4:
            raise InvalidInput(
                f"max_bytes must be 4 or more, to hold a character; not {max_bytes}."
            )
        return log.read_log(self.log_folder, offset, min(max_bytes, 4 * log.PART_BYTES), raw=raw)

    def tail(self, lines: int = 40) -> str:
        """The last lines of the output as text, redraws included."""
        check_type("lines", lines, int)
        check_positive("lines", lines)
        size = lines * _TAIL_BYTES_PER_LINE
        return "\n".join(self.read_log(-size, size).text.strip("\n").split("\n")[-lines:])

    def _summary(self, state: SessionState) -> str:
        return f"{_status(state)}, {state.title[:50]!r}"

    def _repr_html_(self) -> str | None:
        """Made from the store alone, so that showing a session never waits for its keeper."""
        from claude_orchestrator import markup

        if (state := self._link.peek()) is None:
            return None  # The notebook then shows `repr`.
        requests = self.requests()
        facts = {
            "job": self.job_id,
            "role": self.role,
            "branch": self.branch,
            "tmux": self.tmux_session,
            "requests": len(requests),
            "error": state.error and state.error.code,
        }
        rows = [
            (
                markup.badge(r.status),
                one_line(r.prompt),
                one_line(str(r.error or r.reply or ""), 200),
            )
            for r in requests[-_REQUESTS_SHOWN:]
        ]
        recent = markup.table(rows, ("Status", "Prompt", "Reply")) if rows else markup.Html()
        reason = markup.block(state.error.message if state.error else "")
        return markup.card(self.name or "Session", _status(state), facts, recent, reason)

    @cached_property
    def _spec(self) -> SessionSpec:
        return self._link.folder.read("spec", SessionSpec)


def _status(state: SessionState) -> SessionStatus:
    if state.status == "running":
        return state.activity or "idle"
    if state.status == "starting":
        return "starting"
    return "failed" if state.status == "failed" else "stopped"
