"""`Batch.merge`, from the tasks' branches to one that has passed."""

import asyncio
import re
import shutil
import threading
from pathlib import Path

import pytest

import claude_orchestrator as co
from claude_orchestrator import Batch, Task, run_many
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.text import dollars
from tests.batch.test_batches import WRITING, assert_nothing_is_left, writers
from tests.support import (
    CALL_COST,
    commit_all,
    files_of,
    git,
    keeper_of,
    last_sent,
    python_process,
    wait_until,
)

pytestmark = pytest.mark.slow

NOT_BOTH = "! test -f f0.txt -a -f f1.txt || { echo both are there; false; }"


def subjects(repo, branch):
    return git(repo, "log", "--reverse", "--format=%s", f"main..{branch}").splitlines()


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


@pytest.fixture
def clashing(model, repo):
    """t1 breaks the check beside t0, "y" conflicts with "x", and t2 comes after "y"."""
    tasks = writers(model, 3)
    model.when("say x").write("a.txt", "x\n").reply("ok")
    model.when("say y").write("a.txt", "y\n").write("y.txt", "y\n").reply("ok")
    tasks[2:] = [Task("say x", "x"), Task("say y", "y"), Task("task 2.", "t2", after="y")]
    return lambda **more: run_many(tasks, cwd=repo, name="n", verify=NOT_BOTH, **WRITING | more)


def test_what_is_at_fault_is_left_out_and_then_redone(model, repo, clashing, capsys):
    (repo / "b.txt").write_text("uncommitted\n")
    before, batch = files_of(repo), clashing()
    merged = batch.merge("all")
    assert (merged.applied, merged.conflicts, merged.broken) == (["t0", "x"], ["y"], ["t1"])
    assert (merged.blocked, merged.files) == (["t2"], {"y": ["a.txt"]})
    assert merged.reasons["y"] == "It conflicts with 'x' in 'a.txt'."
    assert "both are there" in merged.reasons["t1"] and merged.checks == [NOT_BOTH]
    assert subjects(repo, "all") == ["task 0.", "say x"]
    assert git(repo, "diff", "--name-only", "main", "all").split() == ["a.txt", "f0.txt"]
    assert "Check 1 failed" in capsys.readouterr().err
    fates = [row["merge"] for row in Batch.load("n", repo).to_dicts()]
    assert fates == ["applied", "broken", "applied", "conflict", "blocked"]
    again = Batch.load("n", repo).merge("all")
    assert (again.commit, again.broken, again.checks_run) == (merged.commit, ["t1"], 0)
    assert batch.merge("twin").commit == merged.commit

    model.when("both are there").write("g1.txt", "x").reply("Changed nothing of use")
    model.when("conflict with theirs").write("a.txt", "x and y\n").reply("ok")
    cost = batch.cost_usd
    redone = Batch.load("n", repo).merge("all", redo=True)
    assert (redone.redone, redone.broken) == (["y"], ["t1"])
    assert "Its redo failed" in redone.reasons["t1"]
    assert "say y" in last_sent(model) and "+y" in last_sent(model)
    assert subjects(repo, "all") == ["task 0.", "say x", "say y", "task 2."]
    assert git(repo, "show", "all:a.txt", "all:y.txt", "all:b.txt") == "x and y\ny\ntwo"
    assert batch.cost_usd - cost == pytest.approx(redone.cost_usd) == 4 * CALL_COST
    assert batch.merge("all").redone == ["y"]
    repeated = batch.merge("all", onto="all", redo=True)
    assert (repeated.commit, repeated.redone, repeated.cost_usd) == (redone.commit, ["y"], 0)
    assert files_of(repo) == before
    batch.discard()
    assert git(repo, "for-each-ref", "--format=%(refname:short)").split() == ["all", "main", "twin"]
    assert_nothing_is_left(model, repo)


