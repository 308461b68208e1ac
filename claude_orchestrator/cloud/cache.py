"""The cache folder: the clones, and the record of which repository each session belongs to."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from claude_orchestrator.checking import StrPath, check_type
from claude_orchestrator.cloud.spec import CacheUse, CloudKeeper
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.jobs import store
from claude_orchestrator.repository import Repository
from claude_orchestrator.text import parse_line
from claude_orchestrator.workspace.clones import Clone, default_cache, make_folder


def cache_folder(chosen: StrPath | None) -> Path:
    check_type("cache", chosen, StrPath | None)
    if not chosen:
        return default_cache()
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
    make_folder(cache, path.parent)
    store.write_json(path, {**read_record(cache, session_id), "session_id": session_id, **facts})


@contextlib.contextmanager
def fresh_clone(keeper: CloudKeeper) -> Iterator[tuple[Path, str]]:
    """Lock the job's clone and check out its base branch. Yield its path and its default branch."""
    spec, cache = keeper.spec, Path(keeper.spec.cache)
    repository = Repository.parse(spec.remote or "")
    assert repository is not None
    clone = Clone(cache, repository)
    with clone.locked(keeper):
        began = keeper.elapsed
        with store.storing(cache):
            cloned, default = clone.prepare(spec.base_branch)
        keeper.remember(cache_use=CacheUse(cloned, duration=keeper.elapsed - began))
        yield clone.path, default


def _record_path(cache: Path, session_id: str) -> Path:
    # "cse_x" and "session_x" are one session.
    return cache / "sessions" / f"session_{session_id.partition('_')[2]}.json"
