"""Orders of events that the real CLI shows only now and then, on a busy machine."""

import pytest

from claude_orchestrator.claude.screen import keys
from claude_orchestrator.claude.screen.dialogs import DOWN, ENTER, POINTER
from claude_orchestrator.errors import DeadlineExceeded
from claude_orchestrator.interactive.machine import messages as m
from tests.interactive.machine.harness import DIALOG, Harness, box, entered

BLOCKED = {"promptSubmitEnding": {"ending": {"kind": "blocked_by_hook", "reason": "No"}}}


def idle_cli(*, has_hooks=True, has_person=True, approves=False):
    cli = Harness(has_hooks=has_hooks, has_person=has_person, is_ready=True, approves=approves)
    cli.screen = box()
    cli.status("idle")
    cli.wait(3)
    return cli


def ask(cli, prompt, timeout=None):
    cli.tell(m.Ask(prompt=prompt, timeout=timeout))


def await_entry_of(cli, prompt):
    cli.wait_until(lambda: cli.keys and keys.pasted(prompt) + keys.SUBMIT in cli.keys[-1])


def begin_turn(cli, prompt):
    cli.hook("UserPromptSubmit", prompt=prompt, prompt_id=prompt)
    cli.status("working")
    cli.wait(0.1)


def begin_our_turn(cli, prompt, timeout=None):
    ask(cli, prompt, timeout)
    await_entry_of(cli, prompt)
    begin_turn(cli, prompt)


def end_turn(cli, prompt, reply="Done"):
    cli.hook("Stop", prompt_id=prompt, last_assistant_message=reply)
    cli.status("idle")
    cli.tick()


def have_blocked(cli, prompt):
    """Without our hooks: the user's own hook blocks the prompt, which returns to the box."""
    ask(cli, prompt)
    await_entry_of(cli, prompt)
    cli.entry(BLOCKED)
    cli.status("idle")
    cli.screen = box(prompt)


def await_clearing(cli):
    cli.wait_until(lambda: cli.keys[-1] == keys.CLEAR)
    cli.screen = box()
    cli.tick()


def trust_dialog(chosen):
    rows = (f"{POINTER if row == chosen else ' '} {row}" for row in ("No, exit", "Yes, I trust"))
    return "\n".join(["Trust this folder?", *rows])


def starting_cli():
    """It has just been sent its Enter, on "Yes"."""
    cli = Harness(has_hooks=True, has_person=False)
    cli.tell(m.AwaitReady(trust=True, timeout=20))
    cli.screen = trust_dialog("No, exit")
    cli.wait_until(lambda: cli.keys == [DOWN])
    cli.screen = trust_dialog("Yes, I trust")
    cli.wait_until(lambda: cli.keys == [DOWN, ENTER])
    return cli


def test_a_start_up_dialog_gets_no_key_while_it_may_ignore_them():
    cli = starting_cli()
    assert cli.times_of(DOWN)[0] > 0.25
    assert cli.times_of(ENTER)[0] - cli.times_of(DOWN)[0] > 0.25


def test_a_start_up_dialog_that_has_ignored_enter_is_answered_again():
    cli = starting_cli()
    cli.screen = trust_dialog("No, exit")
    cli.wait_until(lambda: cli.keys == [DOWN, ENTER, DOWN])
    cli.screen = trust_dialog("Yes, I trust")
    cli.wait_until(lambda: cli.keys == [DOWN, ENTER] * 2)
    cli.screen = box()
    cli.status("idle")
    cli.tick()
    assert cli.outcomes == [None]


def test_an_enter_that_is_only_late_is_not_sent_again():
    cli = starting_cli()
    cli.wait(21)
    assert (cli.keys, cli.outcomes) == ([DOWN, ENTER], ["CLI_TIMEOUT"])


def test_an_interrupted_prompt_that_returns_late_does_not_join_the_next():
    cli = idle_cli()
    begin_our_turn(cli, "hang")
    cli.tell(m.Interrupt())
    cli.wait_until(lambda: keys.ESCAPE in cli.keys)
    cli.status("idle")
    cli.wait(0.6)
    assert cli.outcomes == []
    cli.screen = box("hang")
    await_clearing(cli)
    ask(cli, "next")
    await_entry_of(cli, "next")
    assert cli.keys == [entered("hang"), keys.ESCAPE, keys.CLEAR, entered("next")]
    assert cli.outcomes == ["INTERRUPTED", None]


