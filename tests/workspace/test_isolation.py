"""A worktree sees the user's repository, cannot change it, and gives back all its work."""

import itertools
import os

import pytest

import claude_orchestrator as co
from claude_orchestrator.workspace.home import remove_worktree
from tests.support import assert_no_worktree_is_left, files_of, git, put
from tests.workspace.harness import Work, committed, in_place, isolated, killed_at, sh

pytestmark = pytest.mark.wiring

GC = "git reflog expire --expire=now --all; git gc -q --prune=now"
DIVERGE = """git switch -qc other; echo o > o.txt; git add -A; git commit -m Other
    git switch -q main; echo m > m.txt; git add -A; git commit -m Main"""


def settings_of(repo):
    kept = files_of(repo / ".git", skip=("objects", "refs", "logs"))
    refs = sh(repo, "git show-ref | grep -v claude-run/; git stash list")
    return kept, refs, files_of(repo)


def commit_on(repo, branch, command, leave=True):
    sh(repo, f"git worktree add ../theirs {branch}; cd ../theirs; {command}; git add -A")
    sh(repo.parent / "theirs", "git commit -m Theirs")
    if leave:
        git(repo, "worktree", "remove", "../theirs")
    return git(repo, "rev-parse", branch)


def is_in(repo, commit, branch):
    return commit in git(repo, "rev-list", branch).split()


@pytest.mark.parametrize("hooks", [None, "{}/.git/hooks", "{}/hooks"])
def test_no_git_command_reaches_the_users_repository(model, repo, hooks):
    sh(repo, "git branch side; git tag v0; echo mine >> a.txt; git stash; git pack-refs --all")
    if hooks:
        git(repo, "config", "core.hooksPath", hooks.format(repo))
    before = settings_of(repo)
    work = isolated(
        repo,
        """git stash; ! git stash pop; git tag v1; git tag -d v0; git branch -D side
        git config user.name x; git remote add extra /nowhere; git notes add -m Note
        git switch -q main; echo x > c.txt; git add -A; git commit -m Mine; git gc -q --prune=now
        for at in "$(git rev-parse --git-common-dir)/hooks" "$(git rev-parse --git-path hooks)"; do
            mkdir -p "$at"; echo 'exit 1' > "$at/pre-commit"
        done; rm -rf hooks""",
    )
    assert (settings_of(repo), work.paths) == (before, ["c.txt"])
    assert git(repo, "log", "-1", "--format=%an", work.branch) == "claude-orchestrator"
    assert_no_worktree_is_left(model, repo)


def test_our_git_starts_no_maintenance(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "trace"))
    isolated(repo, "for n in {1..100}; do echo $n > $n; done").changes.apply()
    trace = (tmp_path / "trace").read_text()
    assert "git fetch" in trace and "maintenance run" not in trace


@pytest.mark.parametrize(
    ("command", "is_fetched", "packs"),
    [
        ("mkdir d; echo x > d/c.txt; git mv a.txt d", False, 0),
        ("head -c 5000000 /dev/urandom > large", True, 0),
        ("for n in {1..100}; do echo $n > $n; done", True, 1),
    ],
)
def test_the_work_alone_comes_back_and_a_little_needs_no_look_at_other_branches(
    repo, tmp_path, monkeypatch, command, is_fetched, packs
):
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "trace"))
    work = isolated(repo, f"echo secret | git hash-object -w --stdin; {command}")
    assert ("git fetch" in (tmp_path / "trace").read_text()) == is_fetched
    assert len(list(repo.glob(".git/objects/pack/*.pack"))) == packs
    assert committed(repo, work.branch) and git(repo, "fsck", "--unreachable", "--no-reflogs") == ""


def test_a_damaged_object_makes_no_broken_branch(repo):
    work = Work(repo)
    damage = """echo new > n.txt; git add n.txt; objects=$(git rev-parse --git-dir)/objects
        new=$(git rev-parse :n.txt); other=$(echo other | git hash-object -w --stdin)
        cp -f "$objects/${other:0:2}/${other:2}" "$objects/${new:0:2}/${new:2}"
    """
    with pytest.raises(co.GitError, match="Its files are kept"):
        work.finish(damage)
    assert git(repo, "branch", "--list", "claude-run/*") == ""
    assert (work.folder.unsaved / "n.txt").read_text() == "new\n"


