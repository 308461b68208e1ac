"""`Session`: the interactive CLI, kept running between prompts."""

from __future__ import annotations

import contextlib
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, Unpack

from claude_orchestrator.checking import check_positive, check_type
from claude_orchestrator.claude.lasting import LastingJob
from claude_orchestrator.claude.screen import keys
from claude_orchestrator.errors import (
    InvalidInput,
    OrchestratorError,
    PolicyRefused,
    SessionError,
    WaitTimeout,
)
from claude_orchestrator.interactive import log
from claude_orchestrator.interactive.log import LogPiece
from claude_orchestrator.interactive.machine.messages import (
    Ask,
    Compact,
    Interrupt,
    SendKeys,
    ShowScreen,
)
from claude_orchestrator.interactive.options import SessionOptions, session_config
from claude_orchestrator.interactive.request import Reply, Request, moment, record_files
from claude_orchestrator.interactive.spec import SessionSpec, SessionState
from claude_orchestrator.interactive.start import start_session
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import new_job_id
from claude_orchestrator.jobs.store import damaged
from claude_orchestrator.text import dollars, one_line
from claude_orchestrator.workspace.changes import Changes
from claude_orchestrator.workspace.planning import worktree_of
from claude_orchestrator.workspace.versions import archive_of

DEFAULT_TIMEOUT = 3600
SessionStatus = Literal["starting", "idle", "working", "waiting", "stopped", "failed"]

_TAIL_BYTES_PER_LINE = 2000
_REQUESTS_SHOWN = 5


