"""How a call names a session, and which sessions it may reach."""

from __future__ import annotations

import os
from collections.abc import Iterator

from claude_orchestrator import JobNotFound, PolicyRefused, Session, job_info, list_jobs
from claude_orchestrator_mcp.call import Call
from claude_orchestrator_mcp.tool import Arguments
from claude_orchestrator_mcp.tools.access import find_job, is_ours
from claude_orchestrator_mcp.tools.fields import Folder, JobId


class InFolder(Arguments):
    cwd: Folder
    """The absolute path of the project's folder, within the server's roots."""


class OfSession(Arguments):
    cwd: Folder
    """The folder that the session was started for."""
    interactive_id: JobId
    """From claude_interactive_start or claude_interactive_list."""


class WithOutput(OfSession):
    strip_ansi: bool = True
    """Take the terminal's escape sequences out of its output."""


def find_session(call: Call, args: OfSession) -> Session:
    session = Session.attach(find_job(call, args.interactive_id, "session").job_id)
    if os.path.realpath(args.cwd) not in (str(session.origin), str(session.cwd)):
        raise JobNotFound(
            f"{session.job_id} is not a session of {args.cwd!r}. Pass cwd={str(session.origin)!r}."
        )
    return session


def sessions_in(call: Call, cwd: str) -> Iterator[Session]:
    """Newest first."""
    call.policy.check_folder(cwd)
    folder = os.path.realpath(cwd)
    return (Session.attach(i.job_id) for i in list_jobs(kind="session") if i.cwd == folder)


def screen(session: Session) -> str:
    """A keeper that is still making its worktree would not answer, and has nothing to show."""
    return session.screen() if session.log_size else ""


def may_type(call: Call, session: Session) -> bool:
    """A session that was started under another policy may be able to do more than ours allows."""
    info = job_info(session.job_id)
    return is_ours(info) and (call.policy.shell or not info.metadata.get("shell_allowed", True))


def require_typing(call: Call, session: Session) -> None:
    if not may_type(call, session):
        raise PolicyRefused(
            f"{session.job_id} was started by another program, or with more leave than this server "
            "has, so it can only be read or stopped.",
            code="SESSION_READ_ONLY",
            recovery="Start a session of your own with claude_interactive_start.",
        )
