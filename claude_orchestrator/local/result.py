"""What a run did, said and spent."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Unpack, overload

from typing_extensions import TypeVar

from claude_orchestrator.claude.events import RateLimit, ToolCall
from claude_orchestrator.git.changes import Changes
from claude_orchestrator.git.tracking import archive_of
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.local.options import RunOptions
from claude_orchestrator.text import dollars, duration_text, one_line

if TYPE_CHECKING:
    from claude_orchestrator.local.run import LocalRun

T_co = TypeVar("T_co", covariant=True, default=Any)
U = TypeVar("U")


@dataclass(frozen=True)
class Usage:
    """Tokens, over all attempts and subagents."""

    input_tokens: int
    output_tokens: int
    cache_creation_input_tokens: int
    cache_read_input_tokens: int


@dataclass(frozen=True, repr=False)
class RunResult(Generic[T_co]):
    """The outcome of a run. A failed run's is the `.result` of its error.

    Attributes:
        text: Claude's last message.
        output: The value that `output=` asked for.
        cost_usd: What this run cost, or None if the CLI could not report it.
        duration: Seconds from start to end.
        session_id: The conversation, or None if none began.
        cwd: Where Claude worked; with `worktree=True`, a folder that has since been removed.
        changes: What changed, or None outside git.
        branch: The branch that holds a worktree's work, if there is any.
        stderr: The end of the CLI's error output.
    """

    text: str
    output: T_co
    cost_usd: float | None
    usage: Usage
    num_turns: int
    duration: float
    model: str | None
    attempts: int
    job_id: str
    session_id: str | None
    cwd: Path
    permission_denials: list[ToolCall]
    rate_limit: RateLimit | None
    argv: list[str]
    exit_code: int | None
    stderr: str
    changes: Changes | None = field(compare=False)
    branch: str | None
    metadata: dict[str, Any]
    _folder: Path = field(compare=False)
    _options: RunOptions | None = field(compare=False)

    @overload
    def follow_up(
        self, prompt: str, *, output: type[U], **options: Unpack[RunOptions]
    ) -> RunResult[U]: ...
    @overload
    def follow_up(
        self, prompt: str, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> RunResult[Any]: ...
    def follow_up(
        self, prompt: str, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> RunResult[Any]:
        """Go on with the conversation and wait, as `run` does. See `LocalRun.follow_up`."""
        with self._job().follow_up(prompt, output=output, **options) as job:
            return job.wait()

    def discard(self) -> None:
        """Delete the run's branch, if it has one. `changes` stays readable."""
        from claude_orchestrator.git.commits import delete_branch

        if self.branch and self.changes:
            delete_branch(self.changes.root, self.branch)

    def __repr__(self) -> str:
        spent = f"cost {dollars(self.cost_usd)}, {duration_text(self.duration)}"
        denied = f", denied {names}" if (names := one_line(denied_tools(self))) else ""
        return f"<RunResult {self.job_id}: {one_line(self.text, 50)!r}, {spent}{denied}>"

    def _repr_html_(self) -> str:
        from claude_orchestrator.local.views import result_view

        return result_view(self)

    def __getstate__(self) -> dict[str, Any]:
        """Callbacks and secrets stay in this process."""
        return {**vars(self), "_options": None}

    def _job(self) -> LocalRun[Any]:
        from claude_orchestrator.local.run import LocalRun

        return LocalRun(JobFolder(self._folder), options=self._options)


def denied_tools(*results: RunResult[Any]) -> str:
    """Their names, for people. A denial fails no run, so every summary shows them."""
    return ", ".join(sorted({call.name for r in results for call in r.permission_denials}))


def result_from(
    record: dict[str, Any], folder: JobFolder, options: RunOptions | None = None
) -> RunResult[Any]:
    """A driver's record as a result, with `output` still plain JSON data."""
    archive = archive_of(folder)
    try:
        converted: dict[str, Any] = {
            "usage": Usage(**record["usage"]),
            "cwd": Path(record["cwd"]),
            "permission_denials": [
                ToolCall(d.get("tool_name", ""), d.get("tool_input", {}), d.get("tool_use_id"))
                for d in record["denials"]
            ],
            "rate_limit": record["rate_limit"] and RateLimit.from_info(record["rate_limit"]),
            "changes": Changes(archive.folder) if archive.exists() else None,
            "job_id": folder.job_id,
            "_folder": folder.path,
            "_options": options,
        }
        values = record | converted
        return RunResult(**{f.name: values[f.name] for f in dataclasses.fields(RunResult)})
    except (KeyError, TypeError) as error:
        raise store.damaged(folder.path / "result.json", repr(error)) from error
