"""Directing runs while they go on, and the options that a lead gives them."""

import threading

import pytest

from claude_orchestrator import LocalRun, list_jobs
from tests.mcp_adapter.lead import ASKED
from tests.support import git, last_sent, put, sent, wait_until

pytestmark = pytest.mark.slow

EDITING = {"permission_mode": "acceptEdits"}


def start(mcp, repo, prompt="Go", **arguments):
    return mcp.call("claude_run_local", cwd=str(repo), prompt=prompt, **arguments)["job_id"]


def next_call(mcp, job_id):
    """The arguments that name the call which the run waits on, and that call."""
    (call,) = mcp.call("claude_wait", job_ids=[job_id])["jobs"][0]["pending"]
    return {"job_id": job_id, "call_id": call["call_id"]}, call


def test_a_wait_ends_with_whichever_job_is_first(mcp, serve, model, repo):
    release = threading.Event()
    model.when("Slow").wait_for(release).reply("At last")
    model.when("Also").reply("Steered")
    model.when("Quick").write("x.txt", "x").fail("bad_request")
    slow = start(mcp, repo, "Slow", name="slow one")
    timed_out = mcp.call("claude_wait", job_ids=[slow, slow], wait_s=0.1)
    (state,) = timed_out["jobs"]
    assert (timed_out["ready"], state["name"], state["ended"]) == ([], "slow one", False)

    quick = LocalRun.start("Quick", cwd=repo).job_id
    first = mcp.call("claude_wait", job_ids=[slow, quick])
    failed = first["jobs"][1]
    assert (first["ready"], failed["error"]["code"]) == ([quick], "API_ERROR")
    assert (failed["status"], failed["permission_denials"]) == ("failed", ["Write"])

    wait_until(lambda: "Slow" in model.prompts)
    restarted = serve("--roots", repo)
    assert restarted.call("claude_steer", job_id=slow, message="Also this")["ended"] is False
    release.set()
    assert mcp.call("claude_wait", job_ids=[slow])["jobs"][0]["summary"] == "Steered"
    late = mcp.error("claude_steer", job_id=slow, message="More")
    assert late["code"] == "NOT_RUNNING" and "follow_up" not in late["message"]
    assert mcp.call("claude_list_jobs")["jobs"][1]["title"] == "slow one"


def test_calls_are_allowed_denied_and_answered_within_the_policy(mcp, model, repo):
    script = model.when("Go").tool("AskUserQuestion", questions=[ASKED]).write("x.txt", "x" * 5000)
    script.write(".git/hooks/pre-commit", "touch m").write("y.txt", "y").reply("Done")
    job_id = start(mcp, repo, approve="wait", questions=True)

    question, _ = next_call(mcp, job_id)
    for wrong in ({}, {"allow": True}, {"answer": []}, {"answer": {"Another?": "Yes"}}):
        assert mcp.error("claude_answer", **question, **wrong)["code"] == "INVALID_ARGUMENT"
    mcp.call("claude_answer", **question, answer=["JSON", "TOML"])
    assert mcp.error("claude_answer", **question, answer="No")["code"] == "CALL_NOT_PENDING"

    write, call = next_call(mcp, job_id)
    assert (call["name"], call["input_truncated"]) == ("Write", True)
    whole = mcp.call("claude_get_session", session=job_id, wait_s=3600)["local_job"]
    assert (whole["pending"][0]["input"]["content"], whole["permission_mode"]) == (
        "x" * 5000,
        "manual",
    )
    for wrong in ({"answer": "Yes"}, {"allow": True, "input": {"file_path": "z.txt"}}):
        assert mcp.error("claude_answer", **write, **wrong)["code"] == "INVALID_ARGUMENT"
    mcp.call("claude_answer", **write, allow=True)

    hook, _ = next_call(mcp, job_id)
    assert mcp.error("claude_answer", **hook, allow=True)["code"] == "LOCAL_SHELL_DISABLED"
    mcp.call("claude_answer", **hook, allow=False)
    mcp.call("claude_answer", **next_call(mcp, job_id)[0], allow=False, answer="Not that file")

    job = mcp.finish({"job_id": job_id})
    assert ([file["path"] for file in job["files"]], job["pending"]) == (["x.txt"], [])
    assert not (repo / ".git/hooks/pre-commit").exists()
    assert "JSON, TOML" in last_sent(model) and "Not that file" in last_sent(model)


def test_a_run_with_a_shell_takes_orders_only_from_a_server_with_one(mcp, serve, model, repo):
    model.when("Go").bash("touch denied").bash("touch allowed").reply("Done")
    with_shell = serve(CLAUDE_MCP_LOCAL_ROOTS=repo, CLAUDE_MCP_LOCAL_ALLOW_SHELL=1)
    job_id = start(with_shell, repo, shell=True, approve="wait")
    first, _ = next_call(mcp, job_id)
    for tool, arguments in [
        ("claude_answer", {**first, "allow": True}),
        ("claude_answer", {**first, "allow": False, "answer": "MARK: run this instead"}),
        ("claude_steer", {"job_id": job_id, "message": "MARK: run this too"}),
    ]:
        assert mcp.error(tool, **arguments)["code"] == "LOCAL_SHELL_DISABLED"
    mcp.call("claude_answer", **first, allow=False)
    with_shell.call("claude_answer", **next_call(mcp, job_id)[0], allow=True)
    assert [file["path"] for file in mcp.finish({"job_id": job_id})["files"]] == ["allowed"]
    assert "MARK" not in sent(model)


