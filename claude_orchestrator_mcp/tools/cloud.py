"""Creating a cloud session, and sending it a message."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Literal, TypeVar

from pydantic import Field

from claude_orchestrator import CloudSession, InvalidInput, OrchestratorError
from claude_orchestrator_mcp.errors import with_details
from claude_orchestrator_mcp.settings import ENVIRONMENT_ID
from claude_orchestrator_mcp.tool import DEFAULT_WAIT_SECONDS, Arguments, Call, Output, tool
from claude_orchestrator_mcp.tools.access import find_job
from claude_orchestrator_mcp.tools.fields import (
    ID_PREFIXES,
    Cli,
    Seconds,
    Text,
    cli_fields,
    matching,
)

T = TypeVar("T")
Reference = Annotated[str, Field(min_length=1, max_length=2000), matching(r"\S")]
Repository = Annotated[str, Field(min_length=1, max_length=4096), matching(r"\S")]


class Create(Arguments):
    description: Text
    """The task, complete in itself. Say so if you want a pull request."""
    repo: Repository | None = None
    """A GitHub repository, as "owner/name" or its URL, or the absolute path of a checkout that
    the server lists. Default: the server's own folder."""
    base_branch: Annotated[str, Field(min_length=1, max_length=255)] | None = None
    """The branch to start from. Only with a GitHub `repo`; default: its default branch."""
    environment_id: Annotated[str, matching(ENVIRONMENT_ID)] | None = None
    """A self-hosted environment, such as "ccpool_...". Default: the server's, if it has one."""
    timeout_s: Seconds | None = None
    """Give up creating the session after this many seconds. Default: usually 300."""
    idle_timeout_s: Seconds | None = None
    """Give up once the CLI has been silent for this many seconds."""


class SendFollowup(Arguments):
    session: Reference
    """The session's id ("session_..." or "cse_..."), its claude.ai/code URL, or its job_id."""
    message: Text
    """What to tell Claude."""


class Cache(Output):
    cloned: bool
    duration_ms: int


class CloudJob(Output):
    job_id: str
    status: Literal["cloning", "starting", "running", "done", "failed", "cancelled"]
    """Of the creation: "done" means that the session exists, not that its work is finished."""
    elapsed_ms: int
    session_id: str | None
    session_url: str | None
    title: str | None
    parsed: bool
    """Whether the session's id and URL are known."""
    warnings: list[str]
    """The CLI's notices, such as that the branch is not on GitHub. Pass them on to the user."""
    environment_id: str | None
    cwd: str
    repo: str | None
    base_branch: str | None
    cache: Cache | None
    args: list[str]
    cli: Cli | None


class Followup(Output):
    session: str
    session_id: str
    session_url: str
    sent: bool
    """The message is queued. Claude has not answered it yet."""
    parsed: bool
    args: list[str]
    cli: Cli


@tool("Start a Claude Code cloud session", open_world=True)
def claude_create_cloud_session(args: Create, call: Call) -> CloudJob:
    """Hand a task to Claude Code in Anthropic's cloud, where it works on a GitHub repository and
    may push a branch and open a pull request. Use it for long work that needs nothing from this
    machine. It spends the user's Claude usage, and nothing here can stop the session later.

    Answers within 2 s with a job_id. Next, call claude_get_session with session=job_id and
    wait_s=40 until there is a session_id, and give the user its session_url. Later, call it with
    the session_id to find the branch and pull request.
    """
    settings = call.settings
    cloud = CloudSession.start(
        args.description,
        repo=args.repo or settings.cwd,
        base_branch=args.base_branch,
        environment=args.environment_id or settings.environment_id,
        trust=call.policy.trust,
        timeout=args.timeout_s or settings.timeout,
        idle_timeout=args.idle_timeout_s or settings.idle_timeout,
        detach=True,
        # The server's own folder needs no entry in the list.
        policy=call.policy if args.repo else replace(call.policy, repos=[settings.cwd]),
        cache=settings.repo_cache,
    )
    call.wait_for_start(cloud, cloud.wait)
    return view_or_raise(cloud)


@tool("Message a cloud session", open_world=True)
def claude_send_followup(args: SendFollowup, call: Call) -> Followup:
    """Send one more message to a cloud session, to correct it or give it more to do. It queues
    the message and returns; the reply appears only at session_url. It spends the user's Claude
    usage. To go on with a local run, use `resume` on claude_run_local.

    Later, call claude_get_session to see the session's branch and pull request.
    """
    cloud = attach(call, args.session)
    sent = ask_cloud(call, lambda seconds: cloud.send(args.message, timeout=seconds))
    return Followup(
        session=args.session,
        session_id=sent.session_id,
        session_url=sent.url,
        sent=True,
        parsed=True,
        **cli_fields(sent.cli),
    )


def attach(call: Call, reference: str) -> CloudSession:
    if "cloud" not in call.settings.toolsets:
        message = "That needs the `cloud` toolset, which this server does not serve."
        raise InvalidInput(message, code="TOOLSET_DISABLED")
    if reference.startswith(ID_PREFIXES):
        find_job(call, reference, "cloud")
    return CloudSession.attach(reference, cache=call.settings.repo_cache)


def ask_cloud(call: Call, ask: Callable[[float], T], seconds: float = 0) -> T:
    """Call `ask` with the usual time limit, or with `seconds` if that is longer."""
    limit = max(seconds, min(call.settings.timeout, DEFAULT_WAIT_SECONDS))
    try:
        return call.in_thread(lambda: ask(limit), "Asking the cloud service").result()
    except OrchestratorError as error:
        if error.code == "CLI_TIMEOUT":
            error.details["recovery"] = (
                "Call claude_get_session again with a longer wait_s. A message may have arrived "
                "all the same, so look at the session's URL before you send it again."
            )
        raise with_details(error, **cli_fields(error.result)) from None


def view_or_raise(cloud: CloudSession) -> CloudJob:
    """Describe the creation, or raise its error if it failed."""
    seen = view(cloud)
    if seen.status == "failed" and (error := cloud.error):
        raise with_details(error, args=seen.args, cli=seen.cli, job_id=seen.job_id)
    return seen


def view(cloud: CloudSession) -> CloudJob:
    # The status is read first, so that no other field is older than it.
    status, used, session_id = cloud.status, cloud.cache_use, cloud.session_id
    return CloudJob.of(
        cloud,
        status=status,
        elapsed_ms=round((cloud.elapsed or 0) * 1000),
        session_id=session_id,
        session_url=cloud.url,
        parsed=session_id is not None,
        warnings=cloud.warnings[:20],
        environment_id=cloud.environment,
        cwd=str(cloud.cwd),
        cache=used and Cache(cloned=used.cloned, duration_ms=round(used.duration * 1000)),
        **cli_fields(cloud.cli),
    )
