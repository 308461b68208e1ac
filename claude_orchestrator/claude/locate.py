"""Finding the CLI, and making sure that it is new enough."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from claude_orchestrator.checking import StrPath
from claude_orchestrator.errors import CliUnavailable, DeadlineExceeded
from claude_orchestrator.jobs.programs import probe

# The first version that reports a turn's own cost. `nox -s oldest` runs the contract tests on it.
OLDEST_VERSION = (2, 1, 309)
INSTALL_ADVICE = (
    "Install Claude Code (https://code.claude.com/docs/en/setup) or this package's `claude` extra, "
    "or name the program with CLAUDE_BIN."
)
_USUAL_PLACES = (
    "~/.local/bin/claude",
    "~/.claude/local/claude",
    "~/.npm-global/bin/claude",
    "/opt/homebrew/bin/claude",
    "/usr/local/bin/claude",
)


def find_cli(chosen: StrPath | None = None) -> str:
    """The absolute path of a CLI that we can drive."""
    path = locate(chosen)
    version = version_of(path)
    if version is not None and version < OLDEST_VERSION:
        raise CliUnavailable(
            f"{path} is Claude Code {dotted(version)}, and {dotted(OLDEST_VERSION)} or later is "
            "needed. Run `claude update`.",
            code="CLI_TOO_OLD",
        )
    return path


def locate(chosen: StrPath | None = None) -> str:
    """The CLI's path, whatever its version. One that was named is never swapped for another."""
    if named := chosen or os.environ.get("CLAUDE_BIN"):
        if found := _executable(named):
            return found
        source = "claude=" if chosen else "CLAUDE_BIN"
        raise CliUnavailable(
            f"{source} names {os.fspath(named)!r}, which is not a program that can be run. "
            "Correct it, or leave it out to search for the CLI."
        )
    found = next(filter(None, map(_executable, ("claude", *_USUAL_PLACES))), None) or bundled_cli()
    if found is None:
        raise CliUnavailable(f"The Claude Code CLI was not found. {INSTALL_ADVICE}")
    return found


def typed_name() -> str:
    """What a person types to start the CLI. The copy of the `claude` extra is not on PATH."""
    with contextlib.suppress(CliUnavailable):
        if (path := locate()) != _executable("claude"):
            return shlex.quote(path)
    return "claude"


def spawn_failed(error: OSError) -> CliUnavailable:
    return CliUnavailable(
        f"{error.filename} could not be started: {error.strerror}. Run `claude-orchestrator "
        "doctor` to check the installation.",
        code="CLI_SPAWN_FAILED",
    )


def bundled_cli() -> str | None:
    """The copy in the claude-agent-sdk wheel, found without that package's slow import."""
    spec = importlib.util.find_spec("claude_agent_sdk")
    if spec is None or spec.origin is None:
        return None
    return _executable(Path(spec.origin).with_name("_bundled") / "claude")


def version_of(path: str) -> tuple[int, ...] | None:
    """The CLI's version, or None if it does not say, as a wrapper script may not."""
    status = os.stat(path)
    return _ask_version(path, status.st_mtime_ns, status.st_size)


def dotted(version: Sequence[int]) -> str:
    return ".".join(map(str, version))


def ask_cli(
    argv: Sequence[str], *, timeout: float, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a short command of the CLI that starts no work, such as `auth status`."""
    try:
        return probe(argv, timeout, env)
    except subprocess.TimeoutExpired:
        raise DeadlineExceeded(
            f"`{' '.join(argv)}` gave no answer in {timeout:g} s. Try it in a terminal."
        ) from None
    except OSError as error:
        raise spawn_failed(error) from error


@functools.cache
def _ask_version(path: str, *_identity: int) -> tuple[int, ...] | None:
    try:
        answer = ask_cli([path, "--version"], timeout=5).stdout
    except DeadlineExceeded:
        return None
    found = re.search(r"^(\d+)\.(\d+)\.(\d+)", answer, re.MULTILINE)
    return tuple(map(int, found.groups())) if found else None


def _executable(name: StrPath) -> str | None:
    found = None if "\0" in os.fspath(name) else shutil.which(os.path.expanduser(name))
    return found and os.path.abspath(found)
