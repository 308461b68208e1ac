"""`claude-orchestrator doctor`."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable

import claude_orchestrator as co
from claude_orchestrator.commands.output import print_json
from claude_orchestrator.errors import CliUnavailable, GitHubError, NotSignedIn, OrchestratorError
from claude_orchestrator.text import printable

_OLDEST_GIT = (2, 31)
_OLDEST_TMUX = (3, 2)
_OLDEST_GH = (2, 23)
_ONLY_FOR_SOME_CALLS = ("gh", "tmux", "sandbox")


def doctor(args: argparse.Namespace) -> int:
    """Check the CLI, sign-in, git, gh, tmux, the sandbox and the store, and say what to mend."""
    checks = {
        "CLI": _cli,
        "sign-in": _sign_in,
        "git": lambda: _program("git", "--version", _OLDEST_GIT),
        "gh": _gh,
        "tmux": lambda: _program("tmux", "-V", _OLDEST_TMUX),
        "sandbox": _sandbox,
        "store": _store,
    }
    findings = [_finding(name, check) for name, check in checks.items()]
    healthy = all(found["ok"] or not found["required"] for found in findings)
    if args.json:
        print_json({"ok": healthy, "checks": findings})
    else:
        for found in findings:
            verdict = "ok" if found["ok"] else "FAIL" if found["required"] else "warn"
            print(f"{verdict:5}{found['name']:9}{printable(str(found['detail']))}")
    return 0 if healthy else 1


def _finding(name: str, check: Callable[[], str]) -> dict[str, object]:
    try:
        ok, detail = True, check()
    except OrchestratorError as error:
        ok, detail = False, str(error)
    return {"name": name, "ok": ok, "required": name not in _ONLY_FOR_SOME_CALLS, "detail": detail}


def _cli() -> str:
    from claude_orchestrator.claude.locate import dotted, find_cli, version_of

    path = find_cli()
    version = version_of(path)
    return f"{dotted(version) if version else 'unknown version'} at {path}"


def _sign_in() -> str:
    from claude_orchestrator.claude.stream.turn import sign_in_advice

    try:
        status = co.auth_status()
    except CliUnavailable:
        raise NotSignedIn("This cannot be checked without the CLI.") from None
    if not status.logged_in:
        raise NotSignedIn(f"Nobody is signed in. {sign_in_advice()}")
    return f"{status.email or status.auth_method} (not tried against the API)"


def _program(name: str, flag: str, oldest: tuple[int, int]) -> str:
    advice = f"Install {name} {oldest[0]}.{oldest[1]} or later, with apt, dnf or brew."
    if not shutil.which(name):
        raise OrchestratorError(f"{name} was not found. {advice}")
    said = subprocess.run([name, flag], capture_output=True, text=True).stdout.strip()
    found = re.search(r"(\d+)\.(\d+)", said)
    if found and (int(found[1]), int(found[2])) < oldest:
        raise OrchestratorError(f"{said} is too old. {advice}")
    return said


def _gh() -> str:
    from claude_orchestrator.github.gh import Gh
    from claude_orchestrator.github.hosts import default_host

    version, host = _program("gh", "--version", _OLDEST_GH).partition(" (")[0], default_host()
    # Unlike "user", this takes the token of an app too, and it costs nothing of the limit.
    try:
        Gh(host, patience=0).get("rate_limit")
    except GitHubError as error:
        # An Enterprise server that has no limits lacks the route.
        if error.status != 404:
            raise
    return f"{version}, signed in to {host}"


def _sandbox() -> str:
    from claude_orchestrator.jobs.bubblewrap import check_available

    check_available(os.environ, socat=True)
    return "a command ran in bubblewrap, and socat is installed"


def _store() -> str:
    from claude_orchestrator.jobs import store

    with store.storing(store.home()), tempfile.TemporaryFile(dir=store.area("drafts")) as probe:
        probe.write(b"probe")
    return f"{store.home()}, {shutil.disk_usage(store.home()).free / 1e9:.1f} GB free"
