"""The kinds of job. Each is named here and imported on first use, so this package needs none."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any, Literal

Kind = Literal["local", "conversation", "session", "cloud", "shell", "merge", "publish", "fetch"]

# The word that is stored for a kind: the public name of its handle, and the module of its driver.
KINDS = {
    "local": ("LocalRun", "headless.driver"),
    "conversation": ("Conversation", "headless.serving"),
    "session": ("Session", "interactive.driver"),
    "cloud": ("CloudSession", "cloud.driver"),
    "shell": ("ShellJob", "shell.driver"),
    "merge": ("MergeJob", "batch.merge.driver"),
    "publish": ("PublishJob", "publishing.driver"),
    # It is deleted as it ends, so it has no handle of its own, and this one refuses it.
    "fetch": ("LocalRun", "github.fetching"),
}
# The jobs that are part of another, or made of others, by how their ids begin.
_WITHOUT_KEEPER = {"req": "Request", "batch": "Batch"}


def handle_of(kind: str) -> Any:
    """The subclass of `Job`."""
    return getattr(importlib.import_module("claude_orchestrator"), KINDS[kind][0])


def handle_without_keeper(job_id: str) -> Any:
    """The subclass of `Job`, if the id is that of a request or a batch."""
    name = _WITHOUT_KEEPER.get(job_id.strip().partition("_")[0])
    return name and getattr(importlib.import_module("claude_orchestrator"), name)


def driver_of(kind: str) -> ModuleType:
    """The module that runs such a job in its keeper.

    It has `SPEC` and `STATE`, the types of its records, and `drive(keeper)`, which returns for
    "done" and raises for anything else. If it has `recover(folder)`, that is called by whoever
    finds that the keeper died. If it takes orders, `ORDERS` lists their types.
    """
    return importlib.import_module(f"claude_orchestrator.{KINDS[kind][1]}")
