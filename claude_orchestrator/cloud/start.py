"""Everything that happens in the caller before a session's keeper takes over."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Annotated, TypedDict

from claude_orchestrator.checking import StrPath
from claude_orchestrator.claude.account.usage import check_usage
from claude_orchestrator.claude.locate import find_cli
from claude_orchestrator.cloud import names
from claude_orchestrator.cloud.cache import cache_folder
from claude_orchestrator.cloud.calls import DEFAULT_TIMEOUT, environment, user_settings_only
from claude_orchestrator.cloud.spec import CloudSpec, CloudState
from claude_orchestrator.errors import GitError, InvalidInput
from claude_orchestrator.jobs import programs
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.launch import launch
from claude_orchestrator.jobs.state import Private
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.options import (
    Option,
    check_commands_allowed,
    check_options,
    parsed,
    positive,
)
from claude_orchestrator.policy import Policy
from claude_orchestrator.records import Record
from claude_orchestrator.repository import Repository, checked_branch
from claude_orchestrator.workspace.clones import Clone
from claude_orchestrator.workspace.git import Git


class CloudOptions(TypedDict, total=False):
    """The options of `CloudSession.start`."""

    repo: StrPath | None
    """The repository to work on. Give `"owner/name"`, a GitHub address or a local checkout. The
    default is the current folder. Write a relative folder as `"./a/b"` or as a `Path`, so that it
    is not taken for a name on GitHub."""

    base_branch: Annotated[str | None, Option(parse=lambda _, b: checked_branch(b))]
    """The branch of a GitHub repository to start from. By default it is the repository's default
    branch. A local checkout always starts from its current branch, as that was pushed."""

    environment: Annotated[str | None, Option(parse=lambda _, e: names.checked_environment(e))]
    """The id of a self-hosted environment, such as `"ccpool_..."`."""

    trust: Annotated[bool, Option(default=False)]
    """Answer yes if the CLI asks whether you trust the folder. The library's own clone of a GitHub
    repository needs this once too."""

    load_settings: Annotated[bool, Option(default=False, runs_commands=True)]
    """Load the repository's settings, and all MCP servers. The repository's hooks then run on this
    machine."""

    timeout: Annotated[float | None, Option(default=DEFAULT_TIMEOUT, parse=positive)]
    """The seconds that creating the session may take. The default is 300. It does not limit the
    session's own work."""

    idle_timeout: Annotated[float | None, Option(parse=positive)]
    """The seconds of silence from the CLI after which the creation is stopped."""

    detach: Annotated[bool, Option(default=False)]
    """Let the creation go on after this process has ended. Once a session exists, it goes on in any
    case."""

    policy: Policy | None
    """A limit on what this call may do. A local checkout must be one of its `repos`, and its
    `trust`, `shell` and `usage_stop_percent` apply."""

    cache: StrPath | None
    """The folder in which clones of GitHub repositories are kept. The default is `repos` in the
    store."""

    claude: Annotated[StrPath | None, Option(runs_commands=True)]
    """The path of the Claude Code program. By default it is looked for, as for a run."""


class CloudConfig(Record):
    """`CloudOptions` once parsed."""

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


def cloud_config(description: str, given: CloudOptions) -> CloudConfig:
    names.check_description(description)
    check_options(given, CloudOptions)
    config = CloudConfig(**parsed(given, CloudOptions))
    if config.policy:
        if config.trust:
            config.policy.check_trust()
        check_commands_allowed(given, CloudOptions, config.policy)
    return config


def start_session(description: str, config: CloudConfig) -> JobFolder:
    deadline = Deadline(config.timeout)
    source, cache = names.starting_point(config.repo, config.policy), cache_folder(config.cache)
    if config.base_branch and not isinstance(source, Repository):
        raise InvalidInput(
            "base_branch needs a GitHub repository, as in repo='owner/name'. From a folder, the "
            "session starts on the branch that is checked out there.",
            code="REPO_PREPARE_FAILED",
        )
    with programs.before_start(deadline):
        repository = source if isinstance(source, Repository) else _origin_of(source)
        argv = [find_cli(config.claude), f"--cloud={description}"]
        check_usage(config.policy, config.claude)
    argv += [f"--environment={config.environment}"] if config.environment else []
    argv += [] if config.load_settings else user_settings_only()
    spec = CloudSpec(
        description=description,
        argv=argv,
        clone=source is repository,
        remote=repository.url if repository else None,
        base_branch=config.base_branch,
        cache=str(cache),
        trust=config.trust,
        idle_timeout=config.idle_timeout,
    )
    state = CloudState.first(
        "cloud",
        description,
        str(Clone(cache, source).path if isinstance(source, Repository) else source),
        action="create",
        status="cloning" if spec.clone else "starting",
        base_branch=config.base_branch,
        environment=config.environment,
    )
    return launch(state, spec, Private(env=environment()), deadline, detach=config.detach)


def _origin_of(folder: Path) -> Repository | None:
    with contextlib.suppress(GitError):
        origin = os.fsdecode(Git(folder).attempt("config", "--get", "remote.origin.url").stdout)
        # An origin of "a/b" is a folder.
        return Repository.parse(origin) if "github.com" in origin.lower() else None
    return None
