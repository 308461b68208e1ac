"""Creating sessions and sending to them, against the stand-in."""

import os
import subprocess

import pytest

from claude_orchestrator import CloudSession, Policy, errors, list_jobs
from claude_orchestrator.testing import ScriptedCloud
from tests.menus import NEW_TRUST, UNDONE_KEYS, behind_menus
from tests.support import files_of, git, job_processes, python_process, stand_in, wait_until

pytestmark = pytest.mark.wiring


@pytest.mark.parametrize(("wording", "stays_open"), [("new", False), ("old", True)])
def test_a_session_is_created_behind_the_trust_dialog(wording, stays_open):
    description = "--help; 'it' is like https://claude.ai/code/session_old\n$(touch m) 漢"
    with ScriptedCloud(wording=wording, stays_open=stays_open) as cloud:
        cloud.add_repository("acme/app", branches=["dev"])
        options = {"repo": "https://github.com/acme/app/", "base_branch": "dev"}
        with pytest.raises(errors.NotTrusted, match="trust=True"):
            CloudSession.start(description, **options).wait()
        assert cloud.sessions == []
        session = CloudSession.start(description, trust=True, environment="ccpool_1", **options)
        assert session.wait().status == "done"
        (made,) = cloud.sessions
    assert (made.description, made.base_branch, made.environment) == (
        description,
        "dev",
        "ccpool_1",
    )
    assert session.url == f"https://claude.ai/code/{made.session_id}"
    assert (session.title[:12], session.warnings, session.error) == ("--help; 'it'", [], None)
    assert (session.repo, session.base_branch, session.cache_use.cloned) == (
        "acme/app",
        "dev",
        False,
    )
    assert session.cli.exit_code == (None if stays_open else 0)
    assert "Resume with" in session.cli.stdout and "\x1b" not in session.cli.stdout
    assert job_processes() == []


def test_a_local_branch_that_is_not_on_github_gives_a_warning(cloud, repo):
    git(repo, "remote", "add", "origin", "git@github.com:acme/app.git")
    git(repo, "checkout", "-qb", "x")
    before = files_of(repo, skip=())
    session = CloudSession.start("Fix it", repo=repo).wait()
    assert session.warnings == ["Branch x is not on GitHub"]
    assert (session.repo, session.cwd, session.cache_use) == ("acme/app", repo, None)
    cloud.push(session.session_id, "claude/fix")
    assert session.inspect().branch == "claude/fix"
    assert files_of(repo, skip=()) == before


def test_credentials_in_an_origin_are_not_stored(cloud, repo, model):
    # The stand-in has no such repository, so it does not contact this address.
    git(repo, "remote", "add", "origin", "https://me:s3cret@github.com/acme/unknown.git")
    assert CloudSession.start("Fix it", repo=repo).wait().repo == "acme/unknown"
    assert "s3cret" not in str(files_of(model.home / "store"))


def test_a_session_is_found_by_id_url_or_job(cloud, session):
    suffix = session.session_id.removeprefix("session_")
    urls = (f" {session.url}?from=cli&m=0\n", f"claude.ai/code/session_{suffix}/")
    for reference in (session.job_id, session.session_id, f"cse_{suffix}", *urls):
        found = CloudSession.attach(reference)
        assert (found.job_id, found.repo, found.title) == (session.job_id, "acme/app", "Fix it")
    stranger = CloudSession.attach("session_01other").wait()
    assert (stranger.job_id, stranger.status, stranger.repo) == (None, "done", None)
    assert [listed.session_id for listed in CloudSession.list()] == [session.session_id]


def test_a_message_arrives_whole_and_leaves_no_job(cloud):
    session, message = CloudSession.start("Fix it", repo="acme/app"), "--x\r\n" + "漢" * 100_000
    sent = session.send(message)
    assert cloud.sessions[0].messages == [message]
    assert (sent.url, sent.cli.exit_code) == (session.url, 0)
    assert [job.job_id for job in list_jobs()] == [session.job_id]


def test_a_refused_message_is_a_typed_error(cloud, session):
    with pytest.raises(errors.SessionNotFound):
        CloudSession.attach("session_01other").send("Hello")
    cloud.archive(session.session_id)
    with pytest.raises(errors.CloudError, match="is archived") as raised:
        session.send("Hello")
    assert (raised.value.code, raised.value.result.exit_code) == ("SESSION_ARCHIVED", 1)


