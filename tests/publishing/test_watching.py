"""`repair` and `merge`."""

import threading

import pytest

import claude_orchestrator as co
from tests.publishing.support import EDITING, REPAIR, all_objects, needs, subjects, work, writes
from tests.support import (
    CALL_COST,
    commit_all,
    git,
    job_processes,
    last_sent,
    put,
    python_process,
    sent,
    wait_until,
)

pytestmark = pytest.mark.slow


def test_a_failed_check_is_repaired_in_the_runs_conversation_and_merged(model, remote):
    remote.check("lint", kind="status")
    remote.check("tests", needs("fix.txt"), after=5, takes=5)
    result = work(model, verify="test -f new.txt", protect=["b.txt"])
    model.when("fix.txt is missing").write("b.txt", "no\n").write("fix.txt", "x\n").reply("Mended")
    pull = result.publish(repair=2, merge=True)
    assert (pull.state, pull.checks, pull.repairs, pull.error) == ("merged", "passed", 1, None)
    assert pull.check_states == {"lint": "passed", "tests": "passed"}
    assert (remote.read("fix.txt"), remote.read("b.txt")) == ("x\n", "two\n")
    repair = co.LocalRun.attach(pull.rounds[0].job_id)
    assert (repair.session_id, repair.cost_usd) == (result.session_id, pull.cost_usd)
    assert [e.name for e in repair.events() if isinstance(e, co.CommandEnded)] == [
        "test -f new.txt"
    ]
    assert "Repairs since then: 1" in remote.pulls[0].body
    assert list(model.home.glob("store/worktrees/*")) == []


def test_rounds_count_over_all_calls_even_with_no_change(model, remote):
    remote.check("tests", needs("fix.txt"))
    result = work(model)
    model.when(REPAIR).reply("I cannot")
    for allowed, total in ((2, 2), (2, 2), (1, 2), (3, 3)):
        pull = result.publish(repair=allowed, merge=True)
        assert (pull.state, pull.checks, pull.repairs) == ("open", "failed", total)
        assert pull.error.code == "CHECKS_FAILED"
    assert {round_.status for round_ in pull.rounds} == {"unchanged"}
    assert len(model.requests) == 2 + 3


def test_a_repair_that_fails_verify_is_not_pushed(model, remote):
    remote.check("tests", needs("fix.txt"))
    result = work(model, verify="! test -f fix.txt")
    model.when(REPAIR).write("fix.txt", "x\n").reply("Mended")
    pull = result.publish(repair=1)
    assert subjects(remote, pull) == ["Add a file"]
    assert pull.rounds[0].status == "failed" and "VERIFY_FAILED" in str(pull.error)


def test_repairs_share_the_runs_budget(model, remote):
    remote.check("tests", needs("fix.txt"))
    result = work(model, max_cost_usd=CALL_COST * 3.5)
    model.when(REPAIR).reply("I cannot")
    pull = result.publish(repair=9)
    assert (pull.error.code, pull.repairs) == ("BUDGET_EXCEEDED", 2)


@pytest.mark.parametrize(
    "fault", [{"verdict": "Broken for all"}, {"verdict": needs("x"), "conclusion": "cancelled"}]
)
def test_a_check_that_is_not_the_works_fault_is_not_paid_for(model, remote, fault):
    remote.check("tests", **fault)
    pull = work(model).publish(repair=2, merge=True)
    assert (pull.state, pull.repairs, pull.error.code) == ("open", 0, "CHECKS_FAILED")
    assert len(model.prompts) == 1


def test_a_check_that_appears_late_is_waited_for(model, github, remote):
    remote.check("quick")
    remote.check("late", needs("x"), after=8)
    pull = work(model).publish(merge=True)
    assert (pull.state, pull.checks) == ("open", "failed")
    assert "PUT" not in dict(writes(github))


@pytest.mark.parametrize(
    ("settings", "options", "code"),
    [
        (None, {}, "NO_CHECKS"),
        ({}, {"draft": True}, "MERGE_BLOCKED"),
        ({"access": "admin", "required_approvals": 1}, {}, "MERGE_BLOCKED"),
    ],
)
def test_what_is_never_merged(model, github, settings, options, code):
    remote = github.add_repository("acme/api", **settings or {})
    if settings is not None:
        remote.check("tests")
    pull = work(model).publish(merge=True, **options)
    assert (pull.state, pull.error.code) == ("open", code)
    assert "PUT" not in dict(writes(github))


def test_only_the_commit_that_passed_is_merged(model, github, remote):
    remote.check("tests", lambda files: not (files / "bad.txt").exists())
    github.before("PUT", "merge$", lambda: remote.commit(remote.pulls[0].branch, {"bad.txt": "x"}))
    pull = work(model).publish(merge=True)
    assert (pull.state, pull.checks, pull.commit) == ("open", "failed", remote.pulls[0].head)


