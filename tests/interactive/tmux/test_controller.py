"""TmuxController and its commands, on a real tmux and the real CLI."""

import json
import shlex
import subprocess
import sys
import threading

import psutil
import pytest

from claude_orchestrator import (
    Busy,
    InvalidInput,
    NotTrusted,
    Session,
    SessionError,
    TmuxController,
    TmuxError,
)
from tests.support import PING_SERVER, sent, wait_until

pytestmark = pytest.mark.slow


def command(*arguments):
    argv = ["claude-orchestrator", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True)


def cli_of(model, controller):
    for path in model.home.glob(".claude/sessions/*.json"):
        if json.loads(path.read_text())["sessionId"] == controller.session_id:
            return psutil.Process(int(path.stem))
    raise AssertionError("No status file names the conversation")


def finished(log, action):
    wait_until(lambda: log.exists() and (f"{action}: f" in log.read_text()))
    assert f"{action}: finished" in log.read_text(), log.read_text()


def test_a_name_is_matched_exactly_and_other_programs_get_no_key(tmux, socket, tmp_path):
    with pytest.raises(TmuxError, match="No such session"):
        TmuxController("claude", socket).capture()
    typed = tmp_path / "typed"
    tmux("new", "-d", "-s", "claude-other", f"stty raw; echo listening; exec cat > {typed}")
    other = TmuxController("claude-other", socket)
    wait_until(lambda: "listening" in other.capture() and typed.exists())
    for target, code in [("claude", "TMUX_SESSION_NOT_FOUND"), ("claude-other", "PANE_NOT_CLAUDE")]:
        controller = TmuxController(target, socket)
        for call in (controller.send, controller.compact, controller.restart):
            with pytest.raises(TmuxError) as raised:
                call("hello")
            assert raised.value.code == code
    with pytest.raises(Busy):
        TmuxController("%0", socket).launch()
    tmux("send-keys", "-l", "end")
    assert wait_until(typed.read_text) == "end"


def test_bad_input_is_named(socket, monkeypatch, tmp_path):
    with pytest.raises(TmuxError, match="not inside tmux"):
        TmuxController.current()
    done = command("self", "restart")
    assert (done.returncode, "NOT_IN_TMUX" in done.stderr) == (1, True)
    for args in (["--dangerously-skip-permissions"], ["--permission-mode", "bypassPermissions"]):
        with pytest.raises(InvalidInput, match="permission checks"):
            TmuxController("claude", socket).launch(args)
    with pytest.raises(InvalidInput):
        TmuxController("claude", socket).launch("--debug")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TmuxError, match="Install tmux"):
        TmuxController("claude", socket).capture()


def test_the_launch_command(socket, repo, model):
    controller = TmuxController("claude", socket)
    with pytest.raises(NotTrusted):
        controller.launch(cwd=repo)
    done = command("launch", "--debug", "--trust", "--cwd", repo, "--socket", socket)
    assert "Claude is ready" in done.stdout, done.stderr
    assert cli_of(model, controller).cmdline()[1:] == ["--debug"]
    with pytest.raises(Busy):
        controller.launch(cwd=repo)
    before = controller.session_id
    assert controller.compact() == "unneeded"
    assert controller.restart("") == "done"
    assert (controller.session_id, model.prompts) == (before, [])


def test_compact_approves_nothing_and_keeps_a_draft(claude, tmux, model, repo):
    model.when("write").write("new.txt", "x")
    claude.send("hello; $(there) \\")
    claude.send("write")
    wait_until(lambda: claude.status == "waiting")
    with pytest.raises(Busy, match="permission prompt"):
        claude.compact()
    tmux("send-keys", "Escape")
    wait_until(lambda: claude.status == "idle")
    tmux("send-keys", "-l", "half typed")
    wait_until(lambda: "half typed" in claude.capture())
    tmux("copy-mode")
    assert claude.compact("keep it short") == "done"
    wait_until(lambda: "\u276f\xa0half typed" in claude.capture())
    assert model.prompts == ["hello; $(there) \\", "write"]
    assert not (repo / "new.txt").exists()


