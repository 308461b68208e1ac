"""The cache folder: the clones, and the record of which repository each session belongs to."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from claude_orchestrator.checking import StrPath, check_type
from claude_orchestrator.cloud.calls import run_piped
from claude_orchestrator.cloud.spec import CacheUse, CloudKeeper
from claude_orchestrator.errors import GitError, InvalidInput, OrchestratorError, error_from_dict
from claude_orchestrator.jobs import locks, store
from claude_orchestrator.text import parse_line
from claude_orchestrator.workspace.clones import Clone, Repository

# It imports this copy of the package, even if `sys.path` holds another.
_PREPARE = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "import claude_orchestrator; del sys.path[0]; "
    "from claude_orchestrator.cloud.cache import prepare_main; prepare_main(*sys.argv[2:])"
)
_PACKAGE_PARENT = str(Path(__file__).parents[2])


def cache_folder(chosen: StrPath | None) -> Path:
    check_type("cache", chosen, StrPath | None)
    if not chosen:
        return store.home() / "repos"
    typed = os.path.expanduser(chosen)
    if "\0" in typed or (os.path.exists(typed) and not os.path.isdir(typed)):
        raise InvalidInput(f"cache {typed!r:.200} is not a folder. Name another.")
    return Path(os.path.realpath(typed))


def read_record(cache: Path, session_id: str) -> dict[str, Any]:
    """Return what is recorded of a session, or {} if there is no record that can be read."""
    try:
        return parse_line(_record_path(cache, session_id).read_bytes())
    except OSError:
        return {}


def write_record(cache: Path, session_id: str, **facts: Any) -> None:
    path = _record_path(cache, session_id)
    _make_folder(cache, path.parent)
    store.write_json(path, {**read_record(cache, session_id), "session_id": session_id, **facts})


@contextlib.contextmanager
def fresh_clone(keeper: CloudKeeper) -> Iterator[tuple[Path, str]]:
    """Lock the job's clone and check out its base branch. Yield its path and its default branch."""
    spec, cache = keeper.spec, Path(keeper.spec.cache)
    repository = Repository.parse(spec.remote or "")
    assert repository is not None
    clone = Clone(cache, repository)
    _make_folder(cache, clone.path.parent)
    with locks.locking(clone.lock, wait=None):
        try:
            yield clone.path, _prepare(keeper)
        finally:
            # No process of this job may still use the clone when the next job gets it.
            keeper.children.sweep()


def prepare_main(cache: str, remote: str, branch: str) -> None:
    """Prepare a clone and print the outcome. GitPython blocks, so this runs in its own process."""
    repository = Repository.parse(remote)
    assert repository is not None
    try:
        with store.storing(Path(cache)):
            cloned, default = Clone(Path(cache), repository).prepare(branch or None)
        print(json.dumps({"cloned": cloned, "default": default}))
    except OrchestratorError as error:
        print(json.dumps({"error": error.to_dict()}))


def _prepare(keeper: CloudKeeper) -> str:
    """Run `prepare_main`, set the job's `cache_use`, and return the default branch."""
    spec, began = keeper.spec, keeper.elapsed
    argv = [sys.executable, "-I", "-c", _PREPARE, json.dumps([_PACKAGE_PARENT, *sys.path])]
    call = run_piped(keeper, [*argv, spec.cache, spec.remote or "", spec.base_branch or ""], "/")
    outcome = parse_line(call.stdout.encode())
    if "error" in outcome:
        raise error_from_dict(outcome["error"])
    if "cloned" not in outcome:
        raise GitError(f"The clone could not be prepared: {call.stderr[-2000:]}\nTry again.")
    keeper.remember(cache_use=CacheUse(outcome["cloned"], duration=keeper.elapsed - began))
    return str(outcome["default"])


def _record_path(cache: Path, session_id: str) -> Path:
    # "cse_x" and "session_x" are one session.
    return cache / "sessions" / f"session_{session_id.partition('_')[2]}.json"


def _make_folder(cache: Path, folder: Path) -> None:
    try:
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise GitError(
            f"The cache folder {folder} cannot be made: {error.strerror}. Choose another `cache`."
        ) from None
