"""CLAUDE_MCP_SANDBOX, on bubblewrap."""

import pytest

from tests.mcp_adapter.test_batches import outcome, start
from tests.mcp_adapter.test_interactive import ask
from tests.mcp_adapter.test_interactive import start as start_session
from tests.publishing.conftest import checkout, github, remote
from tests.publishing.support import REPAIR, needs

__all__ = ["checkout", "github", "remote"]
pytestmark = pytest.mark.system


@pytest.fixture
def outside(tmp_path):
    (folder := tmp_path / "outside").mkdir()
    yield folder
    assert list(folder.iterdir()) == []


def sandboxed(serve, root):
    switches = ("SANDBOX", "LOCAL_ALLOW_SHELL", "TRUST_CWD", "ALLOW_PUBLISH")
    variables = {f"CLAUDE_MCP_{name}": 1 for name in switches}
    return serve("--roots", root, "--toolsets=all", BASH_MCP_CWD=root, **variables)


def test_run_bash_runs_follow_ups_and_sessions_are_confined(serve, model, repo, outside):
    mcp = sandboxed(serve, repo)
    assert mcp.call("run_bash", command=f"touch made; touch {outside}/m")["exit_code"] == 1
    mcp.call("run_bash", command="touch m", cwd=str(outside))
    assert (repo / "made").exists()

    for name in ("first", "second", "third"):
        model.when(name).bash(f"touch {outside}/{name}; touch {name}").reply("Done")
    first = mcp.run(repo, "first", shell=True, sandbox=False, worktree=True)
    second = mcp.run(repo, "second", shell=True, sandbox=False, resume=first["session_id"])
    assert [file["path"] for file in second["files"]] == ["first", "second"]
    session = start_session(mcp, repo, role="implementer", allowed_tools=["Bash"])
    ask(mcp, session, "third")
    so_far = mcp.call("claude_get_diff", job_id=session["interactive_id"])
    assert [file["path"] for file in so_far["files"]] == ["third"]


def test_tasks_checks_and_repairs_are_confined(serve, model, remote, checkout, outside):
    mcp, escape = sandboxed(serve, checkout), f"touch {outside}/m"
    model.when("Task a.").bash(f"{escape}; touch new.txt").reply("Done")
    model.when(REPAIR).bash(f"{escape}; touch fix.txt").reply("Mended")
    remote.check("tests", needs("fix.txt"))
    batch = start(mcp, checkout, "a", shell=True, setup=f"! {escape}", verify=f"! {escape}")
    assert outcome(mcp, batch)["status"] == "done"
    check = f"! {escape}2"
    merge = mcp.call("claude_merge_batch", job_id=batch, branch="all", verify=check)["job_id"]
    merged = outcome(mcp, merge)["result"]
    assert (merged["applied"], merged["checks"]) == (["a"], [check])
    published = outcome(mcp, mcp.call("claude_publish", job_id=merge, repair=1)["job_id"])
    assert published["pull_requests"][0]["rounds"][0]["status"] == "pushed"
