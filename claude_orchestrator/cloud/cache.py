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
from claude_orchestrator.cloud.spec import CloudKeeper
from claude_orchestrator.errors import GitError, InvalidInput, OrchestratorError, error_from_dict
from claude_orchestrator.jobs import locks, store
from claude_orchestrator.jobs.spawn import spawn
from claude_orchestrator.text import Tail, parse_line
from claude_orchestrator.workspace.clones import Clone, Repository

# This copy of the package, though the path may hold another.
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
    """What we know of a session. Empty if that is nothing, or nothing that can be read."""
    try:
        return parse_line(_record_path(cache, session_id).read_bytes())
    except OSError:
        return {}


def write_record(cache: Path, session_id: str, **facts: Any) -> None:
    path = _record_path(cache, session_id)
    _make_folder(cache, path.parent)
    store.write_json(path, {**read_record(cache, session_id), "session_id": session_id, **facts})


@contextlib.contextmanager
def fresh_clone(keeper: CloudKeeper) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The job's repository, locked and on its base branch, with the facts of `prepare_main`."""
    spec, cache = keeper.spec, Path(keeper.spec.cache)
    repository = Repository.parse(spec.remote or "")
    assert repository is not None
    clone = Clone(cache, repository)
    _make_folder(cache, clone.path.parent)
    with locks.locking(clone.lock, wait=None):
        try:
            yield clone.path, _prepare(keeper)
        finally:
            # Nothing of ours may still be at work in the clone when the next job gets it.
            keeper.children.sweep()


def prepare_main(cache: str, remote: str, branch: str) -> None:
    """Prepare a clone and print the outcome. GitPython blocks, so it gets a process to do so in."""
    repository = Repository.parse(remote)
    assert repository is not None
    try:
        with store.storing(Path(cache)):
            cloned, default = Clone(Path(cache), repository).prepare(branch or None)
        print(json.dumps({"cloned": cloned, "default": default, "branch": branch or default}))
    except OrchestratorError as error:
        print(json.dumps({"error": error.to_dict()}))


def _prepare(keeper: CloudKeeper) -> dict[str, Any]:
    spec, began = keeper.spec, keeper.elapsed
    argv = [sys.executable, "-I", "-c", _PREPARE, json.dumps([_PACKAGE_PARENT, *sys.path])]
    argv += [spec.cache, spec.remote or "", spec.base_branch or ""]
    answer, complaints = bytearray(), Tail(2000)
    child = spawn(argv, "/", keeper.private.env)
    keeper.children.send(keeper.children.add(child, answer.extend, complaints.add), b"", last=True)
    try:
        keeper.wait(lambda: child.exit_code is not None)
    finally:
        keeper.children.stop(child)
    facts = parse_line(bytes(answer))
    if "error" in facts:
        raise error_from_dict(facts["error"])
    if "cloned" not in facts:
        raise GitError(f"The clone could not be prepared: {complaints.text()}\nTry again.")
    return {**facts, "duration": keeper.elapsed - began}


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
