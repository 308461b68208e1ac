"""Creating a cloud session, inside the keeper. The CLI does that only on a terminal."""

from __future__ import annotations

import time
from pathlib import Path

from claude_orchestrator import errors
from claude_orchestrator.claude.locate import spawn_failed
from claude_orchestrator.claude.screen.cloud_output import Creation, cloud_failure, read_creation
from claude_orchestrator.claude.screen.dialogs import STILL_SECONDS, Dialog, find_dialog, squeezed
from claude_orchestrator.claude.screen.trust import TrustKeys
from claude_orchestrator.cloud.cache import fresh_clone, write_record
from claude_orchestrator.cloud.calls import EXIT_GRACE_SECONDS, record_call
from claude_orchestrator.cloud.spec import CacheUse, CloudKeeper
from claude_orchestrator.terminal.pty import spawn_on_pty
from claude_orchestrator.terminal.screen import Screen

# Large, so that no line that we need is wrapped or scrolls away.
_ROWS, _COLUMNS = 100, 400


def create(keeper: CloudKeeper) -> None:
    if not keeper.spec.clone:
        _Creation(keeper, keeper.state.cwd).run()
        return
    with fresh_clone(keeper) as (path, facts):
        cache_use = CacheUse(cloned=facts["cloned"], duration=facts["duration"])
        keeper.update(status="starting", base_branch=facts["branch"], cache_use=cache_use)
        _Creation(keeper, str(path)).run()


class _Creation:
    def __init__(self, keeper: CloudKeeper, cwd: str) -> None:
        self._keeper = keeper
        self._spec = keeper.spec
        self._screen = Screen(_ROWS, _COLUMNS)
        self._shown = ""
        self._unread = False
        self._found = Creation(None, None, [])
        self._warnings: dict[str, None] = {}
        self._last_output = time.monotonic()
        self._trust_keys = TrustKeys(trust=self._spec.trust)
        keeper.check()
        try:
            child = spawn_on_pty(
                self._spec.argv, cwd, keeper.private.env, rows=_ROWS, columns=_COLUMNS
            )
        except OSError as error:
            raise spawn_failed(error) from error
        self._child = keeper.children.add(child, self._feed)

    def run(self) -> None:
        keeper, child, stopped = self._keeper, self._child, None
        keeper.update(status="running")
        try:
            keeper.wait(self._step)
            keeper.wait(lambda: child.exit_code is not None, EXIT_GRACE_SECONDS)
        except errors.OrchestratorError as error:
            stopped = error
        exit_code = child.exit_code
        self._read(ended=True)
        shown = self._shown
        keeper.children.stop(child)
        if self._found.session_id is None:
            # The session may have come into being while the CLI was being stopped.
            self._read(ended=True)
        record_call(keeper, self._spec.argv, exit_code, shown)
        if failure := self._failure(stopped, exit_code, shown):
            raise failure

    def _failure(
        self, stopped: errors.OrchestratorError | None, exit_code: int | None, shown: str
    ) -> errors.OrchestratorError | None:
        if self._found.session_id and isinstance(stopped, errors.DeadlineExceeded):
            return None
        if isinstance(stopped, errors.DeadlineExceeded | errors.Cancelled):
            session = self._found.session_id
            known = f"{session} goes on." if session else "It may have made a session even so."
            stopped.args = (f"{stopped} {known} See https://claude.ai/code.",)
        if stopped or (self._found.session_id and (self._found.title or not exit_code)):
            return stopped
        if exit_code:
            return cloud_failure("create the session", shown, exit_code)
        return errors.CloudError(
            f"The CLI ended without naming a session. It printed:\n{shown[-2000:]}\nLook at "
            "https://claude.ai/code before you try again.",
            code="OUTPUT_PARSE_FAILED",
        )

    def _feed(self, data: bytes) -> None:
        self._screen.feed(data)
        self._unread, self._last_output = True, time.monotonic()

    def _step(self) -> bool:
        """Deal with what the screen shows. Returns whether there is no more to wait for."""
        if self._unread:
            self._read()
            record_call(self._keeper, self._spec.argv, None, self._shown)
        if self._found.session_id or self._child.exit_code is not None:
            return True
        silence, idle_timeout = time.monotonic() - self._last_output, self._spec.idle_timeout
        dialog = find_dialog(self._shown) if silence >= STILL_SECONDS else None
        if dialog and self._is_real(dialog) and (key := self._trust_keys.next(dialog)):
            self._keeper.children.send(self._child, key)
        elif idle_timeout and silence >= idle_timeout:
            raise errors.DeadlineExceeded(
                f"The CLI printed nothing for {idle_timeout:g} s, and was stopped. Raise "
                "`idle_timeout` if it needs longer."
            )
        return False

    def _is_real(self, dialog: Dialog) -> bool:
        """A progress display may offer "esc to cancel", or show a description that quotes one."""
        if dialog.kind == "unknown":
            return "toconfirm" in squeezed(dialog.screen[-200:])
        description = squeezed(self._spec.description)
        quotes_one = find_dialog(f"> {self._spec.description}") is not None
        return not (quotes_one and description[-200:] in squeezed(dialog.screen))

    def _read(self, *, ended: bool = False) -> None:
        self._unread, self._shown = False, self._screen.text().strip("\n")
        found = read_creation(self._shown + "\n" * ended, self._spec.description)
        self._warnings |= dict.fromkeys(found.warnings)
        # An error that names a session has not created it.
        failed = self._child.exit_code if ended else "Error:" in self._shown
        if found.session_id and self._found.title is None and (found.title or not failed):
            self._found = found
        if self._found.session_id:
            self._publish(self._found.session_id, found.title or self._found.title)

    def _publish(self, session_id: str, title: str | None) -> None:
        keeper = self._keeper
        # A notice that was read while half drawn is the start of a later one.
        whole = [w for w in self._warnings if sum(o.startswith(w) for o in self._warnings) == 1]
        try:
            write_record(
                Path(self._spec.cache),
                session_id,
                repo=self._spec.remote,
                base_branch=keeper.state.base_branch,
                job_id=keeper.folder.job_id,
            )
        except errors.OrchestratorError as error:
            # The session exists, and its id must reach the caller.
            whole.append(f"Its repository could not be recorded: {error}")
        keeper.update(session_id=session_id, session_title=title, warnings=whole)
