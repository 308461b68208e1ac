"""What holds for any events in any order, even those that no CLI would give."""

import random
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from claude_orchestrator.claude.screen import keys
from claude_orchestrator.errors import TmuxError
from claude_orchestrator.interactive.machine import messages as m
from claude_orchestrator.jobs.state import Order
from tests.interactive.machine.harness import DIALOG, Harness, box

TEXTS = ("one", "two", "by\teditor")
HOOKS = ("UserPromptSubmit",) * 3 + ("Stop", "StopFailure", "PermissionRequest", "PreCompact")
ENTRIES = (
    {"type": "user", "message": {"content": "one"}},
    {"type": "assistant", "message": {"content": [{"type": "text", "text": "Done"}]}},
    {"promptSubmitEnding": {"ending": {"kind": "blocked_by_hook"}}},
    {"subtype": "compact_boundary"},
)


class CheckedHarness(Harness):
    """Checks each key against what the machine had been told when it chose it."""

    def __init__(self, **options):
        super().__init__(**options)
        self.told = []
        self.has_hooks = options["has_hooks"]
        self._activity = None

    def tell(self, event):
        self.told.append(event)
        if isinstance(event, m.StatusSeen):
            self._activity = event.activity
        actions = super().tell(event)
        for action in actions:
            if isinstance(action, m.Write):
                self._check(action.keys, event)
        return actions

    def _check(self, data, event):
        assert isinstance(event, m.Tick | m.ScreenSeen)
        if keys.SUBMIT in data:
            assert self._activity != "waiting" and event.text != DIALOG
        elif data == keys.ESCAPE:
            assert self._activity != "idle" and self.has_hooks
        elif data == keys.CLEAR:
            assert self._activity == "idle" and event.text not in (DIALOG, box(), box("draft"))


def do_something(cli, chance):
    text, timeout = chance.choice(TEXTS), chance.choice([0.5, 5, 40])
    match chance.randrange(14):
        case 0 | 1:
            cli.tell(m.Ask(prompt=text, timeout=timeout))
        case 2:
            compact = m.Compact(instructions="", timeout=timeout)
            others = [compact, m.AwaitRest(timeout=timeout), m.SendKeys(keys="1", enter="")]
            interrupts = [m.Interrupt(), m.Interrupt(request_id="")]
            cli.tell(chance.choice([*others, *interrupts] if cli.has_hooks else others))
        case 3 | 4 if cli.has_hooks:
            cli.hook(chance.choice(HOOKS), prompt=text, prompt_id=chance.choice(TEXTS))
        case 5 | 6:
            cli.status(chance.choice(["idle", "idle", "working", "waiting"]))
        case 7 | 8:
            cli.screen = chance.choice([box(), box(), box(text), box(text), box("draft"), DIALOG])
        case 9:
            cli.entry(chance.choice(ENTRIES))
        case 10:
            failure = m.Failed(m.Write(b""), TmuxError("It is gone."))
            cli.tell(chance.choice([m.EditorRan(), m.EditorRan(), m.ModLoaded(), failure]))
        case _:
            for _ in range(3):
                cli.tick()
                cli.now += chance.choice([0, 0, 0.1, 0.5])


@pytest.mark.parametrize("has_hooks", [True, False])
@given(seed=st.integers(), has_person=st.booleans())
def test_no_key_does_harm_and_nothing_is_left_waiting(has_hooks, has_person, seed):
    cli = CheckedHarness(has_hooks=has_hooks, has_person=has_person, is_ready=True)
    chance = random.Random(seed)
    cli.status("idle")
    for _ in range(150):
        do_something(cli, chance)
    orders = Counter(id(event) for event in cli.told if isinstance(event, Order))
    cli.screen = box()
    cli.status("idle")

    for _ in range(200):
        cli.tick()
        cli.now += 0.5
    assert Counter(id(action.order) for action in cli.actions(m.Finish | m.PassKeys)) == orders
    asked = ("UserPromptSubmit", "PermissionRequest")
    hooks = [event for event in cli.told if isinstance(event, m.Hook)]
    held = [hook.name for hook in hooks if hook.payload["hook_event_name"] in asked]
    assert [answer.name for answer in cli.actions(m.AnswerHook)] == held
    assert all(later - earlier > 0.6 for earlier, later in pairwise(cli.times_of(keys.CLEAR)))
