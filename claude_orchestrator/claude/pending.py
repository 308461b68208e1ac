"""`pending` and `answer`, which the handles of runs, conversations and sessions share."""

from __future__ import annotations

import abc
import builtins
import contextlib
from pathlib import Path
from typing import Any

from claude_orchestrator.checking import check_type
from claude_orchestrator.claude.holding import AnswerCall, not_pending
from claude_orchestrator.claude.options.approving import Verdict, decision
from claude_orchestrator.claude.options.ceiling import check_approval
from claude_orchestrator.claude.start.spec import CliSpec
from claude_orchestrator.claude.stream.events import ToolCall
from claude_orchestrator.errors import StoreError
from claude_orchestrator.jobs.job import Job
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.store import typed
from claude_orchestrator.policy import Policy


class AskingJob(Job):
    """A job whose tool calls may wait for an answer."""

    @property
    def pending(self) -> builtins.list[ToolCall]:
        """The tool calls that wait for `answer`, oldest first. Only `approve="wait"` has any."""
        return _pending(self._holder())

    def answer(self, call_id: str | None, answer: Verdict) -> None:
        """Answer a tool call that waits in `pending`. Any process may do so.

        It returns once the call has left `pending`.

        Args:
            call_id: The call's `id`.
            answer: True or `Allow` lets the call go ahead, and False or `Deny` refuses it. Answer a
                question with text or a list of choices, and several questions with a dict that has
                such an answer for each question's text.

        Raises:
            InvalidInput: The answer does not fit the call, which goes on waiting. If the code is
                CALL_NOT_PENDING, another answer came first or the turn has ended.
            PolicyRefused: The job's policy does not allow the call.
        """
        self._answer(call_id, answer, None)

    def _answer(self, call_id: str | None, answer: Verdict, policy: Policy | None) -> None:
        """`policy` bounds the answer, as the job's own does."""
        check_type("call_id", call_id, str)

        def refuse() -> Any:
            raise not_pending(str(call_id))

        link = self._holder()
        call = next((call for call in _pending(link) if call.id == call_id), None) or refuse()
        assert link is not None
        decided = decision(call, answer)
        if decided["behavior"] == "allow":
            spec = link.folder.read("spec", CliSpec)
            approved = ToolCall(call.name, decided["updatedInput"])
            worktree = spec.worktree.folder if spec.worktree else None
            own = Policy(**spec.policy) if spec.policy else None
            for ceiling in filter(None, (own, policy)):
                check_approval(ceiling, approved, Path(spec.cwd), worktree)
        link.ask(AnswerCall(call_id=str(call_id), decision=decided), refuse)

    @abc.abstractmethod
    def _holder(self) -> JobLink[Any] | None:
        """The job whose state has the calls."""

    def _pending_ids(self) -> set[str | None]:
        with contextlib.suppress(StoreError):
            return {call.id for call in self.pending}
        return set()


def _pending(link: JobLink[Any] | None) -> builtins.list[ToolCall]:
    if link is None or not link.is_alive() or (state := link.state()).ended:
        return []
    return [typed(link.folder.path / "state.json", ToolCall, call) for call in state.pending]
