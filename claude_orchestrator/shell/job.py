"""A shell command's handle and its result."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, cast

from claude_orchestrator.checking import check_type
from claude_orchestrator.errors import CommandFailed, OrchestratorError
from claude_orchestrator.jobs.job import KeeperJob
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.records import as_data
from claude_orchestrator.shell.spec import OutputRecord, ShellSpec, ShellState
from claude_orchestrator.text import one_line, printable

Status = Literal["starting", "running", "done", "failed", "cancelled"]

_NO_OUTPUT = OutputRecord(stdout="", stderr="", truncated=False)


@dataclass(frozen=True)
class ShellResult:
    """What a command printed, and how it ended.

    Attributes:
        command: The command line that was run.
        exit_code: Its exit code, or minus the signal's number if a signal ended it. It is None if
            the command has not ended.
        stdout: What it printed on standard output.
        stderr: What it printed on standard error.
        truncated: Whether the middle of either was left out, because of `max_output_bytes`.
        duration: The seconds that it has run for.
        timeout: The limit that applied, in seconds, which is at most the runner's `max_timeout`.
        cwd: The folder that it ran in.
        job_id: The id for `ShellJob.attach`.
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

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON data."""
        return dict(as_data(self))


class ShellJob(KeeperJob):
    """A handle on a shell command, from `ShellRunner.start`, `attach` or `list`.

    Leaving its `with` block cancels the command if that is still running, but merely dropping the
    handle does not. Threads may share a handle.
    """

    _KIND, _STATE = "shell", ShellState
    _link: JobLink[ShellState]

    @property
    def status(self) -> Status:
        """How far the command has got. If it ended by itself it is "done", with any exit code."""
        return cast(Status, super().status)

    @property
    def result(self) -> ShellResult | None:
        """The command's output and exit code, even if it was stopped. It is None until the end."""
        state = self._link.state()
        return self._result(state) if state.ended else None

    @property
    def error(self) -> OrchestratorError | None:
        """The error that `wait` would raise. It is None until the end, and if the job is "done"."""
        return self._link.error(self.result) if self._link.state().ended else None

    def peek(self) -> ShellResult:
        """Return the output so far, which may be half a second old."""
        return self._result(self._link.state())

    def wait(self, timeout: float | None = None, *, check: bool = False) -> ShellResult:
        """Wait until bash has exited, and return the result.

        Raises:
            WaitTimeout: `timeout` passed. The command goes on.
            CommandFailed: `check` is set, and the exit code is not 0.
            OrchestratorError: The command was stopped. `.result` holds its output until then.
        """
        check_type("check", check, bool)
        self._check_may_block(timeout)
        result = self._result(self._link.wait(timeout))
        if error := self._link.error(result):
            raise error
        if check and result.exit_code:
            said = printable((result.stderr.strip() or result.stdout.strip())[-2000:])
            raise CommandFailed(
                f"`{one_line(result.command, 200)}` ended with exit code {result.exit_code}. "
                + (f"Its last output:\n{said}" if said else "It printed nothing."),
                result=result,
            )
        return result

    def _result(self, state: ShellState) -> ShellResult:
        folder = self._link.folder
        spec, output = folder.read("spec", ShellSpec), _NO_OUTPUT
        if folder.has("output"):
            output = folder.read("output", OutputRecord)
        return ShellResult(
            command=spec.command,
            exit_code=state.exit_code,
            stdout=output.stdout,
            stderr=output.stderr,
            truncated=output.truncated,
            duration=(state.ended_at or time.time()) - state.created_at,
            timeout=spec.timeout,
            cwd=Path(state.cwd),
            job_id=self.job_id,
        )
