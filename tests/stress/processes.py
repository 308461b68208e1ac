"""The processes of a stress test: a worker for each scenario, and a caller that can be killed."""

import contextlib
import gc
import multiprocessing
import os
import threading
import time
import traceback

import psutil

import claude_orchestrator as co
from tests.stress.findings import INTERNAL, LEAKS, STUCK

# Nothing here takes a tenth as long unless it is stuck.
PATIENCE = 120


def in_worker(produce, *arguments):
    """Yields what `produce` yields in a fresh process, and raises if that dies or falls silent.

    A scenario's model, store and GitHub are in the environment, so two cannot share a process. It
    also keeps the cost of a scenario the same however many came before it.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.stress.preloaded"])
    ours, theirs = context.Pipe(duplex=False)
    worker = context.Process(target=_send_all, args=[theirs, produce, arguments])
    worker.start()
    theirs.close()
    try:
        while True:
            if not ours.poll(4 * PATIENCE):
                raise WorkerFailed(STUCK, "the scenario never ended")
            try:
                item = ours.recv()
            except EOFError:
                raise WorkerFailed(INTERNAL, "the scenario's process died") from None
            if item is None:
                return
            if isinstance(item, WorkerFailed):
                raise item
            yield item
    finally:
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(worker.pid).children(recursive=True):
                process.kill()
        worker.kill()
        worker.join()
        worker.close()
        ours.close()


class WorkerFailed(Exception):
    """Its arguments are a finding."""


def _send_all(pipe, produce, arguments):
    try:
        for item in produce(*arguments):
            pipe.send(item)
        pipe.send(None)
    except Exception:
        pipe.send(WorkerFailed(INTERNAL, traceback.format_exc()))


class Caller:
    """A process that makes one call.

    Attributes:
        error: After `wait`, why the call did not return, if it did not.
    """

    def __init__(self, call):
        self.error = None
        self._report, theirs = multiprocessing.Pipe(duplex=False)
        self._process = multiprocessing.get_context("fork").Process(
            target=_call_and_report, args=[call, theirs]
        )
        self._process.start()
        theirs.close()

    @property
    def is_calling(self):
        return not self._report.poll()

    def kill(self):
        self._process.kill()

    def wait(self):
        """Returns the findings."""
        self.error, findings = "it was killed", [(STUCK, "the call never returned")]
        if self._report.poll(PATIENCE):
            findings = []
            with contextlib.suppress(EOFError):
                self.error, findings = self._report.recv()
        self.kill()
        self._process.join()
        self._report.close()
        return findings


def _call_and_report(call, pipe):
    before, error, findings = _resources(), None, []
    try:
        call()
    except co.OrchestratorError as raised:
        error = f"{raised.code}: {raised}"
        findings += [(INTERNAL, error)] if raised.code == "INTERNAL_ERROR" else []
    except Exception:
        error = traceback.format_exc()
        findings.append((INTERNAL, error))
    if not comes_true(lambda: _resources() == before):
        findings.append((LEAKS, f"the caller had {before}, and then {_resources()}"))
    pipe.send((error, findings))


def _resources():
    gc.collect()
    return {"threads": threading.active_count(), "descriptors": psutil.Process().num_fds()}


def comes_true(condition, seconds=15):
    """It looks less often than `wait_until`, since a look at all processes is dear."""
    give_up = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < give_up:
        time.sleep(0.05)
    return met


def processes_of_store():
    """All that were started with this worker's store, whether or not a job has marked them."""
    store, found = os.environ["CLAUDE_ORCHESTRATOR_HOME"], []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get("CLAUDE_ORCHESTRATOR_HOME") == store:
                found.append(process)
    return found
