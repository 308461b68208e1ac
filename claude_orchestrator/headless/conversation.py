"""`Conversation`: one headless CLI and one workspace, kept warm between turns."""

from __future__ import annotations

import builtins
import contextlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, cast, overload

from claude_orchestrator import loops
from claude_orchestrator.checking import check_positive, check_text, check_type
from claude_orchestrator.claude.account.usage import check_usage
from claude_orchestrator.claude.lasting import LastingJob
from claude_orchestrator.claude.options.roles import MAX_PROMPT_BYTES
from claude_orchestrator.claude.start.invocation import caller_environment
from claude_orchestrator.claude.start.place import choose_place
from claude_orchestrator.claude.stream.protocol import image_block
from claude_orchestrator.claude.stream.transcript import is_compaction
from claude_orchestrator.errors import (
    InvalidInput,
    NotRunning,
    OrchestratorError,
    SetupFailed,
    StoreError,
)
from claude_orchestrator.headless.handlers import Checks
from claude_orchestrator.headless.options import (
    ConversationOptions,
    RunConfig,
    RunOptions,
    TurnOptions,
    run_config,
    stored_values,
    turn_config,
)
from claude_orchestrator.headless.result import RunResult, U
from claude_orchestrator.headless.run import LocalRun, checks_for, start_run
from claude_orchestrator.headless.spec import (
    ConversationSpec,
    ConversationState,
    MeasureContext,
    Rewind,
    RunState,
    Submit,
)
from claude_orchestrator.headless.start import launch_job
from claude_orchestrator.headless.tracing import traced_run
from claude_orchestrator.jobs import programs
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import new_job_id
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.options import check_options, options_of, parsed
from claude_orchestrator.records import as_data
from claude_orchestrator.text import brief, dollars, one_line
from claude_orchestrator.workspace.changes import Changes
from claude_orchestrator.workspace.imports import check_redirectable
from claude_orchestrator.workspace.planning import await_base
from claude_orchestrator.workspace.versions import archive_of

if TYPE_CHECKING:
    from claude_orchestrator.publishing.job import PublishJob
    from claude_orchestrator.publishing.options import PublishOptions
    from claude_orchestrator.publishing.pull_request import PullRequest

Status = Literal["starting", "idle", "working", "waiting", "stopped", "failed"]

_TITLE = "Conversation"
_DETACHED_WARM_SECONDS = 600
_TURNS_SHOWN = 5
# The options of a turn that are fields of its spec as they are.
_PLAIN = ("attempts", "model", "effort", "permission_mode", "max_turns", "max_cost_usd", "metadata")


