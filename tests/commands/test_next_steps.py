"""What the command tells its user to do next."""

import re
import signal
import subprocess
import threading

import pytest

import claude_orchestrator as co
from tests.commands.support import COMMAND
from tests.support import put, wait_until

pytestmark = pytest.mark.slow

RUN = ("batch", "run", "../port.toml")
EDITING = ("--permission-mode", "acceptEdits")
AGAIN = "Next: claude-orchestrator batch run ../port.toml as before"


@pytest.fixture(autouse=True)
def port(model, repo):
    """Three tasks that conflict."""
    for name in "xyz":
        model.when(f"Say {name}").write("a.txt", name).reply("Said")
    tasks = "".join(f'[[tasks]]\nname = "{name}"\nprompt = "Say {name}"\n' for name in "xyz")
    put(repo.parent, {"port.toml": f"concurrency = 1\n{tasks}"})


def test_from_a_trial_to_a_conflict(command):
    _, err = command(*RUN, *EDITING, "--limit", "2")
    assert f"{AGAIN}, but without --limit. 1 task is left." in err and "merge" not in err
    _, err = command("batch", "merge", "port", "all", code=1)
    assert "merge with --redo" in err and "run the batch file again" in err
    out, _ = command("batch", "show", "port")
    assert "merge: conflict. It conflicts with 'x' in 'a.txt'." in out
    assert "Next: claude-orchestrator batch merge" in command(*RUN, *EDITING)[1]
    _, err = command("batch", "merge", "port", "all", code=1)
    assert "merge with --redo" in err and "batch file" not in err


def test_after_the_budget_is_spent(command):
    out, err = command(*RUN, *EDITING, "--max-total-cost-usd", "0.0001", "--progress", code=1)
    assert f"{AGAIN}, but with a higher --max-total-cost-usd. 3 tasks are left." in err
    assert "To go on, run the batch file again." in err
    assert not re.search("max_total|name=|follow.up", out + err)


def test_after_ctrl_c(model, repo):
    model.when("Say x").wait_for(threading.Event()).reply("Said")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*COMMAND, *RUN, *EDITING, "--progress"], cwd=repo, **pipes) as process:
        wait_until(lambda: model.requests)
        process.send_signal(signal.SIGINT)
        said = process.communicate()[0]
    assert f"{AGAIN}. 3 tasks are left." in said and "run the batch again" in said
    assert not re.search("name=|follow.up|resume", said)


def test_a_follow_up_is_advised_with_its_job(command):
    _, err = command("run", "Say x", *EDITING, "--verify", "false", "--attempts", "1", code=1)
    assert f"`claude-orchestrator follow-up {co.list_jobs()[0].job_id}`" in err


def test_a_dry_run_says_why_a_finished_task_would_run_again(command, repo):
    def first(*flags):
        task, untried, _ = command(*RUN, "--dry-run", "--json", *flags)["tasks"]
        assert untried["reason"] is None
        return task["status"], task["reason"]

    command(*RUN, "--limit", "1")
    assert first() == ("done", None)
    assert first(*EDITING) == ("run", "its options have changed")
    file = repo.parent / "port.toml"
    file.write_text(file.read_text().replace("Say x", "Say more"))
    assert "reason: its prompt has changed" in command(*RUN, "--dry-run")[0]


def test_publish_names_a_forgotten_permission_mode(command, scripted_github):
    command(*RUN, "--limit", "1")
    _, err = command("batch", "publish", "port", code=2)
    assert "Run it with --permission-mode acceptEdits" in err
