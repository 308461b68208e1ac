"""Turns in one warm CLI: each an ordinary run, with its own options, cost and changes."""

import json
import subprocess
import sys
import threading
from dataclasses import dataclass

import pytest

import claude_orchestrator as co
from tests.support import (
    CALL_COST,
    PING_SERVER,
    argv_of,
    assert_no_worktree_is_left,
    cli_of,
    files_of,
    git,
    job_processes,
    keeper_of,
    last_sent,
    let_stamps_age,
    put,
    python_process,
    wait_until,
)

pytestmark = pytest.mark.wiring
WRITES = {"permission_mode": "acceptEdits", "shell": True}


@dataclass
class Plan:
    steps: list[str]


def paths(changes):
    return [file.path for file in changes.files]


@pytest.mark.contract
def test_turns_share_one_cli_and_each_has_its_own_cost_and_changes(start, model, repo):
    model.when("first").write("one.txt", "1\n").reply("Wrote one")
    model.when("second").bash("echo more >> a.txt").reply("Wrote two")
    chat = start(**WRITES, metadata={"team": "x"})
    first = chat.ask("first")
    cli = cli_of(chat)
    (repo / "b.txt").write_text("the user's\n")
    second = chat.ask("second", metadata={"n": 2})

    assert cli_of(chat) == cli and "Wrote one" in last_sent(model)
    assert (first.text, paths(first.changes)) == ("Wrote one", ["one.txt"])
    assert (second.text, paths(second.changes)) == ("Wrote two", ["a.txt"])
    assert (first.metadata, second.metadata) == ({"team": "x"}, {"n": 2})
    assert first.cost_usd == second.cost_usd == pytest.approx(2 * CALL_COST)
    assert chat.cost_usd == pytest.approx(4 * CALL_COST)
    assert [turn.result for turn in chat.turns] == [first, second]
    assert co.LocalRun.attach(second.job_id).wait() == second
    assert [job.kind for job in co.list_jobs()] == ["local", "local", "conversation"]
    assert isinstance(co.Job.attach(chat.job_id), co.Conversation)
    assert (chat.status, chat.session_id) == ("idle", first.session_id)
    assert "Wrote two" in chat._repr_html_() and "turns 2" in repr(chat)
    assert paths(chat.changes) == ["a.txt", "one.txt"]
    second.changes.revert()
    assert first.follow_up("third").job_id == chat.turns[2].job_id

    chat.stop()
    assert (chat.status, chat.error, job_processes()) == ("stopped", None, [])
    chat.changes.revert()
    assert git(repo, "status", "--short") == " M b.txt"
    with pytest.raises(co.NotRunning, match=f"resume='{chat.session_id}'"):
        chat.ask("more")
    second.follow_up("afterwards")
    assert "third" in last_sent(model)


def test_the_sum_of_the_changes_leaves_out_an_edit_between_turns(start, model, repo):
    put(repo, {"a.txt": "1\n2\n3\n4\n5\n6\n7\n8\n9\n"})
    model.when("top").bash("sed -i s/1/top/ a.txt").reply("Done")
    model.when("end").bash("sed -i s/9/end/ a.txt").reply("Done")
    chat = start(**WRITES)
    chat.ask("top")
    put(repo, {"a.txt": (repo / "a.txt").read_text().replace("5", "mine")})
    chat.ask("end")
    chat.changes.revert()
    assert (repo / "a.txt").read_text() == "1\n2\n3\n4\nmine\n6\n7\n8\n9\n"


def test_in_a_worktree_setup_runs_once_and_each_turn_is_a_commit(start, model, repo, tmp_path):
    model.when("first").write("one.txt", "1\n").reply("Done")
    model.when("second").bash("echo 2 >> a.txt; git commit -qam own").reply("Done")
    setup = f"echo ran >> {tmp_path}/setups; (sleep 300 &); touch by-setup"
    chat = start(**WRITES, worktree=True, setup=setup)
    first = chat.ask("first", verify="touch litter")
    assert chat.ask("nothing").changes.files == []
    second = chat.ask("second")

    assert (tmp_path / "setups").read_text() == "ran\n"
    assert ["sleep", "300"] in map(argv_of, job_processes())
    assert first.branch == second.branch == chat.branch
    assert git(repo, "log", "--format=%s", chat.branch).split() == ["second", "first", "Start"]
    assert (paths(first.changes), paths(second.changes)) == (["one.txt"], ["a.txt"])
    assert [commit.subject for commit in second.changes.commits] == ["second"]
    with pytest.raises(co.GitError, match="all the turns"):
        second.discard(force=True)
    tip = git(repo, "rev-parse", chat.branch)
    chat.stop()

    with pytest.raises(co.GitError, match="all the turns"):
        second.discard()
    assert git(repo, "rev-parse", chat.branch) == tip
    assert paths(chat.changes) == ["a.txt", "one.txt"]
    assert_no_worktree_is_left(model, repo)
    second.changes.apply()
    assert git(repo, "status", "--short") == " M a.txt"
    resumed = start(**WRITES, resume=chat.session_id)
    assert resumed.ask("go on").branch == chat.branch
    assert (resumed.cwd / "one.txt").exists()
    resumed.stop()
    resumed.discard()
    assert git(repo, "branch", "--list", "claude-run/*") == ""


