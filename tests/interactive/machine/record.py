"""Record traces of the pinned CLI: `python -m tests.interactive.machine.record [NAME...]`."""

import argparse
import json
import os
import re
import threading
import time
from collections import deque
from pathlib import Path

import pexpect

from claude_orchestrator.claude.screen import keys
from claude_orchestrator.claude.screen.status import read_status
from claude_orchestrator.claude.screen.terminal import Screen
from claude_orchestrator.interactive import hooks
from claude_orchestrator.interactive.machine import messages as m
from claude_orchestrator.interactive.machine.machine import Machine
from claude_orchestrator.interactive.runner import Runner
from claude_orchestrator.jobs.children import Children
from claude_orchestrator.jobs.state import Order
from claude_orchestrator.testing import ScriptedModel
from tests.interactive.machine.traces import CAUSES, FOLDER, REACTIONS, fields_of
from tests.support import wait_until

ROWS, COLUMNS = 22, 70
BLOCKING = "! grep -q 'a secret' || { echo Not that >&2; exit 2; }"
# The rest of the transcript is large, and holds this machine's paths and the CLI's own prompts.
ENTRY_TYPES = ("user", "assistant", "system", "queue-operation")
ENTRY_KEYS = ("type", "subtype", "operation", "isMeta", "content", "message", "promptSubmitEnding")


