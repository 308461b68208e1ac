"""Starting a keeper's child on a pseudo-terminal."""

from __future__ import annotations

import errno
import os

from claude_orchestrator.jobs.spawn import Child, marked, prepare_child


def spawn_on_pty(
    argv: list[str], cwd: str, env: dict[str, str], *, rows: int = 40, columns: int = 120
) -> Child:
    """Like `spawn`, with the pty as the child's terminal. All its output comes as stdout."""
    import pexpect

    try:
        process: pexpect.spawn[bytes] = pexpect.spawn(
            argv[0],
            argv[1:],
            cwd=cwd,
            env=marked({"TERM": "xterm-256color", **env}),
            dimensions=(rows, columns),
            preexec_fn=prepare_child,
        )
    except pexpect.ExceptionPexpect:
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), argv[0]) from None
    assert process.pid is not None
    child = Child(process.pid, os.dup(process.child_fd), os.dup(process.child_fd), None)
    # From here on the keeper reads, stops and reaps the child; pexpect must not do so as well.
    inner = process.ptyproc  # type: ignore[attr-defined]
    inner.fileobj.close()
    inner.closed = inner.terminated = True
    return child
