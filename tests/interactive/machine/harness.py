"""A machine on a clock that the test moves, with a screen that the test draws."""

from claude_orchestrator.claude.screen import keys
from claude_orchestrator.claude.screen.dialogs import POINTER
from claude_orchestrator.interactive.machine import messages as m
from claude_orchestrator.interactive.machine.machine import Machine

STEP = 0.02
DIALOG = f"Do you want to create new.txt?\n{POINTER} 1. Yes\n  2. No\n\nEsc to cancel"


def box(text=""):
    return f"───\n{POINTER} {text}\n───"


def entered(text):
    """The one write that submits the text where a person may be typing."""
    restore = keys.STASH if text.startswith("/") else b""
    return keys.SET_ASIDE + keys.pasted(text) + keys.SUBMIT + restore


def outcome_of(finish):
    return finish.error.code if finish.error else finish.value


class Harness:
    """Tells events in the order in which `Runner` does, and keeps the actions with their times."""

    def __init__(self, **options):
        self.now = 0.0
        self.screen = ""
        self.unread = []
        self.log = []
        self.machine = Machine(self.now, **options)

    def tell(self, event):
        actions = self.machine.handle(self.now, event)
        self.log += [(self.now, action) for action in actions if action != m.Look()]
        return actions

    def tick(self):
        if m.Look() in self.tell(m.Tick()):
            entries, self.unread = self.unread, []
            for event in [*entries, m.ScreenSeen(self.screen)]:
                self.tell(event)
        self.now += STEP

    def wait(self, seconds):
        for _ in range(round(seconds / STEP)):
            self.tick()

    def wait_until(self, condition):
        give_up = self.now + 60
        while not condition():
            assert self.now < give_up, f"It never came true: {self.log}"
            self.tick()

    def status(self, activity):
        self.tell(m.StatusSeen(activity, self.now))

    def hook(self, event, **payload):
        self.tell(m.Hook(str(len(self.log)), {"hook_event_name": event, **payload}))

    def entry(self, entry):
        self.unread.append(m.EntrySeen(entry, self.now))

    def actions(self, kind):
        return [action for _, action in self.log if isinstance(action, kind)]

    def times_of(self, data):
        return [time for time, action in self.log if action == m.Write(data)]

    @property
    def keys(self):
        return [write.keys for write in self.actions(m.Write)]

    @property
    def outcomes(self):
        """The value or the error's code of each order that has finished."""
        return list(map(outcome_of, self.actions(m.Finish)))
