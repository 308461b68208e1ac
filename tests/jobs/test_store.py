"""It loses nothing: the store, when it is old, damaged or full."""

import json
import os
import stat
import subprocess
import sys
import threading

import pytest

import claude_orchestrator as co
from claude_orchestrator import LocalRun, run
from tests.support import job_folder, job_processes, python_process, stand_in, wait_until

pytestmark = pytest.mark.wiring


@pytest.fixture
def three(repo, tmp_path):
    """The ids of three ended jobs, newest first."""
    claude = stand_in(tmp_path, "succeed()")
    return [run(f"job {n}", cwd=repo, claude=claude).job_id for n in range(3)][::-1]


def listed(**options):
    return [job.job_id for job in co.list_jobs(**options)]


def test_jobs_are_listed_newest_first_with_or_without_the_index(model, three):
    assert (listed(), listed(limit=2), listed(kind="shell")) == (three, three[:2], [])
    assert stat.S_IMODE((model.home / "store").stat().st_mode) == 0o700
    index = model.home / "store/index"
    index.write_bytes(b"junk\n" * 2000 + index.read_bytes() + b"job_half")
    assert listed() == three
    index.unlink()
    assert listed() == three


@pytest.mark.parametrize("job_id", ["", "job_1", "../../etc", "job_" + "G" * 24, None])
def test_a_malformed_job_id(job_id):
    with pytest.raises(co.InvalidInput, match="24 hex digits"):
        LocalRun.attach(job_id)


def test_an_unknown_job_id():
    with pytest.raises(co.JobNotFound):
        LocalRun.attach("job_" + "0" * 24)


@pytest.mark.parametrize("content", [b"", b'{"format": 1, "sta', b"[]", b'{"format": 1}', None])
@pytest.mark.parametrize("name", ["state.json", "result.json"])
def test_a_half_written_job_is_a_typed_error_and_spoils_no_other(three, name, content):
    path = job_folder(three[0]) / name
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(co.StoreError, match=f"{name} is damaged"):
        LocalRun.attach(three[0]).wait()
    assert listed() == three
    assert LocalRun.list()[-1].wait().text == "ok"


def test_half_an_event_is_left_out(three):
    whole = list(LocalRun.attach(three[0]).events())
    with open(job_folder(three[0]) / "events.jsonl", "ab") as events:
        events.write(b'{"type": "resu')
    assert list(LocalRun.attach(three[0]).events()) == whole


def test_a_job_from_a_later_version_asks_for_an_upgrade(three):
    path = job_folder(three[0]) / "state.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format": 99}))
    with pytest.raises(co.StoreError, match="Upgrade"):
        LocalRun.attach(three[0])
    assert co.prune_jobs(max_age_days=0) == three[1:]


def test_pruning_spares_live_jobs_and_takes_the_oldest_first(model, repo, three):
    model.when("slow").sleep(100)
    live = LocalRun.start("slow", cwd=repo)
    size = sum(path.lstat().st_size for path in job_folder(three[0]).rglob("*"))
    assert co.prune_jobs(max_bytes=size) == three[1:]
    assert co.prune_jobs(max_age_days=0) == three[:1]
    assert listed() == [live.job_id]


def test_old_jobs_are_pruned_by_themselves(model, repo, tmp_path, three):
    path = job_folder(three[-1]) / "state.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "ended_at": 1}))
    os.utime(model.home / "store/pruned", (1, 1))
    run("hi", cwd=repo, claude=tmp_path / "stand-in")
    wait_until(lambda: listed()[1:] == three[:-1])


def test_a_store_that_cannot_be_written(repo, monkeypatch):
    monkeypatch.setenv("CLAUDE_ORCHESTRATOR_HOME", str(repo / "a.txt/store"))
    with pytest.raises(co.StoreError, match="CLAUDE_ORCHESTRATOR_HOME"):
        run("hi", cwd=repo)


def test_a_file_size_limit_is_reported_as_a_full_disk(model, repo):
    code = """
        import resource, claude_orchestrator as co
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
        try: co.run("hi")
        except co.StoreError as error: print(error.code, len(co.list_jobs()))
    """
    with python_process(code, cwd=repo) as caller:
        assert caller.communicate()[0] == "DISK_FULL 0\n"
    assert (job_processes(), model.requests) == ([], [])


ON_A_SMALL_DISK = """
import os, sys, claude_orchestrator as co
def fill(call):
    with open(os.environ["CLAUDE_ORCHESTRATOR_HOME"] + "/filler", "wb", buffering=0) as filler:
        try:
            while filler.write(bytes(4096)): pass
        except OSError: pass
try:
    options = {"worktree": bool(sys.argv[1]), "hooks": {"PostToolUse": fill}}
    co.run("work", permission_mode="acceptEdits", **options)
except co.StoreError as error:
    print(error.code, co.list_jobs()[0].status, [file.path for file in error.result.changes.files])
try:
    fill(None), co.run("work")
except co.StoreError as error:
    print(error.code, error.result)
"""


@pytest.mark.system
@pytest.mark.parametrize("worktree", ["", "yes"])
def test_a_disk_that_fills_up_stops_the_run_and_keeps_its_changes(model, repo, worktree):
    model.when("work").write("c.txt", "x").reply("long " * 20_000)
    mount = 'mount -t tmpfs -o size=2m none "$CLAUDE_ORCHESTRATOR_HOME" && exec "$@"'
    (model.home / "store").mkdir()
    argv = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        mount,
        "-",
        sys.executable,
        "-c",
        ON_A_SMALL_DISK,
        worktree,
    ]
    done = subprocess.run(argv, cwd=repo, capture_output=True, text=True)
    assert done.stdout == "DISK_FULL failed ['c.txt']\nDISK_FULL None\n", done.stderr
    assert job_processes() == []


def test_nothing_is_written_to_the_store_after_a_job_has_ended(model, repo):
    earlier = set(threading.enumerate())
    job = co.ShellRunner(None, cwd=repo).start("sleep 600")
    at_start = sorted(os.listdir(model.home / "store"))
    job.cancel()
    wait_until(lambda: set(threading.enumerate()) <= earlier)
    assert sorted(os.listdir(model.home / "store")) == at_start
