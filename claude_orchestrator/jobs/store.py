"""The store: a folder for each job, that any process can read. See docs/store.md."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from claude_orchestrator.errors import InvalidInput, JobNotFound, StoreError
from claude_orchestrator.jobs.state import FORMAT, State
from claude_orchestrator.records import Record, from_json
from claude_orchestrator.text import brief

T = TypeVar("T")
S = TypeVar("S", bound=State)

# The line on a job's control pipe that stops it. Any other names an order in its inbox.
CANCEL = b"cancel"
# The "type" of the events that we add to the CLI's.
OUR_EVENT = "orchestrator"
# The key that we add to each event, for when it was stored.
STORED_AT = "stored_at"
# The code of an error that concerns one record, and not the store as a whole.
DAMAGED = "STORE_DAMAGED"
JOB_ID = re.compile(r"job_[0-9a-f]{24}")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_INDEX_BLOCK = 4096


def home() -> Path:
    if chosen := os.environ.get("CLAUDE_ORCHESTRATOR_HOME"):
        return Path(chosen).expanduser().resolve()
    usual = "Library/Application Support" if sys.platform == "darwin" else ".local/state"
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / usual
    return Path(state, "claude-orchestrator").resolve()


def area(name: str) -> Path:
    """A folder in the store, made on first use and closed to other users."""
    root = home()
    with storing(root):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / name).mkdir(mode=0o700, exist_ok=True)
    return root / name


def store_error(error: OSError, path: Path) -> StoreError:
    if error.errno in _NO_ROOM:
        return StoreError(
            f"The disk is full: {error.filename or path} cannot be written. Free some space, or "
            "set CLAUDE_ORCHESTRATOR_HOME to a folder on another disk.",
            code="DISK_FULL",
        )
    return StoreError(
        f"{error.filename or path} cannot be used: {error.strerror}. Check its permissions, or "
        "set CLAUDE_ORCHESTRATOR_HOME to a folder that you can write."
    )


@contextlib.contextmanager
def storing(path: Path) -> Iterator[None]:
    """Turn the file system's errors into ours."""
    try:
        yield
    except OSError as error:
        raise store_error(error, path) from error