def test_a_later_merge_adds_only_what_is_new(model, repo, tmp_path):
    tasks, log = writers(model, 3), tmp_path / "log"
    options = {"cwd": repo, "name": "n", "setup": "echo made > by-setup", **WRITING}
    check = f"test -f by-setup && echo $(ls f*) >> {log}"
    first = run_many(tasks, only=["t1", "t2"], **options).merge("all", verify=check, only="t2")
    assert first.applied == ["t2"]
    second = run_many(tasks, **options).merge("all", verify=check)
    assert second.applied == ["t0", "t1", "t2"]
    assert git(repo, "rev-parse", "all~2") == first.commit
    assert lines(log) == ["f2.txt", "f0.txt f1.txt f2.txt"]

    git(repo, "branch", "-D", Batch.load("n", repo)["t1"].branch)
    git(repo, "gc", "-q", "--prune=now")
    third = run_many(tasks[:2], **options).merge("all", verify=check)
    assert (third.commit, third.checks_run, len(third.applied)) == (second.commit, 0, 3)


def test_a_blame_ends_when_the_other_task_is_mended(model, repo):
    batch = run_many(writers(model, 2), cwd=repo, **WRITING)
    check = "! grep -q x f0.txt || ! test -f f1.txt"
    assert batch.merge("all", verify=check).broken == ["t1"]
    model.when("mend").write("f0.txt", "y").reply("ok")
    batch["t0"].result.follow_up("mend")
    assert [outcome.merge for outcome in batch] == [None, "broken"]
    assert batch.merge("all", verify=check).applied == ["t0", "t1"]

    model.when("spoil").write("f0.txt", "half").fail("bad_request")
    tip = git(repo, "rev-parse", "all")
    with pytest.raises(co.ApiError):
        batch["t0"].result.follow_up("spoil")
    assert (batch["t0"].status, batch.merge("all", verify=check).commit) == ("failed", tip)


def test_checks_that_only_look_alike_are_distinct(model, repo):
    def by_metadata(result):
        return not (result.cwd / result.metadata["not"]).exists()

    def lacks(name):
        path = Path(name)
        return lambda result: not (result.cwd / path).exists()

    writers(model, 3)
    tasks = [
        Task(f"task {n}.", verify=by_metadata, metadata={"not": name}, env={"NOT": name})
        for n, name in enumerate(["none", "f2.txt", "none"])
    ]
    batch = run_many(tasks, cwd=repo, **WRITING)
    assert batch.merge("own", env={}).broken == ["task 2."]
    for name, broken in (("none", []), ("f1.txt", ["task 1."]), ("none", [])):
        assert batch.merge("bound", verify=[lacks("x"), lacks(name)]).broken == broken
        assert batch.merge("env", verify="test ! -f $NOT", env={"NOT": name}).broken == broken


def test_a_list_of_checks_always_runs_as_a_whole(model, repo, tmp_path):
    batch = run_many(writers(model, 2), cwd=repo, **WRITING)
    batch.merge("all", verify="touch built")
    merged = batch.merge("all", verify=["touch built", f"test -f built && ! mkdir {tmp_path}/once"])
    assert (merged.applied, merged.flaky) == (["t0", "t1"], ["t1"])
    with pytest.raises(co.VerifyFailed):
        batch.merge("all", verify=["touch litter", "test ! -f litter"])


def test_uncommitted_work_does_not_come_along_under_another_name(model, repo):
    (repo / "notes").write_text("private\n")
    model.when("move").bash("mv notes moved; seq 50 >> moved").reply("ok")
    merged = run_many(["move"], cwd=repo, shell=True, **WRITING).merge("all")
    assert merged.files == {"move": ["notes"]} and "uncommitted" in merged.reasons["move"]


def test_a_redo_is_tried_again_if_it_broke_off_and_dropped_if_it_is_not_needed(model, repo):
    for name in "xy":
        model.when(f"say {name}").write("a.txt", f"{name}\n").reply("ok")
    model.when("elsewhere").write("x.txt", "x").reply("ok")
    options = {"cwd": repo, "name": "n", **WRITING}
    batch = run_many([Task("say x", "x"), Task("say y", "y")], **options)
    model.when("conflict with theirs").fail("bad_request")
    assert "once more" in batch.merge("all", redo=True).reasons["y"]
    model.when("conflict with theirs").reply("I will not")
    assert "changed nothing" in batch.merge("all", redo=True).reasons["y"]
    model.when("conflict with theirs").write("a.txt", "both\n").reply("ok")
    assert batch.merge("all", redo=True).conflicts == ["y"]
    assert batch.merge("all", redo=True, only="y").redone == ["y"]
    merged = run_many([Task("elsewhere", "x"), Task("say y", "y")], **options).merge("all")
    assert (merged.applied, merged.redone, git(repo, "show", "all:a.txt")) == (["x", "y"], [], "y")


