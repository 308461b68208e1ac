"""The benchmark of publishing many pull requests. It is called as those in `cases` are."""

import contextlib
import os
import statistics
import time
from unittest import mock

import psutil

import claude_orchestrator as co
from benchmarks.measure import Figure, git
from claude_orchestrator.testing import ScriptedGitHub

FEW, MANY = 10, 200
# The stand-in's work for a push grows with its repository's pull requests, so that number is fixed.
IN_A_REPOSITORY = 10
# At this speed a start of `gh` takes about half of one of GitHub's seconds.
SPEED = 10
MEASURES = (
    ("API calls", 1, "calls"),
    ("Calls that are no 304", 1, "calls"),
    ("Writes", 1, "calls"),
    ("Time", None, "s"),
    ("Keeper's CPU", None, "s"),
    ("CPU of its gh and git", None, "s"),
)


def pull_requests(model, folder):
    git(folder, "config", "--global", "user.name", "Bench")
    git(folder, "config", "--global", "user.email", "bench@example.com")
    for number in range(IN_A_REPOSITORY):
        model.when(f"task {number}.").write(f"{number}.txt", f"{number}\n").reply("Done")
    for work, merge in (("opened", False), ("merged", True)):
        before, large, after = (
            _for_each_pull(folder / f"{work}-{place}", count, merge)
            for place, count in enumerate((FEW, MANY, FEW))
        )
        small = map(statistics.mean, zip(before, after, strict=True))
        for (name, target, unit), *sides in zip(MEASURES, large, small, strict=True):
            yield Figure(f"{name} for each of {MANY} {work} / of {FEW}", *sides, target, unit)


def _for_each_pull(folder, count, merge):
    """The `MEASURES` of one `publish`, divided by `count`."""
    # A store remembers its writes, and those of one batch must not hold up the next.
    store = mock.patch.dict(os.environ, CLAUDE_ORCHESTRATOR_HOME=str(folder / "store"))
    with store, ScriptedGitHub(speed=SPEED) as github:
        batch = _finished_batch(github, folder, count)
        github.requests.clear()
        began = time.perf_counter()
        with batch.publish(merge=merge, progress=False, wait=False) as job:
            used = _processor_times(job)
            seconds = time.perf_counter() - began
            assert [pull.error for pull in job.wait()] == [None] * count
        assert [pull.state for pull in github.pulls] == ["merged" if merge else "open"] * count
    charged = sum(status != 304 for _, _, status in github.requests)
    writes = sum(method != "GET" for method, _, _ in github.requests)
    return [total / count for total in (len(github.requests), charged, writes, seconds, *used)]


def _finished_batch(github, folder, count):
    tasks = []
    for place in range(count // IN_A_REPOSITORY):
        remote = github.add_repository(f"acme/service{place}")
        remote.check("tests", after=10, takes=300)
        checkout = remote.clone(folder / str(place))
        tasks += [
            co.Task(f"task {n}.", f"{place}/{n}", cwd=checkout) for n in range(IN_A_REPOSITORY)
        ]
    return co.run_many(tasks, cwd=folder, permission_mode="acceptEdits", progress=False)


def _processor_times(job):
    """Those of the job's keeper and of the programs that it ran, as last read before its end."""
    keeper = next(p for p in psutil.Process().children() if _has_argument(p, job.job_id))
    times = keeper.cpu_times()
    with contextlib.suppress(psutil.NoSuchProcess):
        while not job.ended:
            time.sleep(0.02)
            times = keeper.cpu_times()
    return times.user + times.system, times.children_user + times.children_system


def _has_argument(process, word):
    with contextlib.suppress(psutil.NoSuchProcess):
        return word in process.cmdline()
    return False
