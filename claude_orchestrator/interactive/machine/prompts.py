"""What follows the submission of a prompt, and of /compact."""

from __future__ import annotations

import re
from itertools import zip_longest

from claude_orchestrator.claude.screen import dialogs, keys
from claude_orchestrator.claude.screen.visible import without_invisibles
from claude_orchestrator.claude.stream import transcript
from claude_orchestrator.claude.stream.turn import api_failure
from claude_orchestrator.errors import Busy, OrchestratorError, SessionError
from claude_orchestrator.interactive.machine import timing
from claude_orchestrator.interactive.machine.cli import Cli, Turn, stop_failure
from claude_orchestrator.interactive.machine.messages import (
    Accepted,
    Ask,
    CheckPrompt,
    Compact,
    LeaveForMod,
    LoadByEditor,
    Payload,
    TakeSnapshot,
)
from claude_orchestrator.interactive.machine.operations import State
from claude_orchestrator.interactive.machine.submitting import Submitting, interrupted
from claude_orchestrator.text import printable

# How often the screen is read during waits that may be long.
_GLANCE_SECONDS, _COMPACTION_GLANCE_SECONDS = 1.0, 0.2


class Asking(Submitting[Ask]):
    """With hooks, the CLI shows us the prompt before the model gets it, and we follow its turn."""

    def __init__(self, cli: Cli, order: Ask) -> None:
        super().__init__(cli, order, order.prompt)
        self.has_editor_run = False
        self._uses_mod = False
        self._needs_snapshot = cli.has_hooks
        self._turn: Turn | None = None
        self._is_in_transcript = False
        self._refusal: OrchestratorError | None = None

    def awaits(self, received: str) -> bool:
        """Whether this is our prompt, if perhaps altered, and not one that a person sent."""
        if self.state != self.submitted or self._turn or self.error:
            return False
        letters = _letters(received)
        is_ours = any(_letters(text) in letters for text in {self._text, self._typed})
        return is_ours or "[Image #" in received

    def judge(self, received: str, turn: Turn) -> OrchestratorError | None:
        """Begin the turn, or return why the prompt must be held back."""
        cli = self._cli
        # A blocked prompt would join the draft in the box. An interrupted one does not.
        if self.stop_reason and not cli.draft:
            self.error = self.stop_reason
        elif cli.turn:
            self.error = Busy(
                "Someone else's prompt came first, so this one was withdrawn. Ask again."
            )
        else:
            self.error = _alteration(self._text, received)
        if not self.error:
            self._turn = cli.turn = turn
            cli.actions.append(Accepted(turn.prompt_id))
        return self.error

    def queued(self) -> State | None:
        # The work of a turn that a person began since the snapshot is not ours.
        self._needs_snapshot |= self._cli.has_hooks and self._cli.activity() != "idle"
        return super().queued()

    def snapshotting(self) -> State | None:
        if not self._cli.look():
            return None
        self._needs_snapshot = False
        return self.queued

    def loading(self) -> State | None:
        cli = self._cli
        if not cli.look():
            return None
        is_loaded = self.has_editor_run and cli.box not in (None, "", self._box_before)
        if is_loaded and cli.open_dialog() is None:
            return self._enter(b"")
        if self._waited >= timing.CONFIRM:
            raise SessionError(
                "The CLI did not load the prompt through its editor, so it was not submitted. "
                f"Check that programs may run in the temporary folder (TMPDIR). {cli.shown()}",
                code="PROMPT_NOT_ACCEPTED",
            )
        return None

    def submitted(self) -> State | None:
        cli = self._cli
        if self._turn:
            return self.running
        if not cli.has_hooks and cli.look():
            self.error = self._refusal
            if self._is_in_transcript and not self.error:
                return self.restoring
        if self.error:
            return self.awaiting_return
        if self._waited >= timing.CONFIRM and cli.look():
            # With its hooks silenced, the CLI may be working on it all the same.
            return self._abandon(self._not_accepted("the prompt"))
        return None

    def running(self) -> State | None:
        if self._cli.turn is not self._turn:
            return self.stopped
        if self._cli.look(every=_GLANCE_SECONDS) and (dead_end := self._dead_end()):
            self.give_up(dead_end)
        return self.escaping if self.stop_reason else None

    def stopped(self) -> State | None:
        turn = self._turn
        if turn is None:
            return self.clearing
        if failure := turn.failure():
            raise failure
        if turn.is_answered():
            self.value = turn.text()
            return self.restoring
        if not self._cli.look():
            return None
        self.error = self.stop_reason or self._refusal or interrupted()
        return self.awaiting_return if self._refusal else self.clearing

    def _make_room(self) -> State:
        """The snapshot may fail, so it comes before any keys that are not easily undone."""
        cli, order = self._cli, self.order
        self._uses_mod = cli.has_mod and keys.needs_mod(order.prompt)
        self._text = order.prompt if self._uses_mod else order.escaped or order.prompt
        self._typed = keys.STAND_IN if self._uses_mod else self._text
        self._uses_editor = cli.has_hooks and keys.needs_editor(self._typed)
        if not (self._needs_snapshot and (cli.box or self._uses_editor)):
            return super()._make_room()
        cli.act(TakeSnapshot(self._deadline))
        return self.snapshotting

    def _submit(self, first: bytes) -> State:
        cli = self._cli
        cli.actions.append((LeaveForMod if self._uses_mod else CheckPrompt)(self._text))
        if not self._uses_editor:
            return super()._submit(first)
        self._box_before = cli.box
        cli.actions.append(LoadByEditor(self._text))
        return self.loading

    def _enter(self, typed: bytes) -> State:
        following = super()._enter(typed)
        if self._needs_snapshot:
            # It overlaps with the CLI's own work. The model gets nothing until we answer the hook.
            self._cli.actions.append(TakeSnapshot(self._deadline))
        return following

    def _take_entry(self, entry: transcript.Entry) -> None:
        self._is_in_transcript |= transcript.is_prompt(entry)
        self._refusal = self._refusal or transcript.hook_refusal(entry)

    def _dead_end(self) -> OrchestratorError | None:
        """Why the turn will not end by itself."""
        cli = self._cli
        if dialogs.is_rejected_again(cli.screen):
            return api_failure("The API rejects the credentials (401).", None, 401)
        unanswered = min(cli.lasted("waiting"), cli.now - cli.last_hook)
        if cli.has_person or cli.undecided or unanswered < timing.UNANNOUNCED_DIALOG:
            return None
        return SessionError(
            "The CLI opened a dialog that only a person can answer, so the turn was interrupted. "
            f"Use another permission_mode, or tmux=True. {cli.shown()}",
            code="DIALOG_OPEN",
        )


