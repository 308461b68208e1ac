"""The benchmarks of task graphs and of the merge queue. They are called as those in `cases` are."""

import itertools
import os
import statistics
import subprocess
import sys
import time

import claude_orchestrator as co
from benchmarks.measure import Figure, git, repository

CULPRITS = (0, 1, 85, 127, 128, 170, 254, 255)
# Layers of ten, each task after three of the layer before. Every fourth task edits its file.
GRAPH_SCRIPT = """
import sys, time, claude_orchestrator as co
count = int(sys.argv[1])
def task(n):
    after = [str(n // 10 * 10 - 10 + (n + step) % 10) for step in (0, 1, 3) if n >= 10]
    return co.Task(f"task {n}.", str(n), after=after, only_if="false" if n % 4 else None)
began, used = time.perf_counter(), time.process_time()
batch = co.run_many(map(task, range(count)), permission_mode="acceptEdits", progress=False)
print((time.process_time() - used) / count, (time.perf_counter() - began) / count)
ends = [outcome.skipped_because or (outcome.status, bool(outcome.branch)) for outcome in batch]
assert ends == ["only_if" if n % 4 else ("done", True) for n in range(count)]
batch.discard()
"""


def merging(model, folder):
    repo = repository(folder / "repo", 5000)
    paths = _script_edits(model, repo, range(0, 256 * 19, 19))
    tasks = [co.Task(f"task {number}.", path) for number, path in paths.items()]
    batch = co.run_many(tasks, cwd=repo, permission_mode="acceptEdits", progress=False)
    names, branches = list(paths.values()), (f"merged-{n}" for n in itertools.count())

    def checks_with(culprit):
        log = folder / "checks"
        log.write_text("")
        check = f"echo >> {log}" + (f"; ! grep -q EDITED {culprit}" if culprit else "")
        merged = batch.merge(next(branches), verify=check, progress=False)
        assert merged.applied == [name for name in names if name != culprit]
        assert merged.broken == ([culprit] if culprit else [])
        return len(log.read_text())

    yield Figure("Checks for 256 tasks, no culprit / 1", checks_with(None), 1, 1, "checks")
    most = max(checks_with(names[place]) for place in CULPRITS)
    yield Figure("The same with one culprit, worst of 8 places / 12", most, 12, 1, "checks")

    picks = [outcome.branch for outcome in batch]

    def side_by_side(onto):
        git(repo, "switch", "--detach", onto)
        time.sleep(1.1)  # Or git would look again at the files that it has just written.
        git(repo, "status")
        began = time.perf_counter()
        merged = batch.merge(next(branches), verify=[], progress=False)
        between = time.perf_counter()
        for branch in picks:
            git(repo, "cherry-pick", branch)
        ended = time.perf_counter()
        git(repo, "diff", "--exit-code", "HEAD", merged.branch)
        return between - began, ended - between

    git(repo, "tag", "base")
    for path in (repo / name for name in names):
        path.write_text(f"MOVED = True\n{path.read_text()}")
    git(repo, "commit", "-am", "Change every file that a task has changed")
    git(repo, "tag", "moved")
    for onto, work in (("base", "Merging 256 tasks"), ("moved", "Each needing a 3-way merge")):
        os.sync()
        rounds = [side_by_side(onto) for _ in range(4)][1:]
        times = map(statistics.median, zip(*rounds, strict=True))
        yield Figure(f"{work} / as many git cherry-picks", *times, 0.5)


def large_graph(model, folder):
    repo = repository(folder, 1000)
    _script_edits(model, repo, range(0, 1000, 4))

    def measure(count):
        said = subprocess.check_output([sys.executable, "-c", GRAPH_SCRIPT, str(count)], cwd=repo)
        return [float(word) * 1000 for word in said.split()]

    before, large, after = measure(100), measure(1000), measure(100)
    used, waited = map(statistics.mean, zip(before, after, strict=True))
    yield Figure("The scheduler's CPU for a task, graph of 1,000 / of 100", large[0], used, 1, "ms")
    yield Figure("A task's whole time there / in the graph of 100", large[1], waited, None, "ms")


def _script_edits(model, repo, numbers):
    """The prompt "task N." adds a line to module N. Returns the path for each number."""
    paths = {number: f"package{number // 50}/module{number}.py" for number in numbers}
    for number, path in paths.items():
        edited = f"{(repo / path).read_text()}EDITED = True\n"
        model.when(f"task {number}.").write(path, edited).reply("Done")
    return paths
