"""Batches on real Dask workers: processes on loopback, each with its own HOME and store."""

import contextlib
import os
import subprocess
import threading

import pytest

import claude_orchestrator as co
from claude_orchestrator import Batch, Task, run_many
from tests.support import CALL_COST, commit_all, git, job_processes, python_process, wait_until

pytestmark = pytest.mark.wiring

OPTIONS = {"permission_mode": "acceptEdits", "progress": False}
SCHEDULER = """
    import asyncio, distributed
    async def main():
        where = {"host": "127.0.0.1", "port": 0, "dashboard_address": "127.0.0.1:0"}
        async with distributed.Scheduler(**where) as s:
            print(s.address)
            await s.finished()
    asyncio.run(main())
"""
WORKER = """
    import asyncio, distributed, sys
    async def main():
        where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        async with distributed.Worker(sys.argv[1], nthreads=1, **where) as worker:
            await worker.finished()
    asyncio.run(main())
"""


@pytest.fixture
def cluster(model, tmp_path, monkeypatch):
    """A client and its two workers. Only the workers are signed in."""
    from distributed import Client

    with contextlib.ExitStack() as stack:
        quiet = {"stderr": subprocess.DEVNULL, "cwd": tmp_path}
        address = stack.enter_context(python_process(SCHEDULER, **quiet)).stdout.readline().strip()
        workers = {}
        for home in (tmp_path / "one", tmp_path / "two"):
            home.mkdir()
            env = os.environ | {"HOME": str(home), "CLAUDE_ORCHESTRATOR_HOME": str(home / "store")}
            workers[home] = stack.enter_context(python_process(WORKER, address, env=env, **quiet))
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        client = stack.enter_context(Client(address, set_as_default=False))
        client.wait_for_workers(2)
        yield client, workers


def test_work_comes_back_as_branches_although_a_worker_is_killed(model, repo, cluster, tmp_path):
    client, workers = cluster
    commit_all(repo, "Second")
    shallow = tmp_path / "shallow"
    git(tmp_path, "clone", "-q", "--depth=1", f"file://{repo}", str(shallow))
    (shallow / "a.txt").write_text("dirty\n")
    release = threading.Event()
    for n in range(4):
        model.when(f"task {n}").wait_for(release).write(f"f{n}.txt", "x").reply(f"Wrote {n}")
    tasks = [Task(f"task {n}") for n in range(4)]
    verify = ["grep dirty a.txt", lambda result: result.text.startswith("Wrote")]
    batch = Batch.start(tasks, cwd=shallow, cluster=client, concurrency=2, verify=verify, **OPTIONS)
    wait_until(lambda: len(model.prompts) == 2)
    workers[tmp_path / "one"].kill()
    wait_until(lambda: not job_processes(tmp_path / "one/store"))
    release.set()

    assert [outcome.status for outcome in batch.wait()] == ["done"] * 4
    assert sorted(outcome.worker_deaths for outcome in batch) == [0, 0, 0, 1]
    assert len(model.prompts) == 5
    for n, outcome in enumerate(batch):
        assert git(shallow, "show", f"{outcome.branch}:f{n}.txt") == "x"
        events = co.LocalRun.attach(outcome.result.job_id).events()
        assert [e.text for e in events if isinstance(e, co.TurnEnded)] == [f"Wrote {n}"]
    assert len(batch.apply().applied) == 4 and (shallow / "f3.txt").exists()
    assert list(tmp_path.glob("two/store/[cwj]*/*")) == [], "no clone, worktree or job is left"
    with pytest.raises(co.SessionNotFound, match="cluster"):
        batch[0].result.follow_up("more")


