"""The cloud toolset. The service needs an account, so it is the test kit's stand-in."""

import pytest

from claude_orchestrator.testing import ScriptedCloud

pytestmark = pytest.mark.wiring


@pytest.fixture
def cloud(scripted_github):
    with ScriptedCloud(["acme/app"], finishes=False, github=scripted_github) as service:
        yield service


def create(mcp, **arguments):
    started = mcp.call("claude_create_cloud_session", description="Fix it", **arguments)
    return mcp.call("claude_get_session", session=started["job_id"], wait_s=60)["job"]


@pytest.mark.slow
def test_from_creation_to_pull_request_with_no_roots(cloud, serve, tmp_path):
    mcp = serve(
        CLAUDE_MCP_TRUST_CWD="yes",
        CLAUDE_MCP_REPO_CACHE=tmp_path / "cache",
        CLAUDE_CLOUD_ENVIRONMENT_ID="ccpool_1",
    )
    job = create(mcp, repo="https://github.com/acme/app.git", base_branch="main")
    (made,) = cloud.sessions
    assert (job["status"], job["session_id"], job["parsed"]) == ("done", made.session_id, True)
    assert (job["repo"], job["cwd"]) == ("acme/app", str(tmp_path / "cache/acme/app"))
    assert job["environment_id"] == made.environment == "ccpool_1"
    assert job["cache"]["cloned"] and made.session_id in job["cli"]["stdout"]

    sent = mcp.call("claude_send_followup", session=job["session_url"], message="--and docs")
    assert (sent["sent"], sent["session_id"]) == (True, made.session_id)
    assert cloud.sessions[0].messages == ["--and docs"]

    url = cloud.open_pull_request(made.session_id)
    found = mcp.call("claude_get_session", session=made.session_id)
    assert (found["branch"], found["pr_url"]) == (cloud.sessions[0].branch, url)
    assert (found["parsed"], found["pr_source"], found["job"]) == (True, "gh", None)
    listed = mcp.call("claude_list_jobs", kind="cloud")["jobs"]
    assert [entry["job_id"] for entry in listed] == [job["job_id"]]
    assert mcp.call("claude_cancel_session", session=made.session_id)["cancelled"] is False

    cloud.archive(made.session_id)
    error = mcp.error("claude_send_followup", session=made.session_id, message="More")
    assert "archived" in error["message"] and f"--cloud={made.session_id}" in error["args"]


@pytest.mark.slow
def test_a_look_up_clones_and_so_is_not_called_read_only(cloud, serve, tmp_path):
    create(serve(CLAUDE_MCP_TRUST_CWD=1), repo="acme/app")
    mcp = serve(CLAUDE_MCP_REPO_CACHE=tmp_path / "cache")
    cloud.open_pull_request(session_id := cloud.sessions[0].session_id)
    mcp.call("claude_get_session", session=session_id, repo="acme/app")
    assert (tmp_path / "cache/acme/app").is_dir()
    assert mcp.tools()["claude_get_session"].annotations.read_only_hint is False


def test_a_folder_must_be_listed_or_be_the_servers_own(cloud, serve, repo):
    own = serve(CLAUDE_MCP_CWD=repo, CLAUDE_MCP_TRUST_CWD=1)
    assert create(own)["cwd"] == str(repo)
    error = serve().error("claude_create_cloud_session", description="Fix it", repo=str(repo))
    assert error["code"] == "REPO_NOT_ALLOWED"
    assert create(serve(CLAUDE_MCP_REPOS=f"acme/app, {repo},"), repo=str(repo))["status"] == "done"


def test_a_creation_can_be_cancelled_or_time_out(cloud, serve):
    mcp, arguments = serve(CLAUDE_MCP_TRUST_CWD=1), {"description": "Fix it", "repo": "acme/app"}
    cloud.pause()
    job = mcp.call("claude_create_cloud_session", **arguments)
    assert mcp.call("claude_wait", job_ids=[job["job_id"]], wait_s=0)["ready"] == []
    stopped = mcp.call("claude_cancel_session", session=job["job_id"])
    assert mcp.call("claude_wait", job_ids=[job["job_id"]])["jobs"][0]["status"] == "cancelled"
    assert (stopped["cancelled"], stopped["job"]["status"]) == (True, "cancelled")
    error = mcp.failure("claude_create_cloud_session", idle_timeout_s=1, **arguments)
    assert error["code"] == "CLI_TIMEOUT" and cloud.sessions == []


def test_errors_keep_their_codes(cloud, serve):
    mcp = serve()
    error = mcp.failure("claude_create_cloud_session", description="Fix it", repo="acme/app")
    assert error["code"] == "WORKSPACE_NOT_TRUSTED" and error["job_id"]
    error = mcp.error("claude_create_cloud_session", description="é" * 75_000, repo="acme/app")
    assert error["code"] == "INVALID_ARGUMENT" and "bytes" in error["message"]
    for tool, session, code in [
        ("claude_get_session", "session_01elsewhere", "SESSION_REPO_UNKNOWN"),
        ("claude_get_session", "job_" + "0" * 24, "JOB_NOT_FOUND"),
        ("claude_get_session", "--help", "INVALID_ARGUMENT"),
        ("claude_get_session", "job_../..", "INVALID_ARGUMENT"),
        ("claude_cancel_session", "session_01elsewhere", "JOB_NOT_FOUND"),
    ]:
        assert mcp.error(tool, session=session)["code"] == code, session
    error = serve("--toolsets", "local").error("claude_get_session", session="session_01x")
    assert error["code"] == "TOOLSET_DISABLED"


def test_usage_is_reported_and_stops_new_work(cloud, serve, repo):
    mcp = serve(CLAUDE_MCP_USAGE_STOP_PERCENT="60%", CLAUDE_MCP_LOCAL_ROOTS=repo)
    cloud.set_usage(session=68, weekly=10)
    usage = mcp.call("claude_usage", refresh=True)
    assert [(w["kind"], w["percent"]) for w in usage["windows"]] == [
        ("session", 68),
        ("weekly_all", 10),
    ]
    assert (usage["stop_percent"], usage["blocked_by"]["kind"]) == (60, "session")
    assert mcp.call("claude_usage")["cached"] is True
    for tool, arguments in [
        ("claude_create_cloud_session", {"description": "Fix it", "repo": "acme/app"}),
        ("claude_run_local", {"cwd": str(repo), "prompt": "Go"}),
        ("claude_interactive_start", {"cwd": str(repo)}),
    ]:
        error = mcp.error(tool, **arguments)
        assert error["code"] == "USAGE_LIMIT_NEAR" and "68% of the session" in error["message"]