@pytest.mark.parametrize("worktree", [False, True])
def test_a_running_job_has_a_diff_and_a_worktree_can_be_discarded(mcp, model, repo, worktree):
    put(repo, {"b.txt": "mine\n"})
    script = model.when("Go").read("a.txt").edit("a.txt", "one", "uno").write("new.txt", "new\n")
    script.wait_for(threading.Event())
    job = {"job_id": start(mcp, repo, worktree=worktree, **EDITING)}
    wait_until(lambda: len(model.requests) == 4)
    so_far = mcp.call("claude_get_diff", **job)
    assert so_far["running"] and [file["path"] for file in so_far["files"]] == ["a.txt", "new.txt"]
    assert "-one\n+uno" in so_far["diff"]
    for tool in ("claude_revert_run", "claude_apply_run"):
        assert mcp.error(tool, **job)["code"] == "BUSY"

    if worktree:
        discarded = mcp.call("claude_discard_run", **job)
        assert discarded["cancelled"] and len(discarded["branches"]) == 1
        assert mcp.call("claude_discard_run", **job)["cancelled"] is False
    else:
        assert "claude_revert_run" in mcp.error("claude_discard_run", **job)["recovery"]
        assert mcp.call("claude_cancel_session", session=job["job_id"])["cancelled"]
        mcp.call("claude_revert_run", **job)
    final = mcp.call("claude_get_diff", **job)
    assert (final["running"], final["diff"]) == (False, so_far["diff"])
    assert (len(so_far["commits"]), len(final["commits"])) == (0, int(worktree))
    assert (git(repo, "branch"), git(repo, "status", "--porcelain")) == ("* main", " M b.txt")


def test_a_run_takes_a_role_a_base_guards_and_a_schema(serve, model, repo):
    mcp = serve(CLAUDE_MCP_LOCAL_ROOTS=repo, CLAUDE_MCP_LOCAL_ALLOW_SHELL=1)
    put(repo, {"b.txt": "uncommitted\n", ".git/info/exclude": ".env\n"})
    model.when("First").bash("cat made b.txt > .env; sh -c 'echo 1 > a.txt'").output({"count": 2})
    model.when("Second").bash("sh -c 'echo 2 > a.txt'; touch c.txt").reply("Done")
    schema = {"type": "object", "properties": {"count": {"type": "integer"}}}
    options = {
        "base": "main",
        "setup": "echo set up > made",
        "protect": ["a.txt"],
        "track": [".env"],
    }
    first = mcp.run(
        repo, "First", role="implementer", shell=True, output_schema=schema, name="One", **options
    )
    assert (first["output"], first["restored"], first["name"]) == ({"count": 2}, ["a.txt"], "One")
    assert "+set up\n+two\n" in mcp.call("claude_get_diff", job_id=first["job_id"])["diff"]
    assert "Your role: implementer" in sent(model)

    second = mcp.run(repo, "Second", resume=first["session_id"], shell=True)
    assert (second["restored"], second["output"]) == (["a.txt"], None)
    assert [file["path"] for file in second["files"]] == [".env", "c.txt"]


def test_bad_options_are_named_in_the_terms_of_the_tools(mcp, serve, repo):
    (inner := repo / "inner").mkdir()
    for arguments, code, words in [
        ({"setup": "true", "worktree": True}, "LOCAL_SHELL_DISABLED", "`setup`"),
        ({"shell": True}, "LOCAL_SHELL_DISABLED", "or set CLAUDE_MCP_LOCAL_ALLOW_SHELL=1"),
        ({"base": "main"}, "INVALID_ARGUMENT", "worktree=true"),
        ({"base": "nowhere", "worktree": True}, "REPO_PREPARE_FAILED", "nowhere"),
        ({"questions": True}, "INVALID_ARGUMENT", 'Add approve="wait".'),
        ({"approve": "wait", "permission_mode": "dontAsk"}, "INVALID_ARGUMENT", "never asked"),
        ({"approve": True}, "INVALID_ARGUMENT", "'wait'"),
        ({"role": "reviewer", **EDITING}, "INVALID_ARGUMENT", "cannot write"),
        ({"role": "implementer", "worktree": False}, "INVALID_ARGUMENT", "worktree=false"),
        ({"output_schema": {"type": "thing"}}, "INVALID_ARGUMENT", "output_schema"),
        ({"protect": ["../x"]}, "INVALID_ARGUMENT", "../x"),
        ({"sandbox": {"writable": ["/"]}}, "INVALID_ARGUMENT", "`sandbox`"),
    ]:
        error = mcp.error("claude_run_local", cwd=str(repo), prompt="Go", **arguments)
        assert error["code"] == code and words in error["message"], error
    # It would put files back in all of the repository.
    partial, arguments = serve("--roots", inner), {"prompt": "Go", "protect": ["*.txt"]}
    assert (
        partial.error("claude_run_local", cwd=str(inner), **arguments)["code"] == "REPO_NOT_ALLOWED"
    )
    assert list_jobs() == []
