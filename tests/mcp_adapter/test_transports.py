"""The server as a process, with clients that we did not write."""

import json
import re
import signal
import socket
import subprocess
import threading
from shlex import quote

import httpx2
import pytest

from claude_orchestrator import LocalRun, list_jobs
from claude_orchestrator_mcp.main import main
from tests.mcp_adapter.clients import (
    COMMAND,
    TOKEN,
    http_server,
    on_stdio,
    over_http,
    server_process,
)
from tests.support import job_processes, sent, wait_until

pytestmark = pytest.mark.slow

HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}


def tell(process, method, params, **more):
    message = {"jsonrpc": "2.0", "method": method, "params": params, **more}
    print(json.dumps(message), file=process.stdin, flush=True)


def greet(process):
    tell(process, "initialize", HELLO, id=1)
    assert "result" in json.loads(process.stdout.readline())
    tell(process, "notifications/initialized", {})


def cancel_a_command(mcp):
    notes = []
    running = mcp.begin("run_bash", notes.append, command="sleep 1000", timeout=300)
    assert wait_until(lambda: notes and job_processes())
    running.cancel()
    wait_until(lambda: not job_processes())
    assert list_jobs()[0].status == "cancelled"


def test_a_long_run_outlives_its_server(model, repo):
    release = threading.Event()
    model.when().wait_for(release).write("x.txt", "x").reply("Worth the wait")
    with on_stdio("--toolsets=all", mode="legacy", CLAUDE_MCP_LOCAL_ROOTS=repo) as mcp:
        cancel_a_command(mcp)
        arguments = {"cwd": str(repo), "prompt": "Go", "permission_mode": "acceptEdits"}
        job = mcp.call("claude_run_local", **arguments)
        assert job["status"] in ("starting", "running")
        notes = []
        waiting = mcp.begin("claude_get_session", notes.append, session=job["job_id"], wait_s=300)
        wait_until(lambda: notes and model.prompts)
        mcp.portal.call(mcp.client.session.send_ping)
        assert not waiting.done()
        waiting.cancel()
    release.set()
    with on_stdio(CLAUDE_MCP_LOCAL_ROOTS=repo) as mcp:
        ended = mcp.finish(job)
    assert (ended["result"], ended["files"][0]["path"]) == ("Worth the wait", "x.txt")


def test_stdout_holds_only_json_rpc(model, repo, tmp_path):
    noisy = tmp_path / "claude"
    noisy.write_text(f'#!/bin/sh\necho noise; echo noise >&2\nexec {quote(model.claude)} "$@"\n')
    noisy.chmod(0o755)
    model.when().reply("Done")
    calls = [
        ("run_bash", {"command": "echo out; echo err >&2; cat; echo stray > /dev/stdout"}),
        ("claude_run_local", {"cwd": str(repo), "prompt": "Go"}),
        ("claude_auth_status", {}),
    ]
    flags = ("--toolsets=all", "--log-level=debug", "--roots", repo)
    with server_process(*flags, CLAUDE_BIN=noisy) as process:
        greet(process)
        print("not JSON", file=process.stdin, flush=True)
        for name, arguments in calls:
            tell(process, "tools/call", {"name": name, "arguments": arguments}, id=name)
        unanswered = {name for name, _ in calls}
        while unanswered:
            message = json.loads(process.stdout.readline())
            assert message["jsonrpc"] == "2.0"
            unanswered.discard(message.get("id"))
        wait_until(lambda: all(job.ended_at for job in list_jobs()))
        out, err = process.communicate()
    assert (out, process.returncode) == ("", 0)
    assert "DEBUG" in err and "run_bash is an open shell" in err


@pytest.mark.parametrize("ending", [None, signal.SIGINT])
def test_a_command_ends_with_the_server(ending):
    with server_process("--toolsets=shell") as process:
        greet(process)
        arguments = {"command": "sleep 1000", "timeout": 300}
        tell(process, "tools/call", {"name": "run_bash", "arguments": arguments}, id=2)
        wait_until(lambda: any(job.status == "running" for job in list_jobs()))
        if ending:
            process.send_signal(ending)
        else:
            process.stdin.close()
        assert process.wait(60) == -(ending or 0)
    assert wait_until(lambda: not job_processes())