class Session(LastingJob):
    """The interactive Claude Code CLI, kept running on a pseudo-terminal or in tmux.

    Use it when a person is to watch or take over. Otherwise a `Conversation` is simpler, and has
    `verify` and `output`. Get one from `start`, `attach` or `list`, and give it prompts with `ask`
    or `submit`. Leaving its `with` block stops the session, but merely dropping the handle does
    not. Threads may share a handle.
    """

    _KIND, _STATE = "session", SessionState
    _link: JobLink[SessionState]

    @classmethod
    def start(cls, **options: Unpack[SessionOptions]) -> Self:
        """Start the CLI, and return the session once it is ready for a prompt.

        With `wait=False`, it returns at once.

        Raises:
            NotTrusted: The CLI asks whether you trust the folder, and `trust=True` was not given.
            SessionError: The CLI opened some other dialog, which the message shows.
        """
        config = session_config(options)
        session = cls(start_session(config))
        if config.wait:
            try:
                if not session._link.wait_for(lambda: session.ready_at):
                    raise session._ended()
            except BaseException:
                session.stop()
                raise
        return session

    def ask(self, prompt: str, timeout: float | None = DEFAULT_TIMEOUT) -> Reply:
        """Give Claude a prompt, wait for the turn to end, and return the reply.

        After `timeout` seconds, or at Ctrl-C, the turn is interrupted and the session stays usable.
        It raises what `submit` and `Request.wait` do.
        """
        self._check_may_block()
        try:
            return self.submit(prompt, timeout).wait()
        except KeyboardInterrupt:
            self._link.post(Interrupt())
            raise

    def submit(self, prompt: str, timeout: float | None = DEFAULT_TIMEOUT) -> Request:
        """Give Claude a prompt, and return its `Request` without waiting for the answer.

        The turn is interrupted if it has not ended after `timeout` seconds.

        Raises:
            InvalidInput: The prompt is one of the CLI's commands, or has nothing visible in it.
            Busy: Another request has not ended, or another job is writing in the checkout.
            SessionError: The session has ended.
        """
        check_positive("timeout", timeout)
        text = keys.readable_prompt(prompt)
        if (escaped := keys.escape_mentions(text, self.cwd)) == text:
            escaped = ""
        request_id = new_job_id().replace("job", "req")
        self._order(Ask(request_id=request_id, prompt=text, escaped=escaped, timeout=timeout))
        return self.request(request_id)

    def send(self, text: str, *, enter: bool = True, paste: bool = True) -> None:
        """Type into the terminal as a person would, without waiting for what follows.

        Unlike a prompt, the text can run a `/command` or a `!command`, and Enter answers an open
        dialog.

        Args:
            text: What to type.
            enter: Press Enter afterwards.
            paste: With False, the text is sent as keystrokes, and may hold control characters.

        Raises:
            PolicyRefused: The session's policy allows no shell, and the text is not a plain prompt.
        """
        check_type("text", text, str)
        check_type("enter", enter, bool)
        check_type("paste", paste, bool)
        if len(text.encode(errors="replace")) > keys.MAX_TYPED_BYTES:
            raise InvalidInput(f"The text is over {keys.MAX_TYPED_BYTES:,} bytes. Send less.")
        text = text.encode(errors="replace").decode()
        if paste and text.strip():
            keys.typable("text", text)
        if self._spec.prompts_only:
            typed = self._as_prompt(text, enter=enter)
        else:
            typed = keys.bracketed(text).decode() if paste and text else text
        self._order(SendKeys(keys=typed, enter="\r" if enter else ""))

    def interrupt(self) -> None:
        """End the running turn or close the open dialog, and return when the CLI is idle."""
        self._order(Interrupt())

    def compact(self, instructions: str = "", timeout: float | None = DEFAULT_TIMEOUT) -> bool:
        """Replace the conversation so far with a summary, to make room in Claude's context.

        Args:
            instructions: What the summary should keep or stress.
            timeout: The seconds after which the compaction is stopped.

        Returns:
            True, or False if there was too little to summarize.
        """
        check_positive("timeout", timeout)
        self._check_may_block()
        text = "" if instructions == "" else keys.readable("instruction", instructions)
        return bool(self._order(Compact(instructions=text, timeout=timeout)))

    def wait_idle(self, timeout: float | None = None) -> None:
        """Wait until the CLI is ready and no turn is running, not even one that a person began.

        Raises:
            WaitTimeout: `timeout` seconds passed first.
            SessionError: The session has ended.
        """
        if self.status != "idle":
            self._check_may_block(timeout)
        try:
            idle = self._link.wait_for(lambda: self.status == "idle", timeout)
        except WaitTimeout:
            raise WaitTimeout(
                f"The session is still {self.status} after a wait of {timeout:g} s. Wait again, "
                "or interrupt it."
            ) from None
        if not idle:
            raise self._ended()

    def screen(self) -> str:
        """Return what the terminal shows, or what it showed when the session ended."""
        return str(self._link.ask(ShowScreen(), lambda: self._link.state().screen))

    @property
    def status(self) -> SessionStatus:
        """What the session is doing.

        After "starting", it is "idle" between turns, "working" during one, and "waiting" while a
        dialog is open or a tool call waits in `pending`. It ends as "stopped" or "failed".
        """
        return _status(self._link.state())

    @property
    def session_id(self) -> str:
        """The id of the conversation, for `resume`. It changes if a person types /clear."""
        return self._link.state().session_id

    @property
    def cost_usd(self) -> float | None:
        """The session's cost in dollars up to the end of its last turn, or None if not known.

        It includes a person's turns and compactions, but not what a resumed conversation had cost
        before.
        """
        return self._link.state().cost_usd

    @property
    def name(self) -> str | None:
        """The title that was given as `name`, or None."""
        return self._spec.name

    @property
    def role(self) -> str | None:
        """The name of the session's role, or None if it has none."""
        return self._spec.role

    @property
    def resumed(self) -> bool:
        """Whether the session continues an earlier conversation."""
        return bool(self._spec.resume)

    @property
    def cwd(self) -> Path:
        """The folder that Claude works in. If there is a worktree, the folder is in that."""
        return Path(self._spec.cwd)

    @property
    def origin(self) -> Path:
        """The folder that was given as `cwd`, even if Claude works in a worktree."""
        return Path(self._link.state().cwd)

    @property
    def branch(self) -> str | None:
        """The branch that gets the worktree's work when the session ends.

        It is None without a worktree, and after the end if nothing was changed.
        """
        state = self._link.state()
        if state.ended:
            return state.branch
        plan = worktree_of(self._link.folder) or self._spec.worktree
        return plan.branch if plan else None

    @property
    def changes(self) -> Changes | None:
        """All the work that was done in the worktree, once the session has ended.

        It is None before then, without a worktree, and if nothing was changed. Each `Reply` has the
        changes of its own turn.
        """
        archive = archive_of(self._link.folder)
        if not (self._link.state().ended and archive.exists()):
            return None
        has_work = self.branch or archive.read().edits or archive.read().uncovered
        return Changes(archive.folder) if has_work else None

    @property
    def isolated(self) -> bool:
        """Whether the session has a worktree, and so leaves the checkout alone."""
        return self._spec.worktree is not None

    def changes_so_far(self) -> Changes | None:
        """Return what has changed in the worktree until now, or None if there is no worktree.

        Changes that are read while the session runs cannot be applied or reverted.
        """
        from claude_orchestrator.workspace import so_far

        if self.isolated and not self.ended:
            with contextlib.suppress(so_far.JobIsEnding):
                return so_far.changes_so_far(self._link.folder)
            self._link.wait()
        return self.changes

    @property
    def tmux_session(self) -> str | None:
        """The name to give to `tmux attach -t`, or None if the session is not in tmux."""
        return self._spec.tmux_session

    @property
    def metadata(self) -> dict[str, Any]:
        """The data that was given as `metadata`, or an empty dict."""
        return self._link.state().metadata or {}

    @property
    def pid(self) -> int | None:
        """The CLI's process id, once it has been started."""
        return self._link.state().pid

    @property
    def argv(self) -> list[str]:
        """The CLI's command line."""
        return list(self._link.state().argv or self._spec.argv)

    @property
    def exit_code(self) -> int | None:
        """The CLI's exit code once it has ended, or minus the signal's number if one ended it."""
        return self._link.state().exit_code

    @property
    def error(self) -> OrchestratorError | None:
        """Why the session ended. It is None until then, and after `stop()` or a person's /exit."""
        return self._link.error()

    @property
    def last_hook(self) -> str | None:
        """The name of the CLI's latest hook event, such as "Stop"."""
        return self._link.state().last_hook

    @property
    def created_at(self) -> datetime:
        """When the session was started."""
        return datetime.fromtimestamp(self._link.state().created_at, UTC)

    @property
    def ready_at(self) -> datetime | None:
        """When the CLI first became ready for a prompt, or None if it has not."""
        return moment(self._link.state().ready_at)

    @property
    def last_output_at(self) -> datetime | None:
        """When the CLI last wrote to its terminal, or None if it has not."""
        newest = log.newest_part(self.log_folder)
        return moment(newest[1] if newest else None)

    @property
    def ended_at(self) -> datetime | None:
        """When the session ended, or None if it has not."""
        return moment(self._link.state().ended_at)

    @property
    def last_request(self) -> Request | None:
        """The newest request, whether it has ended or not. It is None before the first."""
        request_id = self._link.state().request
        try:
            return self.request(request_id) if request_id else None
        except InvalidInput:
            path = self._link.folder.path / "state.json"
            raise damaged(path, "the request that it names is missing") from None

    @property
    def active_request(self) -> Request | None:
        """The request that has not ended yet, or None if there is none."""
        request = self.last_request
        return request if request and request.ended_at is None else None

    @property
    def log_folder(self) -> Path:
        """The folder in the store that holds the terminal's output. `read_log` reads it."""
        return self._link.folder.path / "output"

    @property
    def log_size(self) -> int:
        """How many bytes the CLI has written to its terminal, counting those no longer kept."""
        return (log.newest_part(self.log_folder) or (0, 0))[0]

    def request(self, request_id: str) -> Request:
        """Return the handle of one of this session's requests, whichever process submitted it.

        Raises:
            InvalidInput: The session has no request with this id.
        """
        return Request(self._link, request_id)

    def requests(self) -> list[Request]:
        """Return every request, oldest first."""
        return [self.request(file.parent.name) for file in record_files(self._link.folder)]

    def read_log(self, offset: int = 0, max_bytes: int = 200_000, *, raw: bool = False) -> LogPiece:
        """Return a piece of what the CLI has written to its terminal.

        Args:
            offset: The byte to start at. A negative one counts from the end. To read on, pass the
                `end` of the previous piece.
            max_bytes: The most bytes to read.
            raw: Keep the terminal's escape sequences, which are otherwise taken out.
        """
        check_type("offset", offset, int)
        check_type("max_bytes", max_bytes, int)
        if max_bytes < 4:
            raise InvalidInput(
                f"max_bytes must be 4 or more, to hold a character; not {max_bytes}."
            )
        return log.read_log(self.log_folder, offset, min(max_bytes, 4 * log.PART_BYTES), raw=raw)

    def tail(self, lines: int = 40) -> str:
        """Return the last lines that the CLI wrote to its terminal, as plain text.

        A line that the CLI redrew appears several times. For what a person would see, use `screen`.
        """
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
            "cost": None if state.cost_usd is None else dollars(state.cost_usd),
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

    def _as_prompt(self, text: str, *, enter: bool) -> str:
        """Raw keys could run `!command` or change the permission mode, even one key at a time."""
        try:
            if "@" in text and not enter:
                raise InvalidInput("Later text could make a file's name of its @.")
            prompt = text and keys.readable_prompt(keys.typable("prompt", text))
            if keys.escape_mentions(prompt, self.cwd) != prompt:
                raise InvalidInput("The CLI would attach what its @ names. Use ask().")
            return keys.pasted(prompt).decode()
        except InvalidInput as error:
            raise PolicyRefused(
                f"The session's policy allows no shell, so send() takes only plain text. {error}",
                code="LOCAL_SHELL_DISABLED",
            ) from None

    def _holder(self) -> JobLink[SessionState]:
        return self._link

    def _ended(self) -> OrchestratorError:
        """Why it never became ready, or else that it has ended."""
        error = self.error
        if error and not self.ready_at:
            return error
        advice = f"To go on, use Session.start(resume={self.session_id!r})."
        return SessionError(f"The session has ended. {error or advice}", code="SESSION_ENDED")


def _status(state: SessionState) -> SessionStatus:
    if state.status == "running":
        return "waiting" if state.pending else state.activity or "idle"
    if state.status == "starting":
        return "starting"
    return "failed" if state.status == "failed" else "stopped"
