"""Everything that happens in the caller before a session's keeper takes over."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import TypedDict

from claude_orchestrator.checking import StrPath, check_options, check_positive
from claude_orchestrator.claude.locate import find_cli
from claude_orchestrator.claude.usage import check_usage
from claude_orchestrator.cloud import names
from claude_orchestrator.cloud.cache import cache_folder
from claude_orchestrator.cloud.calls import DEFAULT_TIMEOUT, USER_SETTINGS_ONLY, environment
from claude_orchestrator.errors import GitError, InvalidInput
from claude_orchestrator.git.clones import Clone, Repository
from claude_orchestrator.git.command import Git
from claude_orchestrator.jobs.launch import launch
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.policy import Policy


class CloudOptions(TypedDict, total=False):
    """docs/cloud.md describes each."""

    repo: StrPath | None
    base_branch: str | None
    environment: str | None
    trust: bool
    load_settings: bool
    timeout: float | None
    idle_timeout: float | None
    detach: bool
    policy: Policy | None
    cache: StrPath | None
    claude: StrPath | None


def start_session(description: str, options: CloudOptions) -> JobFolder:
    _check(description, options)
    source = names.starting_point(options.get("repo"), options.get("policy"))
    base_branch = names.checked_branch(options.get("base_branch"))
    environment_id = names.checked_environment(options.get("environment"))
    cache = cache_folder(options.get("cache"))
    repository: Repository | None
    if isinstance(source, Repository):
        cwd, repository = Clone(cache, source).path, source
    elif base_branch:
        raise InvalidInput(
            "base_branch needs a GitHub repository, as in repo='owner/name'. From a folder, the "
            "session starts on the branch that is checked out there.",
            code="REPO_PREPARE_FAILED",
        )
    else:
        cwd, repository = source, _origin_of(source)
    argv = [find_cli(options.get("claude")), f"--cloud={description}"]
    argv += [f"--environment={environment_id}"] if environment_id else []
    argv += [] if options.get("load_settings") else USER_SETTINGS_ONLY
    check_usage(options.get("policy"), options.get("claude"))
    spec = {
        "description": description,
        "argv": argv,
        "clone": source is repository,
        "remote": repository and repository.url,
        "base_branch": base_branch,
        "cache": str(cache),
        "trust": options.get("trust", False),
        "idle_timeout": options.get("idle_timeout"),
    }
    state = {
        "action": "create",
        "status": "cloning" if spec["clone"] else "starting",
        "base_branch": base_branch,
        "environment": environment_id,
    }
    return launch(
        "cloud",
        title=description,
        cwd=str(cwd),
        spec=spec,
        state=state,
        private={"env": environment()},
        timeout=options.get("timeout", DEFAULT_TIMEOUT),
        detach=options.get("detach", False),
    )


def _check(description: str, options: CloudOptions) -> None:
    names.check_description(description)
    check_options(options, CloudOptions)
    check_positive("timeout", options.get("timeout"))
    check_positive("idle_timeout", options.get("idle_timeout"))
    if policy := options.get("policy"):
        if options.get("trust"):
            policy.check_trust()
        for name in ("claude", "load_settings"):
            if options.get(name):
                policy.check_shell(name)


def _origin_of(folder: Path) -> Repository | None:
    with contextlib.suppress(GitError):
        origin = os.fsdecode(Git(folder).attempt("config", "--get", "remote.origin.url").stdout)
        # An origin of "a/b" is a folder.
        return Repository.parse(origin) if "github.com" in origin.lower() else None
    return None
