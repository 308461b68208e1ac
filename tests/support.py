"""Helpers that many tests share."""

import contextlib
import hashlib
import json
import os
import re
import shlex
import stat
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

import claude_orchestrator as co

CALL_COST = 0.0008
PYTHON = shlex.quote(sys.executable)
PROJECT = Path(__file__).parents[1]
_MATHS = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("maths")
@server.tool()
def double(n: int) -> int: return 2 * n
server.run()
"""
MATHS_SERVER = {"command": sys.executable, "args": ["-c", _MATHS]}
# Starts at once, since it imports no MCP library.
PING_SERVER = """
import json, sys
for line in sys.stdin:
    call = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "late", "version": "1"}},
        "tools/list": {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "pong from the new server"}]},
    }.get(call["method"])
    if "id" in call:
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "No"}}
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], **outcome}), flush=True)
"""


def git(root, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    done = subprocess.run(["git", *identity, *arguments], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.rstrip("\n")


def commit_all(root, message="Start"):
    git(root, "add", "-A")
    git(root, "commit", "-q", "--allow-empty", "-m", message)


def put(folder, files):
    """Write files below `folder`. What is no text and no bytes is written as JSON."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def marks(requests):
    """The words that start with MARK_ in these model calls."""
    return set(re.findall(r"MARK_(\w+)", json.dumps(requests).replace("\\n", " ")))


def command_hook(event, command):
    return {event: [{"hooks": [{"type": "command", "command": command}]}]}


def files_of(root, *, skip=(".git",)):
    """The mode and bytes of everything below `root`."""
    found = {}
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name not in skip]
        for path in (Path(folder, name) for name in names + subfolders):
            mode = path.lstat().st_mode
            content = path.read_bytes() if stat.S_ISREG(mode) else None
            found[str(path.relative_to(root))] = (
                mode,
                os.readlink(path) if stat.S_ISLNK(mode) else content,
            )
    return found


def wait_until(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "The condition never came true"
        time.sleep(0.01)
    return value


def let_stamps_age(root):
    """Files written a moment ago are always copied; older clean ones are left to git."""
    probe, written = root.parent / "probe", root.parent / "written"
    written.touch()
    wait_until(lambda: probe.touch() or probe.stat().st_ctime - written.stat().st_ctime > 0.025)


def job_processes(store=None):
    """The live keepers of this test's store, and all that they started."""
    store, found = str(store or os.environ["CLAUDE_ORCHESTRATOR_HOME"]), []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            env = process.environ()
            ours = "CLAUDE_ORCHESTRATOR_JOB" in env or _is_keeper(process)
            if ours and env.get("CLAUDE_ORCHESTRATOR_HOME") == store:
                found.append(process)
    return found


def keeper_of(job_id):
    return next(p for p in job_processes() if _is_keeper(p) and job_id in argv_of(p))


def argv_of(process):
    """Empty if the process has ended since it was listed."""
    with contextlib.suppress(psutil.Error):
        return process.cmdline()
    return []


def _is_keeper(process):
    return any("claude_orchestrator.jobs.boot" in word for word in argv_of(process))


def assert_no_worktree_is_left(model, repo):
    assert len(git(repo, "worktree", "list").splitlines()) == 1
    assert list(model.home.glob("store/worktrees/*")) == []
    assert git(repo, "for-each-ref", "refs/claude-orchestrator/worktrees") == ""


def job_folder(job_id):
    return Path(os.environ["CLAUDE_ORCHESTRATOR_HOME"], "jobs", job_id)


def format_1_store(repo, tmp_path, monkeypatch):
    """Use the format 1 fixture, and list its jobs, oldest first. `@TOP@` stands for `tmp_path`."""
    fixture, home = PROJECT / "tests/fixtures/store-format-1", tmp_path / "store"
    for path in filter(lambda path: path.is_file(), fixture.rglob("*")):
        target = home / path.relative_to(fixture)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(path.read_bytes().replace(b"@TOP@", bytes(tmp_path)))
    (batch,) = home.glob("batches/*")
    batch.rename(batch.with_name(hashlib.sha256(f"{repo}\0batch".encode()).hexdigest()[:24]))
    monkeypatch.setenv("CLAUDE_ORCHESTRATOR_HOME", str(home))
    return co.list_jobs()[::-1]


def sent(model):
    """All that has reached the model, as one searchable text."""
    return json.dumps(model.requests, ensure_ascii=False)


@contextlib.contextmanager
def python_process(code, *arguments, **popen):
    """Another Python process that runs `code`, with stdout on a pipe. It is killed at the end."""
    argv = [sys.executable, "-u", "-c", textwrap.dedent(code), *map(str, arguments)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, **popen) as process:
        try:
            yield process
        finally:
            process.kill()


def stand_in(folder, body, version="2.1.358"):
    """A script in the CLI's place, for faults that the real one cannot be made to show."""
    path = folder / "stand-in"
    path.write_text(
        # A `#!` line cannot name a Python whose path has a space. To Python, line 2 is a string.
        f'#!/bin/sh\n"exec" "{sys.executable}" "$0" "$@"\n'
        "import json, os, signal, sys, time\n"
        f"if '--version' in sys.argv: sys.exit(print('{version} (Claude Code)'))\n"
        "def say(**event): print(json.dumps(event), flush=True)\n"
        "def succeed(text='ok', session_id='s1'):\n"
        "    say(type='result', subtype='success', is_error=False, result=text,\n"
        "        session_id=session_id, num_turns=1, total_cost_usd=0.5)\n" + textwrap.dedent(body)
    )
    path.chmod(0o755)
    return path


def on_terminal(argv, cwd):
    """All that a command writes to a terminal. It must succeed."""
    ours, theirs = os.openpty()
    env = os.environ | {"TERM": "xterm-256color", "COLUMNS": "160"}
    written = b""
    with subprocess.Popen(argv, cwd=cwd, env=env, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 65536):
                written += chunk
    os.close(ours)
    assert process.returncode == 0, written
    return written.decode()


def cli_of(job):
    """The headless CLI that a run's or a conversation's keeper has now, if it has one."""
    children = keeper_of(job.job_id).children()
    return next((p for p in children if "--input-format=stream-json" in argv_of(p)), None)


def last_sent(model):
    """The conversation as the model last saw it, as one searchable text."""
    return json.dumps(model.requests[-1]["messages"], ensure_ascii=False)
