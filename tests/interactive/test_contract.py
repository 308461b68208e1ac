"""What sessions rely on in the interactive CLI, seen without a Session in between."""

import json
import os
import re
import signal
import subprocess
import time

import pexpect
import pytest

from claude_orchestrator.claude.options import flags
from claude_orchestrator.claude.screen import dialogs, keys
from claude_orchestrator.claude.screen.status import read_status
from claude_orchestrator.claude.screen.terminal import Screen

pytestmark = [
    pytest.mark.wiring,
    pytest.mark.contract,
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

HOOK_FIELDS = {
    "SessionStart": {"session_id"},
    "UserPromptSubmit": {"prompt", "prompt_id"},
    "PermissionRequest": {"tool_name", "tool_input"},
    "Stop": {"prompt_id", "last_assistant_message", "stop_hook_active", "background_tasks"},
    "StopFailure": {"prompt_id", "error", "last_assistant_message"},
    "PreCompact": set(),
    "PostCompact": set(),
}


class Cli:
    def __init__(self, model, cwd, **env):
        self.config, self.log, self.screen = model.home / ".claude", model.home / "hooks", Screen()
        self.log.touch()
        hook = [{"hooks": [{"type": "command", "command": f"(cat; echo) >> '{self.log}'"}]}]
        settings = json.dumps({"hooks": dict.fromkeys(HOOK_FIELDS, hook)})
        self.process = pexpect.spawn(
            model.claude,
            ["--permission-mode=manual", f"--settings={settings}"],
            cwd=cwd,
            env={**os.environ, "TERM": "xterm-256color", **env},
            dimensions=(40, 120),
        )

    def expect(self, what, condition):
        give_up = time.monotonic() + 30
        while not (value := condition()):
            assert time.monotonic() < give_up, f"The CLI no longer {what}:\n{self.screen.text()}"
            if self.process.expect([pexpect.TIMEOUT, r"(?s).+"], timeout=0.02):
                self.screen.feed(self.process.after)
        return value

    def expect_activity(self, activity):
        def matches():
            status = read_status(self.config, self.process.pid)
            return status and status.activity == activity

        self.expect(f"says {activity!r} in sessions/PID.json (see status.py)", matches)

    def expect_hook(self, event):
        def payload():
            lines = filter(None, self.log.read_text().split("\n")[:-1])
            return next((p for p in map(json.loads, lines) if p["hook_event_name"] == event), None)

        found = self.expect(f"fires the {event} hook", payload)
        missing = HOOK_FIELDS[event] - found.keys()
        assert not missing, f"The CLI's {event} hook no longer has {missing}: {found}"
        return found

    def say(self, text):
        self.expect_activity("idle")
        self.expect(
            "draws its input box", lambda: dialogs.input_box(self.screen.text()) is not None
        )
        self.process.send(keys.pasted(text) + keys.SUBMIT)


@pytest.fixture
def spawn(model):
    started = []
    yield lambda cwd, **env: started.append(Cli(model, cwd, **env)) or started[-1]
    for cli in started:
        # close() alone allows a killed process only 0.1 s to end.
        cli.process.kill(signal.SIGKILL)
        cli.process.wait()
        cli.process.close()


def test_hooks_and_the_status_file(spawn, trusted, model):
    model.when("write").write("new.txt", "x")
    model.when("fail").fail(400)
    cli = spawn(trusted)
    cli.expect_hook("SessionStart")
    cli.say("hello")
    assert cli.expect_hook("UserPromptSubmit")["prompt"] == "hello", "Pasted text is now altered"
    assert cli.expect_hook("Stop")["last_assistant_message"] == "Done", "Stop lacks the reply"
    cli.say("write")
    cli.expect_hook("PermissionRequest")
    cli.expect_activity("waiting")
    cli.process.send(keys.ESCAPE)
    cli.say("fail")
    cli.expect_hook("StopFailure")
    cli.say("/compact")
    cli.expect_hook("PreCompact")
    cli.expect_hook("PostCompact")


@pytest.mark.parametrize("kind", ["trust", "api_key", "mcp_server", "settings_error"])
def test_start_up_dialogs(spawn, trusted, tmp_path, kind):
    (trusted / ".claude").mkdir()
    if kind == "mcp_server":
        (trusted / ".mcp.json").write_text('{"mcpServers": {"x": {"command": "true"}}}')
    if kind == "settings_error":
        (trusted / ".claude/settings.json").write_text('{"permissions": 3}')
    env = {"ANTHROPIC_API_KEY": "sk-ant-another-made-up-test-key"} if kind == "api_key" else {}
    cli = spawn(tmp_path if kind == "trust" else trusted, **env)

    def recognised():
        screen = cli.screen.text()
        dialog = dialogs.find_dialog(screen)
        return dialog and dialog.kind == kind and (kind != "trust" or dialogs.trust_key(screen))

    cli.expect(f"shows its {kind} dialog as dialogs.py knows it", recognised)


def test_each_flag_takes_as_many_words_as_a_restart_assumes(model):
    usage = subprocess.check_output([model.claude, "--help"], text=True)
    options = re.findall(r"^  (?:\S+, )?(--[\w-]+)(?: ([<\[]\S+))?", usage, re.MULTILINE)
    assert len(options) > 30, "The CLI's --help has a new layout"
    for name, value in options:
        taken = 2 if "..." in value else 1 if value else 0
        _, words = next(flags.grouped([name, "a", "b"]))
        assert len(words) - 1 == taken, f"{name} takes {value or 'nothing'}; see flags.py"