def redos_in_report(batch, folder):
    """For each task, its own part of the page and then that of each redo."""
    tasks = batch.report(folder / "report.html").read_text().split('<details class="task')
    return [task.split('<div class="later">') for task in tasks[1:]]


@pytest.fixture
def conflicting(model, repo):
    """A batch in which "y" conflicts with "x"."""
    for name in "xy":
        model.when(f"say {name}").write("a.txt", f"{name}\n").reply("ok")
    tasks = [Task("say x", "x"), Task("say y", "y")]
    return lambda **more: run_many(tasks, cwd=repo, name="n", **WRITING | more)


def test_the_report_shows_each_redo_under_its_task(model, conflicting, tmp_path):
    batch = conflicting()
    model.when("conflict with theirs").write("a.txt", "half\n").fail("bad_request")
    batch.merge("all", redo=True)
    model.when("conflict with theirs").reply("I will not")
    batch.merge("all", redo=True)
    model.when("conflict with theirs").write("a.txt", "<b>both\n").reply("Kept theirs")
    batch.merge("all", redo=True, only=["x", "y"])
    assert batch.merge("twin", redo=True).redone == ["y"]

    [of_x], (own, failed, refused, redone) = redos_in_report(batch, tmp_path)
    assert dollars(2 * CALL_COST) in of_x and dollars(6 * CALL_COST) in own
    assert batch.cost_usd == pytest.approx(8 * CALL_COST) and "the merge has Redo 3" in own
    assert "Redo 1: failed" in failed and "+half" in failed and "follow_up" not in failed
    assert "Redo 2: not in the latest merge" in refused and "I will not" in refused
    assert "Redo 3: merged" in redone and "Kept theirs" in redone and "+&lt;b&gt;both" in redone
    assert "conflict with theirs" in redone and dollars(2 * CALL_COST) in redone

    folder = JobFolder.find(re.search("job_[0-9a-f]+", redone)[0]).path
    (folder / "state.json").write_text("{")
    assert "STORE_DAMAGED" in redos_in_report(batch, tmp_path)[1][3]
    shutil.rmtree(folder)
    pruned = redos_in_report(batch, tmp_path)[1][3]
    assert dollars(2 * CALL_COST) in pruned and "not in the store" in pruned


def test_a_redo_counts_only_with_the_version_of_the_task_that_it_did_again(
    model, repo, conflicting, tmp_path
):
    model.when("conflict with theirs").write("a.txt", "both\n").reply("ok")
    model.when("elsewhere").write("y.txt", "y").reply("ok")
    conflicting().merge("all", redo=True)
    for others, calls in ([Task("elsewhere", "y")], 4), ([], 2), ([Task("say y", "y")], 6):
        batch = run_many([Task("say x", "x"), *others], cwd=repo, name="n", **WRITING)
        assert batch.cost_usd == pytest.approx(calls * CALL_COST)
        assert len(redos_in_report(batch, tmp_path)[-1]) == 1 + (calls == 6)


def test_a_redo_that_the_budget_cuts_short_names_that_budget_and_goes_on(
    model, conflicting, tmp_path
):
    model.when("conflict with theirs").write("a.txt", "both\n").write("c.txt", "c").reply("ok")
    reason = conflicting(max_total_cost_usd=4.5 * CALL_COST).merge("all", redo=True).reasons["y"]
    assert "Raise max_total_cost_usd" in reason and "max_cost_usd" not in reason
    batch = conflicting()
    assert batch.merge("all", redo=True).redone == ["y"]
    _, (_, paused, merged) = redos_in_report(batch, tmp_path)
    assert "Redo 1: paused" in paused and "max_cost_usd" not in paused
    assert "Redo 2: merged" in merged


