"""The interactive toolset, on the real CLI."""

import json
import threading
from pathlib import Path

import pytest

from claude_orchestrator import Session, list_jobs
from tests.support import git, job_folder, job_processes, sent, wait_until

pytestmark = pytest.mark.slow

SHOW_FILES = "git show HEAD:a.txt HEAD:b.txt"


def start(mcp, repo, **arguments):
    """The arguments that name the new session."""
    view = mcp.call("claude_interactive_start", cwd=str(repo), **arguments)
    return {"cwd": str(repo), "interactive_id": view["interactive_id"]}


def ask(mcp, session, text):
    return mcp.call("claude_interactive_request", **session, text=text, idle_ms=None)["request"]


def test_a_conversation_outlasts_its_server_and_can_be_resumed(mcp, serve, model, repo):
    release = threading.Event()
    model.when("Review").write("x.txt", "x").bash("touch y.txt").reply("Looks *fine*")
    model.when("Slow").wait_for(release).reply("At last")
    model.when("Again").reply("I remember")
    session = start(mcp, repo, name="Check", permission_mode="plan", allowed_tools=["Bash", "Read"])
    first = ask(mcp, session, "Review it")
    assert (first["done"], first["result_text"]) == (True, "Looks *fine*")
    assert (first["status"], first["terminal_state"]) == ("completed", "completed_with_stop_hook")
    assert git(repo, "status", "--porcelain") == ""

    view = mcp.call("claude_interactive_request", **session, text="Slow one", timeout_ms=100)
    slow = view["request"]
    assert (slow["pending"], slow["done"], slow["wait"]["reason"]) == (True, False, "timeout")
    assert view["active_request"]["request_id"] == slow["next_action"]["request_id"]
    assert mcp.error("claude_interactive_request", **session, text="More")["code"] == "BUSY"

    other = serve(CLAUDE_MCP_LOCAL_ROOTS=repo)
    (listed,) = other.call("claude_interactive_list", cwd=str(repo), include_output=True)[
        "sessions"
    ]
    assert (listed["status"], listed["role"], listed["name"]) == ("running", "reviewer", "Check")
    assert listed["resolved"]["mode"] == "read_only" and listed["output_tail"]
    assert other.call("codex_claude_subagent_info")["active_interactive_sessions"] == 1
    release.set()
    waiting = {**session, "request_id": slow["request_id"]}
    assert other.call("claude_interactive_wait_request", **waiting)["request"]["done"]
    again = other.call("claude_interactive_wait_request", **waiting, result_offset=3)["request"]
    assert (again["result_text"], again["wait"]["reason"]) == ("last", "already_terminal")

    stopped = other.call("claude_interactive_stop", **session, wait_ms=30_000)
    assert (stopped["status"], stopped["stop"]) == ("exited", {"signaled": True, "exited": True})
    assert wait_until(lambda: not job_processes())
    assert other.call("claude_interactive_stop", **session)["stop"]["signaled"] is False
    assert mcp.error("claude_interactive_request", **session, text="Hi")["code"] == "SESSION_ENDED"

    (saved,) = mcp.call("claude_interactive_saved_sessions", cwd=str(repo))["sessions"]
    resumed = start(mcp, repo, resume_claude_session_id=saved["claude_session_id"])
    assert ask(mcp, resumed, "Again")["result_text"] == "I remember"
    assert "Review it" in str(model.requests[-1])
    page = mcp.call("claude_interactive_saved_sessions", cwd=str(repo), limit=1)
    assert (page["sessions"][0]["resume_mode"], page["next_offset"]) == ("resume", 1)


