"""What goes into the machine, as orders and other events, and what comes out of it, as actions.

All times are seconds on the clock that `Machine.handle` is given.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from claude_orchestrator.claude.screen.bindings import Key
from claude_orchestrator.claude.screen.status import Activity
from claude_orchestrator.claude.stream.transcript import Entry
from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.jobs.state import Order

Payload: TypeAlias = dict[str, Any]


class AwaitReady(Order):
    """The CLI has been started. Wait for its input box, and with `trust` accept that dialog."""

    do: str = "await_ready"
    trust: bool
    timeout: float | None


class IdleOrder(Order):
    """An order that waits for the CLI to be idle. Only one is taken at a time.

    Attributes:
        began: When `timeout` began to count, if that was before the order arrived.
        refuses_dialog: Fail if a dialog is open at first, and do not wait for it to close.
    """

    timeout: float | None
    began: float | None = None
    refuses_dialog: bool = True


class Ask(IdleOrder):
    """Submit a prompt. The value is the reply, or without hooks None once the CLI has taken it.

    Attributes:
        escaped: What to type in its place if our mod is missing, where the two differ.
    """

    do: str = "ask"
    prompt: str
    escaped: str = ""
    request_id: str = ""


class Compact(IdleOrder):
    """The value is False if there was too little to compact."""

    do: str = "compact"
    instructions: str


class AwaitRest(IdleOrder):
    """Wait until no queued prompt can be about to start."""

    do: str = "await_rest"


class Interrupt(Order):
    """With `request_id`, it gives up that request if it is still open, and nothing else."""

    do: str = "interrupt"
    request_id: str | None = None


class SendKeys(Order):
    do: str = "send"
    keys: str
    enter: str


class ShowScreen(Order):
    do: str = "screen"


@dataclass
class Hook:
    """The CLI holds a prompt or a permission until the hook of this `name` is answered."""

    name: str
    payload: Payload


@dataclass
class StatusSeen:
    activity: Activity
    since: float
    waiting_for: str = ""


@dataclass
class EntrySeen:
    """An entry of the transcript, and when the CLI made it."""

    entry: Entry
    made: float


@dataclass
class KeysRebound:
    """These keys, and no others, do not have their usual meaning."""

    keys: frozenset[Key]


@dataclass
class Tick:
    """All hooks and statuses up to now have been told, so it is safe to decide."""


@dataclass
class ScreenSeen:
    """The answer to `Look`. It is also a tick, and the transcript has been told up to now."""

    text: str


@dataclass
class EditorRan:
    """The text of `LoadByEditor` has been handed to the CLI."""


@dataclass
class ModLoaded:
    """Our mod runs in the CLI, so `LeaveForMod` works."""


@dataclass
class Decided:
    """The answer to `AskCaller`."""

    name: str
    decision: Payload


@dataclass
class Exited:
    """The CLI has ended."""


@dataclass
class Failed:
    """The action could not be carried out, and those that came with it were dropped."""

    action: Action
    error: OrchestratorError


@dataclass
class Look:
    """Read the transcript and the screen, which cost too much to read at every tick."""


@dataclass
class Write:
    keys: bytes


@dataclass
class CheckPrompt:
    """Fail if the text now mentions a file that exists."""

    text: str


@dataclass
class LoadByEditor:
    """Put the text in the box through the CLI's Ctrl-G."""

    text: str


@dataclass
class LeaveForMod:
    """Put the text where our mod finds it, when it is given the stand-in."""

    text: str


@dataclass
class TakeSnapshot:
    """Note the files before the next event is told. Fail if it is still going on at `until`."""

    until: float


@dataclass
class AnswerHook:
    name: str
    output: Payload


@dataclass
class AskCaller:
    """Have `approve` decide on the call."""

    name: str
    call: Payload


@dataclass
class Accepted:
    """The CLI has taken the prompt of the `Ask`, or has been given the `Compact`."""

    prompt_id: object = None


@dataclass
class PassKeys:
    """Write the order's keys, and answer it."""

    order: SendKeys


@dataclass
class Finish:
    order: Order
    value: object = None
    error: OrchestratorError | None = None


Event: TypeAlias = (
    Order
    | Hook
    | StatusSeen
    | EntrySeen
    | KeysRebound
    | Tick
    | ScreenSeen
    | EditorRan
    | ModLoaded
    | Decided
    | Exited
    | Failed
)
Action: TypeAlias = (
    Look
    | Write
    | CheckPrompt
    | LoadByEditor
    | LeaveForMod
    | TakeSnapshot
    | AnswerHook
    | AskCaller
    | Accepted
    | PassKeys
    | Finish
)
# The actions whose failure is one of their order, and is told as `Failed`.
Fallible = CheckPrompt | Write | LoadByEditor | LeaveForMod | TakeSnapshot