def test_the_reply_to_a_persons_queued_prompt_is_not_taken_though_the_status_is_late():
    cli = idle_cli()
    begin_our_turn(cli, "ours")
    cli.hook("UserPromptSubmit", prompt="theirs", prompt_id="ours")
    end_turn(cli, "ours", "For us")
    ask(cli, "next")
    cli.wait(0.7)
    cli.status("working")
    cli.wait(1)
    assert cli.keys == [entered("ours")]
    end_turn(cli, "theirs", "For the person")
    await_entry_of(cli, "next")
    begin_turn(cli, "next")
    end_turn(cli, "next")
    assert cli.outcomes == ["For us", "Done"]


def test_a_prompt_that_is_overtaken_by_a_persons_is_withdrawn():
    cli = idle_cli()
    ask(cli, "ours")
    await_entry_of(cli, "ours")
    begin_turn(cli, "theirs")
    cli.hook("UserPromptSubmit", prompt="ours", prompt_id="theirs")
    cli.wait_until(lambda: cli.outcomes)
    assert [hook.output.get("decision") for hook in cli.actions(m.AnswerHook)] == [None, "block"]
    assert (cli.keys, cli.outcomes) == ([entered("ours")], ["BUSY"])


def test_a_prompt_whose_time_runs_out_on_its_way_never_reaches_the_model():
    cli = idle_cli()
    ask(cli, "late", timeout=1)
    cli.wait(1.5)
    cli.hook("UserPromptSubmit", prompt="late", prompt_id="late")
    cli.status("idle")
    cli.screen = box("late")
    await_clearing(cli)
    assert cli.actions(m.AnswerHook)[0].output["decision"] == "block"
    assert cli.outcomes == ["CLI_TIMEOUT"]


def test_send_returns_only_once_its_turn_has_begun():
    cli = idle_cli()
    cli.tell(m.SendKeys(keys="hello", enter="\r"))
    cli.wait(0.1)
    cli.screen = box("hello")
    cli.wait(2)
    assert (cli.keys, cli.outcomes) == ([b"hello", ENTER], [])
    begin_turn(cli, "hello")
    assert (cli.outcomes, cli.machine.activity) == ([None], "working")


def test_text_that_shows_late_is_still_set_aside():
    cli = idle_cli(has_person=False)
    cli.tell(m.SendKeys(keys="half typed", enter=""))
    cli.wait(0.1)
    cli.screen = f"The logo moves\n{box()}"
    cli.wait(0.5)
    assert cli.outcomes == []
    cli.screen = box("half typed")
    cli.tick()
    ask(cli, "next")
    await_entry_of(cli, "next")
    assert cli.keys == [b"half typed", entered("next")]


def test_a_draft_that_comes_back_late_is_set_aside_again():
    cli = idle_cli(has_person=False)
    cli.screen = box("half typed")
    for prompt in ("/etc/hosts", "/etc/ssl"):
        ask(cli, prompt)
        cli.wait(0.6)
        cli.screen = box("half typed")
        await_entry_of(cli, prompt)
        cli.screen = box()
        begin_turn(cli, prompt)
        end_turn(cli, prompt)
    assert cli.keys == [
        entered(path).removesuffix(keys.STASH) for path in ("/etc/hosts", "/etc/ssl")
    ]


def test_our_last_prompt_on_a_late_screen_is_not_taken_for_a_draft():
    cli = idle_cli()
    begin_our_turn(cli, "one")
    end_turn(cli, "one")
    cli.screen = box("one")
    ask(cli, "two")
    cli.wait(0.5)
    cli.screen = box()
    await_entry_of(cli, "two")
    assert cli.keys == [entered("one"), entered("two")]


def test_two_blocked_prompts_in_a_row_do_not_end_the_cli():
    cli = idle_cli(has_hooks=False)
    for prompt in ("one", "two"):
        have_blocked(cli, prompt)
        await_clearing(cli)
    first, second = cli.times_of(keys.CLEAR)
    assert second - first > 0.6
    assert cli.outcomes == ["PROMPT_BLOCKED"] * 2


def test_a_blocked_prompt_is_cleared_though_a_late_screen_first_shows_its_paste():
    cli = idle_cli(has_hooks=False)
    have_blocked(cli, "one")
    await_clearing(cli)
    have_blocked(cli, "two")
    for text in ("two", "", "two"):
        cli.screen = box(text)
        cli.wait(0.1)
    await_clearing(cli)
    assert cli.keys == [entered("one"), keys.CLEAR, entered("two"), keys.CLEAR]


