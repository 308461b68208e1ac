"""Batches on this machine."""

import dataclasses
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas
import pytest

import claude_orchestrator as co
from claude_orchestrator import Batch, Task, run_many
from tests.support import (
    CALL_COST,
    assert_no_worktree_is_left,
    files_of,
    git,
    job_processes,
    python_process,
    wait_until,
)

pytestmark = pytest.mark.wiring

WRITING = {"permission_mode": "acceptEdits", "progress": False}


def writers(model, count):
    for number in range(count):
        model.when(f"task {number}.").write(f"f{number}.txt", "x").reply(f"Wrote {number}")
    return [Task(f"task {number}.", name=f"t{number}") for number in range(count)]


def statuses(batch):
    return [outcome.status for outcome in batch]


def assert_nothing_is_left(model, repo):
    assert_no_worktree_is_left(model, repo)
    assert job_processes() == []


def test_each_task_gets_a_branch_from_reused_worktrees(model, repo, tmp_path):
    (repo / "a.txt").write_text("dirty\n")
    names = ["app/[id].tsx", "yarn.lock", "a b", "A", "a", "--x..\n漢"]
    tasks = [Task(task.prompt, name) for task, name in zip(writers(model, 6), names, strict=True)]
    before, seen = files_of(repo), []
    setup = f"echo run >> {tmp_path}/setups; echo x > made; mkdir -p out/x; git init -q dep"
    options = {
        "setup": setup,
        "verify": "test -f made -a -d out/x -a -d dep && test $(ls f*.txt | wc -l) = 1",
    }
    batch = run_many(tasks, cwd=repo, concurrency=2, on_outcome=seen.append, **options, **WRITING)

    assert [(o.name, o.status, o.reused) for o in batch] == [(n, "done", False) for n in names]
    assert sorted(outcome.name for outcome in seen) == sorted(names)
    assert len({outcome.branch.lower() for outcome in batch}) == 6
    for number, outcome in enumerate(batch):
        assert git(repo, "diff", "--name-only", "main", outcome.branch) == f"a.txt\nf{number}.txt"
    assert (tmp_path / "setups").read_text() == "run\nrun\n"
    assert batch.cost_usd == pytest.approx(12 * CALL_COST)
    assert (batch["A"].result.text, batch[-1].name, len(batch)) == ("Wrote 3", names[-1], 6)
    assert files_of(repo) == before
    assert_nothing_is_left(model, repo)

    assert batch.apply() == co.Merged(names, [], {})
    assert len(list(repo.glob("f*.txt"))) == 6
    assert len(batch["A"].result.follow_up("task 0.").changes.files) == 2
    batch.discard()
    assert git(repo, "for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_a_conflict_skips_its_task_whole(model, repo):
    model.when("first").write("a.txt", "first\n").reply("ok")
    model.when("second").write("c.txt", "x").write("a.txt", "second\n").reply("ok")
    model.when("third").write("b.txt", "third\n").reply("ok")
    model.when("broken").write("d.txt", "x").fail("bad_request")
    batch = run_many(["first", "second", "third", "broken"], cwd=repo, **WRITING)
    assert statuses(batch) == ["done", "done", "done", "failed"]
    assert isinstance(batch["broken"].error, co.ApiError) and batch["broken"].branch
    assert batch.apply() == co.Merged(["first", "third"], ["second"], {"second": ["a.txt"]})
    assert git(repo, "status", "--short") == " M a.txt\n M b.txt"


def test_a_second_call_runs_only_what_changed_or_is_asked_again(model, repo):
    tasks = writers(model, 3)
    model.when("task 2.").write("half.txt", "x").fail("bad_request")
    options = {"cwd": repo, "name": "n", **WRITING}
    (repo / "a.txt").write_text("first base\n")
    run_many(tasks, **options)
    (repo / "a.txt").write_text("later\n")
    git(repo, "gc", "-q", "--prune=now")
    assert co.prune_jobs(max_age_days=0) == []
    del model.requests[:]
    assert [o.reused for o in run_many(tasks, **options)] == [True] * 3
    assert model.requests == []

    writers(model, 3)
    tasks[1] = Task("task 1.", name="t1", effort="low")
    batch = run_many(tasks, retry_failed=True, timeout=99, **options)
    assert [(o.status, o.reused) for o in batch] == [("done", True), *[("done", False)] * 2]
    assert git(repo, "show", f"{batch['t2'].branch}:a.txt") == "first base"
    assert [file.path for file in batch["t2"].result.changes.files] == ["f2.txt"]
    assert Batch.load("n", cwd=repo).to_dicts() == batch.to_dicts()
    batch.discard()
    assert git(repo, "branch") == "* main"
    assert not any(outcome.reused for outcome in run_many(tasks[:1], **options))


CALLER = """
    import sys, claude_orchestrator as co
    tasks = [co.Task(f"task {n}.", name=f"t{n}") for n in range(5)]
    co.run_many(tasks, name="night", concurrency=2, permission_mode="acceptEdits")
"""


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_batch_that_is_killed_goes_on_where_it_stopped(model, repo, number):
    tasks = writers(model, 5)
    for stuck in (2, 3):
        model.when(f"task {stuck}.").write("half.txt", "x").wait_for(threading.Event())
    with python_process(CALLER, cwd=repo, stderr=subprocess.STDOUT) as caller:
        wait_until(lambda: len(model.requests) == 8)
        with pytest.raises(co.Busy, match="night"):
            run_many(tasks, cwd=repo, name="night", **WRITING)
        assert Batch.load("night", repo).running
        caller.send_signal(number)
        said = caller.communicate()[0]
    stopped = Batch.load("night", repo)
    with ThreadPoolExecutor(4) as readers:
        verdicts = set(readers.map(lambda _: (stopped.status, stopped.error.code), range(100)))
    is_killed = number == signal.SIGKILL
    assert verdicts == {("failed", "JOB_LOST") if is_killed else ("cancelled", "CANCELLED")}
    if number == signal.SIGINT:
        assert "name='night'" in said and "[2/5] done t" in said
        assert_nothing_is_left(model, repo)
    assert statuses(Batch.load("night", repo))[:4] == ["done", "done", "cancelled", "cancelled"]

    writers(model, 5)
    del model.prompts[:]
    batch = run_many(tasks, cwd=repo, name="night", concurrency=1, **WRITING)
    assert [(o.status, o.reused) for o in batch] == [("done", n < 2) for n in range(5)]
    assert model.prompts == ["task 2.", "task 3.", "task 4."]
    assert batch.cost_usd == pytest.approx(12 * CALL_COST)
    assert len(git(repo, "branch").splitlines()) == 6
    assert_nothing_is_left(model, repo)


@pytest.mark.parametrize(
    ("failure", "error"),
    [("usage_limit", co.UsageLimit), ("auth", co.NotSignedIn), ("billing", co.BillingError)],
)
def test_a_failure_of_the_account_stops_the_batch_until_it_is_called_again(
    model, repo, failure, error
):
    tasks = writers(model, 3)
    model.when("task 1.").fail(failure)
    options = {"cwd": repo, "name": "n", "concurrency": 1, **WRITING}
    batch = run_many(tasks, **options)
    assert statuses(batch) == ["done", "failed", "skipped"]
    assert all(isinstance(e, error) for e in (batch.stopped_by, batch[1].error, batch[2].error))
    writers(model, 3)
    assert statuses(run_many(tasks, **options)) == ["done"] * 3
    assert model.prompts.count("task 0.") == 1


def test_a_task_goes_on_in_the_same_attempt_once_its_limit_has_lifted(model, repo):
    model.when("long job").write("c.txt", "x").fail("usage_limit", resets_in=2)
    model.when("A limit interrupted you").write("d.txt", "x").reply("Finished")
    options = {"verify": "test -f c.txt -a -f d.txt", "on_usage_limit": "wait"}
    outcome = run_many(["long job"], cwd=repo, **options, **WRITING)[0]
    assert (outcome.status, outcome.result.attempts, len(outcome.job_ids)) == ("done", 1, 2)
    assert [file.path for file in outcome.result.changes.files] == ["c.txt", "d.txt"]
    assert outcome.result.usage.output_tokens == 3 * 20
    first, second = outcome.job_ids
    assert co.job_info(second).created_at >= co.LocalRun.attach(first).error.resets_at
    assert len({co.LocalRun.attach(job_id).session_id for job_id in outcome.job_ids}) == 1


@pytest.mark.parametrize("loaded", [False, True])
def test_cancel_ends_running_tasks_and_a_wait_for_a_limit(model, repo, loaded):
    model.when("limited").fail("usage_limit")
    model.when("slow").sleep(100)
    tasks = ["slow", "limited", "never"]
    batch = Batch.start(tasks, cwd=repo, concurrency=2, on_usage_limit="wait", **WRITING)
    wait_until(lambda: len(model.prompts) == 2 and "failed" in [j.status for j in co.list_jobs()])
    with pytest.raises(co.WaitTimeout):
        batch.wait(0.05)
    (Batch.load(batch.name, repo) if loaded else batch).cancel()
    assert statuses(batch.wait()) == ["cancelled"] * 3
    assert_nothing_is_left(model, repo)


def test_the_budget_is_overshot_by_at_most_one_call_for_each_running_task(model, repo):
    script = model.when("task")
    for _ in range(30):
        script.read("a.txt")
    budget = 7.5 * CALL_COST
    options = {"concurrency": 3, "max_total_cost_usd": budget, "progress": False}
    batch = run_many(["task"] * 6, cwd=repo, name="n", **options)
    assert batch.cost_usd == pytest.approx(len(model.requests) * CALL_COST)
    assert budget <= batch.cost_usd <= budget + 3 * CALL_COST
    assert statuses(batch) == ["failed"] * 3 + ["skipped"] * 3
    assert isinstance(batch.stopped_by, co.BudgetExceeded)
    again = run_many(["task"] * 6, cwd=repo, name="n", **options)
    assert statuses(again) == ["failed"] * 3 + ["skipped"] * 3


def test_denied_tools_show_in_every_summary(model, repo, tmp_path, capsys):
    batch = run_many(writers(model, 1), cwd=repo)
    assert "Denied: Write. See permission_mode" in capsys.readouterr().err
    assert batch.to_dicts()[0]["denied"] == "Write" and "denied Write" in repr(batch[0].result)
    assert ">denied</td>" in batch.report(tmp_path / "report.html").read_text()


def test_a_dear_task_gets_the_budget_that_cheap_ones_leave(model, repo):
    model.when("cheap").reply("ok")
    model.when("dear").read("a.txt").read("a.txt").read("a.txt").read("a.txt").reply("ok")
    model.when("A limit interrupted you").reply("Finished")
    options = {"max_total_cost_usd": 7.5 * CALL_COST, "progress": False}
    assert statuses(run_many(["dear", "cheap"], cwd=repo, **options)) == ["done", "done"]


def test_a_tasks_own_budget_fails_only_that_task(model, repo):
    model.when("task").read("a.txt").reply("ok")
    tasks = [Task("task", max_cost_usd=CALL_COST / 2), "task"]
    batch = run_many(tasks, cwd=repo, max_total_cost_usd=1, progress=False)
    assert (statuses(batch), batch.stopped_by) == (["failed", "done"], None)


def test_rows_are_flat_and_carry_metadata_and_output(model, repo, tmp_path):
    @dataclasses.dataclass
    class Grade:
        score: int

    model.when("grade").output({"score": 7})
    metadata = {"model": "label", "status": "mine", "grid": {"x": 1}, "tags": ["a"]}
    tasks = [Task("grade", metadata=metadata), Task("grade", cwd=tmp_path)]
    batch = run_many(tasks, cwd=repo, output=Grade, metadata={"run": 3}, progress=False)
    assert [outcome.result.output for outcome in batch] == [Grade(7)] * 2
    frame = pandas.DataFrame(batch.to_dicts())
    assert list(frame["name"]) == ["grade", "grade #2"]
    assert list(frame["output.score"] + frame["run"]) == [10, 10]
    wanted = ["status", "metadata.status", "model", "grid.x", "tags"]
    assert list(frame.loc[0, wanted]) == ["done", "mine", "label", 1, '["a"]']


def test_a_broken_on_outcome_stops_the_batch_and_keeps_what_is_done(model, repo):
    tasks = writers(model, 1)
    with pytest.raises(co.CallbackFailed, match="ZeroDivisionError"):
        run_many(tasks, cwd=repo, name="n", on_outcome=lambda outcome: 1 / 0, **WRITING)
    assert statuses(Batch.load("n", repo)) == ["done"]


@pytest.mark.parametrize(
    ("tasks", "options", "error", "message"),
    [
        ([Task("a", "x"), Task("b", "x")], {}, co.InvalidInput, "named 'x'"),
        (["a"] * 199 + [Task("b", modle="x")], {}, co.InvalidInput, "Task 200.*'model'"),
        (["a", " "], {}, co.InvalidInput, "Task 2.*empty"),
        (["a", Task("b", base="nope")], {}, co.GitError, "nope"),
        (["a", Task("b", output="str")], {}, co.InvalidInput, "Schema"),
        ("one prompt", {}, co.InvalidInput, "list"),
        ([Task("a", detach=True)], {}, co.InvalidInput, "detached"),
        (["a"], {"concurrency": 0}, co.InvalidInput, "above zero"),
        (["a"], {"concurency": 2}, co.InvalidInput, "'concurrency'"),
        (["a"], {"cluster": "tcp://127.0.0.1"}, co.InvalidInput, "Client"),
        (["a"], {"shell": True, "worktree": False}, co.InvalidInput, "worktrees"),
        ([Task("a", policy=None)], {"policy": co.Policy()}, co.PolicyRefused, "replace"),
    ],
)
def test_bad_input_starts_nothing(model, repo, tasks, options, error, message):
    with pytest.raises(error, match=message):
        run_many(tasks, cwd=repo, **options)
    assert co.list_jobs() == []


def test_an_empty_batch_and_an_unknown_name(repo):
    assert run_many([], cwd=repo, progress=False).to_dicts() == []
    with pytest.raises(co.JobNotFound):
        Batch.load("nope", repo)


def test_apply_takes_each_branch_as_the_review_left_it(model, repo):
    tasks = writers(model, 2)
    batch = run_many(tasks, cwd=repo, name="n", max_total_cost_usd=1, **WRITING)
    batch["t0"].result.discard()
    release = threading.Event()
    model.when("improve").write("f1.txt", "better").wait_for(release).reply("ok")
    follow_up = co.LocalRun.attach(batch["t1"].result.job_id).follow_up("improve")
    wait_until(lambda: len(model.requests) == 6)
    run_many(tasks, cwd=repo, name="n", **WRITING)
    release.set()
    assert "budget" not in str(follow_up.wait().argv)
    assert batch.apply() == co.Merged(applied=["t1"], discarded=["t0"])
    assert {path.name: path.read_text() for path in repo.glob("f*")} == {"f1.txt": "better"}


def test_the_budget_remembers_tasks_that_were_changed_since(model, repo):
    model.when("try").reply("ok")
    options = {"cwd": repo, "name": "n", "max_total_cost_usd": 2 * CALL_COST, "progress": False}
    ends = [run_many([Task(f"try {n}", "t")], **options)[0].status for n in range(3)]
    assert ends[2] == "skipped" and len(model.requests) == 2


def test_what_counts_as_the_same_task(model, repo):
    def reused(letters, word, **options):
        tasks = [f"{'Migrate this module with care. ' * 4}{letter}.py" for letter in letters]
        batch = run_many(tasks, cwd=repo, name="n", verify=lambda r: word in r.text, **options)
        return [outcome.reused for outcome in batch]

    model.when("Migrate").reply("ok")
    assert reused("b", "o", env={"TOKEN": "1"}) == [False]
    assert reused("ab", "o", env={"TOKEN": "2"}, model=None, shell=False) == [False, True]
    assert reused("b", "k", env={"TOKEN": "2"}) == [False]


def test_a_task_that_edits_an_included_file_does_not_pass_it_on(model, repo):
    (repo / ".gitignore").write_text("local.cfg\n")
    (repo / ".worktreeinclude").write_text("local.cfg\n")
    (repo / "local.cfg").write_text("original")
    model.when("spoil").write("local.cfg", "spoilt").reply("ok")
    model.when("look").reply("ok")
    tasks = ["spoil", Task("look", verify="grep original local.cfg")]
    batch = run_many(tasks, cwd=repo, concurrency=1, **WRITING)
    assert (statuses(batch), batch[0].result.changes.uncovered) == (["done"] * 2, ["local.cfg"])
    assert git(repo, "for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_a_stuck_on_outcome_or_its_forked_child_holds_nothing_up(model, repo):
    code = """
        import os, sys, threading, warnings, claude_orchestrator as co
        warnings.simplefilter("ignore")
        called = threading.Event()
        def stuck(outcome):
            if os.fork() == 0:
                os.read(0, 1), os._exit(0)
            called.set(), threading.Event().wait()
        batch = co.Batch.start(["quick", "slow"], on_outcome=stuck, progress=False)
        called.wait(), batch.cancel()
        print(batch.running)
    """
    model.when("quick").reply("ok")
    model.when("slow").sleep(100)
    with python_process(code, cwd=repo, stdin=subprocess.PIPE) as caller:
        assert caller.stdout.readline() == "False\n"
