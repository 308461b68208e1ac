"""Instructions reach the model as they do from plain `claude`."""

import subprocess

import pytest

from claude_orchestrator import run
from tests.support import commit_all, marks, put, sent

pytestmark = [pytest.mark.wiring, pytest.mark.contract]


@pytest.fixture
def configured(model, repo):
    """A user and a project with every kind of instruction, and rules that deny and ask."""
    user = {
        "CLAUDE.md": "MARK_user @style.md @~/notes.md `@unused.md`",
        "style.md": "MARK_user_import",
        "unused.md": "MARK_unused",
        "rules/deep/all.md": "MARK_user_rule",
        "settings.json": {"permissions": {"deny": ["Read(*.pem)"]}, "language": "MARK_language"},
    }
    put(model.home / ".claude", user)
    put(model.home, {"notes.md": "MARK_home_import"})
    put(repo.parent, {"CLAUDE.md": "MARK_above", ".claude/rules/r.md": "MARK_rule_above"})
    project = {
        ".gitignore": "CLAUDE.local.md\nmine.md\n",
        "CLAUDE.md": "MARK_project @docs/more.md",
        "docs/more.md": "MARK_import",
        "AGENTS.md": "MARK_agents",
        "CLAUDE.local.md": "MARK_local",
        "sub/CLAUDE.md": "MARK_sub",
        "sub/CLAUDE.local.md": "MARK_sub_local",
        "sub/x.py": "x = 1",
        "other/CLAUDE.md": "MARK_other",
        ".claude/rules/all.md": "MARK_rule",
        ".claude/rules/mine.md": "MARK_ignored_rule",
        ".claude/rules/left-out.md": "MARK_excluded",
        ".claude/rules/py.md": '---\npaths: ["sub/**/*.py"]\n---\nMARK_py',
        ".claude/settings.json": {
            "permissions": {"deny": ["Read(./.env)"], "ask": ["Read(./asked.txt)"]},
            "claudeMdExcludes": ["**/left-out.md"],
        },
        **dict.fromkeys((".env", "key.pem", "asked.txt"), "MARK_secret"),
    }
    put(repo, project)
    commit_all(repo)
    script = model.when("Look").read("a.txt").read(".env").read("key.pem").read("asked.txt")
    script.tool("Agent", description="d", prompt="Assist", subagent_type="general-purpose")
    script.read("sub/x.py").reply("ok")
    model.when("Assist").reply("Helped")
    return repo


def test_each_model_call_has_what_it_has_from_plain_claude(model, configured, work, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1")
    argv = [model.claude, "-p", "--permission-mode=dontAsk"]
    subprocess.run(argv, input=b"Look", cwd=configured, check=True, capture_output=True)
    plain = list(map(marks, model.requests))
    model.requests.clear()
    work("Look")
    assert list(map(marks, model.requests)) == plain
    first, of_subagent, last = plain[0], plain[5], plain[-1]
    assert {"user", "home_import", "user_rule", "above", "import", "local"} <= first & of_subagent
    assert last - first == {"sub", "sub_local", "py"}
    assert not last & {"secret", "other", "agents", "excluded", "unused"}


def test_a_project_in_the_home_folder_gets_the_users_instructions_once(model):
    put(model.home, {".claude/CLAUDE.md": "MARK_user", "project/AGENTS.md": "MARK_agents"})
    model.when("hi").reply("ok")
    run("hi", cwd=model.home / "project")
    assert sent(model).count("MARK_user") == 1


def test_a_lone_agents_file_arrives_and_nothing_from_around_the_store(model, repo, work):
    put(repo, {"AGENTS.md": "MARK_agents"})
    put(model.home, {"CLAUDE.md": "MARK_of_home", ".claude/CLAUDE.md": "MARK_user"})
    model.when("hi").reply("ok")
    work("hi")
    assert marks(model.requests) == {"agents", "user"}


@pytest.mark.parametrize("options", [{}, {"role": "reviewer"}])
def test_no_instruction_leads_out_of_the_project(model, repo, tmp_path, options):
    put(tmp_path, {"outside.md": "MARK_outside", "repo/sub/x.py": "", "repo/.git/n": "MARK_git"})
    put(repo, {"CLAUDE.md": "MARK_project @.git/n @../outside.md"})
    (repo / "sub/CLAUDE.md").symlink_to(tmp_path / "outside.md")
    model.when("hi").read("sub/x.py").reply("ok")
    run("hi", cwd=repo, **options)
    assert marks(model.requests) == {"project"}


def test_a_run_in_a_subfolder_gets_what_the_root_imports(model, repo):
    put(repo, {"CLAUDE.md": "@AGENTS.md", "AGENTS.md": "MARK_agents", "pkg/x": ""})
    model.when("hi").reply("ok")
    run("hi", cwd=repo / "pkg")
    assert sent(model).count("MARK_agents") == 1


def test_an_import_from_outside_does_not_hold_up_the_start(model, repo, work):
    put(repo, {"CLAUDE.md": "MARK_project @~/outside.md"})
    put(model.home, {"outside.md": "MARK_outside"})
    model.when("hi").reply("ok")
    work("hi")
    assert marks(model.requests) == {"project"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_instructions_arrive_as_editors_save_them(model, repo, encoding):
    put(repo, {"CLAUDE.md": "MARK_project é\r\n@a.md\r\n".encode(encoding), "a.md": "MARK_import"})
    put(model.home, {".claude/CLAUDE.md": "MARK_user é".encode(encoding)})
    model.when("hi").reply("ok")
    run("hi", cwd=repo)
    assert marks(model.requests) == {"project", "user", "import"}
    assert sent(model).count(" é") == 2 and "\\u0000" not in sent(model)


def test_a_file_that_is_imported_again_and_again_arrives_once(model, repo):
    put(repo, {"CLAUDE.md": "@a.md " * 300_000, "a.md": "MARK_import"})
    model.when("hi").reply("ok")
    run("hi", cwd=repo)
    assert sent(model).count("MARK_import") == 1


def test_no_instructions_are_sent_if_they_are_withheld(model, configured):
    run("Look", cwd=configured, worktree=True, project_instructions=False)
    assert marks(model.requests) == {"language"}