def test_it_sees_the_users_refs_config_and_hooks_and_copies_no_history(model, repo, tmp_path):
    (model.home / "work.inc").write_text("[user]\nemail = me@work.example\nname = Global\n")
    git(repo, "config", "--global", f"includeIf.gitdir:{repo}/.path", "~/work.inc")
    sh(repo, "git config user.name Local; git tag -am One v1; echo '*.tmp' >> .git/info/exclude")
    sh(repo, "git remote add origin .; git fetch -q; git remote set-head origin main")
    sh(repo, "printf '#!/bin/sh\\nexit 1' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit")
    work = Work(repo)
    asking = "git describe; git config user.name; git config user.email; git check-ignore x.tmp"
    assert sh(work.cwd, asking).split() == ["v1", "Local", "me@work.example", "x.tmp"]
    assert git(work.cwd, "symbolic-ref", "--short", "refs/remotes/origin/HEAD") == "origin/main"
    assert git(work.cwd, "count-objects") == "0 objects, 0 kilobytes"
    work.finish("echo x > c.txt; git add -A; if git commit -m Refused; then exit 1; fi")
    assert git(repo, "log", "-1", "--format=%an %ae", work.branch) == "Local me@work.example"


def test_two_worktrees_have_a_stash_each(repo):
    first, second = Work(repo), Work(repo)
    sh(first.cwd, "echo 1 >> a.txt; git stash")
    sh(second.cwd, "echo 2 >> b.txt; git stash")
    assert [work.finish("git stash pop").paths for work in (first, second)] == [
        ["a.txt"],
        ["b.txt"],
    ]


def test_no_hook_runs_whether_it_is_a_file_or_in_the_config(repo, tmp_path):
    for event in ("reference-transaction", "post-index-change", "post-checkout", "post-merge"):
        (repo / ".git/hooks" / event).write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
        (repo / ".git/hooks" / event).chmod(0o755)
        for scope, name in (("--local", "a=b.c"), ("--global", "mine")):
            git(repo, "config", scope, "--add", f"hook.{name}.event", event)
            git(repo, "config", scope, f"hook.{name}.command", f"touch {tmp_path}/ran; true")
    (repo / "a.txt").write_text("dirty\n")
    work = isolated(repo, "echo x > c.txt; rm b.txt")
    work.changes.apply()
    work.discard()
    assert in_place(repo, "rm c.txt").changes.diff and not (tmp_path / "ran").exists()
    git(repo, "tag", "the-hooks-do-work")
    assert (tmp_path / "ran").exists()


def test_it_survives_the_users_gc(repo):
    sh(repo, f"{DIVERGE}; echo dirty > a.txt; echo same | git hash-object -w --stdin")
    work = Work(repo)
    sh(work.cwd, "echo same > c.txt; git add c.txt")
    sh(repo, f"git checkout .; git branch -D other; git commit --amend -m Again; {GC}")
    work.finish("git merge --no-commit other || git checkout other -- o.txt")
    sh(repo, f"{GC}; git fsck")
    assert work.paths == ["c.txt", "o.txt"] and git(repo, "show", f"{work.branch}:c.txt") == "same"
    assert git(repo, "show", f"{work.branch}:a.txt") == "dirty"


@pytest.mark.parametrize(
    "command",
    [
        "git merge other",
        "git merge --no-commit other",
        "git commit --allow-empty -m Mine; git merge other; git commit --allow-empty -m More",
        "git rebase other",
        "git merge -s ours other",
    ],
)
def test_what_was_merged_counts_as_merged(repo, command):
    sh(repo, DIVERGE)
    work = isolated(repo, command)
    assert is_in(repo, git(repo, "rev-parse", "other"), work.branch)
    assert committed(repo, work.branch) == ["A o.txt"] * ("ours" not in command)
    assert ([c.subject for c in work.changes.commits], work.changes.uncovered) == (["work"], [])


