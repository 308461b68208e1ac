"""`verify`, in the keeper."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from claude_orchestrator.git.tracking import InPlace, InWorktree
from claude_orchestrator.jobs.bash import OUTPUT_BYTES, announce_step, run_step
from claude_orchestrator.jobs.keeper import Keeper
from claude_orchestrator.text import Tail


def first_failure(
    keeper: Keeper, tracker: InPlace | InWorktree, record: Callable[[], dict[str, Any]]
) -> str | None:
    """Run the checks in order, and describe the first that fails. `record` is the result so far."""
    for index, check in enumerate(keeper.spec["checks"]):
        with tracker.checking():
            if "command" in check:
                # A server that it left running would answer the next attempt with the old code.
                failure = run_step(keeper, "verify", check["command"], leave_background=False)
            else:
                tracker.record()
                call = {"index": index, "record": record(), "folder": str(keeper.folder.path)}
                failure = _run_function(keeper, check["function"], call)
        if failure:
            return failure
    return None


def _run_function(keeper: Keeper, name: str, call: dict[str, Any]) -> str | None:
    verdict: str | None = keeper.call_and_wait("verify", call)
    output = Tail(OUTPUT_BYTES)
    output.add((verdict or "").encode(errors="replace"))
    announce_step(keeper, "verify", name, verdict is None, output.text())
    return verdict and f"The check `{name}` failed:\n\n{output.text()}"
