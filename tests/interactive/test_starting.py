"""Options, start-up dialogs and the policy."""

import functools
import json
import os
import sys
import tempfile
import uuid

import pytest

from claude_orchestrator import (
    Agent,
    Busy,
    CliFailed,
    DeadlineExceeded,
    InvalidInput,
    NotTrusted,
    Policy,
    PolicyRefused,
    Session,
    SessionError,
    SessionNotFound,
    SetupFailed,
    TmuxError,
    list_jobs,
)
from tests.menus import ENTER, NEW_TRUST, OLD_TRUST, UNDONE_KEYS, behind_menus
from tests.support import PING_SERVER, job_processes, put, sent, stand_in, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def menus(tmp_path, model):
    return functools.partial(behind_menus, tmp_path, model.claude)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"role": "reviwer"}, "Did you mean 'reviewer'"),
        ({"effort": "extreme"}, "effort must be"),
        ({"verify": "true"}, "Unknown option"),
        ({"rows": 2}, "rows must be"),
        ({"name": "a\nb"}, "one line"),
        ({"session_id": "x"}, "UUID"),
        ({"session_id": str(uuid.uuid4()), "resume": str(uuid.uuid4())}, "new conversation"),
        ({"claude_args": ["--dangerously-skip-permissions"]}, "may not hold"),
        ({"claude_args": ["--verbose", "a prompt"]}, "may not hold"),
        ({"tools": ["Bash"]}, "only narrow"),
        ({"detach": True, "approve": print}, "detach=True"),
        ({"base": "main"}, "worktree=True"),
        ({"tmux": "a:b"}, "cannot name"),
        ({"tmux_socket": "x"}, "tmux=True"),
    ],
)
def test_bad_options_start_nothing(repo, options, said):
    with pytest.raises(InvalidInput, match=said):
        Session.start(cwd=repo, **options)
    assert list_jobs() == []


def test_an_unknown_conversation_is_never_a_fresh_one(repo):
    with pytest.raises(SessionNotFound):
        Session.start(cwd=repo, resume=str(uuid.uuid4()))


def test_missing_tmux_is_named(repo, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TmuxError, match="Install tmux"):
        Session.start(cwd=repo, tmux=True)


@pytest.mark.parametrize("in_tmux", [False, True])
def test_trust_is_an_error_unless_it_is_given(repo, model, socket, in_tmux):
    place = {"tmux": "named", "tmux_socket": socket} if in_tmux else {}
    put(model.home, {".claude/CLAUDE.md": "With this, the CLI is given a folder of ours too."})
    with pytest.raises(NotTrusted, match="Trust this folder"):
        Session.start(cwd=repo, **place)
    assert job_processes() == []
    with Session.start(cwd=repo, trust=True, **place) as session:
        assert session.status == "idle"
    projects = json.loads((model.home / ".claude.json").read_text())["projects"]
    assert [path for path, p in projects.items() if p["hasTrustDialogAccepted"]] == [str(repo)]


def test_a_worktree_asks_about_its_repository(repo, model):
    with pytest.raises(NotTrusted, match="Trust this repository"):
        Session.start(cwd=repo, worktree=True)
    with Session.start(cwd=repo, worktree=True, trust=True) as session:
        assert session.status == "idle"
    projects = json.loads((model.home / ".claude.json").read_text())["projects"]
    assert [path for path, p in projects.items() if p["hasTrustDialogAccepted"]] == [str(repo)]


def test_work_that_waits_for_the_start_can_time_out_or_be_interrupted(start, model, tmp_path):
    go = tmp_path / "go"
    session = start(worktree=True, setup=f"until [ -e {go} ]; do sleep 0.05; done", wait=False)
    for call in (session.ask, session.compact):
        with pytest.raises(DeadlineExceeded):
            call("too late", timeout=0.1)
    request = session.submit("withdrawn")
    session.interrupt()
    assert (request.status, session.status) == ("interrupted", "starting")
    go.touch()
    session.wait_idle()
    assert (session.ask("hello").text, model.prompts) == ("Done", ["hello"])


def test_no_key_goes_to_a_dialog_that_is_not_ours_to_answer(start, menus):
    claude, keys = menus(OLD_TRUST)
    with pytest.raises(NotTrusted):
        start(claude=claude)
    assert keys.read_bytes() == b""
    claude, keys = menus(("Sell your data?", ["Yes", "No"]))
    with pytest.raises(SessionError, match="Sell your data") as raised:
        start(claude=claude, trust=True)
    assert (raised.value.code, keys.read_bytes()) == ("STARTUP_DIALOG", b"")


def test_a_prompt_waits_for_two_dialogs_with_either_row_first(start, menus, model):
    claude, keys = menus(OLD_TRUST, NEW_TRUST)
    session = start(claude=claude, trust=True, wait=False)
    assert session.status == "starting"
    assert session.ask("hello").text == "Done"
    assert (keys.read_bytes(), model.prompts) == (b"\r\x1b[B\r", ["hello"])


@pytest.mark.parametrize(("undone", "pressed"), UNDONE_KEYS)
def test_trust_is_accepted_though_the_dialog_undoes_a_key(start, menus, undone, pressed):
    claude, keys = menus(NEW_TRUST, undone=undone)
    assert start(claude=claude, trust=True, start_timeout=30).status == "idle"
    assert keys.read_bytes() == pressed