def test_stashes_side_branches_and_tags_are_named_and_kept(repo):
    (repo / "a.txt").write_text("dirty\n")
    work = isolated(
        repo,
        """for n in 1 2; do echo $n > c.txt; git stash -u; done; git branch empty
        git switch -qc side; echo s > s.txt; git add -A; git commit -m Side; git tag -am Note v1
        git switch -q -""",
    )
    names = ["refs/heads/side", "refs/stashes/0", "refs/stashes/1", "refs/tags/v1"]
    assert (work.branch, work.changes.uncovered) == (None, names)
    sh(repo, f"{GC}; git fetch '{work.kept}/uncovered.bundle' 'refs/*:refs/kept/*'")
    assert sh(repo, "git show kept/heads/side:s.txt kept/stashes/{0,1}^3:c.txt") == "s\n2\n1"


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        ("git update-index --assume-unchanged a.txt; echo x > a.txt", ["M a.txt"]),
        ("git update-index --skip-worktree a.txt; echo x > a.txt", ["M a.txt"]),
        ('echo x > a.txt; rm "$(git rev-parse --git-path index)"', ["M a.txt"]),
        ('echo x > a.txt; echo junk > "$(git rev-parse --git-path index)"', ["M a.txt"]),
        ('echo x > a.txt; touch "$(git rev-parse --git-path index.lock)"', ["M a.txt"]),
        ("echo a.txt > .gitignore; git rm --cached a.txt", ["A .gitignore", "D a.txt"]),
        ("git rm -r .", ["D a.txt", "D b.txt"]),
        (
            "git switch --orphan new; echo x > c; git add c; git commit -mx",
            ["D a.txt", "D b.txt", "A c"],
        ),
    ],
)
def test_the_commit_is_what_git_would_make_of_the_folder(repo, command, changed):
    assert committed(repo, isolated(repo, command).branch) == changed


@pytest.mark.parametrize(
    ("theirs", "leave", "is_same_branch"),
    [
        ("echo x > mine.txt", True, True),
        ("echo x > d.txt", True, False),
        ("echo x > m", False, False),
    ],
)
def test_a_commit_on_the_branch_in_mid_run_is_never_dropped(repo, theirs, leave, is_same_branch):
    first = isolated(repo, "echo 1 > c.txt")
    second = Work(repo, after=first)
    commit = commit_on(repo, first.branch, theirs, leave)
    second.finish("echo 2 > d.txt")
    assert is_in(repo, commit, first.branch) and (second.branch == first.branch) == is_same_branch
    assert is_in(repo, commit, second.branch) == ("d.txt" not in theirs)
    assert git(repo, "show", f"{second.branch}:d.txt") == "2"
    third = isolated(repo, "echo 3 > e.txt", after=second)
    assert third.branch == second.branch and {"c.txt", "d.txt", "e.txt"} <= set(third.paths)


def test_discard_refuses_anothers_commits_and_takes_those_of_follow_ups(repo):
    first, other = isolated(repo, "echo 1 > c.txt"), isolated(repo, "echo 1 > c.txt; rm a.txt")
    isolated(repo, "echo 2 > d.txt", after=other)
    other.discard()
    commit = commit_on(repo, first.branch, "echo x > mine.txt")
    for work in (first, isolated(repo, "echo 2 > d.txt", after=first)):
        with pytest.raises(co.GitError, match="force=True") as raised:
            work.discard()
        assert raised.value.code == "BRANCH_HAS_OTHER_WORK" and is_in(repo, commit, first.branch)
    first.discard(force=True)
    assert git(repo, "branch") == "* main"


def test_the_commits_of_a_job_that_deletes_its_folder_are_kept(model, repo):
    work = Work(repo)
    with pytest.raises(co.GitError, match="lost its link"):
        work.finish('echo x > c.txt; git add -A; git commit -m Mine; rm -rf "$PWD"')
    (ref,) = work.changes.uncovered
    git(repo, "fetch", str(work.kept / "uncovered.bundle"), ref)
    assert git(repo, "show", "FETCH_HEAD:c.txt") == "x"
    assert_no_worktree_is_left(model, repo)


def test_work_in_the_jobs_own_linked_worktree_is_kept_and_stays_named(repo):
    side = "git worktree add --detach ../side; cd ../side; echo 1 > a.txt; git commit -am Side"
    work = isolated(repo, f"{side}; echo 2 > loose")
    path, ref = work.changes.uncovered
    assert (path, (work.kept / "uncovered/_beside/side/loose").read_text()) == ("../side", "2\n")
    git(repo, "fetch", str(work.kept / "uncovered.bundle"), ref)
    assert git(repo, "show", "FETCH_HEAD:a.txt") == "1"
    assert isolated(repo, "rm a.txt", after=work).changes.uncovered == [path, ref]


def test_remotes_and_settings_can_be_changed_and_removed(repo):
    sh(repo.parent, "git clone --bare repo up.git; git clone --bare repo fork.git")
    sh(repo, "git remote add origin ../up.git; git config core.hooksPath .git/hooks")
    git(repo, "config", 'a.b "c\\.d', ' e\n"#\\')
    sh(repo, "printf '#!/bin/sh\\ntouch ran' > .git/hooks/pre-push; chmod +x .git/hooks/pre-push")
    work = Work(repo)
    assert git(work.cwd, "config", "--local", 'a.b "c\\.d') == ' e\n"#\\'
    pushing = f"git remote set-url origin {repo.parent}/fork.git; git push origin HEAD:new"
    assert work.finish(f"git fetch; {pushing}; git remote remove origin").paths == ["ran"]
    assert sh(repo.parent, "ls */refs/heads/new") == "fork.git/refs/heads/new"


