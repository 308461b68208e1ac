"""Which of the store's jobs a client may see. Other programs share the store."""

from __future__ import annotations

from pathlib import Path

from claude_orchestrator import InvalidInput, JobInfo, JobNotFound, job_info
from claude_orchestrator_mcp.call import Call

# The metadata that marks a job as started by this adapter.
OURS: dict[str, object] = {"started_by": "mcp"}
_TOOLSET_OF_KIND = {"local": "local", "cloud": "cloud", "session": "interactive"}


def is_ours(info: JobInfo) -> bool:
    return OURS.items() <= info.metadata.items()


def is_visible(call: Call, info: JobInfo) -> bool:
    if _TOOLSET_OF_KIND.get(info.kind) not in call.settings.toolsets:
        return False
    return call.policy.covers(info.cwd) or (info.kind == "cloud" and _is_cloud_source(call, info))


def require_toolset(call: Call, name: str) -> None:
    if name not in call.settings.toolsets:
        message = f"That needs the `{name}` toolset, which this server does not serve."
        raise InvalidInput(message, code="TOOLSET_DISABLED")


def require_roots(call: Call) -> None:
    if not call.policy.roots:
        call.policy.check_folder("/")


def find_job(call: Call, job_id: str, *kinds: str) -> JobInfo:
    """A job of one of these kinds. One outside the roots is as good as unknown."""
    if "cloud" not in kinds:
        require_roots(call)
    unknown = JobNotFound(f"There is no job {job_id} that this server can reach.")
    try:
        info = job_info(job_id)
    except JobNotFound:
        raise unknown from None
    if not is_visible(call, info):
        if info.kind != "cloud":
            require_roots(call)
        raise unknown
    if info.kind not in kinds:
        raise InvalidInput(
            f"{job_id} is a {info.kind} job, and this tool takes a {' or '.join(kinds)} job. "
            "The claude_interactive tools take sessions, and claude_get_session takes the rest."
        )
    return info


def _is_cloud_source(call: Call, info: JobInfo) -> bool:
    """Cloud work needs no roots. This server could have started it from any of these places."""
    listed = info.cwd in (str(call.settings.cwd), *call.policy.repos)
    return listed or Path(info.cwd).is_relative_to(call.settings.repo_cache)
