"""Starting a job, and the caller's end of the line to its keeper."""

from __future__ import annotations

import contextlib
import json
import marshal
import os
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from claude_orchestrator.errors import CliUnavailable
from claude_orchestrator.jobs import forks, locks, store
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.prune import prune_if_due, schedule_pruning
from claude_orchestrator.jobs.spawn import BOOT_MODULE
from claude_orchestrator.jobs.state import Handover, Private, State
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.records import Record

Handler = Callable[[Any], Any]
Command = tuple[list[str], str, dict[str, str]]

# Freed when the disk fills up, so that the job can still record how it ended.
_RESERVE_BYTES = 128 * 1024
_PACKAGE_PARENT = str(Path(__file__).parents[2])
_BOOT = (
    "import sys; sys.path.insert(0, sys.argv[1]); import claude_orchestrator; del sys.path[0]; "
    f"from {BOOT_MODULE} import main; main()"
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
    """
    draft = JobFolder(store.area("drafts") / state.job_id)
    with contextlib.ExitStack() as stack, store.storing(draft.path):
        stack.callback(shutil.rmtree, draft.path, ignore_errors=True)
        draft.path.mkdir(mode=0o700)
        alive = stack.enter_context(locks.locking(draft.lock))
        assert alive is not None
        os.mkfifo(draft.control, 0o600)
        control = stack.enter_context(forks.opened(draft.control, os.O_RDWR))
        log = stack.enter_context(open(draft.log, "wb"))
        descriptors = [alive, control, *held]
        with forks.held_off():
            line, keeper = _start_keeper(state.job_id, log.fileno(), descriptors)
        try:
            # The files are written while the keeper's interpreter starts.
            schedule_pruning(store.home())
            draft.events.touch()
            draft.reserve.write_bytes(bytes(_RESERVE_BYTES))
            draft.write("spec", spec)
            draft.write("state", state)
            folder = store.publish(draft.path, state.job_id)
            handover = Handover(
                kind=state.kind,
                folder=str(folder.path),
                control=control,
                held=held,
                caller=None if detach else os.getpid(),
                timeout=deadline.seconds,
                began=deadline.began,
                private=private,
            )
            boot = {"path": _import_path(), "descriptors": descriptors, "first": first}
            # The round trip leaves only the exact built-in types that marshal accepts.
            plain = json.loads(json.dumps({**boot, "handover": handover}, default=vars))
            data = marshal.dumps(plain)
            # A keeper that died at once is reported as lost by the first look at the job.
            with contextlib.suppress(ConnectionError):
                line.sendall(len(data).to_bytes(8) + data)
            _CallServer(line, keeper, handlers or {}).start()
        except BaseException:
            line.close()
            keeper.terminate()
            keeper.wait()
            raise
    return folder


def _start_keeper(
    job_id: str, log: int, descriptors: list[int]
) -> tuple[socket.socket, subprocess.Popen[bytes]]:
    ours, theirs = socket.socketpair()
    ours.settimeout(None)
    with theirs:
        theirs.settimeout(None)
        try:
            return ours, subprocess.Popen(
                [sys.executable, "-I", "-c", _BOOT, _PACKAGE_PARENT, job_id],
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


def _import_path() -> list[str]:
    """Where else our dependencies may be, less the script's folder, which Claude may write to."""
    return [entry for entry in sys.path[1:] if isinstance(entry, str) and os.path.isabs(entry)]


class _CallServer(threading.Thread):
    """Holds the line open for as long as the job runs, answers its calls, and reaps the keeper."""

    def __init__(
        self, line: socket.socket, keeper: subprocess.Popen[bytes], handlers: Mapping[str, Handler]
    ) -> None:
        super().__init__(name="claude-orchestrator-calls", daemon=True)
        self._line = line
        self._keeper = keeper
        self._handlers = handlers
        self._sending = threading.Lock()
        self._home = store.home()

    def run(self) -> None:
        with contextlib.suppress(OSError), self._line, self._line.makefile("rb") as calls:
            for call in calls:
                if call.endswith(b"\n"):
                    threading.Thread(target=self._answer, args=[call], daemon=True).start()
        self._keeper.wait()
        prune_if_due(self._home)

    def _answer(self, line: bytes) -> None:
        call = json.loads(line)
        try:
            value = self._handlers[call["name"]](call["payload"])
            reply = json.dumps({"number": call["number"], "value": value})
        except BaseException as error:
            reason = f"The {call['name']} callback failed with {error!r}. Mend it and run again."
            reply = json.dumps({"number": call["number"], "error": reason})
        # The job may have ended while the callback ran.
        with self._sending, contextlib.suppress(OSError):
            self._line.sendall(reply.encode() + b"\n")
