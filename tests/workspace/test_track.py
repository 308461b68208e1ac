"""`track` brings ignored files and plain folders under `changes` and `revert()`."""

import pytest

import claude_orchestrator as co
from claude_orchestrator.workspace.patterns import MAX_TRACKED_BYTES
from claude_orchestrator.workspace.versions import MAX_COPIED_BYTES
from tests.support import files_of, git
from tests.workspace.harness import committed, in_place, isolated, sh

pytestmark = pytest.mark.wiring

EDITS = "echo 2 > .env; rm -r data/deep; mv data/x data/y; echo 2 > out/log; echo 2 > a.txt"
WRITING = {"permission_mode": "acceptEdits"}


@pytest.fixture
def project(repo):
    sh(repo, "printf '.env\\ndata/\\nout/\\n' > .gitignore; git add -A; git commit -m Ignore")
    sh(
        repo,
        "mkdir -p data/deep out; echo 1 | tee .env out/log; seq 9 > data/x; echo > data/deep/z",
    )
    return repo


def test_ignored_files_that_it_covers_are_listed_and_reverted(project):
    before = files_of(project, skip=(".git", "out"))
    work = in_place(project, EDITS, track=[".env", "data/"])
    assert (work.paths, work.changes.uncovered) == ([".env", "a.txt", "data/deep/z", "data/y"], [])
    work.changes.revert()
    assert files_of(project, skip=(".git", "out")) == before
    assert (project / "out/log").read_text() == "2\n"


@pytest.mark.parametrize(
    ("track", "paths"),
    [
        (True, ["sub/.env", "sub/data/new", "sub/nested/f"]),
        (["/data/"], ["data/x", "sub/data/new"]),
        (["sub/.env", "data/*", "!data/x"], ["sub/.env", "sub/data/new"]),
    ],
)
def test_what_it_covers_from_a_subfolder(project, track, paths):
    sh(project, "mkdir sub; git init sub/nested; echo 1 > sub/nested/f")
    edits = "mkdir data; echo 2 | tee .env data/new nested/f ../data/x"
    work = in_place(project / "sub", edits, track=track)
    assert (work.paths, work.changes.uncovered) == (paths, [] if track is True else ["sub/nested"])


def test_a_plain_folder_with_the_store_in_it(tmp_path, monkeypatch):
    sh(tmp_path, "mkdir -p plain/d; cd plain; echo 1 | tee a d/b; echo '*' > .gitignore; ln -s a l")
    root = tmp_path / "plain"
    before = files_of(root)
    monkeypatch.setenv("CLAUDE_ORCHESTRATOR_HOME", str(root / "store"))
    work = in_place(root, "echo 2 >> a; rm -r d l; mkdir e; echo 33 > e/c", track=True)
    assert work.paths == ["a", "d/b", "e/c", "l"] and "+33" in work.changes.diff
    work.changes.revert()
    assert files_of(root, skip=["store"]) == before


def test_in_a_worktree_they_are_applied_carried_on_and_never_committed(project):
    before, track = files_of(project), [".env", "data/"]
    first = isolated(project, f"mkdir out; {EDITS}; git add -f .env data", track=track)
    assert (committed(project, first.branch), first.changes.uncovered) == (["M a.txt"], ["out"])
    second = isolated(project, "test ! -e data/x; echo 3 >> .env", track=track, after=first)
    assert second.paths == [".env", "a.txt", "data/deep/z", "data/y"]
    assert files_of(project) == before
    second.changes.apply()
    assert sh(project, "cat .env; ls data") == "2\n3\ndeep\ny"
    second.changes.revert()
    assert files_of(project) == before


@pytest.mark.parametrize("command", ["echo > .gitignore; git add -A", "git checkout HEAD~"])
def test_they_are_not_committed_even_if_git_stops_ignoring_them(project, command):
    work = isolated(project, f"{command}; echo 2 > .env", track=[".env"])
    assert ".env" not in git(project, "ls-tree", work.branch) and ".env" in work.paths


def test_a_run_that_is_followed_up_twice_goes_on_from_the_latest(model, project):
    model.when("add").bash("echo x | tee -a .env a.txt").reply("ok")
    first = co.run("add", cwd=project, worktree=True, shell=True, track=[".env"])
    first.follow_up("add").changes.apply()
    first.follow_up("add").changes.apply()
    assert sh(project, "cat .env a.txt").split() == ["1", *"xxx", "one", *"xxx"]


@pytest.mark.parametrize("track", [".env", [""], ["./.env"], ["a\nb"], ["# x"], ["!"], [1]])
def test_a_pattern_that_can_match_nothing_is_refused(repo, track):
    with pytest.raises(co.InvalidInput, match="track"):
        co.run("work", cwd=repo, track=track)


def test_too_much_is_refused_before_it_is_copied(model, tmp_path):
    (root := tmp_path / "plain").mkdir()
    for number in range(MAX_TRACKED_BYTES // MAX_COPIED_BYTES + 1):
        sh(root, f"truncate -s {MAX_COPIED_BYTES} {number}")
    with pytest.raises(co.InvalidInput, match="narrower"):
        co.run("work", cwd=root, track=True)
    assert (model.requests, list(model.home.glob("store/jobs/*/changes/blobs/*"))) == ([], [])


def test_runs_and_sessions_outside_git(model, tmp_path):
    (root := tmp_path / "plain").mkdir()
    model.when("first").write("a", "1").reply("ok")
    model.when("second").write("a", "2").reply("ok")
    second = co.run("first", cwd=root, track=True, **WRITING).follow_up("second")
    assert second.changes.files == [co.FileChange("a", "modified")]
    assert len({blob.stat().st_ino for blob in model.home.glob("store/jobs/*/*/blobs/*")}) == 2
    with co.Session.start(cwd=root, trust=True, track=["a"], **WRITING) as session:
        session.ask("first").changes.revert()
    assert (root / "a").read_text() == "2"


def test_the_tasks_of_a_batch_each_start_from_the_users_files(model, project):
    (project / ".worktreeinclude").write_text("out/\n")
    model.when("log").bash("cat out/log .env > seen; echo 2 > out/log").reply("ok")
    model.when("env").bash("echo 2 >> .env").reply("ok")
    model.when("git").bash("git config x.y z; git tag t").reply("ok")
    last = co.Task("log", "last", verify="! git config x.y && ! git tag | grep t")
    options = {"shell": True, "track": [".env"], "concurrency": 1, "progress": False}
    batch = co.run_many(["log", "env", "git", last], cwd=project, **options)
    assert [git(project, "show", f"{batch[n].branch}:seen") for n in (0, 3)] == ["1\n1"] * 2
    assert batch.apply().applied == ["log", "env", "last"]
    assert (project / ".env").read_text() == "1\n2\n"
