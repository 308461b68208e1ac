"""A ceiling on what calls made on someone else's behalf may do."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from claude_orchestrator.checking import StrPath, check_type, existing_folder, is_below
from claude_orchestrator.errors import InvalidInput, PolicyRefused
from claude_orchestrator.repository import Repository, without_credentials
from claude_orchestrator.sandbox import Sandbox, chosen_sandbox

_SWITCHES = {"1": True, "true": True, "yes": True, "on": True}
_SWITCHES |= {"": False, "0": False, "false": False, "no": False, "off": False}
_SANDBOX_VARIABLES = ("CLAUDE_MCP_SANDBOX", "CLAUDE_MCP_LOCAL_SANDBOX")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """A limit on what a call may ask for, for use when someone else chooses the options.

    A server that starts runs for its clients passes one as `policy`, and a call that asks for more
    raises `PolicyRefused`. A policy grants nothing: a run still needs `shell=True` to get a shell.

    Attributes:
        roots: The folders that work on this machine may use, with everything below them. If there
            are none, all such work is refused.
        shell: Whether a call may ask for Bash, or for anything else that runs a command.
        repos: The GitHub repositories that a run's `repo` may name, each as "owner/name" or an
            address, and the local checkouts that a cloud session may start from.
        trust: Whether a call may pass `trust=True`.
        usage_stop_percent: Refuse new work once this percentage of the plan's session limit or
            weekly limit is used.
        sandbox: A sandbox that every run and session gets. A call may pass a stricter one.
        publish: Whether work may be pushed and made a pull request.
    """

    roots: Sequence[StrPath] = ()
    shell: bool = False
    repos: Sequence[StrPath] = ()
    trust: bool = False
    usage_stop_percent: int | None = None
    sandbox: bool | Sandbox | None = None
    publish: bool = False

    def __post_init__(self) -> None:
        for name in ("roots", "repos"):
            check_type(name, getattr(self, name), Sequence[StrPath])
        object.__setattr__(
            self, "roots", tuple(str(existing_folder("roots", p)) for p in self.roots)
        )
        object.__setattr__(self, "repos", tuple(map(_repository_or_folder, self.repos)))
        if isinstance(stored := self.sandbox, dict):
            object.__setattr__(self, "sandbox", Sandbox(**stored))
        check_type("sandbox", self.sandbox, bool | Sandbox | None)
        check_type("shell", self.shell, bool)
        check_type("trust", self.trust, bool)
        check_type("publish", self.publish, bool)
        check_type("usage_stop_percent", self.usage_stop_percent, int | None)
        if self.usage_stop_percent is not None and not 1 <= self.usage_stop_percent <= 100:
            raise InvalidInput(
                f"usage_stop_percent must be from 1 to 100, not {self.usage_stop_percent}."
            )

    @classmethod
    def from_env(cls, environ: Mapping[str, str] | None = None) -> Policy:
        """Return the policy that the MCP server's `CLAUDE_MCP_*` variables describe.

        Args:
            environ: The variables to read. The default is this process's environment.

        Raises:
            InvalidInput: A variable has a bad value. The message names it.
        """
        environ = os.environ if environ is None else environ
        roots = _folders("CLAUDE_MCP_LOCAL_ROOTS", _entries(environ, "CLAUDE_MCP_LOCAL_ROOTS"))
        if Path("/") in roots:
            raise InvalidInput("CLAUDE_MCP_LOCAL_ROOTS may not hold '/'. Name project folders.")
        # GitHub repositories may be listed too. A cloud session needs no leave for one.
        repos = [path for path in _entries(environ, "CLAUDE_MCP_REPOS") if path[0] in "/~."]
        sandboxed = [_switch(environ, name) for name in _SANDBOX_VARIABLES]
        return cls(
            roots=roots,
            shell=_switch(environ, "CLAUDE_MCP_LOCAL_ALLOW_SHELL"),
            repos=_folders("CLAUDE_MCP_REPOS", repos),
            trust=_switch(environ, "CLAUDE_MCP_TRUST_CWD"),
            usage_stop_percent=_percent(environ, "CLAUDE_MCP_USAGE_STOP_PERCENT"),
            sandbox=any(sandboxed) or None,
            publish=_switch(environ, "CLAUDE_MCP_ALLOW_PUBLISH"),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return JSON data that `Policy(**data)` accepts."""
        return asdict(self)

    def covers(self, path: StrPath) -> bool:
        """Return whether the path lies in one of the roots, once its links are resolved."""
        return is_below(os.path.realpath(os.path.expanduser(path)), self.roots)

    def check_folder(self, path: StrPath) -> None:
        """Raise `PolicyRefused` unless this folder lies in one of the roots."""
        if not self.roots:
            raise PolicyRefused(
                "The policy has no roots, so local work is off. "
                "Set Policy(roots=[...]) or CLAUDE_MCP_LOCAL_ROOTS.",
                code="LOCAL_RUNS_DISABLED",
            )
        if "\0" in os.fspath(path) or not self.covers(path):
            raise PolicyRefused(
                f"{os.fspath(path)!r} is outside the policy's roots. "
                f"Use a folder in: {', '.join(map(str, self.roots))}."
            )

    def check_shell(self, wanted: str) -> None:
        """Raise `PolicyRefused` unless commands may run.

        Args:
            wanted: What would run a command, such as an option's name, for the error's message.
        """
        if not self.shell:
            raise PolicyRefused(
                f"{wanted} can run commands, and the policy does not allow that. Leave it out, "
                "or set Policy(shell=True) or CLAUDE_MCP_LOCAL_ALLOW_SHELL=1.",
                code="LOCAL_SHELL_DISABLED",
            )

    def sandbox_for(self, asked: bool | Sandbox | None) -> Sandbox | None:
        """Return the sandbox that a call gets if it passes `asked`, or None if it gets none.

        Raises:
            PolicyRefused: `asked` opens a folder or a host that the policy's sandbox does not.
        """
        forced = chosen_sandbox("sandbox", self.sandbox or False)
        if not (forced and isinstance(asked, Sandbox)):
            return forced or chosen_sandbox("sandbox", asked or False)
        allowed = [_spelt_out(path) for path in forced.writable]
        wider = [p for p in asked.writable if not is_below(_spelt_out(p), allowed)]
        for entry in (*wider, *(name for name in asked.domains if name not in forced.domains)):
            raise PolicyRefused(
                f"The policy's sandbox does not open {entry!r}. Leave it out of `sandbox`, or add "
                "it to Policy(sandbox=...).",
                code="SANDBOX_REQUIRED",
            )
        return replace(asked, hidden=list(dict.fromkeys([*forced.hidden, *asked.hidden])))

    def check_sandbox(self, given: Sandbox | None) -> None:
        """Raise `PolicyRefused` unless work that was started with this sandbox meets the policy."""
        required = self.sandbox_for(given)
        if required and not (given and set(required.hidden) <= set(given.hidden)):
            raise PolicyRefused(
                "The work was started without the sandbox that the policy requires, and cannot be "
                "given one now. Start it again under this policy.",
                code="SANDBOX_REQUIRED",
            )

    def check_trust(self) -> None:
        """Raise `PolicyRefused` unless a call may pass `trust=True`."""
        if not self.trust:
            raise PolicyRefused(
                "The policy does not allow trust=True. Trust the folder by running `claude` in "
                "it once, or set Policy(trust=True) or CLAUDE_MCP_TRUST_CWD=1.",
                code="WORKSPACE_NOT_TRUSTED",
            )

    def check_publish(self) -> None:
        """Raise `PolicyRefused` unless work may be published."""
        if not self.publish:
            raise PolicyRefused(
                "The policy does not allow publishing. Set Policy(publish=True) or "
                "CLAUDE_MCP_ALLOW_PUBLISH=1, both where the work runs and where it is published.",
                code="PUBLISH_DISABLED",
            )

    def _check_repository(self, repository: Repository, default_host: str) -> None:
        listed = (Repository.on_any_host(str(entry), default_host) for entry in self.repos)
        if not any(other and other.identity == repository.identity for other in listed):
            raise PolicyRefused(
                f"{repository.slug} on {repository.host} is not one of the policy's repos. Add it "
                "to Policy(repos=[...]), as an address if a folder has that name."
            )


