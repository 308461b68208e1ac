"""Forks and resumes keep their files, and what runs in a worktree uses its code."""

import json
import os
import subprocess
import sys

import pytest

import claude_orchestrator as co
from claude_orchestrator import Session, run
from claude_orchestrator.workspace.imports import check_redirectable, redirected
from tests.support import assert_no_worktree_is_left, files_of, git, job_folder, sent
from tests.workspace.harness import Work, committed, sh

pytestmark = pytest.mark.wiring

WRITING = {"permission_mode": "acceptEdits"}
CHECK = "python -c 'import pkg; assert pkg.OK'"
# As setuptools writes it for a project with no src folder.
FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "pkg":
            return importlib.util.spec_from_file_location(name, '{}/src/pkg' + "/__init__.py")
sys.meta_path.append(Finder)
"""


@pytest.fixture
def first(model, repo):
    for name in "cdef":
        model.when(f"Write {name}").write(f"{name}.txt", name).reply("ok")
    return run("Write c", cwd=repo, worktree=True, **WRITING)


def test_each_fork_has_a_branch_of_its_own(repo, first):
    forks = [first.follow_up(f"Write {name}", fork=True) for name in "de"]
    assert [committed(repo, result.branch) for result in (first, *forks)] == [
        ["A c.txt"],
        ["A c.txt", "A d.txt"],
        ["A c.txt", "A e.txt"],
    ]
    forks[0].discard()
    assert first.follow_up("Write f", fork=True, worktree=False).branch is None
    assert git(repo, "status", "--short") == "?? f.txt"


def test_a_resume_goes_on_with_the_branch_unless_told_otherwise(repo, first):
    again = {"cwd": repo, "resume": first.session_id, **WRITING}
    assert run("Write d", **again).branch == run("Write e", worktree=True, **again).branch
    assert committed(repo, first.branch) == ["A c.txt", "A d.txt", "A e.txt"]
    assert git(repo, "status", "--short") == ""
    assert run("Write f", worktree=False, **again).branch is None
    assert git(repo, "status", "--short") == "?? f.txt"


@pytest.mark.parametrize("how", ["discarded", "checked out"])
def test_a_resume_is_in_the_checkout_once_the_work_has_left_its_branch(repo, first, how):
    first.discard() if how == "discarded" else git(repo, "switch", first.branch)
    assert run("Write d", cwd=repo, resume=first.session_id, **WRITING).branch is None
    assert git(repo, "status", "--short") == "?? d.txt"


def test_a_resume_of_a_branch_that_is_checked_out_elsewhere_gets_a_new_one(repo, first):
    git(repo, "worktree", "add", "../theirs", first.branch)
    result = run("Write d", cwd=repo, resume=first.session_id, **WRITING)
    assert committed(repo, result.branch, first.branch) == ["A d.txt"]


def test_sessions_and_tasks_that_fork_start_with_the_files(repo, first):
    fork = {"cwd": repo, "resume": first.session_id, "fork": True, **WRITING}
    with Session.start(trust=True, **fork) as session:
        session.ask("Write d")
    batch = co.run_many(["Write e"], progress=False, **fork)
    assert committed(repo, session.branch) == ["A c.txt", "A d.txt"]
    assert committed(repo, batch[0].branch) == ["A c.txt", "A e.txt"]
    session.discard()
    sh(repo, f"git switch {batch[0].branch}; git commit --allow-empty -m Mine; git switch main")
    with pytest.raises(co.GitError, match="force=True"):
        batch.discard()
    batch.discard(force=True)
    assert git(repo, "branch", "--format=%(refname:short)").split() == [first.branch, "main"]


def test_a_subagents_worktree_stays_inside_ours_and_the_repositorys_trust_holds(model, repo):
    config = model.home / ".claude.json"
    projects = {str(repo): {"hasTrustDialogAccepted": True}}
    config.write_text(json.dumps(json.loads(config.read_text()) | {"projects": projects}))
    (repo / ".claude").mkdir()
    (repo / ".claude/settings.json").write_text('{"permissions": {"allow": ["Bash(python3:*)"]}}')
    agent = {"description": "x", "prompt": "Help out", "isolation": "worktree"}
    script = model.when("Delegate").tool("Agent", subagent_type="general-purpose", **agent)
    script.bash("python3 -c 'print(6 * 7 * 1001)'").reply("ok")
    model.when("Help out").write("helped.txt", "x").reply("Helped")
    before = files_of(repo)
    options = {"load_settings": True, "shell": True, "allowed_tools": ["Bash(true)"], **WRITING}
    result = run("Delegate", cwd=repo, worktree=True, **options)
    (kept,) = job_folder(result.job_id).glob("changes/uncovered/**/helped.txt")
    assert str(kept.parent).endswith(*result.changes.uncovered) and "42042" in sent(model)
    result.discard()
    assert (files_of(repo), git(repo, "branch")) == (before, "* main")
    assert list(json.loads(config.read_text())["projects"]) == [str(repo)]
    assert_no_worktree_is_left(model, repo)


@pytest.mark.parametrize("main", ["repo", "bare.git"])
def test_what_holds_for_the_main_checkout_holds_in_a_worktree(model, repo, tmp_path, main):
    sh(tmp_path, f"git clone --bare repo bare.git; git -C {main} worktree add ../linked")
    sh(tmp_path / main, "mkdir .claude; echo .claude > $(git rev-parse --git-path info/exclude)")
    denying = '{"permissions": {"deny": ["Read(./a.txt)"]}}'
    (tmp_path / main / ".claude/settings.local.json").write_text(denying)
    model.when("Look").read("a.txt").reply("ok")
    Session.start(cwd=tmp_path / "linked", trust=True).stop()
    with Session.start(cwd=tmp_path / "linked", worktree=True, load_settings=True) as session:
        session.ask("Look")
    assert "denied by your permission settings" in sent(model) and session.changes is None


def test_a_role_that_only_reads_may_use_git_in_a_worktree(model, repo):
    model.when("Look").bash("git log --format=Subject:%s").reply("ok")
    assert run("Look", cwd=repo, worktree=True, role="reviewer").permission_denials == []
    assert "Subject:Start" in sent(model)


@pytest.fixture
def site(repo, monkeypatch):
    """The site-packages of an active environment in a checkout that has a package."""
    sh(repo, "mkdir -p src/pkg; echo OK = True > src/pkg/__init__.py; echo .venv > .gitignore")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo / ".venv"], check=True)
    monkeypatch.setenv("PATH", f"{repo}/.venv/bin:{os.environ['PATH']}")
    return next(repo.glob(".venv/lib/*/site-packages"))


def test_verify_and_claudes_shell_test_the_worktrees_code(model, repo, site):
    (site / "pkg.pth").write_text(f"{repo}/src\n")
    script = model.when("Break").write("src/pkg/__init__.py", "OK = False")
    script.bash("python -c 'import pkg; print(\"It is\", pkg.OK)'").reply("ok")
    with pytest.raises(co.VerifyFailed, match="AssertionError"):
        run("Break", cwd=repo, worktree=True, shell=True, verify=CHECK, **WRITING)
    assert "It is False" in sent(model)
    with pytest.raises(co.InvalidInput, match=r"pkg\.pth"):
        run("Break", cwd=repo, worktree=True, verify=CHECK.replace("-c", "-I -c"))


@pytest.mark.parametrize("edit", ["echo OK = False > src/pkg/__init__.py", "rm -r src"])
@pytest.mark.parametrize("through", ["pth", "finder", "links", "PYTHONPATH"])
def test_no_way_of_installing_leads_python_to_the_checkout(repo, site, through, edit):
    env = dict(os.environ, PYTHONPATH=f"{repo}/src" if through == "PYTHONPATH" else "")
    (site / "sitecustomize.py").write_text("print('theirs ran')")
    (site / "finder.py").write_text(FINDER.format(repo))
    lines = {"pth": f"{repo}/src", "finder": "import finder", "links": f"{site}/links"}
    (site / "pkg.pth").write_text(lines.get(through, ""))
    sh(site, f"mkdir -p links/pkg; ln -s {repo}/src/pkg/__init__.py links/pkg")
    sh(repo, "echo _version.py >> .gitignore; cd src/pkg; touch _version.py")
    sh(repo, "echo 'from . import _version' >> src/pkg/__init__.py")
    work = Work(repo)
    # Debian's Python has a sitecustomize of its own, which comes before that one.
    usual = subprocess.check_output("python -c pass", shell=True, env=env)
    env = redirected(env, work.spec.worktree, ["src"])

    def check():
        return subprocess.run(CHECK, shell=True, cwd=work.cwd, env=env, capture_output=True)

    assert (check().returncode, check().stdout) == (0, usual)
    sh(work.cwd, edit)
    assert (b"ModuleNotFoundError" if "rm" in edit else b"AssertionError") in check().stderr


@pytest.mark.parametrize(
    ("command", "is_refused"),
    [
        ("python3 -B -E -m pytest", True),
        ("python -X dev -I x.py", True),
        ("env -u PYTHONPATH pytest", True),
        ("unset A PYTHONPATH; pytest", True),
        ("env -i PATH=$PATH pytest", True),
        ("PYTHONPATH=tests pytest", True),
        ("PYTHONPATH=src:tests pytest", False),
        ('PYTHONPATH="$PYTHONPATH:tests" pytest', False),
        ("python -m pytest -I", False),
    ],
)
def test_a_check_that_switches_that_off_is_refused(repo, site, command, is_refused):
    check_redirectable(command, repo, os.environ)
    (site / "pkg.pth").write_text(f"{repo}/src\n")
    if is_refused:
        with pytest.raises(co.InvalidInput, match="would test the checkout"):
            check_redirectable(command, repo, os.environ)
    else:
        check_redirectable(command, repo, os.environ)
