"""Each benchmark takes the scripted model and an empty folder, and yields its figures."""

import asyncio
import fcntl
import os
import subprocess
import sys
import threading
import time
from unittest import mock

import psutil

import claude_orchestrator as co
from benchmarks.batches import large_batch, slow_batch
from benchmarks.checkouts import follow_ups, tracking, worktree
from benchmarks.graphs import large_graph, merging
from benchmarks.mcp_start import mcp_start
from benchmarks.measure import Figure, bare_cli, medians, repository, seconds_of, self_timed
from benchmarks.pulls import pull_requests
from benchmarks.starting import one_run, script
from benchmarks.tokens import mcp_tokens
from benchmarks.tracing import tracing
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.state import State, new_job_id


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
    repo = repository(folder, 200)

    def ours():
        with co.Conversation.start(cwd=repo) as chat:
            time.sleep(1.5)
            return seconds_of(lambda: chat.ask("hello").changes.files)

    times = self_timed(ours, lambda: seconds_of(lambda: bare_cli(model, repo)), rounds=15)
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
    mcp_start,
    mcp_tokens,
    listing,
    keeper_memory,
    stopping,
]
