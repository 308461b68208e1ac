"""Graphs, trials, what is reused, and batches that outlive their caller."""

import threading

import psutil
import pytest

import claude_orchestrator as co
from claude_orchestrator import Batch, Task, run_many
from claude_orchestrator.jobs import cores
from tests.batch.test_batches import WRITING, assert_nothing_is_left, statuses, writers
from tests.support import CALL_COST, commit_all, git, python_process, wait_until

pytestmark = pytest.mark.wiring


def files_on(repo, branch):
    return git(repo, "ls-tree", "--name-only", branch).split()[2:]


def task(number, *after, **options):
    return Task(f"task {number}.", f"t{number}", after=[f"t{n}" for n in after], **options)


def test_a_task_starts_from_the_work_before_it_and_runs_again_with_it(model, repo):
    writers(model, 5)
    model.when("look").reply("ok")
    reader = Task("look", after="t3", permission_mode="dontAsk", verify="test -f f1.txt")
    tasks = [task(3, 1, 2), task(1, 0), task(2), task(0), reader]
    options = {"cwd": repo, "name": "n", **WRITING}
    first = run_many(tasks, **options)
    branches = [outcome.branch for outcome in first]
    assert statuses(first) == ["done"] * 5
    assert files_on(repo, first["t3"].branch) == [f"f{n}.txt" for n in range(4)]
    assert [file.path for file in first["t3"].result.changes.files] == ["f3.txt"]

    changed = [*tasks[:2], Task("task 4.", "t2"), *tasks[3:]]
    batch = run_many(changed, **options)
    assert [outcome.reused for outcome in batch] == [False, True, False, True, False]
    assert files_on(repo, batch["t3"].branch) == ["f0.txt", "f1.txt", "f3.txt", "f4.txt"]

    del model.requests[:]
    tasks[0] = task(3, 0, 2, 1, commit_message="Another message")
    batch = run_many(tasks, **options)
    assert [outcome.branch for outcome in batch] == branches and model.requests == []
    assert batch.apply().applied == ["t0", "t1", "t2", "t3"]
    batch.discard()
    assert git(repo, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert_nothing_is_left(model, repo)


def test_the_kinds_of_skip(model, repo):
    writers(model, 6)
    tasks = [
        task(0),
        task(1, 0, only_if="! test -f f0.txt"),
        task(2, 1, only_if="test -f f0.txt && touch litter"),
        task(3, only_if="grep x no-such-file"),
        task(4, 3),
        task(5, 4),
    ]
    options = {"cwd": repo, "name": "n", **WRITING}
    batch = run_many(tasks, **options)
    assert statuses(batch) == ["done", "skipped", "done", "failed", "skipped", "skipped"]
    assert [o.skipped_because for o in batch] == [None, "only_if", None, None, "after", "after"]
    assert model.prompts == ["task 0.", "task 2."] and batch["t1"].cost_usd == 0
    assert files_on(repo, batch["t2"].branch) == ["f0.txt", "f2.txt"]
    assert batch.error.code == "ONLY_IF_FAILED" and "no-such-file" in str(batch.error)
    assert "'t3', which has failed" in str(batch["t5"].error)

    tasks[3:] = [task(3, only_if="false")]
    batch = run_many(tasks, **options)
    assert [outcome.reused for outcome in batch] == [True, True, True, False]
    assert batch.status == Batch.load("n", repo).status == "done"
    for limit in (1, 2):
        assert run_many(tasks, limit=limit, rebase=True, **options)["t2"].status == "done"
    tip = batch.merge("all").commit
    spent = run_many(tasks, retry_failed=True, max_total_cost_usd=CALL_COST, **options)
    assert (spent["t1"].skipped_because, spent.merge("all").commit) == ("stopped", tip)
    in_place = run_many([task(0, only_if="false")], cwd=repo, progress=False)
    assert statuses(in_place) == ["skipped"] and len(model.prompts) == 2


def test_more_tasks_than_cores_work_at_once(model, repo):
    count, all_asked = cores.count() + 1, threading.Event()
    model.when("task").wait_for(all_asked).reply("ok")
    with Batch.start(map(task, range(count)), cwd=repo, concurrency=count, progress=False) as batch:
        wait_until(lambda: len(model.prompts) == count)
        all_asked.set()
        assert statuses(batch.wait()) == ["done"] * count


def test_a_task_that_waits_for_its_turn_has_no_job_and_is_cancelled(model, repo):
    count = cores.count() * 60
    model.when("task").sleep(600).reply("ok")
    with Batch.start(map(task, range(count)), cwd=repo, concurrency=count, progress=False) as batch:
        wait_until(co.LocalRun.list)
        assert "pending" in statuses(batch)
    assert statuses(batch) == ["cancelled"] * count
    started = {job.job_id for job in co.LocalRun.list()}
    assert {job_id for outcome in batch for job_id in outcome.job_ids} == started


def test_a_task_that_waits_for_its_turn_does_not_start_after_a_stop(model, repo):
    count = cores.count() * 60
    model.when("task").fail("bad_request")
    batch = run_many(
        map(task, range(count)), cwd=repo, concurrency=count, max_failures=1, progress=False
    )
    assert set(statuses(batch)) == {"failed", "skipped"}
    assert statuses(batch).count("failed") == len(co.LocalRun.list())


def test_a_task_after_two_that_conflict_fails_at_no_cost(model, repo):
    for name in "xy":
        model.when(f"say {name}").write("a.txt", name).reply("ok")
    tasks = ["say x", "say y", Task("both", after=["say x", "say y"])]
    error = run_many(tasks, cwd=repo, **WRITING)["both"].error
    assert isinstance(error, co.Conflict) and error.paths == ["a.txt"] and len(model.prompts) == 2


def test_a_trial_gives_a_forecast_and_later_calls_choose_what_runs(model, repo):
    tasks, options = writers(model, 4), {"cwd": repo, "name": "n", **WRITING}
    assert run_many(tasks, only=[], **options).forecast is None
    for _ in range(2):
        batch = run_many(tasks, limit=1, **options)
        assert (statuses(batch), batch.status) == (["done"] + ["pending"] * 3, "done")
    forecast = Batch.load("n", repo).forecast
    assert (forecast.cost_usd, forecast.pass_rate) == (pytest.approx(8 * CALL_COST), 1)
    assert [row["forecast_usd"] for row in batch.to_dicts()] == [None] + [2 * CALL_COST] * 3

    (repo / "later.txt").write_text("x")
    tasks[0] = task(0, effort="low")
    batch = run_many(tasks, only=["t2"], **options)
    assert statuses(batch) == ["done", "pending", "done", "pending"]
    batch = run_many(tasks, only="t3", rebase=True, **options)
    assert model.prompts == ["task 0.", "task 2.", "task 3."]
    assert files_on(repo, batch["t2"].branch) == ["f2.txt"]
    assert files_on(repo, batch["t3"].branch) == ["f3.txt", "later.txt"]
    run_many([], cwd=repo.parent, progress=False)
    assert [found.name for found in Batch.list(cwd=repo)] == ["n"] and len(Batch.list()) == 2


def test_max_failures_stops_the_batch_and_failures_are_grouped(model, repo):
    model.when("task").reply("ok")
    tasks = [task(n, verify=f"test -f t{n}.txt") for n in range(3)]
    batch = run_many(tasks, cwd=repo, max_failures=2, concurrency=1, progress=False)
    assert statuses(batch) == ["failed", "failed", "skipped"]
    assert (batch.stopped_by.code, batch[2].skipped_because) == ("TOO_MANY_FAILURES", "stopped")
    cause = "VERIFY_FAILED: `test -f …` failed with exit code 1"
    assert [row["cause"] for row in batch.to_dicts()] == [cause, cause, None]


def test_a_follow_up_is_the_tasks_newest_result(model, repo):
    writers(model, 2)
    model.when("mend").write("mended", "x").reply("Mended")
    model.when("chat").reply("Hello")
    model.when("break off").fail("bad_request")
    tasks = [task(0, verify="test -f mended"), task(1, 0)]
    options = {"cwd": repo, "name": "n", **WRITING}
    batch = run_many(tasks, **options)
    batch["t0"].result.follow_up("chat")
    assert batch["t0"].status == "failed", "its check has still not passed"
    last = batch["t0"].result.follow_up("mend", verify="test -f mended")
    with pytest.raises(co.ApiError):
        last.follow_up("break off")
    assert co.prune_jobs(max_age_days=0) == []
    loaded = Batch.load("n", repo)
    assert (loaded["t0"].status, loaded["t0"].result.text) == ("done", "Mended")
    assert loaded.cost_usd == pytest.approx(5 * CALL_COST)
    assert loaded.apply().applied == ["t0"] and (repo / "mended").exists()
    batch = run_many(tasks, **options)
    assert [outcome.reused for outcome in batch] == [True, False]
    assert files_on(repo, batch["t1"].branch) == ["f0.txt", "f1.txt", "mended"]


@pytest.mark.parametrize("how", ["--ff-only", "--squash"])
def test_work_that_the_checkout_has_by_now_is_not_added_again(model, repo, how):
    for number in range(3):
        model.when(f"task {number}.").write("a.txt", f"{number}\n").reply("ok")
    tasks, options = [task(0), task(1, 0), task(2, 1)], {"cwd": repo, "name": "n", **WRITING}
    run_many(tasks, limit=2, **options).merge("all", progress=False)
    git(repo, "merge", "-q", how, "all")
    commit_all(repo, "Later")
    merged = run_many(tasks, rebase=True, **options).merge("all", progress=False)
    assert (merged.unchanged, merged.applied) == (["t0", "t1"], ["t2"])


DETACHING = """
    import dataclasses, enum, os, claude_orchestrator as co
    @dataclasses.dataclass
    class Grade:
        score: int
    tasks = [co.Task("first", output=Grade), co.Task("second", after="first"), "third"]
    options = {"env": os.environ, "metadata": {"kind": enum.StrEnum("Kind", "one").one}}
    options |= {"concurrency": 1, "permission_mode": "acceptEdits"}
    co.Batch.start(tasks, name="n", detach=True, **options)
    print("started"), input()
"""


def test_a_detached_batch_outlives_its_caller_and_can_be_cancelled(model, repo):
    release = threading.Event()
    model.when("first").wait_for(release).output({"score": 7})
    model.when("second").write("x.txt", "x").reply("ok")
    model.when("third").sleep(100)
    with python_process(DETACHING, cwd=repo, stdin=-1) as caller:
        assert caller.stdout.readline() == "started\n"
        (runner,) = psutil.Process(caller.pid).children()
        caller.kill()
    release.set()
    (batch,) = Batch.list(cwd=repo)
    wait_until(lambda: "third" in model.prompts)
    assert batch.status == "running"
    batch.cancel()
    assert (statuses(batch), batch.status) == (["done", "done", "cancelled"], "cancelled")
    assert batch["first"].result.output == {"score": 7}
    wait_until(lambda: not runner.is_running() or runner.status() == psutil.STATUS_ZOMBIE)
    assert_nothing_is_left(model, repo)


@pytest.mark.parametrize(
    ("tasks", "options", "error", "message"),
    [
        ([task(0, 1), task(1, 0)], {}, co.InvalidInput, "cycle"),
        ([task(0, 7)], {}, co.InvalidInput, "'t7'"),
        ([task(0)], {"only": ["t7"]}, co.InvalidInput, "'t7'"),
        ([task(0)], {"limit": 0}, co.InvalidInput, "above zero"),
        ([task(0, only_if="if")], {}, co.InvalidInput, "only_if.*syntax"),
        ([task(0, verify=len)], {"detach": True}, co.InvalidInput, "callable in `verify`"),
        ([task(0)], {"detach": True, "on_outcome": print}, co.InvalidInput, "on_outcome"),
        ([task(0)], {"detach": True, "cluster": object()}, co.InvalidInput, "detach.*cluster"),
    ],
)
def test_bad_input_changes_nothing(model, repo, tasks, options, error, message):
    with pytest.raises(error, match=message):
        run_many(tasks, cwd=repo, **options, **WRITING)
    assert list(model.home.glob("store/*/*")) == []


def test_only_if_needs_a_policy_that_allows_the_shell(repo):
    with pytest.raises(co.PolicyRefused, match="only_if"):
        run_many([task(0, only_if="true")], cwd=repo, policy=co.Policy(roots=[repo]))


def test_outside_git_the_advice_can_be_followed(tmp_path):
    for call in (
        lambda: run_many(["x"], cwd=tmp_path, **WRITING),
        lambda: co.run("x", cwd=tmp_path, role="implementer"),
    ):
        with pytest.raises(co.GitError, match="git init") as raised:
            call()
        assert "worktree=False" not in str(raised.value)
