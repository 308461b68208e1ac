"""`run` and `LocalRun`: Claude Code without a terminal."""

from __future__ import annotations

import builtins
import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, Unpack, overload

from claude_orchestrator.checking import check_type
from claude_orchestrator.claude import schema
from claude_orchestrator.claude.events import Event, typed_event
from claude_orchestrator.errors import (
    Busy,
    CallbackFailed,
    OrchestratorError,
    OutputInvalid,
    SessionNotFound,
    WaitTimeout,
)
from claude_orchestrator.git.tracking import finish_late
from claude_orchestrator.jobs.job import Job
from claude_orchestrator.jobs.listing import list_jobs
from claude_orchestrator.jobs.store import ENDED, JobFolder
from claude_orchestrator.local.options import (
    RunOptions,
    checked,
    from_store,
    inherited,
)
from claude_orchestrator.local.placement import next_worktree
from claude_orchestrator.local.result import RunResult, T_co, U, result_from
from claude_orchestrator.local.start import start_run

if TYPE_CHECKING:
    from claude_orchestrator.local.watcher import Watcher

Status = Literal["starting", "running", "done", "failed", "cancelled"]


@overload
def run(prompt: str, *, output: type[U], **options: Unpack[RunOptions]) -> RunResult[U]: ...
@overload
def run(prompt: str, *, output: Any = None, **options: Unpack[RunOptions]) -> RunResult[Any]: ...
def run(prompt: str, *, output: Any = None, **options: Unpack[RunOptions]) -> RunResult[Any]:
    """Hand Claude a prompt and wait for the result. Ctrl-C stops the run.

    Raises:
        OrchestratorError: The run did not start, or did not end as "done". In the second case
            `.result` holds what it did and spent.
    """
    with LocalRun.start(prompt, output=output, **options) as job:
        return job.wait()


