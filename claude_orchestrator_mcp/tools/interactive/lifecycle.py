"""Starting and stopping a session."""

from __future__ import annotations

import re
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from claude_orchestrator import Role, Session, SessionNotFound, SessionOptions
from claude_orchestrator_mcp.errors import with_details
from claude_orchestrator_mcp.tool import Call, Output, tool
from claude_orchestrator_mcp.tools.access import OURS, allowed_folder, find_session, sessions_in
from claude_orchestrator_mcp.tools.fields import Effort, InFolder, Model, OfSession, RoleName, Uuid
from claude_orchestrator_mcp.tools.interactive.views import View, view

Words = Annotated[list[Annotated[str, Field(min_length=1, max_length=500)]], Field(max_length=50)]
# One rule with no path. Read(//etc/**) would open that path to Bash, whatever the roots are, and
# the CLI would take what follows a closing bracket as a further rule.
_PATHLESS_RULE = re.compile(r"[^()]*|(Bash|WebFetch)\([^()]*\)")


class Start(InFolder):
    role: RoleName = "reviewer"
    """Its instructions and limits. Only "implementer" can write, in a git worktree of its own.
    If omitted, a resumed conversation keeps its role."""
    model: Model | None = None
    """An alias such as "sonnet" or "opus", or a model's full name. Default: the user's own."""
    effort: Effort | None = None
    """How hard the model thinks. More is slower and costs more."""
    claude_args: Words | None = None
    """More CLI flags, of the harmless kind only, such as --debug or --verbose."""
    tools: Words | None = None
    """The tools that Claude has, such as ["Read", "Grep"]. Omit for the role's; null means none.
    An implementer has Bash only if it is named, and if the server allows it."""
    allowed_tools: Words | None = None
    """Tools that need no approval, or rules such as "Bash(pytest:*)"; all else that needs one is
    denied. Omit for the role's."""
    disallowed_tools: Words | None = None
    """Tools or rules to deny."""
    mcp_preset: Literal["auto", "none", "serena", "context7", "serena_context7"] = "auto"
    """Has no effect: no session loads MCP servers, or the repository's hooks."""
    permission_mode: Literal["dontAsk", "plan"] | None = None
    """With "plan", an implementer only proposes. The other roles cannot write in either."""
    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """A label for lists."""
    claude_session_id: Uuid | None = None
    """The id to give the new conversation."""
    resume_claude_session_id: Uuid | None = None
    """The `claude_session_id` of an ended session of this folder, to go on with it."""
    continue_latest: bool = False
    """Must be false. Name the conversation with `resume_claude_session_id`."""
    claude_worktree: Annotated[str, Field(max_length=200)] | bool | None = None
    """Not needed: an implementer always gets a worktree, and the server names its branch."""
    cols: Annotated[int, Field(ge=40, le=300)] = 120
    """The terminal's width."""
    rows: Annotated[int, Field(ge=10, le=100)] = 40
    """The terminal's height."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.continue_latest:
            raise ValueError(
                "`continue_latest` could pick up someone else's conversation. Find the one that "
                "you mean with claude_interactive_saved_sessions, and pass resume_claude_session_id"
            )
        if self.claude_session_id and self.resume_claude_session_id:
            raise ValueError("Give `claude_session_id` or `resume_claude_session_id`, not both")
        if self.claude_worktree and self.role != "implementer":
            raise ValueError("`claude_worktree` is for the implementer role. Leave it out")
        for rule in self.allowed_tools or ():
            if not _PATHLESS_RULE.fullmatch(rule):
                raise ValueError(
                    "`allowed_tools` takes one rule to an item, with no path and no inner "
                    f"bracket. Split {rule!r}, or shorten it to its tool"
                )
        return self

    def listed(self, name: str) -> list[str] | None:
        """Return a list argument, or None if it was omitted. A null stands for an empty list."""
        return list(getattr(self, name) or ()) if name in self.model_fields_set else None


class Stop(OfSession):
    signal: Literal["SIGTERM", "SIGINT", "SIGHUP"] = "SIGTERM"
    """Has no effect: the CLI is asked to end, and then it and all that it started are killed."""
    wait_ms: Annotated[int, Field(ge=0, le=30_000)] = 8000
    """How long to wait for the end. The stop goes on regardless."""


class Stopping(Output):
    signaled: bool
    """False if the session had already ended."""
    exited: bool


class Stopped(View):
    stop: Stopping


@tool("Start an interactive Claude Code session", open_world=True)
def claude_interactive_start(args: Start, call: Call) -> View:
    """Start Claude Code in a role, and keep it running for a conversation of several turns: a
    review with follow-up questions, a design, an implementation. For one task, claude_run_local
    is simpler. It never changes the checkout: five roles only read, and an implementer works on a
    branch.

    Answers within 2 s, perhaps while the status is still "starting". Next, call
    claude_interactive_request with the same cwd and the interactive_id. The session outlives this
    server, so end it with claude_interactive_stop.
    """
    cwd = allowed_folder(call, args.cwd)
    resume = args.resume_claude_session_id and args.resume_claude_session_id.lower()
    if resume:
        role = _last_session(call, cwd, resume).role
        if "role" not in args.model_fields_set and role in get_args(RoleName):
            args = args.model_copy(update={"role": role})
    options = SessionOptions(
        cwd=cwd,
        role=args.role,
        model=args.model,
        effort=args.effort,
        claude_args=args.claude_args,
        disallowed_tools=args.disallowed_tools,
        name=args.name,
        session_id=args.claude_session_id,
        resume=resume,
        rows=args.rows,
        columns=args.cols,
        trust=call.policy.trust,
        policy=call.policy,
        timeout=call.settings.session_lifetime,
        detach=True,
        wait=False,
        metadata=OURS
        | {"shell_allowed": call.policy.shell, "sandboxed": bool(call.policy.sandbox)},
    )
    options.update(_permissions(args))
    session = Session.start(**options)
    call.wait_for_start(session, session.wait_idle)
    if error := session.error:
        raise with_details(error, interactive_id=session.job_id)
    return view(call, session)


@tool("Stop an interactive session", destructive=True, idempotent=True)
def claude_interactive_stop(args: Stop, call: Call) -> Stopped:
    """End an interactive session and every process that it started. Use it when the conversation
    is over. A turn that is under way is cut short. The conversation is kept, and
    claude_interactive_start can resume it.

    An implementer's work is then on `branch`: call claude_get_diff and claude_apply_run with
    job_id=interactive_id to read it and take it over.
    """
    session = find_session(call, args)
    was_running = not session.ended
    call.cancel_job(session, args.wait_ms / 1000, "Stopping the session")
    seen = view(call, session)
    return Stopped.of(seen, stop=Stopping(signaled=was_running, exited=seen.ended_at is not None))


def _last_session(call: Call, cwd: str, session_id: str) -> Session:
    for session in sessions_in(call, cwd):
        if session.session_id == session_id:
            return session
    raise SessionNotFound(
        f"No stored session of {cwd} has the conversation {session_id}.",
        recovery="claude_interactive_saved_sessions lists those that can be resumed.",
    )


def _permissions(args: Start) -> SessionOptions:
    tools, allowed = args.listed("tools"), args.listed("allowed_tools")
    if not Role.named(args.role).writes:
        # These roles have Bash for commands that only read. Approving it would lift that limit.
        rules = [rule for rule in allowed or () if not _is_bash(rule)]
        return SessionOptions(tools=tools, allowed_tools=rules)
    approved = (tools or []) if allowed is None else allowed
    shell = any(map(_is_bash, approved))
    options = SessionOptions(
        tools=tools and [name for name in tools if shell or name != "Bash"],
        allowed_tools=allowed,
        shell=shell,
    )
    if args.permission_mode == "plan":
        options["permission_mode"] = "plan"
    elif allowed is not None:
        options["permission_mode"] = "dontAsk"
    return options


def _is_bash(rule: str) -> bool:
    return rule.partition("(")[0] == "Bash"
