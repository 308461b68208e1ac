"""What a checkout of 50,000 files costs."""

import itertools
import json
import os
import subprocess
import sys

import claude_orchestrator as co
from benchmarks.measure import (
    Figure,
    bare_cli,
    git,
    medians,
    repository,
    restrictions,
    seconds_of,
    self_timed,
)
from claude_orchestrator.jobs import store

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


def tracking(model, folder):
    repo = repository(folder, 50_000)
    for path in list(repo.glob("package*/*.py"))[::250]:
        path.write_text(f"dirty = {path.stem!r}\n")
    flags, folders = restrictions(repo), list(repo.glob("package*"))

    def status():
        git(repo, "status", "--porcelain")

    def lstat_all():
        for package in folders:
            descriptor = os.open(package, os.O_RDONLY)
            for name in os.listdir(descriptor):
                os.lstat(name, dir_fd=descriptor)
            os.close(descriptor)

    ours, bare, listing, floor = medians(
        lambda: co.run("hello", cwd=repo),
        lambda: bare_cli(model, repo, "hello", *flags),
        status,
        lstat_all,
        rounds=21,
    )
    yield Figure("What a run adds to bare claude -p / git status", ours - bare, listing, 4)
    yield Figure("Floor: one lstat of each file, on one core / git status", floor, listing)

    streams = ["--input-format=stream-json", "--output-format=stream-json", "--verbose"]
    argv, pipe = [model.claude, "-p", *streams, *flags], subprocess.PIPE
    with (
        co.Conversation.start(cwd=repo) as chat,
        subprocess.Popen(argv, cwd=repo, stdin=pipe, stdout=pipe, bufsize=1, text=True) as cli,
    ):
        numbers = itertools.count()

        def bare_turn():
            prompt = {"type": "user", "message": {"role": "user", "content": "hello"}}
            print(json.dumps(prompt), file=cli.stdin)
            next(line for line in cli.stdout if json.loads(line)["type"] == "result")

        def turn_after_edits():
            number = next(numbers)
            (repo / f"package0/module{number}.py").write_text("edited = True\n")
            (repo / f"package1/new{number}.py").write_text("new = True\n")
            assert chat.ask("hello").changes.files == []

        ours, bare, listing = medians(turn_after_edits, bare_turn, status, rounds=21)
    yield Figure("What a later turn adds to the live CLI / git status", ours - bare, listing, 3)


def worktree(model, folder):
    repo = repository(folder / "repo", 50_000)
    numbers = itertools.count()

    def ours():
        os.sync()  # Or each side would pay for writing out the other's files.
        code = [sys.executable, "-c", WORKTREE_SCRIPT]
        return float(subprocess.check_output(code, cwd=repo))

    def theirs():
        os.sync()
        target = folder / str(next(numbers))
        return seconds_of(lambda: git(repo, "worktree", "add", "--detach", target))

    # Each side times itself, since Python's start is no part of making a worktree.
    times = self_timed(ours, theirs, rounds=11)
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
