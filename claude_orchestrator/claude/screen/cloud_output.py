"""What the CLI prints about cloud sessions, and which of our errors a failure is."""

from __future__ import annotations

import re
from dataclasses import dataclass

from claude_orchestrator import errors
from claude_orchestrator.claude.locate import typed_name
from claude_orchestrator.text import parse_line, printable

SESSION_ID = r"(?:session|cse)_[A-Za-z0-9][A-Za-z0-9_-]{0,190}"

_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
_MOVES_RIGHT = re.compile(r"\x1b\[[0-9]*[GC]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
# The character after the id shows that all of it has arrived.
_NAMES_SESSION = re.compile(
    rf"(?:Session ID: |claude\.ai/code/|--teleport[ =])({SESSION_ID})(?=[^A-Za-z0-9_-])"
)
_TITLE = re.compile(r"^\W*Created (?:cloud|remote) session:(.*)", re.MULTILINE)
_NOTICE = re.compile(
    r"^.*(?:Branch \S+ is not on GitHub|Left on this machine:|\bWarning:).*(?:\n +\S.*)*",
    re.MULTILINE,
)
_WANTED_BRANCH = re.compile(r"Switching to branch '(.+)'\.\.\.")
_BRANCH = re.compile(r"Branch after checkout: '(.+)'")
_TELEPORT_FAILED = re.compile(
    r"(?:Teleport failed:|Failed to resume teleport|Invalid branch name from cloud session).*"
)
_SIGNED_OUT = re.compile(
    r"claude\.ai sign-in|Unable to get organization UUID|authentication with a Claude\.ai account"
    r"|Remote Control session expired|Please run /login|Not logged in"
)
_UNAVAILABLE = re.compile(r"Cloud sessions (aren't available|are disabled)")


@dataclass(frozen=True)
class Creation:
    """What `claude --cloud` has said so far."""

    session_id: str | None
    title: str | None
    warnings: list[str]


@dataclass(frozen=True)
class Teleport:
    """What the debug log of `claude --teleport` says."""

    wanted_branch: str | None
    branch: str | None
    failure: str | None


def session_url(session_id: str) -> str:
    return f"https://claude.ai/code/{session_id}"


def plain(text: str) -> str:
    """The text without terminal controls. Words that were placed by column stay apart."""
    return printable(_CONTROL.sub("", _SEQUENCE.sub("", _MOVES_RIGHT.sub(" ", text))))


def read_creation(screen: str, description: str) -> Creation:
    """The CLI may show the description, so what that holds is not taken for the CLI's word."""
    ids = [found for found in _NAMES_SESSION.findall(screen) if found not in description]
    titles = _TITLE.findall(screen)
    notices = [" ".join(notice.split()) for notice in _NOTICE.findall(_TITLE.sub("", screen))]
    quoted = " ".join(description.split())
    return Creation(
        session_id=ids[0] if ids else None,
        title=titles[-1].strip() if titles else None,
        warnings=[notice for notice in notices if re.sub(r"^\W+", "", notice) not in quoted],
    )


def read_delivery(stdout: str) -> tuple[bool, str | None]:
    """Whether the CLI confirmed a message, and the reason that it gave if it did not."""
    for line in (stdout, *stdout.splitlines()):
        match parse_line(line.encode(errors="replace")):
            case {"ok": True}:
                return True, None
            case {"ok": False, **rest}:
                return False, str(rest.get("error") or "It gave no reason.")
    return "Sent to cloud session." in stdout, None


def read_teleport(log: str) -> Teleport:
    wanted, branch, failure = (
        next(reversed(pattern.findall(log)), None)
        for pattern in (_WANTED_BRANCH, _BRANCH, _TELEPORT_FAILED)
    )
    return Teleport(wanted, branch, failure)


def last_logged_error(log: str) -> str | None:
    return next(reversed(re.findall(r"\[ERROR\] (.+)", log)), None)


def announced_pull_request(output: str, slug: str) -> tuple[int, str] | None:
    """The last pull request in this repository that the output says was opened."""
    address = rf"https://github\.com/{re.escape(slug)}/pull/([0-9]{{1,9}})\b"
    opened = rf"(?:opened|created) (?:a )?(?:PR|pull request)\b.{{0,200}}?({address})"
    found = re.findall(opened, output, re.IGNORECASE)
    return (int(found[-1][1]), found[-1][0]) if found else None


def cloud_failure(doing: str, said: str, exit_code: int | None) -> errors.OrchestratorError:
    """The error for what the CLI said. `doing` completes "The CLI could not ..."."""
    reason = plain(said).strip()[-2000:] or f"It gave no reason (exit code {exit_code})."
    message, words = f"The CLI could not {doing}: {reason}\n", " ".join(reason.split())
    if _SIGNED_OUT.search(words):
        advice = f"Run `{typed_name()} auth login`; an API key is not enough."
        return errors.NotSignedIn(message + advice)
    if "Session not found" in words:
        return errors.SessionNotFound(f"{message}Check the id, and who is signed in.")
    if "is archived" in words:
        return errors.CloudError(f"{message}Start a new session.", code="SESSION_ARCHIVED")
    if _UNAVAILABLE.search(words) or "Access denied" in words:
        advice = "Check the provider, and what the account may use."
        return errors.CloudError(message + advice, code="CLOUD_UNAVAILABLE")
    if "requires an interactive terminal" in words:
        advice = "If `claude` is a wrapper, it must leave the CLI's terminal in place."
        return errors.CliUnavailable(message + advice, code="PTY_UNAVAILABLE")
    return errors.CloudError(f"{message}Mend that, or try again.", code="CLI_EXIT_NONZERO")
