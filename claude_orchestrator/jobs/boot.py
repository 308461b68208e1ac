"""The keeper's first moments: read the orders, start the first child, then load the rest."""

from __future__ import annotations

import gc
import marshal
import os
import signal
import sys

from claude_orchestrator.jobs.spawn import JOB_MARKER, Child, adopt_orphans, spawn

CALLER_SOCKET = 0
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main() -> None:
    # At the usual threshold, collections take a tenth of the time of the imports, and free nothing.
    gc.set_threshold(50_000)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    orders = marshal.loads(_receive(int.from_bytes(_receive(8))))
    for descriptor in orders["descriptors"]:
        os.set_inheritable(descriptor, False)
    os.environ[JOB_MARKER] = os.path.basename(orders["folder"])
    adopt_orphans()
    first: Child | OSError | None = None
    if orders["first"]:
        try:
            first = spawn(*orders["first"])
        except OSError as error:
            first = error
    sys.path += [entry for entry in orders["path"] if entry not in sys.path]

    from claude_orchestrator.jobs.keeper import Keeper

    Keeper(orders, first).run()
    # Locks are freed by the exit, so whoever waits on one finds this process gone.
    os._exit(0)


def _receive(size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        chunk = os.read(CALLER_SOCKET, size - len(data))
        if not chunk:
            sys.exit("The caller went away before the job had started.")
        data += chunk
    return bytes(data)
