"""What the scripted model answers to one prompt, step by step."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from claude_orchestrator.errors import InvalidInput

# A content block of the Messages API: a text, or a tool call. It may also have the
# "stop_reason" of its message, and the blocks that come "before" it there.
Block = dict[str, Any]
Failure = Literal[
    "bad_request",
    "billing",
    "auth",
    "forbidden",
    "not_found",
    "rate_limit",
    "usage_limit",
    "server_error",
    "overloaded",
]

# The HTTP status, error type and text with which the Messages API reports each failure.
FAILURES: dict[str, tuple[int, str, str]] = {
    "bad_request": (400, "invalid_request_error", "The request is not valid"),
    "billing": (400, "invalid_request_error", "Your credit balance is too low to access the API"),
    "auth": (401, "authentication_error", "invalid x-api-key"),
    "forbidden": (403, "permission_error", "This key may not use that resource"),
    "not_found": (404, "not_found_error", "model: not found"),
    "rate_limit": (429, "rate_limit_error", "Too many requests"),
    "usage_limit": (429, "rate_limit_error", "The plan's usage limit is reached"),
    "server_error": (500, "api_error", "Internal server error"),
    "overloaded": (529, "overloaded_error", "Overloaded"),
}


@dataclass
class Fault:
    """An API error that is served in place of an answer."""

    kind: str
    message: str
    times: int | None = None
    retryable: bool = False
    resets_in: float = 0


@dataclass
class Step:
    """One model call: what it waits for, how it fails, and what it finally answers."""

    pauses: list[float | threading.Event] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    block: Block | None = None

    def take_fault(self) -> Fault | None:
        """Return the first error that is not used up, and count this use."""
        for fault in self.faults:
            if fault.times is None:
                return fault
            if fault.times > 0:
                fault.times -= 1
                return fault
        return None


class Script:
    """The steps that the scripted model takes in answer to a prompt, from `ScriptedModel.when`.

    Each method returns the script, so calls can be chained. The CLI really carries out each tool
    call, if the run's options allow it. A script that runs out before a `reply` answers "Done".
    Steps after a `reply` answer the next prompt of the conversation, unless another script matches
    that prompt.

    Attributes:
        steps: The steps so far, in the form that the scripted model reads.
    """

    def __init__(self, use_subscription: Callable[[], None]) -> None:
        self.steps = [Step()]
        self._said: list[Block] = []
        self._use_subscription = use_subscription

    def reply(self, text: str) -> Self:
        """End the turn with this text."""
        return self._answer({"type": "text", "text": text})

    def cut_off(self, text: str) -> Self:
        """Say this text, and stop as if at the output limit. The next step continues the reply."""
        return self._answer({"type": "text", "text": text, "stop_reason": "max_tokens"})

    def say(self, text: str) -> Self:
        """Put this text before the next step, in the same message."""
        self._said.append({"type": "text", "text": text})
        return self

    def tool(self, name: str, input: Mapping[str, Any] | None = None, /, **fields: Any) -> Self:
        """Call a tool. Give its input as a mapping, as keywords, or both."""
        return self._answer(
            {"type": "tool_use", "name": name, "input": {**(input or {}), **fields}}
        )

    def read(self, path: str | os.PathLike[str]) -> Self:
        """Read a file with the CLI's Read tool. A relative path starts at the run's folder."""
        return self.tool("Read", file_path=os.fspath(path))

    def write(self, path: str | os.PathLike[str], content: str) -> Self:
        """Create or replace a file with the CLI's Write tool."""
        return self.tool("Write", file_path=os.fspath(path), content=content)

    def edit(self, path: str | os.PathLike[str], old: str, new: str) -> Self:
        """Replace `old` with `new` in a file, with the CLI's Edit tool."""
        return self.tool("Edit", file_path=os.fspath(path), old_string=old, new_string=new)

    def bash(self, command: str) -> Self:
        """Run a command with the CLI's Bash tool."""
        return self.tool("Bash", command=command)

    def output(self, value: Any) -> Self:
        """End the turn with the value that the run's `output` asks for. Give it as JSON data."""
        return self._answer({"type": "tool_use", "name": "StructuredOutput", "input": value})

    def sleep(self, seconds: float) -> Self:
        """Stay silent for this long before the next step."""
        self.steps[-1].pauses.append(seconds)
        return self

    def wait_for(self, event: threading.Event) -> Self:
        """Stay silent until the test sets `event`."""
        self.steps[-1].pauses.append(event)
        return self

    def fail(
        self,
        kind: Failure | int,
        message: str | None = None,
        *,
        times: int | None = None,
        retryable: bool = False,
        resets_in: float = 3600,
    ) -> Self:
        """Answer with an API error, given by name or by HTTP status.

        Args:
            kind: Which error.
            message: The API's text, in place of the usual one.
            times: Fail this many requests and then go on with the script. None fails for ever.
            retryable: Let the CLI retry as it would against the real API, which can take minutes.
            resets_in: For "usage_limit", the seconds until the limit lifts.
        """
        by_status = {status: name for name, (status, _, _) in reversed(FAILURES.items())}
        name = by_status.get(kind, "") if isinstance(kind, int) else kind
        if name not in FAILURES:
            raise InvalidInput(f"Unknown failure {kind!r}. Use one of: {', '.join(FAILURES)}.")
        if name == "usage_limit":
            # The CLI knows of usage limits only when it is signed in to a subscription.
            self._use_subscription()
        fault = Fault(name, message or FAILURES[name][2], times, retryable, resets_in)
        self.steps[-1].faults.append(fault)
        return self

    def _answer(self, block: Block) -> Self:
        try:
            json.dumps(block)
        except (TypeError, ValueError) as error:
            raise InvalidInput(
                f"A script takes only JSON data: {error}. Use dicts, lists, strings and numbers."
            ) from None
        self.steps[-1].block, self._said = {**block, "before": self._said}, []
        self.steps.append(Step())
        return self