class Recorder(Runner):
    """The real CLI under the real machine. It notes every screen, and not only those asked for."""

    def __init__(self, model, *, has_hooks):
        self.model = model
        self.options = {"has_hooks": has_hooks, "has_person": True}
        self.lines, self.finishes = [], []
        self._began = time.monotonic()
        super().__init__(Machine(self._began, **self.options), model.home / ".claude")
        self._arrived, self._terminal, self._noted_screen = deque(), Screen(ROWS, COLUMNS), ""
        self._children, self._is_editing = Children(None), False
        home, project = model.home, model.home / "project"
        ours = hooks.install_hooks(home)
        self._hooks = hooks.HookListener(home, self._children, self._arrived.append)
        (project / ".claude").mkdir(parents=True)
        theirs = {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": BLOCKING}]}]}
        (project / ".claude/settings.json").write_text(json.dumps({"hooks": theirs}))
        quiet = {"CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false", "TERM": "xterm-256color"}
        self.cli = pexpect.spawn(
            model.claude,
            ["--permission-mode=manual", f"--settings={json.dumps(ours if has_hooks else {})}"],
            cwd=project,
            env=os.environ | quiet | hooks.install_editor(home, os.environ),
            dimensions=(ROWS, COLUMNS),
        )
        self._children.watch(os.dup(self.cli.fileno()), self._terminal.feed)

    def carry_out(self, order):
        self.tell(order)
        self.finish(order)

    def finish(self, order):
        self.until(lambda: any(finish.order is order for finish in self.finishes))

    def until(self, condition):
        def is_true():
            self._children.pump(0)
            self._tell_news(with_screen=True)
            return condition()

        wait_until(is_true)

    def shows(self, text):
        return text in self._screen()

    def tell(self, event, now=None):
        if not isinstance(event, m.ScreenSeen) or event.text != self._noted_screen:
            self._note(event, now)
        super().tell(event, now)

    def _perform(self, action):
        self._note(action)
        match action:
            case m.AnswerHook(name, output):
                self._hooks.answer(name, output)
            case m.LoadByEditor(text):
                hooks.editor_text(self.model.home).write_text(f"{text} ")
                self._is_editing = True
                self._write(keys.EDIT)
            case m.PassKeys(order):
                self._write((order.keys + order.enter).encode())
            case m.Finish():
                self.finishes.append(action)
            case _:
                super()._perform(action)

    def _note(self, message, now=None):
        if not isinstance(message, (Order, m.Finish, *CAUSES, *REACTIONS)):
            return
        fields = dict(fields_of(message))
        if isinstance(message, m.ScreenSeen):
            self._noted_screen = message.text
        elif isinstance(message, m.EntrySeen):
            if message.entry.get("type") not in ENTRY_TYPES:
                return
            entry = {key: message.entry[key] for key in ENTRY_KEYS if key in message.entry}
            if "message" in entry:
                content = entry["message"]["content"]
                first_line = content.partition("\n")[0] if isinstance(content, str) else content
                entry["message"] = {"content": first_line}
            fields["entry"] = entry
        for key in fields.keys() & {"since", "made"}:
            fields[key] = round(fields[key] - self._began, 4)
        seconds = round((now or time.monotonic()) - self._began, 4)
        self.lines.append([seconds, type(message).__name__, fields])

    def _arrivals(self):
        self._children.pump(0)
        if self._is_editing and not hooks.editor_text(self.model.home).exists():
            self._is_editing = False
            yield m.EditorRan()
        while self._arrived:
            yield self._arrived.popleft()

    def _read_status(self):
        return read_status(self._config, self.cli.pid)

    def _screen(self):
        return self._terminal.text()

    def _write(self, data):
        os.write(self.cli.fileno(), data)


def ask(prompt):
    return m.Ask(prompt=prompt, timeout=None)


def compact():
    return m.Compact(instructions="", timeout=None)


def drafts(cli):
    cli.carry_out(m.SendKeys(keys="half typed", enter=""))
    cli.until(lambda: cli.shows("half typed"))
    for prompt in ("one", "/etc/hosts is a file", "through\tthe editor"):
        cli.carry_out(ask(prompt))


def interrupt(cli):
    cli.model.when("hang").wait_for(threading.Event())
    cli.tell(ask("hang"))
    cli.until(lambda: cli.model.prompts and cli.status.activity == "working")
    cli.carry_out(m.Interrupt())
    cli.carry_out(ask("next"))


def held_back(cli):
    for prompt in ("zero\u200bwidth", "a secret", "next"):
        cli.carry_out(ask(prompt))


def api_failure(cli):
    cli.model.when("bad").fail("bad_request")
    for prompt in ("bad", "next"):
        cli.carry_out(ask(prompt))


def queued_by_a_person(cli):
    release = threading.Event()
    cli.model.when("ours").wait_for(release).reply("For us")
    cli.model.when("theirs").reply("For the person")
    cli.tell(ours := ask("ours"))
    cli.until(lambda: cli.model.prompts)
    cli.cli.send(keys.pasted("theirs") + b"\r")
    cli.until(lambda: cli.shows("queued"))
    release.set()
    cli.finish(ours)
    cli.carry_out(ask("next"))


def permission(cli):
    cli.model.when("write").write("new.txt", "x").reply("Written")
    cli.tell(writing := ask("write"))
    cli.until(lambda: cli.status.activity == "waiting")
    cli.tell(m.SendKeys(keys="1", enter=""))
    cli.finish(writing)


def compaction(cli):
    for order in (compact(), ask("one"), ask("two"), compact(), ask("three")):
        cli.carry_out(order)


def without_hooks(cli):
    for order in (ask("a secret"), ask("a secret too"), ask("one"), ask("two"), compact()):
        cli.carry_out(order)
    cli.carry_out(m.AwaitRest(timeout=None))


SCENARIOS = (
    *(drafts, interrupt, held_back, api_failure),
    *(queued_by_a_person, permission, compaction, without_hooks),
)


def record(scenario, folder):
    with ScriptedModel() as model:
        model.when().reply("Done")
        recorder = Recorder(model, has_hooks=scenario is not without_hooks)
        try:
            recorder.carry_out(m.AwaitReady(trust=True, timeout=None))
            scenario(recorder)
        finally:
            recorder.cli.close(force=True)
    rows = (json.dumps(row, ensure_ascii=False) for row in [recorder.options, *recorder.lines])
    home = str(model.home)
    text = "\n".join(rows).replace(home, "~").replace(re.sub(r"[\W_]", "-", home), "")
    (folder / f"{scenario.__name__}.jsonl").write_text(text + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--into", type=Path, default=FOLDER)
    arguments = parser.parse_args()
    for one in SCENARIOS:
        if one.__name__ in (arguments.names or [one.__name__]):
            record(one, arguments.into)
