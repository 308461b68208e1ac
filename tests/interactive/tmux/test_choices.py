"""A restart keeps what a person has chosen in the CLI, and never widens it to bypass."""

import pytest

from claude_orchestrator import TmuxController
from claude_orchestrator.interactive.tmux.choices import with_choices
from tests.interactive.machine.harness import box
from tests.support import sent, wait_until

SKIP, MAY_SKIP = "--dangerously-skip-permissions", "--allow-dangerously-skip-permissions"
MODE = "--permission-mode"


def restarted(flags, footer="", entries=()):
    screen = f"{box()}\n  \u23f5\u23f5 {footer} on (shift+tab to cycle)" if footer else box()
    return " ".join(with_choices(["claude", *flags.split()], screen, entries)[1:])


def command(name, argument, output):
    typed = f"<command-name>/{name}</command-name>\n<command-args>{argument}</command-args>"
    printed = f"<local-command-stdout>{output}</local-command-stdout>"
    return [{"type": "user", "message": {"content": text}} for text in (typed, printed)]


def used(model):
    return [{"attachment": {"type": "model", "identity": {"modelId": model}}}]


@pytest.mark.parametrize(
    ("flags", "footer", "after"),
    [
        (f"{MODE} acceptEdits --verbose", "plan mode", f"--verbose {MODE}=plan"),
        (f"{MODE} plan", "plan mode", f"{MODE} plan"),
        ("", "don't ask", f"{MODE}=dontAsk"),
        (f"{MODE}=plan", "", f"{MODE}=plan"),
        (SKIP, "bypass permissions", SKIP),
        (SKIP, "manual mode", f"{MAY_SKIP} {MODE}=manual"),
        (SKIP, "", f"{MAY_SKIP} {MODE}=manual"),
        (f"{MODE} bypassPermissions", "auto mode", f"{MAY_SKIP} {MODE}=auto"),
        (f"{MAY_SKIP} {MODE}=plan", "bypass permissions", f"{MAY_SKIP} {MODE}=bypassPermissions"),
        (f"{MODE}=plan", "bypass permissions", f"{MODE}=plan"),
    ],
)
def test_the_mode_is_the_one_on_the_screen(flags, footer, after):
    assert restarted(flags, footer) == after


def test_a_hidden_mode_is_taken_from_the_transcript_unless_it_is_bypass():
    modes = [{"permissionMode": mode} for mode in ("plan", "default", "bypassPermissions")]
    assert restarted(f"{MODE}=auto", entries=modes[:2]) == f"{MODE}=manual"
    assert restarted(f"{MAY_SKIP} {MODE}=auto", entries=modes) == f"{MAY_SKIP} {MODE}=auto"


def test_a_status_line_does_not_pass_for_the_mode():
    screen = f"{box()}\n  \u23f5\u23f5 bypass permissions on\n  \u23f8 plan mode on"
    assert with_choices(["claude", MAY_SKIP], screen, ())[-1] == f"{MODE}=plan"


PICKED = command("model", "", "Set model to `Sonnet 4.5 (1M context)` for this session only")


@pytest.mark.parametrize(
    ("flags", "entries", "after"),
    [
        ("--model opus[1m]", used("claude-opus-5"), "--model opus[1m]"),
        ("--model opusplan", used("claude-sonnet-5"), "--model opusplan"),
        ("", used("claude-opus-5"), ""),
        ("--model opus", used("claude-haiku-5"), "--model=claude-haiku-5"),
        ("", command("model", "haiku", "Set model to `Haiku 5`"), "--model=haiku"),
        ("--model opus", command("model", "x", "Model 'x' not found"), "--model opus"),
        ("--model opus", PICKED, "--model=sonnet[1m]"),
        ("", PICKED + used("claude-sonnet-4-5[1m]"), "--model=claude-sonnet-4-5[1m]"),
        ("--model x", command("model", "", "Set model to `Opus 5 (default)`"), "--model=default"),
        ("--effort high", command("effort", "low", "Set effort level to low (x)"), "--effort=low"),
    ],
)
def test_the_model_and_the_effort_are_the_last_that_were_chosen(flags, entries, after):
    assert restarted(flags, entries=entries) == after


def test_the_model_that_plans_for_haiku_is_no_choice():
    entries = [{"permissionMode": "plan"}, *used("claude-sonnet-5")]
    assert restarted("--model haiku", entries=entries) == f"--model haiku {MODE}=plan"


@pytest.mark.wiring
@pytest.mark.contract
def test_a_restart_keeps_the_mode_and_the_model(socket, trusted, tmux, model):
    claude = TmuxController("claude", socket)
    claude.launch([MODE, "acceptEdits", "--model", "opus"], cwd=trusted)
    tmux("send-keys", "-l", "/model sonnet")
    wait_until(lambda: "/model sonnet" in claude.capture())
    tmux("send-keys", "Enter")
    wait_until(lambda: "Set model to" in claude.capture())
    tmux("send-keys", "BTab")
    wait_until(lambda: "plan mode on" in claude.capture())
    claude.send("hello \x1b[31m@a.txt\x1b[0m")
    claude.restart("wake up")
    wait_until(lambda: model.prompts == ["hello \\@a.txt", "wake up"])
    assert "plan mode on" in claude.capture() and "Exited Plan Mode" not in sent(model)
    assert "sonnet" in model.requests[-1]["model"]