def test_enter_is_not_pressed_again_while_it_may_only_be_late(start, menus):
    claude, keys = menus(OLD_TRUST, undone=[ENTER])
    with pytest.raises(DeadlineExceeded, match="Do you trust"):
        start(claude=claude, trust=True, start_timeout=6)
    assert keys.read_bytes() == ENTER


def test_a_trust_dialog_that_never_yields_is_given_up(start, menus):
    claude, keys = menus(NEW_TRUST, undone=[ENTER] * 10)
    with pytest.raises(NotTrusted, match="could not be answered"):
        start(claude=claude, trust=True)
    assert keys.read_bytes().count(ENTER) == 3


def test_a_real_second_dialog_fails_the_waiting_request(repo, model):
    env = {"ANTHROPIC_API_KEY": "sk-ant-another-made-up-key-for-the-test"}
    session = Session.start(cwd=repo, trust=True, env=env, wait=False)
    with pytest.raises(SessionError, match="custom API key"):
        session.ask("hello")
    assert model.requests == []


def test_a_cli_that_never_gets_ready_shows_why(start, tmp_path):
    with pytest.raises(CliFailed, match=r"(?s)exit code 3.*No licence"):
        start(claude=stand_in(tmp_path, "print('No licence'); sys.exit(3)"))
    with pytest.raises(DeadlineExceeded, match="not ready"):
        start(claude=stand_in(tmp_path, "time.sleep(100)"), start_timeout=0.2)
    with pytest.raises(SetupFailed, match="broken"):
        start(worktree=True, setup="echo broken; false")


def test_options_reach_the_cli(start, model, repo):
    (repo / "CLAUDE.md").write_text("Project law")
    chosen = str(uuid.uuid4())
    session = start(
        name="my session",
        session_id=chosen.upper(),
        model="claude-sonnet-4-5",
        tools=["Read"],
        append_system_prompt="Be brief",
        claude_args=["--verbose", "-d", "api"],
        rows=20,
        columns=60,
        metadata={"ticket": 7},
    )
    assert session.ask("hello").session_id == session.session_id == chosen
    request = model.requests[0]
    assert request["model"] == "claude-sonnet-4-5"
    assert {"Read", "Write", "Glob"} & {tool["name"] for tool in request["tools"]} == {"Read"}
    assert "Project law" in sent(model) and "Be brief" in sent(model)
    assert {"--verbose", "--debug=api"} <= set(session.argv)
    lines = session.screen().split("\n")
    assert len(lines) <= 20 and max(map(len, lines)) == 60
    assert (session.name, session.metadata) == ("my session", {"ticket": 7})
    with pytest.raises(Busy):
        start(resume=chosen)
    with pytest.raises(InvalidInput, match="exists"):
        start(session_id=chosen)


def test_claude_can_wait_for_a_server_that_is_still_starting(start, model, tmp_path):
    go = tmp_path / "go"
    gate = f'until [ -e {go} ]; do sleep 0.05; done; exec "$@"'
    arguments = ["-c", gate, "sh", sys.executable, "-c", PING_SERVER]
    model.when("call").tool("WaitForMcpServers").tool("mcp__late__ping").reply("Called")
    servers = {"late": {"command": "sh", "args": arguments}}
    request = start(mcp_servers=servers, load_settings=True).submit("call")
    offered = {tool["name"] for tool in wait_until(lambda: model.requests)[0]["tools"]}
    assert {"WaitForMcpServers", "mcp__late__ping"} & offered == {"WaitForMcpServers"}
    go.touch()
    assert request.wait().text == "Called"
    blocks = [block for message in model.requests[-1]["messages"] for block in message["content"]]
    waited, pinged = (block for block in blocks if "tool_use_id" in block)
    assert not waited.get("is_error") and "pong" in json.dumps(pinged["content"])


def test_tools_leaves_out_the_wait_for_servers(start):
    assert "--tools=Read" in start(tools=["Read"], load_settings=True).argv


def test_a_tiny_terminal_a_long_name_and_an_odd_temporary_folder(
    start_anywhere, model, monkeypatch
):
    odd = model.home / "o d'#{x}%H;"
    odd.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(odd))
    session = start_anywhere(rows=10, columns=40, name="n" * 100)
    prompts = ["plain", "a\tb\n" * 40 + "end"]
    assert [session.ask(prompt).text for prompt in prompts] == ["Done", "Done"]
    assert model.prompts == prompts and session.log_size > 0


def test_the_policy_bounds_options_and_raw_keys(start, model, repo, tmp_path):
    policy = Policy(roots=[repo])
    wider = [{"cwd": tmp_path}, {"shell": True}, {"trust": True}, {"load_settings": True}]
    for options in [*wider, {"worktree": True, "setup": "true"}]:
        with pytest.raises(PolicyRefused):
            start(policy=policy, **options)
    session = start(policy=policy)
    for keys in ("\x1b[Z", "/permissions", "@a.txt"):
        with pytest.raises(PolicyRefused):
            session.send(keys, paste=False)
    session.send("!", paste=False, enter=False)
    session.send("touch m", paste=False)
    session.wait_idle()
    session.ask("after")
    assert "touch m" in model.prompts[0]
    assert not os.path.exists(repo / "m")


def test_a_session_has_its_agents(start_anywhere, model):
    start_anywhere(agents={"scout": Agent('MARK_finds; "things"', "Look.")}).ask("hello")
    assert "MARK_finds" in json.dumps(model.requests)
