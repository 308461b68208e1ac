"""Starting a batch, and merging its tasks' work into one branch."""

from __future__ import annotations

import contextlib
from typing import Annotated

from pydantic import Field

from claude_orchestrator import Batch, InvalidInput, JobNotFound, Task
from claude_orchestrator_mcp.tool import Arguments, Call, tool
from claude_orchestrator_mcp.tools.access import OURS, attach, is_visible
from claude_orchestrator_mcp.tools.fields import Dollars, JobId, Name, Names, Seconds, Text
from claude_orchestrator_mcp.tools.run_options import RunArguments, run_options
from claude_orchestrator_mcp.tools.views.states import State, state_after_start


class BatchTask(Arguments):
    prompt: Text
    """The task, complete in itself."""
    name: Name | None = None
    """Unique in the batch. Default: the prompt, shortened."""
    after: Name | Names | None = None
    """The tasks that must be done first. This one starts from their work."""
    verify: Text | None = None
    """In place of the batch's."""


class RunBatch(RunArguments):
    tasks: Annotated[list[BatchTask], Field(min_length=1, max_length=500)]
    """Each is a run with the other arguments."""
    name: Name | None = None
    """A later call with this name goes on with the batch, and reuses the tasks that are done."""
    concurrency: Annotated[int, Field(ge=1, le=32)] = 4
    """How many tasks run at once."""
    max_total_cost_usd: Dollars | None = None
    """The budget for all tasks, over all calls with this name."""
    max_failures: Annotated[int, Field(ge=1, le=500)] | None = None
    """Start no further task once this many have failed in a row."""
    retry_failed: bool = False
    """Also run the tasks that failed in an earlier call."""
    rebase: bool = False
    """Start the tasks that still have to run from the checkout as it is now. Otherwise they start
    where the batch's first call did."""


class MergeBatch(Arguments):
    job_id: JobId
    """The batch."""
    branch: Name
    """The branch to make, or one that an earlier merge of this batch made."""
    onto: Name | None = None
    """The git ref that it starts from. Default: HEAD."""
    verify: Text | Annotated[list[Text], Field(max_length=20)] | None = None
    """Shell commands that the branch must pass. Default: the tasks' own. Needs the server's
    leave for Bash."""
    redo: bool = False
    """Send each task that conflicts or breaks a check back to Claude once. This spends usage."""
    only: Name | Names | None = None
    """Add just these tasks, and those that they come after."""
    timeout: Seconds | None = None
    """Seconds for each check and each redo. Default: the batch's timeout_s."""


@tool("Run many tasks side by side", destructive=True, open_world=True)
def claude_run_batch(args: RunBatch, call: Call) -> State:
    """Hand several tasks to Claude Code, to run side by side under one budget. It spends the
    user's Claude usage. A task that may write gets a branch of its own, so the checkout is never
    changed. The batch outlives this server.

    Answers with a job_id. Next, call claude_wait, which also gives the job_id of each running
    task, for claude_steer, claude_get_diff and claude_discard_run. claude_get_session has each
    task's outcome, and claude_merge_batch makes one branch of them.
    """
    options = run_options(args, call)
    if args.name:
        _check_name_is_in_reach(call, args.name, options["cwd"])
    tasks = [
        Task(task.prompt, metadata=task.chosen("name"), **task.chosen("name", "after", "verify"))
        for task in args.tasks
    ]
    options |= args.chosen("name", "concurrency", "max_total_cost_usd", "max_failures", "rebase")
    batch = Batch.start(tasks, retry_failed=args.retry_failed, metadata=OURS, **options)
    return state_after_start(call, batch)


@tool("Merge a batch into one branch", destructive=True, idempotent=True, open_world=True)
def claude_merge_batch(args: MergeBatch, call: Call) -> State:
    """Make one branch with a commit for each done task of a batch, and check it. A task that
    conflicts or breaks a check is left out and named. The checkout is not touched.

    Answers with a job_id for claude_wait. Then claude_get_session says what became of each task,
    claude_get_diff shows the branch, and claude_apply_run or claude_publish takes it further. If
    this server ends first, so does the merge; the same call goes on with it.
    """
    batch: Batch = attach(call, args.job_id, "batch")
    options = args.chosen("branch", "onto", "verify", "redo", "only", "timeout")
    job = batch.merge(**options, policy=call.policy, progress=False, wait=False)
    return state_after_start(call, job)


def _check_name_is_in_reach(call: Call, name: str, cwd: str) -> None:
    """A name belongs to the whole repository, and the roots may hold only a part of that."""
    with contextlib.suppress(JobNotFound):
        if not is_visible(call, Batch.load(name, cwd).info):
            raise InvalidInput(f"The name {name!r} is taken. Give the batch another.")
