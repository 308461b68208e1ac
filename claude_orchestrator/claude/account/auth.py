"""Who is signed in."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from claude_orchestrator.checking import StrPath
from claude_orchestrator.claude.call import CliCall
from claude_orchestrator.claude.locate import ask_cli, find_cli
from claude_orchestrator.errors import CliFailed
from claude_orchestrator.text import one_line, printable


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
