"""The user's own key bindings and tmux config."""

import subprocess

import pytest

import claude_orchestrator as co
from claude_orchestrator.claude.screen import keys
from claude_orchestrator.claude.screen.bindings import rebound_keys
from claude_orchestrator.interactive.machine import messages as m
from tests.interactive.machine.test_races import ask, idle_cli
from tests.support import put, wait_until


def bind(folder, bindings, context="Chat"):
    put(folder, {"keybindings.json": {"bindings": [{"context": context, "bindings": bindings}]}})


@pytest.mark.parametrize(
    ("context", "bindings", "lost"),
    [
        ("Chat", {"ctrl+s": "chat:stash", "escape": "chat:cancel", "backspace": None}, set()),
        ("Chat", {"enter": "chat:newline", "ctrl+x": None, "ctrl+s k": None}, set()),
        ("Autocomplete", {"escape": None, "ctrl+s": "autocomplete:accept"}, set()),
        ("Chat", {"Control+S": None, "ctrl+x  Return": "chat:undo"}, {"ctrl+s", "ctrl+x enter"}),
        ("Global", {"ctrl+g": "app:toggleTodos", "esc k": "chat:stash"}, {"ctrl+g", "escape"}),
    ],
)
def test_only_a_change_to_a_key_that_we_press_counts(tmp_path, context, bindings, lost):
    bind(tmp_path, bindings, context)
    assert rebound_keys(tmp_path) == lost


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"bindings": 1}', '{"bindings": [1, {}]}'])
def test_a_broken_file_changes_no_key(tmp_path, content):
    put(tmp_path, {"keybindings.json": content})
    assert rebound_keys(tmp_path) == set()


@pytest.mark.parametrize(
    ("key", "prompt", "pressed"),
    [
        ("ctrl+s", "ours", [keys.pasted("ours") + keys.SUBMIT]),
        ("backspace", "ours", [keys.pasted("ours") + keys.SUBMIT]),
        ("ctrl+x enter", "ours", []),
        ("ctrl+g", "a\tb", []),
    ],
)
def test_a_rebound_key_is_never_pressed(key, prompt, pressed):
    cli = idle_cli()
    cli.tell(m.KeysRebound(frozenset({key})))
    ask(cli, prompt)
    cli.wait(1)
    assert (cli.keys, cli.actions(m.LoadByEditor)) == (pressed, [])
    assert cli.outcomes == ([] if pressed else ["KEY_REBOUND"])


@pytest.mark.slow
@pytest.mark.contract
def test_a_session_does_without_escape_and_ctrl_s_and_names_what_it_cannot_do(model, start_in_tmux):
    config = model.home / ".claude"
    bind(config, {"escape": None, "ctrl+s": "chat:modelPicker", "enter": "chat:newline"})
    model.when("slow").sleep(100)
    model.when("write").write("c.txt", "x").reply("Wrote")
    session = start_in_tmux(permission_mode="manual")
    for prompt, status in (("slow", "working"), ("write", "waiting")):
        request = session.submit(prompt)
        wait_until(lambda: prompt in model.prompts and session.status == status)  # noqa: B023
        session.interrupt()
        assert request.error.code == "INTERRUPTED"
    assert session.ask("first").text == "Done"

    session.send("my draft", enter=False)
    with pytest.raises(co.SessionError, match=r"keybindings\.json changes 'ctrl\+s'"):
        session.ask("second")
    assert "my draft" in session.screen()
    bind(config, {"ctrl+x enter": None})
    with pytest.raises(co.SessionError, match=r"'ctrl\+x enter'") as raised:
        session.ask("third")
    assert raised.value.code == "KEY_REBOUND" and model.prompts == ["slow", "write", "first"]


@pytest.mark.slow
@pytest.mark.parametrize("option", ["destroy-unattached", "exit-unattached"])
def test_a_tmux_session_stays_with_nobody_attached(model, start_in_tmux, socket, trusted, option):
    (model.home / ".tmux.conf").write_text(f"set -g {option} on\n")
    assert start_in_tmux().ask("hi").text == "Done"
    controller = co.TmuxController("other", socket)
    controller.launch(cwd=trusted)
    assert controller.status == "idle"
    shown = subprocess.run(["tmux", "-S", socket, "show", "-gv", option], capture_output=True)
    assert shown.stdout == (b"on\n" if option == "destroy-unattached" else b"off\n")
