"""The local toolset, on the real CLI."""

import json
import os
import subprocess
import threading
from shlex import quote

import pytest

from claude_orchestrator import LocalRun, list_jobs, run
from tests.support import (
    CALL_COST,
    format_1_store,
    git,
    job_processes,
    keeper_of,
    sent,
    stand_in,
    wait_until,
)

pytestmark = pytest.mark.wiring


def test_a_run_is_reported_read_reverted_and_applied(mcp, model, repo):
    model.when("Go").write("new.txt", "made\n").read("a.txt").edit("a.txt", "one", "1").reply("Did")
    job = mcp.run(repo, permission_mode="acceptEdits", effort="low")
    assert (job["status"], job["result"], job["is_error"]) == ("done", "Did", False)
    assert (job["parsed"], job["subtype"], job["restricted"]) == (True, "success", True)
    assert (job["assistant_messages"], job["num_turns"]) == (4, 4)
    assert job["total_cost_usd"] == pytest.approx(4 * CALL_COST)
    assert job["files"] == [
        {"path": "a.txt", "status": " M", "change": "modified", "from": None},
        {"path": "new.txt", "status": "??", "change": "added", "from": None},
    ]
    assert {"--effort=low", "--permission-mode=acceptEdits"} <= set(job["args"])
    assert job["cli"] == {"exit_code": 0, "stdout": "", "stderr": ""}

    pages, offset = [], 0
    while offset is not None:
        page = mcp.call("claude_get_diff", job_id=job["job_id"], offset=offset, max_chars=100)
        pages, offset = [*pages, page["diff"]], page["next_offset"]
    assert len(pages) > 1
    assert "".join(pages) == LocalRun.attach(job["job_id"]).result.changes.diff

    assert mcp.call("claude_revert_run", job_id=job["job_id"])["files_total"] == 2
    assert git(repo, "status", "--porcelain") == ""
    mcp.call("claude_apply_run", job_id=job["job_id"])
    assert (repo / "new.txt").read_text() == "made\n"

    (repo / "a.txt").write_text("mine\n")
    error = mcp.error("claude_revert_run", job_id=job["job_id"])
    assert (error["code"], error["paths"]) == ("CONFLICT", ["a.txt"])
    assert (repo / "new.txt").exists()


def test_a_small_run_has_a_short_reply(mcp, model, repo, tmp_path, monkeypatch):
    model.when("Go").write("new.txt", "made\n").reply("ok")
    job_id = mcp.run(repo, permission_mode="acceptEdits")["job_id"]
    assert len(mcp.begin("claude_get_session", session=job_id).result().content[0].text) < 2000
    monkeypatch.setenv("CLAUDE_BIN", str(stand_in(tmp_path, "print('A warning'); succeed()")))
    assert mcp.run(repo)["cli"]["stdout"] == "A warning\n"


def test_jobs_of_the_first_stored_format_are_read(mcp, repo, tmp_path, monkeypatch):
    format_1_store(repo, tmp_path, monkeypatch)
    listed = mcp.call("claude_list_jobs")["jobs"]
    assert {job["kind"] for job in listed} >= {"local", "batch", "session"}
    states = mcp.call("claude_wait", job_ids=[job["job_id"] for job in listed])["jobs"]
    # A session has words of its own for how it stands.
    expected = ["stopped" if job["kind"] == "session" else job["status"] for job in listed]
    assert [state["status"] for state in states] == expected
    runs = [mcp.finish(job) for job in listed if (job["kind"], job["status"]) == ("local", "done")]
    assert "acceptEdits" in {job["permission_mode"] for job in runs}


def test_a_default_run_cannot_write_and_can_be_resumed(mcp, model, repo):
    model.when("First").write("new.txt", "x").reply("Could not")
    model.when("Second").reply("é" * 100_005)
    first = mcp.run(repo, "First")
    assert (first["permission_denials"], first["files"]) == (["Write"], [])
    second = mcp.run(repo, "Second", resume=first["session_id"].upper())
    assert second["session_id"] == first["session_id"]
    assert len(second["result"]) == second["result_next_offset"] == 100_000
    rest = mcp.call("claude_get_session", session=second["job_id"], result_offset=100_000)
    assert (rest["local_job"]["result"], rest["local_job"]["result_next_offset"]) == ("é" * 5, None)


