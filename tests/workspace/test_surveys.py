"""The shortcuts of a snapshot see all that a fresh one does."""

import random

import pytest

import claude_orchestrator as co
from claude_orchestrator.workspace.baseline import survey
from claude_orchestrator.workspace.spec import WorkspaceSpec
from claude_orchestrator.workspace.surveys import Surveys
from tests.support import commit_all, files_of, git, let_stamps_age
from tests.workspace.harness import sh

# What a user may do between two turns, and leave git's index and refs alone.
EDITS = (
    "echo more >> a.txt",
    "echo more >> src/deep/c.py",
    "touch -r b.txt ../then; echo TWO > b.txt; touch -r ../then b.txt",
    "chmod 600 src/b.py",
    "rm src/b.py",
    "rm -r src/deep",
    "rm -r src/deep; echo file > src/deep",
    "mv src/deep src/moved; ln -s moved src/deep",
    "rm a.txt; mkdir a.txt; echo x > a.txt/inner",
    "echo new > src/new.py",
    "echo new > ':(top)odd'",
    "echo log > src/new.log",
    "rm old.log",
    "rm kept.log",
    "rm -r out",
    "mkdir -p out; echo again > out/kept.log",
    "echo again > kept.log",
    "mkdir -p fresh/sub; echo x > fresh/sub/x",
    "mkdir -p src/build; echo x > src/build/x",
    "rm -r build; echo file > build",
    "echo > .gitignore",
    "echo '!*.log' > src/.gitignore; echo log > src/seen.log",
    "echo > .git/info/exclude",
    "echo > env/.gitignore",
    "echo untracked >> .git/info/exclude",
    "echo loose/ >> .git/info/exclude",
    "mkdir -p ~/.config/git; echo u > ~/.config/git/ignore",
    "echo glob > '*.log'",
    "echo more >> kept.log",
    "git init -q src",
    "rm -rf nested/.git",
)


@pytest.fixture
def checkout(repo):
    sh(
        repo,
        """
        mkdir -p src/deep build env/lib private; echo '*' > env/.gitignore
        printf '*.log\\nbuild/\\n' > .gitignore; echo private > .git/info/exclude
        for f in src/b.py src/deep/c.py build/o env/lib/l private/p old.log kept.log; do
            echo $f > $f
        done
        mkdir out; echo k > out/kept.log; git add -f kept.log out/kept.log
        """,
    )
    commit_all(repo)
    sh(repo, "git init -q nested; echo n > nested/n; mkdir loose; echo u | tee loose/u > untracked")
    let_stamps_age(repo)
    return repo


def assert_as_fresh(found, repo):
    fresh = survey(repo, False)
    assert (found.stamps, found.ignored) == (fresh.stamps, fresh.ignored)
    assert sorted(found.unseen) == sorted(fresh.unseen)
    paths = list(found.in_git)
    assert git(repo, "hash-object", *paths).split() == [found.in_git[path] for path in paths]


@pytest.mark.parametrize("edit", EDITS)
def test_a_later_survey_finds_what_a_fresh_one_does(checkout, edit):
    surveys = Surveys(WorkspaceSpec(cwd=str(checkout), worktree=None, setup=None))
    assert {"a.txt", "b.txt", "src/b.py"} <= surveys.current().in_git.keys()
    sh(checkout, edit)
    assert_as_fresh(surveys.current(), checkout)


@pytest.mark.parametrize("seed", range(4))
def test_it_does_so_after_any_series_of_edits(checkout, seed):
    surveys = Surveys(WorkspaceSpec(cwd=str(checkout), worktree=None, setup=None))
    for edit in random.Random(seed).sample(EDITS, 12):
        surveys.current()
        sh(checkout, edit, check=False)
        assert_as_fresh(surveys.current(), checkout)


@pytest.mark.slow
def test_no_change_is_missed_in_a_checkout_that_is_read_on_several_cores(model, repo):
    for number in range(9000):
        path = repo / f"p{number // 100}" / f"m{number % 100}"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"{number:5}\n")
    (repo / ".gitignore").write_text("*.log\n")
    commit_all(repo)
    let_stamps_age(repo)
    # Neighbouring folders are read by different processes.
    edit = """for d in p1 p10 p11 p12; do
        touch -r $d/m1 ../then; echo 'edit!' > $d/m1; touch -r ../then $d/m1
        chmod 600 $d/m2; rm $d/m3; echo $d > $d/new; echo x > $d/x.log
    done; rm -r p20 p21"""
    model.when("work").bash(edit).reply("Done")
    model.when("look").reply("Done")
    expected = {f"p{n}/{name}" for n in (1, 10, 11, 12) for name in ("m1", "m2", "m3", "new")}
    expected |= {f"p{n}/m{m}" for n in (20, 21) for m in range(100)}
    with co.Conversation.start(cwd=repo, shell=True) as chat:
        assert chat.ask("look").changes.files == []
        sh(repo, "for d in p1 p10 p11 p12; do echo 'users' | tee $d/m1 > $d/m4; done")
        before = files_of(repo)
        changes = chat.ask("work").changes
    assert {file.path for file in changes.files} == expected
    changes.revert()
    assert {p: f for p, f in files_of(repo).items() if not str(p).endswith(".log")} == before
