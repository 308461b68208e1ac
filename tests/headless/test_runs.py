"""Headless runs on the real CLI: prompts, results, conversations and handles."""

import asyncio
import json
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import claude_orchestrator as co
from claude_orchestrator import LocalRun, run
from tests.support import (
    CALL_COST,
    MATHS_SERVER,
    job_folder,
    python_process,
    sent,
    stand_in,
    wait_until,
)

pytestmark = pytest.mark.wiring


def test_a_result_tells_what_was_said_spent_and_changed(model, repo):
    model.when("Edit").write("a.txt", "new\n").reply("Edited")
    result = run("Edit it", cwd=repo, permission_mode="acceptEdits", metadata={"n": 1})
    assert (result.text, result.num_turns, result.attempts) == ("Edited", 2, 1)
    assert result.cost_usd == pytest.approx(2 * CALL_COST)
    assert result.usage == co.Usage(200, 40, 0, 0)
    assert result.model == model.requests[0]["model"]
    assert re.fullmatch(r"job_[0-9a-f]{24}", result.job_id)
    assert (result.cwd, result.exit_code, result.metadata) == (repo, 0, {"n": 1})
    assert result.argv[0] == model.claude
    assert result.changes.files == [co.FileChange("a.txt", "modified")]
    assert "-one\n+new\n" in result.changes.diff


def test_changes_are_none_outside_git(model, tmp_path):
    model.when("hi").reply("ho")
    assert run("hi", cwd=tmp_path).changes is None


@pytest.mark.parametrize("prompt", ["--version", "- fix it", "/clear", "@secret.txt", "!touch m"])
def test_a_prompt_is_only_text(model, repo, prompt):
    (repo / "secret.txt").write_text("the-secret")
    model.when(prompt).reply("ok")
    assert run(prompt, cwd=repo).changes.files == []
    assert model.prompts == [prompt]
    assert "the-secret" not in sent(model)


def test_long_prompts_arrive_whole(model, repo):
    model.when("漢").reply("ok")
    system = "rule " * 60_000 + "end"
    run("漢" * 50_000, cwd=repo, append_system_prompt=system)
    assert model.prompts == ["漢" * 50_000]
    assert system in sent(model)


def test_a_huge_reply_and_an_edit_of_a_huge_file(model, repo):
    (repo / "big.txt").write_text("line\n" * 400_000 + "needle\n")
    reply = "word " * 4_000_000 + "end"
    model.when("big").edit("big.txt", "needle", "thread").reply(reply)
    result = run("big", cwd=repo, permission_mode="acceptEdits")
    assert result.text == reply
    assert "-needle\n+thread\n" in result.changes.diff


