"""Which CLI and store this process would use, and who is signed in."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

from claude_orchestrator.checking import StrPath
from claude_orchestrator.claude.locate import ask_cli, dotted, find_cli, locate, version_of
from claude_orchestrator.errors import CliFailed, CliUnavailable
from claude_orchestrator.jobs import store
from claude_orchestrator.text import one_line, printable


@dataclass(frozen=True)
class CliCall:
    """One call of the CLI, and what it printed, for finding out why something went wrong.

    Attributes:
        argv: The command line, with the program first.
        exit_code: Its exit code. It is None while the CLI runs, and if the library had to close it.
        stdout: The end of its standard output, without terminal controls.
        stderr: The end of its error output, without terminal controls.
    """

    argv: list[str]
    exit_code: int | None
    stdout: str = field(default="", repr=False)
    stderr: str = field(default="", repr=False)


@dataclass(frozen=True)
class Installation:
    """The Claude Code program and the store that this process would use.

    Attributes:
        claude: The program's path, even if it is too old. It is None if none can be run.
        claude_version: Its version, such as "2.1.358", or None if that is not known.
        store: The folder that holds the jobs. It is made on first use.
    """

    claude: Path | None
    claude_version: str | None
    store: Path


def installation() -> Installation:
    """Return which Claude Code program and store are in use. A missing program raises nothing."""
    try:
        path = locate()
        version = version_of(path)
    except CliUnavailable:
        return Installation(None, None, store.home())
    return Installation(Path(path), dotted(version) if version else None, store.home())


@dataclass(frozen=True)
class AuthStatus:
    """Who is signed in, according to `claude auth status`.

    The credentials are not tried against the API. A field that the CLI does not report is None.

    Attributes:
        logged_in: Whether the CLI has credentials.
        auth_method: The CLI's word for the kind of sign-in.
        api_provider: The CLI's word for who serves the model.
        email: The account's e-mail address.
        org_name: The name of the account's organization.
        subscription_type: The account's plan.
        cli: The call of the CLI that said so.
    """

    logged_in: bool
    auth_method: str | None
    api_provider: str | None
    email: str | None
    org_name: str | None
    subscription_type: str | None
    cli: CliCall = field(repr=False)


def auth_status(*, claude: StrPath | None = None) -> AuthStatus:
    """Ask the CLI who is signed in. If nobody is, `logged_in` is False and nothing is raised.

    Args:
        claude: The path of the Claude Code program. By default it is looked for.

    Raises:
        CliUnavailable: The CLI is missing or too old.
        CliFailed: Its answer cannot be read.
    """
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