def test_a_refused_creation_is_a_typed_error(cloud, repo):
    cloud.fail("create", "Cloud sessions are disabled by your organization's policy.")
    session = CloudSession.start("Fix it", repo=repo)
    with pytest.raises(errors.CloudError, match="disabled by your organization") as raised:
        session.send("Hello")
    assert (raised.value.code, session.status) == ("CLOUD_UNAVAILABLE", "failed")


def test_a_failed_creation_ends_the_wait_for_a_pull_request(cloud, repo):
    cloud.fail("create", "Unable to create remote session")
    with pytest.raises(errors.CloudError, match="Unable to create"):
        CloudSession.start("Fix it", repo=repo).wait_for_pull_request(20)
    cloud.pause()
    with pytest.raises(errors.DeadlineExceeded, match="idle_timeout"):
        CloudSession.start("Fix it", repo=repo, idle_timeout=0.3).wait_for_pull_request(20)


def test_a_confirmed_message_is_sent_though_the_cli_stays_open(tmp_path):
    claude = stand_in(tmp_path, "say(ok=True); time.sleep(100)")
    sent = CloudSession.attach("session_01a", claude=claude).send("Hello", timeout=20)
    assert (sent.cli.exit_code, job_processes()) == (None, [])


def test_a_message_that_timed_out_may_have_arrived(tmp_path):
    session = CloudSession.attach("session_01a", claude=stand_in(tmp_path, "time.sleep(100)"))
    with pytest.raises(errors.DeadlineExceeded, match="may have arrived"):
        session.send("Hello", timeout=0.5)


def test_an_exit_that_confirms_nothing_is_no_success(tmp_path):
    claude = stand_in(tmp_path, "print('All set')")
    for call in (
        CloudSession.start("Fix it", repo=tmp_path, claude=claude).wait,
        lambda: CloudSession.attach("session_01a", claude=claude).send("Hello"),
    ):
        with pytest.raises(errors.CloudError, match="All set") as raised:
            call()
        assert raised.value.code == "OUTPUT_PARSE_FAILED"


def test_an_error_that_names_a_session_has_not_created_it(tmp_path):
    claude = stand_in(tmp_path, "sys.exit('Error: busy with https://claude.ai/code/session_01a.')")
    session = CloudSession.start("Fix it", repo=tmp_path, claude=claude)
    with pytest.raises(errors.CloudError, match="busy"):
        session.wait()
    assert session.session_id is None


@pytest.mark.parametrize("limit", ["timeout", "idle_timeout"])
def test_a_silent_cli_is_stopped(cloud, repo, limit):
    cloud.pause()
    with pytest.raises(errors.DeadlineExceeded, match=f"`{limit}`"):
        CloudSession.start("Fix it", repo=repo, **{limit: 0.5}).wait()
    assert (job_processes(), cloud.sessions) == ([], [])


def test_cancel_stops_a_creation_and_one_that_waits_for_its_clone(cloud):
    cloud.pause()
    first = CloudSession.start("First", repo="acme/app")
    wait_until(lambda: first.status == "running")
    second = CloudSession.start("Second", repo="acme/app")
    with pytest.raises(errors.WaitTimeout):
        second.wait(0.3)
    assert second.status == "cloning"
    second.cancel()
    first.cancel()
    assert (first.status, second.status, job_processes()) == ("cancelled", "cancelled", [])


def test_only_a_detached_creation_outlives_its_caller(cloud, repo):
    cloud.pause()
    code = """
        import sys, time
        from claude_orchestrator import CloudSession
        for detach in (False, True):
            print(CloudSession.start(f"Detach: {detach}", repo=sys.argv[1], detach=detach).job_id)
        time.sleep(100)
    """
    with python_process(code, repo) as caller:
        tied, detached = (CloudSession.attach(caller.stdout.readline()) for _ in range(2))
    wait_until(lambda: tied.status == "cancelled")
    cloud.pause(False)
    detached.wait()
    assert [made.description for made in cloud.sessions] == ["Detach: True"]


