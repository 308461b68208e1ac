"""Publishing again after work was rewound, run afresh, repaired, or rewritten by people."""

import threading

import pytest

import claude_orchestrator as co
from claude_orchestrator import Task, run_many
from tests.publishing.support import EDITING, QUIET, REPAIR, needs, subjects, work
from tests.support import CALL_COST, git, keeper_of, wait_until

pytestmark = pytest.mark.slow


def files(remote, ref):
    return set(git(remote.path, "ls-tree", "--name-only", ref).split()) - {"a.txt", "b.txt"}


def task(model, checkout, prompt, **written):
    script = model.when(prompt)
    for name, text in written.items():
        script.write(f"{name}.txt", text)
    script.reply("Done")
    return run_many([Task(prompt, "task")], name="weekly", cwd=checkout, **QUIET)


def test_a_task_that_is_run_afresh_replaces_its_work_and_repairs(model, remote, checkout):
    remote.check("tests", needs("fix.txt"))
    model.when(REPAIR).read("new.txt").write("new.txt", "mended\n").write("fix.txt", "x").reply(
        "Ok"
    )
    old = task(model, checkout, "first", new="bug\n")
    first, (pull,) = old[0].result, old.publish(repair=1, progress=False)
    theirs = remote.commit(pull.branch, {"theirs.txt": "x\n"})
    batch = task(model, checkout, "second", other="x\n")
    (pull,) = batch.publish(progress=False)
    assert (pull.title, files(remote, pull.branch)) == ("second", {"other.txt", "theirs.txt"})
    assert git(remote.path, "rev-parse", f"{pull.branch}^") == theirs
    assert batch[0].result.publish().number == pull.number == len(remote.pulls) == 1
    with pytest.raises(co.InvalidInput, match="Newer work"):
        first.publish()

    (pull,) = task(model, checkout, "third").publish(merge=True, progress=False)
    assert (pull.state, pull.error.code) == ("open", "NOTHING_TO_PUBLISH")
    remote.pulls[0].close()
    (pull,) = task(model, checkout, "fourth", last="x\n").publish(progress=False)
    assert (pull.number, pull.repairs, files(remote, pull.branch)) == (2, 0, {"last.txt"})


def test_a_batchs_name_and_branch_can_be_used_week_after_week(model, remote, checkout):
    remote.check("tests")
    for week in ("one", "two"):
        batch = task(model, checkout, f"Add {week}", **{week: "x\n"})
        assert batch.merge("deps", progress=False).publish(merge=True, progress=False).error is None
        batch.discard()
        git(checkout, "branch", "-D", "deps")
        git(checkout, "pull", "-q")
    assert files(remote, "main") == {"one.txt", "two.txt"}


def test_a_merge_that_is_made_again_on_a_newer_base_updates_it(model, remote, checkout):
    batch = task(model, checkout, "Add", new="x\n")
    pull = batch.merge("deps", progress=False).publish(progress=False)
    remote.commit("main", {"later.txt": "x\n"})
    git(checkout, "pull", "-q")
    again = batch.merge("deps", progress=False).publish(progress=False)
    assert (again.number, again.commit, again.error) == (pull.number, pull.commit, None)


def test_a_follow_up_of_a_stopped_conversation_takes_back_what_was_rewound(model, remote):
    for name in ("first", "second", "third"):
        model.when(name).write(f"{name}.txt", name).reply("Done")
    with co.Conversation.start(repo="acme/api", **EDITING) as chat:
        first, _ = chat.ask("first"), chat.ask("second")
        chat.publish()
        chat.rewind(first)
    assert files(remote, first.follow_up("third").publish().branch) == {"first.txt", "third.txt"}


@pytest.mark.parametrize("end", ["fails", "is cancelled"])
def test_a_follow_up_does_not_bring_a_repair_that_was_not_pushed(model, remote, end):
    remote.check("tests", needs("fix.txt"))
    result, script = (
        work(model, verify="! test -f bad.txt"),
        model.when(REPAIR).write("bad.txt", ""),
    )
    if end == "fails":
        assert "attempts" not in str(result.publish(repair=1).error)
    else:
        script.wait_for(threading.Event()).reply("Never")
        with result.publish(repair=1, wait=False):
            wait_until(lambda: len(model.requests) == 4)
    model.when("More").write("more.txt", "x\n").reply("Done")
    assert subjects(remote, result.follow_up("More").publish()) == ["Add a file", "More"]


def test_a_fork_after_a_repair_has_all_the_work_in_its_own_pull_request(model, remote):
    remote.check("tests", needs("fix.txt"))
    model.when(REPAIR).write("fix.txt", "x\n").reply("Mended")
    model.when("More").write("more.txt", "x\n").reply("Done")
    result = work(model)
    result.publish(repair=1)
    pull = result.follow_up("More", fork=True).publish()
    assert (pull.number, files(remote, pull.branch)) == (2, {"new.txt", "fix.txt", "more.txt"})


@pytest.mark.parametrize("keeps_the_work", [True, False])
def test_a_force_pushed_branch_is_merged_only_with_the_work(model, remote, keeps_the_work):
    remote.check("tests")
    result = work(model)
    branch = result.publish().branch
    git(remote.path, "update-ref", f"refs/heads/{branch}", "main")
    remote.commit(branch, {"theirs.txt": "x\n"} | ({"new.txt": "new\n"} if keeps_the_work else {}))
    pull = result.publish(merge=True)
    assert pull.state == ("merged" if keeps_the_work else "open")
    assert ("force-pushed" in str(pull.error)) != keeps_the_work


def test_work_that_came_too_late_for_a_persons_merge_is_told_of(model, github, remote):
    result = work(model)
    first, (seen,) = result.publish().commit, remote.pulls
    model.when("More").write("more.txt", "x\n").reply("Done")
    second = result.follow_up("More")
    second.publish()
    git(remote.path, "update-ref", f"refs/heads/{seen.branch}", first)
    seen.close()
    assert "newer work was not published" in str(second.publish().error)
    model.when("Again").reply("Done")
    assert result.follow_up("Again", fork=True).publish().number == 2


def test_the_next_call_clears_up_after_a_lost_one(model, remote, checkout):
    remote.check("tests", takes=1e6)
    result = work(model, checkout)
    job = result.publish(merge=True, wait=False)
    wait_until(lambda: remote.pulls)
    keeper_of(job.job_id).kill()
    assert result.publish().number == 1
    assert git(checkout, "for-each-ref", "refs/claude-orchestrator") == ""


@pytest.mark.parametrize("budget", ["max_cost_usd", "max_total_cost_usd"])
def test_a_repair_of_unknown_cost_counts_as_all_that_it_was_given(model, remote, checkout, budget):
    remote.check("tests", needs("fix.txt"))
    model.when("Add").write("new.txt", "x").reply("Done")
    model.when(REPAIR).read("new.txt").wait_for(threading.Event())
    batch = run_many(["Add"], cwd=checkout, **QUIET, **{budget: 3.5 * CALL_COST})
    job = batch.publish(repair=2, wait=False, progress=False)
    wait_until(lambda: len(model.requests) == 4)
    keeper_of(co.list_jobs(1)[0].job_id).kill()
    assert job.wait()[0].error.code == "JOB_LOST"
    model.when(REPAIR).reply("Paid for again")
    (pull,) = batch.publish(repair=2, progress=False)
    assert (pull.error.code, pull.cost_usd, len(model.requests)) == ("BUDGET_EXCEEDED", 0, 4)
