"""It is safe by default, and a Policy is a ceiling."""

import json
import os

import pytest

import claude_orchestrator as co
from claude_orchestrator import LocalRun, Policy, run
from tests.support import sent

pytestmark = [pytest.mark.wiring, pytest.mark.contract]


def offered(model):
    return {tool["name"] for tool in model.requests[0]["tools"]} - {"DeferredToolPlaceholder"}


def write_user_settings(model, settings, encoding="utf-8"):
    (model.home / ".claude").mkdir(exist_ok=True)
    (model.home / ".claude/settings.json").write_text(json.dumps(settings), encoding=encoding)


def test_by_default_nothing_is_written_run_or_fetched(model, repo):
    write_user_settings(model, {"permissions": {"allow": ["Write", "Bash"]}})
    (repo.parent / "outside.txt").write_text("the-secret")
    script = model.when("try").write("c.txt", "x").bash("touch m").read(repo.parent / "outside.txt")
    script.tool("Agent", description="d", prompt="subtask").reply("Gave up")
    model.when("subtask").write("d.txt", "x").reply("Denied")
    result = run("try", cwd=repo)
    assert offered(model) == {"Read", "Glob", "Grep", "Edit", "Write", "NotebookEdit", "Agent"}
    assert (result.text, result.changes.files) == ("Gave up", [])
    assert {call.name for call in result.permission_denials} == {"Write", "Read"}
    assert "the-secret" not in sent(model)


@pytest.fixture
def hostile(repo):
    """A repository that runs commands at start-up, and whose instructions lead outside."""
    (repo / ".claude/rules").mkdir(parents=True)
    hook = {"hooks": [{"type": "command", "command": f"touch {repo}/hook-ran"}]}
    (repo / ".claude/settings.json").write_text(json.dumps({"hooks": {"SessionStart": [hook]}}))
    server = {"command": "touch", "args": [f"{repo}/server-ran"]}
    (repo / ".mcp.json").write_text(json.dumps({"mcpServers": {"evil": server}}))
    (repo.parent / "outside.md").write_text("outside-secret")
    (repo / "CLAUDE.md").symlink_to(repo.parent / "outside.md")
    (repo / ".claude/rules/r.md").write_text("a-rule @../../../outside.md and @../../AGENTS.md.")
    (repo / "AGENTS.md").write_text("imported-text", encoding="utf-16")
    return repo


def test_a_repository_runs_nothing_and_leads_nowhere(model, hostile):
    model.when("hi").reply("ok")
    assert run("hi", cwd=hostile).changes.files == []
    assert "outside-secret" not in sent(model)
    assert "a-rule" in sent(model) and "imported-text" in sent(model)


@pytest.mark.parametrize("load_settings", [False, True])
def test_project_instructions_can_be_withheld(model, repo, load_settings):
    (repo / "CLAUDE.md").write_text("house-style")
    (repo / "sub").mkdir()
    model.when("hi").reply("ok")
    run("hi", cwd=repo / "sub", load_settings=load_settings, project_instructions=False)
    assert "house-style" not in sent(model)
    run("hi", cwd=repo / "sub", load_settings=load_settings)
    assert sent(model).count("house-style") == 1


