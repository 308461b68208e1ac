"""What a turn has cost, and which of its calls were denied."""

import json
import shlex
import threading
from shlex import quote

import pytest

from claude_orchestrator import ApiError, Cancelled, Session, list_jobs, run
from claude_orchestrator.interactive.spending import Reading, Spending
from claude_orchestrator.interactive.turn_record import TurnRecord
from tests.support import CALL_COST, command_hook, marks, put, wait_until


def calls(cost):
    return round(cost / CALL_COST, 6)


def spending_after(*readings):
    spending = Spending()
    for reading in readings:
        spending.watch_next_turn() if reading == "ours" else spending.add(Reading(*reading))
    return spending


def test_nothing_is_known_until_the_cli_has_said():
    assert (Spending().session, Spending().turn) == (None, None)
    spending = spending_after(("start", "a", 5), "ours", ("turn", "a", 5))
    assert (spending.session, spending.turn, spending.is_turn_open) == (0, None, True)


def test_each_conversation_counts_from_where_this_session_found_it():
    first = [("start", "a", 5), ("turn", "a", 5), ("turn_end", "a", 6)]
    cleared = [("turn", "b", 0), ("turn_end", "b", 2)]
    resumed = [("turn", "a", 6), ("turn_end", "a", 10)]
    assert spending_after(*first, *cleared, *resumed).session == 7


def test_a_persons_turns_before_and_after_are_not_ours():
    before = [("turn", "a", 0), "ours", ("turn_end", "a", 1)]
    ours = [("turn", "a", 1), ("turn_end", "a", 3), ("turn_again", "a", 4), ("turn_end", "a", 5)]
    after = [("turn", "a", 5), ("turn_end", "a", 6), ("turn_again", "a", 6), ("turn_end", "a", 9)]
    spending = spending_after(*before, *ours, *after)
    assert (spending.session, spending.turn) == (9, 4)


def test_a_denial_counts_once_and_only_for_its_own_prompt(tmp_path):
    def denied(name, prompt_id):
        use = {"type": "tool_use", "id": name, "name": name, "input": {}}
        result = {"content": [{"type": "tool_result", "tool_use_id": name}]}
        facts = {"promptId": prompt_id, "permissionDecision": {"decision": "reject"}}
        return [
            {"type": "assistant", "message": {"content": [use]}},
            {"type": "api-request-blob", "message": result},
            {"type": "user", "message": result, **facts},
        ]

    record = TurnRecord(tmp_path, "id", "ours")
    entries = [*denied("Before", "earlier"), *denied("Bash", "ours"), *denied("After", "theirs")]
    put(tmp_path, {"projects/p/id.jsonl": "".join(f"{json.dumps(e)}\n" for e in entries)})
    record.read()
    record.read()
    assert record.denials == [{"name": "Bash", "input": {}, "id": "Bash"}]


@pytest.mark.wiring
@pytest.mark.contract
def test_each_turn_has_its_cost_and_the_session_has_all(start, model):
    model.when("twice").read("a.txt").reply("Read")
    model.when("fail").read("a.txt").fail(400)
    model.when("hang").read("a.txt").wait_for(threading.Event())

    def hanging(session):
        before, request = len(model.requests), session.submit("hang")
        wait_until(lambda: len(model.requests) == before + 2)
        return request

    session = start()
    assert [calls(session.ask(p).cost_usd) for p in ("one", "twice", "three")] == [1, 2, 1]
    with pytest.raises(ApiError) as raised:
        session.ask("fail")
    assert (calls(raised.value.result.cost_usd), calls(session.cost_usd)) == (1, 5)
    assert session.compact() and calls(session.cost_usd) == 6
    first = session.session_id
    session.send("/clear")
    wait_until(lambda: session.session_id != first)
    (interrupted := hanging(session)).cancel()
    assert (calls(interrupted.reply.cost_usd), calls(session.cost_usd)) == (1, 7)
    assert "$0.0056" in session._repr_html_()
    session.stop()
    assert [calls(job.cost_usd) for job in list_jobs()] == [7]

    resumed = start(resume=first)
    assert calls(resumed.ask("again").cost_usd) == calls(resumed.cost_usd) == 1
    stopped = hanging(resumed)
    resumed.stop()
    with pytest.raises(Cancelled):
        stopped.wait()
    assert (calls(stopped.reply.cost_usd), calls(resumed.cost_usd)) == (1, 2)


