"""The open spans of this process. Each ends in a thread of its own, so no job waits for that."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from claude_orchestrator.tracing import switch
from claude_orchestrator.tracing.facts import OURS, Beginning, Report, Trace

# The longest waits: for work to stop and its report to be read, for the program's provider to take
# that, and for all that is unsent when the process exits.
READ_SECONDS, _HANDOVER_SECONDS, _EXIT_SECONDS = 5.0, 0.5, 1.0
# In place of _EXIT_SECONDS, in a process of ours that nobody waits for.
UNHURRIED_SECONDS = 30.0
_JOB_ID = f"{OURS}job_id"

_open: set[Span] = set()


class Span:
    """The span of a job or a batch. With `by_variables`, the program's provider is passed over.

    Attributes:
        must_end: It is set once the work is over, or this process is exiting.
    """

    def __init__(self, start: Beginning, *, by_variables: bool, ids: Trace | None = None) -> None:
        self._in_program = not by_variables and switch.has_provider()
        self._span = _otel().OpenSpan(start, in_program=self._in_program, ids=ids)
        self.start = start
        self.trace, self.is_recording = self._span.trace, self._span.is_recording
        self.must_end = threading.Event()
        self._is_read = threading.Event()
        self._is_waited_for = False

    def end_with(self, report: Callable[[], Report]) -> None:
        """Call `report` in a new thread. It waits for the work, but not beyond `must_end`."""
        if not self.is_recording:
            return
        # It starts now, since an exiting Python starts no thread.
        self._thread = threading.Thread(target=self._end, args=[report], daemon=True)
        _open.add(self)
        with _never_failing():
            self._thread.start()
        # Registered last, it runs before the shutdown of the program's provider.
        atexit.unregister(end_all)
        atexit.register(end_all)

    def _end(self, report: Callable[[], Report]) -> None:
        with _never_failing():
            try:
                facts = report()
            finally:
                self._is_read.set()
            self._span.end(facts)
        _open.discard(self)

    def _settle(self) -> None:
        self.must_end.set()
        is_other = self._thread.is_alive() and self._thread is not threading.current_thread()
        if is_other and not self._is_waited_for:
            self._is_read.wait(READ_SECONDS)
            if self._in_program or _is_pool_worker():
                self._thread.join(switch.patience(_HANDOVER_SECONDS))
            self._is_waited_for = True


def begin(
    name: str, job_id: str, attributes: dict[str, Any], *, by_variables: bool = False
) -> Span | None:
    """Start a child of the current span. Returns None if this process does not trace."""
    if switch.is_on():
        attributes = {**attributes, _JOB_ID: job_id}
        start = Beginning(name=name, attributes=attributes, parent=current(), began_at=time.time())
        with _never_failing():
            return Span(start, by_variables=by_variables)
    return None


def current() -> Trace | None:
    """The span that work which starts here is a child of, if this process traces."""
    if switch.is_on():
        with _never_failing():
            trace: Trace | None = _otel().current()
            return trace
    return None


def under(trace: Trace | None) -> contextlib.AbstractContextManager[None]:
    """Make that span the current one for the block, as in another thread or process."""
    if trace and switch.is_on():
        with _never_failing():
            block: contextlib.AbstractContextManager[None] = _otel().as_current(trace)
            return block
    return contextlib.nullcontext()


def settle(job_id: str) -> None:
    """End an ended job's span, and wait briefly until the program's provider has it."""
    for span in list(_open):
        if span.start.attributes[_JOB_ID] == job_id:
            span._settle()


def end_all(seconds: float = _EXIT_SECONDS) -> None:
    """End every span as this process exits, and wait this long for them to be sent."""
    spans = [span for span in list(_open) if span._thread.is_alive()]
    for span in spans:
        span.must_end.set()
    until = time.monotonic() + READ_SECONDS
    for span in spans:
        span._is_read.wait(max(0, until - time.monotonic()))
    until = time.monotonic() + switch.patience(seconds)
    for span in spans:
        span._thread.join(max(0, until - time.monotonic()))


def _is_pool_worker() -> bool:
    """Whether `multiprocessing` started this process, which then ends without `atexit`."""
    module = sys.modules.get("multiprocessing")
    return bool(module and module.parent_process())


@functools.cache
def _otel() -> ModuleType:
    import logging

    if not switch.has_provider():
        # The program did not ask for the SDK, which is to speak only where logging is set up.
        logging.getLogger("opentelemetry").addHandler(logging.NullHandler())
        # Its warning of a malformed header quotes the secret.
        logging.getLogger("opentelemetry.util.re").disabled = True
    return importlib.import_module("claude_orchestrator.tracing.otel")


@contextlib.contextmanager
def _never_failing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        import logging

        # Its message might quote a header.
        logging.getLogger("claude_orchestrator").warning(
            "A span was dropped because of a %s. Check the OTEL_* variables and the provider.",
            type(error).__name__,
        )
