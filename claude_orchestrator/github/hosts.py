"""Which hosts are GitHub, and which repository there a name or a checkout stands for."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from claude_orchestrator.errors import GitHubError, InvalidInput
from claude_orchestrator.jobs.programs import probe
from claude_orchestrator.repository import GITHUB, Repository, without_credentials
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.remotes import addresses_of

GH_MISSING = "`gh` was not found. Install the GitHub CLI, and run `gh auth login`."
NOT_SIGNED_IN = "GH_NOT_SIGNED_IN"
_FOR_ENTERPRISE = "For GitHub Enterprise, run `gh auth login --hostname HOST` or set GH_HOST."


class Origin(NamedTuple):
    """A checkout's remote on GitHub. `push_to` may hold a password, and must not be stored."""

    name: str
    repository: Repository
    push_to: str


def find_gh() -> str:
    if (program := shutil.which("gh")) is None:
        raise GitHubError(GH_MISSING, code="GH_NOT_FOUND")
    return program


def default_host() -> str:
    """The one that gh takes `owner/name` to be on."""
    hosts = _signed_in_hosts()
    return os.environ.get("GH_HOST", "").lower() or (hosts[0] if len(hosts) == 1 else GITHUB)


def named_repository(text: str) -> Repository:
    """What the option `repo` names."""
    repository = Repository.on_any_host(text, default_host())
    if repository is None or not _is_github(repository.host):
        raise InvalidInput(
            f"repo {without_credentials(text)!r:.200} is not a GitHub repository. Give "
            f"'owner/name' or its address, or use `cwd` for a folder. {_FOR_ENTERPRISE}"
        )
    return repository


def origin_of(root: Path) -> Origin:
    """The remote "origin", or if there is none, the only remote that is on GitHub."""
    git = Git(root)
    remotes = addresses_of(git)
    names = ["origin"] if "origin" in remotes else list(remotes)
    found = {name: at for name in names if (at := _on_github(git, remotes[name][0][0]))}
    if len(found) != 1:
        has = ", ".join(f"{n} is {without_credentials(remotes[n][0][0])!r:.200}" for n in names)
        raise GitHubError(
            f"{root} has no remote 'origin' on GitHub ({has or 'it has no remote'}), so nothing "
            f"was pushed. Add one with `git remote`. {_FOR_ENTERPRISE}",
            code="NOT_GITHUB",
        )
    ((name, repository),) = found.items()
    for address in (targets := remotes[name][1]):
        if (other := _on_github(git, address)) and other.identity == repository.identity:
            return Origin(name, repository, address if len(targets) > 1 else name)
    raise GitHubError(
        f"The remote {name!r} fetches from {repository.slug} and pushes elsewhere, so nothing was "
        f"pushed. Publish from a checkout that pushes to {repository.slug}, or with repo=.",
        code="NOT_GITHUB",
    )


def _on_github(git: Git, address: str) -> Repository | None:
    """The address may be a short form that git's config or ssh's spells out."""
    return _at(address) or _at(git.text("ls-remote", "--get-url", "--", address))


def _at(address: str) -> Repository | None:
    # With no colon, it is a folder.
    repository = Repository.on_any_host(address) if ":" in address else None
    if repository and repository.ssh and not _is_github(repository.host):
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            said = probe(["ssh", "-G", repository.host], 10, None).stdout
            for host in re.findall(r"^hostname (?:ssh\.(?=github\.com$))?(\S+)$", said, re.M):
                repository = dataclasses.replace(repository, host=host.lower())
    return repository if repository and _is_github(repository.host) else None


def _is_github(host: str) -> bool:
    """gh would send an Enterprise token to any host that it is given."""
    known = (GITHUB, os.environ.get("GH_HOST", "").lower())
    return host in known or host.endswith(".ghe.com") or host in _signed_in_hosts()


def _signed_in_hosts() -> list[str]:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "gh")
    try:
        text = Path(os.environ.get("GH_CONFIG_DIR") or config, "hosts.yml").read_text("latin-1")
    except OSError:
        return []
    return re.findall(r"""^["']?([\w.:-]+?)["']?:(?:\s|$)""", text.lower(), re.MULTILINE)
