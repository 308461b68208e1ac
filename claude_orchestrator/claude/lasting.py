"""What the handles of conversations and sessions share: they last until they are stopped."""

from __future__ import annotations

import abc
from typing import Self

from claude_orchestrator.claude.pending import AskingJob
from claude_orchestrator.errors import Busy, GitError, OrchestratorError, StoreError
from claude_orchestrator.jobs.job import KeeperJob
from claude_orchestrator.jobs.state import Order, Stop
from claude_orchestrator.workspace.branches import discard_branch
from claude_orchestrator.workspace.changes import Changes


class LastingJob(KeeperJob, AskingJob):
    """A job that takes prompts until it is stopped."""

    @property
    @abc.abstractmethod
    def branch(self) -> str | None: ...

    @property
    @abc.abstractmethod
    def changes(self) -> Changes | None: ...

    def stop(self) -> None:
        """End the CLI and every process that it started, and save a worktree's work.

        It returns when they are gone. Calling it again does nothing.

        Raises:
            GitError: The work could not be saved to the branch. The message says where it is.
        """
        was_running = self._link.is_alive()
        if was_running and self._post_stop():
            self._link.wait()
        else:
            self._link.cancel()
        if was_running:
            self._after_stop()

    def cancel(self) -> None:
        """Stop the job. This is another name for `stop`."""
        self.stop()

    def discard(self, *, force: bool = False) -> None:
        """Delete the job's branch, if it has one. You can still read `changes` afterwards.

        Raises:
            Busy: The job is still running. Call `stop` first.
            GitError: Someone else has committed to the branch, and `force` is not set.
        """
        if not self.ended:
            raise Busy(f"{self.job_id} is still running. Stop it, then discard its work.")
        if (branch := self.branch) and (changes := self.changes):
            discard_branch(changes.root, branch, self.job_id, force=force)

    def wait(self, timeout: float | None = None) -> Self:
        """Wait until something else ends the job, and return this handle.

        To end it yourself, call `stop`.

        Raises:
            WaitTimeout: `timeout` seconds passed first. The job goes on.
            OrchestratorError: It was ended by something other than `stop()` or a person's /exit.
        """
        super().wait(timeout)
        return self

    def _post_stop(self) -> bool:
        try:
            return self._link.post(Stop())
        except StoreError:
            return False  # As on a full disk, where a cancel still works.

    def _ask_to_stop(self) -> None:
        if not self._post_stop():
            self._link.ask_to_stop()

    def _after_stop(self) -> None:
        if isinstance(error := self.error, GitError):
            raise error

    def _order(self, order: Order) -> object:
        def refuse() -> None:
            raise self._ended()

        return self._link.ask(order, refuse)

    @abc.abstractmethod
    def _ended(self) -> OrchestratorError:
        """What a call raises once the job has ended."""
