"""What a policy lets someone approve, and which started work it lets them direct."""

from pathlib import Path

import pytest

import claude_orchestrator as co
from claude_orchestrator.claude.options.ceiling import check_approval
from claude_orchestrator.headless.on_behalf import check_within
from tests.support import put, wait_until

SHELL, SANDBOX = "LOCAL_SHELL_DISABLED", "SANDBOX_REQUIRED"
OUTSIDE = "REPO_NOT_ALLOWED"
STARTING_COMMANDS = [
    *(".git/config", "sub/.GIT/hooks/pre-push", ".claude/settings.json", ".mcp.json", ".envrc"),
    *(".husky/pre-commit", ".vscode/tasks.json", ".cargo/config.toml", ".pnpmfile.mjs"),
    *("lefthook.yml", "bunfig.toml", "gradle/gradle-wrapper.properties", "pyrightconfig.json"),
]
PLAIN = ["src/a.py", ".gitignore", ".gitattributes", ".env", ".github/workflows/ci.yml"]


def refusal(check, *arguments):
    try:
        check(*arguments)
    except co.PolicyRefused as error:
        return error.code
    return None


def policies(root):
    """With no shell, with one in a sandbox, and with an open one."""
    leaves = ({}, {"shell": True, "sandbox": True}, {"shell": True})
    return [co.Policy(roots=[root], **leave) for leave in leaves]


@pytest.mark.parametrize(
    ("name", "given", "codes"),
    [
        *(("Write", {"file_path": path}, [SHELL, SANDBOX, None]) for path in STARTING_COMMANDS),
        *(("Write", {"file_path": path}, [None] * 3) for path in PLAIN),
        ("Edit", {"file_path": "to-git/config"}, [SHELL, SANDBOX, None]),
        ("Edit", {"file_path": ".linked/settings.json"}, [SHELL, SANDBOX, None]),
        ("Read", {"file_path": ".git/config"}, [None] * 3),
        ("Read", {"file_path": "../x"}, [OUTSIDE] * 3),
        ("Glob", {"pattern": "/etc/*"}, [OUTSIDE] * 3),
        ("NotebookEdit", {"notebook_path": "to-outside/x.ipynb"}, [OUTSIDE] * 3),
        ("Write", {"file_path": "~/x"}, [OUTSIDE] * 3),
        ("Write", {"file_path": ["x"]}, [OUTSIDE] * 3),
        ("Write", {"file_path": "a\0b"}, [OUTSIDE] * 3),
        ("Bash", {"command": "ls"}, [SHELL, None, None]),
        ("Bash", {"command": "ls", "dangerouslyDisableSandbox": True}, [SHELL, SANDBOX, None]),
        ("SandboxNetworkAccess", {"host": "example.com"}, [SHELL, SANDBOX, None]),
        ("AskUserQuestion", {}, [None] * 3),
        ("ExitPlanMode", {}, [None] * 3),
        ("WebFetch", {}, [None] * 3),
    ],
)
def test_what_each_policy_lets_someone_approve(tmp_path, name, given, codes):
    (root := tmp_path / ".projects/app").mkdir(parents=True)
    for link, target in {"to-git": ".git", ".linked": "src", "to-outside": ".."}.items():
        (root / link).symlink_to(target)
    call = co.ToolCall(name, given)
    assert [refusal(check_approval, policy, call, root, None) for policy in policies(root)] == codes


def test_a_worktree_counts_as_a_root_and_a_cwd_in_git_does_not(tmp_path):
    policy, call = co.Policy(roots=[tmp_path]), co.ToolCall("Write", {"file_path": "x"})
    worktree = Path("/.store/worktree")
    assert refusal(check_approval, policy, call, worktree / "sub", worktree) is None
    assert refusal(check_approval, policy, call, tmp_path / ".git/hooks", None) == SHELL


def test_the_folders_above_a_checkout_do_not_count(tmp_path):
    policy, call = co.Policy(roots=[tmp_path]), co.ToolCall("Write", {"file_path": "x.py"})
    worktree = tmp_path / ".local/state/worktree"
    assert refusal(check_approval, policy, call, worktree, worktree) is None
    for folder, code in ((".worktrees/f", None), (".claude/plugin", SHELL)):
        put(tmp_path / folder, {".git": "gitdir: elsewhere"})
        assert refusal(check_approval, policy, call, tmp_path / folder, None) == code


@pytest.mark.parametrize(
    ("options", "codes"),
    [
        ({"permission_mode": "acceptEdits"}, [None, SANDBOX, None]),
        ({"verify": "true", "sandbox": True}, [SHELL, None, None]),
        ({"shell": True, "sandbox": co.Sandbox(domains=["example.com"])}, [SHELL, SANDBOX, None]),
        ({"load_settings": True}, [SHELL, SANDBOX, None]),
        ({"add_dirs": ["/usr"]}, [OUTSIDE] * 3),
    ],
)
def test_which_started_work_is_within_each_policy(tmp_path, options, codes):
    given = {"cwd": tmp_path, **options}
    assert [refusal(check_within, policy, given) for policy in policies(tmp_path)] == codes


def test_a_sandbox_must_hide_all_that_the_policy_does(tmp_path):
    hiding = co.Policy(roots=[tmp_path], sandbox=co.Sandbox(hidden=["~/notes"]))
    assert refusal(check_within, hiding, {"cwd": tmp_path, "sandbox": True}) == SANDBOX
    assert refusal(check_within, hiding, {"cwd": tmp_path, "policy": hiding}) is None


@pytest.mark.slow
def test_the_cli_guards_the_same_files_when_it_accepts_edits(model, repo):
    script = model.when()
    for path in (*STARTING_COMMANDS, *PLAIN):
        script.write(path, "x")
    result = co.run("Go", cwd=repo, permission_mode="acceptEdits")
    denied = [call.input["file_path"] for call in result.permission_denials]
    assert denied == [str(repo / path) for path in STARTING_COMMANDS]


@pytest.mark.slow
def test_a_jobs_own_policy_bounds_changed_input_from_any_process(model, repo, tmp_path):
    model.when().write("x.txt", "x").reply("Done")
    started = co.LocalRun.start("Go", cwd=repo, approve="wait", policy=co.Policy(roots=[repo]))
    job = co.LocalRun.attach(started.job_id)
    (call,) = wait_until(lambda: job.pending)

    def to(path):
        return co.Allow({**call.input, "file_path": str(path)})

    assert refusal(job.answer, call.id, to(tmp_path / "x.txt")) == OUTSIDE
    assert refusal(job.answer, call.id, to(repo / ".git/hooks/pre-commit")) == SHELL
    job.answer(call.id, to(repo / "y.txt"))
    assert [file.path for file in job.wait().changes.files] == ["y.txt"]