@dataclass(frozen=True)
class ContextUsage:
    """How full Claude's context window is.

    Attributes:
        total_tokens: The tokens that are in use.
        max_tokens: The size of the window.
        percentage: How much of it is in use, from 0 to 100.
        categories: The tokens of each part, such as the messages, under the CLI's name for it.
    """

    total_tokens: int
    max_tokens: int
    percentage: float
    categories: dict[str, int]

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as JSON data."""
        return dict(as_data(self))


class Conversation(LastingJob):
    """A conversation of many turns, for which one CLI is kept running.

    Get one from `start`, and give it prompts with `ask` or `submit`, one at a time. Each turn is an
    ordinary run, with its own result, cost and changes. Leaving the `with` block stops the
    conversation, but merely dropping the handle does not. Threads may share a handle.
    """

    _KIND, _STATE = "conversation", ConversationState
    _link: JobLink[ConversationState]

    def __init__(self, folder: JobFolder) -> None:
        super().__init__(folder)
        # Only the handle from `start` has these. The checks are by the id of their job.
        self._config: RunConfig | None = None
        self._output: Any = None
        self._checks: dict[str, Checks] = {}
        self._started: dict[str, LocalRun[Any]] = {}

    @classmethod
    def start(cls, *, output: Any = None, **options: Unpack[ConversationOptions]) -> Self:
        """Start a conversation, and return it without waiting for the CLI or for `setup`.

        `output` and the options in `TurnOptions` become the defaults of each turn. So `timeout`
        limits each turn and not the whole conversation; it also limits the time to prepare a
        worktree.

        Raises:
            InvalidInput: An option is unknown or wrong. Nothing was started.
        """
        check_options(options, ConversationOptions, "output")
        of_runs = options_of(RunOptions)
        config = run_config(_TITLE, {n: value for n, value in options.items() if n in of_runs})
        own = parsed({n: v for n, v in options.items() if n not in of_runs}, ConversationOptions)
        if config.detach and "keep_warm" not in options:
            own["keep_warm"] = _DETACHED_WARM_SECONDS
        chat, deadline = cls(JobFolder.of(job_id := new_job_id())), Deadline(config.timeout)
        with programs.before_start(deadline):
            place = choose_place(config, job_id, _TITLE, None, deadline)
        chat._config, chat._output, checks = place.config, output, chat._checks
        checks[job_id] = checks_for(place.config, output)
        facts = {"job_id": job_id, "metadata": config.metadata, "cost_usd": 0.0}
        launch_job(
            ConversationState.first("conversation", _TITLE, str(config.cwd), **facts),
            "",
            place,
            lambda turn: checks.get(turn, checks[job_id]),
            deadline,
            kind=ConversationSpec,
            max_total_cost_usd=own["max_total_cost_usd"],
            keep_warm=own["keep_warm"],
        )
        await_base(chat._link.folder, place.worktree)
        return chat

    @overload
    def ask(
        self, prompt: str, *, output: type[U], **options: Unpack[TurnOptions]
    ) -> RunResult[U]: ...
    @overload
    def ask(
        self, prompt: str, *, output: Any = ..., **options: Unpack[TurnOptions]
    ) -> RunResult[Any]: ...
    def ask(
        self, prompt: str, *, output: Any = ..., **options: Unpack[TurnOptions]
    ) -> RunResult[Any]:
        """Give Claude a prompt, wait for the answer, and return this turn's result.

        It raises what `run` and `submit` do. The conversation stays usable after a turn has failed,
        and Ctrl-C cancels only the turn.
        """
        config = self._turn_config(prompt, options)
        loops.check_may_block(config.loop, *self._loops())
        with self._submit(prompt, output, config, options) as turn:
            return turn.wait()

    @overload
    def submit(
        self, prompt: str, *, output: type[U], **options: Unpack[TurnOptions]
    ) -> LocalRun[U]: ...
    @overload
    def submit(
        self, prompt: str, *, output: Any = ..., **options: Unpack[TurnOptions]
    ) -> LocalRun[Any]: ...
    def submit(
        self, prompt: str, *, output: Any = ..., **options: Unpack[TurnOptions]
    ) -> LocalRun[Any]:
        """Give Claude a prompt, and return the turn's handle without waiting for the answer.

        An option that you leave out has the value that was given to `start`.

        Raises:
            Busy: Another turn has not ended, or another job is writing in the checkout.
            BudgetExceeded: `max_total_cost_usd` is spent.
            NotRunning: The conversation has stopped.
        """
        return self._submit(prompt, output, self._turn_config(prompt, options), options)

    def rewind(self, to: RunResult[Any] | LocalRun[Any] | str | None) -> Changes | None:
        """Put the files, the branch and Claude's memory back as they were after a turn.

        Either all of these go back, or none does. The later turns move from `turns` to `rewound`,
        and still count in `cost_usd`.

        Args:
            to: The last turn to keep, as its result, handle or id. None goes back to the start.

        Returns:
            The changes that the rewind made to the files. Their `uncovered` names what could not be
            put back. Outside git it is None, unless `track` was given.

        Raises:
            Conflict: Someone else has since edited one of the files, or moved the branch.
            Busy: A turn has not ended.
        """
        if not isinstance(to, RunResult | LocalRun | str | None):
            raise InvalidInput(f"Give a turn's result, handle or job id, not {brief(to)}.")
        job_id = to if to is None or isinstance(to, str) else to.job_id
        done = self._order(Rewind(to=job_id and job_id.strip()))
        return Changes(Path(done)) if isinstance(done, str) else None

    def compact(self, instructions: str = "", timeout: float | None = 3600) -> bool:
        """Replace the conversation so far with a summary, to make room in Claude's context.

        Args:
            instructions: What the summary should keep or stress.
            timeout: The seconds after which the compaction is stopped.

        Returns:
            True, or False if there was too little to summarize.
        """
        check_type("instructions", instructions, str)
        check_positive("timeout", timeout)
        if instructions.strip():
            check_text("instruction", instructions, MAX_PROMPT_BYTES)
        self._check_may_block()
        fields = {"prompt": instructions, "compacts": True, "checks": [], "schema": None}
        order = self._order_for(fields, Deadline(timeout), images=[], may_write=False)
        with LocalRun(self._opened(order)) as job:
            job.wait()
            return any(is_compaction(event.raw) for event in job.events())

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
        """Make a pull request of the turns so far, and return it.

        It works as `RunResult.publish` does. A later call updates the same pull request: it adds
        the newer turns, and takes back those that were rewound.
        """
        from claude_orchestrator.headless.publishing import publish_job

        pull: PullRequest = publish_job(self._link.folder, self._config, start_run, wait, options)
        return pull

    def context_usage(self) -> ContextUsage:
        """Ask the CLI how full Claude's context is, and return the figures."""
        said = cast(dict[str, Any], self._order(MeasureContext()))
        parts = [part for part in said["categories"] if part.get("kind", "used") == "used"]
        categories = {part["name"]: part["tokens"] for part in parts}
        return ContextUsage(said["totalTokens"], said["maxTokens"], said["percentage"], categories)

    @property
    def status(self) -> Status:
        """What the conversation is doing.

        After "starting", it is "idle" between turns, "working" during one, and "waiting" while a
        tool call waits in `pending`. It ends as "stopped" or "failed".
        """
        status = _status(self._link.state())
        return "waiting" if status == "working" and self.pending else status

    @property
    def session_id(self) -> str:
        """The CLI's id for the conversation. Pass it as `resume` to go on after a stop."""
        return str(self._link.state().session_id)

    @property
    def cost_usd(self) -> float:
        """The known cost in dollars of all turns and compactions, rewound turns included."""
        return self._link.state().cost_usd or 0.0

    @property
    def turns(self) -> builtins.list[LocalRun[Any]]:
        """The handle of each turn, oldest first. It has the running turn, but no rewound one."""
        return list(map(self._turn, self._link.state().turns))

    @property
    def rewound(self) -> builtins.list[LocalRun[Any]]:
        """The turns that `rewind` has undone. Their results and events stay readable."""
        return list(map(self._turn, self._link.state().rewound))

    @property
    def changes(self) -> Changes | None:
        """What all the finished turns changed. Outside git it is None, unless `track` is set."""
        self._link.state()  # If it is lost, this saves its work.
        archive = archive_of(self._link.folder)
        return Changes(archive.folder) if archive.exists() else None

    @property
    def branch(self) -> str | None:
        """The branch that holds the work, with a commit for each turn that changed something.

        It is None if the conversation has no worktree, or has changed nothing yet.
        """
        return self._link.state().branch

    @property
    def cwd(self) -> Path:
        """The folder that Claude works in. If there is a worktree, the folder is in that."""
        return Path(self._spec.cwd)

    @property
    def metadata(self) -> dict[str, Any]:
        """The data that was given to `start` as `metadata`, or an empty dict."""
        return self._link.state().metadata or {}

    def _turn_config(self, prompt: str, options: TurnOptions) -> RunConfig:
        check_text("prompt", prompt, MAX_PROMPT_BYTES)
        if not self._link.is_alive():
            raise self._ended()
        config = turn_config(self._config or self._stored_config, options)
        if not self._config and config.callbacks["verify"]:
            raise InvalidInput(
                "Only the handle from Conversation.start() can give `verify` a function. Use that "
                "handle, or a command."
            )
        return config

    def _submit(
        self, prompt: str, output: Any, config: RunConfig, options: TurnOptions
    ) -> LocalRun[Any]:
        deadline, sets_output = Deadline(config.timeout), output is not ...
        output = output if sets_output else self._output
        checks = checks_for(config, output)
        fields = {"prompt": prompt, **{n: getattr(config, n) for n in _PLAIN if n in options}}
        if sets_output:
            fields |= {**checks.of_output(), "detach": config.detach or not self._config}
        if "verify" in options:
            fields["checks"] = checks.of_verify()
        with programs.before_start(deadline):
            check_usage(config.policy, config.claude)
        if plan := self._spec.worktree:
            for check in (check for check in config.verify if isinstance(check, str)):
                check_redirectable(check, Path(plan.root), caller_environment(config))
        images = list(map(image_block, config.images)) if "images" in options else None
        may_write = config.may_write or (not self._config and self._spec.serves_cli)
        order = self._order_for(fields, deadline, images=images, may_write=may_write)
        self._checks[order.job_id] = checks
        try:
            folder = self._opened(order)
        except BaseException:
            del self._checks[order.job_id]
            raise
        if self._started:
            loops.by_job.pop(next(reversed(self._started)), None)
        if config.loop:
            loops.by_job[order.job_id] = config.loop
        own = config if self._config else None
        turn = self._started[order.job_id] = LocalRun(
            folder, config=own, output=output, conversation=self
        )
        return turn._watch()

    def _order_for(self, fields: dict[str, Any], deadline: Deadline, **facts: Any) -> Submit:
        facts |= {"timeout": deadline.seconds, "began": deadline.began}
        return Submit(job_id=new_job_id(), fields=fields, **facts)

    def _opened(self, order: Submit) -> JobFolder:
        folder = JobFolder(self._link.folder.path.with_name(order.job_id))
        try:
            with traced_run(folder, detach=self._spec.detach) as trace:
                self._order(order.replace(trace=trace))
        except KeyboardInterrupt:
            # The keeper has the order, and nobody would have the turn's handle.
            with contextlib.suppress(OrchestratorError):
                if self._link.wait_for(folder.path.exists, 5):
                    JobLink(folder, RunState).cancel()
            raise
        return folder

    def _turn(self, job_id: str) -> LocalRun[Any]:
        folder = JobFolder(self._link.folder.path.with_name(job_id))
        return self._started.get(job_id) or LocalRun(folder, conversation=self)

    @cached_property
    def _spec(self) -> ConversationSpec:
        return self._link.folder.read("spec", ConversationSpec)

    @cached_property
    def _stored_config(self) -> RunConfig:
        """Enough to judge a turn's options. The callbacks stay with the process that has them."""
        stored = self._spec.options
        asks = {"approve": "wait"} if "approve" in stored.withheld else {}
        values = stored_values(self._link.folder.path / "spec.json", stored)
        return run_config(_TITLE, values | asks)

    def _holder(self) -> JobLink[RunState] | None:
        active = self._link.state().active if self._link.is_alive() else None
        return self._turn(active)._holder() if active else None

    def _ended(self) -> OrchestratorError:
        """Why it never became ready, or else how to go on."""
        state, error = self._link.wait(), self.error
        if error and error.code == SetupFailed.code:
            return error
        resume = f"resume={state.session_id!r}" if state.turns or self._spec.resumed else ""
        return NotRunning(
            f"The conversation has stopped. {f'{error} ' if error else ''}To go on, use "
            f"Conversation.start({resume}) with the same options."
        )

    def _summary(self, state: ConversationState) -> str:
        return f"{_status(state)}, turns {len(state.turns)}, cost {dollars(state.cost_usd)}"

    def _repr_html_(self) -> str | None:
        """Made from the store alone, so that showing a conversation never waits for its keeper."""
        from claude_orchestrator import markup

        if (state := self._link.peek()) is None:
            return None  # The notebook then shows `repr`.
        rows, waiting = [], []
        for turn in map(self._turn, state.turns[-_TURNS_SHOWN:]):
            with contextlib.suppress(StoreError):
                if seen := turn._link.peek():
                    result, error = turn._outcome()
                    said = one_line(str(error or (result.text if result else "")), 200)
                    cost = dollars(seen.cost_usd) if seen.ended else ""
                    rows.append((markup.badge(seen.status), seen.title, said, cost))
                    waiting += [call.name for call in turn.pending]
        facts = {
            "job": self.job_id,
            "turns": len(state.turns),
            "rewound": len(state.rewound) or None,
            "cost": dollars(state.cost_usd),
            "branch": state.branch,
            "waiting for an answer to": ", ".join(waiting) or None,
            "error": state.error and state.error.code,
        }
        recent = (
            markup.table(rows, ("Status", "Prompt", "Reply", "Cost")) if rows else markup.Html()
        )
        reason = markup.block(state.error.message if state.error else "")
        return markup.card(_TITLE, "waiting" if waiting else _status(state), facts, recent, reason)


def _status(state: ConversationState) -> Status:
    if state.status == "running":
        return "working" if state.active else "idle"
    if state.status == "starting":
        return "starting"
    return "failed" if state.status == "failed" else "stopped"