def test_a_compaction_is_confirmed_after_the_cli_has_moved_its_transcript(socket, trusted, model):
    release = threading.Event()
    model.when("move").wait_for(release).tool("EnterWorktree", name="w").reply("Moved")
    claude = TmuxController("claude", socket)
    claude.launch(["--permission-mode=manual", "--allowedTools", "EnterWorktree"], cwd=trusted)
    claude.send("one")
    claude.send("move")
    (before,) = model.home.glob(".claude/projects/*/*.jsonl")
    log = claude.log_path
    claude.compact(message="wake up", wait=False)
    wait_until(lambda: "compact: waiting" in log.read_text())
    release.set()
    finished(log, "compact")
    assert not before.exists() and "typed /compact" in log.read_text()
    wait_until(lambda: model.prompts == ["one", "move", "wake up"])


def test_claude_restarts_itself_and_finds_a_new_server(socket, trusted, model, monkeypatch):
    monkeypatch.setenv("AUTOPOIESIS", "1")
    monkeypatch.setenv("ENABLE_TOOL_SEARCH", "false")
    claude = TmuxController("claude", socket)
    claude.launch(["--permission-mode=manual", "--allowedTools", "Bash", "mcp__late"], cwd=trusted)
    add = shlex.join([model.claude, "mcp", "add", "late", "--", sys.executable, "-c", PING_SERVER])
    model.when("upgrade").bash(add).bash("claude-orchestrator self restart").reply("Going down")
    model.when("use it").tool("mcp__late__ping").reply("Used")
    old, session_id, log = cli_of(model, claude), claude.session_id, claude.log_path
    claude.send("upgrade")
    finished(log, "restart")
    claude.send("use it")
    wait_until(lambda: "pong from the new server" in sent(model))
    assert "Going down" in json.dumps(model.requests[-1])
    assert "restart is complete" in model.prompts[1] and "AUTOPOIESIS" in model.prompts[1]
    assert claude.session_id == session_id and not old.is_running()


def test_claude_compacts_itself(claude, model):
    model.when("tidy").bash("claude-orchestrator self compact keep the plan").reply("Going on")
    claude.send("tidy")
    finished(claude.log_path, "compact")
    wait_until(lambda: len(model.prompts) == 2)
    assert model.prompts[1] == "The compaction is complete. Carry on."
    assert "keep the plan" in sent(model)
    assert "continued from a previous conversation" in json.dumps(model.requests[-1])


def test_the_older_of_two_restarts_in_its_shell_with_its_own_flags(tmux, socket, trusted, model):
    release = threading.Event()
    model.when("older").wait_for(release).reply("Older's reply")
    tmux("new", "-d", "-s", "old", "-x", 120, "-y", 40, "-c", trusted, "bash --norc")
    flags = ["--permission-mode", "manual", "--append-system-prompt", "It's; $mine"]
    tmux("send-keys", f"OWN=1 {shlex.join([model.claude, *flags, 'older'])}", "Enter")
    wait_until(lambda: model.prompts)
    older, newer = TmuxController("old", socket), TmuxController("new", socket)
    newer.launch(["--permission-mode", "plan"], cwd=trusted)
    newer.send("newer")
    before, bystander, session_id = cli_of(model, older), cli_of(model, newer), older.session_id
    log, shell = older.log_path, before.ppid()
    assert older.restart("carry on", wait=False) == "scheduled"
    with pytest.raises(Busy):
        older.restart()
    wait_until(lambda: "waiting for the turn" in log.read_text())
    assert before.is_running()
    release.set()
    finished(log, "restart")
    after = cli_of(model, older)
    assert after.cmdline() == [model.claude, *flags, f"--resume={session_id}"]
    assert (after.ppid(), after.environ()["OWN"]) == (shell, "1")
    wait_until(lambda: model.prompts == ["older", "newer", "carry on"])
    assert "Older's reply" in json.dumps(model.requests[-1])
    assert cli_of(model, newer) == bystander


