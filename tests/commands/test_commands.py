"""The `claude-orchestrator` command."""

import json
import shutil
import signal
import subprocess
import threading
from shlex import quote

import psutil
import pytest

import claude_orchestrator as co
from tests.commands.support import COMMAND
from tests.support import files_of, git, keeper_of, on_terminal, wait_until

pytestmark = pytest.mark.wiring


def test_track_resume_and_a_forced_discard(model, repo, command):
    (repo / ".git/info/exclude").write_text(".env\n")
    model.when("first").write("c.txt", "1").write(".env", "1").reply("ok")
    model.when("second").write("d.txt", "2").reply("ok")
    writing = ("--permission-mode=acceptEdits", "--json")
    first = command("run", "first", "--worktree", "--track", ".env", *writing)
    second = command("run", "second", "--resume", first["session_id"], "--track", *writing)
    assert [file["path"] for file in second["changes"]["files"]] == [".env", "c.txt", "d.txt"]
    assert (second["branch"], git(repo, "status", "--short", "--ignored")) == (first["branch"], "")
    mine = git(repo, "commit-tree", "-p", first["branch"], "-m", "Mine", "main^{tree}")
    git(repo, "branch", "-f", first["branch"], mine)
    assert "--force" in command("discard", "last", code=1)[1]
    command("discard", "last", "--force")
    assert git(repo, "branch") == "* main"


def test_run_then_look_then_undo_and_redo(model, repo, command):
    before = files_of(repo)
    model.when("Edit").write("a.txt", "new\n").reply("Edited")
    out, err = command("run", "Edit it", "--allowed-tools", "Edit, Write")
    assert out == "Edited\n" and "Write a.txt" in err and "modified a.txt" in err
    (job,) = command("jobs", "--json")
    assert (job["status"], job["cost_usd"]) == ("done", 0.0016)
    assert job["job_id"] in command("jobs")[0]
    assert "Claude: Edited" in command("logs", job["job_id"])[0]
    patch = command("diff", "last")[0]
    command("revert", "last")
    assert files_of(repo) == before
    subprocess.run(["git", "apply", "--check"], input=patch, text=True, cwd=repo, check=True)
    assert command("apply", "last", "--json")["files"][0]["path"] == "a.txt"
    assert (repo / "a.txt").read_text() == "new\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prompt_from_stdin_and_a_result_as_json(model, command, encoding):
    model.when("é").reply("ok")
    result = command("run", "-", "--json", stdin="é prompt".encode(encoding))
    assert (result["text"], result["usage"]["input_tokens"]) == ("ok", 100)
    assert model.prompts == ["é prompt"]


def test_failures_have_codes(model, command):
    model.when("hi").fail("billing")
    failed = command("run", "hi", "--json", code=1)
    assert (failed["error"]["code"], failed["result"]["attempts"]) == ("BILLING_ERROR", 1)
    assert "effort must be" in command("run", "hi", "--effort", "huge", code=2)[1]
    assert "not UTF-8" in command("run", "-", stdin=b"\xe9 x", code=2)[1]
    assert "not a job id" in command("logs", "../x", code=2)[1]
    assert "JOB_NOT_FOUND" in command("diff", "job_" + "0" * 24, code=1)[1]


def test_a_patch_is_exact_and_a_branch_can_be_discarded(model, repo, command):
    model.when("work").bash(r"printf '\0\377' > binary; printf '\351\n' > a.txt").reply("ok")
    command("run", "work", "--worktree", "--shell")
    patch = subprocess.check_output([*COMMAND, "diff", "last"], cwd=repo)
    subprocess.run(["git", "apply"], input=patch, cwd=repo, check=True)
    assert ((repo / "binary").read_bytes(), (repo / "a.txt").read_bytes()) == (b"\0\xff", b"\xe9\n")
    assert command("discard", "last", "--json")["branch"].startswith("claude-run/")
    assert git(repo, "branch") == "* main"


