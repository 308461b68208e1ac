"""Inspecting sessions, and the clone cache, against real repositories on disk."""

import json
import os
import shutil
import subprocess
import threading

import pytest

from claude_orchestrator import CloudSession, errors, list_jobs
from claude_orchestrator.testing import ScriptedCloud
from tests.support import files_of, git, job_processes, python_process, stand_in, wait_until

pytestmark = pytest.mark.slow


def test_an_inspection_follows_the_session(cloud, session):
    assert (session.cache_use.cloned, session.base_branch) == (True, "main")
    assert session.inspect().branch is None
    cloud.push(session.session_id, "claude/it's-漢")
    found = session.inspect()
    assert (found.branch, found.pr_url, found.pr_error) == ("claude/it's-漢", None, None)
    cloud.push(session.session_id)
    url = cloud.open_pull_request(session.session_id)
    found = CloudSession.attach(session.url).inspect()
    assert (found.pr_number, found.pr_url, found.pr_source) == (1, url, "gh")
    assert git(session.cwd, "rev-list", "--count", "HEAD") == "3"
    assert git(session.cwd, "config", "remote.origin.partialclonefilter") == "blob:none"
    assert len(list_jobs()) == 1


def test_a_pull_request_in_the_output_needs_no_gh():
    with ScriptedCloud(["acme/app"], asks_trust=False, announces_pull_requests=True) as cloud:
        cloud.fail("gh", "not signed in")
        found = CloudSession.start("Fix it", repo="acme/app").wait_for_pull_request(0)
    assert (found.pr_number, found.pr_source, found.pr_error) == (1, "output", None)


def test_a_forks_pull_request_is_not_the_sessions(cloud, session, scripted_github):
    remote, branch = scripted_github["acme/app"], cloud.push(session.session_id)
    remote.open_pull(branch, fork_of="someone")
    found = session.inspect()
    assert (found.branch, found.pr_url, found.pr_error) == (branch, None, None)
    url = cloud.open_pull_request(session.session_id)
    remote.open_pull(branch, fork_of="another")
    assert session.inspect().pr_url == url == remote.pulls[1].url


def test_a_session_finishes_on_a_repository_that_github_has(scripted_github):
    remote = scripted_github.add_repository("Acme/App")
    remote.commit("dev", {"dev.txt": "new\n"})
    with ScriptedCloud(["acme/app"], asks_trust=False, github=scripted_github) as cloud:
        session = CloudSession.start("Fix it", repo="acme/app", base_branch="dev")
        found = session.wait_for_pull_request(0)
        with pytest.raises(errors.InvalidInput, match="real `gh`"):
            cloud.fail("gh", "no")
    (pull,) = remote.pulls
    assert (pull.url, pull.branch, pull.base) == (found.pr_url, found.branch, "dev")
    assert remote.read("dev.txt", pull.head) == "new\n"


