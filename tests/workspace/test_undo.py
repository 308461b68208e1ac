"""Undo never costs anyone their work: not after a move, a second apply, a race or a kill."""

import itertools
import os
import resource
import sys
import time

import pytest

import claude_orchestrator as co
from claude_orchestrator.workspace.opening import open_workspace
from tests.support import commit_all, files_of, git, let_stamps_age, python_process
from tests.workspace.harness import Work, in_place, isolated, killed_at, sh

pytestmark = pytest.mark.wiring

BOTH = "echo run >> a.txt; echo run >> b.txt"
MANY = "echo run >> a.txt; rm b.txt; mkdir -p b.txt/d; echo 1 > b.txt/d/f; rm -r e; echo 2 > e"


@pytest.fixture
def with_data(repo):
    sh(repo, "echo data/ > .gitignore; git add -A; git commit -qm Ignore; mkdir -p data/deep")
    sh(repo, "echo mine | tee data/x.csv data/deep/y.csv ../outside.csv")
    return repo


@pytest.mark.parametrize(
    ("move", "left"),
    [
        ("mv data/x.csv x.csv", "x.csv"),
        ("mv data/x.csv x.csv; echo more >> x.csv", "x.csv"),
        ("mv data/x.csv x.csv; sed -i s/nothing// x.csv", "x.csv"),
        ("cp data/deep/y.csv .; rm -r data/deep", "y.csv"),
        ("mkdir new; mv data/deep/y.csv new/", "new/y.csv"),
        ("mv data/deep deep; touch deep/z", "deep/y.csv"),
        ("mv ../outside.csv .", "outside.csv"),
    ],
)
def test_a_file_that_was_only_moved_in_is_named_and_left(with_data, move, left):
    work = in_place(
        with_data, f"{move}; echo new > c.txt; cp -p a.txt d.txt; touch -t 200101010000 e"
    )
    assert work.paths == ["c.txt", "d.txt", "e"]
    assert work.changes.uncovered in ([left], [left.split("/")[0]])
    work.changes.revert()
    assert (with_data / left).read_text().startswith("mine\n")
    assert not any((with_data / name).exists() for name in work.paths)


def test_a_file_that_was_moved_over_another_blocks_the_revert_until_it_is_safe(with_data):
    changes = in_place(with_data, "mv data/x.csv a.txt").changes
    with pytest.raises(co.Conflict, match="only copy"):
        changes.revert()
    (with_data / "a.txt").rename(with_data / "data/x.csv")
    changes.revert()
    assert sh(with_data, "cat a.txt data/x.csv") == "one\nmine"


def test_one_revert_undoes_every_apply(repo):
    before, changes = files_of(repo), isolated(repo, BOTH).changes
    changes.apply()
    git(repo, "checkout", "b.txt")
    changes.apply()
    changes.revert()
    assert files_of(repo) == before


def test_a_revert_that_is_done_does_not_undo_the_same_edit_by_the_user(repo):
    changes = isolated(repo, BOTH).changes
    changes.apply()
    changes.revert()
    sh(repo, BOTH)
    changes.revert()
    assert (repo / "a.txt").read_text() == "one\nrun\n"


@pytest.mark.parametrize(
    "work", [BOTH, "echo run >> a.txt; rm b.txt", "echo run | tee a.txt c.txt"]
)
def test_a_save_at_any_moment_of_a_revert_stays(repo, work):
    changes = in_place(repo, work).changes
    other = repo / ("c.txt" if "c.txt" in work else "b.txt")
    for moment in itertools.count():
        calls = itertools.count()

        def save(_frame, event, function, moment=moment, calls=calls):
            is_system_call = event == "c_call" and function.__module__ in ("posix", "io", "_io")
            if is_system_call and next(calls) == moment:
                other.write_text("saved\n")

        sys.setprofile(save)
        try:
            changes.revert()
        except co.Conflict as conflict:
            assert conflict.paths == [other.name] and "run" in (repo / "a.txt").read_text()
        finally:
            sys.setprofile(None)
        if next(calls) <= moment:
            break
        assert other.read_text() == "saved\n"
        sh(repo, f"git checkout -q .; git clean -fq; {work}")
    assert moment > 20


@pytest.mark.parametrize(
    ("attribute", "content"),
    [("working-tree-encoding=UTF-16LE", "日本語ab\n".encode("utf-16-le")), ("ident", b"$Id$\n")],
)
def test_a_file_that_git_converts_comes_back_as_its_bytes(repo, attribute, content):
    (repo / ".gitattributes").write_text(f"x {attribute}\n")
    (repo / "x").write_bytes(content)
    commit_all(repo)
    let_stamps_age(repo)
    in_place(repo, "rm x").changes.revert()
    assert (repo / "x").read_bytes() == content


