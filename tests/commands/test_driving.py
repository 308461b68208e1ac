"""Driving runs and batches from a shell, and watching them."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading

import pytest
import yaml

import claude_orchestrator as co
from tests.commands.support import COMMAND, questions
from tests.publishing.support import IDENTITY
from tests.support import PROJECT, commit_all, git, job_processes, last_sent, put, wait_until

pytestmark = pytest.mark.slow

PORT = """
prompt = "Port {item}"
each = "src/*.py"
permission_mode = "acceptEdits"
verify = "grep -q new {item}"
"""


def porting(model, repo, *names):
    put(repo, {"port.toml": PORT, **{f"src/{name}.py": "old\n" for name in names}})
    commit_all(repo)
    return [model.when(f"Port src/{name}.py") for name in names]


def test_piped_text_is_added_only_on_request(model, repo, command):
    model.when("explain").reply("ok")
    _, err = command("run", "explain this log", "--stdin", stdin=b"line 1\ncaf\xe9\n")
    assert model.prompts == ["explain this log\n\nline 1\ncaf\ufffd\n"] and "not all UTF-8" in err
    assert "Nothing came on stdin" in command("run", "explain", "--stdin", code=2)[1]
    loop = f'while read -r n; do {shlex.join(COMMAND)} run "explain $n" --verify cat; done'
    subprocess.run(["bash", "-ec", loop], input=b"a\nb\n", cwd=repo, check=True)
    assert model.prompts[1:] == ["explain a", "explain b"]


@pytest.mark.parametrize("arguments", [["run", "hi", "--stdin"], ["run", "-"]])
def test_endless_stdin_is_refused(repo, arguments):
    with open("/dev/zero", "rb") as endless:
        done = subprocess.run([*COMMAND, *arguments], stdin=endless, capture_output=True, cwd=repo)
    assert done.returncode == 2 and b"limit of 10,000,000 bytes" in done.stderr
    assert co.list_jobs() == []


def test_wait_and_logs_fail_when_the_job_does(model, repo, command):
    model.when("bad").fail("bad_request")
    model.when("good").reply("Fine")
    bad, good = (command("run", word, "--detach")[0].strip() for word in ("bad", "good"))
    assert "API_ERROR" in command("logs", bad, "--follow", code=1)[0]
    assert "Claude: Fine" in command("logs", good, "--follow")[0]
    command("logs", bad)
    assert command("wait", good[-8:])[0] == "Fine\n"
    assert command("wait", bad, "--json", code=1)["error"]["code"] == "API_ERROR"
    both = command("wait", bad, good, "--json", code=1)
    assert [(job["status"], job["error"] is None) for job in both] == [
        ("failed", False),
        ("done", True),
    ]
    shell = co.ShellRunner(None, cwd=repo).start("exit 3").job_id
    assert "exit code 3" in command("wait", shell, code=1)[1]
    command("logs", shell, "--follow", code=1)
    assert sorted(command("prune", "--max-age-days", "0", "--json")) == [bad, good, shell]


def test_answering_steering_and_following_up(model, repo, command):
    asking = model.when("work").tool("AskUserQuestion", questions("Which?", "And?"))
    asking.write("no.txt", "x").write("yes.txt", "x").reply("Done")
    flags = ("--approve", "wait", "--questions", "--worktree", "--detach", "--metadata", "a=b")
    job = co.LocalRun.attach(command("run", "work", *flags)[0].strip())
    (call,) = wait_until(lambda: job.pending)
    assert "Blue" in command("answer", "last")[0]
    _, err = command("wait", "last", "--timeout", "0.3", code=1)
    assert "is awaited: Which? And?" in err and "WAIT_TIMEOUT" in err
    assert "one answer for each" in command("answer", "last", "--call", call.id, "Red", code=2)[1]
    command("answer", "last", call.id, "MARK_red", "MARK_blue")
    wait_until(lambda: job.pending)
    assert "MARK_blue" in last_sent(model)
    assert "CALL_NOT_PENDING" in command("answer", "last", "--call", call.id, "--allow", code=2)[1]
    assert "is no question" in command("answer", "last", "yes", code=2)[1]
    assert "Denied: Write" in command("answer", "last", "--deny", "MARK_no")[0]
    wait_until(lambda: job.pending)
    command("steer", "last", "MARK_steer")
    command("answer", "last", "--allow")
    first = command("wait", "last", "--json")
    assert "MARK_no" in last_sent(model) and "MARK_steer" in last_sent(model)
    assert [file["path"] for file in first["changes"]["files"]] == ["yes.txt"]
    assert "claude-orchestrator follow-up" in command("steer", "last", "late", code=1)[1]

    model.when("count").output({"n": 1})
    put(repo.parent, {"schema.json": {"type": "object", "properties": {"n": {"type": "integer"}}}})
    out, _ = command("follow-up", "last", "count", "--output", "@../schema.json")
    second = co.LocalRun.list(1)[0].result
    assert json.loads(out) == {"n": 1}
    assert (second.branch, second.metadata) == (first["branch"], {"a": "b"})


def test_the_flags_of_a_follow_up_take_no_guard_away(model, repo, command):
    model.when("first").reply("ok")
    writing = model.when("second").write("c.txt", "x").write("d.txt", "x").write("e.txt", "x")
    writing.reply("ok")
    command("run", "first", "--permission-mode=acceptEdits", "--protect=c.txt")
    changes = command("follow-up", "last", "second", "--protect=d.txt", "--json")["changes"]
    assert [file["path"] for file in changes["files"]] == ["e.txt"]


@pytest.mark.system
def test_a_follow_up_keeps_the_sandbox(model, repo, command, tmp_path):
    put(repo, {"secret.txt": "MARK_secret"})
    model.when("look").read("secret.txt").reply("ok")
    command("run", "look", "--hidden=secret.txt")
    for flag in ("--sandbox", f"--writable={tmp_path / 'out'}"):
        assert command("follow-up", "last", "look", flag, "--json")["permission_denials"]
    assert "MARK_secret" not in last_sent(model)


def test_waiting_for_a_batch_tells_what_its_tasks_ask(model, repo, command):
    (asking,) = porting(model, repo, "a")
    asking.tool("AskUserQuestion", questions("Which?")).reply("Asked")
    flags = ("--approve=wait", "--questions", "--detach")
    with co.Batch.attach(command("batch", "run", "port.toml", *flags)[0].strip()) as batch:
        task = wait_until(lambda: [job for job in co.LocalRun.list() if job.pending])[0]
        _, err = command("wait", batch.job_id, "--timeout=0", code=1)
        command("cancel", batch.job_id)
    assert f"answer {task.job_id}` is awaited: Which?" in err


def test_a_follow_up_of_a_live_conversation_is_its_next_turn(model, repo, command):
    model.when("").reply("Heard")
    with co.Conversation.start(cwd=repo) as chat:
        assert command("follow-up", chat.job_id, "one")[0] == "Heard\n"
        command("wait", command("follow-up", "last", "two", "--detach")[0].strip())
        assert [turn.prompt for turn in chat.turns] == ["one", "two"]
        assert [row["status"] for row in command("watch", "--json")] == ["idle"]


def test_a_batch_from_a_file_to_a_branch(model, repo, command):
    good, odd, bad = porting(model, repo, "good", "a; rm a.txt", "bad")
    good.write("src/good.py", "new\n").reply("Ported")
    odd.write("src/a; rm a.txt.py", "new\n").reply("Ported")
    bad.reply("I gave up")

    out, _ = command("batch", "run", "port.toml", "--limit", "1")
    assert "1 done, 2 pending" in out and "Forecast: " in out
    planned = command("batch", "run", "port.toml", "--dry-run", "--json")["tasks"]
    assert [task["status"] for task in planned] == ["done", "run", "run"]
    out, err = command("batch", "run", "port.toml", code=1)
    assert "2 done, 1 failed" in out and "VERIFY_FAILED" in err and len(model.prompts) == 3
    shown = command("batch", "show", "port", "--json")
    assert [task["files_changed"] for task in shown["tasks"]] == [1, 0, 1]
    assert command("wait", shown["job_id"], "--json", code=1)["result"] == shown
    assert [batch["status"] for batch in command("batch", "list", "--json")] == ["failed"]
    assert "which has: 'port'" in command("batch", "show", "prot", code=1)[1]

    out, err = command("batch", "merge", "port", "ported", code=1)
    assert "2 applied, 1 unfinished" in out and "TASKS_LEFT_OUT: ported lacks 'src/bad.py'" in err
    model.when("Try harder").write("src/bad.py", "new\n").reply("Ported")
    model.when("Just say so").reply("Done")
    assert "VERIFY" in command("follow-up", shown["tasks"][1]["job_id"], "Just say so", code=1)[1]
    command("follow-up", "last", "Try harder")
    assert len(command("batch", "merge", "port", "ported", "--json")["applied"]) == 3
    assert git(repo, "show", "ported:src/bad.py", "ported:a.txt") == "new\none"
    _, err = command("batch", "run", "port.toml", "--each=src/good.py", "--dry-run")
    assert "pass over their work until they are again: 'src/a; rm a.txt.py', 'src/bad.py'" in err
    command("batch", "report", "port", "--json", "../report.html")
    assert "src/good.py" in (repo.parent / "report.html").read_text()
    command("batch", "discard", "port")
    assert git(repo, "branch").split() == ["*", "main", "ported"]


def test_ctrl_c_and_cancel_stop_a_batch_and_keep_what_is_done(model, repo, command):
    quick, slow = porting(model, repo, "quick", "slow")
    quick.write("src/quick.py", "new\n").reply("Ported")
    for script in (slow, model.when("")):  # A task that is resumed has another prompt.
        script.sleep(100)
    argv = [*COMMAND, "batch", "run", "port.toml", "--concurrency=1", "--json"]
    with subprocess.Popen(argv, cwd=repo, stdout=subprocess.PIPE) as process:
        wait_until(lambda: len(model.prompts) == 2)
        process.send_signal(signal.SIGINT)
        said = json.loads(process.communicate()[0])
    assert (process.returncode, said["error"]["code"]) == (130, "CANCELLED")
    assert [task["status"] for task in said["result"]["tasks"]] == ["done", "cancelled"]

    job_id = command("batch", "run", "port.toml", "--detach")[0].strip()
    wait_until(lambda: co.Batch.attach(job_id)[1].status == "running")
    assert command("batch", "cancel", "port", "--json")["status"] == "cancelled"
    assert "CANCELLED" in command("wait", job_id, code=1)[1] and job_processes() == []


def test_watch_in_a_tmux_pane(model, repo, command, tmp_path_factory):
    socket = tmp_path_factory.mktemp("tmux") / "socket"

    def tmux(*arguments):
        argv = ["tmux", "-u", "-f", os.devnull, "-S", socket, *arguments]
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout

    def line_with(*words):
        def look():
            lines = tmux("capture-pane", "-p").splitlines()
            return next((line for line in lines if all(word in line for word in words)), None)

        return wait_until(look)

    go_on = threading.Event()
    quick, slow = porting(model, repo, "quick", "slow")
    quick.write("src/quick.py", "new\n").reply("Ported")
    slow.write("src/slow.py", "new\n").wait_for(go_on).reply("Ported")
    model.when("Ask").tool("AskUserQuestion", questions("Which [red]one?")).reply("Asked")
    model.when("Elsewhere").reply("ok")
    co.run("Elsewhere", cwd=shutil.copytree(repo, repo.parent / "other"))
    pane = f"{shlex.join([*COMMAND, 'watch'])}; echo ended with $?; sleep 600"
    tmux("new-session", "-d", "-x100", "-y24", "-c", repo / "src", "bash", "-c", pane)
    try:
        line_with("no jobs here")
        batch = command("batch", "run", "port.toml", "--detach")[0].strip()
        asking = co.LocalRun.start("Ask \x1b[2J", cwd=repo, approve="wait", questions=True)
        line_with("port", "running", "$0.0016", "1 done, 1 running")
        line_with("src/slow.py", "running", "ago: Write src/slow.py")
        line_with(asking.job_id[-8:], r"Ask \x1b[2J", "waiting")
        line_with("Waits for an answer: Which [red]one?")
        command(*line_with("Next:").split()[2:], "Blue")
        line_with(asking.job_id[-8:], "done", "$0.0016")
        go_on.set()
        line_with("port", "done", "$0.0032", "2 done")
        assert len(tmux("capture-pane", "-p").strip().splitlines()) == 3
        command("follow-up", co.Batch.attach(batch)[0].job_ids[-1], "Elsewhere")
        line_with("port", "done", "$0.0040")
        tmux("send-keys", "C-c")
        line_with("ended with 130")
    finally:
        go_on.set()
        tmux("kill-server")
    assert batch in command("watch")[0] and "Elsewhere" in command("watch", "--all")[0]


@pytest.fixture
def remote(model, scripted_github):
    with open(model.home / ".gitconfig", "a") as config:
        config.write(IDENTITY)
    return scripted_github.add_repository("acme/api", {"src/a.py": "old\n", "src/b.py": "old\n"})


def test_publishing_fails_when_a_pull_request_is_held_up(model, remote, repo, command):
    remote.check("tests", lambda files: (files / "src/b.py").read_text() == "old\n" or "Not b")
    for name in "ab":
        model.when(f"Port src/{name}.py").write(f"src/{name}.py", "new\n").reply("Ported")
    put(repo, {"port.toml": PORT})
    command("batch", "run", "port.toml", "--repo=acme/api", "--each=-", stdin=b"src/a.py\nsrc/b.py")
    out, _ = command("batch", "publish", "port", "--merge", "--labels=port", code=1)
    assert "merged, checks passed" in out and "open, checks failed" in out
    assert (remote.read("src/a.py"), remote.read("src/b.py")) == ("new\n", "old\n")

    model.when("Port c.py").write("c.py", "new\n").reply("Ported")
    model.when("Port none").reply("I gave up")
    command(
        "batch",
        "run",
        "port.toml",
        "--name=none",
        "--repo=acme/api",
        "--each=-",
        stdin=b"none\nc.py",
        code=1,
    )
    assert (
        command("batch", "publish", "none", "--json", code=1)["error"]["code"] == "TASKS_LEFT_OUT"
    )

    model.when("Add").write("c.txt", "c").reply("Added")
    flags = ("--repo=acme/api", "--permission-mode=acceptEdits", "--json")
    job_id = command("run", "Add c", *flags)["job_id"]
    pull = command("publish", job_id, "--title", "Add c!", "--draft", "--json")
    assert (pull["url"], pull["title"], pull["draft"]) == (remote.pulls[3].url, "Add c!", True)


def test_the_steps_of_the_example_workflow(model, remote, tmp_path):
    checkout, folder = remote.clone(tmp_path / "checkout"), PROJECT / "examples/github-actions"
    shutil.copy(folder / "type-hints.toml", checkout)
    for name in "ab":
        model.when(f"to src/{name}.py").write(f"src/{name}.py", "n: int = 1\n").reply("Typed")
    (job,) = yaml.safe_load((folder / "batch.yml").read_text())["jobs"].values()
    summary = tmp_path / "summary.md"
    env = (
        os.environ
        | job["env"]
        | {"GITHUB_STEP_SUMMARY": str(summary), "RUNNER_TEMP": str(tmp_path)}
    )
    env["PATH"] = f"{os.path.dirname(sys.executable)}:{env['PATH']}"
    for step in (
        step for step in job["steps"] if "claude-orchestrator batch" in step.get("run", "")
    ):
        subprocess.run(["bash", "-ec", step["run"]], cwd=checkout, env=env, check=True)
    (pull,) = remote.pulls
    assert "2 done" in summary.read_text() and pull.url in (tmp_path / "report.html").read_text()


def test_watch_marks_a_batchs_cost_of_which_a_part_is_unknown(model, repo, command):
    model.when("fine").reply("ok")
    model.when("die").bash("kill -9 $PPID").reply("ok")
    batch = co.run_many(["fine", "die"], cwd=repo, shell=True, progress=False)
    assert [outcome.status for outcome in batch] == ["done", "failed"]
    assert "$0.0008+ " in command("watch", "--once", "--cwd", repo)[0]
