"""The spans inside a job. Its keeper writes them to a file, and never meets a collector."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from claude_orchestrator.jobs.programs import ProgramStopped
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.records import from_json
from claude_orchestrator.text import parse_line
from claude_orchestrator.tracing.facts import OURS, Step, Trace, code_of


class OpenStep:
    """It is written as it begins, so that a lost job has it too, and again as it ends."""

    def __init__(self, file: Path, job: Trace | None, name: str, **facts: Any) -> None:
        self._file = file
        self._step = Step(name=OURS + name, id=os.urandom(8).hex(), began_at=time.time(), **facts)
        self.trace = job and job.of_step(self._step.id)
        self._write()

    def end(self, error: BaseException | None, attributes: dict[str, Any] | None = None) -> None:
        """The first call stands."""
        if self._step.ended_at is None:
            self._step = self._step.replace(
                ended_at=time.time(),
                error=code_of(error) if error else None,
                attributes={**(self._step.attributes or {}), **(attributes or {})},
            )
            self._write()

    def _write(self) -> None:
        if self.trace:
            with contextlib.suppress(OSError), self._file.open("a") as file:
                file.write("\n" + json.dumps(self._step, default=vars))


class Steps:
    """Those of one job. Unless the job is traced, nothing is written.

    Attributes:
        current: The span that a program or a callback which starts now is a child of.
    """

    def __init__(self, folder: JobFolder, job: Trace | None) -> None:
        self.current = self._job = job
        self._file = folder.steps

    def begin(self, name: str, **facts: Any) -> OpenStep:
        """`facts` are fields of the `Step`."""
        return OpenStep(self._file, self._job, name, **facts)

    @contextlib.contextmanager
    def within(self, step: OpenStep) -> Iterator[None]:
        earlier, self.current = self.current, step.trace
        try:
            yield
        finally:
            self.current = earlier

    @contextlib.contextmanager
    def taking(self, name: str, **facts: Any) -> Iterator[OpenStep]:
        """A step that is the current one for the block, and ends with it at the latest."""
        step = self.begin(name, **facts)
        try:
            with self.within(step):
                yield step
        except Exception as error:
            step.end(error.reason if isinstance(error, ProgramStopped) else error)
            raise
        step.end(None)

    def checking(self, name: str) -> contextlib.AbstractContextManager[OpenStep]:
        """The step of a check. Its command may have been made from a prompt."""
        return self.taking("check", content={f"{OURS}check": name})

    def variables(self) -> dict[str, str]:
        return self.current.variables() if self.current else {}


def read_steps(folder: JobFolder) -> list[Step]:
    """The last that was written of each."""
    steps = {}
    for line in folder.steps.read_bytes().split(b"\n") if folder.steps.exists() else ():
        with contextlib.suppress(TypeError):  # A crash may have cut it short.
            step = from_json(Step, parse_line(line))
            steps[step.id] = step
    return list(steps.values())