def test_approved_tools_stay_within_the_folder(mcp, model, repo, tmp_path):
    (tmp_path / "secret.txt").write_text("hidden words")
    model.when().read(tmp_path / "secret.txt").write(tmp_path / "out.txt", "x").reply("Tried")
    assert mcp.run(repo, allowed_tools=["Read", "Write"])["result"] == "Tried"
    assert "hidden words" not in sent(model) and not (tmp_path / "out.txt").exists()


def test_a_worktree_is_verified_resumed_and_applied(serve, model, repo):
    mcp = serve(CLAUDE_MCP_LOCAL_ROOTS=repo, CLAUDE_MCP_LOCAL_ALLOW_SHELL="TRUE")
    model.when("First").reply("Lazy").write("x.txt", "x").reply("Mended")
    model.when("Second").bash("cp x.txt y.txt").reply("Copied")
    options = {"worktree": True, "permission_mode": "acceptEdits"}
    first = mcp.run(repo, "First", verify="test -f x.txt", attempts=2, **options)
    assert (first["result"], first["attempts"]) == ("Mended", 2)
    assert not any("Bash" in word for word in first["args"])
    second = mcp.run(repo, "Second", resume=first["session_id"], allowed_tools=["Bash"], **options)
    assert second["branch"] == first["branch"] and git(repo, "status", "--porcelain") == ""
    assert mcp.error("claude_revert_run", job_id=second["job_id"])["code"] == "NOT_APPLIED"
    mcp.call("claude_apply_run", job_id=second["job_id"])
    assert git(repo, "status", "--porcelain") == "?? x.txt\n?? y.txt"


@pytest.mark.parametrize(
    ("limit", "subtype", "code"),
    [
        ({"max_turns": 1}, "error_max_turns", "MAX_TURNS"),
        ({"max_cost_usd": CALL_COST / 2}, "error_max_budget_usd", "BUDGET_EXCEEDED"),
    ],
)
def test_the_clis_own_verdict_is_data_but_no_success(mcp, model, repo, limit, subtype, code):
    model.when().read("a.txt").read("b.txt").reply("Too late")
    job = mcp.run(repo, **limit)
    assert (job["status"], job["is_error"], job["subtype"]) == ("failed", True, subtype)
    assert job["error"]["code"] == code and job["errors"]


def test_a_failure_is_an_error_that_keeps_the_work(serve, model, repo):
    mcp = serve(CLAUDE_MCP_LOCAL_ROOTS=repo, CLAUDE_MCP_LOCAL_ALLOW_SHELL=1)
    model.when().write("x.txt", "x").reply("Done")
    options = {"permission_mode": "acceptEdits", "verify": "echo not yet; false"}
    error = mcp.failure("claude_run_local", cwd=str(repo), prompt="Go", **options)
    assert error["code"] == "VERIFY_FAILED" and "not yet" in error["message"]
    assert error["local_job"]["files"][0]["path"] == "x.txt"
    assert "--print" in error["args"] and error["cli"]["exit_code"] == 0
    assert '"result":"Done"' in error["cli"]["stdout"]


def test_the_servers_timeout_stops_a_run(serve, model, repo):
    mcp = serve(CLAUDE_MCP_LOCAL_ROOTS=repo, CLAUDE_MCP_TIMEOUT_MS=300)
    model.when().wait_for(threading.Event())
    assert mcp.failure("claude_run_local", cwd=str(repo), prompt="Go")["code"] == "CLI_TIMEOUT"
    assert wait_until(lambda: not job_processes())


def test_signed_out(mcp, repo, monkeypatch):
    assert mcp.call("claude_auth_status")["loggedIn"] is True
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert mcp.call("claude_auth_status")["loggedIn"] is False
    error = mcp.failure("claude_run_local", cwd=str(repo), prompt="Go")
    assert error["code"] == "CLI_NOT_SIGNED_IN"
    monkeypatch.setenv("CLAUDE_BIN", "/no/such/claude")
    assert mcp.error("claude_run_local", cwd=str(repo), prompt="Go")["code"] == "CLI_NOT_FOUND"
    claude = mcp.call("codex_claude_subagent_info")["claude"]
    assert (claude["available"], claude["binary"], claude["version"]) == (False, None, None)


