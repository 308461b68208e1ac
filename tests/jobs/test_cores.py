"""Work that a keeper shares out among forks."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="It needs two cores."
)

SCRIPT = """
import os
from claude_orchestrator.jobs import cores

cores.allow_forks()
os.dup2(1, 200)

def work(share):
    return {}

print(cores.shared_out(work, ["own", "forked"], 2))
"""


def shared_out(work):
    return subprocess.check_output([sys.executable, "-c", SCRIPT.format(work)], text=True).strip()


def test_a_fork_holds_none_of_the_keepers_descriptors():
    work = "[n for n in (1, 200) if os.path.exists(f'/dev/fd/{n}')]"
    assert shared_out(work) == "[[1, 200], []]"


def test_the_share_of_a_fork_that_is_killed_is_left_out():
    assert shared_out("share if share == ['own'] else os.kill(os.getpid(), 9)") == "[['own']]"
