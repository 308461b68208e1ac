"""Batches: beside a pool of bare CLIs, and as they grow."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import claude_orchestrator as co
from benchmarks.measure import Figure, bare_cli, medians, repository

BATCH_SCRIPT = """
import re, sys, time, claude_orchestrator as co
def peak():
    # Not getrusage, whose peak starts at that of the parent process.
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
def run(count):
    batch = co.run_many(["write"] * count, permission_mode="acceptEdits", progress=False)
    assert all(outcome.status == "done" for outcome in batch)
run(8)  # What any batch loads is no task's memory.
before, began, count = peak(), time.perf_counter(), int(sys.argv[1])
run(count)
print((time.perf_counter() - began) / count, (peak() - before) / count, peak() / 1024)
"""


def slow_batch(model, folder):
    repo = repository(folder, 200)
    model.when("slow").sleep(2).reply("Done")

    def pool():
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda _: bare_cli(model, repo, "slow"), range(32)))

    def batch():
        outcomes = co.run_many(["slow"] * 32, cwd=repo, concurrency=8, progress=False)
        assert all(outcome.status == "done" for outcome in outcomes)

    times = medians(batch, pool, rounds=5)
    yield Figure("32 tasks of 2 s, 8 at once / a pool of bare CLIs", *times, 1.1)


def large_batch(model, folder):
    model.when("write").write("new.py", "x = 1\n").reply("Done")

    def measure(count):
        # Each task leaves a branch, so each batch has a repository of its own.
        repo = repository(folder / str(count), 200)
        said = subprocess.check_output([sys.executable, "-c", BATCH_SCRIPT, str(count)], cwd=repo)
        return [float(word) for word in said.split()]

    seconds, added, peak = zip(measure(3000), measure(300), strict=True)
    yield Figure("A task in a batch of 3,000 / in a batch of 300", *seconds, 1.1)
    yield Figure("The memory that it adds to the caller / the same", *added, 1.1, "KB")
    yield Figure("The caller's whole peak memory, 3,000 tasks / 300", *peak, unit="MB")