def test_the_stand_in_alone_needs_no_gh(tmp_path, monkeypatch):
    (tmp_path / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with ScriptedCloud(["acme/app"], finishes=False, asks_trust=False) as cloud:
        session = CloudSession.start("Fix it", repo="acme/app").wait()
        branch = cloud.push(session.session_id, "claude/a+b&漢")
        found = session.inspect()
        assert (found.pr_url, found.pr_error) == (None, None)
        url = cloud.open_pull_request(session.session_id)
        found = session.inspect()
        assert (found.pr_number, found.pr_url, found.pr_source) == (1, url, "gh")
        listed = subprocess.check_output(
            ["gh", "pr", "list", "--repo=acme/app", f"--head={branch}"]
        )
        assert json.loads(listed) == [{"number": 1, "url": url}]
        cloud.fail("gh", "the given reason")
        assert "the given reason" in session.inspect().pr_error


def test_a_failing_or_missing_gh_is_not_fatal(
    cloud, session, scripted_github, tmp_path, monkeypatch
):
    branch = cloud.push(session.session_id)
    scripted_github.fail("GET", "pulls", message="Out of order")
    assert "Out of order" in session.inspect().pr_error
    scripted_github.sign_out()
    with pytest.raises(errors.WaitTimeout, match="gh auth login") as raised:
        session.wait_for_pull_request(0)
    assert raised.value.result.branch == branch
    (tmp_path / "git").symlink_to(shutil.which("git"))
    with monkeypatch.context() as patch, pytest.raises(errors.CloudError) as raised:
        patch.setenv("PATH", str(tmp_path))
        session.wait_for_pull_request()
    assert (raised.value.code, raised.value.result.branch) == ("GH_NOT_FOUND", branch)


def test_the_wait_outlasts_a_failing_teleport(cloud, session):
    cloud.fail("teleport", "The branch is not pushed")
    found = []
    waiter = threading.Thread(
        target=lambda: found.append(session.wait_for_pull_request(60, interval=0.01))
    )
    waiter.start()
    looks = set()
    wait_until(lambda: looks.update(job.job_id for job in list_jobs()) or len(looks) > 2)
    assert len(CloudSession.list()) == 1
    url = cloud.open_pull_request(session.session_id)
    cloud.fail("teleport", None)
    waiter.join()
    assert found[0].pr_url == url


def test_a_failure_carries_this_calls_reason_from_the_debug_file(cloud, session):
    cloud.fail("teleport", "the older reason")
    with pytest.raises(errors.CloudError, match="the older reason"):
        session.inspect()
    cloud.fail("teleport", "the newer reason")
    with pytest.raises(errors.CloudError, match="the newer reason") as raised:
        session.inspect()
    call = raised.value.result
    assert ("older" in str(raised.value), call.exit_code, call.stdout + call.stderr) == (
        False,
        1,
        "",
    )


@pytest.mark.parametrize(
    ("log", "then", "branch"),
    [
        ("Branch after checkout: 'stale'", "os.system('git checkout -qb moved')", "moved"),
        ("Branch after checkout: 'stale'", "pass", None),
        ("Switching to branch 'unpushed'...\nBranch after checkout: 'main'", "sys.exit(1)", None),
        ("Branch after checkout: 'main'", "time.sleep(100)", "main"),
    ],
)
def test_the_logged_branch_counts_only_if_head_agrees(cloud, tmp_path, log, then, branch):
    write = f"print({log!r}, file=open(sys.argv[-1].partition('=')[2], 'w'), flush=True)\n"
    session = CloudSession.attach("session_01a", claude=stand_in(tmp_path, write + then))
    assert session.inspect(repo="acme/app").branch == branch
    assert job_processes() == []


def test_a_failed_teleport_is_reported_though_the_cli_stays_open(cloud, tmp_path):
    write = "print('Teleport failed: no', file=open(sys.argv[-1].partition('=')[2], 'w'), flush=1)"
    claude = stand_in(tmp_path, f"{write}; time.sleep(100)")
    with pytest.raises(errors.CloudError, match="Teleport failed: no"):
        CloudSession.attach("session_01a", claude=claude).inspect(repo="acme/app", timeout=20)
    assert job_processes() == []


def test_a_deleted_branch_is_not_in_the_way_of_one_below_its_name(cloud):
    remote = cloud.add_repository("acme/lib", branches=["release"])
    CloudSession.start("First", repo="acme/lib", base_branch="release").wait()
    git(remote, "branch", "-m", "release", "release/1")
    CloudSession.start("Second", repo="acme/lib", base_branch="release/1").wait()
    assert [made.base_branch for made in cloud.sessions] == ["release", "release/1"]


def test_an_ssh_address_applies_to_an_existing_clone_in_any_case(cloud, session):
    second = CloudSession.start("Second", repo="git@github.com:ACME/App.git").wait()
    url = cloud.open_pull_request(second.session_id)
    assert second.inspect().pr_url == url
    session.inspect()
    assert git(session.cwd, "config", "remote.origin.url") == "git@github.com:acme/app.git"


def test_a_damaged_clone_says_what_to_do(session):
    (session.cwd / ".git/HEAD").write_text("")
    with pytest.raises(errors.GitError, match="delete it"):
        session.inspect()
    shutil.rmtree(session.cwd)
    assert session.inspect().cache_use.cloned


def test_a_session_from_elsewhere_needs_its_repository_once(cloud, session, tmp_path):
    branch = cloud.push(session.session_id)
    elsewhere = CloudSession.attach(session.session_id, cache=tmp_path / "cache")
    with pytest.raises(errors.CloudError, match="repo=") as raised:
        elsewhere.inspect()
    assert raised.value.code == "SESSION_REPO_UNKNOWN"
    assert elsewhere.inspect(repo="git@github.com:acme/app.git").branch == branch
    assert CloudSession.attach(session.session_id, cache=tmp_path / "cache").repo == "acme/app"


def test_two_processes_each_get_their_own_branch(cloud, session):
    other = CloudSession.start("Other", repo="acme/app").wait()
    cloud.push(session.session_id, "claude/one")
    cloud.push(other.session_id, "claude/two")
    shutil.rmtree(session.cwd)
    code = """
        import sys
        from claude_orchestrator import CloudSession
        print(*(CloudSession.attach(sys.argv[1]).inspect().branch for _ in range(2)))
    """
    with python_process(code, session.session_id) as a, python_process(code, other.url) as b:
        assert a.stdout.read().split() == ["claude/one"] * 2
        assert b.stdout.read().split() == ["claude/two"] * 2


def test_a_spoilt_clone_is_reset_and_runs_no_hooks(cloud, session, repo, tmp_path, monkeypatch):
    branch = cloud.push(session.session_id)
    hook = session.cwd / ".git/hooks/post-checkout"
    hook.write_text(f"#!/bin/sh\ntouch {tmp_path}/hooked\n")
    hook.chmod(0o755)
    (session.cwd / "stray").touch()
    (session.cwd / ".git/index.lock").touch()
    (session.cwd / ".git/packed-refs.new").touch()
    before = files_of(repo, skip=())
    monkeypatch.setenv("GIT_DIR", str(repo / ".git"))
    assert session.inspect().branch == branch
    assert not (tmp_path / "hooked").exists()
    assert files_of(repo, skip=()) == before


@pytest.mark.parametrize(
    ("origin", "reason"), [("acme/other", "its origin"), ("acme/app", "not made by")]
)
def test_a_checkout_that_is_not_ours_is_left_alone(cloud, repo, tmp_path, origin, reason):
    git(repo, "remote", "add", "origin", f"https://github.com/{origin}")
    git(repo, "config", "core.hooksPath", "/dev/null")
    (repo / "a.txt").write_text("unsaved")
    os.renames(repo, tmp_path / "acme/app")
    before = files_of(tmp_path / "acme/app", skip=())
    with pytest.raises(errors.GitError, match=reason):
        CloudSession.start("Fix it", repo="acme/app", cache=tmp_path).wait()
    assert files_of(tmp_path / "acme/app", skip=()) == before


def test_the_clone_is_made_by_the_callers_copy_of_the_package(cloud, tmp_path):
    copy = tmp_path / "vendored/claude_orchestrator"
    shutil.copytree(os.path.dirname(errors.__file__), copy)
    with open(copy / "workspace/clones.py", "a") as file:
        file.write("_SETTINGS['test.copy'] = 'vendored'\n")
    code = """
        import sys
        sys.path.insert(0, sys.argv[1])
        from claude_orchestrator import CloudSession
        print(CloudSession.start("Fix it", repo="acme/app").wait().cwd)
    """
    with python_process(code, copy.parent) as caller:
        assert git(caller.stdout.readline().strip(), "config", "test.copy") == "vendored"


def test_git_failures_are_ours(cloud, tmp_path, monkeypatch):
    with pytest.raises(errors.GitError, match="`git clone` failed"):
        CloudSession.start("Fix it", repo="acme/missing").wait()
    with pytest.raises(errors.GitError, match="no branch 'dev'"):
        CloudSession.start("Fix it", repo="acme/app", base_branch="dev").wait()
    with monkeypatch.context() as patch, pytest.raises(errors.GitError, match="Install it"):
        patch.setenv("PATH", str(tmp_path))
        CloudSession.start("Fix it", repo="acme/app").wait()


def test_a_stopped_clone_leaves_no_process_and_is_made_afresh(tmp_path, model):
    stall = f"touch {tmp_path}/stalled; sleep 100; :"
    git(tmp_path, "config", "--global", "uploadpack.packObjectsHook", stall)
    # On disk, so that the hook is one of the clone's own processes.
    with ScriptedCloud(["acme/app"], finishes=False, asks_trust=False):
        session = CloudSession.start("Fix it", repo="acme/app")
        wait_until((tmp_path / "stalled").exists)
        session.cancel()
        assert job_processes() == []
        (model.home / ".gitconfig").unlink()
        assert CloudSession.start("Fix it", repo="acme/app").wait().cache_use.cloned
