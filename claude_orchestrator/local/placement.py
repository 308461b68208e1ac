"""Which worktree a run gets: a new one, or that of the run which it follows."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.local.options import RunOptions, cwd_of

if TYPE_CHECKING:
    from claude_orchestrator.git.worktree import Worktree


def new_worktree(job_id: str, prompt: str, options: RunOptions) -> Worktree:
    from claude_orchestrator.git.planning import plan_worktree

    return plan_worktree(
        job_id,
        cwd_of(options),
        title=prompt,
        base=options.get("base"),
        message=options.get("commit_message"),
        policy=options.get("policy"),
    )


def next_worktree(earlier: JobFolder, prompt: str, options: RunOptions) -> Worktree | None:
    """The worktree of a follow-up, if the earlier run had one."""
    from claude_orchestrator.git.planning import plan_sequel

    if not earlier.read("spec")["worktree"]:
        return None
    return plan_sequel(
        earlier,
        had_work=bool(earlier.read("result")["branch"]),
        title=prompt,
        message=options.get("commit_message"),
    )


def place_in(worktree: Worktree | None, cwd: Path) -> Path:
    """The folder in the worktree that stands for `cwd` in the checkout."""
    return worktree.folder / cwd.relative_to(worktree.root) if worktree else cwd
