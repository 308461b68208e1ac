"""`publish` up to an open pull request: what is pushed, what is said, and what is refused."""

import os
import pickle
import shutil
import subprocess

import pytest

import claude_orchestrator as co
from claude_orchestrator.testing import ScriptedGitHub
from tests.publishing.support import EDITING, all_objects, branches, subjects, work, writes
from tests.support import commit_all, files_of, git, put, python_process, wait_until

pytestmark = pytest.mark.slow


def test_a_result_becomes_one_pull_request(model, github, remote, checkout):
    remote.commit("main", {".github/PULL_REQUEST_TEMPLATE.md": "- [ ] Tested\r\n".encode("utf-16")})
    remote.add_person("octo")
    result = work(model, checkout, prompt="Fix #7 for @octo", verify="test -f new.txt")
    before = files_of(checkout), git(checkout, "rev-parse", "origin/main")
    pull = result.publish(labels="port", reviewers=["@octo"], draft=True)
    (seen,) = remote.pulls
    assert (pull.url, pull.number, pull.repo) == (seen.url, seen.number, "acme/api")
    assert (pull.state, pull.checks, pull.repairs, pull.error) == ("open", "pending", 0, None)
    assert (seen.branch, seen.draft, seen.labels, seen.reviewers) == (
        pull.branch,
        True,
        ["port"],
        ["octo"],
    )
    assert git(remote.path, "rev-parse", f"{pull.branch}^") == remote.tip("main")
    assert git(remote.path, "log", "-1", "--format=%an %ce", pull.branch) == "Dev dev@example.com"
    for told in ("Added", "A new.txt", "test -f new.txt", "$0.0016", "- [ ] Tested"):
        assert told in seen.body
    for text in (seen.title, seen.body, *subjects(remote, pull)):
        assert "Fix #7 for @octo" in text.replace("\u200b", "")
        assert "#7" not in text and "@octo" not in text
    assert (files_of(checkout), git(checkout, "rev-parse", "origin/main")) == before
    assert git(checkout, "for-each-ref", "refs/claude-orchestrator") == ""

    count = len(writes(github))
    again = pickle.loads(pickle.dumps(result)).publish(labels=["port"], reviewers="octo")
    assert (again.to_dict(), len(writes(github))) == (pull.to_dict(), count)


def test_uncommitted_and_unpushed_work_stays_at_home(model, remote, checkout):
    remote.commit("main", {"long.txt": "".join(f"{n}\n" for n in range(20))})
    git(checkout, "pull", "-q")
    put(checkout, {"unpushed.txt": "PRIVATE one\n"})
    commit_all(checkout, "PRIVATE subject")
    long = (checkout / "long.txt").read_text()
    put(checkout, {"notes.txt": "PRIVATE two\n", "long.txt": f"PRIVATE three\n{long}"})
    model.when("Edit").read("long.txt").edit("long.txt", "19\n", "nineteen\n").reply("Done")
    pull = co.run("Edit", cwd=checkout, worktree=True, **EDITING).publish()
    assert remote.read("long.txt", pull.branch) == long.replace("19", "nineteen")
    assert b"PRIVATE" not in all_objects(remote)
    assert "PRIVATE" not in remote.pulls[0].body


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("echo more >> notes.txt", "CONFLICT"),
        ("mv notes.txt moved.txt; seq 50 >> moved.txt", "CONFLICT"),
        ("cp notes.txt copy.txt", "UNPUSHED_WORK"),
        ("git merge -q --no-edit side", "UNPUSHED_WORK"),
        ("git merge -q --squash side", "UNPUSHED_WORK"),
        ("git cherry-pick side", "UNPUSHED_WORK"),
        ("git checkout side -- side.txt", "UNPUSHED_WORK"),
    ],
)
def test_work_that_would_bring_private_work_is_refused(model, remote, checkout, command, code):
    git(checkout, "switch", "-qc", "side")
    put(checkout, {"side.txt": "PRIVATE side\n"})
    commit_all(checkout)
    git(checkout, "switch", "-q", "main")
    put(checkout, {"notes.txt": "PRIVATE notes\n"})
    model.when("Go").bash(command).reply("Done")
    result = co.run("Go", cwd=checkout, worktree=True, shell=True, **EDITING)
    with pytest.raises(co.OrchestratorError, match="nothing was pushed") as raised:
        result.publish()
    assert raised.value.code == code
    assert b"PRIVATE" not in all_objects(remote)


@pytest.mark.parametrize("fault", ["cp notes.txt copy.txt", "echo more >> notes.txt"])
def test_a_follow_up_can_take_private_work_out_again(model, remote, checkout, fault):
    put(checkout, {"notes.txt": "PRIVATE\n"})
    model.when("Go").bash(f"{fault}; echo x > new.txt").reply("Done")
    model.when("Undo").bash("rm -f copy.txt; sed -i 2d notes.txt").reply("Done")
    result = co.run("Go", cwd=checkout, worktree=True, shell=True, **EDITING).follow_up("Undo")
    assert subjects(remote, result.publish()) == ["Go"]
    assert b"PRIVATE" not in all_objects(remote)


