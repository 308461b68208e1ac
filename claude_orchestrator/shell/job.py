"""A shell command's handle and its result."""

from __future__ import annotations

import builtins
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from claude_orchestrator.checking import check_type
from claude_orchestrator.errors import CommandFailed, OrchestratorError
from claude_orchestrator.jobs.job import Job
from claude_orchestrator.jobs.listing import list_jobs
from claude_orchestrator.jobs.store import ENDED, JobFolder
from claude_orchestrator.text import one_line, printable

Status = Literal["starting", "running", "done", "failed", "cancelled"]


@dataclass(frozen=True)
class ShellResult:
    """What a command printed, and how it ended.

    Attributes:
        exit_code: Minus the signal's number if one ended it; None if it has not ended.
        truncated: Whether the middle of stdout or stderr was left out.
        timeout: The limit that applied, after the runner's cap.
    """

    command: str
    exit_code: int | None
    stdout: str
    stderr: str
    truncated: bool
    duration: float = field(repr=False)
    timeout: float | None = field(repr=False)
    cwd: Path = field(repr=False)
    job_id: str = field(repr=False)


class ShellJob:
    """A handle on a command, from `ShellRunner.start`, `attach` or `list`. Threads may share one.

    Dropping it cancels nothing. Leaving its `with` block cancels the command if it still runs.
    """

    def __init__(self, folder: JobFolder) -> None:
        self._job = Job(folder)

    @classmethod
    def attach(cls, job_id: str) -> ShellJob:
        """The handle of a command that any process started."""
        return cls(Job.find(job_id, "shell").folder)

    @classmethod
    def list(cls, limit: int | None = None) -> builtins.list[ShellJob]:
        """The stored commands, newest first."""
        return [cls(JobFolder.find(info.job_id)) for info in list_jobs(limit, kind="shell")]

    @property
    def job_id(self) -> str:
        return self._job.job_id

    @property
    def status(self) -> Status:
        """A command that ended by itself is "done", whatever its exit code."""
        status: Status = self._job.state()["status"]
        return status

    @property
    def result(self) -> ShellResult | None:
        """None until the command has ended, by itself or not."""
        state = self._job.state()
        return self._result(state) if state["status"] in ENDED else None

    @property
    def error(self) -> OrchestratorError | None:
        """What `wait` would raise. None until the command has ended, and if it is "done"."""
        return self._job.error(self.result) if self.status in ENDED else None

    def peek(self) -> ShellResult:
        """The output so far, which may be half a second old."""
        return self._result(self._job.state())

    def wait(self, timeout: float | None = None, *, check: bool = False) -> ShellResult:
        """The result, once bash has exited.

        Raises:
            WaitTimeout: `timeout` passed. The command goes on.
            CommandFailed: `check` is set, and the exit code is not 0.
            OrchestratorError: The command was stopped. `.result` holds its output until then.
        """
        check_type("check", check, bool)
        result = self._result(self._job.wait(timeout))
        if error := self._job.error(result):
            raise error
        if check and result.exit_code:
            said = printable((result.stderr.strip() or result.stdout.strip())[-2000:])
            raise CommandFailed(
                f"`{one_line(result.command, 200)}` ended with exit code {result.exit_code}. "
                + (f"Its last output:\n{said}" if said else "It printed nothing."),
                result=result,
            )
        return result

    def cancel(self) -> None:
        """Stop the command and all that it started. Harmless once it has ended."""
        self._job.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def __repr__(self) -> str:
        state = self._job.state()
        return f"<ShellJob {self.job_id}: {state['status']}, {state['title'][:50]!r}>"

    def _result(self, state: dict[str, Any]) -> ShellResult:
        folder = self._job.folder
        spec, output = folder.read("spec"), folder.read("output") if folder.has("output") else {}
        return ShellResult(
            command=spec["command"],
            exit_code=state.get("exit_code"),
            stdout=output.get("stdout", ""),
            stderr=output.get("stderr", ""),
            truncated=output.get("truncated", False),
            duration=state.get("ended_at", time.time()) - state["created_at"],
            timeout=spec["timeout"],
            cwd=Path(state["cwd"]),
            job_id=self.job_id,
        )
