"""Batches, their merges and pull requests."""

import threading

import pytest

from claude_orchestrator import Batch, LocalRun, Task, list_jobs, run_many
from tests.publishing.conftest import checkout, github, remote
from tests.publishing.support import REPAIR, needs
from tests.support import git, job_processes, wait_until

__all__ = ["checkout", "github", "remote"]
pytestmark = pytest.mark.slow

EDITING = {"permission_mode": "acceptEdits"}


def start(mcp, cwd, *names, **arguments):
    tasks = [{"name": name, "prompt": f"Task {name}."} for name in names]
    given = {"cwd": str(cwd), "name": "work", "tasks": tasks} | EDITING | arguments
    return mcp.call("claude_run_batch", **given)["job_id"]


def outcome(mcp, job_id, **arguments):
    found = mcp.call("claude_get_session", session=job_id, wait_s=60, **arguments)
    return found["batch"] or found["merge"] or found["publication"]


def test_a_batch_is_read_followed_up_merged_applied_and_discarded(mcp, serve, model, repo):
    model.when("Task a.").write("same.txt", "a\n").reply("A" * 600)
    model.when("Task b.").write("same.txt", "b\n").reply("B")
    model.when("Task c.").fail("bad_request")
    model.when("More").write("more.txt", "more\n").reply("More")
    tasks = [{"name": name, "prompt": f"Task {name}."} for name in "abcd"]
    batch = start(mcp, repo, tasks=[*tasks[:3], {**tasks[3], "after": ["c"]}])
    seen = outcome(mcp, batch)
    a, b, c, d = seen["tasks"]
    assert (seen["status"], seen["summary"]) == ("failed", "2 done, 1 failed, 1 skipped")
    assert (a["truncated"], b["truncated"], b["result"], b["files_total"]) == (True, False, "B", 1)
    assert (c["error"]["code"], d["skipped_because"], d["job_id"]) == ("API_ERROR", "after", None)
    assert mcp.finish(a)["result"] == "A" * 600
    assert [task["name"] for task in outcome(mcp, batch, offset=3)["tasks"]] == ["d"]
    assert mcp.run(repo, "More", resume=a["session_id"], **EDITING)["branch"] == a["branch"]

    refused = mcp.error("claude_merge_batch", job_id=batch, branch="all", verify="true")
    assert refused["code"] == "LOCAL_SHELL_DISABLED"
    assert "checked out" in mcp.error("claude_merge_batch", job_id=batch, branch="main")["message"]
    other = serve("--roots", repo)
    merge = other.call("claude_merge_batch", job_id=batch, branch="all")["job_id"]
    merged = outcome(mcp, merge)["result"]
    assert (merged["applied"], merged["conflicts"]) == (["a"], ["b"])
    assert (merged["unfinished"], merged["files"]) == (["c", "d"], {"b": ["same.txt"]})
    assert [task["merge"] for task in outcome(mcp, batch)["tasks"][:2]] == ["applied", "conflict"]
    listed = mcp.call("claude_list_jobs")["jobs"]
    assert (listed[0]["job_id"], listed[-1]["job_id"]) == (merge, batch)
    assert [job["title"] for job in mcp.call("claude_list_jobs", kind="batch")["jobs"]] == ["work"]

    for tool, job_id, words in [
        ("claude_get_diff", batch, "claude_merge_batch"),
        ("claude_discard_run", merge, "claude_apply_run"),
    ]:
        assert words in mcp.error(tool, job_id=job_id)["message"]
    assert "+more" in mcp.call("claude_get_diff", job_id=merge)["diff"]
    mcp.call("claude_apply_run", job_id=merge)
    assert git(repo, "status", "--porcelain") == "?? more.txt\n?? same.txt"
    mcp.call("claude_revert_run", job_id=merge)
    assert mcp.call("claude_discard_run", job_id=batch)["branches"] == [a["branch"], b["branch"]]
    assert (git(repo, "branch"), git(repo, "status", "--porcelain")) == ("  all\n* main", "")


def test_a_batch_and_a_merge_are_answered_cancelled_and_taken_up_again(serve, model, repo):
    mcp = serve(CLAUDE_MCP_LOCAL_ROOTS=repo, CLAUDE_MCP_LOCAL_ALLOW_SHELL=1)
    release = threading.Event()
    model.when("Task a.").write("a.py", "a").reply("A")
    model.when("Task b.").wait_for(release).reply("B")
    options = {"approve": "wait", "permission_mode": "manual", "concurrency": 1}
    batch = start(mcp, repo, "a", "b", **options)
    waited = mcp.call("claude_wait", job_ids=[batch])
    (call,) = waited["jobs"][0]["pending"]
    assert (waited["ready"], call["task"]) == ([batch], "a")
    mcp.call("claude_answer", job_id=batch, call_id=call["call_id"], allow=True)
    wait_until(lambda: "Task b." in model.prompts)
    stopped = mcp.call("claude_cancel_session", session=batch)
    assert (stopped["cancelled"], stopped["state"]["summary"]) == (True, "1 done, 1 cancelled")
    release.set()
    assert outcome(mcp, start(mcp, repo, "a", "b", **options))["status"] == "done"
    assert model.prompts.count("Task a.") == 1

    merging = {"job_id": batch, "branch": "all"}
    merge = mcp.call("claude_merge_batch", **merging, verify="sleep 600")["job_id"]
    assert mcp.error("claude_get_diff", job_id=merge)["code"] == "BUSY"
    assert mcp.call("claude_cancel_session", session=merge)["state"]["status"] == "cancelled"
    assert mcp.failure("claude_merge_batch", **merging, verify="false")["code"] == "ONTO_FAILS"
    assert wait_until(lambda: not job_processes())


