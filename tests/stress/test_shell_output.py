"""A command that prints far more than fits in memory."""

import json

import pytest

from tests.support import job_folder, python_process

CALLER = """
    import json, sys, psutil
    from claude_orchestrator import ShellRunner, WaitTimeout

    seen, peak = [0], 0
    def count(stream, text): seen[0] += len(text)
    command = "echo first; yes 0123456789 | head -c 1000000000; echo last"
    job = ShellRunner(None).start(command, on_output=count if sys.argv[1] == "True" else None)
    while job.status in ("starting", "running"):
        try:
            tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
            peak = max(peak, sum(process.memory_info().rss for process in tree))
            job.wait(0.05)
        except (WaitTimeout, psutil.Error):
            pass
    done = job.wait()
    print(json.dumps([done.job_id, done.stdout[:6], done.stdout[-5:], done.truncated, *seen, peak]))
"""


@pytest.mark.stress
@pytest.mark.parametrize("live", [False, True])
def test_a_gigabyte_of_output_needs_little_memory_and_disk(live):
    with python_process(CALLER, live) as caller:
        job_id, head, tail, truncated, seen, peak = json.loads(caller.stdout.readline())
    assert (head, tail, truncated) == ("first\n", "last\n", True)
    assert seen == (1_000_000_011 if live else 0)
    assert 0 < peak < 100_000_000
    assert sum(path.stat().st_size for path in job_folder(job_id).iterdir()) < 2_000_000
