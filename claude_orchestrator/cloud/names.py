"""Checks of the names that callers give: sessions, repositories, branches and environments."""

from __future__ import annotations

import os
import re
from pathlib import Path

from claude_orchestrator.checking import (
    MAX_ARGUMENT_BYTES,
    StrPath,
    check_text,
    check_type,
    existing_folder,
)
from claude_orchestrator.claude.screen.cloud_output import SESSION_ID
from claude_orchestrator.errors import InvalidInput, PolicyRefused
from claude_orchestrator.policy import Policy
from claude_orchestrator.repository import Repository, without_credentials

_SESSION = re.compile(rf"(?:(?:https?://)?(?:www\.)?claude\.ai/code/)?({SESSION_ID})/?(?:[?#]\S*)?")
_ENVIRONMENT = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,199}")


def session_id_in(reference: str) -> str:
    found = _SESSION.fullmatch(reference.strip())
    if found is None:
        raise InvalidInput(
            f"{reference!r:.80} names no cloud session. Give its id ('session_...' or 'cse_...'), "
            "its https://claude.ai/code/... address, or the id of the job that started it."
        )
    return found[1]


def check_description(description: str) -> None:
    check_text("description", description, MAX_ARGUMENT_BYTES)
    if re.search(r"[\0\ud800-\udfff]", description):
        raise InvalidInput("The description holds a NUL or a lone surrogate. Remove it.")
    if _SESSION.fullmatch(description.strip()):
        raise InvalidInput(
            "The CLI would take this description for a session's id. Say what should be done, "
            "or use CloudSession.attach() for a session that exists."
        )


def checked_environment(environment: str) -> str:
    if not _ENVIRONMENT.fullmatch(environment.strip()):
        raise InvalidInput(
            f"environment {environment!r:.80} is not an environment's id. Give one such as "
            "'ccpool_...', or leave it out."
        )
    return environment.strip()


def github_repository(repo: str) -> Repository:
    check_type("repo", repo, str)
    if (repository := Repository.parse(repo)) is None:
        raise InvalidInput(
            f"repo {without_credentials(repo)!r:.200} is not a GitHub repository. Give "
            "'owner/name' or 'https://github.com/owner/name'."
        )
    return repository


def starting_point(repo: StrPath | None, policy: Policy | None) -> Repository | Path:
    """Return the repository or folder that `repo` names. If it could be either, GitHub wins."""
    if isinstance(repo, str) and not repo.startswith(("/", ".", "~")):
        is_folder = Repository.parse(repo) is None and os.path.isdir(repo)
        if not is_folder:
            return github_repository(repo)
    typed = os.fspath(repo or ".")
    if policy and ("\0" in typed or _resolved(typed) not in policy.repos):
        raise PolicyRefused(
            f"{typed!r:.200} is not one of the policy's repos. Use a GitHub repository, or add "
            "the folder to Policy(repos=[...]) or CLAUDE_MCP_REPOS."
        )
    return existing_folder("repo", repo)


def _resolved(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))
