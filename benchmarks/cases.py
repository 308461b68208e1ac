"""Each benchmark takes the scripted model and an empty folder, and yields its figures."""

import asyncio
import fcntl
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import psutil

import claude_orchestrator as co
from benchmarks.graphs import large_graph, merging
from benchmarks.measure import Figure, bare_cli, git, medians, repository
from benchmarks.pulls import pull_requests
from benchmarks.tokens import mcp_tokens
from benchmarks.tracing import tracing
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.state import State, new_job_id
from claude_orchestrator.workspace.versions import Archive
from claude_orchestrator.workspace.workspace import InPlace

SDK_SCRIPT = """
import asyncio, claude_agent_sdk as sdk
async def main():
    async for message in sdk.query(prompt="hello"):
        pass
    print(message.result)
asyncio.run(main())
"""
WORKTREE_SCRIPT = """
import pathlib, time
from claude_orchestrator.jobs import state, store
from claude_orchestrator.workspace import opening, planning, spec
began, job = time.perf_counter(), store.JobFolder(store.area("drafts") / state.new_job_id())
job.path.mkdir()
plan = planning.plan_worktree(job.job_id, pathlib.Path.cwd(), "title", None, None)
wanted = spec.WorkspaceSpec(cwd=str(plan.folder), worktree=plan, setup=None)
opening.open_workspace(job, wanted).prepare()
print(time.perf_counter() - began)
"""
BATCH_SCRIPT = """
import re, sys, time, claude_orchestrator as co
began, count = time.perf_counter(), int(sys.argv[1])
batch = co.run_many(["write"] * count, permission_mode="acceptEdits", progress=False)
assert all(outcome.status == "done" for outcome in batch)
# Not getrusage, whose peak starts at that of the parent process.
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print((time.perf_counter() - began) / count, peak)
"""


def one_run(model, folder):
    repo = repository(folder, 200)
    # Our defaults offer fewer tools and load no settings, which saves the CLI some time.
    argv = co.run("hello", cwd=repo).argv
    narrowing = [flag for flag in argv if flag.startswith(("--setting-", "--strict", "--tools"))]
    ours, bare, narrowed = medians(
        lambda: co.run("hello", cwd=repo),
        lambda: bare_cli(model, repo),
        lambda: bare_cli(model, repo, "hello", *narrowing),
        rounds=31,
    )
    yield Figure("One run, 200 files / bare claude -p", ours, bare, 1.15)
    yield Figure("One run, 200 files / claude -p with our restrictions", ours, narrowed)


def script(model, folder):
    repo = repository(folder, 200)

    def python(code):
        return lambda: subprocess.run(
            [sys.executable, "-c", code], cwd=repo, check=True, capture_output=True
        )

    ours = "import claude_orchestrator as co; print(co.run('hello').text)"
    *times, loading = medians(
        python(ours), python(SDK_SCRIPT), python("import claude_agent_sdk"), rounds=11
    )
    yield Figure("A whole one-run script / the official SDK", *times, 0.25)
    yield Figure("Only importing the official SDK / its whole script", loading, times[1])


def session_turn(model, folder):
    repo = repository(folder, 200)
    with co.Session.start(cwd=repo, trust=True) as session:
        times = medians(lambda: session.ask("hello"), lambda: bare_cli(model, repo), rounds=21)
    yield Figure("A turn in a live session / a cold claude -p", *times, 0.5)


def warm_turn(model, folder):
    import claude_agent_sdk as sdk

    repo = repository(folder, 200)
    client = sdk.ClaudeSDKClient(sdk.ClaudeAgentOptions(cwd=repo))

    async def their_turn():
        await client.query("hello")
        assert [message async for message in client.receive_response()][-1].result == "Hello"

    def our_turn():
        assert chat.ask("hello").changes.files == []

    async def measure():
        loop = asyncio.get_running_loop()
        async with client:
            return await asyncio.to_thread(
                medians,
                our_turn,
                lambda: bare_cli(model, repo),
                lambda: asyncio.run_coroutine_threadsafe(their_turn(), loop).result(),
                rounds=31,
            )

    with co.Conversation.start(cwd=repo) as chat:
        ours, cold, theirs = asyncio.run(measure())
    yield Figure("A warm turn, with its changes / a cold claude -p", ours, cold, 0.2)
    yield Figure("A turn of the official SDK's live client / a cold claude -p", theirs, cold)