def test_the_cli_and_the_store_are_described(mcp, model, tmp_path, monkeypatch):
    cli = mcp.call("claude_auth_status")["cli"]
    assert cli["exit_code"] == 0 and json.loads(cli["stdout"])["loggedIn"] is True
    info = mcp.call("codex_claude_subagent_info")
    said = subprocess.check_output([model.claude, "--version"], text=True)
    assert info["claude"]["version"] == said.split()[0]
    assert os.path.samefile(info["claude"]["binary"], model.claude)
    assert info["state_dir"] == os.path.realpath(os.environ["CLAUDE_ORCHESTRATOR_HOME"])

    monkeypatch.setenv("CLAUDE_BIN", str(stand_in(tmp_path, "sys.exit('no such command')")))
    error = mcp.error("claude_auth_status")
    assert (error["code"], error["args"]) == ("OUTPUT_PARSE_FAILED", ["auth", "status"])
    assert error["cli"] == {"exit_code": 1, "stdout": "", "stderr": "no such command\n"}


def test_only_a_conversation_within_the_roots_can_be_resumed(serve, model, repo):
    (inner := repo / "inner").mkdir()
    model.when().reply("Done")
    outside, inside = (run("Go", cwd=folder).session_id for folder in (repo, inner))
    mcp = serve("--roots", inner)
    error = mcp.error("claude_run_local", cwd=str(inner), prompt="Recall", resume=outside)
    assert error["code"] == "SESSION_NOT_FOUND" and len(list_jobs()) == 2
    assert mcp.run(inner, resume=inside)["session_id"] == inside


def test_a_resumed_run_stays_in_its_worktree_unless_told_otherwise(mcp, serve, model, repo):
    for name in "xyz":
        model.when(f"Make {name}").write(f"{name}.txt", name).reply("Made")
    first = mcp.run(repo, "Make x", permission_mode="acceptEdits", worktree=True)
    again = {"permission_mode": "acceptEdits", "resume": first["session_id"]}
    second = mcp.run(repo, "Make y", **again)
    assert second["branch"] == first["branch"] and git(repo, "status", "--porcelain") == ""

    other = serve(CLAUDE_MCP_LOCAL_ROOTS=repo, CLAUDE_MCP_LOCAL_ALLOW_SHELL=1)
    error = other.error("claude_run_local", cwd=str(repo), prompt="Make z", **again)
    assert second["job_id"] in error["message"] and "worktree=false" in error["recovery"]
    other.call("claude_apply_run", job_id=second["job_id"])
    assert other.run(repo, "Make z", worktree=False, **again)["branch"] is None
    assert git(repo, "status", "--porcelain") == "?? x.txt\n?? y.txt\n?? z.txt"


def test_a_wait_sends_progress_and_only_the_cancel_tool_stops_the_run(mcp, model, repo):
    model.when().wait_for(threading.Event())
    job_id, notes = mcp.call("claude_run_local", cwd=str(repo), prompt="Go")["job_id"], []
    waiting = mcp.begin("claude_get_session", notes.append, session=job_id, wait_s=3600)
    assert wait_until(lambda: notes and model.prompts) and job_id in notes[0]
    waiting.cancel()
    job = mcp.call("claude_get_session", session=job_id, wait_s=0.1)["local_job"]
    assert (job["status"], job["result"], job["permission_mode"]) == ("running", None, "dontAsk")
    assert mcp.error("claude_revert_run", job_id=job_id)["code"] == "BUSY"
    so_far = mcp.call("claude_get_diff", job_id=job_id)
    assert (so_far["running"], so_far["diff"]) == (True, "")

    first = mcp.call("claude_cancel_session", session=job_id)
    assert (first["cancelled"], first["stopped"]) == (True, True)
    assert first["local_job"]["status"] == "cancelled" and not job_processes()
    assert mcp.call("claude_cancel_session", session=job_id)["cancelled"] is False


def test_a_start_that_the_client_cancels_leaves_no_run(mcp, model, repo, tmp_path, monkeypatch):
    # The real CLI, held back at the version check so that the cancel comes before the answer.
    held, slow = tmp_path / "held", tmp_path / "claude"
    slow.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && touch {held}\n'
        f'while [ -e {held} ]; do sleep 0.01; done\nexec {quote(model.claude)} "$@"\n'
    )
    slow.chmod(0o755)
    monkeypatch.setenv("CLAUDE_BIN", str(slow))
    model.when().wait_for(threading.Event())
    starting = mcp.begin("claude_run_local", cwd=str(repo), prompt="Go")
    wait_until(held.exists)
    starting.cancel()
    assert mcp.call("claude_list_jobs")["jobs"] == []
    held.unlink()
    assert wait_until(lambda: [job.status for job in list_jobs()] == ["cancelled"])