def test_ctrl_c_is_not_pressed_once_a_person_has_begun_a_turn():
    cli = idle_cli(has_hooks=False)
    have_blocked(cli, "one")
    await_clearing(cli)
    have_blocked(cli, "two")
    cli.wait(0.3)
    cli.status("working")
    cli.wait(5)
    assert cli.keys == [entered("one"), keys.CLEAR, entered("two")]
    assert cli.outcomes == ["PROMPT_BLOCKED"] * 2


def test_a_restart_waits_out_the_idle_moment_before_a_queued_turn():
    cli = idle_cli(has_hooks=False)
    cli.status("idle")
    cli.tell(m.AwaitRest(timeout=2.5))
    cli.wait(0.7)
    cli.status("working")
    cli.wait(1)
    cli.status("idle")
    cli.wait_until(lambda: cli.outcomes)
    assert "The CLI had not idled for 2 s" in str(cli.actions(m.Finish)[0].error)
    cli.tell(m.AwaitRest(timeout=2.5))
    cli.wait_until(lambda: cli.outcomes == ["CLI_TIMEOUT", None])


def cli_at_a_new_dialog():
    cli = idle_cli()
    begin_our_turn(cli, "write")
    cli.status("waiting")
    cli.tell(m.SendKeys(keys="1", enter=""))
    cli.wait(0.6)
    cli.screen = DIALOG
    cli.wait(0.25)
    return cli


def test_keys_wait_until_a_new_dialog_takes_them():
    cli = cli_at_a_new_dialog()
    assert cli.actions(m.PassKeys) == []
    cli.wait(0.25)
    assert [passed.order.keys for passed in cli.actions(m.PassKeys)] == ["1"]


def test_keys_for_a_dialog_that_has_closed_are_not_typed():
    cli = cli_at_a_new_dialog()
    cli.screen = box()
    cli.status("working")
    cli.wait(5)
    assert (cli.actions(m.PassKeys), cli.keys) == ([], [entered("write")])
    assert cli.outcomes == ["DIALOG_CLOSED"]


def test_keys_for_one_dialog_do_not_answer_the_next():
    cli = cli_at_a_new_dialog()
    cli.status("waiting")
    cli.wait(5)
    assert (cli.actions(m.PassKeys), cli.outcomes) == ([], ["DIALOG_CLOSED"])


def test_a_dialog_that_opens_while_the_editor_loads_a_prompt_gets_no_enter():
    cli = idle_cli()
    ask(cli, "by\teditor")
    cli.wait_until(lambda: cli.actions(m.LoadByEditor))
    cli.tell(m.EditorRan())
    cli.screen = box("by editor")
    cli.status("waiting")
    cli.wait(1)
    assert cli.keys == []
    cli.status("idle")
    cli.tick()
    assert cli.keys == [keys.SUBMIT]


def test_a_cli_that_ignores_escape_is_given_up():
    cli = idle_cli()
    begin_our_turn(cli, "hang", timeout=1)
    cli.wait_until(lambda: cli.outcomes)
    assert (set(cli.keys[1:]), cli.outcomes) == ({keys.ESCAPE}, ["CLI_UNRESPONSIVE"])


def cli_with_a_draft_set_aside(prompt, timeout=None):
    """The prompt has been entered, and the CLI has brought the draft back."""
    cli = idle_cli()
    cli.screen = box("my draft")
    ask(cli, prompt, timeout)
    await_entry_of(cli, prompt)
    cli.screen = box("my draft")
    return cli


def test_a_prompt_that_is_given_up_on_its_way_is_not_added_to_a_draft():
    cli = cli_with_a_draft_set_aside("late", timeout=2)
    cli.wait(1.5)
    begin_turn(cli, "late")
    cli.status("idle")
    cli.wait(5)
    assert [hook.output for hook in cli.actions(m.AnswerHook)] == [{}]
    assert (cli.keys, cli.outcomes) == ([entered("late"), keys.ESCAPE], ["CLI_TIMEOUT"])


def test_a_draft_that_has_scrolled_out_of_sight_is_not_cleared_with_a_blocked_prompt():
    cli = cli_with_a_draft_set_aside("one\ntwo")
    cli.hook("UserPromptSubmit", prompt="one-two", prompt_id="altered")
    cli.status("idle")
    cli.screen = box("one\n  two")
    cli.wait(5)
    assert (cli.keys, cli.outcomes) == ([entered("one\ntwo")], ["PROMPT_ALTERED"])


