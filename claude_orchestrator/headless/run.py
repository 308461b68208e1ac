"""`run` and `LocalRun`: Claude Code without a terminal."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import deque
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, Unpack, cast, overload

from claude_orchestrator import loops
from claude_orchestrator.checking import check_text, check_type, check_wait
from claude_orchestrator.claude.options import schema
from claude_orchestrator.claude.options.approving import Verdict
from claude_orchestrator.claude.options.roles import MAX_PROMPT_BYTES
from claude_orchestrator.claude.pending import AskingJob
from claude_orchestrator.claude.start.place import Place, choose_place
from claude_orchestrator.errors import (
    Busy,
    CallbackFailed,
    NotRunning,
    OrchestratorError,
    OutputInvalid,
    SessionNotFound,
    StoreError,
    WaitTimeout,
)
from claude_orchestrator.headless.events import EventStream
from claude_orchestrator.headless.handlers import Checks
from claude_orchestrator.headless.on_behalf import check_run
from claude_orchestrator.headless.options import (
    RunConfig,
    RunOptions,
    from_store,
    inherited,
    run_config,
)
from claude_orchestrator.headless.result import RunResult, T_co, U, result_from
from claude_orchestrator.headless.spec import ResultRecord, RunSpec, RunState, Steer
from claude_orchestrator.headless.start import launch_job
from claude_orchestrator.headless.tracing import traced_run
from claude_orchestrator.jobs import programs, store
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.job import KeeperJob
from claude_orchestrator.jobs.kinds import handle_of
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import new_job_id
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.policy import Policy
from claude_orchestrator.text import one_line
from claude_orchestrator.workspace.changes import Changes
from claude_orchestrator.workspace.planning import await_base
from claude_orchestrator.workspace.spec import WorktreePlan
from claude_orchestrator.workspace.workspace import finish_late

if TYPE_CHECKING:
    from claude_orchestrator.headless.watcher import Watcher
    from claude_orchestrator.publishing.options import PublishOptions

Status = Literal["starting", "running", "done", "failed", "cancelled"]

_LINES_SHOWN = 10


@overload
def run(prompt: str, *, output: type[U], **options: Unpack[RunOptions]) -> RunResult[U]: ...
@overload
def run(prompt: str, *, output: Any = None, **options: Unpack[RunOptions]) -> RunResult[Any]: ...
def run(prompt: str, *, output: Any = None, **options: Unpack[RunOptions]) -> RunResult[Any]:
    """Give Claude Code a prompt, wait until it has finished, and return the result.

    By default Claude may only read the files in `cwd`. Pass `permission_mode="acceptEdits"` to let
    it edit them. A tool call that is denied does not fail the run, and is listed in the result's
    `permission_denials`. Ctrl-C stops the run.

    Args:
        prompt: What Claude is to do. It is sent as plain text, so `/command` and `@path` in it have
            no special meaning.
        output: The type of a value for Claude to give, which arrives validated in the result's
            `output`. It may be a dataclass, any other type that Pydantic knows, or a JSON Schema as
            a dict.

    Raises:
        InvalidInput: An option is unknown or wrong. Nothing was started.
        DeadlineExceeded: `timeout` or `idle_timeout` passed, and the run was stopped.
        VerifyFailed: A check still failed after the last attempt.
        OrchestratorError: The run failed in another way. If the run had started, the `result` of
            any of these errors holds what it did and spent.
    """
    config = run_config(prompt, options)
    loops.check_may_block(config.loop)
    with start_run(prompt, output, config) as job:
        return job.wait()


@overload
async def arun(prompt: str, *, output: type[U], **options: Unpack[RunOptions]) -> RunResult[U]: ...
@overload
async def arun(
    prompt: str, *, output: Any = None, **options: Unpack[RunOptions]
) -> RunResult[Any]: ...
async def arun(prompt: str, *, output: Any = None, **options: Unpack[RunOptions]) -> RunResult[Any]:
    """Run Claude Code as `run` does, without blocking the event loop.

    It takes the same arguments, returns the same result and raises the same errors. If the task
    that awaits it is cancelled, the run is stopped.
    """
    from claude_orchestrator.jobs.awaiting import started

    def start() -> LocalRun[Any]:
        return start_run(prompt, output, run_config(prompt, options), awaits_base=False)

    async with await started(start) as job:
        return await job


class LocalRun(KeeperJob, AskingJob, Generic[T_co]):
    """A handle on one run, with which you can follow it, steer it, wait for it or cancel it.

    Get one from `start`, `attach` or `list`. Leaving its `with` block cancels the run if that is
    still going, but merely dropping the handle does not. In a coroutine, `await job` waits for the
    result. Threads may share a handle.
    """

    _KIND, _STATE = "local", RunState
    _link: JobLink[RunState]

    def __init__(
        self,
        folder: JobFolder,
        *,
        config: RunConfig | None = None,
        output: Any = None,
        conversation: Any = None,
    ) -> None:
        super().__init__(folder)
        self._config = config
        self._output = output
        self._watcher: Watcher | None = None
        self._conversation = conversation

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
        """Start a run, and return its handle without waiting for Claude.

        It takes the same arguments as `run`. The run is stopped when this process ends, unless you
        pass `detach=True`.

        Raises:
            InvalidInput: An option is unknown or wrong. Nothing was started.
        """
        return start_run(prompt, output, run_config(prompt, options))

    @overload
    @classmethod
    def attach(cls, job_id: str, *, output: type[U]) -> LocalRun[U]: ...
    @overload
    @classmethod
    def attach(cls, job_id: str, *, output: Any = None) -> LocalRun[Any]: ...
    @classmethod
    def attach(cls, job_id: str, *, output: Any = None) -> LocalRun[Any]:
        """Return the handle of a run that this or another process started.

        Args:
            job_id: The run's `job_id`.
            output: The type to convert the run's stored output to. Without it you get JSON data.

        Raises:
            JobNotFound: The store holds no such job.
            InvalidInput: The id is malformed, or is that of another kind of job.
        """
        if output is not None:
            schema.cli_schema(output)
        return LocalRun(super().attach(job_id)._link.folder, output=output)

    @property
    def status(self) -> Status:
        """How far the run has got. Only "done" is a success.

        It is "starting" until its folder is ready, then "running", and at the end "done", "failed"
        or "cancelled".
        """
        return cast(Status, super().status)

    @property
    def session_id(self) -> str | None:
        """The id of the run's conversation, for `resume`. It is None until the CLI has begun it."""
        return self._link.state().session_id

    @property
    def cost_usd(self) -> float | None:
        """The run's cost in dollars. It is None until the end, and if the CLI could not say."""
        return self._link.state().cost_usd

    @property
    def prompt(self) -> str:
        """The prompt that the run was started with."""
        return self._link.folder.read("spec", RunSpec).prompt

    @property
    def cwd(self) -> Path:
        """The folder that was given as `cwd`, even if Claude works in a worktree."""
        return Path(self._link.state().cwd)

    @property
    def isolated(self) -> bool:
        """Whether the run has a worktree, and so leaves the checkout alone."""
        return self._link.folder.read("spec", RunSpec).worktree is not None

    @property
    def permission_mode(self) -> str:
        """The permission mode that the run started in, given or implied by other options."""
        spec = self._link.folder.read("spec", RunSpec)
        flags = dict(word.partition("=")[::2] for word in spec.argv)
        # An earlier release stored it only as a flag, and a turn's own mode is no flag.
        is_turn = self._link.state().turn_of
        return spec.permission_mode if is_turn else flags.get("--permission-mode", "dontAsk")

    @property
    def metadata(self) -> dict[str, Any]:
        """The data that was given as `metadata`, or an empty dict."""
        return self._link.state().metadata or {}

    @property
    def result(self) -> RunResult[T_co] | None:
        """What the run did, whether it succeeded or not.

        It is None until the run has ended, and if the run failed before it had any result.
        """
        return self._outcome()[0]

    @property
    def error(self) -> OrchestratorError | None:
        """The error that `wait` would raise. It is None until the end, and after a success."""
        return self._outcome()[1]

    def changes_so_far(self) -> Changes | None:
        """Return what the run has changed until now, without disturbing it.

        Changes that are read while it runs cannot be applied or reverted, and may include files
        that a running check has made. Once the run has ended, this returns `result.changes`.
        """
        from claude_orchestrator.workspace import so_far

        if not (state := self._link.state()).ended:
            with contextlib.suppress(so_far.JobIsEnding):
                return so_far.changes_so_far(self._link.folder, is_turn=bool(state.turn_of))
            self._link.wait()
        return result.changes if (result := self.result) else None

    def events(
        self, after: int = 0, timeout: float | None = None, *, follow: bool = True
    ) -> EventStream:
        """Yield the run's events from its start, and then each new one until the run ends.

        In a coroutine, use `async for`. A run that fails raises nothing here, so call `wait`
        afterwards.

        Args:
            after: Skip the events up to the one with this `seq`.
            timeout: The most seconds to go on for. By default there is no limit.
            follow: With False, yield only the events so far, and do not wait for more.

        Raises:
            WaitTimeout: The run was still going after `timeout` seconds. It goes on.
        """
        check_type("after", after, int)
        check_wait(timeout)
        blocking = self._check_may_block
        return EventStream(self._link, after, timeout, follow=follow, check_may_block=blocking)

    def steer(self, message: str, *, policy: Policy | None = None) -> None:
        """Send Claude a message while it works, and return once the run has accepted it.

        The run does not end until Claude has answered the message. `verify` then runs again, which
        uses up no attempt. If the run fails or is cancelled first, its error names the message.

        Args:
            message: What to tell Claude.
            policy: If you send the message for someone else, the policy that limits them.

        Raises:
            NotRunning: The run has ended or is ending, so the message was not sent. Use
                `follow_up`.
            PolicyRefused: The run may do more than `policy` allows.
        """
        check_text("message", message, MAX_PROMPT_BYTES)
        self._check_within(policy)

        def refuse() -> None:
            raise NotRunning(
                f"{self.job_id} has ended, so the message was not sent. Use follow_up()."
            )

        self._link.ask(Steer(text=message), refuse)

    def answer(self, call_id: str | None, answer: Verdict, *, policy: Policy | None = None) -> None:
        """Answer a tool call that waits in `pending`. Any process may do so.

        It returns once the call has left `pending`.

        Args:
            call_id: The call's `id`.
            answer: True or `Allow` lets the call go ahead, and False or `Deny` refuses it. Answer a
                question with text or a list of choices, and several questions with a dict that has
                such an answer for each question's text.
            policy: If you answer for someone else, the policy that limits them. It must allow both
                the run and the call, unless the answer is False.

        Raises:
            InvalidInput: The answer does not fit the call, which goes on waiting. If the code is
                CALL_NOT_PENDING, another answer came first or the turn has ended.
            PolicyRefused: The run's own policy, or `policy`, does not allow the call.
        """
        if answer is not False:
            self._check_within(policy)
        self._answer(call_id, answer, policy)

    def wait(self, timeout: float | None = None) -> RunResult[T_co]:
        """Wait until the run has ended, and return its result if it succeeded.

        Raises:
            WaitTimeout: `timeout` seconds passed first. The run goes on.
            OrchestratorError: The run failed or was cancelled. The error's `result` holds what it
                did and spent.
        """
        self._check_may_block(timeout)
        deadline = Deadline(timeout)
        state = self._link.wait(timeout)
        if self._watcher and (state.status == "cancelled" or self._watcher.is_abandoned):
            self._watcher.catch_up(0)
        elif self._watcher and not self._watcher.catch_up(deadline.left):
            raise WaitTimeout(f"{self.job_id} has ended, but on_event is still busy. Wait again.")
        result, error = self._outcome()
        if error:
            raise error
        assert result is not None
        return result

    def __await__(self) -> Generator[Any, None, RunResult[T_co]]:
        return super().__await__()

    async def __aexit__(self, *raised: object) -> None:
        if self._watcher and raised[0]:
            self._watcher.is_abandoned = True
        await super().__aexit__(*raised)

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
        """Start a new run that continues this one's conversation, and return its handle.

        The new run has this one's options, apart from those that you pass here. It does not inherit
        `verify`, `output`, `images`, `skill`, `detach`, `resume` or `fork`, and limits such as
        `timeout` start afresh. Work in a worktree goes on on the same branch, or with `fork=True`
        on a new one.

        If this run is a turn of a `Conversation` that has not stopped, the prompt is submitted to
        that conversation.

        Raises:
            Busy: This run has not ended.
            SessionNotFound: The run ended before its conversation began, or ran on a cluster.
            InvalidInput: An option is wrong. Or this handle is an attached one, and the run had
                functions or `env` values, which are never stored and must be given again.
        """
        folder = self._link.folder
        if not self._link.state().ended:
            raise Busy(f"{self.job_id} is still running. Wait for it or cancel it, then follow up.")
        state = self._link.wait()
        config = self._config
        if state.turn_of:
            conversation = self._conversation or handle_of("conversation").attach(state.turn_of)
            if not (conversation.ended or options.get("fork")):
                turn: LocalRun[Any] = conversation.submit(prompt, output=output, **options)
                return turn
            folder = JobFolder.find(state.turn_of)
        if state.worker:
            raise SessionNotFound(
                f"{self.job_id} ran on a cluster, and its conversation stayed there. Start a new "
                "run with worktree=True and base=result.branch."
            )
        if state.session_id is None:
            raise SessionNotFound(
                f"{self.job_id} ended before a conversation began. Run it afresh."
            )
        earlier = config.given if config else from_store(folder, options)
        config = run_config(prompt, {**inherited(earlier, options), "resume": state.session_id})
        return start_run(prompt, output, config, after=folder)

    def _repr_html_(self) -> str | None:
        from claude_orchestrator import markup
        from claude_orchestrator.display.lines import describe

        if (state := self._link.peek()) is None:
            return None  # The notebook then shows `repr`.
        try:
            title, events = one_line(self.prompt), self.events(follow=False)
            lines = deque(filter(None, map(describe, events)), maxlen=_LINES_SHOWN)
        except StoreError:
            return None
        facts = {"job": self.job_id, "error": state.error and state.error.code}
        shown = markup.block("\n".join(lines))
        return markup.card(title, state.status, facts, shown)

    def _holder(self) -> JobLink[RunState]:
        return self._link

    def _check_within(self, policy: Policy | None) -> None:
        check_type("policy", policy, Policy | None)
        if policy:
            check_run(policy, self._link.folder)

    def _loops(self) -> Sequence[loops.Loop]:
        state = self._link.peek()
        of_conversation = loops.by_job.get(state.turn_of) if state and state.turn_of else None
        return [*super()._loops(), of_conversation, self._config.loop if self._config else None]

    def _is_at_rest(self) -> bool:
        return super()._is_at_rest() and not (self._watcher and self._watcher.is_waited_for)

    def _watch(self) -> Self:
        if (config := self._config) and (config.on_event or config.progress):
            from claude_orchestrator.headless.watcher import Watcher

            self._watcher = Watcher(self._link, config)
            self._watcher.start()
        return self

    def _outcome(self) -> tuple[RunResult[Any] | None, OrchestratorError | None]:
        folder, state = self._link.folder, self._link.state()
        if not state.ended:
            return None, None
        finish_late(folder, state.ended_at)
        result = None
        if state.status == "done" or folder.has("result"):
            record = folder.read("result", ResultRecord)
            result = result_from(
                record, folder, _FollowUp(folder, self._config, self._conversation)
            )
        error = state.error.rebuilt() if state.error else None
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


