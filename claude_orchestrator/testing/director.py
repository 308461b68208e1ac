"""Which step of which script answers a request."""

from __future__ import annotations

from dataclasses import dataclass

from claude_orchestrator.testing.conversation import Prompt
from claude_orchestrator.testing.script import Fault, Script, Step


@dataclass
class _Turn:
    """One prompt in one conversation. `first` is the step of its script that it began with."""

    script: Script | None
    first: int
    failed: bool = False


class Director:
    """Follows every conversation. It is for one thread at a time.

    Attributes:
        scripts: By the text that a prompt must contain.
        prompts: Each prompt, once.
    """

    def __init__(self) -> None:
        self.scripts: dict[str, Script] = {}
        self.prompts: list[str] = []
        self._turns: dict[tuple[str, ...], _Turn] = {}

    def direct(self, session_id: str, prompts: list[Prompt]) -> tuple[Step, Fault | None] | None:
        """The step that is due and the error to serve in its place, or None with no script."""
        newest = prompts[0]
        key = (session_id, *(prompt.text.strip() for prompt in reversed(prompts)))
        turn = self._turns.get(key)
        # The same request again is the CLI's retry if we failed it, and otherwise a new prompt.
        if turn is None or not (newest.answers or turn.failed):
            turn = self._turns[key] = self._begin(prompts, self._turns.get(key[:-1]))
            self.prompts.append(newest.text)
        if turn.script is None:
            turn.failed = True
            return None
        step = turn.script.steps[min(turn.first + newest.answers, len(turn.script.steps) - 1)]
        fault = _next_fault(step)
        turn.failed = fault is not None
        return step, fault

    def _begin(self, prompts: list[Prompt], previous: _Turn | None) -> _Turn:
        matches = [text for text in self.scripts if text in prompts[0].text]
        script = self.scripts[max(matches, key=len)] if matches else None
        if previous and previous.script and script in (None, previous.script):
            reached = previous.first + prompts[1].answers - prompts[0].answers
            if any(step != Step() for step in previous.script.steps[reached:]):
                return _Turn(previous.script, reached)
        return _Turn(script, 0)


def _next_fault(step: Step) -> Fault | None:
    for fault in step.faults:
        if fault.times is None:
            return fault
        if fault.times > 0:
            fault.times -= 1
            return fault
    return None
