"""One call of the CLI as a job: starting it, running it on pipes, and reading its record."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable

from claude_orchestrator.claude.call import CliCall
from claude_orchestrator.claude.locate import spawn_failed
from claude_orchestrator.claude.screen.cloud_output import plain
from claude_orchestrator.cloud.spec import CloudKeeper, CloudSpec, CloudState
from claude_orchestrator.errors import DeadlineExceeded
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.launch import launch
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.spawn import spawn
from claude_orchestrator.jobs.state import Private
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.text import Tail
from claude_orchestrator.workspace.git import REDIRECTING_VARIABLES

DEFAULT_TIMEOUT = 300
# Without these the CLI runs the repository's hooks and servers here, even to start a cloud session.
USER_SETTINGS_ONLY = ("--setting-sources=user", "--strict-mcp-config")
# How long a CLI that has said what we need may take to exit by itself.
EXIT_GRACE_SECONDS = 1.0
KEPT_CHARACTERS = 4000
_READ_BYTES = 1 << 20


def environment() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if k not in REDIRECTING_VARIABLES}


def run_short_job(
    state: CloudState, spec: CloudSpec, timeout: float | None, stdin: str = ""
) -> tuple[CloudState, CliCall]:
    """Run a short call under a keeper, for its deadline and clean-up, and keep no job of it."""
    private = Private(env=environment(), stdin=stdin)
    link = JobLink(launch(state, spec, private, Deadline(timeout)), CloudState)
    try:
        state, call = link.wait(), recorded_call(link.folder)
        if error := link.error(call):
            raise error
        assert call is not None
        return state, call
    finally:
        link.cancel()
        # The rename makes it vanish at once from the lists that others are reading.
        with store.storing(link.folder.path):
            gone = link.folder.path.rename(store.area("drafts") / link.job_id)
        shutil.rmtree(gone, ignore_errors=True)


def recorded_call(folder: JobFolder) -> CliCall | None:
    return folder.read("cli", CliCall) if folder.has("cli") else None


def record_call(
    keeper: CloudKeeper, argv: list[str], exit_code: int | None, stdout: str, stderr: str = ""
) -> None:
    call = CliCall(argv, exit_code, stdout[-KEPT_CHARACTERS:], stderr[-KEPT_CHARACTERS:])
    store.write_json(keeper.folder.path / "cli.json", call)


def run_piped(
    keeper: CloudKeeper,
    argv: list[str],
    cwd: str,
    *,
    stdin: str = "",
    said_enough: Callable[[str], object] = lambda _: False,
    timeout: float | None = None,
    on_end: Callable[[CliCall], None] = lambda _: None,
) -> CliCall:
    """Run a program to its end, or until it has said enough. `on_end` is called whatever happens.

    `said_enough` is given its stdout so far.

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
        if keeper.wait(lambda: child.exit_code is not None or said_enough(stdout.text()), timeout):
            # The answer came in time, however late the exit is.
            with contextlib.suppress(DeadlineExceeded):
                keeper.wait(lambda: child.exit_code is not None, EXIT_GRACE_SECONDS)
    finally:
        exit_code = child.exit_code
        keeper.children.stop(child)
        call = CliCall(argv, exit_code, plain(stdout.text()), plain(stderr.text()))
        on_end(call)
    return call


def recording(keeper: CloudKeeper) -> Callable[[CliCall], None]:
    """An `on_end` that makes the call the job's record."""
    return lambda call: record_call(keeper, call.argv, call.exit_code, call.stdout, call.stderr)