def test_a_job_that_leaves_the_uncommitted_work_behind_does_not_undo_it(repo):
    sh(repo, "seq 9 > a.txt; git commit -am Lines; sed -i 1s/1/mine/ a.txt; echo mine > wip")
    first = isolated(repo, "git checkout -b fix main; sed -i 9s/9/run/ a.txt")
    second = isolated(repo, "echo x > c.txt", after=first)
    second.changes.apply()
    assert (first.paths, second.paths) == (["a.txt"], ["a.txt", "c.txt"])
    assert sh(repo, "grep -h [a-z] a.txt wip") == "mine\nrun\nmine"


def test_a_file_that_only_leaves_git_stays_in_the_checkout(repo):
    first = isolated(repo, "git rm --cached a.txt; echo a.txt > .gitignore")
    second = isolated(repo, "grep one a.txt; echo x > c.txt", after=first)
    assert "D a.txt" in committed(repo, second.branch) and first.paths == [".gitignore"]
    second.changes.apply()
    assert (repo / "a.txt").read_text() == "one\n"


def test_a_branch_that_is_being_rebased_does_not_move(repo):
    first = isolated(repo, "echo 1 > c.txt")
    second, tip = Work(repo, after=first), git(repo, "rev-parse", first.branch)
    sh(repo, f"git rebase --exec false main {first.branch}", check=False)
    assert second.finish("echo 2 > d.txt").branch != first.branch
    with pytest.raises(co.GitError, match="checked out"):
        first.discard()
    assert git(repo, "rev-parse", first.branch) == tip


def test_a_chain_of_follow_ups_stores_each_version_once(model, repo):
    work = None
    for number in range(5):
        work = isolated(repo, f"head -c 100000 /dev/urandom > {number}", after=work)
    blobs = [os.stat(blob) for blob in model.home.glob("store/jobs/*/changes/blobs/*")]
    assert sum({blob.st_ino: blob.st_size for blob in blobs}.values()) == 500_000
    sh(model.home, f"cd store/jobs; ls | grep -v {work.folder.job_id} | xargs rm -r")
    work.changes.apply()
    assert (repo / "0").stat().st_size == 100_000


@pytest.mark.slow
def test_saving_that_is_killed_is_finished_by_the_next(model, repo):
    sh(repo, "echo '*.log' > .gitignore; git add -A; git commit -m Ignore")
    for step in itertools.count(0, 7):
        work = Work(repo)
        sh(work.cwd, "echo s > s; git stash -u; echo 1 > c.txt; echo 2 > x.log")
        was_killed = killed_at(step, work.finish)
        work.finish()
        assert (work.paths, work.changes.uncovered) == (["c.txt"], ["refs/stashes/0", "x.log"])
        assert git(repo, "rev-list", "--count", f"main..{work.branch}") == "1"
        assert (work.kept / "uncovered/x.log").read_text() == "2\n"
        assert_no_worktree_is_left(model, repo)
        if not was_killed:
            break
    assert step > 30


@pytest.mark.slow
def test_removing_a_worktree_of_the_last_release_is_finished_after_any_kill(repo, tmp_path):
    """That release registered its worktrees with the user's repository."""
    home, registered = tmp_path / "home", repo / ".git/worktrees"
    git(repo, "worktree", "add", "--detach", tmp_path / "theirs")
    for step in itertools.count():
        git(repo, "worktree", "add", "--detach", home / "ours")
        notes = {"common": str(repo / ".git"), "admin": str(registered / "ours")}
        put(home, {"notes.json": notes})
        was_killed = killed_at(step, lambda: remove_worktree(home))
        remove_worktree(home)
        assert ([path.name for path in registered.iterdir()], home.exists()) == (["theirs"], False)
        if not was_killed:
            break


@pytest.mark.slow
def test_a_file_that_the_user_deletes_while_git_reads_it_fails_no_start(repo):
    # The filter stands for the moment between git's look at a file and its read.
    put(repo, {".git/info/attributes": "*.swp filter=gone\n", "a.swp": "x", "mine.txt": "x"})
    git(repo, "config", "filter.gone.clean", "rm %f; false")
    git(repo, "config", "filter.gone.required", "true")
    work = isolated(repo, "echo run > c.txt")
    assert committed(repo, work.branch) == ["A c.txt", "A mine.txt"]
