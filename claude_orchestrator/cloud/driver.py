"""What a cloud job does inside its keeper: create a session, send to one, or inspect one."""

from __future__ import annotations

from claude_orchestrator.claude.screen.cloud_output import cloud_failure, read_delivery
from claude_orchestrator.cloud.calls import recording, run_piped
from claude_orchestrator.cloud.creation import create
from claude_orchestrator.cloud.inspection import inspect
from claude_orchestrator.cloud.spec import CloudKeeper, CloudSpec, CloudState
from claude_orchestrator.errors import CloudError, DeadlineExceeded
from claude_orchestrator.text import one_line

SPEC, STATE = CloudSpec, CloudState


def drive(keeper: CloudKeeper) -> None:
    {"create": create, "send": _send, "inspect": inspect}[keeper.state.action](keeper)


def _send(keeper: CloudKeeper) -> None:
    argv, message = keeper.spec.argv, keeper.private.stdin
    try:
        call = run_piped(
            keeper,
            argv,
            "/",
            stdin=message,
            said_enough=lambda stdout: any(read_delivery(stdout)),
            on_end=recording(keeper),
        )
    except DeadlineExceeded:
        raise DeadlineExceeded(
            "The CLI did not confirm the message within `timeout`, and was stopped. It may have "
            "arrived even so: look at the session before you send it again."
        ) from None
    sent, reason = read_delivery(call.stdout)
    if sent:
        return
    if reason or call.exit_code:
        raise cloud_failure(
            "send the message", reason or call.stderr or call.stdout, call.exit_code
        )
    raise CloudError(
        f"The CLI did not confirm the message. It printed {one_line(call.stdout, 300)!r}. Look at "
        "the session before you send it again.",
        code="OUTPUT_PARSE_FAILED",
    )
