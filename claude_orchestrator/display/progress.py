"""One live display, in the form that suits the output: a terminal, a notebook or a log."""

from __future__ import annotations

import abc
import contextlib
import sys
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from claude_orchestrator import markup
from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.job import KeeperJob
from claude_orchestrator.text import duration_text, one_line, printable

_NOTEBOOK_SECONDS = 0.25
_NOTEBOOK_LINES = 8


@dataclass(frozen=True)
class Frame:
    """The progress to show. `fraction` is how much is done, if that is known."""

    headline: str
    fraction: float | None = None
    details: list[str] = field(default_factory=list)


class Display:
    """The interface of a display. This base class shows nothing."""

    def log(self, line: str) -> None:
        """Add a line about something that has happened."""

    def show(self, frame: Frame) -> None:
        """Replace the live part."""

    def close(self, frame: Frame) -> None:
        """End the display, and leave this frame on the screen."""


def open_display(wanted: bool) -> Display:
    """Choose a display. Call it in the thread that started the work, so Jupyter finds the cell."""
    if not wanted or sys.stderr is None:
        return Display()
    ipython = sys.modules.get("IPython")
    if ipython and getattr(ipython.get_ipython(), "kernel", None):
        return _Notebook()
    return _Terminal() if sys.stderr.isatty() else _Lines()


class JobWithProgress(KeeperJob):
    """A job whose keeper tells what it does in events that have a "line"."""

    _shower: threading.Thread | None = None

    @abc.abstractmethod
    def _outcome_text(self) -> str:
        """The last line to show, once the job has ended."""

    def _wait_for_end(self, timeout: float | None) -> None:
        self._check_may_block(timeout)
        self._link.wait(timeout)
        if self._shower:
            self._shower.join()

    def _show_progress(self) -> None:
        self._shower = threading.Thread(target=self._show, args=[open_display(True)], daemon=True)
        self._shower.start()

    def _show(self, display: Display) -> None:
        clock, outcome = Deadline(None), "stopped"
        with contextlib.suppress(OrchestratorError):
            title = self._link.state().title
            for _, event in self._link.events():
                if event.get("subtype") == self._KIND:
                    display.log(event["line"])
                    display.show(Frame(f"{title}: {duration_text(clock.elapsed)}"))
            outcome = self._outcome_text()
        display.close(Frame(f"{one_line(outcome, 200)} · {duration_text(clock.elapsed)}"))


class _Lines(Display):
    def log(self, line: str) -> None:
        # A closed stderr must not stop the work.
        with contextlib.suppress(OSError, ValueError):
            print(printable(line), file=sys.stderr, flush=True)

    def close(self, frame: Frame) -> None:
        self.log(frame.headline)


class _Terminal(Display):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner

        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._spinner = Spinner("dots")
        self._live = Live(console=console, transient=True, redirect_stdout=sys.stdout.isatty())
        self._live.start()

    def log(self, line: str) -> None:
        self._live.console.print(printable(line), soft_wrap=True)

    def show(self, frame: Frame) -> None:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        self._spinner.update(text=Text(printable(frame.headline), style="bold"))
        bar: list[Any] = []
        if frame.fraction is not None:
            bar = [ProgressBar(1, frame.fraction, width=40), Text()]
        details = (Text(printable(line), "dim", no_wrap=True) for line in frame.details)
        self._live.update(Group(self._spinner, *bar, *details))

    def close(self, frame: Frame) -> None:
        self._live.stop()
        self.log(frame.headline)


class _Notebook(Display):
    """An output that is updated in place, which needs no widget extension."""

    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=_NOTEBOOK_LINES)
        self._drawn_at = 0.0
        display: Any = sys.modules["IPython"].display.display
        self._output = display({"text/plain": "Starting"}, raw=True, display_id=True)

    def log(self, line: str) -> None:
        self._lines.append(line)

    def show(self, frame: Frame) -> None:
        if time.monotonic() - self._drawn_at >= _NOTEBOOK_SECONDS:
            self.close(frame)

    def close(self, frame: Frame) -> None:
        self._drawn_at = time.monotonic()
        bar = f'<progress value="{frame.fraction}" style="width:24em"></progress>'
        parts = [] if frame.fraction is None else [markup.Html(bar)]
        parts.append(markup.block("\n".join([*self._lines, *frame.details])))
        page = markup.card(frame.headline, None, {}, *parts)
        self._output.update(
            {"text/html": str(page), "text/plain": printable(frame.headline)}, raw=True
        )