def test_a_request_names_its_own_denials(mcp, model, repo):
    model.when("Make").bash("touch d").reply("made it")
    model.when("Thank").reply("Welcome")
    session = start(mcp, repo, role="reviewer")
    first, second = ask(mcp, session, "Make d"), ask(mcp, session, "Thank you")
    assert (first["status"], first["permission_denials"]) == ("completed", ["Bash"])
    assert second["permission_denials"] == [] and not (repo / "d").exists()
    ids = [session["interactive_id"], first["request_id"]]
    waited = mcp.call("claude_wait", job_ids=ids)
    assert (waited["ready"], waited["jobs"][1]["permission_denials"]) == (ids[1:], ["Bash"])
    assert "interactive_id" in mcp.error("claude_steer", job_id=ids[0], message="Hi")["message"]


def test_an_implementer_is_read_while_it_runs_and_discarded(mcp, model, repo):
    model.when("Make").write("x.txt", "x\n").reply("Made")
    session = start(mcp, repo, role="implementer")
    ask(mcp, session, "Make x")
    job = {"job_id": session["interactive_id"]}
    so_far = mcp.call("claude_get_diff", **job)
    assert so_far["running"] and "+x" in so_far["diff"]
    assert mcp.call("claude_discard_run", **job)["branches"] and git(repo, "branch") == "* main"


def test_a_page_of_a_long_log_fits_a_reply(mcp, repo):
    session = start(mcp, repo)
    mcp.call("claude_interactive_wait", **session)
    mcp.call("claude_interactive_stop", **session, wait_ms=30_000)
    # The CLI would take minutes to draw as much.
    with open(job_folder(session["interactive_id"]) / "output/0", "a") as log:
        log.write(drawn := "\x1b[0m" * 150_000 + "End")
    reading, pages = {**session, "strip_ansi": False}, [{"eof": False, "next_offset": 0}]
    while not pages[-1]["eof"]:
        place = {"offset": pages[-1]["next_offset"], "max_bytes": 2**20}
        pages.append(mcp.call("claude_interactive_read_log", **reading, **place))
    tail = mcp.call("claude_interactive_read_log", **reading, tail_bytes=2**20)
    assert "".join(page["text"] for page in pages[1:]).endswith(drawn)
    assert tail["text"].endswith("End") and tail["eof"]
    assert all(len(json.dumps(page)) < 500_000 for page in (*pages, tail))


def test_typing_waiting_and_reading(mcp, model, repo):
    model.when("Greet").reply("Héllo wörld")
    model.when("Hang").wait_for(threading.Event())
    model.when("Break").fail("billing")
    session = start(mcp, repo, tools=None)
    assert mcp.call("claude_interactive_send", **session, text="Greet me")["submit"]
    waited = mcp.call("claude_interactive_wait", **session, until_pattern="Héllo wörld")
    assert (waited["wait"]["reason"], waited["resolved"]["tools"]) == ("pattern", [])
    assert mcp.call("claude_interactive_wait", **session)["wait"]["reason"] == "hook"
    quiet = mcp.call("claude_interactive_wait", **session, idle_ms=200)
    assert quiet["wait"]["reason"] == "idle"
    assert "Héllo wörld" in mcp.call("claude_interactive_tail", **session)["screen"]
    later = {**session, "since_seq": quiet["next_seq"]}
    waited = mcp.call("claude_interactive_wait", **later, until_pattern="Héllo", timeout_ms=100)
    assert waited["wait"]["reason"] == "timeout"

    for text in ("/permissions", "\x1b[Z"):
        error = mcp.error("claude_interactive_send", **session, text=text, paste=False)
        assert error["code"] == "LOCAL_SHELL_DISABLED"
    error = mcp.error("claude_interactive_request", **session, text="/clear")
    assert error["code"] == "PROMPT_REFUSED"

    mcp.call("claude_interactive_request", **session, text="Hang on", timeout_ms=1)
    wait_until(lambda: "Hang on" in model.prompts)
    view = mcp.call("claude_interactive_send", **session, text="\x1b")
    assert (view["last_request"]["status"], view["activity"]) == ("interrupted", "idle")
    failed = ask(mcp, session, "Break")
    assert (failed["status"], failed["done"], failed["pending"]) == ("failed", False, False)
    assert failed["terminal_state"] == "stop_failure:billing_error"

    mcp.call("claude_interactive_stop", **session, wait_ms=30_000)
    assert "Hang" in mcp.call("claude_interactive_read", **later)["chunks"][0]["text"]
    assert "\x1b" not in mcp.call("claude_interactive_read", **session)["output_tail"]
    page, text = {"next_offset": 0, "eof": False}, ""
    while not page["eof"]:
        paging = {"offset": page["next_offset"], "max_bytes": 997, "strip_ansi": False}
        page = mcp.call("claude_interactive_read_log", **session, **paging)
        text += page["text"]
    assert text == Session.attach(session["interactive_id"]).read_log(raw=True).text
    end = mcp.call("claude_interactive_read_log", **session, tail_bytes=50, strip_ansi=False)
    assert end["eof"] and end["text"] and text.endswith(end["text"])
    waited = mcp.call("claude_interactive_wait", **session, until_pattern="never shown")
    assert waited["wait"]["reason"] == "exited"


