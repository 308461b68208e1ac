"""Starting a job and its keeper."""

from __future__ import annotations

import contextlib
import json
import marshal
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from claude_orchestrator import loops
from claude_orchestrator.errors import CliUnavailable
from claude_orchestrator.jobs import forks, store
from claude_orchestrator.jobs.call_server import Handler, Line, serve
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.drafting import Draft
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.prune import schedule_pruning
from claude_orchestrator.jobs.spawn import BOOT_MODULE
from claude_orchestrator.jobs.state import Handover, Private, State
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.records import Record

S = TypeVar("S", bound=State)
Command = tuple[list[str], str, dict[str, str]]

_PACKAGE_PARENT = str(Path(__file__).parents[2])
_BOOT = (
    "import sys; sys.path.insert(0, sys.argv[1]); import claude_orchestrator; del sys.path[0]; "
    "from {} import main; main()"
)


def launch(
    state: State,
    spec: Record,
    private: Private,
    deadline: Deadline,
    *,
    detach: bool = False,
    first: Command | None = None,
    held: Sequence[int] = (),
    handlers: Mapping[str, Handler] | None = None,
    loop: loops.Loop = None,
) -> JobFolder:
    """Make a job's folder and start its keeper.

    Args:
        state: The job's first state, whose `kind` chooses the driver.
        spec: What the driver is to do, which is stored.
        private: What else the driver needs, which is never stored.
        deadline: When the job is stopped.
        detach: Let the job outlive this process.
        first: The argv, folder and environment of a child to start before the driver loads.
        held: Descriptors from `locks.holding`, which the keeper holds until it ends.
        handlers: What `Keeper.call` reaches. Each call runs in a thread of its own.
        loop: The event loop that the handlers need, if any does.
    """
    with contextlib.ExitStack() as stack, store.storing(store.home()):
        draft = Draft(state.job_id, stack)
        log = stack.enter_context(open(draft.folder.log, "wb"))
        descriptors = [draft.alive, draft.control, *held]
        with forks.held_off():
            line, keeper = _start_keeper(state.job_id, log.fileno(), descriptors)
        try:
            # The files are written while the keeper's interpreter starts.
            schedule_pruning(store.home())
            folder = draft.publish(state, spec)
            handover = Handover(
                kind=state.kind,
                folder=str(folder.path),
                control=draft.control,
                held=held,
                caller=None if detach else os.getpid(),
                timeout=deadline.seconds,
                began=deadline.began,
                private=private,
            )
            boot = {"path": import_path(), "descriptors": descriptors, "first": first}
            # The round trip leaves only the exact built-in types that marshal accepts.
            plain = json.loads(json.dumps({**boot, "handover": handover}, default=vars))
            data = marshal.dumps(plain)
            # A keeper that died at once is reported as lost by the first look at the job.
            with contextlib.suppress(ConnectionError):
                line.sendall(len(data).to_bytes(8) + data)
            if loop:
                loops.by_job[state.job_id] = loop
            serve(Line(state.job_id, line, keeper, handlers or {}))
        except BaseException:
            line.close()
            keeper.terminate()
            keeper.wait()
            raise
    return folder


@contextlib.contextmanager
def short_job(state: S, spec: Record, private: Private, deadline: Deadline) -> Iterator[JobLink[S]]:
    """A job that is a step of some call. It is stopped and deleted when the block ends."""
    link = JobLink(launch(state, spec, private, deadline), type(state))
    try:
        yield link
    finally:
        link.cancel()
        # The rename makes it vanish at once from the lists that others are reading.
        with store.storing(link.folder.path):
            gone = link.folder.path.rename(store.area("drafts") / link.job_id)
        shutil.rmtree(gone, ignore_errors=True)


def _start_keeper(
    job_id: str, log: int, descriptors: list[int]
) -> tuple[socket.socket, subprocess.Popen[bytes]]:
    ours, theirs = socket.socketpair()
    ours.settimeout(None)
    with theirs:
        theirs.settimeout(None)
        try:
            return ours, subprocess.Popen(
                [*python_for(BOOT_MODULE, "-S"), job_id],
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                cwd="/",
                pass_fds=descriptors,
                start_new_session=True,
            )
        except OSError as error:
            ours.close()
            raise CliUnavailable(
                f"The job's keeper ({sys.executable}) could not be started: {error.strerror}. "
                "Check the limits on processes, memory and open files.",
                code="CLI_SPAWN_FAILED",
            ) from error


def python_for(module: str, *flags: str) -> list[str]:
    """The command that runs `main` in a module of ours, and imports nothing from its folder."""
    return [sys.executable, "-I", *flags, "-c", _BOOT.format(module), _PACKAGE_PARENT]


def import_path() -> list[str]:
    """Where else our dependencies may be, less the script's folder, which Claude may write to."""
    return [entry for entry in sys.path[1:] if isinstance(entry, str) and os.path.isabs(entry)]
