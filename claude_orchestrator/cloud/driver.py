"""What a cloud job does inside its keeper: create a session, send to one, or inspect one."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any

from claude_orchestrator import errors
from claude_orchestrator.claude.account.status import CliCall
from claude_orchestrator.claude.screen import cloud_output, dialogs
from claude_orchestrator.claude.screen.terminal import PtyChild, Screen
from claude_orchestrator.cloud.cache import fresh_clone, write_record
from claude_orchestrator.cloud.calls import EXIT_GRACE_SECONDS, record_call, run_piped
from claude_orchestrator.cloud.spec import CloudKeeper, CloudSpec, CloudState
from claude_orchestrator.repository import GITHUB
from claude_orchestrator.text import one_line
from claude_orchestrator.workspace.git import Git

SPEC, STATE = CloudSpec, CloudState

# Large, so that no line that we need is wrapped or scrolls away.
_ROWS, _COLUMNS = 100, 400
_LOG_BYTES = 4 << 20


def drive(keeper: CloudKeeper) -> None:
    {"create": _create, "send": _send, "inspect": _inspect}[keeper.state.action](keeper)


def _create(keeper: CloudKeeper) -> None:
    if not keeper.spec.clone:
        _Creation(keeper, keeper.state.cwd).run()
        return
    with fresh_clone(keeper) as (path, default_branch):
        keeper.update(status="starting", base_branch=keeper.spec.base_branch or default_branch)
        _Creation(keeper, str(path)).run()


class _Creation:
    """Runs `claude --cloud` on a terminal, which it needs, and reads the session's id there."""

    def __init__(self, keeper: CloudKeeper, cwd: str) -> None:
        self._keeper = keeper
        self._spec = keeper.spec
        self._screen = Screen(_ROWS, _COLUMNS)
        self._shown = ""
        self._unread = False
        self._found = cloud_output.Creation(None, None, [])
        self._warnings: dict[str, None] = {}
        self._last_output = time.monotonic()
        self._trust_keys = dialogs.TrustKeys(trust=self._spec.trust)
        keeper.check()
        child = PtyChild(self._spec.argv, cwd, keeper.private.env, rows=_ROWS, columns=_COLUMNS)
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
            # The session may have been created while the CLI was being stopped.
            self._read(ended=True)
        record_call(keeper, CliCall(self._spec.argv, exit_code, shown))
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
            return cloud_output.cloud_failure("create the session", shown, exit_code)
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
            record_call(self._keeper, CliCall(self._spec.argv, None, self._shown))
        if self._found.session_id or self._child.exit_code is not None:
            return True
        now = time.monotonic()
        silence, idle_timeout = now - self._last_output, self._spec.idle_timeout
        dialog = dialogs.find_dialog(self._shown) if silence >= dialogs.STILL_SECONDS else None
        if dialog and self._is_real(dialog) and (key := self._trust_keys.next(dialog, now)):
            self._keeper.children.send(self._child, key)
        elif idle_timeout and silence >= idle_timeout:
            raise errors.DeadlineExceeded(
                f"The CLI printed nothing for {idle_timeout:g} s, and was stopped. Raise "
                "`idle_timeout` if it needs longer."
            )
        return False

    def _is_real(self, dialog: dialogs.Dialog) -> bool:
        """Rule out a progress line with "esc to cancel", and a description that quotes a dialog."""
        if dialog.kind == "unknown":
            return "toconfirm" in dialogs.squeezed(dialog.screen[-200:])
        description = dialogs.squeezed(self._spec.description)
        quotes_one = dialogs.find_dialog(f"> {self._spec.description}") is not None
        return not (quotes_one and description[-200:] in dialogs.squeezed(dialog.screen))

    def _read(self, *, ended: bool = False) -> None:
        self._unread, self._shown = False, self._screen.text().strip("\n")
        found = cloud_output.read_creation(self._shown + "\n" * ended, self._spec.description)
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


