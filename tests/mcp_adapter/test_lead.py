"""The real Claude Code CLI as the lead: what reaches its model."""

import pytest

from claude_orchestrator import VerifyFailed, run
from tests.mcp_adapter.lead import ANSWER, QUESTION, TASKS, lead_the_team, leading
from tests.support import git, job_processes, wait_until

pytestmark = pytest.mark.slow


def test_a_lead_answers_steers_discards_and_merges(model, repo):
    with leading(model, repo) as lead:
        asked, batch, merged = lead_the_team(lead, model, repo)
    assert (asked["task"], asked["input"]["questions"][0]["question"]) == ("config", QUESTION)
    told = [r["messages"] for r in model.requests if TASKS["config"] in str(r["messages"][0])]
    assert ANSWER in str(told[-1])
    assert [(task["name"], task["status"], task["result"]) for task in batch["tasks"][:2]] == [
        ("config", "done", "Added config.toml"),
        ("parser", "done", "Added and documented it"),
    ]
    assert batch["tasks"][2]["status"] == "cancelled"
    assert (merged["status"], merged["branch"]) == ("done", "all")
    assert "2 applied, 1 unfinished" in merged["summary"]
    added = git(repo, "diff", "--name-only", "main", "all").split()
    assert added == ["config.toml", "parser.md", "parser.py"]
    assert "cache" not in git(repo, "branch") and git(repo, "status", "--porcelain") == ""
    assert len(lead.replies) == 8 and sum(map(len, lead.replies)) < 6000
    assert wait_until(lambda: not job_processes())


@pytest.mark.contract
def test_long_pages_reach_the_model_whole(model, repo):
    answer = "".join(f"{n:05} é\n" for n in range(15_000)) + "End"
    model.when("Tell all").write("long.txt", answer).reply(answer)
    done = run("Tell all", cwd=repo, permission_mode="acceptEdits")

    with leading(model, repo, "--toolsets=local,shell") as lead:
        pages, offset = [], 0
        while offset is not None:
            found = lead.call("claude_get_session", session=done.job_id, result_offset=offset)
            pages.append(found["local_job"]["result"])
            offset = found["local_job"]["result_next_offset"]
        assert (len(pages[0]), "".join(pages)) == (100_000, answer)
        diff = lead.call("claude_get_diff", job_id=done.job_id, max_chars=100_000)["diff"]
        assert diff == done.changes.diff[:100_000]
        printed = lead.call("run_bash", command="seq 8000; seq 8000 >&2")
        assert (
            printed["stdout"].split() == printed["stderr"].split() == list(map(str, range(1, 8001)))
        )


def test_a_failed_runs_long_answer_can_be_read(model, repo):
    model.when("Tell all").reply(answer := "word " * 12_000 + "End")
    with pytest.raises(VerifyFailed) as raised:
        run("Tell all", cwd=repo, verify="false")
    job = {"session": raised.value.result.job_id}
    with leading(model, repo) as lead:
        assert lead.attempt("claude_get_session", **job)["is_error"]
        assert "failure_as_data=true" in lead.replies[0]
        found = lead.call("claude_get_session", **job, failure_as_data=True)["local_job"]
    assert (found["status"], found["error"]["code"]) == ("failed", "VERIFY_FAILED")
    assert found["result"] == answer