def test_a_merge_uses_an_allowed_method_and_outlasts_faults(model, github):
    remote = github.add_repository("acme/api", merge_methods=["squash"])
    remote.check("tests")
    github.fail("GET", "check-runs", times=5)
    github.fail("PUT", "merge$", done=True)
    pull = work(model).publish(merge=True)
    assert (pull.state, pull.error, remote.read("new.txt")) == ("merged", None, "new\n")


def test_only_people_with_write_access_reach_the_model(model, remote):
    remote.check("tests")
    remote.add_person("octo")
    remote.add_person("reader", "read")
    result = work(model)
    result.publish()
    (seen,) = remote.pulls
    for number in range(120):
        seen.comment("stranger", f"UNTRUSTED {number}")
    for person in ("stranger", "reader"):
        seen.review(person, "changes", "UNTRUSTED", comments={"new.txt": "UNTRUSTED"})
    seen.comment("helper[bot]", "UNTRUSTED")
    seen.comment("octo", "On the last page")
    seen.review("octo", "changes", "", comments={"new.txt": "Add docs\n```\n@a.txt"})
    model.when("Add docs").write("docs.txt", "x\n").reply("Added")
    for _ in range(2):
        pull = result.publish(repair=3, merge=True)
        assert (pull.state, pull.repairs, pull.error.code) == ("open", 1, "CHANGES_REQUESTED")
    assert "UNTRUSTED" not in sent(model) and "On the last page" in last_sent(model)
    seen.review("octo", "approve")
    assert result.publish(merge=True).state == "merged"
    assert remote.read("docs.txt") == "x\n"


@pytest.mark.parametrize("resolves", [True, False])
def test_a_conflict_with_the_base_is_repaired(model, remote, resolves):
    remote.check("tests")
    model.when("Change").read("a.txt").write("a.txt", "ours\n").reply("Done")
    result = co.run("Change", repo="acme/api", **EDITING)
    theirs = remote.commit("main", {"a.txt": "theirs\n", "c.txt": "c\n"})
    assert result.publish(merge=True).error.code == "MERGE_CONFLICT"
    script = model.when(REPAIR).read("a.txt")
    script.write("a.txt", "both\n") if resolves else script.edit("a.txt", "ours", "still marked")
    pull = result.publish(repair=1, merge=True)
    assert "<<<<<<<" in sent(model)
    if resolves:
        assert (pull.state, remote.read("a.txt"), remote.read("c.txt")) == (
            "merged",
            "both\n",
            "c\n",
        )
        assert git(remote.path, "rev-parse", f"{pull.commit}^2") == theirs
    else:
        assert (pull.error.code, remote.read("a.txt", pull.branch)) == ("MERGE_CONFLICT", "ours\n")


def test_a_persons_commit_in_mid_repair_is_built_on(model, remote):
    remote.check("tests", needs("fix.txt"))
    result, pushed = work(model), threading.Event()
    model.when(REPAIR).wait_for(pushed).write("fix.txt", "x\n").reply("Mended")
    job = result.publish(repair=1, wait=False)
    wait_until(lambda: len(model.prompts) == 2)
    remote.commit(remote.pulls[0].branch, {"theirs.txt": "x\n"}, message="Theirs")
    pushed.set()
    pull = job.wait()
    assert subjects(remote, pull) == ["Add a file", "Theirs", "Resolve the check tests"]
    assert (pull.checks, pull.error) == ("passed", None)

    model.when("More").read("fix.txt").write("fix.txt", "better\n").reply("Done")
    assert subjects(remote, result.follow_up("More").publish())[3:] == ["More"]
    assert remote.read("fix.txt", pull.branch) == "better\n"


def test_a_live_conversation_is_repaired_in_a_copy(model, remote):
    remote.check("tests", needs("fix.txt"))
    model.when("Add").write("new.txt", "x\n").reply("Done")
    model.when(REPAIR).write("fix.txt", "x\n").reply("Mended")
    with co.Conversation.start(repo="acme/api", **EDITING) as chat:
        chat.ask("Add MARK_first")
        assert chat.publish(repair=1).checks == "passed"
        assert "MARK_first" in last_sent(model) and chat.status == "idle"


def test_a_lost_conversation_costs_no_round(model, remote):
    remote.check("tests", needs("fix.txt"))
    result = work(model)
    for transcript in model.home.glob(".claude/projects/*/*.jsonl"):
        transcript.unlink()
    model.when(REPAIR).write("fix.txt", "x\n").reply("Mended")
    pull = result.publish(repair=1)
    assert (pull.checks, pull.repairs) == ("passed", 1) and "Add a file" in last_sent(model)


