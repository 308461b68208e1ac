"""The names of repositories on GitHub, and of their branches."""

from __future__ import annotations

import re
from dataclasses import dataclass

from claude_orchestrator.checking import check_type
from claude_orchestrator.errors import InvalidInput

GITHUB = "github.com"
# gh talks to this host without TLS.
_LOCAL = "github.localhost"
_HOST = r"[a-z0-9][a-z0-9._-]{0,252}"
_ADDRESS = (
    rf"(?:ssh://(?:(?P<url_user>[\w.-]+)@)?(?P<ssh_url>{_HOST})(?::\d+)?/"
    rf"|(?:https?|git)://(?:[^/\s]+@)?(?P<web>{_HOST}(?::\d+)?)/"
    rf"|(?:(?P<user>[\w.-]+)@)?(?P<ssh>{_HOST}):/?|(?P<plain>{_HOST})/)?"
    r"(?P<owner>[a-z0-9][a-z0-9_-]{0,99})/(?P<name>(?!-)[a-z0-9._-]{1,104}?)(?:\.git)?/?"
)
# The rules of `git check-ref-format --branch`.
_NOT_IN_BRANCH = (
    r"[\x00-\x20\x7f~^:?*\[\\\ud800-\udfff]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|^[-/]|[/.]$|^(@|HEAD)$"
)


@dataclass(frozen=True)
class Repository:
    """A repository on a GitHub host, without the credentials that its address may have had.

    Attributes:
        ssh: The user to connect as, if git is to reach it over SSH.
    """

    host: str
    owner: str
    name: str
    ssh: str | None = None

    @classmethod
    def parse(cls, text: str) -> Repository | None:
        """Do what `on_any_host` does, but return None unless the host is github.com."""
        found = cls.on_any_host(text)
        return found if found and found.host == GITHUB else None

    @classmethod
    def on_any_host(cls, text: str, default_host: str = GITHUB) -> Repository | None:
        """From `owner/name`, or an address in any of the forms that GitHub offers."""
        found = re.fullmatch(_ADDRESS, text.strip(), re.IGNORECASE | re.ASCII)
        if found is None or not found["name"].strip("."):
            return None
        over_ssh = found["ssh"] or found["ssh_url"]
        host = (over_ssh or found["web"] or found["plain"] or default_host).lower()
        host = GITHUB if host in (f"www.{GITHUB}", f"ssh.{GITHUB}") else host
        user = (found["user"] or found["url_user"] or "git") if over_ssh else None
        return cls(host, found["owner"], found["name"], user)

    @property
    def slug(self) -> str:
        return f"{self.owner}/{self.name}"

    @property
    def identity(self) -> str:
        """It is equal for all the ways to name one repository."""
        return f"{self.host}/{self.slug}".lower()

    @property
    def url(self) -> str:
        if self.ssh:
            return f"{self.ssh}@{self.host}:{self.slug}.git"
        return f"{'http' if self.host == _LOCAL else 'https'}://{self.host}/{self.slug}.git"


def without_credentials(address: str) -> str:
    return re.sub(r"//[^/]*@", "//", address[:4096])


def checked_branch(branch: str | None, option: str = "base_branch") -> str | None:
    check_type(option, branch, str | None)
    if branch is None:
        return None
    name = branch.strip().removeprefix("refs/heads/")
    if not 0 < len(name) <= 255 or re.search(_NOT_IN_BRANCH, name):
        raise InvalidInput(
            f"{option} {branch!r:.80} is not a branch's name. Give one such as 'main', of at "
            "most 255 characters."
        )
    return name