def first_turn(model, folder):
    repo, rounds = repository(folder, 200), []
    for _ in range(16):
        with co.Conversation.start(cwd=repo) as chat:
            time.sleep(1.5)
            began = time.perf_counter()
            assert chat.ask("hello").changes.files == []
            ours = time.perf_counter() - began
        began = time.perf_counter()
        bare_cli(model, repo)
        rounds.append((ours, time.perf_counter() - began))
    times = map(statistics.median, zip(*rounds[1:], strict=True))
    yield Figure("The first turn, pre-started and idle / a cold claude -p", *times, 0.35)


def awaiting(model, folder):
    async def measure():
        before, shell = threading.active_count(), co.ShellRunner(None, cwd=folder)
        with open(folder / "gate", "w") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            jobs = [shell.start("flock --shared gate true") for _ in range(200)]
            everything, counts = asyncio.gather(*jobs), []
            began, used = time.perf_counter(), time.process_time()
            await asyncio.sleep(20)
            share = (time.process_time() - used) / (time.perf_counter() - began)
            assert not any(job.ended for job in jobs)
        while not everything.done():
            counts.append(threading.active_count() - before)
            await asyncio.sleep(0.001)
        assert all(result.exit_code == 0 for result in everything.result())
        return max(counts), share

    threads, share = asyncio.run(measure())
    yield Figure("Further threads while 200 jobs are awaited / 3", threads, 3, 1, "threads")
    yield Figure("The caller's use of a core meanwhile / 5%", share * 100, 5, 1, "%")


def sandbox(model, folder):
    repo, script = repository(folder, 200), model.when("ten")
    for number in range(10):
        script.bash(f"echo {number} > out.txt")
    options = {"cwd": repo, "shell": True, "permission_mode": "acceptEdits"}
    times = medians(
        lambda: co.run("ten", sandbox=True, **options), lambda: co.run("ten", **options), rounds=11
    )
    yield Figure("A run of ten short commands, in the sandbox / with none", *times)


def instructions(model, folder):
    def run_with(name, text):
        repo = repository(folder / name, 1)
        (repo / "a.md").write_text("Imported")
        (repo / "CLAUDE.md").write_text(text * 300_000)
        return lambda: co.run("hello", cwd=repo)

    times = medians(run_with("imports", "@a.md "), run_with("plain", "xa.md "), rounds=7)
    yield Figure("A CLAUDE.md of 300,000 imports / as much plain text", *times)


def tracking(model, folder):
    repo = repository(folder / "repo", 50_000)
    for path in list(repo.glob("package*/*.py"))[::250]:
        path.write_text(f"dirty = {path.stem!r}\n")

    def track():
        archive = Archive(folder / "changes")
        workspace = InPlace(archive, repo)
        workspace.prepare()
        (repo / "package0/module1.py").write_text(f"edited = {time.time()}\n")
        workspace.finish()
        shutil.rmtree(archive.folder)

    ours, status = medians(track, lambda: git(repo, "status"), rounds=9)
    yield Figure("Both snapshots alone, 50,000 files / git status", ours, status, 4)
    tracked, bare = medians(
        lambda: co.run("hello", cwd=repo), lambda: bare_cli(model, repo), rounds=9
    )
    yield Figure("What a run there adds to bare claude -p / git status", tracked - bare, status, 4)


def worktree(model, folder):
    repo = repository(folder / "repo", 50_000)
    numbers = itertools.count()

    def ours():
        os.sync()  # Or each side would pay for writing out the other's files.
        code = [sys.executable, "-c", WORKTREE_SCRIPT]
        return float(subprocess.check_output(code, cwd=repo))

    def theirs():
        os.sync()
        began = time.perf_counter()
        git(repo, "worktree", "add", "--detach", folder / str(next(numbers)))
        return time.perf_counter() - began

    # Each side times itself, since Python's start is no part of making a worktree.
    rounds = [(ours(), theirs()) for _ in range(12)][1:]
    times = map(statistics.median, zip(*rounds, strict=True))
    yield Figure("Making a worktree, 50,000 files / git worktree add", *times, 1.2)


def follow_ups(model, folder):
    repo = repository(folder, 50_000)
    model.when("add").bash("head -c 100000 /dev/urandom > $(mktemp -p .)").reply("Done")
    before = set(store.home().rglob("*"))
    result = co.run("add", cwd=repo, worktree=True, shell=True)
    for _ in range(100):
        result = result.follow_up("add")
    assert len(result.changes.files) == 101
    added = map(os.lstat, set(store.home().rglob("*")) - before)
    size = sum({status.st_ino: status.st_blocks * 512 for status in added}.values())
    yield Figure("The store after 100 follow-ups of 100 KB / 30 MB", size / 1e6, 30, 1, "MB")


