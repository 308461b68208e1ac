"""The text and the output are the whole, final answer, or there is an error."""

import json
from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

import claude_orchestrator as co
from claude_orchestrator import Deny, LocalRun, Session, run
from claude_orchestrator.text import parse_line

contract = [pytest.mark.wiring, pytest.mark.contract]


def on_the_cli(test):
    return contract[0](contract[1](test))


@pytest.fixture(params=["run", "session"])
def ask(request, repo):
    if request.param == "run":
        yield lambda prompt: run(prompt, cwd=repo)
    else:
        with Session.start(cwd=repo, trust=True) as session:
            yield session.ask


@on_the_cli
def test_the_text_is_the_whole_last_answer(model, ask):
    model.when("Count").say("Hm.").read("a.txt").cut_off("one ").cut_off("two ").reply("three")
    model.when("Blocks").say("One, ").reply("two")
    model.when("Silent").say("It is 42.").read("a.txt").reply("")
    model.when("Again").cut_off("Dropped ").read("a.txt").reply("Final")
    model.when("Half").reply("a \ud83d b \U0001f600")
    assert [ask(prompt).text for prompt in ("Count", "Blocks", "Silent", "Again", "Half")] == [
        *("one two three", "One, two", "It is 42.", "Final", "a \ufffd b \U0001f600")
    ]


@on_the_cli
def test_a_reply_that_never_ends_names_the_output_limit(model, ask):
    script = model.when("Count")
    for _ in range(10):
        script.cut_off("more ")
    with pytest.raises(co.ApiError, match="output limit") as raised:
        ask("Count")
    assert "connection" not in str(raised.value)


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "a"])).map("".join))
def test_half_a_character_is_replaced_and_the_rest_stays(text):
    whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert parse_line(json.dumps({"text": text}).encode()) == {"text": whole}


@dataclass
class Review:
    bugs: list[str] = field(default_factory=list)


@on_the_cli
@pytest.mark.parametrize("kind", [Review, list[Review]])
def test_an_output_of_another_shape_is_not_taken_for_an_empty_one(model, repo, kind):
    shaped = (lambda value: value) if kind is Review else (lambda value: [value])
    wrong, right = {"output": {"bugs": ["leak"]}}, {"bugs": ["leak"]}
    model.when("Review").output(shaped(wrong)).output(shaped(right))
    assert run("Review", cwd=repo, output=kind).output == shaped(Review(["leak"]))


@on_the_cli
def test_a_stop_hook_that_denies_gets_another_output(model, repo):
    model.when("Count").output({"n": 1})
    model.when("Think again").output({"n": 2})

    def once(call):
        return None if call.raw["stop_hook_active"] else Deny("Think again")

    result = run("Count", cwd=repo, output=dict[str, int], hooks={"Stop": once})
    assert (result.output, result.attempts) == ({"n": 2}, 1)
    with pytest.raises(co.TurnLimit, match="Think again"):
        hooks = {"Stop": lambda _: Deny("Think again")}
        run("Count", cwd=repo, output=dict[str, int], hooks=hooks, max_turns=4)


@on_the_cli
def test_an_api_error_that_mentions_a_flag_is_an_api_error(model, repo):
    model.when("hi").fail(400, "bad text near --resume")
    with pytest.raises(co.ApiError, match="bad text"):
        run("hi", cwd=repo)


@on_the_cli
def test_the_result_says_which_sign_in_paid(model, repo):
    model.use_subscription()
    model.when("hi").reply("ok")
    by_key = run("hi", cwd=repo, env={"ANTHROPIC_API_KEY": "sk-ant-another"})
    assert LocalRun.attach(by_key.job_id).result.auth_source == "ANTHROPIC_API_KEY"
    assert run("hi", cwd=repo).auth_source == "CLAUDE_CODE_OAUTH_TOKEN"
