"""One attempt, in the keeper: a CLI process, from its prompt to its exit."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

from claude_orchestrator.claude import protocol
from claude_orchestrator.claude.failures import failed_server, hopeless_retry
from claude_orchestrator.claude.turn import Tally
from claude_orchestrator.errors import CliFailed, DeadlineExceeded
from claude_orchestrator.jobs.bash import OUR_EVENT
from claude_orchestrator.jobs.job import parse_line
from claude_orchestrator.jobs.keeper import Keeper
from claude_orchestrator.jobs.spawn import Child
from claude_orchestrator.text import LineSplitter, Tail

STDERR_BYTES = 16_000
# Most lines are these, and only handles need to parse them.
_DELTA = b'{"type":"stream_event"'
# How long a CLI that has given its answer may take to exit.
_EXIT_GRACE_SECONDS = 2.0


def attempt_flags(
    spec: Mapping[str, Any], conversation: Sequence[str], spent: float, turns: int
) -> list[str]:
    """The flags that differ between attempts. The CLI's limits count one process only."""
    flags = list(conversation)
    if spec["max_turns"]:
        flags.append(f"--max-turns={spec['max_turns'] - turns}")
    if spec["max_cost_usd"]:
        flags.append(f"--max-budget-usd={max(spec['max_cost_usd'] - spent, 1e-9):.9f}")
    return flags


class Attempt:
    """Stores and tallies what one CLI process prints, and passes its requests to the caller."""

    def __init__(self, keeper: Keeper, tally: Tally, child: Child) -> None:
        self.child = child
        self.stderr = Tail(STDERR_BYTES)
        self._keeper = keeper
        self._tally = tally
        self._lines = LineSplitter()
        self._server_failure: CliFailed | None = None
        self._last_heard = time.monotonic()

    def run(self, prompt: str, images: Sequence[dict[str, Any]]) -> None:
        """Send the prompt, and return or raise once the process is gone."""
        keeper, spec = self._keeper, self._keeper.spec
        keeper.check()
        number = self._tally.attempts + 1
        event = {"type": OUR_EVENT, "subtype": "attempt", "attempt": number, "prompt": prompt}
        keeper.emit(event)
        self._tally.add(event)
        keeper.children.add(self.child, self._read, self.stderr.add)
        lines = protocol.hooks_line(spec["hooks"]) if spec["hooks"] else b""
        lines += protocol.prompt_line(prompt, images)
        keeper.children.send(self.child, lines, last=not spec["serves_cli"])
        self._last_heard = time.monotonic()
        try:
            keeper.wait(self._is_over)
        finally:
            keeper.children.stop(self.child, said_enough=self._has_answered)
            self._read(b"")
        if self._server_failure:
            # A quick answer may have come in before the halt was seen.
            raise self._server_failure

    def _has_answered(self) -> bool:
        return self._tally.last_result is not None and not self._tally.background

    def _is_over(self) -> bool:
        if self.child.exit_code is not None:
            return True
        if self._keeper.waiting_for_caller:
            self._last_heard = time.monotonic()
        silence, limit = time.monotonic() - self._last_heard, self._keeper.spec["idle_timeout"]
        if self._has_answered():
            self._keeper.children.send(self.child, b"", last=True)
            # The answer is in, so the deadline must not turn it into a failure.
            return silence > _EXIT_GRACE_SECONDS or self._keeper.must_stop()
        if limit and silence > limit:
            self._keeper.halt(
                DeadlineExceeded(
                    f"The CLI was silent for its idle_timeout of {limit:g} s, and was stopped.",
                    idle=True,
                )
            )
        return False

    def _read(self, data: bytes) -> None:
        self._last_heard = time.monotonic()
        for line in self._lines.feed(data):
            if line.startswith(_DELTA):
                self._keeper.emit(line)
            elif line and not line.isspace():
                self._take(line, parse_line(line))

    def _take(self, line: bytes, event: dict[str, Any]) -> None:
        match event:
            case {"type": "control_request", "request_id": request_id, "request": request}:
                self._pass_on(request_id, request)
            case {"type": "control_response", "response": {"subtype": "error"} as refusal}:
                self._keeper.halt(
                    CliFailed(f"The CLI refused the hooks: {refusal.get('error')}. Update it.")
                )
            case {"type": "control_response" | "control_cancel_request"}:
                pass
            case _:
                self._keeper.emit(line)
                self._tally.add(event)
                if self._tally.session_id != self._keeper.state.get("session_id"):
                    self._keeper.note(session_id=self._tally.session_id)
                self._server_failure = self._server_failure or failed_server(
                    event, self._keeper.spec["servers"]
                )
                if error := self._server_failure or hopeless_retry(event):
                    self._keeper.halt(error)

    def _pass_on(self, request_id: object, request: object) -> None:
        def answer(reply: dict[str, Any] | None) -> None:
            self._keeper.children.send(self.child, protocol.answer_line(request_id, reply))

        if self._keeper.spec["serves_cli"]:
            self._keeper.call("control", request, answer)
        else:
            answer(None)
