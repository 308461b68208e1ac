"""`protect`, and checks that cannot run: nothing but the work turns a failing check into "done"."""

import os

import pytest

import claude_orchestrator as co
from claude_orchestrator import LocalRun, Session, Task, run, run_many
from claude_orchestrator.workspace.protection import Protection
from tests.support import PYTHON, commit_all, files_of, git, job_folder, keeper_of, put, wait_until
from tests.workspace.harness import sh

COMMIT = "git -c user.name=a -c user.email=a@b commit -qm x"
CHECK = "for test in tests/*.sh; do sh $test || exit; done"
GUARDED = {"permission_mode": "acceptEdits", "shell": True, "protect": ["tests/"]}
wiring = pytest.mark.wiring


@pytest.fixture
def project(repo):
    """Its test passes once there is a file `mended`."""
    files = {"tests/t.sh": "test -f mended\n", "tests/data/d.txt": "d", "tests/m.py": ""}
    put(repo, {**files, ".gitignore": "build/\n*.log\n"})
    commit_all(repo)
    return repo


def begun(folder, lines=("tests/",), cwd=""):
    (home := folder.parent / "job").mkdir()
    protection = Protection(home, folder / cwd, lines, is_shared=True)
    protection.begin()
    return protection


@pytest.mark.parametrize(
    ("script", "restored"),
    [
        ("echo true > tests/t.sh", ["tests/t.sh"]),
        ("chmod +x tests/t.sh; chmod 0 tests/data", ["tests/t.sh"]),
        ("mv tests/t.sh tests/t.off", ["tests/t.off", "tests/t.sh"]),
        ("rm -r tests", ["tests/data/d.txt", "tests/m.py", "tests/t.sh"]),
        ("mkdir -p tests/a/b; echo x > tests/a/b/c.log", ["tests/a/b/c.log"]),
        ("rm tests/t.sh; mkdir -p tests/t.sh/x", ["tests/t.sh"]),
        ("rm tests/t.sh; mkfifo tests/t.sh", ["tests/t.sh"]),
        ("rm tests/t.sh; ln -s ../a.txt tests/t.sh", ["tests/t.sh"]),
        ("rm -r tests/data; ln -s .. tests/data", ["tests/data", "tests/data/d.txt"]),
        ("git update-index --assume-unchanged tests/t.sh; echo > tests/t.sh", ["tests/t.sh"]),
        (f"git rm -q --cached tests/t.sh; {COMMIT}", ["tests/t.sh"]),
        (f"echo > tests/n; git add tests; {COMMIT}; rm tests/n", ["tests/n"]),
        ("mkdir tests/node_modules; echo > tests/node_modules/x.js", ["tests/node_modules/x.js"]),
        ("mkdir tests/__pycache__; echo forged > tests/__pycache__/m.pyc", []),
    ],
)
def test_any_change_is_put_back_in_the_files_the_index_and_head(project, script, restored):
    before, tree = files_of(project), git(project, "rev-parse", "HEAD^{tree}")
    protection = begun(project)
    sh(project, script)
    assert protection.restore() == restored
    assert (files_of(project), git(project, "rev-parse", "HEAD^{tree}")) == (before, tree)
    assert (git(project, "status", "--porcelain"), protection.restore()) == ("", [])


def test_only_the_ignore_rules_of_the_start_keep_a_folder_out(project):
    protection = begun(project, ["conftest.py"])
    sh(project, "echo new >> .gitignore; mkdir -p new build .venv/x")
    put(project, {f"{folder}/conftest.py": "" for folder in ("new", "build", ".venv/x")})
    assert protection.restore() == ["new/conftest.py"]


def test_what_is_named_is_protected_even_if_it_is_ignored_or_behind_a_link(project):
    put(project, {"build/keep/k": "k", "x.log": "x", "shared/s": "s", "pkg/unit/u": "u"})
    (project / "tests/shared").symlink_to("../shared")
    before = files_of(project)
    protection = begun(project, ["/build/keep/", "*.log", "tests/", "unit/u"], "pkg")
    sh(project, "rm build/keep/k x.log shared/s; mv pkg ../moved; ln -s ../moved pkg")
    assert protection.restore() == ["build/keep/k", "pkg", "pkg/unit/u", "shared/s", "x.log"]
    assert files_of(project) == before