def test_an_implementers_work_is_applied_from_its_branch(serve, model, repo, trusted):
    mcp = serve("--roots", repo, CLAUDE_MCP_LOCAL_ALLOW_SHELL=1)
    model.when("Build").write("x.txt", "x").bash("cp x.txt y.txt").reply("Built")
    tools = ["Write", "Bash"]
    session = start(mcp, repo, role="implementer", claude_worktree="w", allowed_tools=tools)
    built = ask(mcp, session, "Build it")
    assert built["done"], built["error"]

    stricter = serve("--roots", repo)
    error = stricter.error("claude_interactive_request", **session, text="Build more")
    assert error["code"] == "SESSION_READ_ONLY"
    stopped = stricter.call("claude_interactive_stop", **session, wait_ms=30_000)
    assert git(repo, "show", f"{stopped['branch']}:y.txt") == "x"
    assert git(repo, "status", "--porcelain") == ""
    mcp.call("claude_apply_run", job_id=session["interactive_id"])
    assert git(repo, "status", "--porcelain") == "?? x.txt\n?? y.txt"


def test_another_programs_session_can_be_read_but_not_driven(mcp, model, repo):
    with Session.start(cwd=repo, trust=True, shell=True) as theirs:
        session = {"cwd": str(repo), "interactive_id": theirs.job_id}
        assert mcp.call("claude_interactive_read", **session)["control_available"] is False
        for tool in ("claude_interactive_send", "claude_interactive_request"):
            assert mcp.error(tool, **session, text="Hello")["code"] == "SESSION_READ_ONLY"
        error = mcp.error("claude_interactive_read", **session | {"cwd": f"{repo}/.git"})
        assert error["code"] == "JOB_NOT_FOUND"
        assert mcp.error("claude_get_session", session=theirs.job_id)["code"] == "INVALID_ARGUMENT"
    assert "Hello" not in sent(model)


def test_an_untrusted_folder_is_an_error(serve, repo):
    mcp = serve("--roots", repo)
    mcp.begin("claude_interactive_start", cwd=str(repo)).result()
    session = {"cwd": str(repo), "interactive_id": list_jobs()[0].job_id}
    error = mcp.error("claude_interactive_request", **session, text="Hello")
    assert error["code"] == "WORKSPACE_NOT_TRUSTED"
    assert mcp.call("claude_interactive_read", **session)["status"] == "failed"