def start_run(
    prompt: str,
    output: Any,
    config: RunConfig,
    *,
    job_id: str | None = None,
    after: JobFolder | None = None,
    lane: WorktreePlan | None = None,
    worktree: WorktreePlan | None = None,
    repair_of: str | None = None,
    awaits_base: bool = True,
) -> LocalRun[Any]:
    """Start a run whose options have been parsed.

    Args:
        job_id: That of a batch's job, which follows up no task.
        after: The run that this is a follow-up of.
        lane: A batch's worktree to use, which is left in place afterwards.
        worktree: One to use for this run alone.
        repair_of: The address of the pull request that it repairs.
        awaits_base: Return only once a worktree's keeper has read the checkout.
    """
    folder, deadline = JobFolder.of(job_id or new_job_id()), Deadline(config.timeout)
    plan = worktree or lane
    with traced_run(folder, detach=config.detach) as trace:
        with programs.before_start(deadline):
            place = (
                Place(config, plan)
                if plan
                else choose_place(config, folder.job_id, prompt, after, deadline)
            )
        config = place.config
        checks = checks_for(config, output)
        facts = {"job_id": folder.job_id, "metadata": config.metadata, "repair_of": repair_of}
        state = RunState.first("local", prompt, str(config.cwd), trace=trace, **facts)
        if place.follows and not (config.fork or job_id):
            # Before the start, so that a batch learns of the run even if this process dies.
            JobFolder.of(place.follows).add_follow_up(folder.job_id)
        launch_job(state, prompt, place, lambda _: checks, deadline, reuse_worktree=bool(lane))
    if awaits_base:
        await_base(folder, place.worktree)
    return LocalRun(folder, config=config, output=output)._watch()


def checks_for(config: RunConfig, output: Any) -> Checks:
    def result_of(job_id: str, record: ResultRecord) -> RunResult[Any]:
        folder = JobFolder(jobs / job_id)
        return result_from(record, folder, _FollowUp(folder, config))

    jobs = store.home() / "jobs"
    return Checks(config, output, result_of)


class _FollowUp:
    """How a result follows up its run."""

    def __init__(
        self, folder: JobFolder, config: RunConfig | None = None, conversation: Any = None
    ) -> None:
        self._folder = folder
        self._config = config
        self._conversation = conversation

    def __call__(self, prompt: str, output: Any, options: RunOptions) -> RunResult[Any]:
        loops.check_may_block(self._config.loop if self._config else None)
        earlier = LocalRun(self._folder, config=self._config, conversation=self._conversation)
        with earlier.follow_up(prompt, output=output, **options) as job:
            return job.wait()

    def publish(self, wait: bool, options: PublishOptions) -> Any:
        from claude_orchestrator.headless.publishing import publish_job

        return publish_job(self._folder, self._config, start_run, wait, options)

    def __reduce__(self) -> tuple[Any, ...]:
        """Callbacks and secrets stay in this process."""
        return _FollowUp, (self._folder,)
