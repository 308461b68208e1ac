"""A person at the keyboard neither spoils a request nor loses their draft."""

import pytest

from claude_orchestrator.claude.screen import keys
from claude_orchestrator.interactive.machine import messages as m
from claude_orchestrator.interactive.machine import timing
from tests.interactive.machine.harness import box, entered
from tests.interactive.machine.test_races import (
    ask,
    await_clearing,
    await_entry_of,
    begin_turn,
    end_turn,
    have_blocked,
    idle_cli,
)


def type_letters(cli, count):
    for length in range(1, count + 1):
        cli.screen = box("z" * length)
        cli.wait(0.2)


def stashed(text=""):
    return f"    draft stashed\n{box(text)}"


@pytest.mark.parametrize("has_hooks", [True, False])
def test_a_prompt_waits_for_a_pause_and_then_takes_one_write(has_hooks):
    cli = idle_cli(has_hooks=has_hooks)
    ask(cli, "ours")
    type_letters(cli, 20)
    assert cli.keys == []
    await_entry_of(cli, "ours")
    assert cli.keys == [keys.SET_ASIDE + keys.pasted("ours") + keys.SUBMIT]


def test_someone_who_never_pauses_does_not_hold_a_prompt_up_for_ever():
    cli = idle_cli()
    ask(cli, "ours")
    type_letters(cli, round(timing.MOST_TYPING / 0.2) + 2)
    assert cli.keys == [entered("ours")]


def test_a_draft_that_is_sent_meanwhile_has_its_turn_first():
    cli = idle_cli()
    ask(cli, "ours")
    type_letters(cli, 3)
    cli.screen = box()
    begin_turn(cli, "zzz")
    cli.wait(5)
    assert cli.log[1:] == []
    end_turn(cli, "zzz")
    await_entry_of(cli, "ours")


def test_the_draft_is_brought_back_with_compact():
    cli = idle_cli()
    cli.tell(m.Compact(instructions="", timeout=None))
    cli.wait_until(lambda: cli.keys)
    assert cli.keys[0].endswith(keys.SUBMIT + keys.STASH)


def test_their_own_stash_is_not_brought_into_our_prompt():
    cli = idle_cli()
    cli.screen = stashed()
    ask(cli, "ours")
    await_entry_of(cli, "ours")
    assert cli.keys == [keys.pasted("ours") + keys.SUBMIT]


@pytest.mark.parametrize("comes_back", [True, False])
@pytest.mark.parametrize("draft", ["/mod", "!ls"])
def test_a_command_that_is_half_typed_is_brought_back_once(draft, comes_back):
    cli = idle_cli()
    cli.screen = box(draft)
    ask(cli, "ours")
    cli.wait_until(lambda: cli.keys == [keys.STASH])
    cli.screen = stashed()
    await_entry_of(cli, "ours")
    begin_turn(cli, "ours")
    end_turn(cli, "ours")
    cli.wait(0.6)
    cli.screen = box(draft) if comes_back else stashed()
    cli.wait_until(lambda: cli.outcomes)
    assert (cli.keys[2:], cli.outcomes) == ([] if comes_back else [keys.STASH], ["Done"])


def test_a_suggestion_does_not_keep_a_blocked_prompt_in_the_box():
    cli = idle_cli(has_hooks=False)
    cli.screen = box("run the tests")
    have_blocked(cli, "ours")
    await_clearing(cli)


@pytest.mark.parametrize("prompt", ["a\ttab", "see @a.txt", "line\n" * 99 + "end", "\u2764\ufe0f"])
def test_what_the_box_would_alter_goes_through_the_mod_in_one_write(prompt):
    cli = idle_cli()
    cli.tell(m.ModLoaded())
    cli.tell(m.Ask(prompt=prompt, escaped="not this", timeout=None))
    await_entry_of(cli, keys.STAND_IN)
    assert (cli.actions(m.LeaveForMod), len(cli.keys)) == ([m.LeaveForMod(prompt)], 1)
    begin_turn(cli, prompt)
    end_turn(cli, prompt)
    assert cli.outcomes == ["Done"]


def test_a_stand_in_that_the_mod_has_missed_never_reaches_the_model():
    cli = idle_cli()
    cli.tell(m.ModLoaded())
    ask(cli, "a\ttab")
    await_entry_of(cli, keys.STAND_IN)
    cli.hook("UserPromptSubmit", prompt=keys.STAND_IN, prompt_id="ours")
    cli.status("idle")
    cli.screen = box(keys.STAND_IN)
    await_clearing(cli)
    assert cli.actions(m.AnswerHook)[0].output["decision"] == "block"
    assert cli.outcomes == ["PROMPT_ALTERED"]