def test_ctrl_c_still_gives_a_script_the_result(model, repo):
    model.when("slow").sleep(100)
    with subprocess.Popen(
        [*COMMAND, "run", "slow", "--json"], cwd=repo, stdout=subprocess.PIPE
    ) as process:
        wait_until(lambda: model.prompts)
        process.send_signal(signal.SIGINT)
        said = json.loads(process.communicate()[0])
    assert (process.returncode, said["error"]["code"]) == (130, "CANCELLED")
    assert said["result"]["session_id"]


def test_a_detached_run_can_be_cancelled(model, command):
    model.when("slow").sleep(100)
    job_id = command("run", "slow", "--detach")[0].strip()
    wait_until(lambda: model.prompts)
    assert "still running" in command("revert", job_id, code=1)[1]
    assert command("cancel", job_id, "--json")["status"] == "cancelled"
    assert "CANCELLED" in command("logs", job_id, "--follow", code=1)[0]


def test_a_reply_cannot_steer_the_terminal(model, repo):
    model.when("hi").write("c.txt", "\x1b]0;owned\x07").reply("\x1b]0;owned\x07")
    for arguments in (
        ["run", "hi", "--permission-mode=acceptEdits"],
        ["logs", "last"],
        ["diff", "last"],
    ):
        screen = on_terminal([*COMMAND, *arguments], repo)
        assert "owned" in screen and "\x1b]0" not in screen


@pytest.mark.slow
def test_doctor_says_how_to_mend_each_thing(model, scripted_github, command, tmp_path):
    assert all(check["ok"] for check in command("doctor", "--json")["checks"])
    scripted_github.sign_out()
    assert "gh auth login" in command("doctor")[0]
    (tmp_path / "git").symlink_to(shutil.which("git"))
    out, _ = command("doctor", PATH=str(tmp_path))
    assert "warn tmux" in out and "Install gh" in out
    out, _ = command("doctor", code=1, ANTHROPIC_API_KEY="", PATH="/nowhere")
    assert f"`{quote(model.claude)} auth login`" in out and "Install git" in out
    assert "CLAUDE_BIN names" in command("doctor", code=1, CLAUDE_BIN="/nowhere")[0]


def test_the_demo_shows_the_whole_loop(command):
    out, _ = command("demo")
    story = [
        "scripted",
        "Verify failed",
        "Attempt 2",
        "Verify passed",
        "claude-run/",
        "+    ordered",
        "attempts at $0.0040",
    ]
    places = [out.index(words) for words in story]
    assert places == sorted(places)
    passing = command("demo", "--json")["tests_pass"]
    assert passing == {"before": False, "untouched": False, "applied": True, "reverted": False}


def test_changes_that_a_full_disk_kept_out_are_recorded_at_the_next_look(model, repo, command):
    disk_is_full = threading.Event()
    writing = model.when("Write").wait_for(disk_is_full).bash("seq 200000 > large.txt")
    writing.reply("Written")
    job = co.LocalRun.start("Write", cwd=repo, shell=True)
    wait_until(lambda: model.prompts)
    keeper_of(job.job_id).rlimit(psutil.RLIMIT_FSIZE, (500_000, 500_000))
    disk_is_full.set()
    assert wait_until(lambda: co.job_info(job.job_id).error_code) == "DISK_FULL"
    assert command("revert", "last")[0] == f"Reverted in {repo}: 'large.txt'\n"
    assert not (repo / "large.txt").exists()


def test_last_is_the_newest_run_of_this_repository(model, repo, command, tmp_path):
    other = shutil.copytree(repo, tmp_path / "other")
    model.when("Edit").write("a.txt", "new\n").reply("Edited")
    command("run", "Edit", "--cwd", other, "--allowed-tools", "Write")
    assert "No run was started in" in command("revert", "last", code=1)[1]

    before = files_of(repo)
    for folder in (repo, shutil.copytree(repo, repo.parent / "third")):
        co.run("Edit", cwd=folder, permission_mode="acceptEdits")
    co.ShellRunner(None, cwd=repo).run("true")
    command("revert", "last")
    assert files_of(repo) == before and (other / "a.txt").read_text() == "new\n"


def test_advice_names_flags_and_not_python_options(command):
    said = command("run", "hi", "--base", "main", code=2)[1]
    assert "--base is about a worktree. Add --worktree," in said
    assert "None" not in command("run", "hi", "--timeout", "0", code=2)[1]
