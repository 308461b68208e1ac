"""A private folder, outside the store, for files that may hold secrets. It ends with its job."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from claude_orchestrator.jobs.store import storing


@contextlib.contextmanager
def new_scratch() -> Iterator[Path]:
    """The folder is deleted if the block raises; otherwise deleting it is the driver's task."""
    with storing(Path("the temporary folder")):
        folder = Path(tempfile.mkdtemp(prefix="claude-orchestrator-"))
    try:
        yield folder
    except BaseException:
        delete_scratch(folder)
        raise


def delete_scratch(folder: str | Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
