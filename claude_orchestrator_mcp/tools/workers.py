"""Directing jobs while they run: waiting for any of them, steering one, and answering its calls."""

from __future__ import annotations

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from claude_orchestrator import Batch, Deny, InvalidInput, LocalRun, PolicyRefused
from claude_orchestrator_mcp.errors import with_details
from claude_orchestrator_mcp.tool import DEFAULT_WAIT_SECONDS, Arguments, Call, Output, tool
from claude_orchestrator_mcp.tools.access import KINDS, attach
from claude_orchestrator_mcp.tools.fields import JobId, Name, Text
from claude_orchestrator_mcp.tools.views.states import State, state_of

_QUESTION_TOOL = "AskUserQuestion"


class Wait(Arguments):
    job_ids: Annotated[list[JobId], Field(min_length=1, max_length=100)]
    """Runs, batches, merges, publications, cloud creations, sessions or their request_ids."""
    wait_s: Annotated[float, Field(ge=0, le=3600)] = DEFAULT_WAIT_SECONDS
    """The longest wait, in seconds. 40 is safe with any client."""


class Steer(Arguments):
    job_id: JobId
    """A local run, or the run of a batch's task."""
    message: Text
    """What to tell Claude."""


class Answer(Arguments):
    job_id: JobId
    """The run that waits, or its batch."""
    call_id: Name
    """From `pending`."""
    allow: bool | None = None
    """True lets the call go ahead as it is, or approves the plan. False denies it."""
    answer: Text | list[Text] | dict[str, Text | list[Text]] | None = None
    """For a question: text, or a list of choices. For several: an object of those, by question.
    With allow=false: the reason to give Claude."""

    @model_validator(mode="after")
    def _one_verdict(self) -> Self:
        if self.allow is None and self.answer is None:
            raise ValueError("Give `allow`, or for a question `answer`")
        if self.allow is False and not isinstance(self.answer, str | None):
            raise ValueError("With allow=false, `answer` is the reason. Give it as text")
        return self


class Waited(Output):
    ready: list[str]
    """The jobs that have ended or need an answer. It is empty if the time ran out."""
    jobs: list[State]


@tool("Wait for any of several jobs", read_only=True)
def claude_wait(args: Wait, call: Call) -> Waited:
    """Wait until any of these jobs has ended or needs an answer, and get a short state of each.
    It changes nothing, and a job that failed is no error here.

    Answer what is in `pending` with claude_answer. Then call again without the jobs that have
    ended, or it returns at once. claude_get_session has the details of one job.
    """
    jobs = [attach(call, job_id, *KINDS) for job_id in dict.fromkeys(args.job_ids)]
    call.wait_for_any(jobs, args.wait_s, f"Waiting for {', '.join(args.job_ids[:3])}")
    states = list(map(state_of, jobs))
    return Waited(ready=[s.job_id for s in states if s.ended or s.pending], jobs=states)


@tool("Steer a running job", destructive=True, open_world=True)
def claude_steer(args: Steer, call: Call) -> State:
    """Give a running worker a message, to correct it or add to its task, without stopping it.
    Claude reads it at its next step, and the run ends only once it has answered.

    NOT_RUNNING means that it came too late: call claude_run_local with `resume`. Otherwise, call
    claude_wait next.
    """
    run = attach(call, args.job_id, "local")
    try:
        call.in_thread(lambda: run.steer(args.message, policy=call.policy), "Steering").result()
    except PolicyRefused as error:
        advice = "The run may do more than this server allows, so you can only read or cancel it."
        raise with_details(error, recovery=advice) from None
    return state_of(run)


@tool("Answer a waiting call", destructive=True, open_world=True)
def claude_answer(args: Answer, call: Call) -> State:
    """Decide a call in `pending`, of a run with approve="wait": allow or deny a tool or a plan,
    or answer a question. You cannot allow what the server's own limits rule out.

    It returns once the worker has the answer. Call claude_wait next.
    """
    job = attach(call, args.job_id, "local", "batch")
    run, asks = _holder_of(job, args.call_id)
    if args.allow is False:
        verdict: Any = Deny(str(args.answer)) if args.answer else False
    elif asks == (args.answer is not None):
        verdict = args.answer if asks else True
    else:
        wanted = "is a question. Give `answer`" if asks else "is no question. Give only `allow`"
        raise InvalidInput(f"{args.call_id} {wanted}, or deny it with allow=false.")
    try:
        sending = call.in_thread(
            lambda: run.answer(args.call_id, verdict, policy=call.policy), "Answering"
        )
        sending.result()
    except PolicyRefused as error:
        advice = "The call still waits. Deny it with allow=false and no `answer`."
        raise with_details(error, recovery=advice) from None
    return state_of(job)


def _holder_of(job: LocalRun[Any] | Batch, call_id: str) -> tuple[LocalRun[Any], bool]:
    """Find the run that holds the call, and tell whether the call is a question."""
    for run in job.active_runs.values() if isinstance(job, Batch) else [job]:
        for held in run.pending:
            if held.id == call_id:
                return run, held.name == _QUESTION_TOOL
    raise InvalidInput(
        f"No call {call_id!r} of {job.job_id} waits. It has been answered, or its run has ended.",
        code="CALL_NOT_PENDING",
    )
