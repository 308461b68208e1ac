"""What a run did, said and spent."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, Unpack, overload

from typing_extensions import TypeVar

from claude_orchestrator.claude.stream.events import RateLimit, ToolCall
from claude_orchestrator.headless.options import RunOptions
from claude_orchestrator.headless.spec import ResultRecord
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.records import as_data
from claude_orchestrator.text import dollars, duration_text, one_line
from claude_orchestrator.workspace.branches import discard_branch
from claude_orchestrator.workspace.changes import Changes
from claude_orchestrator.workspace.versions import archive_of

if TYPE_CHECKING:
    from claude_orchestrator.publishing.job import PublishJob
    from claude_orchestrator.publishing.options import PublishOptions
    from claude_orchestrator.publishing.pull_request import PullRequest

T_co = TypeVar("T_co", covariant=True, default=Any)
U = TypeVar("U")


class FollowUp(Protocol):
    """How a result goes on, with what only the process that started its run has."""

    def __call__(self, prompt: str, output: Any, options: RunOptions) -> RunResult[Any]: ...

    def publish(
        self, wait: bool, options: PublishOptions
    ) -> PullRequest | PublishJob[PullRequest]: ...


@dataclass(frozen=True)
class Usage:
    """The tokens that a run used, summed over all its attempts and subagents.

    Attributes:
        input_tokens: The input that was neither read from the prompt cache nor written to it.
        output_tokens: What the model wrote.
        cache_creation_input_tokens: The input that was written to the prompt cache.
        cache_read_input_tokens: The input that was read from the prompt cache.
    """

    input_tokens: int
    output_tokens: int
    cache_creation_input_tokens: int
    cache_read_input_tokens: int


@dataclass(frozen=True, repr=False)
class RunResult(Generic[T_co]):
    """What a run said, changed and cost.

    `run` returns one. If a run fails, you find it in the `result` of the error.

    Attributes:
        text: Claude's last message.
        output: The value that the `output` argument asked for, or None without that argument.
        cost_usd: The CLI's estimate of this run's cost in dollars, without earlier turns of its
            conversation. It is None if the CLI ended before it could say.
        usage: The tokens that this run used.
        num_turns: How many turns the model took, over all attempts.
        duration: The seconds from the run's start to its end.
        model: The model that answered, or None if that is not known.
        attempts: How many attempts were made.
        job_id: The run's id, for `LocalRun.attach`.
        session_id: The id of the conversation, for `resume`. It is None if none began.
        cwd: The folder that Claude worked in. A worktree is removed when its run ends, so look for
            its work on `branch`.
        permission_denials: The tool calls that were denied. A denial does not fail a run.
        rate_limit: The CLI's latest report on your subscription's usage limit, if it made one.
        argv: The command line of the run's last CLI process.
        exit_code: That process's exit code. It is None while the process lives on, as it does in a
            conversation.
        stderr: The end of the CLI's error output.
        changes: The files that changed, with the means to undo or apply that. Outside git it is
            None, unless `track` was given.
        branch: The branch that holds the work. It is None if the run had no worktree, or changed
            nothing.
        metadata: The data that was given as `metadata`.
        restored: The paths under `protect` that were changed, and have been put back.
        auth_source: Which sign-in paid, such as "ANTHROPIC_API_KEY", "apiKeyHelper" or "login".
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
    _follow_up: FollowUp = field(compare=False)
    restored: list[str] = field(default_factory=list)
    auth_source: str | None = None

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
        """Continue the run's conversation with another prompt, wait, and return the new result.

        It inherits this run's options, apart from `verify`, `output` and a few more that
        `LocalRun.follow_up` lists. It raises what `run` does.
        """
        return self._follow_up(prompt, output, options)

    @overload
    def publish(
        self, *, wait: Literal[True] = True, **options: Unpack[PublishOptions]
    ) -> PullRequest: ...
    @overload
    def publish(
        self, *, wait: Literal[False], **options: Unpack[PublishOptions]
    ) -> PublishJob[PullRequest]: ...
    def publish(
        self, *, wait: bool = True, **options: Unpack[PublishOptions]
    ) -> PullRequest | PublishJob[PullRequest]:
        """Push the run's work to GitHub, open a pull request, and return it.

        The run must have had `worktree=True` or `repo`, and `gh` must be signed in. Only the run's
        own commits are pushed. If the work has a pull request already, that one is updated.

        With `repair` or `merge`, the call then watches the checks until nothing is left to do. If
        the pull request is open but gets no further, as when a check keeps failing, nothing is
        raised, and its `error` says why. After Ctrl-C, the next call goes on where this one
        stopped.

        Args:
            wait: With False, return a `PublishJob` at once, whose `wait` gives the pull request.

        Raises:
            InvalidInput: The run failed, changed nothing, or had no worktree.
            GitHubError: `gh` is missing or signed out, or you may not push to the repository.
            Conflict: The work builds on changes of yours that GitHub does not have.
            DeadlineExceeded: `timeout` passed. The error's `result` is the pull request.
        """
        return self._follow_up.publish(wait, options)

    def discard(self, *, force: bool = False) -> None:
        """Delete the run's branch, if it has one. You can still read `changes` afterwards.

        Args:
            force: Delete it even if someone else has committed to it, or it is a conversation's.

        Raises:
            GitError: One of those is so, and `force` is not set.
        """
        if self.branch and self.changes:
            discard_branch(self.changes.root, self.branch, self.job_id, force=force)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON data. It lists the changed files, but has no diff."""
        data: dict[str, Any] = as_data(replace(self, output=None))  # type: ignore[arg-type]
        if self.output is not None:
            import pydantic_core

            data["output"] = pydantic_core.to_jsonable_python(self.output, fallback=str)
        return data

    def __repr__(self) -> str:
        spent = f"cost {dollars(self.cost_usd)}, {duration_text(self.duration)}"
        denied = f", denied {names}" if (names := one_line(denied_tools(self))) else ""
        return f"<RunResult {self.job_id}: {one_line(self.text, 50)!r}, {spent}{denied}>"

    def _repr_html_(self) -> str:
        import pprint

        from claude_orchestrator import markup

        facts = {
            "cost": dollars(self.cost_usd),
            "time": duration_text(self.duration),
            "turns": self.num_turns,
            "attempts": self.attempts if self.attempts > 1 else None,
            "model": self.model,
            "branch": self.branch,
            "denied": denied_tools(self) or None,
            "put back": ", ".join(self.restored) or None,
        }
        parts = [markup.block(self.text if self.output is None else pprint.pformat(self.output))]
        if self.changes and (files := self.changes.files):
            summary = f"Changed files: {len(files)}"
            parts.append(markup.folded(summary, markup.diff_block(self.changes.diff)))
        return markup.card(f"Result of {self.job_id}", None, facts, *parts)


def denied_tools(*results: RunResult[Any]) -> str:
    """Their names, for people. A denial fails no run, so every summary shows them."""
    return ", ".join(sorted({call.name for r in results for call in r.permission_denials}))


def result_from(record: ResultRecord, folder: JobFolder, follow_up: FollowUp) -> RunResult[Any]:
    """A driver's record as a result."""
    archive = archive_of(folder)
    try:
        usage = Usage(**record.usage)
        rate_limit = RateLimit.from_info(record.rate_limit) if record.rate_limit else None
    except (KeyError, TypeError, ValueError, OverflowError, OSError) as error:
        raise store.damaged(folder.path / "result.json", repr(error)) from error
    return RunResult(
        text=record.text,
        output=record.output,
        cost_usd=record.cost_usd,
        usage=usage,
        num_turns=record.num_turns,
        duration=record.duration,
        model=record.model,
        attempts=record.attempts,
        job_id=folder.job_id,
        session_id=record.session_id,
        cwd=Path(record.cwd),
        permission_denials=[
            ToolCall(d.get("tool_name", ""), d.get("tool_input", {}), d.get("tool_use_id"))
            for d in record.denials
        ],
        rate_limit=rate_limit,
        argv=record.argv,
        exit_code=record.exit_code,
        stderr=record.stderr,
        changes=Changes(archive.folder) if archive.exists() else None,
        branch=record.branch,
        metadata=record.metadata,
        _follow_up=follow_up,
        restored=list(record.restored),
        auth_source=record.auth_source,
    )
