"""One headless CLI process, in the keeper."""

from __future__ import annotations

import itertools
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from claude_orchestrator.checking import suggest
from claude_orchestrator.claude.holding import HeldCalls
from claude_orchestrator.claude.locate import spawn_failed
from claude_orchestrator.claude.stream import protocol
from claude_orchestrator.claude.stream.turn import (
    Turn,
    check_sandbox_is_on,
    failed_start,
    hopeless_retry,
    turn_failure,
)
from claude_orchestrator.errors import CliFailed, DeadlineExceeded, InvalidInput, OrchestratorError
from claude_orchestrator.headless.spec import RunSpec, RunState
from claude_orchestrator.jobs.keeper import Keeper
from claude_orchestrator.jobs.spawn import spawn
from claude_orchestrator.jobs.store import OUR_EVENT
from claude_orchestrator.text import LineSplitter, Tail, parse_line

RunKeeper: TypeAlias = Keeper[RunSpec, RunState]
Reply: TypeAlias = dict[str, Any]
OnReply: TypeAlias = Callable[[Reply | None], object]

STDERR_BYTES = 16_000
# Most lines are these, and only handles need to parse them.
_DELTA = b'{"type":"stream_event"'
# How long a CLI that has given its answer may take to exit.
_EXIT_GRACE_SECONDS = 2.0


class Listener(NamedTuple):
    """The turn that a process is working for."""

    keeper: RunKeeper
    turn: Turn
    held: HeldCalls


