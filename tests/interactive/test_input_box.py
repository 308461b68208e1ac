"""What is left in the CLI's input box: a person's draft, and nothing of ours."""

import json
import threading

import psutil
import pytest

from claude_orchestrator import SessionError
from claude_orchestrator.claude.screen.dialogs import input_box
from tests.support import wait_until

pytestmark = pytest.mark.slow

ODD_LETTERS = "e\u0301 a\ufe00b\u034fc\u3164d \U0001f468\u200d\U0001f469\u200d\U0001f467 end"


@pytest.mark.parametrize(
    "prompt", [f"a secret {ODD_LETTERS}", "a secret \u00e9 e\u0301", "a secret"]
)
def test_a_prompt_that_is_held_back_does_not_join_later_text(
    start_anywhere, blocking_hooks, model, prompt
):
    session = start_anywhere(load_settings=True)
    with pytest.raises(SessionError, match="blocked"):
        session.ask(prompt)
    session.send("hello")
    assert wait_until(lambda: model.prompts) == ["hello"]


@pytest.mark.parametrize("pieces", [["hello"], ["hel", "lo"], ["hello", ""]])
def test_wait_idle_waits_for_a_sent_prompt_that_the_cli_is_slow_to_take(start, model, pieces):
    session = start()
    for piece in pieces[:-1]:
        session.send(piece, enter=False)
        wait_until(lambda: input_box(session.screen()))
    cli = psutil.Process(session.pid)
    cli.suspend()
    threading.Timer(1.5, cli.resume).start()
    session.send(pieces[-1])
    session.wait_idle()
    assert model.prompts == ["hello"]


def interrupt_after(session, model, prompt, meanwhile=lambda: None):
    model.when(prompt[:20]).wait_for(threading.Event())
    session.submit(prompt)
    wait_until(lambda: model.prompts)
    meanwhile()
    session.interrupt()


@pytest.mark.parametrize(
    "prompt",
    ["\U0001f44d", "a long line " * 100, "word " * 4000, "a line\n" * 3000],
    ids=["emoji", "wrapped", "long", "tall"],
)
def test_an_interrupted_prompt_does_not_join_later_text(start_anywhere, model, prompt):
    session = start_anywhere()
    interrupt_after(session, model, prompt)
    session.send("hello")
    assert wait_until(lambda: model.prompts[1:]) == ["hello"]


def test_an_interrupted_prompt_is_cleared_once_the_draft_is_deleted(start, model):
    def delete_draft():
        wait_until(lambda: input_box(session.screen()) == "half")
        session.send("\x15", enter=False, paste=False)
        wait_until(lambda: not input_box(session.screen()))

    session = start()
    session.send("half", enter=False)
    wait_until(lambda: input_box(session.screen()) == "half")
    interrupt_after(session, model, "hang", delete_draft)
    session.send("hello")
    assert wait_until(lambda: model.prompts[1:]) == ["hello"]


@pytest.mark.parametrize("draft", ["tests", "one\ntwo\nthree\nfour\nfive\nsix"])
def test_a_draft_from_during_the_turn_outlasts_an_interrupt(start, model, draft):
    def type_draft():
        session.send(draft, enter=False)
        wait_until(lambda: input_box(session.screen()))

    session = start()
    interrupt_after(session, model, "run the tests", type_draft)
    session.send("")
    assert draft in wait_until(lambda: model.prompts[1:])[0]


def test_a_prompt_that_is_interrupted_in_a_hook_does_not_join_the_next(start_anywhere, trusted):
    slow = "! grep -q 'be slow' || { trap '' TERM; touch began; sleep 5; }"
    hooks = {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": slow}]}]}
    (trusted / ".claude").mkdir()
    (trusted / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
    session = start_anywhere(load_settings=True)
    request = session.submit("be slow")
    wait_until(lambda: (trusted / "began").exists() and request.status == "working")
    session.interrupt()
    assert session.ask("next").text == "Done"
    assert (request.status, input_box(session.screen())) == ("interrupted", "")


@pytest.mark.parametrize(
    ("draft", "prompt"),
    [
        ("one\ntwo\nthree\nfour\nfive\nsix", "a secret"),
        ("half typed", "a secret\n" * 19),
        ("half typed", "/etc/shadow is a secret"),
    ],
    ids=["placeholder", "scrolled", "slash"],
)
def test_a_draft_is_not_lost_with_a_prompt_that_is_held_back(
    start, blocking_hooks, model, repo, draft, prompt
):
    session = start(load_settings=True)
    session.send(draft, enter=False)
    wait_until(lambda: input_box(session.screen()) in (draft, "[Pasted text #1 +5 lines]"))
    with pytest.raises(SessionError, match="blocked"):
        session.ask(prompt)
    (repo / "allow").touch()
    session.ask("hello")
    wait_until(lambda: input_box(session.screen()))
    session.send("")
    assert draft in wait_until(lambda: model.prompts[1:])[0]


def test_a_draft_outlasts_prompts_that_start_like_a_command(start_anywhere, model):
    session = start_anywhere()
    session.send("half typed", enter=False)
    wait_until(lambda: input_box(session.screen()) == "half typed")
    prompts = ["/etc/hosts is a file", "/etc/ssl is a folder", "Thanks"]
    for prompt in prompts:
        session.ask(prompt)
    assert model.prompts == prompts
    wait_until(lambda: input_box(session.screen()) == "half typed")
