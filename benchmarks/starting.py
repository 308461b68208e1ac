"""One short run, where what we add to the CLI shows most."""

import subprocess
import sys

import claude_orchestrator as co
from benchmarks.measure import Figure, bare_cli, medians, repository, restrictions

OUR_SCRIPT = "import claude_orchestrator as co; print(co.run('hello').text)"
SDK_SCRIPT = """
import asyncio, claude_agent_sdk as sdk
async def main():
    async for message in sdk.query(prompt="hello"):
        pass
    print(message.result)
asyncio.run(main())
"""
# The least that any keeper does: Python starts, then the CLI, and git is asked once at the end.
LEAST_KEEPER = """
import os, sys
os.waitpid(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
os.waitpid(os.posix_spawnp("git", ["git", "show-ref", "--head"], os.environ), 0)
os._exit(0)
"""
# The least that a script does: it imports the standard modules that our public types are made of.
LEAST_SCRIPT = """
import dataclasses, datetime, json, pathlib, subprocess, sys, typing
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
"""


def one_run(model, folder):
    repo = repository(folder, 200)
    flags = restrictions(repo)
    ours, bare, defaults, floor = medians(
        lambda: co.run("hello", cwd=repo),
        lambda: bare_cli(model, repo, "hello", *flags),
        lambda: bare_cli(model, repo),
        _python(repo, *_least_keeper(model, flags)),
        rounds=51,
    )
    yield Figure("One run, 200 files / claude -p, restricted as a run is", ours, bare, 1.08)
    yield Figure("The same / claude -p with its defaults", ours, defaults)
    yield Figure("Floor: a keeper that only starts it / restricted claude -p", floor, bare)


def script(model, folder):
    repo = repository(folder, 200)
    ours, theirs, loading, floor = medians(
        _python(repo, "-c", OUR_SCRIPT),
        _python(repo, "-c", SDK_SCRIPT),
        _python(repo, "-c", "import claude_agent_sdk"),
        _python(repo, "-c", LEAST_SCRIPT, *_least_keeper(model, restrictions(repo))),
        rounds=15,
    )
    yield Figure("A whole one-run script / the official SDK", ours, theirs, 0.23)
    yield Figure("Only importing the official SDK / its whole script", loading, theirs)
    yield Figure("Floor: standard imports and such a keeper / the same", floor, theirs)


def _least_keeper(model, flags):
    cli = [model.claude, "-p", "--output-format=stream-json", "--verbose", *flags]
    return ["-I", "-S", "-c", LEAST_KEEPER, *cli]


def _python(cwd, *arguments):
    argv = [sys.executable, *arguments]
    return lambda: subprocess.run(argv, input=b"hello", cwd=cwd, check=True, capture_output=True)
