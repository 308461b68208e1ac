"""A job's span. The caller starts it, and ends it with what the keeper has stored.

A detached job outlives its caller, so there a process of its own waits and ends the span.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from claude_orchestrator.errors import Cancelled, StoreError, WaitTimeout
from claude_orchestrator.jobs.bash import NOT_NEEDED
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import State
from claude_orchestrator.jobs.steps import read_steps
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.tracing import spans, switch
from claude_orchestrator.tracing.facts import OURS, Ending, Report, Trace, code_of

# Gives the attributes of a job from its folder. It is a module's function, so it can be pickled.
Describe = Callable[[JobFolder], Ending]


def with_total_cost(folder: JobFolder) -> Ending:
    return Ending(attributes={f"{OURS}total_cost_usd": folder.read_state(State).cost_usd})


@contextlib.contextmanager
def traced(
    name: str,
    folder: JobFolder,
    attributes: dict[str, Any] | None = None,
    describe: Describe = with_total_cost,
    *,
    detach: bool = False,
) -> Iterator[Trace | None]:
    """Put it around the start of a job, and what it gives into that job's first state."""
    hands_over = detach and switch.has_exporter()
    span = spans.begin(name, folder.job_id, attributes or {}, by_variables=hands_over)
    if span is None:
        yield None
        return
    try:
        yield span.trace
    except BaseException as error:
        ending = Ending(ended_at=time.time(), error=code_of(error))
        span.end_with(lambda: (ending, ()))
        spans.settle(folder.job_id)
        raise
    if not (hands_over and span.is_recording and _hand_over(span, folder, describe)):
        span.end_with(lambda: _report(folder, describe, span.must_end, detach=detach))


def _report(
    folder: JobFolder, describe: Describe, must_end: threading.Event, *, detach: bool
) -> Report:
    link, ending = JobLink(folder, State), Ending()
    try:
        link.wait_for(must_end.is_set)
        if not (detach or link.state().ended):
            # This process is exiting, which stops the job. Only then is its cost known.
            link.ask_to_stop()
            with contextlib.suppress(WaitTimeout):
                link.wait(spans.READ_SECONDS - 1)
        state = link.state()
        ended_at, error = state.ended_at, state.error.code if state.error else None
        if not state.ended:
            error = "UNFINISHED" if detach else Cancelled.code
        with contextlib.suppress(StoreError):
            ending = describe(folder)
    except StoreError as raised:
        ended_at, error = None, raised.code
    end = {"ended_at": ended_at or time.time(), "error": None if error == NOT_NEEDED else error}
    steps = [step if step.ended_at else step.replace(**end) for step in read_steps(folder)]
    return ending.replace(**end), steps


def _hand_over(span: spans.Span, folder: JobFolder, describe: Describe) -> bool:
    """Returns False if the process could not be started."""
    import pickle

    from claude_orchestrator.jobs import outliving

    try:
        process = outliving.start(__name__, f"spans-of-{folder.job_id}")
        outliving.send(process, pickle.dumps((span.start, span.trace, folder, describe)))
    except OSError:
        return False
    return True


def main() -> None:
    from claude_orchestrator.jobs import outliving

    start, trace, folder, describe = outliving.receive()
    span = spans.Span(start, by_variables=True, ids=trace)
    report = _report(folder, describe, span.must_end, detach=True)
    span.end_with(lambda: report)
    spans.end_all(spans.UNHURRIED_SECONDS)
