"""The last release starts the work, from the project's history, and this version takes it over."""

import io
import json
import subprocess
import tarfile
import threading

import pytest

import claude_orchestrator as co
from tests.support import PROJECT, git, job_processes, keeper_of, python_process, wait_until

pytestmark = pytest.mark.release

RELEASE = "c37c2dd"


def unpacked(folder):
    packed = subprocess.check_output(
        ["git", "archive", RELEASE, "claude_orchestrator"], cwd=PROJECT
    )
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(folder, filter="data")
    return folder


def evaluating(expression, source, cwd):
    """A process that has the release, and prints the expression's value."""
    code = f"""
        import json, sys
        sys.path.insert(0, {str(source)!r})
        import claude_orchestrator as co
        assert co.__file__.startswith(sys.path[0])
        print(json.dumps({expression}))
    """
    return python_process(code, cwd=cwd)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return unpacked(tmp_path_factory.mktemp("release"))


@pytest.fixture
def released(source, repo):
    """Evaluates an expression in a process that has the release, and returns its value."""

    def evaluate(expression):
        with evaluating(expression, source, repo) as caller:
            return json.loads(caller.communicate()[0])

    return evaluate


def test_a_running_run_is_awaited_and_followed_up(model, repo, released):
    release = threading.Event()
    model.when("first").write("c.txt", "1").wait_for(release).reply("ok")
    model.when("second").write("d.txt", "2").reply("ok")
    job = co.Job.attach(
        released("co.LocalRun.start('first', role='implementer', detach=True).job_id")
    )
    assert not job.ended
    release.set()
    result = next(co.as_completed([job])).wait().follow_up("second")
    assert git(repo, "diff", "--name-only", "main", result.branch) == "c.txt\nd.txt"


@pytest.mark.parametrize(
    ("start", "status"),
    [
        ("co.LocalRun.start('slow', detach=True)", "cancelled"),
        ("co.Session.start(trust=True, detach=True)", "stopped"),
        ("co.ShellRunner(None).start('sleep 600', detach=True)", "cancelled"),
    ],
)
def test_a_running_job_is_cancelled(model, released, start, status):
    model.when("slow").sleep(100)
    model.when("quick").reply("ok")
    job = co.Job.attach(released(f"{start}.job_id"))
    if isinstance(job, co.Session):
        assert job.ask("quick").text == "ok"
    job.cancel()
    assert (job.status, job_processes()) == (status, [])


def test_a_running_session_takes_every_order(model, released):
    model.when().reply("ok")
    model.when("slow").sleep(100)
    with co.Session.attach(released("co.Session.start(trust=True, detach=True).job_id")) as session:
        assert session.ask("first").text == "ok"
        session.send("typed")
        session.wait_idle()
        assert "typed" in session.screen()
        request = session.submit("slow")
        wait_until(lambda: model.prompts == ["first", "typed", "slow"])
        session.interrupt()
        assert (request.status, session.compact()) == ("interrupted", True)
    assert (session.status, job_processes()) == ("stopped", [])


def test_the_cancel_of_a_request_never_ends_a_persons_turn(model, released):
    release = threading.Event()
    model.when("theirs").wait_for(release).reply("ok")
    model.when("ours").sleep(100)
    with co.Session.attach(released("co.Session.start(trust=True, detach=True).job_id")) as session:
        session.send("theirs")
        request = session.submit("ours")
        with pytest.raises(co.SessionError, match="earlier version"):
            request.cancel()
        release.set()
        wait_until(lambda: request.status == "working")
        request.cancel()
        assert request.status == "interrupted"


@pytest.mark.parametrize("worktree", [False, True])
def test_a_lost_run_is_recovered(model, released, worktree):
    model.when("work").write("c.txt", "1").sleep(100)
    options = f"permission_mode='acceptEdits', worktree={worktree}, detach=True"
    job = co.Job.attach(released(f"co.LocalRun.start('work', {options}).job_id"))
    wait_until(lambda: len(model.requests) == 2)
    keeper_of(job.job_id).kill()
    with pytest.raises(co.JobLost) as raised:
        job.wait()
    assert raised.value.result.changes.files == [co.FileChange("c.txt", "added")]


def test_a_named_batch_is_reused_without_paying_again(model, repo, released):
    model.when("good").write("c.txt", "1").reply("ok")
    model.when("bad").fail("bad_request")
    options = {"name": "n", "role": "implementer", "verify": "true", "max_turns": 9}
    call = f"co.run_many(['good', 'bad'], progress=False, **{options})"
    assert released(f"[outcome.status for outcome in {call}]") == ["done", "failed"]
    del model.requests[:]
    merged = co.Batch.load("n", repo).merge("all")
    assert (merged.applied, merged.checks) == (["good"], ["true"])
    batch = co.run_many(["good", "bad"], cwd=repo, progress=False, **options)
    assert ([outcome.reused for outcome in batch], model.requests) == ([True, True], [])
    again = co.run_many(["good", "bad"], cwd=repo, commit_message="New", **options)
    assert ([outcome.reused for outcome in again], model.requests) == ([True, True], [])
    assert batch.apply().applied == ["good"]