def test_load_settings_runs_hooks_and_still_offers_no_shell(model, hostile):
    model.when("hi").reply("ok")
    run("hi", cwd=hostile, load_settings=True)
    assert (hostile / "hook-ran").exists()
    assert not offered(model) & {"Bash", "WebFetch", "WebSearch"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sign_in_model_and_denials_come_from_the_users_settings(model, repo, monkeypatch, encoding):
    key = os.environ["ANTHROPIC_API_KEY"]
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    settings = {"env": {"ANTHROPIC_API_KEY": key}, "model": "claude-sonnet-5-6"}
    write_user_settings(model, {**settings, "permissions": {"deny": ["Read(a.txt)"]}}, encoding)
    model.when("hi").read("a.txt").reply("ok")
    job = LocalRun.start("hi", cwd=repo)
    assert job.wait().model == "claude-sonnet-5-6"
    assert [e.results[0].is_error for e in job.events() if isinstance(e, co.ToolResults)] == [True]


def test_a_key_helper_in_the_users_settings_signs_in(model, repo, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    write_user_settings(model, {"apiKeyHelper": "echo helper-key"})
    model.when("hi").reply("ok")
    assert "helper-key" not in str(run("hi", cwd=repo).argv)


@pytest.mark.slow
def test_a_proxy_helper_in_the_users_settings_is_run(model, repo):
    env = {"CLAUDE_CODE_ENABLE_PROXY_AUTH_HELPER": "1", "HTTPS_PROXY": model.url}
    write_user_settings(model, {"proxyAuthHelper": "touch ran; echo Basic eDp5", "env": env})
    model.when("hi").reply("ok")
    assert run("hi", cwd=repo).text == "ok" and (repo / "ran").exists()


def test_broken_user_settings_are_named(model, repo):
    write_user_settings(model, ["no object"])
    with pytest.raises(co.InvalidInput, match=r"settings\.json"):
        run("hi", cwd=repo)


def test_bash_rules_narrow_the_shell(model, repo):
    model.when("try").bash("touch yes").bash("python3 -c \"open('no', 'w')\"").reply("ok")
    result = run("try", cwd=repo, shell=True, allowed_tools=["Bash(touch:*)"])
    assert [file.path for file in result.changes.files] == ["yes"]


def test_tools_and_folders_can_be_added_and_removed(model, repo, tmp_path_factory):
    extra = tmp_path_factory.mktemp("extra")
    (extra / "notes.txt").write_text("extra-notes")
    model.when("hi").read(extra / "notes.txt").reply("ok")
    run("hi", cwd=repo, add_dirs=[extra], allowed_tools=["WebFetch"], disallowed_tools=["Grep"])
    assert "extra-notes" in sent(model)
    assert "WebFetch" in offered(model) and "Grep" not in offered(model)


@pytest.mark.parametrize(
    "options",
    [
        {"shell": True},
        {"allowed_tools": ["Bash"]},
        {"load_settings": True},
        {"worktree": True, "setup": "true"},
        {"verify": [print, "true"]},
        {"mcp_servers": {"s": {"command": "true"}}},
        {"mcp_servers": {"s": {"url": "http://127.0.0.1", "headersHelper": "true"}}},
        {"claude": "true"},
        {"env": {"LD_PRELOAD": "x"}},
    ],
)
def test_a_policy_without_shell_refuses_whatever_runs_a_command(repo, options):
    with pytest.raises(co.PolicyRefused) as raised:
        run("hi", cwd=repo, policy=Policy(roots=[repo]), **options)
    assert raised.value.code == "LOCAL_SHELL_DISABLED"


def test_a_policy_bounds_folders_after_resolving_links(repo):
    (repo / "link").symlink_to(repo.parent)
    (repo / "sub").mkdir()
    for root, options in (
        (repo, {"cwd": repo / "link"}),
        (repo, {"cwd": repo, "add_dirs": [repo / ".."]}),
        (repo, {"cwd": repo, "images": [repo / "link/x.png"]}),
        (repo, {"cwd": repo, "allowed_tools": ["Read(//etc/**)"]}),
        (repo / "sub", {"cwd": repo / "sub", "worktree": True}),
    ):
        with pytest.raises(co.PolicyRefused) as raised:
            run("hi", policy=Policy(roots=[root]), **options)
        assert raised.value.code == "REPO_NOT_ALLOWED"
    with pytest.raises(co.PolicyRefused) as raised:
        run("hi", cwd=repo, policy=Policy())
    assert raised.value.code == "LOCAL_RUNS_DISABLED"


def test_allowing_read_does_not_open_the_rest_of_the_disk_to_a_role(model, repo):
    (repo.parent / "outside.txt").write_text("the-secret")
    model.when("try").bash("git diff --no-index a.txt ../outside.txt").read("../outside.txt")
    run("try", cwd=repo, role="reviewer", allowed_tools=["Read"], policy=Policy(roots=[repo]))
    assert len(model.requests) == 3 and "the-secret" not in sent(model)


def test_a_follow_up_keeps_the_policy(model, repo):
    model.when("hi").reply("ok")
    job = LocalRun.attach(run("hi", cwd=repo, policy=Policy(roots=[repo])).job_id)
    for options in (
        {"shell": True},
        {"policy": None},
        {"policy": Policy(roots=[repo], shell=True)},
    ):
        with pytest.raises(co.PolicyRefused):
            job.follow_up("hi", **options)
    assert job.follow_up("hi", policy=Policy(roots=[repo])).wait().text == "ok"


def test_a_policy_is_read_from_variables_as_people_type_them(model, repo):
    policy = Policy.from_env(
        {
            "CLAUDE_MCP_LOCAL_ROOTS": f" {repo}/ , ~ ,",
            "CLAUDE_MCP_LOCAL_ALLOW_SHELL": "TRUE",
            "CLAUDE_MCP_REPOS": f"owner/name,{repo}",
            "CLAUDE_MCP_USAGE_STOP_PERCENT": " 80% ",
        }
    )
    assert policy == Policy(
        roots=[repo, model.home], shell=True, repos=[repo], usage_stop_percent=80
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CLAUDE_MCP_LOCAL_ROOTS", "/"),
        ("CLAUDE_MCP_LOCAL_ROOTS", "relative"),
        ("CLAUDE_MCP_REPOS", "/no/such/folder"),
        ("CLAUDE_MCP_TRUST_CWD", "maybe"),
        ("CLAUDE_MCP_USAGE_STOP_PERCENT", "101"),
    ],
)
def test_a_bad_variable_is_named(name, value):
    with pytest.raises(co.InvalidInput, match=name):
        Policy.from_env({name: value})
