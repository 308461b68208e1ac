"""The folder in the store that holds a worktree: our notes in it, and its removal."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from claude_orchestrator.errors import StoreError
from claude_orchestrator.jobs import store
from claude_orchestrator.records import Record
from claude_orchestrator.workspace import gitdir


class Notes(Record):
    """What a worktree keeps in its home, for each job that uses it. All is as setup left it.

    Attributes:
        admin: Its git directory.
        common: In an earlier release, the user's git directory, with which it is registered.
        made_from: What it was made from and with.
        bare: The folders that hold no file of git's, which a reset would remove.
        beside: What is in the folder above the worktree.
        branch: The ref of the latest job's own branch.
        refs: All but HEAD and that branch.
    """

    admin: str | None = None
    common: str | None = None
    made_from: Sequence[object] = ()
    ready: str | None = None
    bare: Sequence[str] = ()
    beside: Sequence[str] = ()
    submodules: Sequence[str] = ()
    sidelined: dict[str, str] | None = None
    branch: str = ""
    refs: dict[str, str] | None = None
    fingerprint: str = ""


def remove_worktree(home: Path, root: Path | None = None) -> None:
    """Delete a worktree, and what the repository has for it. `root` serves if `home` is gone."""
    notes = notes_in(home)
    if common := notes.common:
        # A removal that was cut short may have taken the pointer. git locks one that it is making.
        for admin in Path(common).glob("worktrees/*"):
            if str(admin) == notes.admin and not {"gitdir", "locked"} & {*os.listdir(admin)}:
                shutil.rmtree(admin, ignore_errors=True)
        for pointer in Path(common).glob("worktrees/*/gitdir"):
            if (pointer.parent / pointer.read_text().strip()).resolve().is_relative_to(home):
                shutil.rmtree(pointer.parent, ignore_errors=True)
    gitdir.release(gitdir.gitdir_in(home), root)
    shutil.rmtree(home, ignore_errors=True)
    if home.exists():
        # Some tools make their caches read-only.
        for folder, subfolders, _ in os.walk(home):
            for path in (Path(folder, name) for name in subfolders):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(home, ignore_errors=True)


def notes_in(home: Path) -> Notes:
    """Without notes that can be read, a worktree is not used again."""
    try:
        return store.read_record(home / "notes.json", Notes)
    except StoreError:
        return Notes()


def admin_of(folder: Path) -> str | None:
    try:
        pointer = os.fsdecode((folder / ".git").read_bytes())
    except OSError:
        return None
    return os.path.normpath(folder / pointer.removeprefix("gitdir: ").removesuffix("\n"))