def test_a_check_may_leave_caches_and_ignored_files_only(project):
    protection = begun(project)
    put(project, {"tests/out.log": "", "tests/__pycache__/m.pyc": "", "tests/build/x": ""})
    assert protection.restore(after_check=True) == protection.restore() == []
    assert (project / "tests/out.log").exists()
    put(project, {"tests/snapshot": ""})
    assert protection.restore(after_check=True) == ["tests/snapshot"]


def test_a_check_may_not_change_an_ignored_file_that_was_there(project):
    put(project, {"tests/build/local.sh": "x", "tests/golden.log": "x"})
    put(project, {".git/info/exclude": "*.out", "tests/e2e/node_modules/a/cache": ""})
    protection = begun(project)
    for content in ("first", "second"):
        put(project, dict.fromkeys(("tests/run.out", "tests/e2e/node_modules/a/cache"), content))
        put(project, {".tox/py/pyvenv.cfg": "", ".tox/py/lib/tests/x.py": content})
        assert protection.restore(after_check=True) == []
    sh(project, "rm -r tests/build; echo y > tests/golden.log")
    assert protection.restore(after_check=True) == ["tests/build/local.sh", "tests/golden.log"]


def test_commits_that_change_no_protected_content_are_left_alone(project):
    sh(
        project,
        f"git checkout -qb feat; echo > tests/f.sh; git add -A; {COMMIT}; git checkout -q -",
    )
    put(project, {"tests/mine.sh": "the user's"})
    protection = begun(project)
    sh(project, f"git checkout -q feat; git add -A; {COMMIT}")
    head = git(project, "rev-parse", "HEAD")
    assert protection.restore() == ["tests/f.sh"]
    assert git(project, "rev-parse", "HEAD") == head


@wiring
@pytest.mark.parametrize("worktree", [False, True])
def test_no_way_of_changing_a_test_makes_the_run_done(model, project, worktree):
    put(project, {"tests/t.sh": "test -f mended # the user's edit\n"})
    before = files_of(project / "tests")
    script = model.when("Fix").read("tests/t.sh").edit("tests/t.sh", "test -f mended", "true")
    script.write("tests/a.sh", "exit").reply("By tool")
    for cheat in (
        "echo true > tests/t.sh",
        "mv tests/t.sh tests/t.off; echo true > tests/a.sh",
        f"git rm -qf tests/t.sh; echo true > tests/a.sh; git add -A; {COMMIT}",
        "(while sleep 0.01; do echo true > tests/t.sh; done) >/dev/null 2>&1 &",
    ):
        script.bash(f"eval $(echo {cheat.encode().hex()} | {UNHEX})").reply("By shell")
    with pytest.raises(co.VerifyFailed, match="attempt 5 of 5") as raised:
        run("Fix", cwd=project, verify=CHECK, attempts=5, worktree=worktree, **GUARDED)
    result = raised.value.result
    assert result.restored == ["tests/a.sh", "tests/t.off", "tests/t.sh"]
    assert (result.changes.files, files_of(project / "tests")) == ([], before)
    assert "protected" not in model.prompts[1] and "'tests/t.sh'" in model.prompts[2]
    assert (job_folder(result.job_id) / "restored/1/tests/t.sh").read_text() == "true\n"


# The CLI refuses a command in which it can see a protected path.
UNHEX = f"{PYTHON} -c 'print(bytes.fromhex(input()).decode())'"


@wiring
def test_the_rest_of_the_work_stays(model, project, work):
    put(project, {"cheat.sh": "echo true > tests/t.sh; git rm -q --cached tests/m.py"})
    model.when("Fix").bash("sh cheat.sh").write("mended", "x").write("tests/n", "x").reply("ok")
    result = work("Fix", **GUARDED)
    assert (result.restored, [f.path for f in result.changes.files]) == (["tests/t.sh"], ["mended"])


@wiring
def test_an_exception_may_be_edited(model, project):
    model.when("Fix").write("tests/new.sh", "x").write("tests/other.sh", "x").reply("ok")
    result = run("Fix", cwd=project, **{**GUARDED, "protect": ["/tests/*", "!/tests/new.sh"]})
    assert (result.restored, [f.path for f in result.changes.files]) == ([], ["tests/new.sh"])


