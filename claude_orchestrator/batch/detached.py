"""A batch in a process of its own, which outlives its caller.

It is no keeper: it does what a caller would, and each of its tasks has a keeper as usual.
"""

from __future__ import annotations

import contextlib
import fcntl
import io
import os
import pathlib
import pickle
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from claude_orchestrator.errors import CliUnavailable, InvalidInput
from claude_orchestrator.jobs import outliving
from claude_orchestrator.jobs.spawn import STOP_SIGNALS
from claude_orchestrator.tracing import spans, switch

if TYPE_CHECKING:
    from claude_orchestrator.batch.runner import Call

_STARTED = b"started\n"


class _Pickler(pickle.Pickler):
    """An option may be any mapping, string or path, of a class that only the caller has."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Mapping):
            return dict, (dict(value),)
        if isinstance(value, str):
            return str, (str.__str__(value),)
        if isinstance(value, os.PathLike):
            return pathlib.Path, (os.fspath(value),)
        return NotImplemented


def pickled(value: object) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InvalidInput(
            f"With detach=True the options go to another process, and one cannot: {error}. Pass "
            "plain lists, dicts and strings."
        ) from error
    return file.getvalue()


def start_detached(call: Call, lock: int) -> None:
    """Return once the process runs. It holds the batch's lock from then on."""
    key, work = call.folder.key, pickled((call, lock, spans.current()))
    with open(call.folder.log, "ab") as log:
        process = outliving.start(__name__, key, stdout=subprocess.PIPE, stderr=log, held=[lock])
    assert process.stdout
    try:
        with contextlib.suppress(BrokenPipeError):
            outliving.send(process, work)
        if process.stdout.readline() != _STARTED:
            raise CliUnavailable(
                f"The process of the detached batch did not start. See {call.folder.log}.",
                code="CLI_SPAWN_FAILED",
            )
    except BaseException:
        process.terminate()
        raise
    finally:
        process.stdout.close()


def main() -> None:
    call, lock, parent = outliving.receive()

    from claude_orchestrator.batch.runner import Runner
    from claude_orchestrator.batch.this_machine import ThisMachine

    runner = Runner(call, ThisMachine(call.folder.key), lambda _: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: runner.ask_to_stop())
    with spans.under(parent):
        runner.start(contextlib.ExitStack())
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), _STARTED)
    runner.ended.wait()
    if switch.is_on():
        # Whoever waits for the batch must not wait for the collector too.
        fcntl.flock(lock, fcntl.LOCK_UN)
        spans.end_all(spans.UNHURRIED_SECONDS)
    # Otherwise the lock is freed by the exit, so whoever waits on it finds this process gone.
    os._exit(0)
