"""Runs in worktrees: the checkout is untouched, and no work is lost."""

import os

import pytest

import claude_orchestrator as co
from claude_orchestrator import FileChange, LocalRun, run
from tests.support import (
    CALL_COST,
    PYTHON,
    assert_no_worktree_is_left,
    commit_all,
    files_of,
    git,
    job_folder,
    job_processes,
    keeper_of,
    python_process,
    sent,
    wait_until,
)

pytestmark = pytest.mark.wiring

EDITING = {"worktree": True, "permission_mode": "acceptEdits"}
COMMIT = "git -c user.name=C -c user.email=c@example.com commit -qm"


def committed_files(repo, branch):
    return git(repo, "diff-tree", "-r", "--name-only", "--no-commit-id", branch).split()


def test_a_failing_suite_is_fed_back_until_it_passes(model, repo):
    (repo / "calc.py").write_text("def add(a, b): return 0\n")
    (repo / "test_calc.py").write_text(
        "from calc import add\ndef test_add(): assert add(1, 2) == 3\n"
    )
    commit_all(repo)
    for hook in ("post-checkout", "pre-commit", "reference-transaction"):
        (repo / ".git/hooks" / hook).write_text(f"#!/bin/sh\ntouch {repo}/{hook}-ran\nexit 1\n")
        (repo / ".git/hooks" / hook).chmod(0o755)
    (repo / "a.txt").write_text("dirty\n")
    (repo / "notes.txt").write_text("untracked\n")
    before, index = files_of(repo), (repo / ".git/index").read_bytes()
    model.when("Fix add").write("calc.py", "def add(a, b): return a - b\n").reply("Fixed")
    model.when("assert -1 == 3").write("calc.py", "def add(a, b): return (a + b)\n").reply("Truly")
    verify = f"{PYTHON} -m pytest -q"
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": None}
    job = LocalRun.start(
        "Fix add", cwd=repo, verify=verify, attempts=3, env=env, detach=True, **EDITING
    )
    result = job.wait()

    assert (result.text, result.attempts) == ("Truly", 2)
    assert result.cost_usd == pytest.approx(4 * CALL_COST)
    assert {e.session_id for e in job.events() if isinstance(e, co.Started)} == {result.session_id}
    assert [e.attempt for e in job.events() if isinstance(e, co.AttemptStarted)] == [1, 2]
    assert [e.passed for e in job.events() if isinstance(e, co.CommandEnded)] == [False, True]
    subjects = git(repo, "log", "--format=%s", f"main..{result.branch}").splitlines()
    assert subjects == ["Fix add", "Uncommitted work in the checkout when the run began"]
    assert committed_files(repo, result.branch) == ["calc.py"]
    assert result.changes.files == [FileChange("calc.py", "modified")]
    assert (files_of(repo), (repo / ".git/index").read_bytes()) == (before, index)
    assert_no_worktree_is_left(model, repo)


def test_no_changes_means_no_branch(model, repo):
    model.when("look").reply("Fine")
    result = run("look", cwd=repo, **EDITING)
    assert (result.branch, result.changes.files, git(repo, "branch")) == (None, [], "* main")
    assert not result.cwd.exists() and not result.cwd.is_relative_to(repo)
    result.discard()


def test_base_setup_includes_and_the_message(model, repo):
    (repo / ".gitignore").write_text(".env\nother.key\n")
    (repo / "sub").mkdir()
    (repo / "sub/CLAUDE.md").write_text("rule-of-v1")
    commit_all(repo)
    git(repo, "tag", "v1")
    (repo / "sub/CLAUDE.md").write_text("rule-of-later")
    (repo / ".worktreeinclude").write_bytes(b"\xef\xbb\xbf.env\r\na.txt\r\n")
    (repo / ".env").write_text("SECRET")
    (repo / "other.key").write_text("x")
    model.when("work").bash("cat ../.env made > seen; ls .. >> seen; echo > ../.gitignore").reply(
        "ok"
    )
    options = {"base": "v1", "setup": "echo by-setup > made", "commit_message": "Subject\n\nBody"}
    result = run("work", cwd=repo / "sub", shell=True, **options, **EDITING)
    assert committed_files(repo, result.branch) == [".gitignore", "sub/seen"]
    assert git(repo, "show", f"{result.branch}:sub/seen") == "SECRETby-setup\na.txt\nb.txt\nsub"
    assert git(repo, "log", "--format=%B", f"v1..{result.branch}") == "Subject\n\nBody"
    assert "rule-of-v1" in sent(model) and "rule-of-later" not in sent(model)


def test_bad_input_is_refused_before_any_model_call(model, repo, tmp_path):
    with pytest.raises(co.GitError, match="git init"):
        run("hi", cwd=tmp_path, worktree=True)
    for base in ("nope", "--help", ""):
        with pytest.raises(co.GitError, match="names no commit"):
            run("hi", cwd=repo, worktree=True, base=base)
    with pytest.raises(co.SetupFailed, match=r"exit code 3:\s+no network") as raised:
        run("hi", cwd=repo, worktree=True, setup="touch junk; echo no network >&2; exit 3")
    assert (raised.value.result.branch, raised.value.result.cost_usd) == (None, 0)
    assert model.requests == []
    assert_no_worktree_is_left(model, repo)