def write_atomically(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    with storing(path):
        try:
            draft.write_bytes(data)
            draft.replace(path)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise


def write_json(path: Path, data: object) -> None:
    """Records in the data are written as objects."""
    write_atomically(path, json.dumps(data, default=vars).encode())


def with_time(event: bytes) -> bytes:
    """A line for `events.jsonl`. The event may be huge, so it is not parsed."""
    if not (event.startswith(b'{"') and event.endswith(b"}")):
        return event + b"\n"
    return b"".join([memoryview(event)[:-1], f',"{STORED_AT}":{time.time():.6f}}}\n'.encode()])


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise damaged(path, str(error)) from error
    if not isinstance(data, dict):
        raise damaged(path, "it holds no JSON object")
    return data


def read_record(path: Path, kind: type[T]) -> T:
    return typed(path, kind, read_json(path))


def typed(path: Path, kind: type[T], data: dict[str, Any]) -> T:
    """What was read from `path`, as a record."""
    try:
        return from_json(kind, data)
    except TypeError as error:
        raise damaged(path, str(error)) from error


def read_versioned(path: Path) -> dict[str, Any]:
    """Read a record that carries the store's format number."""
    data = read_json(path)
    if not isinstance(data.get("format"), int):
        raise damaged(path, "it has no format number")
    if data["format"] > FORMAT:
        raise StoreError(
            f"{path} has format {data['format']}, and this version reads up to {FORMAT}. "
            "Upgrade claude-orchestrator-sdk.",
            code="STORE_TOO_NEW",
        )
    return data


def damaged(path: Path, reason: str) -> StoreError:
    """The path names the job or the batch, as well as the file."""
    return StoreError(
        f"{path} is damaged ({reason}). Other jobs are not affected. Look in its folder for what "
        "you need, and then delete the folder.",
        code=DAMAGED,
    )


class JobFolder:
    """One job's files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.job_id = path.name
        self.events = path / "events.jsonl"
        self.steps = path / "steps.jsonl"
        self.lock = path / "lock"
        self.control = path / "control"
        self.inbox = path / "inbox"
        self.answers = path / "answers"
        self.reserve = path / "reserve"
        self.keep = path / "keep"
        self.unsaved = path / "unsaved"
        self.log = path / "keeper.log"

    @classmethod
    def of(cls, job_id: str) -> JobFolder:
        """Where the job is kept, whether it exists or not."""
        return cls(home() / "jobs" / job_id)

    @classmethod
    def find(cls, job_id: str) -> JobFolder:
        if not (isinstance(job_id, str) and JOB_ID.fullmatch(job_id.strip())):
            raise InvalidInput(
                f"{brief(job_id)} is not a job id, which is 'job_' and 24 hex digits. "
                "`claude-orchestrator jobs` lists them. The id of a request or a batch is only "
                "for Job.attach() and its own class."
            )
        folder = cls.of(job_id.strip())
        if not folder.path.is_dir():
            raise JobNotFound(
                f"There is no job {folder.job_id} in {home()}. It may have been pruned, or be in "
                "another CLAUDE_ORCHESTRATOR_HOME. `claude-orchestrator jobs` lists the jobs."
            )
        return folder

    def add_follow_up(self, job_id: str) -> None:
        with storing(self.path), open(self.path / "follow-ups", "a") as file:
            file.write(f"{job_id}\n")

    def follow_ups(self) -> list[str]:
        """The runs that went on with this job's conversation, and theirs, oldest first."""
        found: set[str] = set()
        waiting = [self.job_id]
        while waiting:
            with contextlib.suppress(OSError):
                text = (self.path.parent / waiting.pop() / "follow-ups").read_text("latin-1")
                waiting += (new := set(JOB_ID.findall(text)) - found)
                found |= new
        return sorted(found)

    def has(self, name: str) -> bool:
        return (self.path / f"{name}.json").exists()

    def read(self, name: str, kind: type[T]) -> T:
        return read_record(self.path / f"{name}.json", kind)

    def write(self, name: str, record: Record) -> None:
        write_json(self.path / f"{name}.json", record)

    def read_state(self, kind: type[S]) -> S:
        path = self.path / "state.json"
        return typed(path, kind, read_versioned(path))

    def update_state(self, **facts: Any) -> None:
        """Change the state of a job of any kind that has no keeper."""
        path = self.path / "state.json"
        write_json(path, read_versioned(path) | facts)


def publish(draft: Path, job_id: str) -> JobFolder:
    """Give a finished draft of a job's folder its name, and enter it in the index."""
    jobs = area("jobs")
    with storing(jobs):
        with open(home() / "index", "ab") as index:
            index.write(f"{job_id}\n".encode())
        return JobFolder(draft.rename(jobs / job_id))


def newest_first() -> Iterator[JobFolder]:
    """Every job. The index makes the first few cheap; the listing mends a lost index."""
    jobs = home() / "jobs"
    seen = set()
    for source in (_indexed_ids, _listed_ids):
        for job_id in source(jobs):
            if job_id not in seen and JOB_ID.fullmatch(job_id) and (jobs / job_id).is_dir():
                seen.add(job_id)
                yield JobFolder(jobs / job_id)


def _indexed_ids(jobs: Path) -> Iterator[str]:
    with contextlib.suppress(OSError), open(jobs.parent / "index", "rb") as index:
        end, cut_line = index.seek(0, os.SEEK_END), b""
        while end:
            start = index.seek(max(0, end - _INDEX_BLOCK))
            lines = (index.read(end - start) + cut_line).split(b"\n")
            cut_line = lines.pop(0) if start else b""
            yield from (line.decode(errors="replace") for line in reversed(lines))
            end = start


def _listed_ids(jobs: Path) -> list[str]:
    with storing(jobs):
        return sorted(os.listdir(jobs), reverse=True) if jobs.exists() else []