@pytest.mark.parametrize("env", [{}, {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": None}])
def test_the_answer_comes_after_a_background_subagent(model, repo, env):
    call = {"description": "look", "prompt": "subtask", "run_in_background": True}
    model.when("delegate").tool("Agent", call).reply("Started" if env else "Final").reply("Final")
    model.when("subtask").sleep(2.5).reply("Found")
    assert run("delegate", cwd=repo, env=env).text == "Final"
    assert "Found" in json.dumps(model.requests[-1])


def test_events_are_typed_numbered_and_the_same_live_as_stored(model, repo):
    model.when("go").read("a.txt").write("c.txt", "x").reply("All done here")
    live = []
    result = run("go", cwd=repo, on_event=live.append)
    stored = list(LocalRun.attach(result.job_id).events())
    assert live == stored
    assert [event.seq for event in stored] == list(range(1, len(stored) + 1))
    assert list(LocalRun.attach(result.job_id).events(after=3)) == stored[3:]

    def of(kind):
        return [event for event in stored if isinstance(event, kind)]

    assert of(co.Started)[0].session_id == result.session_id
    assert "".join(event.text for event in of(co.TextDelta)) == "All done here"
    assert [c.name for e in of(co.AssistantMessage) for c in e.tool_calls] == ["Read", "Write"]
    assert [e.results[0].is_error for e in of(co.ToolResults)] == [False, True]
    assert [event.name for event in of(co.ToolDenied)] == ["Write"]
    assert of(co.TurnEnded)[0].cost_usd == pytest.approx(result.cost_usd)


def test_an_on_event_that_raises_stops_the_run_and_is_reported(model, repo):
    model.when("go").sleep(100)
    with pytest.raises(co.CallbackFailed) as raised:
        run("go", cwd=repo, on_event=lambda event: 1 / 0)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert LocalRun.attach(raised.value.result.job_id).status == "cancelled"


@pytest.mark.contract
def test_three_equal_turns_have_three_equal_costs(model, repo):
    model.when("turn").reply("ok")
    first = run("turn 1", cwd=repo, append_system_prompt="Be brief")
    second = first.follow_up("turn 2")
    third = LocalRun.attach(second.job_id).follow_up("turn 3").wait()
    assert [r.cost_usd for r in (first, second, third)] == [pytest.approx(CALL_COST)] * 3
    assert third.session_id == first.session_id
    assert all(word in json.dumps(model.requests[-1]) for word in ("turn 1", "turn 2", "Be brief"))


def test_a_follow_up_can_change_the_system_prompt(model, repo):
    model.when("turn").reply("ok")
    run("turn", cwd=repo, append_system_prompt="Old rule").follow_up(
        "turn", append_system_prompt="New rule"
    )
    system = json.dumps(model.requests[-1]["system"])
    assert "New rule" in system and "Old rule" not in system


def test_a_fork_leaves_the_original_conversation_alone(model, repo):
    model.when("say").reply("ok")
    first = run("say root", cwd=repo)
    fork = run("say fork", cwd=repo, resume=first.session_id, fork=True)
    assert fork.session_id != first.session_id
    assert "say root" in json.dumps(model.requests[-1])
    first.follow_up("say more")
    assert "say fork" not in json.dumps(model.requests[-1])


@pytest.mark.parametrize("unknown", ["0b7e1c52-62a4-4c3e-9f3e-5d1f0e7a9b11", "no-such-title"])
def test_resuming_an_unknown_conversation_is_an_error(model, repo, unknown):
    with pytest.raises(co.SessionNotFound) as raised:
        run("hi", cwd=repo, resume=unknown)
    assert raised.value.result.session_id is None
    assert model.requests == []


def test_a_follow_up_uses_the_id_that_a_resume_came_back_with(repo, tmp_path):
    claude = stand_in(tmp_path, "succeed(session_id='new-id')")
    result = run("hi", cwd=repo, resume="old-id", claude=claude)
    assert result.cost_usd is None, "its total covers turns that were not this run's"
    assert "--resume=new-id" in result.follow_up("more").argv


def test_a_conversation_and_a_writable_checkout_are_never_shared(model, repo):
    release = threading.Event()
    model.when("hold").wait_for(release).reply("ok")
    model.when("hi").reply("ok")
    (repo / "sub").mkdir()
    holder = LocalRun.start("hold", cwd=repo, permission_mode="acceptEdits")
    session_id = wait_until(lambda: holder.session_id)
    for options in ({"resume": session_id}, {"allowed_tools": ["Edit"]}, {"shell": True}):
        with pytest.raises(co.Busy):
            run("hi", cwd=repo / "sub", **options)
    with pytest.raises(co.Busy):
        holder.follow_up("hi")
    assert run("hi", cwd=repo).text == "ok", "a reader may share it"
    release.set()
    assert holder.wait().follow_up("hi").text == "ok"


def test_a_follow_up_elsewhere_never_drops_a_guard_silently(model, repo):
    model.when("hi").reply("ok")
    result = run("hi", cwd=repo, shell=True, approve=lambda call: False, env={"MY_TOKEN": "t"})
    for copy in (LocalRun.attach(result.job_id), pickle.loads(pickle.dumps(result))):
        with pytest.raises(co.InvalidInput, match=r"approve.*MY_TOKEN"):
            copy.follow_up("hi")
    job = LocalRun.attach(result.job_id).follow_up("hi", approve=lambda call: False, env=None)
    assert job.wait().text == "ok"


def test_a_detached_run_outlives_its_caller(model, repo):
    release = threading.Event()
    model.when("port").wait_for(release).write("c.txt", "x").reply("Ported")
    code = """
        import sys, claude_orchestrator as co
        job = co.LocalRun.start("port", cwd=sys.argv[1], permission_mode="acceptEdits", detach=True)
        print(job.job_id)
    """
    with python_process(code, repo) as caller:
        job = LocalRun.attach(caller.communicate()[0])
    wait_until(lambda: model.prompts)
    assert (job.status, job.result, job.error) == ("running", None, None)
    with pytest.raises(co.WaitTimeout) as raised:
        job.wait(timeout=0.05)
    assert isinstance(raised.value, TimeoutError)
    with pytest.raises(co.WaitTimeout):
        list(job.events(timeout=0.05))
    release.set()
    assert job.wait().changes.files == [co.FileChange("c.txt", "added")]
    assert [listed.job_id for listed in LocalRun.list()] == [job.job_id]


def test_one_handle_serves_four_threads(model, repo):
    model.when("hi").read("a.txt").reply("ok")
    job = LocalRun.start("hi", cwd=repo)
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda _: (list(job.events()), job.wait(), job.cancel()), range(4)))
    assert all(outcome == seen[0] for outcome in seen)
    assert (seen[0][1].text, job.status) == ("ok", "done")


def test_a_run_works_inside_an_event_loop(model, repo):
    model.when("hi").reply("ok")

    async def main():
        return run("hi", cwd=repo).text

    assert asyncio.run(main()) == "ok"


def test_a_run_outlives_its_handle_and_the_thread_that_started_it(model, repo):
    release = threading.Event()
    model.when("hi").wait_for(release).reply("ok")
    with ThreadPoolExecutor(1) as pool:
        job_id = pool.submit(lambda: LocalRun.start("hi", cwd=repo).job_id).result()
    wait_until(lambda: model.prompts)
    release.set()
    assert LocalRun.attach(job_id).wait().text == "ok"


def test_model_effort_and_env_reach_the_cli(model, repo, monkeypatch):
    monkeypatch.setenv("DROPPED", "there")
    model.when("env").bash('echo "$ADDED/${DROPPED-gone}" > out').reply("ok")
    env = {"ADDED": "s3cr3t-value", "DROPPED": None}
    server = {**MATHS_SERVER, "env": {"KEY": "other-secret"}}
    options = {"model": "claude-sonnet-5-6", "effort": "low", "mcp_servers": {"s": server}}
    result = run("env", cwd=repo.parent, shell=True, env=env, **options)
    assert (repo.parent / "out").read_text() == "s3cr3t-value/gone\n"
    assert model.requests[0]["model"] == result.model == "claude-sonnet-5-6"
    assert model.requests[0]["output_config"]["effort"] == "low"
    stored = b"".join(p.read_bytes() for p in job_folder(result.job_id).rglob("*") if p.is_file())
    assert not any(word in stored for word in (b"s3cr3t-value", b"other-secret", b"sk-ant"))


def test_odd_output_is_passed_on_raw(repo, tmp_path):
    body = """
        print("warning: not json", flush=True)
        say(type="from_the_future", n=1)
        say(type="assistant", message={"content": [{"type": "hologram"}]})
        say(type="system", subtype="api_retry")
        sys.stderr.write("x" * 200_000 + "the end")
        succeed()
    """
    job = LocalRun.start("hi", cwd=repo, claude=stand_in(tmp_path, body))
    result = job.wait()
    assert (result.text, result.cost_usd) == ("ok", 0.5)
    assert result.stderr.endswith("the end") and len(result.stderr) < 20_000
    raws = [event.raw for event in job.events()]
    assert raws[1:3] == [
        {"type": "non_json", "line": "warning: not json"},
        {"type": "from_the_future", "n": 1},
    ]
    assert raws[3]["message"]["content"] == [{"type": "hologram"}]