def test_a_bad_batch_starts_nothing(mcp, repo):
    a = {"name": "a", "prompt": "Go"}
    for arguments, words in [
        ({"tasks": []}, "at least 1"),
        ({"tasks": ["Go"]}, "`tasks.0`"),
        ({"tasks": [{"promt": "Go"}]}, "Did you mean `prompt`?"),
        ({"tasks": [a], "track": [1]}, "`track.0` is 1"),
        ({"tasks": [a, a]}, "Several tasks are named"),
        ({"tasks": [{**a, "after": ["b"]}]}, "'b'"),
        ({"tasks": [a, {"prompt": "Too", "verify": "true"}]}, "Task 2"),
        ({"tasks": [a], "worktree": False, **EDITING}, "worktree=false"),
        ({"tasks": [a], "cwd": str(repo.parent)}, "outside"),
    ]:
        assert words in mcp.error("claude_run_batch", **{"cwd": str(repo)} | arguments)["message"]
    assert list_jobs() == Batch.list() == []


def test_no_tool_reaches_past_the_roots_or_runs_what_the_server_may_not(serve, model, repo):
    (inner := repo / "inner").mkdir()
    (inner / "kept.txt").touch()
    model.when("Task").write("x.txt", "x").reply("Done")
    quiet = {"progress": False, **EDITING}
    outer = run_many(["Task"], cwd=repo, name="outer", verify="true", **quiet)
    mixed = run_many([Task("Task", cwd=repo)], cwd=inner, name="mixed", **quiet)
    within = run_many(["Task"], cwd=inner, name="within", **quiet)
    merge, task = outer.merge("all", progress=False).job_id, outer[0].job_ids[0]
    branches = git(repo, "branch")

    mcp = serve("--roots", inner, CLAUDE_MCP_ALLOW_PUBLISH=1)
    for job_id in (outer.job_id, mixed.job_id, merge, task):
        job = {"job_id": job_id}
        for tool, arguments in {
            "claude_wait": {"job_ids": [within.job_id, job_id]},
            "claude_get_session": {"session": job_id},
            "claude_cancel_session": {"session": job_id},
            "claude_steer": {**job, "message": "Hi"},
            "claude_answer": {**job, "call_id": "1", "allow": False},
            "claude_merge_batch": {**job, "branch": "other"},
            **dict.fromkeys(["claude_get_diff", "claude_discard_run", "claude_publish"], job),
        }.items():
            assert mcp.error(tool, **arguments)["code"] == "JOB_NOT_FOUND", (tool, job_id)
    listed = {job["job_id"] for job in mcp.call("claude_list_jobs")["jobs"]}
    assert listed == {within.job_id, *within[0].job_ids}
    taken = mcp.error("claude_run_batch", cwd=str(inner), name="outer", tasks=[{"prompt": "Go"}])
    assert "is taken" in taken["message"]
    # These act on the whole repository.
    for tool, arguments in [
        ("claude_merge_batch", {"job_id": within.job_id, "branch": "other"}),
        ("claude_discard_run", {"job_id": within.job_id}),
        ("claude_discard_run", {"job_id": within[0].job_ids[0]}),
        ("claude_publish", {"job_id": within.job_id}),
        ("claude_publish", {"job_id": within[0].job_ids[0]}),
    ]:
        assert mcp.error(tool, **arguments)["code"] == "REPO_NOT_ALLOWED", tool

    merging = {"job_id": outer.job_id, "branch": "other"}
    error = serve("--roots", repo).error("claude_merge_batch", **merging)
    assert error["code"] == "LOCAL_SHELL_DISABLED"
    sandboxed = serve("--roots", repo, CLAUDE_MCP_LOCAL_ALLOW_SHELL=1, CLAUDE_MCP_SANDBOX=1)
    for more in ({}, {"verify": "true"}, {"verify": [], "redo": True}):
        error = sandboxed.error("claude_merge_batch", **merging, **more)
        assert error["code"] == "SANDBOX_REQUIRED"
    assert git(repo, "branch") == branches