class LocalRun(Generic[T_co]):
    """A handle on a headless run, from `start`, `attach` or `list`. Threads may share one.

    Dropping it cancels nothing. Leaving its `with` block cancels the run if it still goes on.
    """

    def __init__(
        self, folder: JobFolder, *, options: RunOptions | None = None, output: Any = None
    ) -> None:
        self._job = Job(folder)
        self._options = options
        self._output = output
        self._watcher: Watcher | None = None

    @overload
    @classmethod
    def start(
        cls, prompt: str, *, output: type[U], **options: Unpack[RunOptions]
    ) -> LocalRun[U]: ...
    @overload
    @classmethod
    def start(
        cls, prompt: str, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> LocalRun[Any]: ...
    @classmethod
    def start(
        cls, prompt: str, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> LocalRun[Any]:
        """Start a run and return at once. Bad options raise here, before anything starts."""
        options = checked(prompt, options)
        return watched(start_run(prompt, output, options), options, output)

    @overload
    @classmethod
    def attach(cls, job_id: str, *, output: type[U]) -> LocalRun[U]: ...
    @overload
    @classmethod
    def attach(cls, job_id: str, *, output: Any = None) -> LocalRun[Any]: ...
    @classmethod
    def attach(cls, job_id: str, *, output: Any = None) -> LocalRun[Any]:
        """The handle of a run that any process started. `output` types its stored value."""
        if output is not None:
            schema.cli_schema(output)
        return LocalRun(Job.find(job_id, "local").folder, output=output)

    @classmethod
    def list(cls, limit: int | None = None) -> builtins.list[LocalRun[Any]]:
        """The stored runs, newest first."""
        return [LocalRun(JobFolder.find(info.job_id)) for info in list_jobs(limit, kind="local")]

    @property
    def job_id(self) -> str:
        return self._job.job_id

    @property
    def status(self) -> Status:
        status: Status = self._job.state()["status"]
        return status

    @property
    def session_id(self) -> str | None:
        """The conversation, once the CLI has begun it."""
        return self._job.state().get("session_id")

    @property
    def prompt(self) -> str:
        return str(self._job.folder.read("spec")["prompt"])

    @property
    def cwd(self) -> Path:
        """The folder that the run was started for; never a worktree."""
        return Path(self._job.state()["cwd"])

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(self._job.state()["metadata"])

    @property
    def result(self) -> RunResult[T_co] | None:
        """What the run did, whether it succeeded or not. None until it has ended."""
        return self._outcome()[0]

    @property
    def error(self) -> OrchestratorError | None:
        """What `wait` would raise. None until the run has ended, and if it succeeded."""
        return self._outcome()[1]

    def events(
        self, after: int = 0, timeout: float | None = None, *, follow: bool = True
    ) -> Iterator[Event]:
        """The events whose `seq` is above `after`: those stored, then live ones to the run's end.

        With `follow=False`, only those stored.

        Raises:
            WaitTimeout: The run was still going after `timeout` seconds. It goes on.
        """
        check_type("after", after, int)
        return (typed_event(*event) for event in self._job.events(after, timeout, follow=follow))

    def wait(self, timeout: float | None = None) -> RunResult[T_co]:
        """The result, once the run has ended as "done".

        Raises:
            WaitTimeout: `timeout` passed. The run goes on.
            OrchestratorError: The run failed or was cancelled; see its `.result`.
        """
        began = time.monotonic()
        state = self._job.wait(timeout)
        if self._watcher and state["status"] == "cancelled":
            self._watcher.catch_up(0)
        elif self._watcher:
            left = None if timeout is None else max(0, timeout - (time.monotonic() - began))
            if not self._watcher.catch_up(left):
                raise WaitTimeout(
                    f"{self.job_id} has ended, but on_event is still busy. Wait again."
                )
        result, error = self._outcome()
        if error:
            raise error
        assert result is not None
        return result

    def cancel(self) -> None:
        """Stop the run, and return when its processes are gone. Harmless once it has ended."""
        self._job.cancel()

    @overload
    def follow_up(
        self, prompt: str, *, output: type[U], **options: Unpack[RunOptions]
    ) -> LocalRun[U]: ...
    @overload
    def follow_up(
        self, prompt: str, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> LocalRun[Any]: ...
    def follow_up(
        self, prompt: str, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> LocalRun[Any]:
        """Start the conversation's next turn, once this run has ended.

        It inherits the options, except `resume`, `fork`, `detach`, `output`, `verify` and
        `images`. Limits start afresh.
        """
        folder = self._job.folder
        if self.status not in ENDED:
            raise Busy(f"{self.job_id} is still running. Wait for it or cancel it, then follow up.")
        state = self._job.wait()
        if "worker" in state:
            raise SessionNotFound(
                f"{self.job_id} ran on a cluster, and its conversation stayed there. Start a new "
                "run with worktree=True and base=result.branch."
            )
        if (session_id := state.get("session_id")) is None:
            raise SessionNotFound(
                f"{self.job_id} ended before a conversation began. Run it afresh."
            )
        earlier = self._options or from_store(folder.read("spec")["options"], options)
        options = checked(prompt, {**inherited(earlier, options), "resume": session_id})
        worktree = next_worktree(folder, prompt, options) if options.get("worktree") else None
        return watched(start_run(prompt, output, options, worktree=worktree), options, output)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def __repr__(self) -> str:
        state = self._job.state()
        return f"<LocalRun {self.job_id}: {state['status']}, {state['title'][:50]!r}>"

    def _repr_html_(self) -> str:
        from claude_orchestrator.local.views import job_view

        return job_view(self)

    def _outcome(self) -> tuple[RunResult[Any] | None, OrchestratorError | None]:
        folder, state = self._job.folder, self._job.state()
        if state["status"] not in ENDED:
            return None, None
        done = state["status"] == "done"
        finish_late(folder, state["ended_at"])
        result = None
        if done or folder.has("result"):
            result = result_from(folder.read("result"), folder, self._options)
        error = self._job.error(result)
        if result and self._output is not None:
            try:
                value = schema.validated(result.output, self._output)
            except OutputInvalid as invalid:
                error = error or invalid
            else:
                result = dataclasses.replace(result, output=value)
        if self._watcher and (cause := self._watcher.error):
            error = CallbackFailed(f"on_event raised {cause!r}, so the run was stopped. Mend it.")
            error.__cause__ = cause
        if error:
            error.result = result
        return result, error


def watched(folder: JobFolder, options: RunOptions, output: Any) -> LocalRun[Any]:
    """The handle of a run that has just started, with its `on_event` at work."""
    job: LocalRun[Any] = LocalRun(folder, options=options, output=output)
    if options.get("on_event") or options.get("progress"):
        from claude_orchestrator.local.watcher import Watcher

        job._watcher = Watcher(job._job, options)
        job._watcher.start()
    return job
