"""Each example runs as it is written."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import nbclient
import nbformat
import pytest
from jupyter_client import AsyncKernelManager

import claude_orchestrator as co
from tests.support import PROJECT, commit_all, git, job_processes, wait_until

pytestmark = pytest.mark.wiring


def example(name, *arguments, cwd):
    argv = [sys.executable, PROJECT / "examples" / name, *arguments]
    return subprocess.run(argv, cwd=cwd, capture_output=True, text=True)


def test_the_overnight_migration(model, repo, tmp_path):
    for name in ("x.py", "y.py"):
        (repo / name).write_text("n = 1\n")
        model.when(name).write(name, "n: int = 1\n").reply("Typed")
    commit_all(repo)
    for flags in ([], ["--apply"]):
        done = example("overnight_migration.py", repo, "grep -q int *.py", *flags, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert "Applied 2" in done.stdout and len(model.prompts) == 2
    assert (repo / "y.py").read_text() == "n: int = 1\n"
    assert "x.py" in (tmp_path / "migration.html").read_text()


@pytest.mark.parametrize(("severity", "code"), [("minor", 0), ("serious", 1)])
def test_the_ci_review(model, repo, severity, code):
    finding = {"file": "a.txt", "line": 1, "severity": severity, "problem": "Wrong"}
    model.when("Review").bash("git diff main...HEAD").output([finding])
    done = example("ci_review.py", "main", cwd=repo)
    assert (done.returncode, done.stdout) == (code, f"a.txt:1: {severity}: 'Wrong'\n")


def test_the_implementer_and_reviewer_loop(model, repo):
    model.when("Add c").write("c.txt", "draft").reply("Added")
    model.when("Review the latest").output({"approved": False, "comments": "Polish it"})
    polishing = threading.Event()
    model.when("Polish it").wait_for(polishing).write("c.txt", "final").reply("Polished")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(example, "implement_and_review.py", "Add c", cwd=repo)
        wait_until(lambda: len(model.prompts) == 3 or running.done())
        model.when("Review the latest").output({"approved": True, "comments": ""})
        polishing.set()
    done = running.result()
    assert "Approved in round 2" in done.stdout, done.stderr
    assert git(repo, "show", f"{done.stdout.split()[-1]}:c.txt") == "final"


def test_the_notebook_survives_an_interrupt_and_a_new_kernel(model, tmp_path):
    def client():
        notebook = nbformat.read(PROJECT / "examples/compare_prompts.ipynb", as_version=4)
        kernel = AsyncKernelManager(transport="ipc", ip=str(model.home / "kernel"))
        return nbclient.NotebookClient(notebook, kernel, resources={"metadata": {"path": tmp_path}})

    def execute(client):
        # nbclient's own `execute` leaves an event loop open, which fails a later test.
        return asyncio.run(client.async_execute(cleanup_kc=True))

    model.when("primes").output({"count": 25})
    model.when("Answer at once").wait_for(threading.Event())
    first = client()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(execute, first)
        wait_until(lambda: len(model.prompts) == 24 or running.done(), 100)
        first.km.provisioner.process.send_signal(2)
        with pytest.raises(nbclient.exceptions.CellExecutionError, match="name='comparison'"):
            running.result()
    assert job_processes() == []

    model.when("Answer at once").output({"count": 24})
    cells = execute(client()).cells
    assert len(model.prompts) == 24 + 10
    progress, view = (output["data"]["text/html"] for output in cells[2].outputs)
    assert "30 done" in progress and "<progress" in progress and "quick/sonnet/4" in view
    assert "careful" in cells[3].outputs[0]["data"]["text/plain"]
    assert "Answer(count=25)" in cells[4].outputs[0]["data"]["text/html"]
    assert sum(outcome.reused for outcome in co.Batch.load("comparison", tmp_path)) == 20