def _repository_or_folder(entry: StrPath) -> str:
    """Parse an entry of `repos`. If it could be a repository or a folder, it is the folder."""
    if isinstance(entry, str) and not os.path.isdir(entry) and Repository.on_any_host(entry):
        return without_credentials(entry.strip())
    return str(existing_folder("repos", entry))


def _spelt_out(path: StrPath) -> Path:
    """A relative path may hold links that only its folder can tell, so it only equals itself."""
    path = os.path.expanduser(path)
    return Path(os.path.realpath(path) if os.path.isabs(path) else os.fsencode(path).hex())


def _entries(environ: Mapping[str, str], name: str) -> list[str]:
    entries = (entry.strip().strip("'\"") for entry in environ.get(name, "").split(","))
    return [entry for entry in entries if entry]


def _folders(name: str, entries: list[str]) -> list[Path]:
    for entry in entries:
        if not os.path.isabs(os.path.expanduser(entry)):
            raise InvalidInput(f"{name} holds {entry!r}. Give each folder as an absolute path.")
    return [existing_folder(name, entry) for entry in entries]


def _switch(environ: Mapping[str, str], name: str) -> bool:
    word = environ.get(name, "").strip().lower()
    if word not in _SWITCHES:
        raise InvalidInput(f"{name} is {environ[name]!r}. Use 1, true or yes, or 0, false or no.")
    return _SWITCHES[word]


def _percent(environ: Mapping[str, str], name: str) -> int | None:
    digits = environ.get(name, "").strip().removesuffix("%").strip()
    if not digits:
        return None
    if not (digits.isdecimal() and len(digits) <= 3 and 1 <= int(digits) <= 100):
        raise InvalidInput(f"{name} is {environ[name]!r}. Use a whole number from 1 to 100.")
    return int(digits)