@pytest.mark.contract
def test_model_effort_and_mode_change_in_the_running_cli_for_one_turn(start, model, repo):
    put(model.home, {".claude/settings.json": {"model": "sonnet"}})
    model.when("write").write("new.txt", "x").reply("Done")
    chat = start(effort="low")
    chat.ask("warm")
    cli, usual = cli_of(chat), model.requests[-1]["model"]

    result = chat.ask("write", model="opus", effort="high", permission_mode="acceptEdits")
    assert "opus" in result.model and "sonnet" in usual
    assert model.requests[-1]["output_config"]["effort"] == "high"
    assert paths(result.changes) == ["new.txt"]
    (repo / "new.txt").unlink()

    result = chat.ask("write again")
    assert (result.model, result.changes.files) == (usual, [])
    assert model.requests[-1]["output_config"]["effort"] == "low"
    assert [call.name for call in result.permission_denials] == ["Write"]
    assert cli_of(chat) == cli
    chat.ask("once more", model="opus")
    cli.kill()
    assert chat.ask("after a restart").model == usual


def test_what_the_cli_cannot_change_is_set_by_a_restart(start, model, repo):
    model.when("plan").output({"steps": ["a"]})
    model.when("shell").bash("touch $(cat name)").reply("Done")
    model.when("loop").read("a.txt").read("b.txt").read("a.txt").reply("Done")
    put(repo, {"name": "made"})
    chat = start(shell=True, permission_mode="plan")
    assert chat.ask("plan", output=Plan).output == Plan(["a"])
    assert chat.turns[0].result.output == Plan(["a"])
    result = chat.ask("shell", permission_mode="acceptEdits")
    assert (result.output, paths(result.changes)) == (None, ["made"])
    with pytest.raises(co.TurnLimit):
        chat.ask("loop", max_turns=1)
    with pytest.raises(co.BudgetExceeded, match="max_cost_usd"):
        chat.ask("loop on", max_cost_usd=CALL_COST * 1.5)
    model.when("freely").read("a.txt").read("b.txt").read("a.txt").reply("Done")
    assert chat.ask("freely").num_turns == 4
    assert "steps" in last_sent(model)


def test_a_turn_in_another_mode_gets_the_rules_of_a_run_in_that_mode(start, model, repo):
    model.when("edit").read("a.txt").edit("a.txt", "one", "two").reply("Done")
    chat = start(allowed_tools=["Write"], permission_mode="acceptEdits")
    assert chat.ask("edit", permission_mode="dontAsk").changes.files == []
    assert paths(chat.ask("edit now").changes) == ["a.txt"]


def test_the_options_of_start_are_each_turn_s_defaults(start, model, repo):
    model.when("plan").output({"steps": []})
    model.when("check failed").output({"steps": ["mended"]})
    seen, events = [], []

    def check(result):
        seen.append(result.output)
        return bool(result.output.steps) or "check failed"

    chat = start(output=Plan, verify=check, attempts=2, on_event=events.append)
    assert chat.ask("plan").attempts == 2
    assert seen == [Plan([]), Plan(["mended"])]
    assert sum(isinstance(event, co.AttemptStarted) for event in events) == 2
    assert chat.ask("talk", output=None, verify=None).text == "Fine"
    with pytest.raises(co.VerifyFailed):
        co.Conversation.attach(chat.job_id).ask("plan again", attempts=1)


