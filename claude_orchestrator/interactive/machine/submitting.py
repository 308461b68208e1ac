"""The operations that wait for an idle CLI, and the one way in which text is submitted to it.

    start -> queued -> awaiting_box -> stashing -> loading -> submitted -> running
                                                                              |
             done <- cleared <- clearing <- awaiting_return <- stopped <- escaping
               ^--------------------- restoring <-----------------'

As a rule one write sets the draft aside, pastes the text and submits it, so that no key of a person
can come between. States that are not needed are passed over. `prompts.py` has those that differ
with the text.
"""

from __future__ import annotations

import math
from typing import TypeVar

from claude_orchestrator.claude.screen import dialogs, keys
from claude_orchestrator.claude.screen.bindings import key_rebound
from claude_orchestrator.claude.stream.transcript import Entry
from claude_orchestrator.errors import (
    Busy,
    Cancelled,
    DeadlineExceeded,
    OrchestratorError,
    SessionError,
)
from claude_orchestrator.interactive.machine import timing
from claude_orchestrator.interactive.machine.cli import Cli
from claude_orchestrator.interactive.machine.messages import (
    AwaitRest,
    EntrySeen,
    IdleOrder,
)
from claude_orchestrator.interactive.machine.operations import Operation, State

OrderT = TypeVar("OrderT", bound=IdleOrder, covariant=True)

_SPECIAL = ("/", "!")


class IdleOperation(Operation[OrderT]):
    """Waits for anyone else's turn to end, under the order's timeout.

    Attributes:
        stop_reason: Why it is to be given up, once it is.
    """

    _IDLENESS = timing.SETTLED

    def __init__(self, cli: Cli, order: OrderT) -> None:
        super().__init__(cli, order)
        self.stop_reason: OrchestratorError | None = None
        began = cli.now if order.began is None else order.began
        self._deadline = began + (order.timeout or math.inf)

    def give_up(self, reason: OrchestratorError) -> None:
        self.stop_reason = self.stop_reason or reason

    def check_time(self) -> None:
        if self._cli.now >= self._deadline:
            self.give_up(DeadlineExceeded(self._lateness()))

    def start(self) -> State | None:
        if self.order.refuses_dialog and self._cli.open_dialog() is not None:
            if not self._cli.look():
                return None
            self._refuse_dialog()
        return self.queued

    def queued(self) -> State | None:
        if self.stop_reason:
            raise self.stop_reason
        return self._when_idle() if self._cli.activity() == "idle" else None

    def _when_idle(self) -> State | None:
        raise NotImplementedError

    def _refuse_dialog(self) -> None:
        """Raise if a dialog is open, since Enter would answer it."""
        cli = self._cli
        if cli.status and cli.status.activity == "waiting":
            raise Busy(
                f"The CLI is waiting for an answer ({cli.status.waiting_for}), so nothing was "
                f"typed. Answer or close the dialog first. {cli.shown()}",
                code="DIALOG_OPEN",
            )

    def _lateness(self) -> str:
        timeout, is_queued = f"{self.order.timeout:g} s", self.state in (self.start, self.queued)
        if self._cli.has_hooks:
            what = "The request was still queued" if is_queued else "The turn was interrupted"
            return (
                f"{what} at its timeout of {timeout}. The session can be used again; raise "
                "`timeout` if the work needs longer."
            )
        if not is_queued:
            what = "The compaction had not ended"
        elif self._cli.lasted("idle") < 0:
            what = "The turn had not ended"
        else:
            what = f"The CLI had not idled for {self._IDLENESS:g} s"
        return f"{what} after {timeout}, so nothing more was done. Raise `timeout`."


class Resting(IdleOperation[AwaitRest]):
    """Waits longer than a prompt does, since a restart that came early would cut a turn short."""

    _IDLENESS = timing.SURELY_SETTLED

    def _when_idle(self) -> State | None:
        return self.done if self._cli.lasted("idle") >= self._IDLENESS else None


