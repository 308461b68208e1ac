"""Finding the job or the batch that a command names."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import claude_orchestrator as co
from claude_orchestrator.checking import existing_folder
from claude_orchestrator.commands.advice import PROGRAM
from claude_orchestrator.errors import InvalidInput, JobNotFound, name_some

if TYPE_CHECKING:
    from claude_orchestrator.jobs.link import JobLink
    from claude_orchestrator.jobs.state import State

SHORT_ID = 8


def find_job(name: str) -> Any:
    """The handle, which may be of any kind."""
    return co.Job.attach(_full_id(name))


def find_link(name: str) -> JobLink[State]:
    """The link to a job that has a keeper. It is found even if its state is damaged."""
    from claude_orchestrator.jobs import store
    from claude_orchestrator.jobs.link import JobLink
    from claude_orchestrator.jobs.state import State

    if is_batch(job_id := _full_id(name)):
        raise InvalidInput(f"{job_id} is a batch. See `{PROGRAM} batch --help`.")
    return JobLink(store.JobFolder.find(job_id), State)


def find_batch(name: str, cwd: str | None) -> co.Batch:
    """By its name in the repository of `cwd`, or by its id."""
    try:
        return co.Batch.load(name, cwd)
    except JobNotFound:
        if is_batch(name):
            return co.Batch.attach(name)
        here = name_some(batch.name for batch in co.Batch.list(cwd=cwd or ".")) or "none"
        raise JobNotFound(
            f"There is no batch {name!r:.200} for {place_of(existing_folder('cwd', cwd))}, which "
            f"has: {here}. Check the name, or give the batch's folder with --cwd."
        ) from None


def is_batch(name: str) -> bool:
    return name.strip().startswith("batch_")


def place_of(folder: Path) -> Path:
    """The repository that holds the folder, or outside git the folder itself."""
    from claude_orchestrator.workspace.git import workspace_root

    return workspace_root(folder)


def _full_id(name: str) -> str:
    if name == "last":
        return _last_here()
    if not re.fullmatch(rf"[0-9a-f]{{{SHORT_ID},24}}", name):
        return name
    from claude_orchestrator.jobs import store

    found = [folder.job_id for folder in store.newest_first() if folder.job_id.endswith(name)]
    if len(found) != 1:
        raise JobNotFound(
            f"{len(found)} jobs have an id that ends in {name}. Give the whole id, which "
            f"`{PROGRAM} jobs` lists."
        )
    return found[0]


def _last_here() -> str:
    """Find this repository's newest run. `revert last` must not undo another project's."""
    from claude_orchestrator.jobs.job import newest_jobs

    here = place_of(existing_folder("cwd", None))
    for info in newest_jobs():
        if info.kind in ("local", "session") and place_of(Path(info.cwd)) == here:
            return info.job_id
    raise JobNotFound(
        f"No run was started in {here}. Go to the run's folder, or give its id, which "
        f"`{PROGRAM} jobs` lists."
    )