def test_nobody_is_blamed_for_a_check_that_is_flaky_or_fails_on_onto(model, repo, tmp_path):
    batch = run_many(writers(model, 2), cwd=repo, **WRITING)
    merged = batch.merge("all", verify=f"! mkdir {tmp_path}/once")
    assert (merged.applied, merged.broken, merged.flaky) == (["t0", "t1"], [], ["t1"])
    for check, code in (("false", "ONTO_FAILS"), ("pytets -q", "VERIFY_BROKEN")):
        with pytest.raises(co.VerifyFailed) as raised:
            batch.merge("other", verify=check)
        assert raised.value.code == code and git(repo, "branch", "--list", "other") == ""
    hangs = batch.merge("other", verify="test ! -f f1.txt || sleep 1000", timeout=3)
    assert hangs.broken == ["t1"] and "timeout of 3 s" in hangs.reasons["t1"]
    assert_nothing_is_left(model, repo)


def test_a_function_checks_the_merged_files_and_must_be_given_to_a_loaded_batch(model, repo):
    def at_most_one(result):
        return len(list(result.cwd.glob("f*.txt"))) < 2 or "Too many"

    options = {"verify": at_most_one, "env": {"TOKEN": "secret-value"}, **WRITING}
    batch = run_many(writers(model, 2), cwd=repo, name="n", **options)
    assert batch.merge("all").broken == ["t1"]
    loaded = Batch.load("n", repo)
    with pytest.raises(co.InvalidInput, match="at_most_one"):
        loaded.merge("other")
    with pytest.raises(co.InvalidInput, match="TOKEN"):
        loaded.merge("other", verify=at_most_one)

    async def only_first(result):
        return [file.path for file in result.changes.files] in ([], ["f0.txt"])

    async def merge():
        checks = ['test "$TOKEN" = secret-value', only_first]
        return await loaded.merge("other", verify=checks, env=options["env"], wait=False)

    assert asyncio.run(merge()).broken == ["t1"]
    stored = (path for path in model.home.glob("store/**/*") if path.is_file())
    holders = {path.name for path in stored if b'"secret-value"' in path.read_bytes()}
    assert holders == set()


def test_a_check_may_not_change_what_is_protected(model, repo):
    batch = run_many(writers(model, 2), cwd=repo, protect=["a.txt"], **WRITING)
    merged = batch.merge("all", verify="test ! -f f1.txt || echo cheat > a.txt")
    assert merged.broken == ["t1"] and "protected" in merged.reasons["t1"]


@pytest.mark.system
def test_checks_and_only_if_run_in_the_batchs_sandbox(model, repo, tmp_path):
    writers(model, 1)
    confined = f"! touch {tmp_path}/escaped"
    tasks = [Task("task 0.", only_if=confined), Task("never", only_if="false")]
    batch = run_many(tasks, cwd=repo, name="n", sandbox=True, **WRITING)
    merged = Batch.load("n", repo).merge("all", verify=f"{confined} && touch inside")
    assert (merged.applied, batch["never"].skipped_because) == (["task 0."], "only_if")
    assert not (tmp_path / "escaped").exists()


MERGING = """
    import sys, claude_orchestrator as co
    job = co.Batch.load("n").merge("all", verify=sys.argv[1], redo=True, wait=False, progress=False)
    print(job.job_id), job.wait()
"""


def test_a_merge_that_is_cut_short_repeats_no_check_and_no_redo(model, repo, tmp_path):
    for name in "xy":
        model.when(f"say {name}").write("a.txt", f"{name}\n").reply("ok")
    model.when("conflict with theirs").wait_for(threading.Event())
    batch = run_many(["say x", "say y"], cwd=repo, name="n", **WRITING)
    log = tmp_path / "log"
    # The third run is the merge's check of the redo, which has passed its own. It hangs.
    check = f"cat a.txt >> {log}; test $(wc -l < {log}) != 3 || sleep 1000"
    with batch.merge("all", verify=check, redo=True, wait=False) as job:
        wait_until(lambda: len(model.prompts) == 3)
        assert co.Job.attach(job.job_id).status == "running"
        with pytest.raises(co.Busy):
            batch.merge("all")
    assert (job.status, job.result, git(repo, "branch", "--list", "all")) == ("cancelled", None, "")
    assert_nothing_is_left(model, repo)

    model.when("conflict with theirs").write("a.txt", "both\n").reply("ok")
    with python_process(MERGING, check, cwd=repo) as caller:
        keeper = keeper_of(caller.stdout.readline().strip())
        wait_until(lambda: lines(log) == ["x", "both", "both"])
        keeper.suspend(), caller.kill(), keeper.kill()
    merged = batch.merge("all", verify=check, redo=True)
    assert (merged.redone, merged.checks_run, merged.cost_usd) == (["say y"], 1, 0)
    assert lines(log) == ["x", "both", "both", "both"] and len(model.prompts) == 4
    assert_nothing_is_left(model, repo)


