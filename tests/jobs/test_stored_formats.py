"""A store that a release wrote opens, whole, in this version. The fixtures are never edited."""

import pytest

import claude_orchestrator as co
from tests.support import format_1_store, git


@pytest.fixture
def jobs(repo, tmp_path, monkeypatch):
    return format_1_store(repo, tmp_path, monkeypatch)


def test_runs(repo, jobs):
    assert [job.kind for job in jobs] == ["local"] * 3 + ["session", "shell", "cloud"]
    done, failed = (co.LocalRun.attach(job.job_id) for job in jobs[1:3])
    result = done.wait()
    assert (result.output, result.cost_usd, result.usage.input_tokens) == ({"n": 1}, 0.0016, 200)
    messages = [event for event in done.events() if isinstance(event, co.AssistantMessage)]
    assert messages[0].tool_calls[0].name == "Write"
    (repo / "a.txt").write_text("edited\n")
    result.changes.revert()
    assert git(repo, "status", "--short") == ""
    with pytest.raises(co.BillingError):
        failed.wait()


def test_a_batch(repo, jobs):
    (outcome,) = co.Batch.load("batch", repo)
    assert (outcome.status, outcome.metadata, outcome.result.text) == ("done", {"n": 1}, "Branched")
    outcome.result.changes.apply()
    assert (repo / "c.txt").read_text() == "from a branch\n"


def test_sessions_and_commands(jobs):
    session = co.Session.attach(jobs[3].job_id)
    reply = session.last_request.reply
    assert (session.status, reply.text) == ("stopped", "Hello")
    assert reply.changes.files == [co.FileChange("d.txt", "added")]
    assert "Hello" in session.tail(200)
    assert co.ShellJob.attach(jobs[4].job_id).wait().stdout == "out\n"
    cloud = co.CloudSession.attach(jobs[5].job_id)
    assert co.CloudSession.attach(cloud.session_id).repo == cloud.repo == "owner/name"
