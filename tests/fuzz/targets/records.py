"""Stored records: each is refused as damaged, or can be used and written again.

The first line of an input names a file of the format 1 store, or a type of record. The rest is
the content.
"""

import collections.abc
import contextlib
import functools
import json
import typing
from pathlib import Path

import pytest

import claude_orchestrator as co
from claude_orchestrator.batch.folder import BatchRecord, TaskRecord
from claude_orchestrator.batch.merge.spec import MergeSpec
from claude_orchestrator.batch.merges import MergeRecord
from claude_orchestrator.checking import choices_of
from claude_orchestrator.cloud.spec import CloudSpec, CloudState
from claude_orchestrator.headless.spec import (
    ConversationSpec,
    ConversationState,
    ResultRecord,
    RunSpec,
    RunState,
)
from claude_orchestrator.interactive.spec import RequestRecord, SessionSpec, SessionState
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.state import State
from claude_orchestrator.publishing.record import PullRecord
from claude_orchestrator.publishing.spec import PublishRecord, PublishSpec
from claude_orchestrator.shell.spec import OutputRecord, ShellSpec, ShellState
from claude_orchestrator.tracing.facts import Step
from claude_orchestrator.workspace.home import Notes
from claude_orchestrator.workspace.versions import Archive
from claude_orchestrator.workspace.worktree import WorktreeState
from tests.fuzz.mutation import mutate_json
from tests.support import format_1_store, git

MOST_BYTES = 10_000
_TYPES = (
    *(RunState, ConversationState, SessionState, ShellState, CloudState, WorktreeState, Notes),
    *(RunSpec, ConversationSpec, SessionSpec, ShellSpec, CloudSpec, MergeSpec, PublishSpec),
    *(ResultRecord, RequestRecord, OutputRecord, MergeRecord, PublishRecord, PullRecord),
    *(BatchRecord, TaskRecord, Step),
)


def seeds():
    files = list(_files(store.home()).items())
    made = [(kind.__name__, json.dumps(_example(kind)).encode()) for kind in _TYPES]
    return [name.encode() + b"\n" + content for name, content in files + made]


def mutate(data, other, chance, mutate_bytes):
    name, _, content = data.partition(b"\n")
    return name + b"\n" + mutate_json(content, other.partition(b"\n")[2], chance, mutate_bytes)


def check(data):
    first_line, _, content = data.partition(b"\n")
    name, files = first_line.decode(errors="replace"), _files(store.home())
    if kind := next((kind for kind in _TYPES if kind.__name__ == name), None):
        with _holding(store.home() / "record.json", content) as path, _naming_damage():
            _check_record(path, kind)
    elif name in files:
        with _holding(store.home() / name, content) as path:
            _check_file(path)


def _check_record(path, kind):
    record = store.read_record(path, kind)
    store.write_json(path, record)
    written = path.read_bytes()
    store.write_json(path, store.read_record(path, kind))
    assert path.read_bytes() == written
    if kind is PullRecord:
        _use(co.PullRequest(record))


def _check_file(path):
    area, name, *_ = path.relative_to(store.home()).parts
    if path.name == "state.json":
        with _naming_damage():
            # Clearing up after a lost job would delete and commit what a made-up record names.
            if not store.read_record(path, State).ended:
                return
        assert len(co.list_jobs()) == 6
    if path.name == "manifest.json":
        with _naming_damage():
            _check_manifest(Archive(path.parent))
    # A batch whose record has no tasks yet has not started.
    unstarted = [co.JobNotFound] if path.name == "batch.json" else []
    with _naming_damage(), contextlib.suppress(*unstarted):
        _use(co.Job.attach(name) if area == "jobs" else co.Batch.load("batch", Path.home()))


def _check_manifest(archive):
    manifest = archive.read()
    archive.write(manifest)
    assert json.dumps(archive.read(), default=dict) == json.dumps(manifest, default=dict)
    for edit in manifest.edits:
        # `apply` and `revert` write there.
        assert Path("/checkout", edit.path).resolve().is_relative_to("/checkout")


def _use(value):
    """Read and show all that it has, and that which its parts have."""
    repr(value)
    for name in ("_repr_html_", "to_dict", "to_dicts"):
        if hasattr(value, name):
            json.dumps(getattr(value, name)())
    for name in dir(value):
        part = None if name.startswith("_") else getattr(value, name)
        if type(part).__module__.startswith("claude_orchestrator"):
            _use(part)
    if isinstance(value, co.Batch):
        for outcome in value:
            _use(outcome)


@contextlib.contextmanager
def _naming_damage():
    try:
        yield
    except co.StoreError as error:
        assert error.code in ("STORE_DAMAGED", "STORE_TOO_NEW")


@contextlib.contextmanager
def _holding(path, content):
    before = path.read_bytes() if path.exists() else b""
    path.write_bytes(content)
    try:
        yield path
    finally:
        path.write_bytes(before)


@functools.cache
def _files(home):
    """Fill the store, which is in HOME, and return the content of each record."""
    git(home.parent, "init", "-q")  # Or a batch would be looked for in the checkout around HOME.
    format_1_store(home.parent, home.parent, pytest.MonkeyPatch())
    paths = [*sorted(home.glob("jobs/**/*.json")), *sorted(home.glob("batches/**/*.json"))]
    files = {str(path.relative_to(home)): path.read_bytes() for path in paths}
    # A diff takes eight git commands, which only the inputs that are manifests are to pay for.
    for archive in (Archive(path.parent) for path in paths if path.name == "manifest.json"):
        archive.write(archive.read()._replace(edits=[]))
    return files


def _example(hint, depth=0):
    """JSON data of this type with every field given, since the fixture lacks the later ones."""
    hint = choices_of(hint)[0]
    origin, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin is typing.Literal:
        return inner[0]
    if origin in (list, collections.abc.Sequence):
        return [_example(inner[0], depth + 1)] if depth < 4 else []
    if origin in (dict, collections.abc.Mapping):
        return {"key": _example(inner[1], depth + 1)}
    if origin in (bool, int, float, str, typing.Any):
        return {bool: True, int: 1, float: 1.5}.get(origin, "text")
    fields = typing.get_type_hints(hint).items()
    return {name: _example(kind, depth + 1) for name, kind in fields if name[0] != "_"}