class Submitting(IdleOperation[OrderT]):
    """Sets a person's draft aside, submits its text, and leaves nothing of that in the box."""

    def __init__(self, cli: Cli, order: OrderT, text: str) -> None:
        super().__init__(cli, order)
        # What the model is to get, and what goes into the box for it.
        self._text = self._typed = text
        self._uses_editor = False
        self._draft = ""
        self._has_stashed = self._is_draft_back = False
        self._patient_until = math.inf
        self._submitted_at = math.inf

    def read(self, seen: EntrySeen) -> None:
        # The file lags, and a fork copies the whole conversation into it.
        if seen.made >= self._submitted_at:
            self._take_entry(seen.entry)

    def awaiting_box(self) -> State | None:
        """The screen may be late with the last draft, and a person may be typing the next."""
        cli = self._cli
        if self.stop_reason:
            raise self.stop_reason
        if cli.activity() == "working":
            return self.queued
        if not cli.look():
            return None
        is_missing = not cli.box if cli.draft else cli.box is None
        if (is_missing or cli.shows_gone_text()) and self._waited < timing.REDRAW:
            return None
        # Setting a draft aside moves its cursor to the end.
        self._patient_until = min(self._patient_until, cli.now + timing.MOST_TYPING)
        if cli.is_being_typed_in() and cli.now < self._patient_until:
            return None
        return self._make_room()

    def stashing(self) -> State | None:
        cli = self._cli
        if not cli.look() or (cli.box == self._draft and self._waited < timing.REDRAW):
            return None
        # What does not go away is the CLI's own suggestion, which typing replaces.
        cli.draft = "" if cli.box == self._draft else self._draft
        self._has_stashed = bool(cli.draft)
        return self._submit_if_safe(b"")

    def submitted(self) -> State | None:
        raise NotImplementedError

    def restoring(self) -> State | None:
        """The CLI does not bring back a draft that starts with "/" or "!" by itself."""
        cli = self._cli
        if not cli.draft.startswith(_SPECIAL):
            return self.done
        if not cli.look():
            return None
        if cli.box != "" or not dialogs.has_stash(cli.screen):
            return self.done
        if self._waited < timing.REDRAW:
            return None
        cli.write(keys.STASH)
        return self.done

    def awaiting_return(self) -> State | None:
        """The CLI puts a blocked prompt back into the box, where it would pass for a draft."""
        cli = self._cli
        if not cli.look():
            return None
        # Status and screen may both still be those from before our Enter.
        is_idle_again = 0 <= cli.lasted("idle") < cli.now - self._submitted_at
        is_back = is_idle_again and cli.box not in (None, "", cli.draft)
        # A late screen shows the paste, then an empty box, and only then the prompt's return. So
        # the box is judged when it may be cleared, and not before.
        if not (is_back and cli.may_clear()) and self._waited < timing.APPEAR:
            return None
        # A draft is back too, in the lines above, which may have scrolled out of sight. If there
        # are none, it was only the CLI's own suggestion.
        has_draft = cli.draft and self._is_draft_back and "\n" in (cli.box or "")
        return self.done if has_draft else self.clearing

    def clearing(self) -> State | None:
        cli = self._cli
        if not cli.look():
            return None
        if not self._is_only_ours():
            return self.done
        if not cli.may_clear():
            return None
        # A person may have begun a turn meanwhile, which Ctrl-C would interrupt.
        if cli.turn or cli.lasted("idle") < 0:
            return self.done
        cli.write(keys.CLEAR)
        cli.cleared_at = cli.now
        cli.note_gone(self._text)
        cli.note_gone(self._typed)
        return self.cleared

    def cleared(self) -> State | None:
        cli = self._cli
        if not cli.look() or (self._is_only_ours() and self._waited < timing.REDRAW):
            return None
        cli.cleared_at = cli.now
        return self.done

    def _when_idle(self) -> State:
        return self.awaiting_box

    def _take_entry(self, entry: Entry) -> None:
        raise NotImplementedError

    def _is_only_ours(self) -> bool:
        """A prompt that is blocked comes back as it was typed, and an interrupted one as it was."""
        return self._cli.holds_only(self._typed) or self._cli.holds_only(self._text)

    def _make_room(self) -> State:
        cli = self._cli
        cli.draft, self._draft = "", cli.box or ""
        self._refuse_rebound_keys()
        # In these cases the screen must show what Ctrl-S has done, before anything is pasted.
        is_unsure = dialogs.has_stash(cli.screen) or self._draft.startswith(_SPECIAL)
        is_unsure |= bool(cli.rebound & {"ctrl+s", "backspace"})
        if self._draft and (is_unsure or self._uses_editor):
            cli.write(keys.STASH)
            return self.stashing
        # A person's first letters may be on their way to a box that looks empty.
        self._has_stashed = bool(self._draft or cli.has_person) and not (
            is_unsure or self._uses_editor
        )
        cli.draft = self._draft
        return self._submit_if_safe(keys.SET_ASIDE if self._has_stashed else b"")

    def _refuse_rebound_keys(self) -> None:
        rebound = self._cli.rebound
        if "ctrl+x enter" in rebound:
            raise key_rebound("ctrl+x enter", "submit a prompt")
        if "ctrl+s" in rebound and self._draft:
            raise key_rebound("ctrl+s", "set a draft aside", ", or empty the input box")
        if "ctrl+g" in rebound and self._uses_editor:
            raise key_rebound("ctrl+g", "load this prompt", ", or use run()")

    def _submit_if_safe(self, first: bytes) -> State:
        cli = self._cli
        if cli.box is None or cli.box.startswith("!"):
            raise SessionError(
                "The CLI shows no input box for prompts, so nothing was typed. Close what is open "
                f"in it. {cli.shown()}",
                code="NO_INPUT_BOX",
            )
        self._refuse_dialog()
        return self._submit(first)

    def _submit(self, first: bytes) -> State:
        return self._enter(first + keys.pasted(self._typed))

    def _enter(self, typed: bytes) -> State:
        self._submitted_at = self._cli.now
        self._cli.note_gone(self._typed)
        # After a "/" the CLI keeps the draft until it is idle, and for good if a person types.
        is_kept = self._has_stashed and self._typed.lstrip().startswith("/")
        restore = keys.STASH if is_kept and self._cli.has_person else b""
        self._is_draft_back = bool(restore) or not is_kept
        self._cli.write(typed + keys.SUBMIT + restore)
        return self.submitted

    def _abandon(self, error: OrchestratorError) -> State:
        """Stop what we began. Without hooks, the turn that runs may be someone else's."""
        self.error = error
        return self.escaping if self._cli.has_hooks else self.done

    def _not_accepted(self, what: str) -> SessionError:
        cli = self._cli
        advice = (
            "Check that managed settings allow hooks." if cli.has_hooks else "Look at the pane."
        )
        return SessionError(
            f"The CLI did not confirm {what} within {timing.CONFIRM:g} s. It is not typed again. "
            f"{advice} {cli.shown()}",
            code="PROMPT_NOT_ACCEPTED",
        )


def interrupted() -> Cancelled:
    return Cancelled("The turn was interrupted. The session can be used again.", code="INTERRUPTED")
