"""Which worktree a session gets: a new one, or that of the conversation which it resumes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from claude_orchestrator.git.planning import checked_root, plan_sequel, plan_worktree
from claude_orchestrator.git.worktree import Worktree
from claude_orchestrator.jobs.job import Job
from claude_orchestrator.jobs.listing import JobInfo, list_jobs
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.session.options import SessionOptions


def worktree_for(job_id: str, title: str, cwd: Path, options: SessionOptions) -> Worktree:
    message, policy = options.get("commit_message"), options.get("policy")
    root = str(checked_root(cwd, policy))
    continues = options.get("resume") and not options.get("fork")
    for info in list_jobs() if continues else ():
        outcome = _outcome(info)
        if outcome.get("session_id") != options["resume"]:
            continue
        earlier = JobFolder.find(info.job_id)
        if (plan := earlier.read("spec")["worktree"]) and plan["root"] == root:
            had_work = bool(outcome.get("branch"))
            return plan_sequel(earlier, had_work=had_work, title=title, message=message)
    base = options.get("base")
    return plan_worktree(job_id, cwd, title=title, base=base, message=message, policy=policy)


def _outcome(info: JobInfo) -> dict[str, Any]:
    """The record that names a session's or a run's conversation and branch."""
    if info.kind not in ("session", "local"):
        return {}
    folder = JobFolder.find(info.job_id)
    return folder.read("result") if folder.has("result") else Job(folder).state()
