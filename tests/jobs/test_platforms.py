"""What NFS and macOS demand, as far as Linux can show that we do it."""

import contextlib
import fcntl
import os
import resource

import pytest

from claude_orchestrator.jobs import locks
from claude_orchestrator.jobs.children import wait_by_poll, wait_by_select


@pytest.mark.parametrize(("shared", "mode"), [(False, os.O_RDWR), (True, os.O_RDONLY)])
def test_a_lock_file_is_open_in_the_way_that_nfs_needs(tmp_path, shared, mode):
    with locks.locking(tmp_path / "lock", shared=shared) as descriptor:
        assert fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == mode


@pytest.mark.parametrize("lowest", [0, 1024])
@pytest.mark.parametrize("wait", [wait_by_poll, wait_by_select])
def test_each_way_to_wait_takes_a_terminal_with_any_descriptor(wait, lowest):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        terminal, program = os.openpty()
        ours = fcntl.fcntl(terminal, fcntl.F_DUPFD, lowest)
        for descriptor in (terminal, program, ours):
            stack.callback(os.close, descriptor)
        assert wait([program], [], 0) == []
        os.write(program, b"x")
        assert wait([program, ours], [], 600) == [ours]
        # Room to write ends the wait too.
        assert program not in wait([program], [ours], 600)