class CliProcess:
    """Takes prompts, stores what the CLI prints, and passes its requests on.

    From `begin` until `release`, all that goes to one turn. Otherwise it goes to `owner`.

    Attributes:
        objection: The reason of a Stop hook that denied, if the CLI has stopped all the same.
        failure: What must fail the turn, even if an answer comes in before the halt is seen.
    """

    def __init__(self, owner: RunKeeper, argv: list[str]) -> None:
        try:
            self._child = owner.first_child() or spawn(argv, owner.spec.cwd, owner.private.env)
        except OSError as error:
            raise spawn_failed(error) from error
        self.argv = argv
        self.pid = self._child.pid
        self.stderr = Tail(STDERR_BYTES)
        self.objection: str | None = None
        self.has_had_prompt = False
        self._owner = owner
        self._listener: Listener | None = None
        self._is_listened_to = self._is_prompted = self._goes_on = self._has_spoken = False
        self._lines = LineSplitter()
        self.failure: OrchestratorError | None = None
        self._request_numbers = itertools.count()
        self._on_reply: dict[str, OnReply] = {}
        self._setup: dict[str, Reply | None] = {}
        self._steering: set[str] = set()
        self._held_ids: dict[str, str] = {}
        self._last_heard = time.monotonic()

    @property
    def exit_code(self) -> int | None:
        return self._child.exit_code

    @property
    def takes_input(self) -> bool:
        return self.exit_code is None and not self._child.input_ends

    @property
    def is_working(self) -> bool:
        """Whether a further message would join the prompt that it has."""
        return self._is_prompted and self.takes_input and not self._has_answered()

    def listen(self) -> None:
        """Begin to read it, and send what must come before any prompt."""
        if self._is_listened_to:
            return
        self._is_listened_to, spec = True, self._owner.spec
        self._owner.children.add(self._child, self._read, self.stderr.add)
        if spec.hooks or spec.skill:
            self._set_up("initialize", hooks=spec.hooks)
        if spec.has_others_settings or spec.in_sandbox:
            self._set_up("get_settings")

    def begin(self, listener: Listener, prompt: str, *, goes_on: bool) -> None:
        """With `goes_on`, the prompt is part of the attempt before it."""
        keeper, turn, _ = self._listener = listener
        self.objection, self._has_spoken = None, False
        step, attempt = ("go_on", turn.attempts) if goes_on else ("attempt", turn.attempts + 1)
        event = {"type": OUR_EVENT, "subtype": step, "attempt": attempt, "prompt": prompt}
        keeper.emit(event)
        turn.add(event)
        self.listen()
        if not self.has_had_prompt:
            self._check_setup()

    def send(
        self,
        text: str,
        images: Sequence[dict[str, Any]] = (),
        *,
        command: str | None = None,
        steering_id: str | None = None,
        answers_objection: bool = False,
    ) -> None:
        """The answer is not in until a verdict has covered each `steering_id`."""
        if not self._is_prompted:
            self._goes_on = answers_objection
        self._is_prompted = self.has_had_prompt = True
        self._steering |= {steering_id} if steering_id else set()
        self._write(protocol.prompt_line(text, images, command, steering_id))
        self._last_heard = time.monotonic()

    def request(self, subtype: str, on_reply: OnReply, **fields: Any) -> None:
        """`on_reply` gets None if the CLI ends first."""
        if self.exit_code is not None:
            on_reply(None)
            return
        self._on_reply[name := f"{subtype}-{next(self._request_numbers)}"] = on_reply
        self._write(protocol.request_line(name, subtype, **fields))

    def request_and_wait(self, keeper: RunKeeper, subtype: str, **fields: Any) -> Reply | None:
        """None if the CLI has exited, which then says why."""
        replies: list[Reply | None] = []
        self.request(subtype, replies.append, **fields)
        keeper.wait(lambda: replies or self.exit_code is not None)
        return value_of(replies[0], subtype) if replies else None

    def end_input(self) -> None:
        """Have the CLI exit once it has answered. Its requests can no longer be answered."""
        self._owner.children.send(self._child, b"", last=True)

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

    def release(self) -> None:
        if self._listener:
            self._listener.held.drop(self._held_ids.values())
        self._listener, self._is_prompted = None, False
        self._held_ids.clear()
        self._steering.clear()

    def close(self) -> None:
        """End the process if it still runs. One that idles has time to run its last hooks."""
        children = self._owner.children
        self.listen()
        if self.has_had_prompt and not self._listener:
            self.end_input()
            children.pump_until(lambda: self.exit_code is not None, _EXIT_GRACE_SECONDS)
        was_running = self.exit_code is None
        children.stop(self._child, lambda: not self._listener or self._has_answered())
        self._read(b"")
        if self._listener and (not self._is_prompted or (was_running and self._never_began())):
            self._listener.turn.note_unbegun()

    @property
    def _keeper(self) -> RunKeeper:
        return self._listener.keeper if self._listener else self._owner

    def _never_began(self) -> bool:
        """For a CLI that we have stopped. It prints `init` before it calls the model."""
        spec = self._owner.spec
        # A hook of the type "prompt" or "agent" calls the model before that.
        loads_hooks = spec.has_others_settings and (spec.load_settings or "hooks" in spec.parts)
        has_said_all = self.exit_code not in (None, -signal.SIGKILL)
        return has_said_all and not (self._has_spoken or loads_hooks or spec.plugins)

    def _set_up(self, subtype: str, **fields: Any) -> None:
        self._setup[subtype] = None
        self.request(subtype, lambda reply: self._setup.update({subtype: reply}), **fields)

    def _check_setup(self) -> None:
        if not all(self._setup.values()):
            self._keeper.update(holds_prompt=True)
            self._keeper.wait(lambda: all(self._setup.values()) or self.exit_code is not None)
            self._keeper.update(holds_prompt=False)
        replies = {subtype: value_of(reply, subtype) for subtype, reply in self._setup.items()}
        self._check_settings(replies.get("get_settings") or {})
        if (skill := self._owner.spec.skill) and (reply := replies["initialize"]) is not None:
            # The CLI would send an unknown name to the model, and would run a command of its own.
            skills = [c["name"] for c in reply.get("commands", ()) if not c.get("builtin")]
            if skill not in skills:
                advice = suggest(skill, skills) if skills else "Add it to .claude/skills."
                raise InvalidInput(f"There is no skill {skill!r}. {advice}")

    def _check_settings(self, reply: Reply) -> None:
        """For one value that it does not take, the CLI drops a whole file, with all its guards."""
        if self._owner.spec.in_sandbox:
            check_sandbox_is_on(reply)
        for error in reply.get("errors") or ():
            file = str(error.get("file"))
            is_ours = file.startswith(self._owner.spec.scratch)
            raise InvalidInput(
                f"The CLI does not take the setting {error.get('path')} ({error.get('message')}). "
                f"Correct it in {'your or the project settings.json' if is_ours else file}.",
                code="SETTINGS_INVALID",
            )

    def _write(self, line: bytes) -> None:
        self._owner.children.send(self._child, line)

    def _has_answered(self) -> bool:
        if self._listener is None or not (turn := self._listener.turn).is_answered:
            return False
        return bool(self.failure) or not self._steering & turn.unanswered.keys()

    def _silence(self) -> float:
        """The time that a callback or an answer takes is no silence of the CLI's."""
        if self._keeper.waiting_for_caller or (self._listener and self._listener.held.ids):
            self._last_heard = time.monotonic()
        return time.monotonic() - self._last_heard

    def _read(self, data: bytes) -> None:
        self._last_heard = time.monotonic()
        for line in self._lines.feed(data):
            if line.startswith(_DELTA):
                self._has_spoken = True
                self._keeper.emit(line)
            elif line and not line.isspace():
                self._take(line, parse_line(line))
        while self._on_reply and not data:
            self._on_reply.popitem()[1](None)

    def _take(self, line: bytes, event: dict[str, Any]) -> None:
        self._has_spoken |= event.get("type") != "control_response"
        match event:
            case {"type": "control_request", "request_id": request_id, "request": request}:
                self._pass_on(request_id, request)
            case {"type": "control_response", "response": {"request_id": str(name)} as reply}:
                self._on_reply.pop(name, lambda _: None)(reply)
            case {"type": "control_cancel_request", "request_id": name} if self._listener:
                self._listener.held.drop([self._held_ids.pop(str(name), "")])
            case {"type": "control_response" | "control_cancel_request"}:
                pass
            case _:
                self._keeper.emit(event if event.get("type") == "non_json" else line)
                if self._listener:
                    self._follow(self._listener.turn, event)

    def _follow(self, turn: Turn, event: dict[str, Any]) -> None:
        keeper = self._keeper
        turn.add(event)
        if turn.session_id and turn.session_id != keeper.state.session_id:
            keeper.note(session_id=turn.session_id)
        if event.get("type") == "assistant":
            self.objection = None
        self.failure = self.failure or failed_start(event, keeper.spec.servers)
        if event.get("type") == "result" and self._steering & turn.unanswered.keys():
            # The answer to a message that still waits must not hide a failure, or pass a limit.
            self.failure = self.failure or turn_failure(turn, None, "")
        if error := self.failure or hopeless_retry(event):
            keeper.halt(error)

    def _pass_on(self, request_id: object, request: Any) -> None:
        is_stop = False

        def answer(reply: Reply | None) -> None:
            if is_stop and reply and reply.get("decision") == "block":
                self.objection = reply["reason"]
            self._write(protocol.answer_line(request_id, reply))

        match request:
            case {"subtype": "hook_callback", "input": {"hook_event_name": "Stop"} as told}:
                is_stop = True
                told["stop_hook_active"] = self._goes_on or told.get("stop_hook_active")
            case {"subtype": "can_use_tool", "tool_name": str(name), "input": dict(given)} if (
                self._listener and self._owner.spec.holds_calls
            ):
                held, call_id = self._listener.held, request.get("tool_use_id")
                call_id = str(call_id if call_id and call_id not in held.ids else request_id)
                self._held_ids[str(request_id)] = call_id
                held.hold({"name": name, "input": given, "id": call_id}, answer)
                return
        if self._owner.spec.serves_cli:
            self._keeper.call("control", request, answer)
        else:
            answer(None)


def value_of(reply: Reply | None, subtype: str) -> Reply | None:
    """What the CLI's reply to a request holds. Raises if it is a refusal."""
    if reply and reply.get("subtype") == "error":
        raise CliFailed(
            f"The CLI refused its setup ({subtype}): {reply.get('error')}. Check the options, or "
            "update it."
        )
    return reply and (reply.get("response") or {})