def test_a_run_a_batch_and_a_merge_are_published(serve, model, remote, checkout):
    mcp = serve("--roots", checkout, CLAUDE_MCP_ALLOW_PUBLISH=1)
    model.when("Go").write("new.txt", "new").reply("Added")
    model.when("Task a.").write("a.py", "a").reply("A")
    model.when("Task b.").reply("Nothing to do")
    model.when(REPAIR).write("fix.txt", "fix").reply("Mended")
    remote.check("tests", needs("fix.txt"))
    job = {"job_id": mcp.run(checkout, worktree=True, **EDITING)["job_id"]}
    batch = outcome(mcp, start(mcp, checkout, "a", "b"))["job_id"]
    assert serve("--roots", checkout).error("claude_publish", **job)["code"] == "PUBLISH_DISABLED"
    sandboxed = serve("--roots", checkout, CLAUDE_MCP_ALLOW_PUBLISH=1, CLAUDE_MCP_SANDBOX=1)
    for job_id in (job["job_id"], batch):
        error = sandboxed.error("claude_publish", job_id=job_id, repair=1)
        assert error["code"] == "SANDBOX_REQUIRED"
    assert remote.pulls == []

    started = mcp.call("claude_publish", **job, title="New", labels=["x"], repair=1, merge=True)
    seen = outcome(mcp, started["job_id"])
    (pull,) = seen["pull_requests"]
    assert (pull["state"], pull["checks"], pull["rounds"][0]["status"]) == (
        "merged",
        "passed",
        "pushed",
    )
    assert pull["url"] in seen["summary"] and remote.read("fix.txt") == "fix"

    a, b = outcome(mcp, mcp.call("claude_publish", job_id=batch)["job_id"])["pull_requests"]
    assert (a["name"], a["state"], b["error"]["code"]) == ("a", "open", "NOTHING_TO_PUBLISH")
    assert outcome(mcp, batch)["tasks"][0]["pull_request"] == a["url"]
    merge = outcome(mcp, mcp.call("claude_merge_batch", job_id=batch, branch="all")["job_id"])
    started = mcp.call("claude_publish", job_id=merge["job_id"], draft=True)
    assert mcp.call("claude_wait", job_ids=[started["job_id"]])["jobs"][0]["status"] == "done"
    assert [(pull.title, pull.draft) for pull in remote.pulls][::2] == [
        ("New", False),
        ("work", True),
    ]


def test_a_discard_reports_all_that_it_deletes_and_checks_first(serve, model, repo):
    (inner := repo / "inner").mkdir()
    (inner / "kept.txt").touch()
    model.when("Task").write("x.txt", "x").reply("Done")
    model.when("Slow").sleep(100)
    earlier = run_many(["Task old."], cwd=inner, name="work", progress=False, **EDITING)[0]
    narrow, wide = serve("--roots", inner), serve("--roots", repo)
    batch = outcome(narrow, start(narrow, inner, "new", permission_mode="dontAsk"))["job_id"]
    assert narrow.error("claude_discard_run", job_id=batch)["code"] == "REPO_NOT_ALLOWED"

    with LocalRun.attach(earlier.job_ids[0]).follow_up("Slow") as later:
        wait_until(lambda: "Slow" in model.prompts)
        refused = narrow.error("claude_discard_run", job_id=later.job_id)
        assert (refused["code"], later.ended) == ("REPO_NOT_ALLOWED", False)
        for job_id in (earlier.job_ids[0], batch):
            assert later.job_id in wide.error("claude_discard_run", job_id=job_id)["message"]
    assert wide.call("claude_discard_run", job_id=batch)["branches"] == [earlier.branch]
    assert git(repo, "branch") == "* main"


def test_a_later_call_can_start_from_the_checkout_as_it_is_now(mcp, model, repo):
    model.when("Task").write("x.txt", "x").reply("Done")
    outcome(mcp, start(mcp, repo, "a"))
    (repo / "new.txt").write_text("new")
    a, b = outcome(mcp, start(mcp, repo, "a", "b", rebase=True))["tasks"]
    assert "new.txt" in git(repo, "ls-tree", b["branch"]) and len(model.prompts) == 2
    assert "new.txt" not in git(repo, "ls-tree", a["branch"])


def test_work_that_cannot_stand_alone_is_not_published(serve, model, remote, checkout):
    mcp = serve("--roots", checkout, CLAUDE_MCP_ALLOW_PUBLISH=1)
    model.when("Task a.").write("a.py", "a").reply("A")
    model.when("Task z.").write("z.py", "import a").reply("Z")
    model.when("Task bad.").fail("bad_request")
    tasks = [{"name": "a", "prompt": "Task a."}, {"prompt": "Task z.", "after": "a"}]
    _, z = outcome(mcp, start(mcp, checkout, tasks=tasks))["tasks"]
    assert "taken apart" in mcp.error("claude_publish", job_id=z["job_id"])["message"]
    failed = outcome(mcp, start(mcp, checkout, "bad", name="failing"))["job_id"]
    assert mcp.error("claude_publish", job_id=failed)["code"] == "NOTHING_TO_PUBLISH"
    assert remote.pulls == []
