"""What can be read of a session, from any process, while it runs and afterwards."""

from __future__ import annotations

from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from claude_orchestrator.checking import check_positive, check_type
from claude_orchestrator.errors import InvalidInput, OrchestratorError
from claude_orchestrator.git.changes import Changes
from claude_orchestrator.git.tracking import archive_of
from claude_orchestrator.jobs.job import Job
from claude_orchestrator.jobs.store import ENDED, JobFolder
from claude_orchestrator.session import log
from claude_orchestrator.session.log import LogPiece
from claude_orchestrator.session.request import OVER, Request, moment

SessionStatus = Literal["starting", "idle", "working", "waiting", "stopped", "failed"]

_TAIL_BYTES_PER_LINE = 2000


class SessionView:
    """The half of `Session` that only reads the job's folder."""

    def __init__(self, folder: JobFolder) -> None:
        self._job = Job(folder)

    @property
    def job_id(self) -> str:
        return self._job.job_id

    @property
    def status(self) -> SessionStatus:
        """It is "waiting" while a dialog is open."""
        state = self._job.state()
        if state["status"] == "running":
            activity: SessionStatus = state.get("activity", "idle")
            return activity
        if state["status"] == "starting":
            return "starting"
        return "failed" if state["status"] == "failed" else "stopped"

    @property
    def session_id(self) -> str:
        """The conversation, for `resume`. It changes if a person types /clear."""
        return str(self._job.state()["session_id"])

    @property
    def name(self) -> str | None:
        return self._text("name")

    @property
    def role(self) -> str | None:
        """The role's name."""
        return self._text("role")

    @property
    def resumed(self) -> bool:
        return bool(self._spec["resume"])

    @property
    def cwd(self) -> Path:
        """Where Claude works: in the worktree, if there is one."""
        return Path(self._spec["cwd"])

    @property
    def origin(self) -> Path:
        """The folder that the session was started for; never a worktree."""
        return Path(self._job.state()["cwd"])

    @property
    def branch(self) -> str | None:
        """Where a worktree's work goes when the session ends; then None if there was none."""
        state, plan = self._job.state(), self._spec["worktree"]
        return state.get("branch") if state["status"] in ENDED else plan and plan["branch"]

    @property
    def changes(self) -> Changes | None:
        """All the work on `branch`, once the session has ended."""
        ended = self._job.state()["status"] in ENDED
        return Changes(archive_of(self._job.folder).folder) if ended and self.branch else None

    @property
    def tmux_session(self) -> str | None:
        """The name to give `tmux attach -t`."""
        return self._text("tmux_session")

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(self._job.state()["metadata"])

    @property
    def pid(self) -> int | None:
        """The CLI's, once it has been started."""
        return self._job.state().get("pid")

    @property
    def argv(self) -> list[str]:
        return list(self._job.state().get("argv") or self._spec["argv"])

    @property
    def exit_code(self) -> int | None:
        """The CLI's, once it has ended; minus the signal's number if one ended it."""
        return self._job.state().get("exit_code")

    @property
    def error(self) -> OrchestratorError | None:
        """Why the session ended, unless `stop()` or a person's /exit ended it."""
        return self._job.error()

    @property
    def last_hook(self) -> str | None:
        """The name of the CLI's latest hook event, such as "Stop"."""
        return self._job.state().get("last_hook")

    @property
    def created_at(self) -> datetime:
        return datetime.fromtimestamp(self._job.state()["created_at"], UTC)

    @property
    def ready_at(self) -> datetime | None:
        return moment(self._job.state().get("ready_at"))

    @property
    def last_output_at(self) -> datetime | None:
        newest = log.newest_part(self.log_folder)
        return moment(newest[1] if newest else None)

    @property
    def ended_at(self) -> datetime | None:
        return moment(self._job.state().get("ended_at"))

    @property
    def last_request(self) -> Request | None:
        """The newest request, whether it has ended or not."""
        request_id = self._job.state().get("request")
        return self.request(request_id) if request_id else None

    @property
    def active_request(self) -> Request | None:
        request = self.last_request
        return request if request and request.status not in OVER else None

    @property
    def log_folder(self) -> Path:
        return self._job.folder.path / "output"

    @property
    def log_size(self) -> int:
        """How many bytes the CLI has written to its terminal, kept or not."""
        return (log.newest_part(self.log_folder) or (0, 0))[0]

    def request(self, request_id: str) -> Request:
        """The handle of a request that any process submitted."""
        return Request(self._job, request_id)

    def requests(self) -> list[Request]:
        """Every request, oldest first."""
        records = sorted(self._job.folder.path.glob("requests/*/request.json"))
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

    @cached_property
    def _spec(self) -> dict[str, Any]:
        return self._job.folder.read("spec")

    def _text(self, name: str) -> str | None:
        value: str | None = self._spec[name]
        return value
