"""Calling the CLI for a cloud job, and storing what it printed."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import replace

from claude_orchestrator.claude.account.status import CliCall
from claude_orchestrator.claude.locate import spawn_failed
from claude_orchestrator.claude.screen.cloud_output import plain
from claude_orchestrator.claude.start.settings import no_other_servers
from claude_orchestrator.cloud.spec import CloudKeeper, CloudSpec, CloudState
from claude_orchestrator.errors import DeadlineExceeded
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.launch import short_job
from claude_orchestrator.jobs.spawn import spawn
from claude_orchestrator.jobs.state import Private
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.text import Tail
from claude_orchestrator.workspace.git import REDIRECTING_VARIABLES

DEFAULT_TIMEOUT = 300
# How long a CLI that has said what we need may take to exit by itself.
EXIT_GRACE_SECONDS = 1.0
_KEPT_CHARACTERS = 4000
_READ_BYTES = 1 << 20


def user_settings_only() -> list[str]:
    """Without these flags the CLI runs the repository's hooks and servers here, for any call."""
    return ["--setting-sources=user", *no_other_servers()]


def environment() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if k not in REDIRECTING_VARIABLES}


def run_short_job(
    state: CloudState, spec: CloudSpec, timeout: float | None, stdin: str = ""
) -> tuple[CloudState, CliCall]:
    """Run a job to its end, and delete it. Its keeper enforces the timeout and cleans up."""
    private = Private(env=environment(), stdin=stdin)
    with short_job(state, spec, private, Deadline(timeout)) as link:
        state, call = link.wait(), recorded_call(link.folder)
        if error := link.error(call):
            raise error
        assert call is not None
        return state, call


def recorded_call(folder: JobFolder) -> CliCall | None:
    return folder.read("cli", CliCall) if folder.has("cli") else None


def record_call(keeper: CloudKeeper, call: CliCall) -> None:
    stdout, stderr = call.stdout[-_KEPT_CHARACTERS:], call.stderr[-_KEPT_CHARACTERS:]
    store.write_json(keeper.folder.path / "cli.json", replace(call, stdout=stdout, stderr=stderr))


def run_piped(
    keeper: CloudKeeper,
    argv: list[str],
    cwd: str,
    *,
    stdin: str = "",
    said_enough: Callable[[str], object],
) -> CliCall:
    """Run a program to its end, or until it has said enough.

    `said_enough` is given its stdout so far. The call is stored whatever happens.

    Raises:
        CliUnavailable: It could not be started.
    """
    keeper.check()
    stdout, stderr = Tail(_READ_BYTES), Tail(_READ_BYTES)
    try:
        child = spawn(argv, cwd, keeper.private.env)
    except OSError as error:
        raise spawn_failed(error) from error
    keeper.children.add(child, stdout.add, stderr.add)
    keeper.children.send(child, stdin.encode(errors="replace"), last=True)
    try:
        keeper.wait(lambda: child.exit_code is not None or said_enough(stdout.text()))
        # The answer came in time, however late the exit is.
        with contextlib.suppress(DeadlineExceeded):
            keeper.wait(lambda: child.exit_code is not None, EXIT_GRACE_SECONDS)
    finally:
        exit_code = child.exit_code
        keeper.children.stop(child)
        call = CliCall(argv, exit_code, plain(stdout.text()), plain(stderr.text()))
        record_call(keeper, call)
    return call