@pytest.mark.parametrize(
    ("command", "dropped"),
    [
        ("git reset --hard HEAD~1", "main"),
        ("git commit --amend --allow-empty -m Other", "main"),
        ("git branch -D side", "side"),
        ("git stash drop stash@{1}", "stash@{1}"),
        ("git checkout side", None),
    ],
)
def test_commits_that_were_dropped_are_named_and_old_ones_are_not_the_runs(repo, command, dropped):
    sh(repo, "git switch -qc side; git commit --allow-empty -m Side; git switch -q main")
    sh(repo, "git commit --allow-empty -m Mine; for n in 1 2; do echo $n > a.txt; git stash; done")
    expected = [git(repo, "rev-parse", dropped)] if dropped else []
    changes = in_place(repo, command).changes
    assert [commit.sha for commit in changes.dropped_commits] == expected
    assert [commit.subject for commit in changes.commits] == ["Other"] * ("amend" in command)


@pytest.mark.parametrize("command", ["echo x >> a.txt", "rm a.txt", "sed -i s/one/1/ a.txt"])
def test_the_owner_comes_back(repo, command):
    # Anyone but root can give a file only to one of their own groups.
    group = max(os.getgroups(), default=os.getegid())
    owner = (1234, 1234) if os.geteuid() == 0 else (os.geteuid(), group)
    os.chown(repo / "a.txt", *owner)
    in_place(repo, command).changes.revert()
    isolated(repo, "echo applied >> a.txt").changes.apply()
    assert ((repo / "a.txt").stat().st_uid, (repo / "a.txt").stat().st_gid) == owner


def test_what_the_user_does_after_a_keeper_died_is_not_the_jobs(repo):
    (repo / "notes").write_text("only here\n")
    work = Work(repo, worktree=False)
    sh(repo, "echo x > c.txt; rm notes")
    died = time.time()
    let_stamps_age(repo)
    later = f"GIT_COMMITTER_DATE=@{int(died) + 7}"
    sh(repo, f"git rm b.txt; mkdir mine; {later} git commit --amend -m Mine")
    open_workspace(work.folder, work.spec).finish(died)
    changes = work.changes
    assert (work.paths, changes.commits, changes.dropped_commits) == (["c.txt"], [], [])
    assert changes.uncovered == ["b.txt", "notes"]
    changes.revert()
    assert (repo / "mine").is_dir() and (work.kept / "before/notes").read_text() == "only here\n"


@pytest.mark.parametrize("then", ["apply", "revert"])
@pytest.mark.parametrize("killed", ["apply", "revert"])
def test_the_next_call_finishes_or_undoes_one_that_was_killed(repo, killed, then):
    sh(repo, "mkdir e; echo 0 > e/f; git add -A; git commit -m More")
    states = {"revert": files_of(repo)}
    changes = isolated(repo, MANY).changes
    changes.apply()
    states["apply"] = files_of(repo)
    for step in itertools.count():
        changes.revert() if killed == "apply" else changes.apply()
        was_killed = killed_at(step, getattr(changes, killed))
        getattr(changes, then)()
        assert files_of(repo) == states[then]
        if not was_killed:
            break
    assert step > 10


def test_an_apply_of_a_follow_up_that_was_killed_is_reverted_with_the_first(repo):
    before, first = files_of(repo), isolated(repo, BOTH)
    second = isolated(repo, BOTH, after=first)
    second.changes.apply()
    second.changes.revert()
    for step in itertools.count():
        first.changes.apply()
        was_killed = killed_at(step, second.changes.apply)
        for call in (second.changes.revert, first.changes.revert):
            call()
        assert files_of(repo) == before
        if not was_killed:
            break


def test_a_conflict_after_a_kill_says_which_files_are_done(repo):
    changes = in_place(repo, BOTH).changes
    git(repo, "checkout", "a.txt")
    (repo / "b.txt").write_text("mine\n")
    with pytest.raises(co.Conflict, match=r"'b\.txt' changed.*would leave them: 'a\.txt'"):
        changes.revert()


@pytest.mark.parametrize("a_after", ["echo small > a.txt", "seq 9000 > a.txt"])
def test_a_revert_that_runs_out_of_room_says_how_the_files_stand(repo, a_after):
    sh(repo, "seq 8000 > b.txt")
    before = files_of(repo)
    work = in_place(repo, f"{a_after}; echo small > b.txt")
    code = f"""
        import pathlib, resource, claude_orchestrator as co
        changes = co.Changes(pathlib.Path({str(work.kept)!r}))
        resource.setrlimit({resource.RLIMIT_FSIZE}, (9999, 9999))
        try: changes.revert()
        except co.GitError as error: print(error.code, error)
    """
    with python_process(code) as caller:
        said = caller.communicate()[0]
    is_back = (repo / "a.txt").read_text() == "one\n"
    assert is_back == ("seq" in a_after) and said.startswith("WRITE_FAILED")
    assert ("done for 'a.txt'. Still as they were: 'b.txt'" if is_back else "files are as") in said
    work.changes.revert()
    assert files_of(repo) == before