@pytest.mark.parametrize(("undone", "pressed"), UNDONE_KEYS)
def test_trust_is_accepted_though_the_dialog_undoes_a_key(cloud, tmp_path, undone, pressed):
    claude, keys = behind_menus(tmp_path, os.environ["CLAUDE_BIN"], NEW_TRUST, undone=undone)
    session = CloudSession.start("Fix it", repo="acme/app", trust=True, claude=claude, timeout=30)
    assert session.wait().session_id == cloud.sessions[0].session_id
    assert keys.read_bytes() == pressed


def test_a_policy_bounds_folders_trust_and_usage(cloud, repo):
    (repo / "sub").mkdir()
    policy = Policy(repos=[repo], usage_stop_percent=60)
    cloud.set_usage(session=68)
    for options, code in (
        ({"repo": repo / "sub"}, "REPO_NOT_ALLOWED"),
        ({"repo": "/no/such/folder"}, "REPO_NOT_ALLOWED"),
        ({"repo": repo, "trust": True}, "WORKSPACE_NOT_TRUSTED"),
        ({"repo": repo, "load_settings": True}, "LOCAL_SHELL_DISABLED"),
        ({"repo": repo, "claude": "sh"}, "LOCAL_SHELL_DISABLED"),
        ({"repo": repo}, "USAGE_LIMIT_NEAR"),
        ({"repo": "acme/app"}, "USAGE_LIMIT_NEAR"),
    ):
        with pytest.raises(errors.OrchestratorError) as raised:
            CloudSession.start("Fix it", policy=policy, **options)
        assert raised.value.code == code
    assert list_jobs() == []
    assert CloudSession.start("Fix it", repo=repo, policy=Policy(repos=[repo])).wait().session_id


def test_bad_input_starts_nothing(cloud, repo):
    cases = [
        ("x" * 150_000, {}, "150,000 bytes"),
        ("漢" * 50_000, {}, "limit is 130,000"),
        ("a\0b", {}, "NUL"),
        ("\n", {}, "empty"),
        ("session_timeout", {}, "attach"),
        ("Fix", {"repository": "acme/app"}, "Unknown option"),
        ("Fix", {"environment": "--x"}, "environment"),
        ("Fix", {"timeout": -1}, "above zero"),
        ("Fix", {"cache": repo / "a.txt"}, "not a folder"),
        ("Fix", {"repo": repo / "missing"}, "not a folder"),
        ("Fix", {"repo": repo, "base_branch": "main"}, "needs a GitHub repository"),
        *(
            ("Fix", {"repo": name}, "not a GitHub repository")
            for name in ("", "-x/y", "a/-y", "a/..", "a/b/c", "https://example.com/a/b", "a\0/b")
        ),
        *(
            ("Fix", {"repo": "acme/app", "base_branch": name}, "not a branch")
            for name in ("", "-x", "--orphan=x", "a..b", "a b", "@{-1}", "x.lock", "x" * 256)
        ),
    ]
    for description, options, message in cases:
        with pytest.raises(errors.InvalidInput, match=message):
            CloudSession.start(description, **options)
    for name in ("", "-p", "session_", "session_../x", "https://example.com/code/session_a", 7):
        with pytest.raises(errors.InvalidInput):
            CloudSession.attach(name)
    assert list_jobs() == []


def test_the_longest_description_arrives(cloud, repo):
    CloudSession.start("x" * 130_000, repo=repo).wait()
    assert len(cloud.sessions[0].description) == 130_000


def test_a_stand_in_hides_an_outer_one_passes_other_calls_on_and_cleans_up(cloud, tmp_path):
    before = dict(os.environ)
    with ScriptedCloud(["acme/inner"]):
        assert "main" in git(tmp_path, "ls-remote", "https://github.com/acme/inner.git")
        version = subprocess.run([os.environ["CLAUDE_BIN"], "--version"], capture_output=True)
    assert b"Claude Code" in version.stdout
    assert dict(os.environ) == before


def test_a_stand_in_that_is_killed_while_it_saves_keeps_its_state(cloud, session):
    code = """
        import os, pathlib
        from claude_orchestrator.testing.cloud_programs import changing

        class Fatal(dict):
            def items(self):
                os._exit(9)

        with changing(pathlib.Path(os.environ["CLAUDE_BIN"]).parents[1]) as state:
            state["usage"] = Fatal(a=1)
    """
    with python_process(code) as program:
        assert program.wait() == 9
    assert [made.session_id for made in cloud.sessions] == [session.session_id]
