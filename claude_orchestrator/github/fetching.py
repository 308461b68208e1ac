"""Bringing a repository up to date for `repo=`. It is a short job, so that it stops as any does."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path

from claude_orchestrator.errors import GitHubError
from claude_orchestrator.github.hosts import named_repository
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.keeper import Keeper
from claude_orchestrator.jobs.launch import short_job
from claude_orchestrator.jobs.state import Private, State
from claude_orchestrator.records import Record
from claude_orchestrator.repository import Repository
from claude_orchestrator.workspace import store_clones
from claude_orchestrator.workspace.clones import Clone, default_cache
from claude_orchestrator.workspace.git import Git

_GH_PATIENCE_SECONDS = 90


class FetchSpec(Record):
    repo: str
    branch: str | None
    is_for_changes: bool


class FetchState(State):
    commit: str = ""


SPEC, STATE = FetchSpec, FetchState


def fetch(spec: FetchSpec, deadline: Deadline, must_stop: Callable[[], object] = bool) -> str:
    """Return the commit at which the branch, or the default one, now is on GitHub."""
    repository = named_repository(spec.repo)
    root = store_clones.root_for(repository)
    state = FetchState.first("fetch", f"Fetch {repository.slug}", str(root))
    with short_job(state, spec, Private(env={}), deadline) as link:
        if link.wait_for(must_stop):
            link.cancel()
        if error := link.error():
            raise error
        return link.state().commit


def drive(keeper: Keeper[FetchSpec, FetchState]) -> None:
    spec, repository = keeper.spec, named_repository(keeper.spec.repo)
    if spec.is_for_changes and _is_archived(repository):
        raise archived(repository.slug)
    clone, root = Clone(default_cache(), repository), Path(keeper.state.cwd)
    with clone.locked(keeper), store.storing(root):
        _, default_branch = clone.prepare(spec.branch, "base")
        store_clones.update(root, clone.path, default_branch)
        keeper.remember(commit=Git(clone.path).commit_of("HEAD"))


def archived(slug: str) -> GitHubError:
    return GitHubError(
        f"{slug} is archived, so no change to it can be published. Leave it out, or have it "
        "unarchived.",
        code="REPO_ARCHIVED",
    )


def _is_archived(repository: Repository) -> bool:
    """A run needs only git, so whatever keeps gh from answering is left for `publish` to tell."""
    from claude_orchestrator.github.api import Api
    from claude_orchestrator.github.gh import Gh

    with contextlib.suppress(GitHubError):
        return Api(Gh(repository.host, _GH_PATIENCE_SECONDS), repository.slug).facts().archived
    return False