def test_a_forgotten_session_ends(serve, repo):
    mcp = serve("--roots", repo, CLAUDE_MCP_TRUST_CWD=1, CLAUDE_MCP_SESSION_TIMEOUT_MS=300)
    mcp.begin("claude_interactive_start", cwd=str(repo)).result()
    assert wait_until(lambda: list_jobs()[0].error_code) == "CLI_TIMEOUT"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"continue_latest": True}, "INVALID_ARGUMENT"),
        ({"claude_worktree": "w"}, "INVALID_ARGUMENT"),
        ({"claude_args": ["--dangerously-skip-permissions"]}, "INVALID_ARGUMENT"),
        ({"permission_mode": "bypassPermissions"}, "INVALID_ARGUMENT"),
        ({"allowed_tools": ["Write"]}, "INVALID_ARGUMENT"),
        ({"allowed_tools": ["Read(//tmp/**)"]}, "INVALID_ARGUMENT"),
        ({"allowed_tools": ["WebFetch(domain:a),Read(//tmp/**)"]}, "INVALID_ARGUMENT"),
        ({"allowed_tools": ["WebFetch(domain:a) Bash(touch:*)"]}, "INVALID_ARGUMENT"),
        ({"tools": ["Edit"]}, "INVALID_ARGUMENT"),
        ({"role": "implementer", "tools": ["Bash"]}, "LOCAL_SHELL_DISABLED"),
        ({"role": "implementer", "allowed_tools": ["Bash(ls:*)"]}, "LOCAL_SHELL_DISABLED"),
        ({"resume_claude_session_id": "0" * 8 + "-0000" * 3 + "-" + "0" * 12}, "SESSION_NOT_FOUND"),
    ],
)
def test_a_bad_start_starts_nothing(mcp, repo, arguments, code):
    assert mcp.error("claude_interactive_start", cwd=str(repo), **arguments)["code"] == code
    assert list_jobs() == []


def test_a_reviewer_reads_nothing_outside_the_folder(mcp, model, repo, tmp_path):
    secret = tmp_path / "secret.txt"
    secret.write_text("hidden words")
    model.when("Pry").read(secret).bash(f"cat {secret}").bash(SHOW_FILES).reply("Tried")
    session = start(mcp, repo, allowed_tools=["Bash", "Read", "Grep", "Glob"])
    assert ask(mcp, session, "Pry")["result_text"] == "Tried"
    assert "hidden words" not in sent(model) and r"one\ntwo" in sent(model)


def test_a_reviewer_takes_bash_rules_and_gains_nothing_by_them(mcp, model, repo):
    model.when("Try").bash("git tag made").bash(SHOW_FILES).reply("Tried")
    session = start(mcp, repo, allowed_tools=["Read", "Bash(git show:*)", "Bash(git tag:*)"])
    assert ask(mcp, session, "Try")["result_text"] == "Tried"
    assert r"one\ntwo" in sent(model) and git(repo, "tag") == ""


def test_a_resumed_implementer_keeps_its_role_and_its_work(mcp, model, repo):
    model.when("Build").write("x.txt", "x").reply("Built")
    session = start(mcp, repo, role="implementer")
    assert ask(mcp, session, "Build it")["done"]
    first = mcp.call("claude_interactive_stop", **session, wait_ms=30_000)
    session = start(mcp, repo, resume_claude_session_id=first["claude_session_id"])
    view = mcp.call("claude_interactive_wait", **session)
    assert (view["role"], view["branch"]) == ("implementer", first["branch"])
    assert Path(view["working_dir"], "x.txt").exists()


def test_no_call_waits_for_a_worktree_that_is_slow_to_make(mcp, model, repo, tmp_path):
    held = tmp_path / "held"
    (repo / ".git/info/attributes").write_text("a.txt filter=slow\n")
    smudge = f"touch {held}; while [ -e {held} ]; do sleep 0.05; done; cat"
    git(repo, "config", "filter.slow.smudge", smudge)
    model.when("Second").reply("Here")
    session = start(mcp, repo, role="implementer")
    wait_until(held.exists)
    try:
        assert mcp.call("claude_interactive_tail", **session)["screen"] == ""
        search = {"until_pattern": "x", "since_seq": 1, "timeout_ms": 1}
        waited = mcp.call("claude_interactive_wait", **session, **search)
        assert waited["wait"]["reason"] == "timeout"
        error = mcp.error("claude_interactive_request", **session, text="First", timeout_ms=1)
        assert error["code"] == "NOT_READY"
    finally:
        held.unlink()
    assert ask(mcp, session, "Second")["done"] and model.prompts == ["Second"]