def test_a_draft_that_reads_like_our_interrupted_prompt_is_not_cleared():
    cli = cli_with_a_draft_set_aside("my draft")
    begin_turn(cli, "my draft")
    cli.status("idle")
    cli.wait(5)
    assert (cli.keys, cli.outcomes) == ([entered("my draft")], ["INTERRUPTED"])


@pytest.mark.parametrize(("prompt", "draft"), [("one", "my draft"), ("by\teditor", "")])
def test_a_snapshot_that_fails_leaves_the_box_as_it_was(prompt, draft):
    cli = idle_cli()
    cli.screen = box(draft)
    ask(cli, prompt)
    cli.wait_until(lambda: cli.log)
    cli.tell(m.Failed(*cli.actions(m.TakeSnapshot), DeadlineExceeded("git is stuck.")))
    cli.wait(1)
    assert (cli.actions(m.Write | m.LoadByEditor), cli.outcomes) == ([], ["CLI_TIMEOUT"])


def test_the_snapshot_is_taken_again_after_a_turn_that_a_person_began_meanwhile():
    cli = idle_cli()
    ask(cli, "by\teditor")
    cli.tick()
    begin_turn(cli, "theirs")
    assert len(cli.actions(m.TakeSnapshot | m.LoadByEditor)) == 1
    end_turn(cli, "theirs")
    cli.wait_until(lambda: cli.actions(m.LoadByEditor))
    assert len(cli.actions(m.TakeSnapshot)) == 2


def test_an_old_entry_that_reaches_the_transcript_late_confirms_nothing():
    cli = idle_cli(has_hooks=False)
    ask(cli, "two")
    await_entry_of(cli, "two")
    cli.unread.append(m.EntrySeen({"type": "user", "message": {"content": "one"}}, cli.now - 1))
    cli.wait_until(lambda: cli.outcomes)
    assert cli.outcomes == ["PROMPT_NOT_ACCEPTED"]


@pytest.mark.parametrize("approves", [True, False])
def test_a_dialog_is_a_dead_end_unless_the_caller_is_still_deciding(approves):
    cli = idle_cli(has_person=False, approves=approves)
    begin_our_turn(cli, "write")
    cli.hook("PermissionRequest", tool_name="Write")
    cli.status("waiting")
    cli.wait(8)
    assert (keys.ESCAPE in cli.keys) is not approves
    for asked in cli.actions(m.AskCaller):
        cli.tell(m.Decided(asked.name, {"behavior": "allow"}))
    decision = cli.actions(m.AnswerHook)[-1].output["hookSpecificOutput"]["decision"]
    assert decision["behavior"] == ("allow" if approves else "deny")


def test_a_usage_limit_gives_advice_that_fits_a_session():
    cli = idle_cli()
    begin_our_turn(cli, "work")
    said = "You've hit your weekly limit"
    cli.hook("StopFailure", prompt_id="work", error="rate_limit", last_assistant_message=said)
    cli.tick()
    assert str(cli.actions(m.Finish)[0].error) == f"{said}. Wait for the reset, then ask again."


def test_keys_that_end_the_cli_have_done_their_job():
    cli = idle_cli()
    cli.tell(m.SendKeys(keys="/exit", enter="\r"))
    cli.wait_until(lambda: ENTER in cli.keys)
    cli.tell(m.Exited())
    assert cli.outcomes == [None]


def test_a_timeout_that_has_passed_already_does_not_blame_a_turn():
    cli = Harness(has_hooks=False, has_person=True, is_ready=True)
    cli.tell(m.Ask(prompt="wake", timeout=1, began=-2))
    cli.status("idle")
    cli.tick()
    assert "had not idled" in str(cli.actions(m.Finish)[0].error)


def test_a_cancel_that_comes_after_its_request_has_ended_leaves_the_next_alone():
    cli = idle_cli()
    cli.tell(m.Ask(prompt="next", request_id="second", timeout=None))
    await_entry_of(cli, "next")
    begin_turn(cli, "next")
    cli.tell(m.Interrupt(request_id="first"))
    cli.wait(5)
    end_turn(cli, "next")
    assert (cli.keys, cli.outcomes) == ([entered("next")], [None, "Done"])


def test_the_cancel_of_a_queued_request_leaves_a_persons_turn_alone():
    cli = idle_cli()
    begin_turn(cli, "theirs")
    cli.tell(m.Ask(prompt="ours", request_id="first", timeout=None))
    cli.wait(1)
    cli.tell(m.Interrupt(request_id="first"))
    cli.wait(5)
    end_turn(cli, "theirs")
    cli.wait(5)
    assert (cli.keys, cli.outcomes) == ([], [None, "INTERRUPTED"])