def test_budget_cancel_and_the_callers_death_reach_running_tasks(model, repo, cluster):
    client, workers = cluster

    def running():
        return [process for home in workers for process in job_processes(home / "store")]

    script = model.when("spend").write("c.txt", "x")
    for _ in range(30):
        script.read("a.txt")
    options = {"cwd": repo, "cluster": client, "concurrency": 2, **OPTIONS}
    spender = {"name": "n", **options}
    batch = run_many(["spend"] * 3, max_total_cost_usd=5 * CALL_COST, **spender)
    assert len(model.requests) <= 5 + 2 and isinstance(batch.stopped_by, co.BudgetExceeded)
    model.when("spend").write("d.txt", "x").reply("ok")
    paused = run_many(["spend"] * 3, max_total_cost_usd=1, **spender)[0]
    assert [file.path for file in paused.result.changes.files] == ["c.txt", "d.txt"]

    model.when("slow").write("c.txt", "x").sleep(100)
    del model.requests[:]
    batch = Batch.start(["slow"] * 3, **{**options, "concurrency": 3})
    wait_until(lambda: len(model.requests) == 4)
    batch.cancel()
    assert [outcome.status for outcome in batch] == ["cancelled"] * 3
    assert (sum(bool(outcome.branch) for outcome in batch), running()) == (2, [])

    code = """
        import sys, distributed, claude_orchestrator as co
        co.run_many(["slow"], cluster=distributed.Client(sys.argv[1]), progress=False)
    """
    with python_process(code, client.scheduler.address, cwd=repo):
        wait_until(lambda: len(model.requests) == 6)
    wait_until(lambda: not running())


def test_a_graph_runs_on_workers_and_is_merged_and_redone_here(model, repo, cluster):
    model.when("helper").write("h.txt", "x").reply("ok")
    for name in "xy":
        model.when(f"say {name}").write("a.txt", name).reply("ok")
    model.when("conflict with theirs").write("a.txt", "both").reply("ok")
    tasks = [Task("say y", after="helper"), Task("unneeded", only_if="false"), Task("helper")]
    tasks.insert(0, Task("say x", after=["helper", "unneeded"], only_if="test -f h.txt"))
    batch = run_many(tasks, cwd=repo, cluster=cluster[0], concurrency=2, **OPTIONS)
    assert [outcome.status for outcome in batch] == ["done", "done", "skipped", "done"]
    assert [file.path for file in batch["say x"].result.changes.files] == ["a.txt"]
    merged = batch.merge("all", redo=True, env={"ANTHROPIC_API_KEY": "scripted"})
    assert (merged.applied, merged.redone) == (["helper", "say x", "say y"], ["say y"])
    assert "The task was:\n\nsay y" in model.prompts[-1] and "+y" in model.prompts[-1]


def test_a_scripts_dataclass_is_an_output_on_the_cluster_and_here_afterwards(model, repo, cluster):
    code = """
        import dataclasses, sys, distributed, claude_orchestrator as co
        @dataclasses.dataclass
        class Count:
            files: int
        with distributed.Client(sys.argv[1]) as client:
            batch = co.run_many(["count"], cluster=client, output=Count, progress=False)
        print(batch[0].error or batch[0].result.output)
        print(co.run("count", output=Count, env={"ANTHROPIC_API_KEY": "scripted"}).output)
    """
    model.when("count").output({"files": 2})
    with python_process(code, cluster[0].scheduler.address, cwd=repo) as script:
        assert script.stdout.read() == "Count(files=2)\n" * 2


ADAPTIVE = """
    import distributed
    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, processes=False, protocol="tcp", **where) as cluster:
        print(cluster.scheduler_address)
        input()
        cluster.adapt(minimum=0, maximum=1)
        input()
"""


@pytest.mark.slow
def test_a_cluster_with_no_worker_is_waited_for_and_an_adaptive_one_starts_one(model, repo, caplog):
    from distributed import Client

    model.when("write").write("c.txt", "x").reply("ok")
    with (
        python_process(ADAPTIVE, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as cluster,
        Client(cluster.stdout.readline().strip(), set_as_default=False) as client,
    ):
        batch = Batch.start(["write"], cwd=repo, cluster=client, **OPTIONS)
        wait_until(lambda: "no worker yet" in caplog.text)
        batch.cancel()
        assert (batch[0].status, model.requests) == ("cancelled", [])
        print(file=cluster.stdin, flush=True)
        (outcome,) = run_many(["write"], cwd=repo, cluster=client, **OPTIONS)
        assert git(repo, "show", f"{outcome.branch}:c.txt") == "x"
