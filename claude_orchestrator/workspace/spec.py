"""Where a job is to work, as its caller planned it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from claude_orchestrator.jobs.bubblewrap import SandboxSpec
from claude_orchestrator.records import Record

# What a turn can have changed: no file, only files, or through a command also git's state.
Reach = Literal["nothing", "files", "anything"]


class WorktreePlan(Record):
    """A worktree and its branch.

    Attributes:
        root: The user's checkout.
        home: A folder in the store that holds the worktree and our notes on it.
        base: The commit that `changes` is measured from. If it is empty, the keeper makes one of
            the checkout as it is.
        start: The commit that this job starts from: `base`, or the branch's tip in a follow-up.
        earlier: The jobs whose work `start` holds.
        has_foreign: Whether `start` also holds commits, after `base`, that no job made.
        under_base: If `base` holds the user's uncommitted work and a job has left that behind, as
            by `git checkout main`, the commit under it. To lack that work is then no change.
    """

    root: str
    home: str
    branch: str
    base: str
    start: str
    message: str
    earlier: Sequence[str] = ()
    has_foreign: bool = False
    under_base: str | None = None

    @property
    def folder(self) -> Path:
        return Path(self.home, "files", Path(self.root).name)


class WorkspaceSpec(Record):
    """The part of a job's spec that its workspace is made from.

    Attributes:
        cwd: Where the work happens: in the worktree, if there is one.
        setup: A command that prepares a worktree.
        reuse_worktree: Leave the worktree's folder in place afterwards, for another job.
        track: The ignored files to cover too, as the option gives them.
        personal_files: What a worktree is given even if git ignores it, in whichever folder it is.
        local_files: Paths that it is given from the checkout or the main one, ignored or not.
        shell: Whether Claude has Bash.
        follows: The job whose conversation this one goes on with.
        protect: What the job may not change, as the option gives it.
    """

    cwd: str
    worktree: WorktreePlan | None
    setup: str | None
    reuse_worktree: bool = False
    track: bool | Sequence[str] = False
    personal_files: Sequence[str] = ()
    local_files: Sequence[str] = ()
    shell: bool = False
    follows: str | None = None
    protect: Sequence[str] = ()
    sandbox: SandboxSpec | None = None