def test_http_serves_both_protocols_and_hides_its_token(model, repo):
    model.when().reply("Over HTTP")
    with http_server("--toolsets=all", "--roots", repo, CLAUDE_MCP_TOKEN=TOKEN) as (url, said):
        assert TOKEN not in said and url.startswith("http://127.0.0.1:")
        with over_http(url) as mcp:
            assert mcp.run(repo)["result"] == "Over HTTP"
        for mode in ("auto", "legacy"):
            with over_http(url, mode=mode) as mcp:
                assert TOKEN not in mcp.call("run_bash", command="env")["stdout"]
                cancel_a_command(mcp)


def post(url, headers=None, **request):
    """The status of a well-formed greeting, with these changes."""
    request = request or {
        "json": {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
    }
    usual = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    return httpx2.post(url, headers=usual | (headers or {}), trust_env=False, **request).status_code


def test_http_refuses_a_wrong_token_host_origin_or_size():
    with http_server(CLAUDE_MCP_HTTP_ALLOWED_HOSTS=" Box.test, ") as (url, said):
        token = re.search(r"bearer token .*: (\S+)", said)[1]
        good = {"Authorization": f"Bearer {token}"}
        assert post(url) == 401
        for change, status in [
            ({}, 200),
            ({"Host": "box.test:443", "Origin": "https://box.test"}, 200),
            ({"Host": "[::1]:1", "Origin": "http://localhost:3000"}, 200),
            ({"Authorization": f"bearer {token}"}, 200),
            ({"Authorization": f"Bearer {token}x"}, 401),
            ({"Authorization": f"Basic {token}"}, 401),
            ({"Authorization": b"Bearer \xe9"}, 401),
            ({"Host": "other.test"}, 403),
            ({"Host": "localhost.other.test"}, 403),
            ({"Host": "other.test@localhost"}, 403),
            ({"Host": "[::1"}, 403),
            ({"Origin": "https://other.test"}, 403),
            ({"Origin": "null"}, 403),
        ]:
            assert post(url, good | change) == status, change
        assert post(f"{url}/other", good) == 404
        assert post(url, good, content=b"{") == 400
        assert post(url, good, content=b" " * (2**20 + 1)) == 413
        assert post(url, good, content=iter([b" " * 2**19] * 2 + [b" "])) == 413


def test_http_without_a_token_warns_and_still_checks_the_host():
    with http_server("--no-auth") as (url, said):
        assert "warning: with --no-auth" in said
        assert (post(url), post(url, {"Host": "other.test"})) == (200, 403)


def test_a_port_in_use_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["--transport=http", f"--port={port}"]) == 2
    assert f"port {port}" in capsys.readouterr().err


def test_claude_code_as_the_client_drives_a_second_claude_code(model, repo, tmp_path):
    release = threading.Event()
    arguments = {"cwd": str(repo), "prompt": "Inner task", "permission_mode": "acceptEdits"}
    model.when("Outer task").tool("mcp__jobs__claude_run_local", arguments).reply("Handed over")
    model.when("Inner task").wait_for(release).read("a.txt").edit("a.txt", "one", "uno")
    server = {"command": COMMAND[0], "args": [*COMMAND[1:], "--roots", str(repo)]}
    config = json.dumps({"mcpServers": {"jobs": server}})
    flags = [f"--mcp-config={config}", "--allowedTools=mcp__jobs", "--permission-mode=dontAsk"]
    argv = [model.claude, "--print", *flags]
    outer = subprocess.run(argv, input="Outer task", cwd=tmp_path, capture_output=True, text=True)
    assert outer.stdout.strip() == "Handed over", outer.stderr
    (inner,) = LocalRun.list()
    assert inner.job_id in sent(model)

    # The first CLI and its server are gone by now.
    release.set()
    inner.wait(60)
    assert (repo / "a.txt").read_text() == "uno\n"
