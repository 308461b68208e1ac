"""Many waiting calls must not hold up the MCP server."""

import contextlib
import threading

import pytest

from tests.mcp_adapter.clients import TOKEN, http_server, on_stdio, over_http
from tests.support import wait_until

pytestmark = pytest.mark.stress

# More than the 40 threads of the pool that the stdio transport itself depends on.
WAITERS = 50


@contextlib.contextmanager
def on_http(*flags):
    with http_server(*flags, CLAUDE_MCP_TOKEN=TOKEN) as (url, _), over_http(url) as mcp:
        yield mcp


@pytest.mark.parametrize("connect", [on_stdio, on_http])
def test_other_calls_are_answered_while_fifty_wait(connect, model, repo):
    release = threading.Event()
    model.when("Slow").wait_for(release).reply("Slow answer")
    model.when("Quick").reply("Quick answer")
    with connect("--roots", repo) as mcp:
        job_id = mcp.call("claude_run_local", cwd=str(repo), prompt="Slow")["job_id"]
        notes = [[] for _ in range(WAITERS)]
        waits = [
            mcp.begin("claude_get_session", own.append, session=job_id, wait_s=3600)
            for own in notes
        ]
        # The note names the job only once the call's own thread has begun to wait.
        wait_until(lambda: all(own and job_id in own[-1] for own in notes))
        assert mcp.run(repo, "Quick")["result"] == "Quick answer"
        assert len(mcp.call("claude_list_jobs")["jobs"]) == 2
        assert not any(wait.done() for wait in waits)
        release.set()
        answers = [wait.result(60).structured_content["local_job"]["result"] for wait in waits]
    assert answers == ["Slow answer"] * WAITERS
