"""A deadline, a cancel and the caller's death reach git too, even in a filter that never ends."""

import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import claude_orchestrator as co
from claude_orchestrator import LocalRun, Session, run, run_many
from tests.support import (
    assert_no_worktree_is_left,
    commit_all,
    git,
    job_folder,
    job_processes,
    keeper_of,
    python_process,
    wait_until,
)

pytestmark = pytest.mark.system

EDITING = {"worktree": True, "permission_mode": "acceptEdits"}


class Stall:
    """Gives `*.big` a filter, which outlasts any test once `begin` has been called."""

    def __init__(self, model, repo, pids):
        self.model, self.repo, self.pids = model, repo, pids
        (repo / ".gitattributes").write_text("*.big filter=slow\n")
        (repo / "old.big").write_text("old\n")
        commit_all(repo)

    def begin(self, direction, only_for="", wait="sleep 600", only_ours=False):
        hang = f"echo $$ >> {self.pids}; {wait}"
        if only_ours:
            # The CLI runs `git status` as it starts, and lacks this setting of ours.
            hang = f"if git config core.packedRefsTimeout >/dev/null; then {hang}; fi"
        command = f"case %f in {only_for}*) {hang};; esac; cat"
        git(self.repo, "config", f"filter.slow.{direction}", command)

    def await_it(self):
        wait_until(lambda: self.pids.exists() and self.pids.read_text())

    def running(self):
        def is_alive(pid):
            try:
                return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return False

        return list(filter(is_alive, map(int, self.pids.read_text().split())))

    def assert_nothing_is_left(self):
        assert (self.running(), job_processes()) == ([], [])
        assert_no_worktree_is_left(self.model, self.repo)


@pytest.fixture
def stall(model, repo, tmp_path):
    return Stall(model, repo, tmp_path / "filters")


def one_task(prompt, **options):
    outcome = run_many([prompt], progress=False, **options)[0]
    if outcome.error:
        raise outcome.error


@pytest.mark.parametrize("start", [run, one_task, lambda _, **options: Session.start(**options)])
@pytest.mark.parametrize("direction", ["clean", "smudge"])
def test_a_deadline_reaches_the_making_of_a_worktree(model, repo, stall, start, direction):
    (repo / "new.big").write_text("uncommitted\n")
    stall.begin(direction)
    with pytest.raises(co.DeadlineExceeded) as raised:
        start("work", cwd=repo, timeout=3, **EDITING)
    assert (raised.value.code, model.requests) == ("CLI_TIMEOUT", [])
    stall.assert_nothing_is_left()


def test_a_deadline_reaches_the_snapshot_of_a_run_in_place(model, repo, stall):
    (repo / "old.big").write_text("new\n")
    stall.begin("clean")
    with pytest.raises(co.DeadlineExceeded):
        run("work", cwd=repo, timeout=3)
    assert model.requests == []
    stall.assert_nothing_is_left()


@pytest.mark.parametrize("direction", ["clean", "smudge"])
@pytest.mark.parametrize("kind", ["run", "session"])
def test_a_job_that_is_stuck_in_starting_can_be_stopped(repo, stall, kind, direction):
    (repo / "new.big").write_text("uncommitted\n")
    stall.begin(direction)
    if kind == "run":
        job = LocalRun.start("work", cwd=repo, role="implementer")
    else:
        job = Session.start(cwd=repo, role="implementer", wait=False)
    stall.await_it()
    job.cancel()
    assert job.status == ("cancelled" if kind == "run" else "stopped")
    stall.assert_nothing_is_left()


