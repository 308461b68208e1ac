"""The folders that the CLI trusts.

The CLI remembers trust, and the user's own MCP servers, for each repository. A worktree with a git
directory of its own counts as another, so it gets a copy of that entry while the job lasts.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from claude_orchestrator.claude.start.settings import home_folder, state_file
from claude_orchestrator.jobs.deadline import poll
from claude_orchestrator.workspace.git import find_root, main_checkout
from claude_orchestrator.workspace.spec import WorktreePlan

_TRUSTED = "hasTrustDialogAccepted"
# The CLI takes over a lock that is older than this.
_STALE_SECONDS = 10


def lend_trust(plan: WorktreePlan, env: Mapping[str, str], *, accept: bool) -> None:
    """With `accept`, the repository becomes trusted first. If this fails, the CLI asks."""
    # The worktrees that git itself links share the entry of the main checkout.
    name = str(main_checkout(Path(plan.root)))
    with _projects(env) as projects:
        if accept:
            projects[name] = {**projects.get(name, {}), _TRUSTED: True}
        projects.pop(str(plan.folder), None)  # A keeper that was killed leaves one.
        if name in projects:
            projects[str(plan.folder)] = projects[name]


def remember_trust(cwd: Path, env: Mapping[str, str]) -> None:
    """A CLI whose settings come from a folder of ours keeps the answer for one session only."""
    root = find_root(cwd)
    folder = main_checkout(root) if root else cwd
    # Nor does the CLI itself remember it for the home folder, since all below would be trusted.
    if folder != home_folder(env).resolve():
        give_trust(folder, env)


def give_trust(folder: Path, env: Mapping[str, str]) -> None:
    with _projects(env) as projects:
        projects[str(folder)] = {**projects.get(str(folder), {}), _TRUSTED: True}


def withdraw_trust(folder: Path, env: Mapping[str, str]) -> None:
    with _projects(env) as projects:
        projects.pop(str(folder), None)


@contextlib.contextmanager
def _projects(env: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """The CLI's entries, to change. They are empty, and not saved, if its file cannot be used."""
    file = state_file(env)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_locked(file))
            data = json.loads(file.read_bytes())
            projects = dict(data.get("projects", {}))
        except (OSError, ValueError, AttributeError, TypeError):
            yield {}
            return
        yield projects
        if projects != data.get("projects", {}):
            _replace(file.resolve(), json.dumps({**data, "projects": projects}, indent=2))


@contextlib.contextmanager
def _locked(file: Path) -> Iterator[None]:
    """The CLI's own lock on the file, which is a folder beside it."""
    lock = Path(f"{file}.lock")

    def take() -> bool:
        with contextlib.suppress(FileNotFoundError):
            if time.time() - lock.stat().st_mtime > _STALE_SECONDS:
                lock.rmdir()
        with contextlib.suppress(FileExistsError):
            lock.mkdir()
            return True
        return False

    if not poll(take, _STALE_SECONDS + 1):
        raise TimeoutError(lock)
    try:
        yield
    finally:
        with contextlib.suppress(FileNotFoundError):
            lock.rmdir()


def _replace(file: Path, text: str) -> None:
    draft = file.with_name(f"{file.name}.{os.urandom(4).hex()}")
    try:
        with contextlib.suppress(OSError):
            draft.touch(mode=0o600)
            draft.write_text(text)
            draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