def test_a_lost_job_is_an_error(mcp, model, repo):
    model.when().wait_for(threading.Event())
    job_id = mcp.call("claude_run_local", cwd=str(repo), prompt="Go")["job_id"]
    keeper_of(job_id).kill()
    assert mcp.error("claude_get_session", session=job_id, wait_s=60)["code"] == "JOB_LOST"


def test_what_the_policy_refuses_never_starts(mcp, serve, repo, tmp_path):
    (repo / "link").symlink_to(tmp_path)
    for arguments, code in [
        ({"cwd": str(tmp_path)}, "REPO_NOT_ALLOWED"),
        ({"cwd": f"{repo}/.."}, "REPO_NOT_ALLOWED"),
        ({"cwd": f"{repo}/link"}, "REPO_NOT_ALLOWED"),
        ({"cwd": f"{repo}/missing"}, "REPO_NOT_ALLOWED"),
        ({"allowed_tools": ["Bash"]}, "LOCAL_SHELL_DISABLED"),
        ({"permission_mode": "auto"}, "LOCAL_SHELL_DISABLED"),
        ({"verify": "true"}, "LOCAL_SHELL_DISABLED"),
    ]:
        given = {"cwd": str(repo), "prompt": "Go"} | arguments
        assert mcp.error("claude_run_local", **given)["code"] == code, arguments
    rootless, job_id = serve(), "job_" + "0" * 24
    for tool, arguments in [
        ("claude_run_local", {"cwd": str(repo), "prompt": "Go"}),
        ("claude_list_jobs", {}),
        ("claude_revert_run", {"job_id": job_id}),
        ("claude_interactive_start", {"cwd": str(repo)}),
        ("claude_interactive_list", {"cwd": str(repo)}),
        ("claude_interactive_read", {"cwd": str(repo), "interactive_id": job_id}),
    ]:
        assert rootless.error(tool, **arguments)["code"] == "LOCAL_RUNS_DISABLED", tool
    assert list_jobs() == []


def test_a_client_reaches_only_jobs_and_files_within_the_roots(serve, model, repo):
    inner = repo / "inner"
    inner.mkdir()
    odd = os.fsdecode(b"caf\xe9.txt")
    model.when("Outer").write("x.txt", "x").reply("Done")
    model.when("Spill").bash("touch ../spilt.txt kept.txt").reply("Done")
    model.when("Odd").bash(r"printf '\xff' > $'caf\xe9.txt'").reply("Done")
    outer = run("Outer", cwd=repo, permission_mode="acceptEdits").job_id
    spill, inside = (run(prompt, cwd=inner, shell=True).job_id for prompt in ("Spill", "Odd"))
    mcp = serve("--roots", inner)

    first = mcp.call("claude_list_jobs", limit=1)
    second = mcp.call("claude_list_jobs", offset=first["next_offset"])
    assert [job["job_id"] for job in first["jobs"] + second["jobs"]] == [inside, spill]
    assert second["next_offset"] is None
    for tool in ("claude_get_session", "claude_cancel_session"):
        assert mcp.error(tool, session=outer)["code"] == "JOB_NOT_FOUND"
    for tool in ("claude_get_diff", "claude_revert_run", "claude_apply_run"):
        assert mcp.error(tool, job_id=outer)["code"] == "JOB_NOT_FOUND"
        assert mcp.error(tool, job_id=spill)["code"] == "REPO_NOT_ALLOWED"
    assert [file["path"] for file in mcp.finish({"job_id": spill})["files"]] == ["inner/kept.txt"]

    assert mcp.call("claude_get_diff", job_id=inside)["files"][0]["path"] == "inner/caf?.txt"
    mcp.call("claude_revert_run", job_id=inside)
    assert not (inner / odd).exists() and (repo / "spilt.txt").exists()
    cloud_only = serve("--roots", repo, "--toolsets", "cloud")
    assert cloud_only.error("claude_get_session", session=outer)["code"] == "JOB_NOT_FOUND"
