"""Making pull requests of a run, a batch or a merge."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from claude_orchestrator import Batch, InvalidInput
from claude_orchestrator_mcp.tool import Arguments, Call, tool
from claude_orchestrator_mcp.tools.access import attach
from claude_orchestrator_mcp.tools.fields import JobId, Name, Names, Seconds, Text
from claude_orchestrator_mcp.tools.views.states import State, state_after_start


class Publish(Arguments):
    job_id: JobId
    """A worktree run or a merge that is done, or a batch, whose done tasks get one each."""
    title: Text | None = None
    """Default: from the prompt."""
    body: Annotated[str, Field(max_length=100_000)] | None = None
    """Default: what was asked, what changed, the checks and the cost."""
    base: Name | None = None
    """The branch on GitHub to merge into. Default: the run's `base`, or the default branch."""
    draft: bool = False
    """Open it as a draft, which is never merged."""
    labels: Name | Names | None = None
    """Labels to add."""
    reviewers: Name | Names | None = None
    """Whom to ask for a review: logins, or "organization/team"."""
    repair: Annotated[int, Field(ge=0, le=20)] = 0
    """How often in its life Claude may be asked to mend a failed check, a request for changes or
    a conflict. This spends usage."""
    merge: bool = False
    """Merge it on GitHub once its checks have passed."""
    timeout: Seconds | None = None
    """Seconds for all of it, with repairs. Default: 21600."""


@tool("Open a pull request", destructive=True, idempotent=True, open_world=True)
def claude_publish(args: Publish, call: Call) -> State:
    """Push finished work to GitHub as the user, and open a pull request, or update the one that
    it has. With `repair` or `merge` it then watches the checks. The server must allow it.

    Answers with a job_id for claude_wait. Then claude_get_session has each pull request's url,
    state and checks. If this server ends first, so does the job; the same call goes on with it.
    """
    call.policy.check_publish()
    source = attach(call, args.job_id, "local", "batch", "merge")
    work = source if isinstance(source, Batch) else source.result
    if work is None:
        raise InvalidInput(
            f"The status of {args.job_id} is {source.status!r}, and only work that is done can be "
            "published.",
            code="NOTHING_TO_PUBLISH",
        )
    options = args.chosen(*Publish.model_fields.keys() - {"job_id"})
    job = work.publish(**options, policy=call.policy, progress=False, wait=False)
    return state_after_start(call, job)
