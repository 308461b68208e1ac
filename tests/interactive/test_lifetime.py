"""What outlives what, and what other processes see."""

import contextlib
import html
import json
import os
import subprocess
import threading

import psutil
import pytest

from claude_orchestrator import (
    Busy,
    DeadlineExceeded,
    InvalidInput,
    JobLost,
    OrchestratorError,
    Role,
    Session,
    SessionError,
    run,
)
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import Order, State
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.jobs.tree import is_alive
from tests.support import (
    argv_of,
    git,
    job_folder,
    job_processes,
    keeper_of,
    python_process,
    wait_until,
)

pytestmark = pytest.mark.slow

OWNER = """
import json, sys, time
from claude_orchestrator import Session
session = Session.start(cwd=sys.argv[1], shell=True, **json.loads(sys.argv[2]))
print(session.job_id, session.submit("work").request_id)
time.sleep(100)
"""


def test_a_session_ends_with_its_caller(trusted, model):
    model.when("work").bash("nohup sleep 100 & touch started; sleep 100")
    with python_process(OWNER, trusted, "{}") as owner:
        job_id, request_id = owner.stdout.readline().split()
        wait_until((trusted / "started").exists)
    wait_until(lambda: not job_processes(), 10)
    session = Session.attach(job_id)
    assert (session.status, session.request(request_id).status) == ("stopped", "interrupted")
    assert len(model.requests) == 1


@pytest.mark.parametrize("how", ["detach", "tmux"])
def test_a_detached_or_tmux_session_is_taken_over_by_another_process(trusted, model, socket, how):
    release = threading.Event()
    model.when("work").wait_for(release).bash("nohup sleep 100 >/dev/null 2>&1 &").reply("Worked")
    options = {"detach": True}
    if how == "tmux":
        options = {"tmux": True, "tmux_socket": str(socket)}
    with python_process(OWNER, trusted, json.dumps(options)) as owner:
        job_id, request_id = owner.stdout.readline().split()
    release.set()
    (session,) = Session.list()
    assert session.job_id == job_id
    assert session.request(request_id).wait().text == "Worked"
    wait_until(lambda: ["sleep", "100"] in map(argv_of, job_processes()))
    with pytest.raises(InvalidInput, match="no request"):
        session.request("../..")
    session.stop()
    session.stop()
    assert (session.status, session.error, job_processes()) == ("stopped", None, [])
    assert "Worked" in session.screen() and "Worked" in session.tail()


def test_the_log_is_read_from_an_offset(start_anywhere, model):
    model.when("one").reply("Alpha")
    model.when("two").reply("Omega")
    session = start_anywhere()
    session.ask("one")
    first = wait_until(lambda: "Alpha" in (piece := session.read_log()).text and piece)
    session.ask("two")
    second = wait_until(lambda: "Omega" in (piece := session.read_log(first.end)).text and piece)
    assert second.start == first.end < second.end <= session.log_size
    assert "\x1b" not in second.text and "\x1b" in session.read_log(raw=True).text


def test_an_implementers_work_ends_on_its_branch_and_can_be_resumed(start, model, repo):
    commit = "git -c user.name=T -c user.email=t@example.com commit -qam Edit"
    model.when("build").bash(f"echo new > a.txt && {commit}").write("loose.txt", "x").reply("Built")
    model.when("more").write("more.txt", "x")
    with start(role="implementer", shell=True) as session:
        reply = session.ask("build")
        assert [change.path for change in reply.changes.files] == ["a.txt", "loose.txt"]
        assert (session.role, session.origin, session.changes) == ("implementer", repo, None)
    assert git(repo, "diff", "--name-only", "main", session.branch).split() == [
        "a.txt",
        "loose.txt",
    ]
    assert git(repo, "status", "--porcelain") == "" and not session.cwd.exists()
    with start(role="implementer", resume=session.session_id) as again:
        again.ask("more")
    assert "Built" in json.dumps(model.requests[-1])
    assert again.branch == session.branch
    again.changes.apply()
    assert (repo / "loose.txt").exists() and (repo / "more.txt").exists()


def test_a_turn_that_may_write_has_the_checkout_to_itself(start, model, repo):
    model.when("hang").wait_for(threading.Event())
    session = start(permission_mode="acceptEdits")
    request = session.submit("hang")
    with pytest.raises(Busy):
        run("other", cwd=repo, permission_mode="acceptEdits")
    session.stop()
    assert request.status == "interrupted"