@pytest.mark.parametrize("victim", ["cancel", "keeper", "caller"])
def test_a_commit_and_an_untracked_file_survive_any_stop(model, repo, tmp_path, victim):
    ready = tmp_path / "ready"
    work = f"echo x > c.txt; git add c.txt; {COMMIT} mine; echo x > d.txt; touch {ready}; sleep 300"
    model.when("work").bash(work)
    code = "import claude_orchestrator as co; co.run('work', worktree=True, shell=True)"
    with python_process(code, cwd=repo) as caller:
        wait_until(ready.exists)
        job = LocalRun.list()[0]
        {"cancel": job.cancel, "keeper": keeper_of(job.job_id).kill, "caller": caller.kill}[
            victim
        ]()
        with pytest.raises((co.Cancelled, co.JobLost)) as raised:
            job.wait()
    assert committed_files(repo, raised.value.result.branch) == ["c.txt", "d.txt"]
    assert_no_worktree_is_left(model, repo)


def test_a_removed_dot_git_is_an_error_that_spares_the_checkout(model, repo, monkeypatch):
    monkeypatch.setenv("CLAUDE_ORCHESTRATOR_HOME", str(repo / "store"))
    (repo / ".gitignore").write_text("store\n")
    model.when("work").bash(f"echo x > c.txt; git add -A; {COMMIT} stray").reply("ok")
    before = (files_of(repo, skip=(".git", "store")), git(repo, "status"), git(repo, "log"))
    hooks = {"PreToolUse": lambda call: os.unlink(f"{call.raw['cwd']}/.git")}
    with pytest.raises(co.GitError) as raised:
        run("work", cwd=repo, worktree=True, shell=True, hooks=hooks)
    assert raised.value.code == "WORKTREE_DAMAGED"
    assert committed_files(repo, raised.value.result.branch) == ["c.txt"]
    assert (files_of(repo, skip=(".git", "store")), git(repo, "status"), git(repo, "log")) == before
    assert_no_worktree_is_left(model, repo)


def test_files_that_become_folders_forced_files_and_nested_repositories(model, repo):
    (repo / ".gitignore").write_text("*.log\n")
    (repo / "d").mkdir()
    (repo / "d/f").write_text("in a folder\n")
    commit_all(repo)
    model.when("work").bash(
        "rm -r a.txt d; mkdir a.txt; echo 1 > a.txt/f; ln -s a.txt d; echo 2 > x.log;"
        "echo 3 > y.log; git add -f x.log; git init -q inner; echo kept > inner/f"
    ).reply("ok")
    result = run("work", cwd=repo, worktree=True, shell=True)
    assert committed_files(repo, result.branch) == ["a.txt", "a.txt/f", "d", "d/f", "x.log"]
    assert result.changes.uncovered == ["inner", "y.log"]
    assert next(model.home.glob("store/jobs/*/changes/uncovered/inner/f")).read_text() == "kept\n"
    before = files_of(repo)
    result.changes.apply()
    assert (repo / "d/f").read_text() == "1\n" and (repo / "d").is_symlink()
    result.changes.revert()
    assert files_of(repo) == before


def test_a_folder_that_becomes_a_link_to_itself(model, repo):
    (repo / "d").mkdir()
    (repo / "d/f").write_text("in a folder\n")
    commit_all(repo)
    model.when("work").bash("rm -r d; ln -s d d").reply("ok")
    result = run("work", cwd=repo, worktree=True, shell=True)
    assert committed_files(repo, result.branch) == ["d", "d/f"]


def test_a_follow_up_has_the_same_folder_and_branch(model, repo):
    model.when("first").write("c.txt", "1").reply("ok")
    model.when("second").read("c.txt").write("d.txt", "2").reply("ok")
    first = run("first", cwd=repo, **EDITING)
    second = LocalRun.attach(first.job_id).follow_up("second").wait()
    assert (second.cwd, second.branch) == (first.cwd, first.branch)
    assert [file.path for file in second.changes.files] == ["c.txt", "d.txt"]
    assert [commit.subject for commit in second.changes.commits] == ["first", "second"]
    git(repo, "switch", "-q", second.branch)
    for act in (second.discard, lambda: second.follow_up("first")):
        with pytest.raises(co.GitError, match="checked out"):
            act()
    git(repo, "switch", "-q", "main")
    second.discard()
    second.discard()
    assert git(repo, "branch") == "* main"
    with pytest.raises(co.GitError, match="was deleted"):
        second.follow_up("first")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_apply_merges_with_later_edits_and_revert_undoes_it(model, repo, newline):
    (repo / ".gitattributes").write_text("* text=auto\n")
    (repo / "a.txt").write_text("1\n2\n3\n4\n5\n", newline=newline)
    (repo / "a.txt").chmod(0o600)
    commit_all(repo)
    model.when("work").edit("a.txt", "1", "claude").write("new/c.txt", "x").reply("ok")
    changes = run("work", cwd=repo, **EDITING).changes
    with pytest.raises(co.GitError, match="never applied"):
        changes.revert()
    (repo / "a.txt").write_text("1\n2\n3\n4\nmine\n", newline=newline)
    before = files_of(repo)
    changes.apply()
    changes.apply()
    merged = "claude\n2\n3\n4\nmine\n".replace("\n", newline).encode()
    assert files_of(repo)["a.txt"] == (0o100600, merged)
    assert git(repo, "status", "--short") == " M a.txt\n?? new/"
    changes.revert()
    assert files_of(repo) == before