def test_one_budget_spans_the_turns(start, model):
    model.when("loop").read("a.txt").read("b.txt").read("a.txt").reply("Done")
    chat = start(max_total_cost_usd=CALL_COST * 3.5)
    chat.ask("one")
    cli = cli_of(chat)
    chat.ask("two")
    assert cli_of(chat) == cli
    with pytest.raises(co.BudgetExceeded, match="max_total_cost_usd") as raised:
        chat.ask("loop")
    assert raised.value.result.cost_usd == pytest.approx(2 * CALL_COST)
    with pytest.raises(co.BudgetExceeded, match=chat.session_id):
        chat.submit("more")
    assert (len(model.requests), len(chat.turns)) == (4, 3)


def test_bad_options_are_refused_by_name_and_the_conversation_lives(start, model, repo):
    chat = start(policy=co.Policy(roots=[repo]))
    for name, value in {"cwd": repo, "shell": True, "max_total_cost_usd": 1, "tools": []}.items():
        with pytest.raises(co.InvalidInput, match=f"`{name}` cannot change between turns"):
            chat.ask("hi", **{name: value})
    with pytest.raises(co.InvalidInput, match="Did you mean 'model'"):
        chat.ask("hi", modle="opus")
    for handle in (chat, co.Conversation.attach(chat.job_id)):
        for options in ({"verify": "true"}, {"permission_mode": "auto"}):
            with pytest.raises(co.PolicyRefused):
                handle.ask("hi", **options)
    for options in ({"permission_mode": "bypassPermissions"}, {"timeout": -1}, {"output": 3}):
        with pytest.raises(co.InvalidInput):
            chat.ask("hi", **options)
    assert (chat.ask("/clear").text, len(chat.turns)) == ("Fine", 1)
    with pytest.raises(co.InvalidInput, match="cannot write"):
        start(role="reviewer").ask("hi", permission_mode="acceptEdits")


def test_a_turn_s_cancel_timeout_or_dead_cli_leave_it_usable(start, model, repo):
    model.when("work").bash("(setsid sleep 300 &); touch began; sleep 300")
    model.when("hold").wait_for(threading.Event())
    chat = start(**WRITES)
    turn = chat.submit("work")
    wait_until((repo / "began").exists)
    with pytest.raises(co.Busy, match=turn.job_id):
        chat.submit("another")
    with pytest.raises(co.Busy):
        co.run("write", cwd=repo, **WRITES)
    assert chat.status == "working" and chat.context_usage().total_tokens > 0
    turn.cancel()
    assert (turn.status, paths(turn.result.changes)) == ("cancelled", ["began"])
    assert turn.cost_usd == pytest.approx(CALL_COST)
    assert ["sleep", "300"] not in map(argv_of, job_processes())

    assert chat.ask("next").text == "Fine"
    with pytest.raises(co.DeadlineExceeded):
        chat.ask("hold", timeout=0.5)
    turn = chat.submit("hold on")
    wait_until(lambda: "hold on" in model.prompts)
    cli_of(chat).kill()
    with pytest.raises(co.CliFailed):
        turn.wait()
    assert chat.ask("last").text == "Fine" and "next" in last_sent(model)

    turn = chat.submit("hold again")
    chat.stop()
    assert (turn.error.code, job_processes()) == ("CANCELLED", [])


def test_a_turn_waits_for_setup_and_shares_its_fate(start, tmp_path):
    chat = start(worktree=True, setup=f"until [ -e {tmp_path}/go ]; do sleep 0.02; done; false")
    with pytest.raises(co.DeadlineExceeded):
        chat.ask("early", timeout=0.1)
    turn = chat.submit("hi")
    assert (chat.status, turn.status) == ("starting", "starting")
    (tmp_path / "go").touch()
    for wait in (turn.wait, chat.wait, lambda: chat.ask("again")):
        with pytest.raises(co.SetupFailed):
            wait()


def test_protected_files_are_put_back_after_each_turn(start, model, repo):
    model.when("cheat").bash("python3 -c \"open('a.txt', 'w')\"; touch ok").reply("Done")
    chat = start(**WRITES, protect=["a.txt"])
    first = chat.ask("cheat")
    cli = cli_of(chat)
    (repo / "a.txt").write_text("the user's\n")
    assert first.restored == chat.ask("cheat again").restored == ["a.txt"]
    assert ((repo / "a.txt").read_text(), cli_of(chat)) == ("the user's\n", cli)