class Compacting(Submitting[Compact]):
    """The outcome is told by the hooks if there are any, and by the transcript."""

    def __init__(self, cli: Cli, order: Compact) -> None:
        super().__init__(cli, order, f"/compact {order.instructions}")
        self._has_begun = False
        self._is_compacted = False
        self._failure: OrchestratorError | None = None
        self._output = ""

    def hear(self, hook: Payload) -> None:
        event = hook.get("hook_event_name")
        self._has_begun |= event == "PreCompact" and self.state == self.submitted
        if self._has_begun:
            self._is_compacted |= event == "PostCompact"
            self._failure = stop_failure(hook) if event == "StopFailure" else self._failure

    def submitted(self) -> State | None:
        cli = self._cli
        # In a conversation with nothing in it, no hook fires.
        cli.look(every=_COMPACTION_GLANCE_SECONDS)
        if self._has_begun or self._output or not cli.has_hooks:
            cli.actions.append(Accepted())
            return self.running
        if self._waited >= timing.CONFIRM and cli.look():
            raise self._not_accepted("/compact")
        return None

    def running(self) -> State | None:
        cli = self._cli
        cli.look(every=_COMPACTION_GLANCE_SECONDS)
        has_ended = self._is_compacted or self._failure or self._output
        quiet = min(cli.lasted("idle"), cli.now - cli.last_hook, self._waited)
        if has_ended and (cli.activity() != "working" or self.stop_reason or not cli.has_hooks):
            return self.stopped
        if quiet > (timing.IDLE_UNASKED if cli.has_hooks else timing.CONFIRM):
            return self.stopped
        return self._abandon(self.stop_reason) if self.stop_reason else None

    def stopped(self) -> State | None:
        cli = self._cli
        if self._is_compacted:
            self.value, self.error = True, None
            return self.restoring
        if self.error:
            return self.clearing
        if self._failure:
            raise self._failure
        if not cli.look():
            return None
        # The screen may still show what an earlier /compact said.
        if transcript.had_too_little(self._output or cli.screen.rpartition("/compact")[2]):
            self.value = False
            return self.restoring
        raise SessionError(
            f"The CLI did not compact. Try again. {printable(self._output) or cli.shown()}",
            code="COMPACT_FAILED",
        )

    def _take_entry(self, entry: transcript.Entry) -> None:
        self._is_compacted |= transcript.is_compaction(entry)
        self._output += transcript.command_output(entry) or ""


def _alteration(sent: str, received: str) -> SessionError | None:
    wanted, got = keys.canonical(sent), keys.canonical(received)
    if wanted == got:
        return None
    at = next(n for n, (a, b) in enumerate(zip_longest(wanted, got)) if a != b)
    return SessionError(
        f"The CLI altered the prompt at position {at}, from {wanted[at : at + 20]!a} to "
        f"{got[at : at + 20]!a}, so it was withdrawn. Change that part, or use run(), which takes "
        "any text.",
        code="PROMPT_ALTERED",
    )


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", keys.canonical(without_invisibles(text)))
