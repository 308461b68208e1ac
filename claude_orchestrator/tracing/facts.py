"""Spans as plain records, which pass between processes. Times are in Unix seconds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.records import Record

# How the names of our own attributes begin.
OURS = "claude_orchestrator."


class Trace(Record):
    """The ids of one span, as W3C Trace Context writes them.

    Attributes:
        keeps_ids: Whether its steps will be exported under the ids that a keeper gives them.
    """

    traceparent: str
    tracestate: str = ""
    keeps_ids: bool = True

    def of_step(self, step_id: str) -> Trace:
        """What a step's children are told. If its id will not be kept, they become its siblings."""
        version, trace_id, _, flags = self.traceparent.split("-")
        own = "-".join([version, trace_id, step_id, flags])
        return self.replace(traceparent=own) if self.keeps_ids else self

    def variables(self) -> dict[str, str]:
        return {"TRACEPARENT": self.traceparent, "TRACESTATE": self.tracestate}


class Beginning(Record):
    """What is known of a span as it starts."""

    name: str
    attributes: dict[str, Any]
    parent: Trace | None
    began_at: float


class Ending(Record):
    """What is known of a span once it has ended.

    Attributes:
        error: A code, and never a message, which could quote a prompt.
        attributes: One that is None is left out.
        content: The attributes that may hold prompt text, which are exported only on request.
    """

    ended_at: float | None = None
    error: str | None = None
    attributes: dict[str, Any] | None = None
    content: dict[str, Any] | None = None


class Step(Ending):
    """A span that a keeper has recorded, such as an attempt."""

    name: str
    id: str
    began_at: float


Report = tuple[Ending, Sequence[Step]]


def code_of(error: BaseException) -> str:
    return error.code if isinstance(error, OrchestratorError) else type(error).__name__
