"""It stops when told: deadlines, cancels, Ctrl-C, and the death of any of its processes."""

import os
import signal
import subprocess
import threading

import psutil
import pytest

import claude_orchestrator as co
from claude_orchestrator import LocalRun, run
from tests.support import (
    CALL_COST,
    argv_of,
    job_processes,
    keeper_of,
    python_process,
    stand_in,
    wait_until,
)

pytestmark = pytest.mark.wiring

# A nohup child, a double fork with a session of its own, and one that ignores polite signals.
UNRULY = (
    "nohup sleep 300 >/dev/null 2>&1 & (setsid sleep 301 >/dev/null 2>&1 &); "
    "(trap '' INT TERM HUP; sleep 302) & echo made > made.txt; sleep 303"
)


@pytest.fixture
def unruly(model, repo):
    model.when("work").bash(UNRULY).write("late.txt", "too late").reply("Done")
    return lambda: wait_until((repo / "made.txt").exists)


def assert_stopped_with_its_work(model, result):
    assert job_processes() == []
    assert len(model.requests) == 1
    assert result.changes.files == [co.FileChange("made.txt", "added")]


def test_a_deadline_ends_the_tree_and_keeps_cost_and_changes(model, repo, unruly):
    with pytest.raises(co.DeadlineExceeded) as raised:
        run("work", cwd=repo, shell=True, timeout=10)
    error = raised.value
    assert error.code == "CLI_TIMEOUT" and not isinstance(error, TimeoutError)
    assert error.result.session_id in str(error)
    assert error.result.cost_usd == pytest.approx(CALL_COST)
    assert_stopped_with_its_work(model, error.result)


def test_cancel_returns_when_the_tree_is_gone_and_is_harmless_twice(model, repo, unruly):
    job = LocalRun.start("work", cwd=repo, shell=True)
    unruly()
    LocalRun.attach(job.job_id).cancel()
    assert_stopped_with_its_work(model, job.result)
    job.cancel()
    assert job.status == "cancelled"
    with pytest.raises(co.Cancelled) as raised:
        job.wait()
    assert raised.value.result.cost_usd == pytest.approx(CALL_COST)
    model.when("again").reply("Back")
    assert job.follow_up("again").wait().text == "Back"


def test_a_cancel_straight_after_the_start_costs_nothing(model, repo):
    model.when("work").sleep(100)
    job = LocalRun.start("work", cwd=repo)
    job.cancel()
    assert (job.status, job_processes()) == ("cancelled", [])
    assert job.result.changes.files == []


def test_a_finished_run_leaves_no_background_process(model, repo):
    model.when("work").bash("nohup env -i sleep 300 >/dev/null 2>&1 & echo $! > pid").reply("ok")
    run("work", cwd=repo, shell=True)
    assert not psutil.pid_exists(int((repo / "pid").read_text()))


CALLER = """
    import asyncio, os, sys, time, claude_orchestrator as co
    if sys.argv[2] == "fork":
        job = co.LocalRun.start("work", cwd=sys.argv[1], shell=True)
        if os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        job.wait()
    async def main():
        co.run("work", cwd=sys.argv[1], shell=True)
    try:
        asyncio.new_event_loop().run_until_complete(main())
    except KeyboardInterrupt:
        print(co.LocalRun.list()[0].status)
        sys.stdin.read()
"""


@pytest.mark.parametrize("how", ["plain", "fork"])
def test_killing_the_caller_ends_the_tree(model, repo, unruly, how):
    with python_process(CALLER, repo, how, stdin=subprocess.PIPE) as caller:
        unruly()
        caller.kill()
        wait_until(lambda: not job_processes())
    job = LocalRun.list()[0]
    assert job.status == "cancelled"
    assert_stopped_with_its_work(model, job.result)


def test_ctrl_c_has_ended_the_tree_by_the_time_it_is_raised(model, repo, unruly):
    with python_process(CALLER, repo, "plain", stdin=subprocess.PIPE) as caller:
        unruly()
        caller.send_signal(signal.SIGINT)
        assert caller.stdout.readline() == "cancelled\n"
        assert_stopped_with_its_work(model, LocalRun.list()[0].result)


def test_a_killed_keeper_is_a_lost_job_whose_changes_are_kept(model, repo, unruly):
    job = LocalRun.start("work", cwd=repo, shell=True)
    unruly()
    keeper_of(job.job_id).kill()
    with pytest.raises(co.JobLost) as raised:
        job.wait()
    assert (job.status, raised.value.code) == ("failed", "JOB_LOST")
    assert raised.value.result.cost_usd is None
    assert_stopped_with_its_work(model, raised.value.result)
    raised.value.result.changes.revert()
    assert not (repo / "made.txt").exists()


def test_a_lost_job_does_not_claim_what_the_user_did_long_afterwards(model, repo, unruly):
    job = LocalRun.start("work", cwd=repo, shell=True)
    unruly()
    keeper = keeper_of(job.job_id)
    keeper.kill()
    wait_until(lambda: not keeper.is_running())
    events = next(model.home.glob("store/jobs/*/events.jsonl"))
    os.utime(events, (0, events.stat().st_mtime - 3600))
    assert (job.result.changes.files, job.result.changes.uncovered) == ([], ["made.txt"])


def test_a_killed_cli_is_a_failure_of_unknown_cost(model, repo, unruly):
    job = LocalRun.start("work", cwd=repo, shell=True)
    unruly()
    next(p for p in keeper_of(job.job_id).children() if argv_of(p)[:1] == [model.claude]).kill()
    with pytest.raises(co.CliFailed, match="signal 9") as raised:
        job.wait()
    assert raised.value.result.cost_usd is None
    assert_stopped_with_its_work(model, raised.value.result)


def test_a_cli_that_answers_and_never_exits_is_a_success(repo, tmp_path):
    body = """
        for number in (signal.SIGINT, signal.SIGTERM): signal.signal(number, signal.SIG_IGN)
        succeed()
        time.sleep(300)
    """
    assert run("hi", cwd=repo, claude=stand_in(tmp_path, body)).text == "ok"
    assert job_processes() == []


def test_only_the_silent_runs_reach_the_idle_timeout(model, repo):
    model.when("quick").read("a.txt").reply("ok")
    model.when("silent").read("a.txt").wait_for(threading.Event())
    prompts = ["quick", "silent", "quick", "quick", "silent", "quick"]
    # Starting a CLI on a crowded machine is itself a silence, so they start one by one.
    jobs = []
    for prompt in prompts:
        jobs.append(LocalRun.start(prompt, cwd=repo, idle_timeout=7))
        wait_until(lambda: len(model.requests) == 2 * len(jobs))
    for prompt, job in zip(prompts, jobs, strict=True):
        if prompt == "quick":
            assert job.wait().text == "ok"
        else:
            with pytest.raises(co.DeadlineExceeded, match=f"idle_timeout.*{job.session_id}"):
                job.wait()