def _send(keeper: CloudKeeper) -> None:
    argv, message = keeper.spec.argv, keeper.private.stdin
    try:
        call = run_piped(
            keeper,
            argv,
            "/",
            stdin=message,
            said_enough=lambda stdout: any(cloud_output.read_delivery(stdout)),
        )
    except errors.DeadlineExceeded:
        raise errors.DeadlineExceeded(
            "The CLI did not confirm the message within `timeout`, and was stopped. It may have "
            "arrived even so: look at the session before you send it again."
        ) from None
    sent, reason = cloud_output.read_delivery(call.stdout)
    if sent:
        return
    if reason or call.exit_code:
        raise cloud_output.cloud_failure(
            "send the message", reason or call.stderr or call.stdout, call.exit_code
        )
    raise errors.CloudError(
        f"The CLI did not confirm the message. It printed {one_line(call.stdout, 300)!r}. Look at "
        "the session before you send it again.",
        code="OUTPUT_PARSE_FAILED",
    )


def _inspect(keeper: CloudKeeper) -> None:
    """Teleport the session into our clone, and store its branch and pull request in the state."""
    with fresh_clone(keeper) as (path, default_branch):
        branch, call = _teleport(keeper, path, default_branch)
    found: dict[str, Any] = dict.fromkeys(("pr_number", "pr_url", "pr_source", "pr_error"))
    output = f"{call.stdout}\n{call.stderr}"
    if announced := cloud_output.announced_pull_request(output, keeper.spec.repo):
        found |= {"pr_number": announced[0], "pr_url": announced[1], "pr_source": "output"}
    elif branch and branch != default_branch:
        # A pull request from a branch with the default branch's name is some fork's.
        found |= _ask_gh(keeper.spec.repo, branch)
    keeper.update(found={**found, "branch": branch, "base_branch": default_branch})


def _teleport(keeper: CloudKeeper, clone: Path, base: str) -> tuple[str | None, CliCall]:
    # Each job has its own log, so that no earlier call's lines are read as this one's.
    log_path = keeper.folder.path / "teleport.log"

    def is_over(_stdout: str) -> bool:
        so_far = cloud_output.read_teleport(_end_of(log_path))
        return bool(so_far.branch or so_far.failure)

    try:
        call = run_piped(
            keeper,
            [*keeper.spec.argv, "--debug", f"--debug-file={log_path}"],
            str(clone),
            said_enough=is_over,
        )
        log = _end_of(log_path)
    finally:
        log_path.unlink(missing_ok=True)
    said = cloud_output.read_teleport(log)
    answer = Git(clone).attempt("symbolic-ref", "--quiet", "HEAD").stdout
    head = os.fsdecode(answer).strip().removeprefix("refs/heads/")
    # When the checkout fails, the log names the branch that the clone was on already.
    confirmed = said.branch == head and said.wanted_branch in (None, head)
    if head and (confirmed or head != base):
        return head, call
    # With no prompt the CLI may exit with an error after a teleport that went well.
    if said.failure or (call.exit_code and not said.branch):
        reason = said.failure or call.stderr.strip() or call.stdout.strip()
        reason = reason or cloud_output.last_logged_error(log) or ""
        raise cloud_output.cloud_failure("fetch the session", reason, call.exit_code)
    return None, call


def _end_of(log: Path) -> str:
    try:
        with open(log, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _LOG_BYTES))
            return file.read().decode(errors="replace")
    except FileNotFoundError:
        return ""


def _ask_gh(slug: str, branch: str) -> dict[str, Any]:
    from claude_orchestrator.github.api import Api
    from claude_orchestrator.github.gh import Gh

    try:
        # Whoever waits for a pull request asks again.
        pull = Api(Gh(GITHUB, patience=0), slug).pull_from(branch)
    except errors.GitHubError as error:
        return {"pr_error": str(error)}
    return {"pr_number": pull.number, "pr_url": pull.html_url, "pr_source": "gh"} if pull else {}
