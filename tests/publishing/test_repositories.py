"""`repo=`, and publishing batches."""

import os
import shutil
import socket

import pytest

import claude_orchestrator as co
from claude_orchestrator import Batch, Task, run_many
from tests.batch.test_cluster import cluster  # noqa: F401
from tests.publishing.support import QUIET, REPAIR, all_objects, branches, needs, subjects, work
from tests.support import CALL_COST, git, job_processes, put, python_process, wait_until

pytestmark = pytest.mark.slow


def test_a_run_starts_from_the_remote_as_it_is_and_outlives_the_cache(model, github):
    remote = github.add_repository("acme/api", default_branch="trunk", files={"a.txt": "one\n"})
    work(model)
    remote.commit("trunk", {"later.txt": "x\n"})
    result = work(model, repo=" git@github.com:Acme/API.git ", verify="test -f later.txt")
    shutil.rmtree(model.home / "store/repos")
    model.when("More").write("more.txt", "more\n").reply("Done")
    second = co.LocalRun.attach(result.job_id).follow_up("More").wait()
    with pytest.raises(co.GitError, match="no checkout"):
        second.changes.apply()
    pull = second.publish()
    assert (pull.base, remote.read("more.txt", pull.branch)) == ("trunk", "more\n")
    assert work(model).branch and {job.kind for job in co.list_jobs()} == {"local", "publish"}


def test_base_names_a_branch_there_and_is_the_pull_requests(model, remote):
    remote.commit("release/1", {"r.txt": "x\n"})
    assert work(model, base="release/1", verify="test -f r.txt").publish().base == "release/1"
    with pytest.raises(co.GitError, match="no branch 'nope'"):
        work(model, base="nope")


def test_a_policy_must_list_the_repository(model, remote):
    with pytest.raises(co.PolicyRefused, match="acme/api"):
        work(model, policy=co.Policy(repos=["acme/web"]))
    policy = co.Policy(repos=["https://github.com/Acme/API.git"], publish=True)
    assert work(model, policy=policy).publish().state == "open"


@pytest.mark.parametrize(
    "options",
    [
        {"repo": "https://gitlab.com/a/b"},
        {"repo": "a b"},
        {"repo": "../x"},
        {"repo": ""},
        {"cwd": "/"},
        {"worktree": False},
    ],
)
def test_a_place_that_is_unclear_is_refused(options):
    with pytest.raises(co.InvalidInput, match="repo"):
        co.run("Go", **{"repo": "acme/api"} | options)


