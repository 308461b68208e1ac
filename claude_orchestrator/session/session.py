"""`Session`: the interactive CLI, kept running between prompts."""

from __future__ import annotations

from typing import Any, Self, Unpack

from claude_orchestrator.checking import check_positive, check_type
from claude_orchestrator.claude.screen import keys
from claude_orchestrator.errors import (
    GitError,
    InvalidInput,
    OrchestratorError,
    PolicyRefused,
    SessionError,
    StoreError,
    WaitTimeout,
    error_from_dict,
)
from claude_orchestrator.jobs.state import new_job_id
from claude_orchestrator.session.options import SessionOptions, session_config
from claude_orchestrator.session.request import Reply, Request
from claude_orchestrator.session.start import start_session
from claude_orchestrator.session.view import SessionView

DEFAULT_TIMEOUT = 3600


class Session(SessionView):
    """A handle on an interactive CLI, from `start`, `attach` or `list`. Threads may share one.

    Dropping it stops nothing. Leaving its `with` block stops the session.
    """

    @classmethod
    def start(cls, **options: Unpack[SessionOptions]) -> Self:
        """Start the CLI, and return when it is ready for a prompt, or at once with `wait=False`.

        Raises:
            NotTrusted: The CLI does not trust the folder, and `trust=True` was not given.
            SessionError: It opened another dialog, which the message shows.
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
        """Submit a prompt and wait for the reply. `timeout` and Ctrl-C interrupt the turn."""
        try:
            return self.submit(prompt, timeout).wait()
        except KeyboardInterrupt:
            self._link.post({"do": "interrupt"})
            raise

    def submit(self, prompt: str, timeout: float | None = DEFAULT_TIMEOUT) -> Request:
        """Hand over a prompt and return at once. After `timeout` its turn is interrupted.

        Raises:
            InvalidInput: The CLI would not take the prompt as plain text.
            Busy: Another request has not ended, or another job is writing in the checkout.
        """
        check_positive("timeout", timeout)
        text = keys.checked_prompt(prompt, self.cwd)
        request_id = new_job_id().replace("job", "req")
        self._order("ask", request_id=request_id, prompt=text, timeout=timeout)
        return self.request(request_id)

    def send(self, text: str, *, enter: bool = True, paste: bool = True) -> None:
        """Type raw input, as a person would: `/x` and `!x` are run, and Enter answers a dialog.

        With `paste=False` the text is keystrokes, and may hold control characters. In a session
        whose policy allows no shell, it must be a plain prompt.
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
        self._order("send", keys=typed, enter="\r" if enter else "")

    def interrupt(self) -> None:
        """End the running turn or close the open dialog, and return when the CLI is idle."""
        self._order("interrupt")

    def compact(self, instructions: str = "", timeout: float | None = DEFAULT_TIMEOUT) -> bool:
        """Have the CLI summarize the conversation. Returns False if there was too little of it."""
        check_positive("timeout", timeout)
        text = "" if instructions == "" else keys.typable("instruction", instructions)
        return bool(self._order("compact", instructions=text, timeout=timeout))

    def wait_idle(self, timeout: float | None = None) -> None:
        """Wait until the CLI is ready and no turn runs, whoever began it.

        Raises:
            WaitTimeout: `timeout` passed first.
        """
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
        """What the terminal shows, or what it showed when the session ended."""
        outcome = self._link.ask({"do": "screen"})
        return str(outcome["value"] if outcome else self._link.state().screen)

    def stop(self) -> None:
        """End the CLI and all that it started, and save a worktree's work. Harmless twice.

        Raises:
            GitError: The work could not be saved to the branch; the message says where it is.
        """
        was_running = self._link.is_alive()
        if was_running and self._ask_to_stop():
            self._link.wait()
        else:
            self._link.cancel()
        if was_running and isinstance(error := self.error, GitError):
            raise error

    def cancel(self) -> None:
        """Do what `stop` does."""
        self.stop()

    def wait(self, timeout: float | None = None) -> Self:
        """Wait until the session has ended, which this does not bring about, and return it.

        Raises:
            WaitTimeout: `timeout` passed. The session goes on.
            OrchestratorError: It ended otherwise than by `stop()` or a person's /exit.
        """
        super().wait(timeout)
        return self

    def _ask_to_stop(self) -> bool:
        """False if the order cannot be sent, as on a full disk."""
        try:
            return self._link.post({"do": "stop"})
        except StoreError:
            return False

    def _as_prompt(self, text: str, *, enter: bool) -> str:
        """Raw keys could run `!command` or change the permission mode, even one key at a time."""
        try:
            if "@" in text and not enter:
                raise InvalidInput("Later text could make a file's name of its @.")
            return keys.pasted(text and keys.checked_prompt(text, self.cwd)).decode()
        except InvalidInput as error:
            raise PolicyRefused(
                f"The session's policy allows no shell, so send() takes only plain text. {error}",
                code="LOCAL_SHELL_DISABLED",
            ) from None

    def _order(self, what: str, **details: Any) -> Any:
        outcome = self._link.ask({"do": what, **details})
        if outcome is None:
            raise self._ended()
        if "error" in outcome:
            raise error_from_dict(outcome["error"])
        return outcome["value"]

    def _ended(self) -> OrchestratorError:
        """Why it never became ready, or else that it has ended."""
        error = self.error
        if error and not self.ready_at:
            return error
        advice = f"To go on, use Session.start(resume={self.session_id!r})."
        return SessionError(f"The session has ended. {error or advice}", code="SESSION_ENDED")
