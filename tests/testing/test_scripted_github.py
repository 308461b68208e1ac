"""The stand-in for GitHub, as the real gh and git meet it."""

import json
import os
import re
import subprocess
from types import SimpleNamespace

import pytest

from claude_orchestrator import errors
from claude_orchestrator.testing import ScriptedGitHub, ScriptedModel
from tests.support import commit_all, git, wait_until

pytestmark = pytest.mark.slow


def gh(path, method="GET", *flags, **data):
    argv = ["gh", "api", "--include", f"--method={method}", *flags, path]
    argv += ["--input=-"] if data else []
    done = subprocess.run(argv, input=json.dumps(data), capture_output=True, text=True)
    head, _, text = done.stdout.partition("\n\n")
    headers = {name.lower(): value for name, value in re.findall(r"(?m)^(\S+): (.*)$", head)}
    is_json = text and "json" in headers.get("content-type", "")
    return SimpleNamespace(
        exit_code=done.returncode,
        status=int(head.split()[1]) if head else None,
        headers=headers,
        body=json.loads(text) if is_json else text,
    )


def api(path, method="GET", *flags, **data):
    return gh(f"repos/acme/api/{path}", method, *flags, **data)


def refusal(folder, *arguments):
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode
    return done.stderr


@pytest.fixture
def remote(scripted_github):
    made = scripted_github.add_repository("acme/api")
    made.commit("work", {"b.txt": "two\n"})
    return made


def test_git_clones_in_part_and_pushes_in_chunks(remote, tmp_path):
    for number in range(30):
        git(remote.path, "branch", f"many/{number}", remote.commit("more", {"n": str(number)}))
    git(tmp_path, "clone", "--filter=blob:none", "git@github.com:ACME/Api.git", "part")
    part = tmp_path / "part"
    assert "?" in git(part, "rev-list", "--objects", "--all", "--missing=print")
    (part / "large").write_bytes(os.urandom(2_000_000))
    commit_all(part)
    git(part, "push", "ssh://git@github.com/acme/api", "HEAD:refs/heads/large")
    assert remote.tip("large") == git(part, "rev-parse", "HEAD")
    assert "not our ref" in refusal(part, "fetch", "origin", "1" * 40)


