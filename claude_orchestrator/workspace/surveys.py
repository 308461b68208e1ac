"""Sparing a conversation's turns most of their snapshot, while the checkout stays as it is."""

from __future__ import annotations

from pathlib import Path

from claude_orchestrator.workspace import index
from claude_orchestrator.workspace.baseline import Baseline, renewed, survey
from claude_orchestrator.workspace.git import find_root
from claude_orchestrator.workspace.spec import WorkspaceSpec


class Surveys:
    """It keeps the last survey, and gives it again if it still holds.

    Attributes:
        index: The bytes of git's index at the time of the last.
    """

    def __init__(self, spec: WorkspaceSpec) -> None:
        self.index = b""
        self._spec = spec
        self._last: Baseline | None = None

    def current(self) -> Baseline:
        cwd, last, before = Path(self._spec.cwd), self._last, self.index
        self.forget()
        self.index = index.content_of(root) if (root := find_root(cwd)) else b""
        if last and last.root == str(root) and last.refs is not None and self.index == before:
            self._last = renewed(last)
        self._last = self._last or survey(cwd, self._spec.track)
        return self._last

    def forget(self) -> None:
        self._last = None