@pytest.mark.wiring
@pytest.mark.contract
def test_every_denied_call_is_in_its_own_turns_reply(start, model, repo):
    settings = {
        "hooks": command_hook("PreToolUse", "! grep -q by_hook || exit 2"),
        "statusLine": {"type": "command", "command": "echo my own line"},
    }
    put(model.home, {".claude/settings.json": settings})
    script = model.when("try").write("no.txt", "x").read("b.txt").read("missing.txt")
    script.tool("Glob", pattern="by_hook").tool("Agent", description="d", prompt="subtask")
    script.read("a.txt").reply("Tried")
    model.when("subtask").write("sub.txt", "x").reply("Tried too")
    model.when("fail").write("no.txt", "x").fail(400)
    session = start(
        load_settings=True,
        permission_mode="dontAsk",
        tools=["Read", "Write", "Glob", "Agent"],
        disallowed_tools=["Read(b.txt)"],
    )
    reply = session.ask("try")
    assert [(call.name, next(iter(call.input.values()))) for call in reply.permission_denials] == [
        ("Write", str(repo / "no.txt")),
        ("Read", str(repo / "b.txt")),
        ("Glob", "by_hook"),
        ("Write", str(repo / "sub.txt")),
    ]
    assert all(call.id in json.dumps(model.requests) for call in reply.permission_denials)
    assert calls(reply.cost_usd) == len(model.requests)
    assert Session.attach(session.job_id).last_request.reply.permission_denials[0].name == "Write"
    assert session.ask("next").permission_denials == []
    with pytest.raises(ApiError) as raised:
        session.ask("fail")
    assert [call.name for call in raised.value.result.permission_denials] == ["Write"]
    wait_until(lambda: "my own line" in session.screen())


@pytest.mark.wiring
@pytest.mark.contract
def test_a_session_tells_of_the_same_denials_as_a_run(start, model, repo):
    put(repo, {"kept.txt": "a"})
    script = model.when("try")
    for path in (model.home / ".claude.json", "a.txt", "b.txt", "kept.txt", ".git/config"):
        script.read(path).write(path, "x").edit(path, "a", "b").tool(
            "Grep", pattern="a", path=str(path)
        )
    script.bash("rm a.txt").bash("false").tool("NoSuchTool").reply("Tried")
    options = {
        "permission_mode": "acceptEdits",
        "shell": True,
        "protect": ["kept.txt"],
        "disallowed_tools": ["Edit(a.txt)", "Read(b.txt)", "Bash(rm *)"],
    }
    results = start(**options).ask("try"), run("try", cwd=repo, **options)
    ours, theirs = (
        [(c.name, c.input.get("file_path")) for c in r.permission_denials] for r in results
    )
    assert ours == theirs and ("Read", str(model.home / ".claude.json")) in ours


@pytest.mark.wiring
def test_work_in_the_background_counts_for_its_turn(start, model):
    model.when("try").tool("Agent", description="d", prompt="subtask").reply("Started")
    model.when("subtask").sleep(0.5).write("sub.txt", "x").reply("Tried")
    env = {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": None}
    reply = start(env=env, permission_mode="dontAsk", tools=["Write", "Agent"]).ask("try")
    assert calls(reply.cost_usd) == len(model.requests) == 5
    assert [call.name for call in reply.permission_denials] == ["Write"]


@pytest.mark.wiring
def test_a_session_works_where_our_mod_is_forbidden(start_anywhere, model, repo, tmp_path):
    managed = shlex.quote('{"disableSideloadFlags": true}')
    wrapper = tmp_path / "claude"
    wrapper.write_text(f'#!/bin/sh\nexec {quote(model.claude)} --managed-settings {managed} "$@"\n')
    wrapper.chmod(0o755)
    put(repo, {"a.txt": "MARK_attached"})
    session = start_anywhere(claude=wrapper)
    reply = session.ask("see\t@a.txt")
    assert (reply.text, reply.cost_usd, session.cost_usd) == ("Done", None, None)
    assert (model.prompts, marks(model.requests)) == (["see\t\\@a.txt"], set())
    wait_until(lambda: "Done" in session.tail())
