"""What every handle has in common, and waiting for several."""

import shutil
import subprocess
import threading

import psutil
import pytest

import claude_orchestrator as co
from claude_orchestrator import Job, LocalRun, Session, ShellRunner, as_completed
from claude_orchestrator.jobs.locks import is_held
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.testing import ScriptedCloud
from tests.support import (
    git,
    job_folder,
    job_processes,
    keeper_of,
    python_process,
    stand_in,
    wait_until,
)

pytestmark = pytest.mark.wiring


@pytest.fixture
def shell(repo):
    return ShellRunner(None, cwd=repo)


@pytest.fixture(params=["run", "session", "shell"])
def busy(request, model, repo, shell):
    """A job whose command sleeps, and that command's process."""
    command = "echo $$ > pid; exec sleep 600"
    model.when("work").bash(command)
    if request.param == "run":
        job = LocalRun.start("work", cwd=repo, shell=True)
    elif request.param == "session":
        job = Session.start(cwd=repo, shell=True, trust=True)
        job.submit("work")
    else:
        job = shell.start(command)
    pid = wait_until(lambda: (repo / "pid").exists() and (repo / "pid").read_text())
    return job, psutil.Process(int(pid))


def test_any_job_is_attached_listed_and_cancelled_as_a_job(busy):
    started, command = busy
    job = Job.attach(started.job_id)
    assert type(job) is type(started) is type(Job.list()[0]) and isinstance(job, Job)
    assert (job.ended, job.error) == (False, None)
    with pytest.raises(co.WaitTimeout):
        job.wait(0)
    job.cancel()
    assert job.ended and not command.is_running()
    if isinstance(job, Session):
        assert (job.wait(), job.status, job.error) == (job, "stopped", None)
    else:
        assert (job.status, type(job.error)) == ("cancelled", co.Cancelled)


def test_a_request_is_a_job_whose_cancel_spares_its_session(model, repo):
    model.when("work").bash("echo $$ > pid; exec sleep 600")
    model.when("hi").reply("ok")
    with Session.start(cwd=repo, shell=True, trust=True) as session:
        with session.submit("work") as started:
            pid = wait_until(lambda: (repo / "pid").exists() and (repo / "pid").read_text())
            request = Job.attach(started.request_id)
            assert (type(request), request.ended, request.error) == (co.Request, False, None)
        assert (request.status, type(request.error)) == ("interrupted", co.Cancelled)
        wait_until(lambda: not psutil.pid_exists(int(pid)))
        second = session.submit("hi")
        request.cancel()
        assert [job.status for job in as_completed([request, second])] == ["interrupted", "done"]
    assert [one.prompt for one in co.Request.list()] == ["hi", "work"]
    assert [type(job) for job in Job.list()] == [Session]
    with pytest.raises(co.JobNotFound, match="request_id"):
        co.Request.attach(session.job_id)
    with pytest.raises(co.InvalidInput, match="not a job id"):
        Session.attach(second.request_id)


def test_a_batch_is_a_job_that_is_done_only_if_all_its_tasks_are(model, repo):
    model.when("slow").wait_for(threading.Event())
    model.when("hi").reply("ok")
    options = {"cwd": repo, "progress": False}
    slow = co.Batch.start(["slow"], name="slow", **options)
    good = co.Batch.start(["hi"], **options)
    bad = co.Batch.start(["hi", co.Task("hi", "checked", verify="false")], **options)
    assert set(as_completed([good, bad])) == {good, bad}
    assert (good.status, good.error) == ("done", None)
    assert (bad.status, type(bad.error)) == ("failed", co.VerifyFailed)
    attached = Job.attach(slow.job_id)
    assert (attached.name, attached.status, attached.ended) == ("slow", "running", False)
    attached.cancel()
    assert (slow.wait().status, type(attached.error)) == ("cancelled", co.Cancelled)
    good.discard()
    listed = [batch.job_id for batch in co.Batch.list()]
    assert listed[0] == slow.job_id and set(listed[1:]) == {good.job_id, bad.job_id}


def test_a_started_batch_keeps_the_status_of_its_own_call(model, repo):
    model.when("slow").wait_for(threading.Event())
    model.when("hi").reply("ok")
    options = {"cwd": repo, "name": "again", "progress": False}
    first = co.run_many(["hi"], **options)
    with co.Batch.start(["hi", "slow"], **options):
        assert (first.status, first.error) == ("done", None)
        assert Job.attach(first.job_id).status == "running"


def test_a_cancelled_task_neither_cancels_its_batch_nor_hides_a_failure(model, repo):
    model.when("slow").wait_for(threading.Event())
    model.when("hi").reply("ok")
    batch = co.Batch.start(["slow", co.Task("hi", verify="false")], cwd=repo, progress=False)
    wait_until(lambda: "slow" in model.prompts)
    Job.attach(batch["slow"].job_ids[0]).cancel()
    for handle in (batch.wait(), Job.attach(batch.job_id)):
        assert (handle.status, type(handle.error)) == ("failed", co.VerifyFailed)