def test_work_that_was_applied_and_committed_is_still_the_runs_own(model, remote, checkout):
    # git dates a commit to the second, so the run must not begin and end within one.
    model.when("Go").bash("sleep 1; echo x > new.txt").reply("Done")
    result = co.run("Go", cwd=checkout, worktree=True, shell=True, **EDITING)
    result.changes.apply()
    commit_all(checkout)
    git(checkout, "branch", "kept", result.branch)
    assert subjects(remote, result.publish()) == ["Go"]


def test_the_base_is_found_on_github_and_not_among_local_refs(model, remote, tmp_path):
    remote.commit("release", {"r.txt": "x\n"})
    git(tmp_path, "clone", "-q", "--depth=1", remote.url, "shallow")
    git(shallow := tmp_path / "shallow", "fetch", "-q", "origin", "release:release")
    assert work(model, shallow, base="release").publish().base == "release"
    assert work(model, shallow, base="HEAD").publish().base == "main"
    assert work(model, shallow).publish(base="origin/release").base == "release"


def test_a_persons_commit_on_the_local_branch_is_named_and_left_out(model, remote, checkout):
    result = work(model, checkout)
    git(checkout, "switch", "-q", result.branch)
    put(checkout, {"mine.txt": "PRIVATE\n"})
    commit_all(checkout)
    mine = git(checkout, "rev-parse", "HEAD")
    git(checkout, "switch", "-q", "main")
    model.when("More").write("more.txt", "more\n").reply("Done")
    pull = result.follow_up("More").publish()
    assert subjects(remote, pull) == ["Add a file", "More"]
    assert mine[:12] in pull.warnings[0]
    assert b"PRIVATE" not in all_objects(remote)


def test_a_follow_up_updates_it_and_keeps_what_people_did(model, remote, checkout):
    result = work(model, checkout)
    pull, (seen,) = result.publish(), remote.pulls
    theirs = remote.commit(pull.branch, {"theirs.txt": "x\n"}, message="Theirs")
    model.when("More").write("more.txt", "more\n").reply("Done")
    second = result.follow_up("More")
    assert second.publish(title="Closes #3").number == pull.number
    assert subjects(remote, pull) == ["Add a file", "Theirs", "More"]
    assert git(remote.path, "rev-parse", f"{pull.branch}^") == theirs
    assert seen.title == "Closes #3" and "more.txt" in seen.body
    seen.body = "Rewritten"
    model.when("Again").write("again.txt", "x\n").reply("Done")
    second.follow_up("Again").publish()
    result.publish()
    assert subjects(remote, pull)[-1] == "Again"
    assert (seen.title, seen.body, len(remote.pulls)) == ("Closes #3", "Rewritten", 1)


def test_a_closed_one_is_neither_reopened_nor_doubled(model, remote, checkout):
    result = work(model, checkout)
    pull = result.publish()
    remote.pulls[0].close()
    git(remote.path, "branch", "-D", pull.branch)
    assert pull.refresh().state == "closed"
    assert (result.publish().state, result.publish(merge=True).error.code) == (
        "closed",
        "PULL_CLOSED",
    )
    model.when("More").write("more.txt", "more\n").reply("Done")
    assert "newer work was not published" in str(result.follow_up("More").publish().error)
    assert (len(remote.pulls), branches(remote)) == (1, ["main"])


def test_a_conversation_adds_its_turns_and_takes_back_rewound_ones(model, remote):
    for name in ("first", "second", "third"):
        model.when(name).write(f"{name}.txt", f"{name}\n").reply("Done")
    with co.Conversation.start(repo="acme/api", **EDITING) as chat:
        first, _ = chat.ask("first"), chat.ask("second")
        pull = first.publish()
        assert subjects(remote, pull) == ["first"]
        assert subjects(remote, chat.publish()) == ["first", "second"]
        chat.rewind(first)
        chat.ask("third")
    assert chat.publish().number == pull.number
    listed = git(remote.path, "ls-tree", "--name-only", pull.branch).split()
    assert listed == ["a.txt", "b.txt", "first.txt", "third.txt"]


def test_a_caller_killed_between_the_push_and_the_pull_request(model, github, remote, checkout):
    result = work(model, checkout)
    code = "import sys, claude_orchestrator as co; co.LocalRun.attach(sys.argv[1]).result.publish()"
    processes = []
    github.before("POST", "pulls$", lambda: wait_until(lambda: processes)[0].kill() or False)
    with python_process(code, result.job_id) as process:
        processes.append(process)
        process.wait()
    wait_until(lambda: co.PublishJob.list()[0].ended)
    pull = result.publish()
    assert (len(remote.pulls), subjects(remote, pull)) == (1, ["Add a file"])


def test_lost_answers_and_a_lost_record_double_nothing(model, github, remote, checkout):
    result = work(model, checkout)
    github.fail("POST", "pulls$", done=True)
    github.rate_limit(times=2, after=1)
    pull = result.publish()
    shutil.rmtree(model.home / "store/pulls")
    remote.open_pull(pull.branch, fork_of="someone")
    assert result.publish().number == pull.number == 1
    assert (len(remote.pulls), subjects(remote, pull)) == (2, ["Add a file"])