def test_a_clone_stops_at_the_timeout_and_with_its_caller(model, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        git(model.home, "config", "--global", f"url.{address}.insteadOf", "https://github.com/")
        with pytest.raises(co.DeadlineExceeded):
            co.run("Go", repo="acme/api", timeout=2)
        with python_process("import claude_orchestrator as co; co.run('Go', repo='acme/api')"):
            wait_until(lambda: len(job_processes()) > 2)
        wait_until(lambda: not job_processes())


def test_each_repository_and_pull_request_fails_alone(model, github, tmp_path):
    good = github.add_repository("acme/good")
    good.check("<b>tests</b>", needs("fix.txt"))
    github.add_repository("acme/same", files={"new.txt": "x\n"})
    github.add_repository("acme/old", archived=True)
    github.add_repository("acme/secret", access="none")
    github.add_repository("acme/theirs", access="read")
    names = ["good", "same", "old", "secret", "gone", "theirs"]
    model.when("Add").read("new.txt").write("new.txt", "x\n").reply("Done")
    model.when(REPAIR).write("fix.txt", "x\n").reply("Mended")
    tasks = [Task("Add", name, repo=f"acme/{name}") for name in names]
    batch = run_many(tasks, name="bump", cwd=tmp_path, **QUIET)
    assert [outcome.status for outcome in batch] == ["done"] * 2 + ["failed"] * 3 + ["done"]
    assert (batch["old"].error.code, len(model.prompts)) == ("REPO_ARCHIVED", 3)
    pulls = Batch.load("bump", tmp_path).publish(repair=1, merge=True, progress=False)
    assert [(p.name, p.state, p.error and p.error.code) for p in pulls] == [
        ("good", "merged", None),
        ("same", None, "NOTHING_TO_PUBLISH"),
        ("theirs", None, "NO_PUSH_ACCESS"),
    ]
    assert batch["good"].pull_request.url == pulls[0].url and batch["old"].pull_request is None
    assert batch.cost_usd == pytest.approx(CALL_COST * len(model.requests))
    row = batch.to_dicts()[0]
    assert (row["status"], row["pull_state"], row["pull_checks"], row["pull_repairs"]) == (
        "done",
        "merged",
        "passed",
        1,
    )
    page = batch.report(tmp_path / "report.html").read_text()
    assert f'href="{pulls[0].url}"' in page and "&lt;b&gt;tests" in page and "<b>tests" not in page
    root = batch["good"].result.changes.root
    batch.discard()
    assert git(root, "branch", "--format=%(refname:short)") == "main"


def test_repairs_count_in_the_batchs_budget(model, remote, checkout):
    remote.check("tests", needs("fix.txt"))
    model.when("Add").write("new.txt", "x\n").reply("Done")
    model.when(REPAIR).reply("I cannot")
    batch = run_many(["Add"], cwd=checkout, max_total_cost_usd=CALL_COST * 3.5, **QUIET)
    for _ in range(2):
        (pull,) = batch.publish(repair=9, progress=False)
        assert (pull.error.code, pull.repairs, batch[0].status) == ("BUDGET_EXCEEDED", 2, "done")


def test_a_tasks_own_result_keeps_to_the_batchs_budget_too(model, remote, checkout):
    remote.check("tests", needs("fix.txt"))
    model.when("Add").write("new.txt", "x\n").reply("Done")
    model.when(REPAIR).reply("I cannot")
    batch = run_many(["Add"], cwd=checkout, max_total_cost_usd=CALL_COST * 3.5, **QUIET)
    assert "max_total_cost_usd" in str(batch[0].result.publish(repair=9).error)
    assert len(model.requests) == 4


def test_one_repair_may_use_what_the_others_do_not_need(model, github, tmp_path):
    for number in range(4):
        github.add_repository(f"acme/r{number}").check("tests", number > 0 or needs("fix.txt"))
    model.when("Add").write("new.txt", "x\n").reply("Done")
    model.when(REPAIR).read("a.txt").read("new.txt").write("fix.txt", "x").read("fix.txt")
    tasks = [Task("Add", repo=f"acme/r{number}") for number in range(4)]
    batch = run_many(tasks, cwd=tmp_path, max_total_cost_usd=CALL_COST * 20, **QUIET)
    assert [pull.error for pull in batch.publish(repair=1, progress=False)] == [None] * 4


def test_a_merged_branch_is_not_repaired_under_one_tasks_guards(model, remote, checkout):
    for name in ("x", "y"):
        model.when(f"Add {name}").write(f"{name}.txt", name).reply("Done")
    batch = run_many([Task("Add x", shell=True), Task("Add y")], cwd=checkout, **QUIET)
    with pytest.raises(co.InvalidInput, match="differ in `shell`"):
        batch.merge("all", progress=False).publish(repair=1)


def test_a_batchs_timeout_is_in_each_error(model, remote):
    remote.check("slow", takes=10**6)
    model.when("Add").write("new.txt", "x\n").reply("Done")
    (pull,) = run_many(["Add"], repo="acme/api", **QUIET).publish(merge=True, timeout=3)
    assert isinstance(pull.error, co.DeadlineExceeded)


def test_a_batch_with_after_is_published_through_merge(model, remote, checkout):
    remote.check("tests", needs("fix.txt"))
    put(checkout, {"notes.txt": "PRIVATE\n"})
    for name in ("new", "next"):
        model.when(f"Add {name}").write(f"{name}.txt", f"{name}\n").reply("Done")
    model.when(f"{REPAIR} ").write("fix.txt", "x\n").reply("Mended")
    tasks = [Task("Add new", "new"), Task("Add next", "next", after="new")]
    batch = run_many(tasks, name="port", cwd=checkout, **QUIET)
    with pytest.raises(co.InvalidInput, match="merge"):
        batch.publish()
    assert branches(remote) == ["main"]
    checked = []
    merged = batch.merge("port", verify=lambda result: checked.append(result.cwd), progress=False)
    count, pull = len(checked), merged.publish(repair=1, progress=False)
    assert subjects(remote, pull) == ["Add new", "Add next", "Resolve the check tests"]
    assert (pull.title, pull.checks, len(checked)) == ("port", "passed", count + 1)
    assert batch["next"].pull_request.url == pull.url
    assert batch.cost_usd == pytest.approx(CALL_COST * len(model.requests))
    assert co.MergeJob.list()[0].wait().publish(merge=True, progress=False).state == "merged"
    assert b"PRIVATE" not in all_objects(remote)


def test_tasks_in_a_repository_are_merged_and_published(model, remote, tmp_path):
    for name in ("x", "y"):
        model.when(f"Add {name}").write(f"{name}.txt", f"{name}\n").reply("Done")
    tasks = [Task("Add x", "x"), Task("Add y", "y", after="x", verify="test -f x.txt")]
    batch = run_many(tasks, repo="acme/api", cwd=tmp_path, **QUIET)
    merged = batch.merge("all", verify="test -f a.txt", progress=False)
    assert subjects(remote, merged.publish(progress=False)) == ["Add x", "Add y"]


@pytest.mark.parametrize("place", ["detached", "cluster"])
def test_a_batch_that_ran_elsewhere_is_published(model, remote, tmp_path, place, request):
    remote.check("tests", needs("fix.txt"))
    remote.commit("main", {"a.txt": "so that the clone lacks an older file\n"})
    model.when("Add").write("new.txt", "x\n").reply("Done")
    model.when(REPAIR).write("fix.txt", "x\n").reply("Mended")
    key = os.environ["ANTHROPIC_API_KEY"]
    where = (
        {"detach": True} if place == "detached" else {"cluster": request.getfixturevalue(place)[0]}
    )
    batch = run_many(["Add"], repo="acme/api", cwd=tmp_path, **QUIET, **where)
    # The cluster's fixture signs this process out, and repairs run here.
    os.environ["ANTHROPIC_API_KEY"] = key
    (pull,) = batch.publish(repair=1, merge=True, progress=False)
    assert (pull.state, pull.repairs, pull.error) == ("merged", 1, None)


@pytest.mark.system
def test_a_repair_stays_in_the_sandbox_and_gets_no_token(model, remote, tmp_path):
    remote.check("tests", needs("fix.txt"))
    result = work(model, shell=True, sandbox=True, verify="git log -1 && test -f a.txt")
    outside = model.home / "outside"
    command = (
        f'touch {outside}; echo "token=$GH_TOKEN" > fix.txt; cat "$GH_CONFIG_DIR"/* >> fix.txt'
    )
    model.when(REPAIR).bash(command).reply("Mended")
    pull = result.publish(repair=1)
    assert (remote.read("fix.txt", pull.branch), outside.exists()) == ("token=\n", False)