def test_a_request_with_a_damaged_record_can_be_cancelled(model, repo):
    model.when("slow").wait_for(threading.Event())
    with Session.start(cwd=repo, trust=True) as session:
        request = session.submit("slow")
        wait_until(lambda: model.prompts and request.status == "working")
        with pytest.raises(co.WaitTimeout, match=request.request_id):
            list(as_completed([request], timeout=0))
        (record,) = job_folder(session.job_id).glob("requests/*/request.json")
        record.write_text("{")
        assert not request.ended
        request.cancel()
        assert session.status == "idle"
        wait_until(lambda: "interrupted" in record.read_text())
        record.write_text("{")
        assert request.ended


@pytest.mark.parametrize("prefix", ["req_", "batch_"])
@pytest.mark.parametrize("rest", ["", "*", "0" * 24, "../jobs", "\0", "0" * 5000])
def test_an_id_of_no_request_or_batch_is_not_found(prefix, rest):
    with pytest.raises(co.JobNotFound):
        Job.attach(prefix + rest)


def test_a_class_takes_only_its_own_kind(shell):
    job_id = shell.run("true").job_id
    with pytest.raises(co.InvalidInput, match=r"a shell job.*Job\.attach"):
        LocalRun.attach(job_id)
    assert (LocalRun.list(), [job.job_id for job in co.ShellJob.list()]) == ([], [job_id])


def test_jobs_of_mixed_kinds_come_in_the_order_of_their_ends(model, repo, shell):
    release = threading.Event()
    model.when("slow").wait_for(release).reply("ok")
    slow, failing = LocalRun.start("slow", cwd=repo), shell.start("sleep 600", timeout=0.1)
    session = Session.start(cwd=repo, trust=True)
    ended = as_completed([session, slow, failing, slow])
    assert next(ended) is failing and isinstance(failing.error, co.DeadlineExceeded)
    release.set()
    assert next(ended).wait(0).text == "ok"
    with pytest.raises(co.WaitTimeout, match=session.job_id):
        list(as_completed([slow, session], timeout=0))
    session.stop()
    assert list(ended) == [session]


def test_a_cloud_session_is_a_job_even_if_it_was_started_elsewhere():
    with ScriptedCloud(["owner/name"]):
        ours = co.CloudSession.start("Do it", repo="owner/name", trust=True)
        theirs = co.CloudSession.attach("session_01elsewhere")
        assert set(as_completed([ours, theirs])) == {ours, theirs}
        assert Job.attach(ours.job_id).wait().session_id == ours.session_id is not None
        assert (theirs.ended, theirs.job_id, theirs.error) == (True, None, None)


def test_a_damaged_job_is_yielded_and_spoils_no_other(shell):
    good, bad = shell.start("true"), shell.start("true")
    bad.wait()
    (job_folder(bad.job_id) / "state.json").write_text("{")
    assert set(as_completed([bad, good])) == {good, bad}
    assert [job.job_id for job in Job.list()] == [good.job_id] and "damaged" in repr(bad)


@pytest.mark.parametrize("arguments", [("job_1",), (5,), (["job_1"],), ([], -1)])
def test_bad_input_to_as_completed_is_refused_at_the_call(arguments):
    with pytest.raises(co.InvalidInput):
        as_completed(*arguments)


def test_showing_a_lost_job_neither_recovers_nor_kills(busy):
    job, _ = busy
    request = job.last_request if isinstance(job, Session) else None
    keeper, state = keeper_of(job.job_id), job_folder(job.job_id) / "state.json"
    marked = {"CLAUDE_ORCHESTRATOR_JOB": job.job_id}
    with subprocess.Popen(["sleep", "600"], env=marked) as stray:
        try:
            keeper.kill()
            wait_until(lambda: not keeper.is_running())
            before = state.read_bytes()
            assert "lost" in repr(job) and "lost" in repr(request or job)
            assert getattr(job, "_repr_html_", lambda: None)() is None
            assert (state.read_bytes(), stray.poll()) == (before, None)
            assert (job.status, stray.wait()) == ("failed", -9)
        finally:
            stray.kill()


@pytest.mark.parametrize("call", ["cancel", "wait", "as_completed", None])
def test_a_job_ends_when_its_store_is_deleted(model, busy, call):
    job, command = busy
    (model.home / "store").rename(model.home / "gone")
    shutil.rmtree(model.home / "gone")
    if call == "as_completed":
        assert (list(as_completed([job])), job_processes()) == ([job], [])
    elif call:
        with pytest.raises(co.StoreError, match=job.job_id):
            getattr(job, call)()
        assert job_processes() == []
    wait_until(lambda: not command.is_running() and not job_processes())


