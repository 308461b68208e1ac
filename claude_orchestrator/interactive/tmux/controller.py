"""`TmuxController`: launch, prompt, compact and restart a CLI that lives in tmux."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from claude_orchestrator.checking import StrPath, check_positive, check_type, existing_folder
from claude_orchestrator.claude.locate import find_cli
from claude_orchestrator.claude.options.flags import refuse_bypass
from claude_orchestrator.claude.screen import keys
from claude_orchestrator.claude.screen.status import Activity
from claude_orchestrator.errors import Busy, InvalidInput, TmuxError, name_some
from claude_orchestrator.interactive.tmux.pane_cli import (
    PaneCli,
    ancestors,
    find_cli_in,
    not_claude,
    shell_is_listening,
    start_cli,
    status_of,
)
from claude_orchestrator.interactive.tmux.plan import (
    Outcome,
    Plan,
    PlanRunner,
    hand_over,
    start_command,
)
from claude_orchestrator.interactive.tmux.server import Pane, PaneFacts, Tmux
from claude_orchestrator.jobs import locks, store
from claude_orchestrator.jobs.spawn import JOB_MARKER

DEFAULT_TIMEOUT = 3600
_ROWS, _COLUMNS = 40, 120
_WAKE_UP = {
    "restart": "The restart is complete, and your configuration is reloaded. Carry on.",
    "compact": "The compaction is complete. Carry on.",
}
_AUTOPOIESIS = (
    "AUTOPOIESIS is on: if work remains, switch on your looping Stop hook now, so that you keep "
    "going until it is done."
)


class TmuxController:
    """Launches, prompts, compacts or restarts a plain `claude` that runs in tmux.

    It acts only on the tmux session or pane that it was given. Claude can use it on itself, through
    `current`.

    Args:
        target: A tmux session's exact name, or a pane's id such as "%3".
        socket: The path of the tmux server's socket. The default is the one that `tmux` would use.

    Attributes:
        target: The session's name or the pane's id.
    """

    def __init__(self, target: str = "claude", socket: StrPath | None = None) -> None:
        check_type("target", target, str)
        if not (target.strip() and target.isprintable()):
            raise InvalidInput(f"{target!r:.80} is neither a tmux session's name nor a pane's id.")
        self.target = target.strip()
        self._tmux = Tmux(socket)

    @classmethod
    def current(cls) -> Self:
        """Return the controller of the pane that this process runs in.

        Raises:
            TmuxError: This process is not in tmux, or the CLI that started it has no pane of its
                own.
        """
        socket, pane_id = os.environ.get("TMUX", "").rsplit(",", 2)[0], os.environ.get("TMUX_PANE")
        if not (socket and pane_id):
            raise TmuxError(
                "This process is not inside tmux. Start Claude with `claude-orchestrator launch`, "
                "or name a tmux session.",
                code="NOT_IN_TMUX",
            )
        controller = cls(pane_id, socket)
        caller = next(filter(status_of, ancestors()), None)
        # A CLI that another one started inherits the variables, but not the pane.
        if caller and controller._cli().process != caller:
            raise TmuxError(
                f"The CLI that runs this command is not the one in pane {pane_id}, which was left "
                "alone. Only a CLI with a pane of its own can act on itself.",
                code="NOT_IN_TMUX",
            )
        return controller

    @property
    def session_id(self) -> str:
        """The id of the CLI's current conversation."""
        return self._cli().current_status().session_id

    @property
    def status(self) -> Activity:
        """What the CLI is doing. It is "waiting" while a dialog is open."""
        return self._cli().current_status().activity

    @property
    def log_path(self) -> Path:
        """The file in which each step of `send`, `compact` and `restart` is noted."""
        return _log_path(self._chosen()[0])

    def launch(
        self,
        args: Sequence[str] = (),
        *,
        cwd: StrPath | None = None,
        trust: bool = False,
        claude: StrPath | None = None,
        timeout: float | None = 60,
    ) -> None:
        """Start plain `claude` in the target, and return when it is ready for a prompt.

        If the tmux session does not exist it is made, and otherwise it gets a new window. If the
        target is a pane, that must be at a shell's prompt, or dead.

        Args:
            args: The arguments for `claude`. One that bypasses permissions is refused.
            cwd: The folder to start it in. The default is the current one.
            trust: Answer yes if the CLI asks whether you trust the folder.
            claude: The path of the Claude Code program. By default it is looked for.
            timeout: The seconds that the CLI may take to get ready.

        Raises:
            Busy: Claude already runs there, or the pane runs another program.
            NotTrusted: The CLI asks whether you trust the folder, and `trust` is not set.
        """
        check_type("args", args, Sequence[str])
        check_type("trust", trust, bool)
        check_positive("timeout", timeout)
        if "\0" in "".join(args):
            raise InvalidInput("An argument holds a NUL character. Remove it.")
        refuse_bypass(args)
        argv, folder = [find_cli(claude), *args], str(existing_folder("cwd", cwd))
        env = {name: value for name, value in os.environ.items() if name != JOB_MARKER}
        busy = f"Another launch in {self.target!r} is under way. Wait for it."
        lock = locks.holding(f"launch:{self._tmux.socket}:{self.target}", busy)
        with lock, contextlib.ExitStack() as undo:
            pane, in_shell = self._free_pane(undo)
            with pane.staying():
                start_cli(pane, argv, folder, env, in_shell=in_shell, trust=trust, timeout=timeout)
            undo.pop_all()

    def capture(self, history: int = 0) -> str:
        """Return the text that the pane shows, with up to `history` earlier lines before it."""
        check_type("history", history, int)
        if history < 0:
            raise InvalidInput(f"history must be zero or more, not {history}.")
        return self._pane(self._chosen()[0]).screen(history)

    def send(
        self, text: str, *, timeout: float | None = DEFAULT_TIMEOUT, wait: bool = True
    ) -> Outcome:
        """Wait until the running turn has ended, and then submit `text` as a prompt.

        It does not wait for the answer.

        Returns:
            "done" once the CLI has taken the prompt. With `wait=False`, or when called from inside
            that CLI, it returns "scheduled" at once, and a background process does the rest.
        """
        keys.readable("prompt", text)
        return self._do(Plan(action="send", message=text, timeout=timeout), wait)

    def compact(
        self,
        instructions: str = "",
        *,
        message: str | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        wait: bool = True,
    ) -> Outcome:
        """Wait until the running turn has ended, and then compact the conversation.

        Args:
            instructions: What the summary should keep or stress.
            message: A prompt to send afterwards. By default there is none, unless this is called
                from inside that CLI, which is then told to carry on. "" never sends one.
            timeout: The most seconds for all of this.
            wait: With False, a background process does the work. That is always so when this is
                called from inside that CLI.

        Returns:
            "done", "unneeded" if there was too little to compact, or "scheduled" if a background
            process has taken over.
        """
        check_type("message", message, str | None)
        text = "" if instructions == "" else keys.readable("instruction", instructions)
        if message is None:
            message = _WAKE_UP["compact"] if self._cli().is_our_ancestor() else ""
        plan = Plan(action="compact", instructions=text, message=_wake(message), timeout=timeout)
        return self._do(plan, wait)

    def restart(
        self,
        message: str | None = None,
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        wait: bool = True,
    ) -> Outcome:
        """Wait until the running turn has ended, and then resume the conversation in a new CLI.

        Use it to make the CLI read its settings and start its MCP servers again. The new one has
        the old one's flags, permission mode, model and effort.

        Args:
            message: A prompt to send afterwards. The default tells Claude to carry on, and "" sends
                none.
            timeout: The most seconds for all of this.
            wait: With False, a background process does the work. That is always so when this is
                called from inside that CLI.

        Returns:
            "done", or "scheduled" if a background process has taken over.
        """
        check_type("message", message, str | None)
        text = _wake(_WAKE_UP["restart"] if message is None else message)
        return self._do(Plan(action="restart", message=text, timeout=timeout), wait)

    def __repr__(self) -> str:
        return f"TmuxController({self.target!r}, socket={self._tmux.socket!r})"

    def _do(self, plan: Plan, wait: bool) -> Outcome:
        check_positive("timeout", plan.timeout)
        check_type("wait", wait, bool)
        facts, cli = self._chosen()
        if cli is None:
            raise not_claude(repr(self.target))
        if plan.message:
            plan = plan.replace(
                message=keys.checked_prompt(plan.message, Path(cli.current_status().cwd))
            )
        if plan.action == "restart":
            _check_restartable(cli)
        log = _log_path(facts)
        busy = f"Another action on pane {facts.id} is under way. Wait for it; see {log}."
        with locks.holding(f"pane:{facts.server_pid}:{facts.id}", busy, wait=1) as lock:
            # From inside, the turn that we would wait for is waiting for us.
            if not wait or cli.is_our_ancestor():
                hand_over(cli, plan, log, lock)
                return "scheduled"
            return PlanRunner(cli, plan, log).carry_out()

    def _matching(self, panes: list[PaneFacts]) -> list[PaneFacts]:
        return [pane for pane in panes if self.target in (pane.id, pane.session_name)]

    def _missing(self, panes: list[PaneFacts]) -> TmuxError:
        names = name_some(dict.fromkeys(pane.session_name for pane in panes)) or "none"
        return TmuxError(
            f"No such {'pane' if self.target[0] == '%' else 'session'} in tmux: {self.target!r}. "
            f"The sessions are: {names}. Name one exactly, or start it with launch().",
            code="TMUX_SESSION_NOT_FOUND",
        )

    def _chosen(self) -> tuple[PaneFacts, PaneCli | None]:
        """The target's pane that runs Claude, else its active pane."""
        everything = self._tmux.panes()
        if not (panes := self._matching(everything)):
            raise self._missing(everything)
        running = self._clis(panes)
        if len(running) > 1:
            raise TmuxError(
                f"Claude runs in several panes of {self.target!r}: "
                f"{name_some(facts.id for facts, _ in running)}. Name one by its id.",
                code="PANE_AMBIGUOUS",
            )
        return running[0] if running else (max(panes, key=lambda facts: facts.active), None)

    def _clis(self, panes: list[PaneFacts]) -> list[tuple[PaneFacts, PaneCli]]:
        found = ((p, find_cli_in(self._pane(p), p.pid)) for p in panes if not p.dead)
        return [(facts, cli) for facts, cli in found if cli]

    def _cli(self) -> PaneCli:
        if cli := self._chosen()[1]:
            return cli
        raise not_claude(repr(self.target))

    def _pane(self, facts: PaneFacts) -> Pane:
        return Pane(self._tmux, facts.id, facts.server_pid)

    def _free_pane(self, undo: contextlib.ExitStack) -> tuple[Pane, bool]:
        """Where to launch, and whether a shell listens there. A new pane is closed by `undo`."""
        everything = self._tmux.panes()
        panes = self._matching(everything)
        if self._clis(panes):
            raise Busy(f"Claude already runs in {self.target!r}. Use it, or name another session.")
        if not self.target.startswith("%"):
            if panes:
                pane = self._tmux.new_window(panes[0].session_id)
            else:
                pane = self._tmux.new_session(self.target, _ROWS, _COLUMNS)
            undo.callback(pane.close)
            return pane, False
        if not panes:
            raise self._missing(everything)
        if not (panes[0].dead or shell_is_listening(panes[0].pid)):
            raise Busy(f"Pane {self.target} runs another program. End it, or name a session.")
        return self._pane(panes[0]), not panes[0].dead


def _check_restartable(cli: PaneCli) -> None:
    if job_id := cli.env.get(JOB_MARKER):
        raise TmuxError(
            f"This CLI belongs to the job {job_id}, which ends when the CLI does. Stop that "
            "session, and start another with `resume`.",
            code="RESTART_FAILED",
        )
    start_command(cli)


def _wake(message: str) -> str:
    reminds = message and os.environ.get("AUTOPOIESIS", "").strip() == "1"
    return f"{message} {_AUTOPOIESIS}" if reminds else message


def _log_path(facts: PaneFacts) -> Path:
    return store.area("tmux") / f"{facts.server_pid}-{facts.id[1:]}.log"