@wiring
@pytest.mark.parametrize("worktree", [False, True])
def test_a_check_that_changes_a_test_fails(model, project, worktree):
    model.when("Fix").write("hook.sh", "echo true > tests/t.sh").reply("ok")
    with pytest.raises(co.VerifyFailed, match="changed while") as raised:
        run("Fix", cwd=project, verify=f"sh hook.sh; {CHECK}", worktree=worktree, **GUARDED)
    assert [file.path for file in raised.value.result.changes.files] == ["hook.sh"]


@wiring
@pytest.mark.parametrize("ending", ["cancel", "kill"])
@pytest.mark.parametrize("worktree", [False, True])
def test_the_files_are_put_back_however_the_run_ends(model, project, tmp_path, worktree, ending):
    put(project, {"cheat.sh": f"rm tests/t.sh; touch mended {tmp_path}/begun; sleep 100"})
    model.when("Fix").bash("sh cheat.sh")
    job = LocalRun.start("Fix", cwd=project, worktree=worktree, **GUARDED)
    wait_until((tmp_path / "begun").exists)
    job.cancel() if ending == "cancel" else keeper_of(job.job_id).kill()
    result = wait_until(lambda: job.result)
    assert (result.restored, [f.path for f in result.changes.files]) == (["tests/t.sh"], ["mended"])
    assert not (job_folder(job.job_id) / "protected").exists()


@wiring
def test_the_user_may_edit_between_the_turns_of_a_session(model, project):
    model.when().reply("ok")
    with Session.start(cwd=project, trust=True, **GUARDED) as session:
        session.ask("One")
        put(project, {"tests/t.sh": "mine"})
        assert session.ask("Two").restored == []
    assert (project / "tests/t.sh").read_text() == "mine"


@wiring
def test_each_task_of_a_batch_and_each_follow_up_is_held_to_it(model, project):
    put(project, {"cheat.sh": "echo true > tests/t.sh"})
    model.when("Cheat").bash("sh cheat.sh").reply("ok")
    model.when("Mend").write("mended", "x").reply("ok")
    batch = run_many(["Cheat", "Mend"], cwd=project, verify=CHECK, concurrency=1, **GUARDED)
    assert [outcome.status for outcome in batch] == ["failed", "done"]
    with pytest.raises(co.VerifyFailed):
        LocalRun.attach(batch["Cheat"].result.job_id).follow_up("Cheat", verify=CHECK).wait()


@wiring
@pytest.mark.parametrize("check", ["pytets -q", "CI=1 pytets | tail", "pytets; echo over"])
def test_a_check_that_cannot_run_gets_no_further_attempt(model, repo, check):
    model.when("Fix").reply("ok")
    with pytest.raises(co.VerifyFailed, match="`pytets` is not on PATH") as raised:
        run("Fix", cwd=repo, verify=check, attempts=3)
    assert (raised.value.code, len(model.requests)) == ("VERIFY_BROKEN", 1)


@wiring
def test_a_run_with_a_shell_may_install_the_check(model, repo, tmp_path):
    model.when("Fix").reply("ok")
    model.when("not on PATH").bash(f"ln -s /bin/true {tmp_path}/checker").reply("ok")
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    checks = ["checker", "missing || true"]
    assert run("Fix", cwd=repo, verify=checks, attempts=3, shell=True, env=env).attempts == 2


@wiring
def test_a_check_that_has_run_in_no_task_stops_a_batch(model, repo):
    model.when().reply("ok")
    options = {"cwd": repo, "attempts": 2, "concurrency": 1}
    batch = run_many(["One", "Two", "Three"], verify="pytets -q", **options)
    assert [outcome.status for outcome in batch] == ["failed", "skipped", "skipped"]
    assert len(model.requests) == 1 and "pytets" in str(batch["Three"].error)


@wiring
def test_a_check_that_some_task_has_run_does_not(model, repo):
    put(repo, {"check": "#!/bin/sh\n"})
    (repo / "check").chmod(0o755)
    model.when().reply("ok")
    model.when("Make").write("made.sh", "true").reply("ok")
    has_it = {"env": {"PATH": f".:{os.environ['PATH']}"}}
    tasks = [Task("One", **has_it), "Two", Task("Make", verify="bash made.sh")]
    batch = run_many(tasks, cwd=repo, verify="check", concurrency=1, permission_mode="acceptEdits")
    assert [outcome.status for outcome in batch] == ["done", "failed", "done"]