def test_a_job_whose_lock_is_deleted_is_not_taken_for_lost(shell):
    job = shell.start("sleep 600")
    wait_until(lambda: job.status == "running")
    JobFolder.of(job.job_id).lock.unlink()
    assert job.status == "running"
    job.cancel()
    assert (job.status, job_processes()) == ("cancelled", [])


def test_a_damaged_spec_spoils_neither_attaching_nor_showing(model, repo):
    model.when("work").reply("ok")
    with ScriptedCloud(["owner/name"]):
        cloud = co.CloudSession.start("Do it", repo="owner/name", trust=True).wait()
    run_id = co.run("work", cwd=repo).job_id
    for job_id in (cloud.job_id, run_id):
        (job_folder(job_id) / "spec.json").write_text("{")
        Job.attach(job_id).cancel()
    assert LocalRun.attach(run_id)._repr_html_() is None


def test_a_huge_wait_is_long_and_a_huge_limit_is_refused(shell):
    job = shell.start("sleep 0.1")
    assert list(as_completed([job], 10**400)) == [job] and job.wait(10**400)
    with pytest.raises(co.InvalidInput, match="limit"):
        Job.list(limit=10**400)


FORKING = """
    import os, sys, threading, warnings, claude_orchestrator as co
    warnings.simplefilter("ignore")
    def fork():
        if os.fork() == 0:
            os.read(0, 1), os._exit(0)
    def at_each_start(event, _):
        if event == "subprocess.Popen":
            thread = threading.Thread(target=fork)
            thread.start(), thread.join()
    sys.addaudithook(at_each_start)
    try:
        co.run("work", timeout=3, permission_mode="acceptEdits")
    except co.DeadlineExceeded:
        print(co.run("quick", permission_mode="acceptEdits").text)
"""


def test_a_child_that_another_thread_forks_holds_no_run_up(model, repo):
    model.when("work").sleep(100)
    model.when("quick").reply("free")
    with python_process(FORKING, cwd=repo, stdin=subprocess.PIPE) as caller:
        assert caller.stdout.readline() == "free\n"


def test_a_store_with_a_relative_path_is_the_keepers_too(model, repo, monkeypatch):
    monkeypatch.chdir(repo)
    monkeypatch.setenv("CLAUDE_ORCHESTRATOR_HOME", "store")
    model.when("work").write("c.txt", "x").reply("ok")
    result = co.run("work", worktree=True, permission_mode="acceptEdits")
    assert git(repo, "diff", "--name-only", "main", result.branch) == "c.txt"


def test_a_running_job_whose_state_is_damaged_can_be_cancelled(shell):
    job = shell.start("sleep 600", detach=True)
    wait_until(lambda: job.status == "running")
    (job_folder(job.job_id) / "state.json").write_text("{")
    Job.attach(job.job_id).cancel()
    assert (job.status, job_processes()) == ("cancelled", [])


def test_only_damage_to_its_own_conversation_keeps_a_session_from_resuming(model, repo):
    model.when("work").write("c.txt", "x").reply("ok")
    ours = co.run("work", cwd=repo, role="implementer")
    other = co.run(f"work as {ours.session_id} did", cwd=repo, role="implementer")
    (job_folder(other.job_id) / "state.json").write_text("{")
    options = {"cwd": repo, "role": "implementer", "trust": True}
    with Session.start(resume=ours.session_id, **options) as session:
        assert session.branch == ours.branch
    with pytest.raises(co.StoreError, match=other.job_id):
        Session.start(resume=other.session_id, **options)


def test_a_job_that_has_ended_holds_no_lock(repo, tmp_path):
    claude = stand_in(tmp_path, "succeed()")
    for _ in range(5):
        job = LocalRun.start("hi", cwd=repo, claude=claude, permission_mode="acceptEdits")
        locks = list((job_folder(job.job_id).parents[1] / "locks").iterdir())
        while not job.ended:  # With no pause, since the keeper's exit takes only a moment.
            pass
        assert locks and not any(map(is_held, locks))


@pytest.mark.slow
def test_a_git_that_is_ended_with_its_job_leaves_no_lock(repo):
    orders = r"start\nupdate refs/heads/side HEAD\nprepare\n"
    holding = f"mkfifo ../pipe; exec 3<>../pipe; printf '{orders}' >&3; git update-ref --stdin <&3"
    job = co.ShellRunner(None, cwd=repo).start(f"({holding}) >/dev/null & sleep 300")
    wait_until((lock := repo / ".git/refs/heads/side.lock").exists)
    keeper_of(job.job_id).kill()
    with pytest.raises(co.JobLost):
        job.wait()
    assert (lock.exists(), job_processes()) == (False, [])