def test_a_session_takes_orders_while_its_worktree_is_made(model, repo, stall):
    stall.begin("smudge")
    with Session.start(cwd=repo, role="implementer", wait=False) as session:
        stall.await_it()
        with pytest.raises(co.DeadlineExceeded, match="still queued"):
            session.ask("too impatient", timeout=0.1)
        request = session.submit("never mind")
        session.interrupt()
        assert (request.status, session.screen(), model.requests) == ("interrupted", "", [])
    stall.assert_nothing_is_left()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_the_callers_end_reaches_a_filter(repo, stall, number):
    (repo / "new.big").write_text("uncommitted\n")
    stall.begin("clean")
    code = "import claude_orchestrator as co; co.run('work', worktree=True)"
    with python_process(code, cwd=repo, stderr=subprocess.DEVNULL) as caller:
        stall.await_it()
        caller.send_signal(number)
        wait_until(lambda: not job_processes())
    stall.assert_nothing_is_left()


def test_an_edit_after_start_has_returned_is_not_in_the_worktree(model, repo):
    model.when("work").write("c.txt", "x").reply("ok")
    job = LocalRun.start("work", cwd=repo, **EDITING)
    (repo / "a.txt").write_text("later\n")
    assert git(repo, "show", f"{job.wait().branch}:a.txt") == "one"


@pytest.mark.parametrize("wait", ["sleep 600", "while :; do :; done"])
def test_work_whose_smudge_filter_stalls_is_on_the_branch(model, repo, stall, wait):
    stall.begin("smudge", only_for="new", wait=wait)
    model.when("work").write("new.big", "mine").write("c.txt", "x").reply("ok")
    job = LocalRun.start("work", cwd=repo, **EDITING)
    stall.await_it()
    job.cancel()
    result = job.result
    assert isinstance(job.error, co.Cancelled) and result.branch in str(job.error)
    assert git(repo, "show", f"{result.branch}:new.big") == "mine"
    assert ([f.path for f in result.changes.files], result.changes.uncovered) == (
        ["c.txt"],
        ["new.big"],
    )
    stall.assert_nothing_is_left()


def test_a_deadline_reaches_the_saving_of_work_that_is_done(model, repo, stall):
    stall.begin("smudge", only_for="new")
    model.when("work").write("new.big", "mine").reply("ok")
    with pytest.raises(co.DeadlineExceeded) as raised:
        run("work", cwd=repo, timeout=12, **EDITING)
    assert git(repo, "show", f"{raised.value.result.branch}:new.big") == "mine"
    stall.assert_nothing_is_left()


@pytest.mark.parametrize(
    ("victim", "verify"), [("cancel", None), ("cancel", "true"), ("keeper", None)]
)
def test_work_whose_clean_filter_stalls_is_kept_as_files(model, repo, stall, victim, verify):
    stall.begin("clean", only_for="new")
    model.when("work").write("new.big", "mine").reply("ok")
    job = LocalRun.start("work", cwd=repo, verify=verify, **EDITING)
    stall.await_it()
    job.cancel() if victim == "cancel" else keeper_of(job.job_id).kill()
    with pytest.raises(co.Cancelled if victim == "cancel" else co.JobLost) as raised:
        job.wait()
    kept = Path(job_folder(job.job_id), "unsaved")
    assert str(kept) in str(raised.value) and (kept / "new.big").read_text() == "mine"
    stall.assert_nothing_is_left()


@pytest.mark.parametrize("direction", ["clean", "smudge"])
def test_a_session_whose_work_cannot_be_saved_says_where_it_is(model, repo, stall, direction):
    stall.begin(direction, only_for="new")
    session = Session.start(cwd=repo, role="implementer", trust=True)
    (session.cwd / "new.big").write_text("mine")
    with pytest.raises(co.GitError, match="unsaved" if direction == "clean" else session.branch):
        session.stop()
    if direction == "clean":
        assert (job_folder(session.job_id) / "unsaved/new.big").read_text() == "mine"
    else:
        assert git(repo, "show", f"{session.branch}:new.big") == "mine"
    stall.assert_nothing_is_left()


def test_a_slow_filter_that_makes_progress_still_runs_after_a_stop(model, repo, stall, tmp_path):
    # Together the files take longer than a stall may last.
    git(repo, "config", "filter.slow.clean", "case %f in new*) sleep 0.4;; esac; tr a-z A-Z")
    model.when("work").bash(
        f"echo mine | tee new{{,1,2,3,4,5,6,7,8}}.big; touch {tmp_path}/written; sleep 600"
    )
    job = LocalRun.start("work", cwd=repo, worktree=True, shell=True)
    wait_until((tmp_path / "written").exists)
    job.cancel()
    assert git(repo, "show", f"{job.result.branch}:new.big") == "MINE"