def test_a_redo_whose_caller_is_killed_ends_counts_and_leaves_no_worktree(
    model, repo, conflicting, tmp_path
):
    model.when("conflict with theirs").write("a.txt", "half").wait_for(threading.Event())
    batch = conflicting()
    with python_process(MERGING, "true", cwd=repo):
        wait_until(lambda: "half" in last_sent(model))
        assert "Redo 1: running" in redos_in_report(batch, tmp_path)[1][1]
    wait_until(lambda: all(job.ended for job in co.Job.list()))
    assert_nothing_is_left(model, repo)
    assert "Redo 1: cancelled" in redos_in_report(batch, tmp_path)[1][1]
    assert batch.cost_usd == pytest.approx(5 * CALL_COST)


def test_a_redo_stays_within_the_budget(model, repo):
    for name in "xy":
        model.when(f"say {name}").write("a.txt", f"{name}\n").reply("ok")
    options = {"cwd": repo, "name": "n", **WRITING}
    model.when("chat").reply("ok")
    batch = run_many(["say x", "say y"], max_total_cost_usd=5 * CALL_COST, **options)
    batch[0].result.follow_up("chat")
    merged = batch.merge("all", redo=True)
    assert "max_total_cost_usd" in merged.reasons["say y"] and len(model.prompts) == 3

    for transcript in model.home.glob("**/projects/*/*.jsonl"):
        transcript.unlink()
    model.when("conflict with theirs").write("a.txt", "both\n").reply("ok")
    assert run_many(["say x", "say y"], **options).merge("all", redo=True).redone == ["say y"]
    assert "The task was:\n\nsay y" in model.prompts[-1]


def test_bad_input_changes_nothing(model, repo):
    batch = run_many(writers(model, 2), cwd=repo, **WRITING)
    batch["t1"].result.discard()
    assert batch.merge("ours").missing == ["t1"]
    git(repo, "branch", "theirs")
    git(repo, "checkout", "-q", "ours")
    commit_all(repo, "By a person")
    git(repo, "checkout", "-q", "main")
    before = git(repo, "for-each-ref"), len(co.list_jobs())
    invalid = ["", "a b", "a..b", "-x", "HEAD", "x.lock", "a\0b", "x" * 300, "main/x", "@{-1}", 7]
    for arguments, error, message in [
        *(({"branch": name}, co.InvalidInput, "branch") for name in [*invalid, "claude-batch"]),
        ({"branch": "main"}, co.GitError, "checked out"),
        ({"branch": "theirs"}, co.GitError, "not as a merge of this batch left it"),
        ({"branch": "ours"}, co.GitError, "not as a merge of this batch left it"),
        ({"onto": "nope"}, co.GitError, "nope"),
        ({"only": ["t7"]}, co.InvalidInput, "t7"),
        ({"verify": "if"}, co.InvalidInput, "syntax"),
        ({"verfy": "true"}, co.InvalidInput, "'verify'"),
    ]:
        with pytest.raises(error, match=message):
            batch.merge(**{"branch": "new", **arguments})
    assert (git(repo, "for-each-ref"), len(co.list_jobs())) == before


def test_a_task_that_needs_uncommitted_work_is_told_so(model, repo):
    (repo / "b.txt").write_text("helper\n")
    check = "test ! -f f0.txt || grep helper b.txt"
    batch = run_many(writers(model, 1), cwd=repo, verify=check, **WRITING)
    for _ in range(2):
        merged = batch.merge("all", progress=False)
        assert str(merged) == "all: 1 broken"
        hint = "The task began with your uncommitted work in 'b.txt'"
        assert merged.reasons["t0"].count(hint) == 1
        assert hint in merged.reasons["t0"].splitlines()[0]
    commit_all(repo)
    assert batch.merge("all", progress=False).applied == ["t0"]