def test_git_is_redirected_though_it_cannot_read_numbered_settings(remote, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("GIT_CONFIG_COUNT")
        address = git(tmp_path, "ls-remote", "--get-url", remote.url)
    assert address.startswith("http://127.0.0.1:")


def test_access_limits_git_and_the_api(scripted_github, tmp_path):
    for name, options in {"read": {"access": "read"}, "old": {"archived": True}}.items():
        folder = scripted_github.add_repository(f"acme/{name}", **options).clone(tmp_path / name)
        git(folder, "fetch")
        assert "403" in refusal(folder, "push", "origin", "HEAD:refs/heads/new")
    assert gh("repos/acme/read").body["permissions"]["push"] is False
    hidden = scripted_github.add_repository("acme/hidden", access="none")
    assert "not found" in refusal(tmp_path, "ls-remote", hidden.url)
    assert gh("repos/acme/hidden").status == 404


def test_opening_and_finding_pull_requests(remote):
    opened = []
    remote.open_pull("work", fork_of="someone")
    remote.on_pull(opened.append)
    made = api("pulls", "POST", title="Work", head="work", base="main")
    assert (made.status, made.body["html_url"]) == (201, opened[0].url)
    for head, reason in {"work": "already exists", "main": "No commits", "no": "invalid"}.items():
        refused = api("pulls", "POST", title="Again", head=head, base="main")
        assert refused.status == 422 and reason in str(refused.body["errors"])
    assert [item["number"] for item in api("pulls?head=work").body] == [2, 1]
    assert [item["number"] for item in api("pulls?head=acme%3Awork").body] == [2]
    remote.add_person("octo")
    asked = [api("pulls/2/requested_reviewers", "POST", reviewers=[n]) for n in ("me", "x", "octo")]
    assert [answer.status for answer in asked] == [422, 422, 201]
    api("issues/2/labels", "POST", labels=["port"])
    api("pulls/2", "PATCH", title="New", draft=True, state="closed")
    pull = opened[0]
    assert (pull.title, pull.draft, pull.labels, pull.reviewers) == (
        "New",
        False,
        ["port"],
        ["octo"],
    )
    assert remote.commit("work", {"b.txt": None}) != pull.head
    assert api("pulls?head=acme:work").body == []


@pytest.mark.parametrize(("method", "commits"), [("merge", 5), ("squash", 3), ("rebase", 4)])
def test_a_merge_is_real_and_of_the_named_commit(remote, method, commits):
    pull = remote.open_pull("work")
    stale, head = pull.head, remote.commit("work", {"c.txt": b"three\n"})
    remote.commit("main", {"a.txt": None})
    remote.check("ci", False)
    assert [api("pulls/1").body["mergeable_state"] for _ in "12"] == ["unknown", "unstable"]
    assert api("pulls/1/merge", "PUT", sha=stale, merge_method=method).status == 409
    assert api("pulls/1/merge", "PUT", sha=head, merge_method=method).status == 200
    assert (pull.state, pull.merged_head, api("pulls/1").body["merged"]) == ("merged", head, True)
    assert (remote.read("a.txt"), remote.read("c.txt")) == (None, "three\n")
    assert git(remote.path, "rev-list", "--count", "main") == str(commits)


def test_approvals_and_conflicts_stop_a_merge(scripted_github):
    remote = scripted_github.add_repository("acme/api", required_approvals=1)
    remote.commit("work", {"a.txt": "ours\n"})
    remote.add_person("ada")
    pull = remote.open_pull("work")
    pull.review("stranger", "approve", comments={"a.txt": "Nice"})
    assert [api("pulls/1").body["mergeable_state"] for _ in "12"] == ["unknown", "blocked"]
    assert api("pulls/1/merge", "PUT").status == 405
    pull.review("ada", "approve")
    assert api("pulls/1").body["mergeable_state"] == "clean"
    reviews, (remark,) = api("pulls/1/reviews").body, api("pulls/1/comments").body
    assert [review["author_association"] for review in reviews] == ["NONE", "COLLABORATOR"]
    assert (remark["path"], remark["pull_request_review_id"]) == ("a.txt", reviews[0]["id"])
    remote.commit("main", {"a.txt": "theirs\n"})
    assert [api("pulls/1").body["mergeable"] for _ in "12"] == [None, False]
    assert api("pulls/1/merge", "PUT").status == 405


def test_checks_of_each_kind(remote):
    sha, judged = remote.tip("work"), []
    assert api(f"commits/{sha}/status").body["state"] == "pending"
    remote.check("tests", lambda files: judged.append(1) or (files / "b.txt").read_text())
    remote.check("lint", "too long", kind="app")
    remote.check("outside", takes=1, kind="status")
    remote.check("slow", takes=1e6)
    remote.check("late", after=1e6)
    tests, lint, slow = api(f"commits/{sha}/check-runs").body["check_runs"]
    assert (tests["conclusion"], slow["conclusion"]) == ("failure", None)
    assert lint["output"]["summary"] == "too long"
    assert re.search(r"(?m)^\d{4}-\S+Z two$", api(f"actions/jobs/{tests['id']}/logs").body)
    wait_until(lambda: api(f"commits/{sha}/status").body["state"] == "success")
    remote.check("tests")
    remote.check("slow")
    progress = remote.checks_of(sha)
    assert [progress[name] for name in ("tests", "slow", "late")] == ["failed", "passed", "pending"]
    assert judged == [1]


def test_pages_and_tags(remote):
    pull = remote.open_pull("work")
    for number in range(101):
        pull.comment("ci[bot]", str(number))
    first = api("issues/1/comments")
    assert (len(first.body), first.headers["x-scripted-speed"]) == (30, "20")
    following = re.search(
        r'<(\S+)>; rel="next"', api("issues/1/comments?per_page=500").headers["link"]
    )
    assert [(c["body"], c["user"]["type"]) for c in gh(following[1]).body] == [("100", "Bot")]
    known = f"--header=If-None-Match: {first.headers['etag']}"
    assert api("issues/1/comments", "GET", known).status == 304


def test_faults(scripted_github, remote):
    scripted_github.rate_limit(after=1, retry_after=7)
    assert [gh("user").headers.get("retry-after") for _ in "123"] == [None, "7", None]
    scripted_github.before("POST", "pulls$", lambda: False)
    scripted_github.fail("POST", "pulls$", done=True)
    for count in (0, 1):
        assert api("pulls", "POST", title="Work", head="work", base="main").exit_code == 1
        assert len(scripted_github.pulls) == count
    assert scripted_github.requests[-2:] == [("POST", "repos/acme/api/pulls", s) for s in (0, 502)]
    scripted_github.sign_out()
    assert gh("user").exit_code == 4


def test_a_callbacks_error_is_raised_on_leaving():
    with pytest.raises(ZeroDivisionError), ScriptedGitHub() as github:
        github.before("GET", "user", lambda: 1 / 0)
        gh("user")
    assert github.requests == [("GET", "user", 500)]


def test_another_host_is_an_enterprise_and_no_variable_leaks(monkeypatch, tmp_path):
    for name in ("GH_REPO", "GITHUB_TOKEN", "GITHUB_ENTERPRISE_TOKEN"):
        monkeypatch.setenv(name, "mine")
    before = dict(os.environ)
    with ScriptedModel():
        assert "mine" not in os.environ.values()
    with ScriptedGitHub("git.acme.test") as github:
        assert "mine" not in os.environ.values()
        remote = github.add_repository("Acme/API")
        assert gh("repos/acme/api").body["html_url"] == "https://git.acme.test/Acme/API"
        assert gh("repos/acme/api", "GET", "--hostname=github.com").status == 404
        assert remote.tip("main") in git(tmp_path, "ls-remote", remote.url)
        github.sign_out()
    assert dict(os.environ) == before and not remote.path.exists()


def test_bad_arguments(scripted_github, remote):
    for mistake in (
        lambda: ScriptedGitHub(speed=0),
        lambda: ScriptedGitHub().add_repository("acme/api"),
        lambda: scripted_github.add_repository("ACME/api"),
        lambda: scripted_github.add_repository("acme/.."),
        lambda: scripted_github["acme/other"],
        lambda: scripted_github.fail("GET", "("),
        lambda: remote.commit("a b", {}),
        lambda: remote.commit("main", {"../a": ""}),
        lambda: remote.check("ci", after=-1),
        lambda: remote.open_pull("missing"),
        lambda: remote.open_pull("work").review("ada", "reject"),
    ):
        with pytest.raises(errors.InvalidInput):
            mistake()
