"""The keeper's first moments: hear the caller, start the first child, then load the rest."""

from __future__ import annotations

import gc
import marshal
import os
import sys

from claude_orchestrator.jobs.spawn import CALLER_SOCKET, JOB_MARKER, Child, prepare_keeper, spawn


def main() -> None:
    # At the usual threshold, collections take a tenth of the time of the imports, and free nothing.
    gc.set_threshold(50_000)
    prepare_keeper()
    start = marshal.loads(_receive(int.from_bytes(_receive(8))))
    for descriptor in start["descriptors"]:
        os.set_inheritable(descriptor, False)
    folder = start["handover"]["folder"]
    os.environ[JOB_MARKER] = os.path.basename(folder)
    # The caller's may be relative to a folder that we are not in.
    os.environ["CLAUDE_ORCHESTRATOR_HOME"] = os.path.dirname(os.path.dirname(folder))
    first: Child | OSError | None = None
    if start["first"]:
        try:
            first = spawn(*start["first"])
        except OSError as error:
            first = error

    import site

    site.main()  # The caller has put this off with -S.
    sys.path += [entry for entry in start["path"] if entry not in sys.path]

    from claude_orchestrator.jobs import cores
    from claude_orchestrator.jobs.keeper import Keeper
    from claude_orchestrator.jobs.state import Handover
    from claude_orchestrator.records import from_json

    cores.allow_forks()
    Keeper(from_json(Handover, start["handover"]), first).run()
    # The job's own lock is freed by the exit, so whoever waits on it finds this process gone.
    os._exit(0)


def _receive(size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        chunk = os.read(CALLER_SOCKET, size - len(data))
        if not chunk:
            sys.exit("The caller went away before the job had started.")
        data += chunk
    return bytes(data)