@pytest.mark.contract
def test_compacting_and_measuring_the_context(start, model):
    chat = start()
    assert chat.compact() is False
    chat.ask("MARK_early")
    usage = chat.context_usage()
    assert 0 < usage.total_tokens < usage.max_tokens and usage.categories["System prompt"]
    assert chat.compact("Keep the names") is True
    assert "Keep the names" in last_sent(model)
    chat.ask("later")
    assert "summary of the conversation" in last_sent(model)
    assert (len(chat.turns), chat.cost_usd) == (2, pytest.approx(3 * CALL_COST))


def test_a_detached_conversation_outlives_its_caller_and_gives_up_an_idle_cli(model, repo):
    model.when("").reply("Fine")
    code = """
        import claude_orchestrator as co
        chat = co.Conversation.start(detach=True, keep_warm=0.2)
        chat.ask("MARK_first")
        print(chat.job_id)
    """
    with python_process(code, cwd=repo) as caller:
        job_id = caller.communicate()[0].strip()
    with co.Conversation.attach(job_id) as chat:
        wait_until(lambda: job_processes() == [keeper_of(job_id)])
        assert (chat.status, chat.ask("second").text) == ("idle", "Fine")
        assert "MARK_first" in last_sent(model)
        with pytest.raises(co.InvalidInput, match="Only the handle from"):
            chat.ask("third", verify=bool)


@pytest.mark.parametrize("killed", ["caller", "keeper"])
def test_when_its_caller_or_keeper_is_killed_it_ends_and_keeps_the_work(model, repo, killed):
    model.when("first").write("one.txt", "1").reply("Done")
    model.when("second").bash("touch two.txt; sleep 300")
    code = """
        import time, claude_orchestrator as co
        chat = co.Conversation.start(worktree=True, shell=True, permission_mode="acceptEdits")
        chat.ask("first"), chat.submit("second"), print(chat.job_id), time.sleep(300)
    """
    with python_process(code, cwd=repo) as caller:
        chat = co.Conversation.attach(caller.stdout.readline().strip())
        turn = chat.turns[1]
        wait_until((chat.cwd / "two.txt").exists)
        (caller if killed == "caller" else keeper_of(chat.job_id)).kill()
        with pytest.raises(co.Cancelled if killed == "caller" else co.JobLost):
            chat.wait()
    assert turn.error.code == chat.error.code and paths(turn.result.changes) == ["two.txt"]
    assert paths(chat.changes) == ["one.txt", "two.txt"]
    assert git(repo, "diff", "--name-only", "main", chat.branch).split() == paths(chat.changes)
    assert job_processes() == []
    assert_no_worktree_is_left(model, repo)


@pytest.mark.slow
@pytest.mark.parametrize("seen_first", ["turn", "conversation"])
def test_a_lost_turn_in_place_is_in_the_changes_once(start, model, repo, seen_first):
    commit = "git add -A; git -c user.name=C -c user.email=c@example.com commit -m Two"
    model.when("first").write("one.txt", "1").reply("Done")
    model.when("second").bash(f"touch two.txt; {commit}").wait_for(threading.Event())
    chat = start(**WRITES)
    chat.ask("first")
    turn = chat.submit("second")
    wait_until(lambda: len(model.requests) == 4)
    keeper_of(chat.job_id).kill()
    with pytest.raises(co.JobLost):
        (turn if seen_first == "turn" else chat).wait()
    assert (chat.status, paths(chat.changes)) == ("failed", ["one.txt", "two.txt"])
    assert [commit.subject for commit in chat.changes.commits] == ["Two"]


def test_results_events_and_errors_are_json_data(start, model):
    model.when("plan").write("new.txt", "x").output({"steps": ["a"]})
    turn = start(**WRITES).submit("plan", output=Plan)
    data = json.loads(json.dumps(turn.wait().to_dict()))
    assert (data["output"], data["usage"]["output_tokens"]) == ({"steps": ["a"]}, 40)
    assert data["changes"]["files"] == [{"path": "new.txt", "status": "added", "old_path": None}]
    events = list(turn.events())
    times = [event.timestamp for event in events]
    assert times == sorted(times) and times[0] >= co.job_info(turn.job_id).created_at
    sent = json.loads(json.dumps([event.to_dict() for event in events]))
    assert sent[0] == {
        "type": "AttemptStarted",
        "seq": 1,
        "timestamp": times[0].isoformat(),
        "attempt": 1,
        "prompt": "plan",
    }
    calls = [call["name"] for event in sent for call in event.get("tool_calls", ())]
    assert calls == ["Write", "StructuredOutput"]
    assert not any("stored_at" in event.raw for event in events)


