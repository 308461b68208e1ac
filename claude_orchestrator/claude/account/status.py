"""Which CLI and store this process would use, and who is signed in."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from claude_orchestrator.checking import StrPath
from claude_orchestrator.claude.locate import ask_cli, dotted, find_cli, locate, version_of
from claude_orchestrator.errors import CliFailed, CliUnavailable
from claude_orchestrator.jobs import store
from claude_orchestrator.text import one_line, printable


@dataclass(frozen=True)
class CliCall:
    """What was run, and the end of what it printed, without terminal controls.

    Attributes:
        argv: The command line, the program first.
        exit_code: None while the CLI runs, and if it stayed open until we closed it.
    """

    argv: list[str]
    exit_code: int | None
    stdout: str = field(default="", repr=False)
    stderr: str = field(default="", repr=False)


@dataclass(frozen=True)
class Installation:
    """What was found. A CLI that is too old is named all the same.

    Attributes:
        claude: The CLI's path; None if there is none that can be run.
        claude_version: Such as "2.1.358"; None if the CLI does not say.
        store: The folder for jobs, which is made on first use.
    """

    claude: Path | None
    claude_version: str | None
    store: Path


def installation() -> Installation:
    """Find the CLI and the store. A missing CLI is an answer, not an error."""
    try:
        path = locate()
        version = version_of(path)
    except CliUnavailable:
        return Installation(None, None, store.home())
    return Installation(Path(path), dotted(version) if version else None, store.home())


@dataclass(frozen=True)
class AuthStatus:
    """What `claude auth status` says. It does not try the credentials against the API."""

    logged_in: bool
    auth_method: str | None
    api_provider: str | None
    email: str | None
    org_name: str | None
    subscription_type: str | None
    cli: CliCall = field(repr=False)


def auth_status(*, claude: StrPath | None = None) -> AuthStatus:
    """Ask the CLI who is signed in. Being signed out is an answer, not an error."""
    argv = [find_cli(claude), "auth", "status"]
    answer = ask_cli(argv, timeout=10)
    stdout, stderr = (printable(text)[-4000:] for text in (answer.stdout, answer.stderr))
    cli = CliCall(argv, answer.returncode, stdout, stderr)
    try:
        fields = json.loads(answer.stdout)
    except (ValueError, RecursionError):
        fields = None
    if not (isinstance(fields, dict) and isinstance(fields.get("loggedIn"), bool)):
        raise CliFailed(
            "`claude auth status` did not say whether anyone is signed in. It printed "
            f"{one_line(answer.stdout + answer.stderr, 300)!r}. Try it in a terminal.",
            code="OUTPUT_PARSE_FAILED",
            result=cli,
        )
    return AuthStatus(
        logged_in=fields["loggedIn"],
        auth_method=fields.get("authMethod"),
        api_provider=fields.get("apiProvider"),
        email=fields.get("email"),
        org_name=fields.get("orgName"),
        subscription_type=fields.get("subscriptionType"),
        cli=cli,
    )


def sign_in_of(env: Mapping[str, str]) -> str:
    """What pays for a CLI with this environment, if it reports no API key. It holds no secret."""
    for provider in ("bedrock", "vertex", "foundry"):
        if env.get(f"CLAUDE_CODE_USE_{provider.upper()}", "").lower() in ("1", "true", "yes", "on"):
            return provider
    return next(filter(env.get, ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")), "login")