def test_a_killed_keeper_loses_no_work(start_anywhere, model, repo):
    model.when("work").write("new.txt", "x").wait_for(threading.Event())
    session = start_anywhere(role="implementer")
    request = session.submit("work")
    wait_until(lambda: len(model.requests) == 2)
    keeper_of(session.job_id).kill()
    with pytest.raises(JobLost):
        request.wait()
    assert (session.status, job_processes()) == ("failed", [])
    assert git(repo, "show", f"{session.branch}:new.txt") == "x"


def test_raw_input_runs_commands(start, model):
    session = start()
    session.ask("one")
    before = session.session_id
    session.send("/clear")
    wait_until(lambda: session.session_id != before)
    session.send("/cost")
    wait_until(lambda: session.status == "waiting")
    with pytest.raises(Busy) as raised:
        session.ask("into a dialog")
    assert raised.value.code == "DIALOG_OPEN"
    session.interrupt()
    assert session.ask("two").session_id == session.session_id
    session.send("/exit")
    wait_until(lambda: session.status == "stopped")
    assert (session.exit_code, model.prompts) == (0, ["one", "two"])
    with pytest.raises(SessionError, match="resume"):
        session.wait_idle()


def test_a_pane_gets_the_environment_and_nothing_else_does(start_in_tmux, socket):
    subprocess.run(["tmux", "-S", socket, "new", "-d", "-s", "old", "sleep 100"], check=True)
    session = start_in_tmux(env={"TOKEN": "hunter2"})
    assert psutil.Process(session.pid).environ()["TOKEN"] == "hunter2"
    listing = ["tmux", "-S", socket, "list-panes", "-a", "-F", "#S #{pane_start_command}"]
    assert "hunter2" not in subprocess.check_output(listing, text=True)
    session.stop()
    for folder, _, names in os.walk(job_folder(session.job_id)):
        for path in filter(os.path.isfile, (os.path.join(folder, name) for name in names)):
            with open(path, "rb") as file:
                assert b"hunter2" not in file.read()
    assert subprocess.check_output(listing, text=True).split()[::3] == ["old"]


@pytest.mark.parametrize("began_as", ["session", "run"])
def test_resumed_work_is_applied_on_top_of_what_was_applied(start, model, repo, began_as):
    model.when("first").write("a.txt", "first\n")
    model.when("second").write("a.txt", "second\n")
    if began_as == "run":
        earlier = run("first", cwd=repo, role="implementer")
    else:
        with start(role="implementer") as earlier:
            earlier.ask("first")
    earlier.changes.apply()
    with start(role="implementer", resume=earlier.session_id) as again:
        again.ask("second")
    again.changes.apply()
    assert (again.branch, (repo / "a.txt").read_text()) == (earlier.branch, "second\n")


def test_the_notebook_view_shows_text_as_text(start, model):
    model.when("prompt").write("new.txt", "x").reply("<script>reply</script>")
    model.when("refuse").fail(400, "<u>refused</u>")
    role = Role("<i>role</i>", "Edit.", writes=True)
    with start(name="<img src=x>", role=role) as session:
        assert ">idle<" in session._repr_html_()
        session.ask("<a href=x>prompt</a>")
        with pytest.raises(OrchestratorError):
            session.ask("refuse")
    page = session._repr_html_()
    texts = ("<script>reply</script>", "<u>refused</u>", "<i>role</i>", "<img src=x>", "<a href=x>")
    for text in texts:
        assert html.escape(text) in page and text not in page
    assert all(f">{fact}<" in page for fact in ("stopped", "done", "failed", session.branch))


def test_an_order_of_a_later_version_is_refused_and_the_session_goes_on(start):
    session = start()
    link = JobLink(JobFolder.of(session.job_id), State)
    with pytest.raises(InvalidInput, match="does not know this order"):
        link.ask(Order(do="levitate"), lambda: None)
    assert session.ask("hello").text == "Done"


@pytest.fixture
def freeze_tmux(socket):
    """Suspends the private server, until the test has ended."""
    with contextlib.ExitStack() as stack:

        def freeze():
            pid = subprocess.check_output(["tmux", "-S", socket, "display", "-p", "#{pid}"])
            server = psutil.Process(int(pid))
            server.suspend()
            stack.callback(server.resume)

        yield freeze


def test_a_stop_ends_the_cli_though_tmux_is_frozen(start_in_tmux, freeze_tmux, model):
    session = start_in_tmux()
    cli = psutil.Process(session.pid)
    freeze_tmux()
    request = session.submit("never typed")
    session.stop()
    assert (session.status, request.status, model.prompts) == ("stopped", "interrupted", [])
    assert not is_alive(cli) and "Claude Code" in session.screen()


def test_a_deadline_reaches_a_frozen_tmux(start_in_tmux, freeze_tmux):
    start_in_tmux()
    freeze_tmux()
    with pytest.raises(DeadlineExceeded):
        start_in_tmux(timeout=1)