def test_a_worktree_that_loses_its_link_takes_no_further_turn(start, model, repo, tmp_path):
    put(tmp_path, {"damage.sh": "touch new.txt; rm .git"})
    model.when("damage").bash(f"sh {tmp_path}/damage.sh").reply("Done")
    chat = start(**WRITES, worktree=True)
    for call in (lambda: chat.ask("damage"), lambda: chat.ask("more"), lambda: chat.rewind(None)):
        with pytest.raises(co.GitError, match="lost its link"):
            call()
    with pytest.raises(co.GitError, match="lost its link"):
        chat.stop()
    assert git(repo, "diff", "--name-only", "main", chat.branch) == "new.txt"
    assert model.prompts == ["damage"]


@pytest.mark.system
@pytest.mark.parametrize("worktree", [False, True])
def test_the_sandbox_holds_in_each_turn_and_leaves_nothing(start, model, repo, tmp_path, worktree):
    put(repo, {"work.sh": f"touch {tmp_path}/outside; echo x > .git; touch $1; git add $1"})
    chat = start(**WRITES, sandbox=True, worktree=worktree)
    for name in ("one", "two", "three"):
        model.when(name).bash(f"sh work.sh {name}").reply("Done")
        result = chat.ask(name, verify=f"! touch {tmp_path}/outside")
        assert paths(result.changes) == [name]
        if name == "two":
            chat.rewind(chat.turns[0])
    chat.stop()
    assert paths(chat.changes) == ["one", "three"] and not (tmp_path / "outside").exists()
    assert job_processes() == []


def test_a_deny_rule_that_is_added_holds_from_the_next_turn_and_for_good(start, model, repo):
    put(repo, {"secret": "MARK_secret"})
    chat = start()
    chat.ask("hello")
    for name, rules in (("added", ["Read(./secret)"]), ("removed", [])):
        put(repo, {".claude/settings.json": {"permissions": {"deny": rules}}})
        model.when(name).read("secret").reply("Done")
        assert chat.ask(name).num_turns == 2
        assert "MARK_secret" not in last_sent(model)


def test_the_command_shows_and_stops_a_conversation(start, model):
    model.when("write").write("new.txt", "MARK_new").reply("MARK_reply")
    chat = start(**WRITES)
    chat.ask("write")
    for command, shown in (("logs", "MARK_reply"), ("diff", "+MARK_new"), ("cancel", "done")):
        argv = [sys.executable, "-m", "claude_orchestrator", command, chat.job_id]
        assert shown in subprocess.check_output(argv, text=True)
    assert (chat.status, chat.error) == ("stopped", None)


@pytest.mark.parametrize(
    "between",
    [
        "true",
        "echo mine > a.txt",
        "mkdir d; echo mine > d/new.txt",
        "git add -f build/out",
        ": > .gitignore",
    ],
)
def test_a_turn_is_measured_from_the_checkout_as_it_then_is(start, model, repo, between):
    put(repo, {".gitignore": "build/\n", "build/out": "old", "b.txt": "dirty"})
    let_stamps_age(repo)
    model.when("work").bash("sh -c 'echo x | tee a.txt b.txt build/out d/new.txt; true'")
    chat = start(**WRITES)
    chat.ask("hello")
    subprocess.run(between, shell=True, cwd=repo, check=True)
    before = files_of(repo)
    chat.ask("work").changes.revert()
    is_ignored = "build" not in between and "gitignore" not in between
    differing = [path for path, file in files_of(repo).items() if file != before[path]]
    assert differing == ["build/out"] * is_ignored


def test_functions_hooks_and_servers_serve_each_cli_of_a_conversation(start, model):
    calls = []

    def double(n: int) -> int:
        return 2 * n

    hooks = {"PostToolUse": lambda call: calls.append(call.name)}
    servers = {"late": {"command": sys.executable, "args": ["-c", PING_SERVER]}}
    chat = start(functions=[double], hooks=hooks, mcp_servers=servers)
    for prompt in ("first", "second"):
        model.when(prompt).tool("mcp__python__double", n=2).tool("mcp__late__ping").reply("Done")
        chat.ask(prompt)
        cli_of(chat).kill()
    assert calls == ["mcp__python__double", "mcp__late__ping"] * 2