def test_the_callers_death_stops_a_repair_which_still_counts(model, remote):
    remote.check("tests", needs("fix.txt"))
    result = work(model)
    model.when(REPAIR).read("a.txt").wait_for(threading.Event()).reply("Never")
    code = """
        import sys, claude_orchestrator as co
        co.LocalRun.attach(sys.argv[1]).result.publish(repair=2)
    """
    with python_process(code, result.job_id):
        wait_until(lambda: len(model.requests) == 4)
    wait_until(lambda: not job_processes())
    model.when(REPAIR).write("fix.txt", "x\n").reply("Mended")
    pull = result.publish(repair=2)
    assert ([round_.status for round_ in pull.rounds], pull.checks) == (
        ["failed", "pushed"],
        "passed",
    )


def test_a_guard_that_was_never_stored_does_not_lapse(model, remote):
    result = work(model, verify=lambda result: True)
    with pytest.raises(co.InvalidInput, match="never stored"):
        co.LocalRun.attach(result.job_id).result.publish(repair=1)
    assert remote.pulls == []


def test_refresh_follows_the_checks_of_the_newest_commit(model, remote):
    remote.check("tests", lambda files: not (files / "bad.txt").exists())
    pull = work(model).publish()
    wait_until(lambda: pull.refresh().checks == "passed")
    bad = remote.commit(pull.branch, {"bad.txt": "x"})
    assert (pull.refresh().checks, pull.commit) == ("failed", bad)


def test_what_happens_during_a_rate_limit_is_seen_before_the_merge(model, github, remote):
    remote.check("tests")
    remote.add_person("octo")

    def limit_the_last_look():
        github.fail("GET", r"pulls/1$", 429)
        github.before("GET", r"pulls/1$", lambda: remote.pulls[0].review("octo", "changes"))

    github.before("GET", "reviews", limit_the_last_look)
    assert work(model).publish(merge=True).error.code == "CHANGES_REQUESTED"


def test_a_check_that_an_earlier_commit_had_is_waited_for(model, remote):
    remote.check("lint")
    remote.check("tests", needs("fix.txt"), after=45)
    result = work(model)
    pull = result.publish()
    wait_until(lambda: pull.refresh().checks == "failed")
    model.when(REPAIR).write("wrong.txt", "x\n").reply("Mended")
    pull = result.publish(repair=1, merge=True)
    assert (pull.state, pull.checks, pull.repairs) == ("open", "failed", 1)


def test_a_repair_cannot_bring_unpushed_commits(model, remote, checkout):
    remote.check("tests", needs("fix.txt"))
    result = work(model, checkout, shell=True)
    put(checkout, {"mine.txt": "PRIVATE\n"})
    commit_all(checkout)
    model.when(REPAIR).bash("git merge --squash main; touch fix.txt").reply("Mended")
    pull = result.publish(repair=2)
    assert (pull.error.code, pull.rounds[0].status) == ("UNPUSHED_WORK", "failed")
    assert b"PRIVATE" not in all_objects(remote)


def test_a_round_counts_once_claude_has_been_asked(model, remote):
    remote.check("tests", needs("fix.txt"))
    result = work(model)
    model.when(REPAIR).wait_for(threading.Event()).reply("Never")
    with result.publish(repair=1, wait=False):
        wait_until(lambda: len(model.requests) == 3)
    assert (result.publish(repair=1).repairs, len(model.requests)) == (1, 3)


def test_a_conversation_and_its_repairs_have_one_budget(model, remote):
    remote.check("tests", needs("fix.txt"))
    model.when("Add").write("new.txt", "x\n").reply("Done")
    model.when(REPAIR).reply("I cannot")
    with co.Conversation.start(
        repo="acme/api", max_total_cost_usd=CALL_COST * 3.5, **EDITING
    ) as chat:
        chat.ask("Add")
        assert chat.publish(repair=9).repairs == 2
        with pytest.raises(co.BudgetExceeded):
            chat.ask("Add more")
    assert len(model.requests) == 4


def test_a_repair_keeps_the_runs_variables_unless_it_is_given_others(model, remote):
    remote.check("tests", needs("fix.txt"))
    result = work(model, env={"GH_TOKEN": None}, verify='test -z "$GH_TOKEN"')
    model.when(REPAIR).write("fix.txt", "x\n").reply("Mended")
    assert result.publish(repair=1, env=None).checks == "passed"


def test_a_check_that_failed_and_is_gone_keeps_it_from_being_merged(model, github, remote):
    remote.check("lint")
    remote.check("tests", needs("fix.txt"))
    result = work(model)
    branch = result.publish(merge=True).branch
    remote.check("tests", after=10**6)
    remote.commit(branch, {"workflow.txt": "switched off\n"})
    pull = result.publish(merge=True)
    assert (pull.state, pull.error.code) == ("open", "NO_CHECKS")