def test_a_conflicting_apply_names_the_files_and_changes_nothing(model, repo):
    script = model.when("work").write("a.txt", "claude\n").write("b.txt", "claude\n")
    script.write("c.txt", "claude\n").reply("ok")
    changes = run("work", cwd=repo, **EDITING).changes
    (repo / "b.txt").write_text("mine\n")
    (repo / "c.txt").write_text("mine\n")
    before = files_of(repo)
    with pytest.raises(co.Conflict, match=r"'b\.txt', 'c\.txt'"):
        changes.apply()
    assert files_of(repo) == before


def test_a_repository_with_no_commit_can_have_a_worktree(model, tmp_path):
    git(tmp_path, "init", "-q")
    (tmp_path / "a.txt").write_text("one\n")
    model.when("work").edit("a.txt", "one", "two").reply("ok")
    assert run("work", cwd=tmp_path, **EDITING).changes.files == [FileChange("a.txt", "modified")]


def test_work_that_no_commit_can_hold_is_named_and_kept(model, repo, tmp_path):
    git(tmp_path, "clone", "-q", str(repo), "upstream")
    allow = ["-c", "protocol.file.allow=always"]
    git(repo, *allow, "submodule", "add", "-q", str(tmp_path / "upstream"), "sub")
    (repo / ".gitignore").write_text("lib/\n__pycache__/\n*.log\n")
    git(repo, "config", "core.splitIndex", "true")
    commit_all(repo)
    script = model.when("work").write("src/lib/util.py", "kept").write("sub/a.txt", "kept")
    script.write("__pycache__/x", "cache").reply("ok")
    setup = f"git {' '.join(allow)} submodule update --init"
    result = run("work", cwd=repo, setup=setup, verify="touch check.log", **EDITING)
    assert result.changes.uncovered == ["src/lib", "sub"]
    kept = job_folder(result.job_id) / "changes/uncovered"
    assert (kept / "src/lib/util.py").read_text() == (kept / "sub/a.txt").read_text() == "kept"
    (repo / "lib").mkdir()
    with pytest.raises(co.GitError, match="ignores"):
        run("work", cwd=repo / "lib", **EDITING)
    assert run("work", cwd=repo / "lib").changes.uncovered == ["lib", "sub"]


def test_the_branch_holds_what_passed_the_checks_less_their_litter(model, repo):
    model.when("work").bash("rm a.txt").reply("ok")
    checks = ["echo again > a.txt; touch .coverage", lambda r: len(r.changes.files) == 1]
    result = run("work", cwd=repo, worktree=True, shell=True, verify=checks)
    assert committed_files(repo, result.branch) == ["a.txt"]
    assert git(repo, "show", f"{result.branch}:a.txt") == "again"


def test_a_follow_up_applies_on_top_of_its_applied_first_run(model, repo):
    (repo / ".gitattributes").write_text("a.txt text eol=crlf\n")
    model.when("first").write("a.txt", "v1\r\n").write("d/c.txt", "v1").write("e.txt", "x").reply(
        "ok"
    )
    model.when("second").write("a.txt", "v2\r\n").write("d/c.txt", "v2").bash("rm e.txt").reply(
        "ok"
    )
    before = files_of(repo)
    first = run("first", cwd=repo, shell=True, **EDITING)
    first.changes.apply()
    second = first.follow_up("second")
    second.changes.apply()
    after = files_of(repo)
    assert (after["a.txt"][1], after["d/c.txt"][1], "e.txt" in after) == (b"v2\n", b"v2", False)
    second.changes.revert()
    assert files_of(repo) == before


def test_a_cancel_reaches_a_checkout_that_is_stuck_in_a_filter(model, repo, tmp_path):
    (repo / ".gitattributes").write_text("a.txt filter=slow\n")
    commit_all(repo)
    git(repo, "config", "filter.slow.smudge", f"touch {tmp_path}/stuck; sleep 300")
    job = LocalRun.start("work", cwd=repo, **EDITING)
    wait_until((tmp_path / "stuck").exists)
    job.cancel()
    assert (job.status, job_processes()) == ("cancelled", [])
    assert_no_worktree_is_left(model, repo)