@pytest.mark.parametrize("how", ["timeout", "interrupt"])
@pytest.mark.parametrize("prompt", ["work", "work\tthrough the editor"])
def test_a_request_whose_snapshot_stalls_never_reaches_the_model(model, repo, stall, how, prompt):
    model.when("later").reply("ok")
    with Session.start(cwd=repo, trust=True) as session:
        (repo / "old.big").write_text("new\n")
        stall.begin("clean", only_ours=True)
        request = session.submit(prompt, timeout=3 if how == "timeout" else None)
        stall.await_it()
        if how == "interrupt":
            session.interrupt()
        with pytest.raises(co.DeadlineExceeded if how == "timeout" else co.Cancelled):
            request.wait()
        git(repo, "config", "--unset", "filter.slow.clean")
        assert (stall.running(), session.ask("later").text, model.prompts) == ([], "ok", ["later"])


def test_a_task_that_is_stopped_in_git_spoils_no_later_one(model, repo, stall, tmp_path):
    # It stalls once: in a worktree that holds the first task's edit, as that is reset.
    is_reset = '[ -e "$PWD/../../ready-index" -a -e "$PWD/../../index.lock" ]'
    stall.begin("smudge", wait=f"{is_reset} && mkdir {tmp_path}/once && sleep 600")
    model.when("edit").write("old.big", "edited").reply("ok")
    model.when("look").reply("ok")
    batch = run_many(
        ["edit", co.Task("look", "stuck", timeout=3), "look"],
        cwd=repo,
        concurrency=1,
        progress=False,
        **EDITING,
    )
    assert [outcome.status for outcome in batch] == ["done", "failed", "done"]


def test_a_filter_that_trickles_for_ever_does_not_hold_a_cancel(model, repo, stall):
    stall.begin("smudge", only_for="new", wait="cat > /dev/null; while echo x; do sleep 0.3; done")
    model.when("work").write("new.big", "mine").reply("ok")
    job = LocalRun.start("work", cwd=repo, **EDITING)
    stall.await_it()
    job.cancel()
    assert git(repo, "show", f"{job.result.branch}:new.big") == "mine"
    stall.assert_nothing_is_left()


def test_a_daemon_that_a_filter_leaves_holds_nothing_up(model, repo, stall):
    stall.begin("smudge", only_for="old", wait="(sleep 600 < /dev/null > /dev/null &)")
    model.when("work").write("c.txt", "x").reply("ok")
    assert git(repo, "show", f"{run('work', cwd=repo, **EDITING).branch}:c.txt") == "x"
    stall.assert_nothing_is_left()


def test_no_follow_up_goes_on_without_work_that_was_not_saved(model, repo, stall, tmp_path):
    stall.begin("clean", only_for="new")
    model.when("work").write("new.big", "mine").reply("ok")
    model.when("more").reply("went on")
    job = LocalRun.start("work", cwd=repo, **EDITING)
    stall.await_it()
    job.cancel()
    kept = job_folder(job.job_id) / "unsaved"
    with pytest.raises(co.GitError, match=str(kept)):
        job.result.follow_up("more")
    kept.rename(tmp_path / "rescued")
    assert job.result.follow_up("more").text == "went on"


def test_work_that_is_not_saved_outlives_the_jobs_folder(model, repo, stall):
    stall.begin("clean", only_for="new")
    model.when("work").write("new.big", "mine").reply("ok")
    job = LocalRun.start("work", cwd=repo, **EDITING)
    stall.await_it()
    folder = job_folder(job.job_id)
    shutil.rmtree(folder)
    wait_until(lambda: not job_processes())
    assert (folder / "unsaved/new.big").read_text() == "mine"
