"""One headless CLI process, in the keeper."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, TypeAlias

from claude_orchestrator.checking import suggest
from claude_orchestrator.claude.locate import spawn_failed
from claude_orchestrator.claude.stream import protocol
from claude_orchestrator.claude.stream.turn import (
    Turn,
    check_sandbox_is_on,
    failed_start,
    hopeless_retry,
)
from claude_orchestrator.errors import CliFailed, DeadlineExceeded, InvalidInput, OrchestratorError
from claude_orchestrator.headless.spec import RunSpec, RunState
from claude_orchestrator.jobs.keeper import Keeper
from claude_orchestrator.jobs.spawn import spawn
from claude_orchestrator.jobs.store import OUR_EVENT
from claude_orchestrator.text import LineSplitter, Tail, parse_line

RunKeeper: TypeAlias = Keeper[RunSpec, RunState]

STDERR_BYTES = 16_000
# Most lines are these, and only handles need to parse them.
_DELTA = b'{"type":"stream_event"'
# How long a CLI that has given its answer may take to exit.
_EXIT_GRACE_SECONDS = 2.0


class CliProcess:
    """Takes prompts, stores what the CLI prints, and passes its requests to the caller.

    Each prompt names the `Turn` that the answer is added to, so a process may serve several.

    Attributes:
        objection: The reason of a Stop hook that denied, if the CLI has stopped all the same.
    """

    def __init__(self, keeper: RunKeeper, argv: list[str]) -> None:
        try:
            self._child = keeper.first_child() or spawn(argv, keeper.spec.cwd, keeper.private.env)
        except OSError as error:
            raise spawn_failed(error) from error
        self.stderr = Tail(STDERR_BYTES)
        self.objection: str | None = None
        self._keeper = keeper
        self._turn: Turn | None = None
        self._lines = LineSplitter()
        self._start_failure: OrchestratorError | None = None
        self._replies: dict[str, dict[str, Any]] = {}
        self._goes_on = False
        self._last_heard = time.monotonic()

    @property
    def exit_code(self) -> int | None:
        return self._child.exit_code

    def send(
        self, turn: Turn, prompt: str, images: Sequence[dict[str, Any]], *, goes_on: bool = False
    ) -> None:
        """With `goes_on`, the prompt is part of the attempt before it."""
        keeper, is_first, self._turn = self._keeper, self._turn is None, turn
        skill, self._goes_on = None if turn.attempts else keeper.spec.skill, goes_on
        step, attempt = ("go_on", turn.attempts) if goes_on else ("attempt", turn.attempts + 1)
        event = {"type": OUR_EVENT, "subtype": step, "attempt": attempt, "prompt": prompt}
        keeper.emit(event)
        turn.add(event)
        if is_first:
            keeper.children.add(self._child, self._read, self.stderr.add)
            if keeper.spec.hooks or skill:
                keeper.children.send(self._child, protocol.hooks_line(keeper.spec.hooks))
            if keeper.spec.has_others_settings or keeper.spec.in_sandbox:
                self._check_settings()
        if skill:
            self._check_skill(skill)
        keeper.children.send(self._child, protocol.prompt_line(prompt, images, skill))
        self._last_heard = time.monotonic()

    def end_input(self) -> None:
        """Have the CLI exit once it has answered. Its requests can no longer be answered."""
        self._keeper.children.send(self._child, b"", last=True)

    def await_answer(self, idle_timeout: float | None) -> None:
        """Return once the CLI has answered or exited. Raises if the job must stop first."""

        def is_over() -> bool:
            if self.exit_code is not None or self._has_answered():
                return True
            if idle_timeout and self._silence() > idle_timeout:
                message = f"The CLI was silent for its idle_timeout of {idle_timeout:g} s"
                self._keeper.halt(DeadlineExceeded(f"{message}, and was stopped.", idle=True))
            return False

        self._keeper.wait(is_over)

    def await_exit(self, idle_timeout: float | None) -> None:
        """After the answer. If the CLI takes up work again, that is waited for too."""

        def is_over() -> object:
            # The answer is in, so the deadline must not turn it into a failure.
            is_late = self._silence() > _EXIT_GRACE_SECONDS or self._keeper.stop_reason()
            return self.exit_code is not None or is_late or not self._has_answered()

        self.end_input()
        self._keeper.wait(is_over)
        while self.exit_code is None and not self._has_answered():
            self.await_answer(idle_timeout)
            self._keeper.wait(is_over)

    def close(self) -> None:
        """End the process if it still runs. Raises if it went on without a part of its setup."""
        self._keeper.children.stop(self._child, said_enough=self._has_answered)
        self._read(b"")
        if self._start_failure:
            # A quick answer may have come in before the halt was seen.
            raise self._start_failure

    def _check_settings(self) -> None:
        """For one value that it does not take, the CLI drops a whole file, with all its guards."""
        self._keeper.children.send(self._child, protocol.settings_line())
        reply = self._reply_to("settings") or {}
        if self._keeper.spec.in_sandbox:
            check_sandbox_is_on(reply)
        for error in reply.get("errors") or ():
            file = str(error.get("file"))
            is_ours = file.startswith(self._keeper.spec.scratch)
            raise InvalidInput(
                f"The CLI does not take the setting {error.get('path')} ({error.get('message')}). "
                f"Correct it in {'your or the project settings.json' if is_ours else file}.",
                code="SETTINGS_INVALID",
            )

    def _check_skill(self, name: str) -> None:
        """The CLI would send an unknown name to the model, and would run a command of its own."""
        reply = self._reply_to("initialize")
        skills = [c["name"] for c in (reply or {}).get("commands", ()) if not c.get("builtin")]
        if reply is not None and name not in skills:
            advice = suggest(name, skills) if skills else "Add it to .claude/skills."
            raise InvalidInput(f"There is no skill {name!r}. {advice}")

    def _reply_to(self, request_id: str) -> dict[str, Any] | None:
        """None if the CLI has exited, which then says why."""
        self._keeper.wait(lambda: request_id in self._replies or self.exit_code is not None)
        return self._replies.get(request_id)

    def _has_answered(self) -> bool:
        return self._turn is not None and self._turn.is_answered

    def _silence(self) -> float:
        """The time that a callback takes is no silence of the CLI's."""
        if self._keeper.waiting_for_caller:
            self._last_heard = time.monotonic()
        return time.monotonic() - self._last_heard

    def _read(self, data: bytes) -> None:
        self._last_heard = time.monotonic()
        for line in self._lines.feed(data):
            if line.startswith(_DELTA):
                self._keeper.emit(line)
            elif line and not line.isspace():
                self._take(line, parse_line(line))

    def _take(self, line: bytes, event: dict[str, Any]) -> None:
        keeper = self._keeper
        match event:
            case {"type": "control_request", "request_id": request_id, "request": request}:
                self._pass_on(request_id, request)
            case {"type": "control_response", "response": {"subtype": "error"} as refusal}:
                reason = refusal.get("error")
                keeper.halt(CliFailed(f"The CLI refused its setup: {reason}. Update it."))
            case {"type": "control_response", "response": {"request_id": str(name)} as reply}:
                self._replies[name] = reply.get("response") or {}
            case {"type": "control_response" | "control_cancel_request"}:
                pass
            case _:
                assert self._turn is not None
                keeper.emit(line)
                self._turn.add(event)
                if self._turn.session_id != keeper.state.session_id:
                    keeper.note(session_id=self._turn.session_id)
                if event.get("type") == "assistant":
                    self.objection = None
                failure = self._start_failure = self._start_failure or failed_start(
                    event, keeper.spec.servers
                )
                if error := failure or hopeless_retry(event):
                    keeper.halt(error)

    def _pass_on(self, request_id: object, request: Any) -> None:
        is_stop = False
        match request:
            case {"subtype": "hook_callback", "input": {"hook_event_name": "Stop"} as told}:
                is_stop = True
                told["stop_hook_active"] = self._goes_on or told.get("stop_hook_active")

        def answer(reply: dict[str, Any] | None) -> None:
            if is_stop and reply and reply.get("decision") == "block":
                self.objection = reply["reason"]
            self._keeper.children.send(self._child, protocol.answer_line(request_id, reply))

        if self._keeper.spec.serves_cli:
            self._keeper.call("control", request, answer)
        else:
            answer(None)
