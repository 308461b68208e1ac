"""Waiting for a pull request, which the service does not announce."""

from __future__ import annotations

import time
from collections.abc import Callable

from claude_orchestrator.checking import check_positive, check_type, check_wait
from claude_orchestrator.cloud.calls import DEFAULT_TIMEOUT
from claude_orchestrator.cloud.inspection import GH_MISSING, CloudInspection
from claude_orchestrator.errors import CloudError, DeadlineExceeded, GitError, WaitTimeout
from claude_orchestrator.jobs.deadline import Deadline

_BACK_OFF = 1.5
_LONGEST_PAUSE = 120


def poll_for_pull_request(
    await_session: Callable[[float | None], object],
    look: Callable[[float], CloudInspection],
    timeout: float | None,
    interval: float,
) -> CloudInspection:
    """`await_session` and `look`, which inspects it, are given the seconds that they may take."""
    check_wait(timeout)
    check_type("interval", interval, float)
    check_positive("interval", interval)
    deadline = Deadline(timeout)
    # Outside the loop, which would take a failed creation for a failure that may pass.
    await_session(DEFAULT_TIMEOUT if timeout == 0 else timeout)
    last, news, pause = None, "No inspection ended in that time.", interval
    while True:
        # A timeout of zero asks for one look.
        left = DEFAULT_TIMEOUT if timeout == 0 else max(deadline.within(DEFAULT_TIMEOUT), 0.001)
        try:
            last = look(left)
        except DeadlineExceeded:
            pass
        except (CloudError, GitError) as error:
            # Until its branch is pushed a session may not teleport, and networks fail for a while.
            if not (error.code == "CLI_EXIT_NONZERO" or (last and isinstance(error, GitError))):
                raise
            news = str(error)
        else:
            if last.pr_url:
                return last
            if last.pr_error == GH_MISSING:
                raise CloudError(GH_MISSING, code="GH_NOT_FOUND", result=last)
            news = last.pr_error or f"The session's branch is {last.branch or 'not pushed yet'}."
        time.sleep(deadline.within(pause))
        pause = min(pause * _BACK_OFF, max(interval, _LONGEST_PAUSE))
        if deadline.passed:
            raise WaitTimeout(
                f"No pull request was found in {timeout:g} s. {news}\nWait again, or ask the "
                "session to open one.",
                result=last,
            )