def test_a_failed_relaunch_keeps_the_pane_and_logs_the_command(socket, trusted, model, tmux):
    settings = model.home / "settings.json"
    settings.write_text("{}")
    claude = TmuxController("claude", socket)
    claude.launch(["--permission-mode=manual", "--settings", str(settings)], cwd=trusted)
    claude.send("hello")
    session_id = claude.session_id
    settings.unlink()
    with pytest.raises(TmuxError, match=r"(?s)not found.*by hand") as raised:
        claude.restart()
    assert raised.value.code == "RESTART_FAILED"
    assert shlex.join([str(settings), f"--resume={session_id}"]) in claude.log_path.read_text()
    assert tmux("list-panes", "-F", "#{pane_id} #{pane_dead}") == "%0 1"


def test_a_cli_that_does_not_own_the_pane_cannot_restart_it(claude, model, trusted, socket):
    inner = shlex.join([model.claude, "-p", "--allowedTools=Bash", "--", "inner"])
    model.when("outer").bash(f"{inner} < /dev/null")
    model.when("inner").bash("claude-orchestrator self restart")
    claude.send("outer")
    wait_until(lambda: "NOT_IN_TMUX" in sent(model) or "is scheduled" in sent(model))
    assert "is scheduled" not in sent(model)
    session = Session.start(cwd=trusted, tmux=True, tmux_socket=socket)
    with pytest.raises(TmuxError, match=session.job_id):
        TmuxController(session.tmux_session, socket).restart()
    assert session.ask("still here").text == "Done"


def test_a_prompt_that_a_hook_blocks_is_reported_and_not_left_behind(blocking_hooks, claude, model):
    # Each is cleared with Ctrl-C, and two presses in quick succession would end the CLI.
    for _ in range(3):
        with pytest.raises(SessionError, match="Not 42") as raised:
            claude.send("a secret")
        assert raised.value.code == "PROMPT_BLOCKED"
        assert "\u276f\xa0a secret" not in claude.capture()
    claude.send("hello")
    assert wait_until(lambda: model.prompts) == ["hello"]


def add_project_server(repo):
    servers = {"late": {"command": sys.executable, "args": ["-c", PING_SERVER]}}
    (repo / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))


def test_a_restart_that_meets_a_dialog_says_where_to_answer_it(claude, model, repo):
    add_project_server(repo)
    with pytest.raises(SessionError, match=r"(?s)pane %0.*was not sent.*New MCP server") as raised:
        claude.restart()
    assert raised.value.code == "STARTUP_DIALOG" and "by hand" not in str(raised.value)
    assert "New MCP server" in claude.capture() and model.prompts == []


def test_a_self_restart_goes_on_once_a_person_approves_the_server(
    socket, trusted, model, tmux, monkeypatch
):
    monkeypatch.setenv("ENABLE_TOOL_SEARCH", "false")
    claude = TmuxController("claude", socket)
    claude.launch(["--permission-mode=manual", "--allowedTools", "Bash", "mcp__late"], cwd=trusted)
    add_project_server(trusted)
    model.when("upgrade").bash("claude-orchestrator self restart use it")
    model.when("use it").tool("mcp__late__ping")
    log = claude.log_path
    claude.send("upgrade")
    wait_until(lambda: "waiting for an answer" in log.read_text())
    assert "until a person approves" in sent(model) and model.prompts == ["upgrade"]

    def is_approved():
        # A new dialog ignores Enter and moves back to "Continue", so both keys go in one write.
        if "\u276f Continue without" in claude.capture():
            tmux("send-keys", "Home", "Enter")
        return "is ready in conversation" in log.read_text()

    wait_until(is_approved)
    finished(log, "restart")
    wait_until(lambda: "pong from the new server" in sent(model))