def large_reply(model, folder):
    model.when("large").reply("word " * 4_000_000)
    ours, bare, with_deltas = medians(
        lambda: co.run("large", cwd=folder),
        lambda: bare_cli(model, folder, "large"),
        lambda: bare_cli(model, folder, "large", "--include-partial-messages"),
        rounds=7,
    )
    yield Figure("A 20 MB reply / bare claude -p", ours, bare, 1.3)
    yield Figure("A 20 MB reply / bare claude -p that streams deltas too", ours, with_deltas, 1.3)


def slow_batch(model, folder):
    repo = repository(folder, 200)
    model.when("slow").sleep(2).reply("Done")

    def pool():
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda _: bare_cli(model, repo, "slow"), range(32)))

    def batch():
        outcomes = co.run_many(["slow"] * 32, cwd=repo, concurrency=8, progress=False)
        assert all(outcome.status == "done" for outcome in outcomes)

    yield Figure(
        "32 tasks of 2 s, 8 at once / a pool of bare CLIs", *medians(batch, pool, rounds=7), 1.15
    )


def large_batch(model, folder):
    repo = repository(folder, 200)
    model.when("write").write("new.py", "x = 1\n").reply("Done")

    def measure(count):
        said = subprocess.check_output([sys.executable, "-c", BATCH_SCRIPT, str(count)], cwd=repo)
        return [float(word) for word in said.split()]

    before, large, after = measure(30), measure(300), measure(30)
    seconds, memory = ((first + second) / 2 for first, second in zip(before, after, strict=True))
    yield Figure("A task in a batch of 300 / in a batch of 30", large[0], seconds, 1.2)
    yield Figure(
        "The caller's peak memory, 300 tasks / 30", large[1] / 1024, memory / 1024, 1.2, "MB"
    )


def listing(model, folder):
    state = store.JobFolder.find(co.run("hello", cwd=folder).job_id).read_state(State)

    def lister(count):
        home = mock.patch.dict(os.environ, CLAUDE_ORCHESTRATOR_HOME=str(folder / str(count)))
        with home:
            for job_id in (new_job_id() for _ in range(count)):
                draft = store.JobFolder(store.area("drafts") / job_id)
                draft.path.mkdir()
                draft.write("state", state.replace(job_id=job_id))
                store.publish(draft.path, job_id)
        return home(lambda: [co.list_jobs(20) for _ in range(20)])

    times = medians(lister(10_000), lister(100), rounds=21)
    yield Figure("The newest 20 of 10,000 jobs / of 100", *(t / 20 for t in times), 2)


def keeper_memory(model, folder):
    model.when("hold").wait_for(threading.Event())
    with co.LocalRun.start("hold", cwd=repository(folder, 200)) as job:
        while not model.prompts:
            time.sleep(0.05)
        keeper = next(p for p in psutil.Process().children() if job.job_id in p.cmdline())
        sizes = [process.memory_info().rss / 2**20 for process in (keeper, keeper.children()[0])]
    yield Figure("A keeper's resident memory / the CLI's", *sizes, 0.25, "MB")


def stopping(model, folder):
    repo = repository(folder, 200)
    model.when("work").bash("(setsid sleep 300 &); touch began; sleep 300")
    late = []
    for _ in range(7):
        began = time.perf_counter()
        job = co.LocalRun.start("work", cwd=repo, shell=True, timeout=2)
        for _ in job.events():
            pass
        assert job.result.cost_usd and job.result.changes is not None
        late.append(time.perf_counter() - began - 2)
    yield Figure("From a deadline to the result, worst of 7 / 1 s", max(late), 1, 1)

    late = []
    for _ in range(7):
        (repo / "began").unlink()
        code = "import claude_orchestrator as co; co.run('work', shell=True)"
        with subprocess.Popen([sys.executable, "-c", code], cwd=repo) as caller:
            while not (repo / "began").exists():
                time.sleep(0.01)
            tree = psutil.Process(caller.pid).children(recursive=True)
            caller.kill()
            began = time.perf_counter()
        while any(map(_is_alive, tree)):
            time.sleep(0.005)
        late.append(time.perf_counter() - began)
    yield Figure("From the caller's SIGKILL to no process, worst of 7 / 3 s", max(late), 3, 1)


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


CASES = [
    one_run,
    script,
    tracing,
    session_turn,
    warm_turn,
    first_turn,
    awaiting,
    sandbox,
    instructions,
    tracking,
    worktree,
    follow_ups,
    large_reply,
    slow_batch,
    large_batch,
    large_graph,
    merging,
    pull_requests,
    mcp_tokens,
    listing,
    keeper_memory,
    stopping,
]