def test_what_cannot_be_published_is_refused_before_any_push(
    model, github, remote, checkout, repo, tmp_path, monkeypatch
):
    def refusal(result, **options):
        with pytest.raises(co.OrchestratorError) as raised:
            result.publish(**options)
        return raised.value

    model.when("Look").reply("Fine")
    assert refusal(co.run("Look", cwd=checkout, worktree=True)).code == "NOTHING_TO_PUBLISH"
    assert "worktree=True" in str(refusal(co.run("Look", cwd=checkout)))
    with pytest.raises(co.VerifyFailed) as failed:
        work(model, checkout, verify="false")
    assert "'failed'" in str(refusal(failed.value.result))
    elsewhere = work(model, repo)
    assert refusal(elsewhere).code == "NOT_GITHUB"
    git(repo, "remote", "add", "origin", "https://me:hunter2@gitlab.example.com/acme/api.git")
    assert refusal(elsewhere).code == "NOT_GITHUB" and "hunter2" not in str(refusal(elsewhere))
    guarded = work(model, checkout, policy=co.Policy(roots=[checkout]))
    assert refusal(guarded).code == "PUBLISH_DISABLED"
    result = work(model, checkout)
    assert "no branch 'nowhere'" in str(refusal(result, base="nowhere"))
    (tmp_path / "git").symlink_to(shutil.which("git"))
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        assert refusal(result).code == "GH_NOT_FOUND"
    github.sign_out()
    assert "gh auth login" in str(refusal(result))
    result.discard()
    assert "was deleted" in str(refusal(result))
    assert branches(remote) == ["main"]


def test_without_push_access_the_fork_workflow_is_named(model, github):
    remote = github.add_repository("acme/api", access="read")
    with pytest.raises(co.GitHubError, match="gh repo fork acme/api") as raised:
        work(model).publish()
    assert (raised.value.code, branches(remote)) == ("NO_PUSH_ACCESS", ["main"])


def test_one_bad_reviewer_holds_up_nothing_else(model, remote):
    remote.add_person("octo")
    pull = work(model).publish(reviewers=["me", "octo"], labels=["x"])
    assert (remote.pulls[0].reviewers, remote.pulls[0].labels) == (["octo"], ["x"])
    assert pull.state == "open" and "reviewers me" in str(pull.error)


def test_no_token_is_stored_or_published(model, github, remote, checkout, monkeypatch):
    token = "ghp_" + "a1" * 18
    monkeypatch.setenv("GH_TOKEN", token)
    monkeypatch.setenv("GH_DEBUG", "api")
    monkeypatch.setenv("CLICOLOR_FORCE", "1")
    git(checkout, "config", "remote.origin.url", f"https://x:{token}@github.com/acme/api.git")
    target = git(checkout, "ls-remote", "--get-url", remote.url)
    count = int(os.environ["GIT_CONFIG_COUNT"])
    monkeypatch.setenv(f"GIT_CONFIG_KEY_{count}", f"url.{target}.insteadOf")
    monkeypatch.setenv(f"GIT_CONFIG_VALUE_{count}", git(checkout, "config", "remote.origin.url"))
    monkeypatch.setenv("GIT_CONFIG_COUNT", str(count + 1))
    remote.check("tests", lambda files: not (files / "new.txt").exists() or f"leaked {token}")
    model.when("leaked").reply("No idea")
    assert work(model, checkout).publish(repair=1).repairs == 1
    stored = files_of(model.home / "store", skip=())
    assert [
        p for p, (_, data) in stored.items() if isinstance(data, bytes) and token.encode() in data
    ] == []
    assert token not in str(model.requests)


def test_commits_are_signed_if_git_signs(model, remote, checkout, tmp_path):
    key = tmp_path / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    for setting in (("commit.gpgSign", "true"), ("gpg.format", "ssh"), ("user.signingKey", "/no")):
        git(checkout, "config", *setting)
    result = work(model, checkout)
    with pytest.raises(co.GitError, match="signs commits"):
        result.publish()
    git(checkout, "config", "user.signingKey", str(key))
    assert "SSH SIGNATURE" in git(remote.path, "cat-file", "commit", result.publish().branch)


def test_an_enterprise_host_works_as_in_gh(model):
    with ScriptedGitHub("git.example.com") as github:
        remote = github.add_repository("acme/api")
        assert work(model).publish().url == remote.pulls[0].url
        assert "git.example.com" in remote.pulls[0].url


def test_a_job_is_stored_and_can_be_cancelled(model, remote):
    remote.check("slow", takes=10**6)
    result = work(model)
    job = result.publish(merge=True, wait=False)
    wait_until(lambda: job.pull_requests[0].check_states)
    with pytest.raises(co.Busy, match=job.job_id):
        result.publish()
    co.Job.attach(job.job_id).cancel()
    with pytest.raises(co.Cancelled) as raised:
        job.wait()
    assert (job.status, raised.value.result.state) == ("cancelled", "open")
    with pytest.raises(co.DeadlineExceeded):
        result.publish(merge=True, timeout=2)
    assert result.publish(wait=False).wait().error is None
