"""Each example runs as it is written."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import nbclient
import nbformat
import pytest
from jupyter_client import AsyncKernelManager

import claude_orchestrator as co
from tests.publishing.support import IDENTITY
from tests.support import PROJECT, commit_all, git, job_processes, put, wait_until

pytestmark = pytest.mark.slow


def example(name, *arguments, cwd):
    argv = [sys.executable, PROJECT / "examples" / name, *arguments]
    return subprocess.run(argv, cwd=cwd, capture_output=True, text=True)


def test_the_overnight_migration(model, repo, tmp_path):
    def migrate(*flags):
        done = example("overnight_migration.py", repo, "grep -q int *.py", *flags, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    for name in ("x.py", "y.py"):
        (repo / name).write_text("n = 1\n")
        model.when(f"to {name}").write(name, "n: int = 1\n").write("a.txt", name).reply("Typed")
    model.when("conflict with theirs").write("a.txt", "both").reply("Merged")
    commit_all(repo)

    assert "for all 2 tasks, with 100% passing" in migrate("--limit", "1")
    assert len(model.prompts) == 1 and git(repo, "branch", "--list", "type-hints") == ""
    assert "type-hints: 2 applied, 1 redone\n" in migrate()
    assert git(repo, "show", "type-hints:a.txt") == "both" and git(repo, "status", "-s") == ""
    migrate("--apply")
    assert git(repo, "diff", "type-hints") == "" and len(model.prompts) == 3
    assert (repo / "y.py").read_text() == "n: int = 1\n"
    assert "x.py" in (tmp_path / "migration.html").read_text()


def test_the_overnight_migration_stops_when_task_after_task_fails(model, repo, tmp_path):
    put(repo, {f"m{number}.py": "n = 1\n" for number in range(12)})
    commit_all(repo)
    model.when("type hints").fail("bad_request")
    done = example("overnight_migration.py", repo, "true", cwd=tmp_path)
    assert done.returncode == 1 and "max_failures=5" in done.stderr
    assert len(model.prompts) < 12 and git(repo, "branch", "--list", "type-hints") == ""
    assert "m11.py" in (tmp_path / "migration.html").read_text()


def test_the_dependency_bump(model, scripted_github, tmp_path):
    def bump():
        arguments = ("lib==1.1", "lib==2.0", "grep -qx lib==2.0 pins.txt", *pins)
        done = example("dependency_bump.py", *arguments, cwd=tmp_path)
        return done.returncode, done.stdout.splitlines()[:-1]

    def is_ported(files):
        is_old = "1.1" in (files / "pins.txt").read_text()
        return is_old or (files / "port.py").exists() or "port.py is missing"

    with open(model.home / ".gitconfig", "a") as config:
        config.write(IDENTITY)
    pins = {"acme/api": "lib==1.1\n", "acme/web": "lib==1.1\n", "acme/docs": "lib==1.10\n"}
    api, web, docs = (scripted_github.add_repository(n, {"pins.txt": t}) for n, t in pins.items())
    api.check("tests")
    web.check("tests", is_ported)
    model.when("lib==1.1 with lib==2.0").read("pins.txt").edit("pins.txt", "1.1", "2.0")
    model.when("port.py is missing").write("port.py", "x = 1\n").reply("Ported")
    web.add_person("octo")
    web.on_pull(lambda pull: pull.review("octo", "changes", "Port it"))

    table = [
        "acme/api   done     acme/api#1: merged, checks passed",
        "acme/web   done     acme/web#1: open, checks passed, repairs 1 (CHANGES_REQUESTED)",
        "acme/docs  skipped  NOT_NEEDED",
    ]
    assert bump() == (1, table)
    web.pulls[0].review("octo", "approve")
    table[1] = "acme/web   done     acme/web#1: merged, checks passed, repairs 1"
    assert bump() == (0, table)
    assert [remote.read("pins.txt") for remote in (api, web)] == ["lib==2.0\n"] * 2
    assert (api.pulls[0].title, docs.pulls, len(model.prompts)) == ("Bump to lib==2.0", [], 3)
    assert web.pulls[0].url in (tmp_path / "bump.html").read_text()


def test_best_of_n_keeps_the_smallest_try_that_passes(model, repo):
    model.when("most direct").write("c.txt", "bad\n").reply("Smallest, but wrong")
    model.when("root cause").write("c.txt", "good\n" * 9).reply("Long")
    model.when("already has").write("c.txt", "good\n" * 2).reply("Short")
    done = example("best_of_n.py", "Add c", "grep -q good c.txt", "best", cwd=repo)
    assert done.returncode == 0 and "Kept 'reuse' of 2 that passed" in done.stdout, done.stderr
    assert git(repo, "show", "best:c.txt") == "good\ngood" and git(repo, "status", "-s") == ""

    done = example("best_of_n.py", "Add c", "grep -q perfect c.txt", "none", cwd=repo)
    assert done.returncode == 1 and "No try" in done.stderr
    assert git(repo, "branch", "--list", "none") == ""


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


def test_top_level_await_works_in_a_notebook(model, repo):
    model.when("work").write("new.txt", "x").reply("Written")
    sources = [
        "import claude_orchestrator as co\nasync def approve(call): return True\n"
        "chat = co.Conversation.start(approve=approve)",
        "print((await chat.submit('work')).text)",
        "chat",
        "chat.stop()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    kernel = AsyncKernelManager(transport="ipc", ip=str(model.home / "kernel"))
    client = nbclient.NotebookClient(notebook, kernel, resources={"metadata": {"path": repo}})
    cells = asyncio.run(client.async_execute(cleanup_kc=True)).cells
    assert cells[1].outputs[0]["text"] == "Written\n" and (repo / "new.txt").exists()
    assert "Written" in cells[2].outputs[0]["data"]["text/html"]


@pytest.fixture
def service(repo):
    """A client of the example service."""
    import httpx  # `nox -s oldest` collects this file without it.

    with socket.create_server(("127.0.0.1", 0)) as listener:
        argv = [sys.executable, "-m", "uvicorn", "--app-dir", PROJECT / "examples"]
        argv += ["--fd", str(listener.fileno()), "approval_service:app"]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            subprocess.Popen(argv, cwd=repo, pass_fds=[listener.fileno()]) as server,
            httpx.Client(base_url=url, timeout=60, trust_env=False) as client,
        ):
            yield client
            server.kill()


def test_the_service_streams_takes_an_approval_and_stops_with_its_client(model, repo, service):
    model.when("work").write("new.txt", "x").reply("Written")
    with service.stream("POST", "/runs", json={"prompt": "work"}) as response:
        events = map(json.loads, response.iter_lines())
        job_id = next(events)["job_id"]
        call = next(event["call"] for event in events if event["type"] == "CallPending")
        address = f"/runs/{job_id}/calls/{call['id']}"
        statuses = [
            service.post(address, json={"answer": a}).status_code for a in ("?", True, True)
        ]
        *_, last = events
    assert statuses == [400, 204, 409]
    assert (last["text"], last["changes"]["files"][0]["path"]) == ("Written", "new.txt")

    model.when("hold").wait_for(threading.Event())
    with service.stream("POST", "/runs", json={"prompt": "hold"}) as response:
        lines = response.iter_lines()
        job = co.LocalRun.attach(json.loads(next(lines))["job_id"])
        wait_until(lambda: "hold" in model.prompts)
    with pytest.raises(co.Cancelled):
        job.wait(timeout=60)
    assert job_processes() == []
    assert service.post("/runs", json={"prompt": " "}).json()["code"] == "INVALID_ARGUMENT"
